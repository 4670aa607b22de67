"""`benchmark`, `tool` and `telemetry`, as a user types them."""

import json
import os

import pytest
from forging import members_of
from stepseal.ledger.project import Project
from stepseal.verify.claims.bringup import AttemptStarted
from suites import false_claims, manifest, write_manifest, writing
from tools import PLAN, WEIGHTS, write_tool

STEPS = """\
from stepseal.workflows.registry import workflow_step

@workflow_step()
def double(case, n: int):
    return {"twice": 2 * n}
"""


def test_own_workflows_and_steps_reach_a_stranger(alice, bob):
    alice.write("steps.py", STEPS)
    case = {"steps": ["double"], "inputs": {"double": {"n": 21}}, "expect": {"twice": 42}}
    write_manifest(alice.folder / "suite", manifest(case))
    assert "there is no step double" in alice("benchmark suite", status=2).stderr
    assert not (alice.folder / ".stepseal").exists()
    report = alice.json("benchmark suite --steps steps.py")
    assert [report[key] for key in ("workflows", "cases", "passed", "failed")] == [1, 1, 1, 0]
    assert report["results"][0]["case_id"] == "mine/c0"
    alice("export --step benchmark -o run.zip")
    assert bob.json("verify", alice.folder / "run.zip", "--key", alice.key)["ok"]
    assert STEPS.encode() in members_of(alice.folder / "run.zip").values()


def test_exit_statuses(alice):
    assert alice.json("benchmark .", status=1)["workflows"] == 0
    assert "does not exist" in alice("benchmark nowhere", status=2).stderr
    alice("benchmark . --acceptance", status=2)
    write_manifest(alice.folder, manifest(writing("a", path="b")))
    shown = alice("benchmark . --no-record --ignore-error-type", status=1).stdout
    assert "FAIL  mine/c0" in shown and "was not compared" in shown
    write_manifest(alice.folder, manifest({}))
    assert "the input path is missing" in alice("benchmark mine --no-record", status=2).stderr
    assert not (alice.folder / ".stepseal").exists()


def test_the_pack_prints_a_gap_as_baseline(alice):
    assert "BASELINE    reviewer_correction" in alice("benchmark --acceptance").stdout


def test_telemetry(alice):
    alice.variables = {"DO_NOT_TRACK": "0"}
    assert alice.json("telemetry status")["endpoint"] is None
    alice("init")
    assert "is off" in alice("telemetry send", status=1).stderr
    for endpoint in ("http://stats.invalid", "https://me:pw@stats.invalid"):
        assert "https://" in alice("telemetry grant", endpoint, status=2).stderr
    shown = alice("telemetry grant https://stats.invalid/ --json").stdout
    shown += alice("telemetry send --dry-run --json").stdout
    assert json.loads((alice.home / "telemetry.json").read_text())["install_id"] not in shown
    assert '"enabled": true' in shown and '"ledger": 1' in shown
    assert alice.json("telemetry revoke")["granted"] is False


@pytest.mark.needs("uv")
def test_a_tool_is_built_by_uv_retried_admitted_and_verified(alice, bob, monkeypatch):
    write_tool(alice.folder)
    alice.write("target.txt", "P99999")
    assert "target is not P01308" in alice("tool up tool.toml --gpu-hours 1", status=1).stdout
    expect = f"weights/m.pt={WEIGHTS}"
    assert "the last attempt failed" in alice("tool admit --expect", expect, status=1).stdout

    monkeypatch.setenv("STEPSEAL_HOME", str(alice.home))
    with Project.at(alice.folder) as project:  # An attempt that was killed still costs.
        last = project.ledger.streams("bringup", "folder")[-1].events[-1].ref
        project.ledger.append([AttemptStarted("folder", 4.0, 2.0, last)])
    alice.write("target.txt", "P01308")
    alice.write("tool.toml", PLAN.replace("hours = 4", "hours = 400"))
    record = alice.json("tool up tool.toml")["record"]
    assert [a["status"] for a in record["runtime"]["attempts"]] == ["failed", "failed", "passed"]
    assert 3 < record["cost"]["gpu_h"] < record["cost"]["budget_hours"] == 4

    alice("tool admit --expect", expect)
    alice("export --step admission -o tool.zip")
    verdict = bob.json("verify", alice.folder / "tool.zip", "--key", alice.key, status=None)
    assert verdict["problems"] == []
    refused = alice.json("tool admit --expect", expect, "--expect", f"more={WEIGHTS}", status=1)
    assert refused["problems"] == ["more does not match the expected reference digest"]
    with Project.at(alice.folder) as project:
        for kind, change, code in [
            ("bringup.judged", {"admitted": True}, "false-admission"),
            ("bringup.started", {"budget_hours": 400}, "false-attempt"),
        ]:
            edit = lambda f, kind=kind, change=change: f.bodies(kind)[0].update(change)  # noqa: E731
            assert code in false_claims(project, "admission", edit)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("budget_hours", "budget", "unknown field `budget`"), ("weights/m.pt", "../m", "inside"),
        ('"python", "-m"', '"/usr/bin/python", "-m"', "without a path"),
        ("[canary]", '[canary]\noutput = "adapter.py"', "different files"),
        (WEIGHTS, WEIGHTS[1:], "64 hex digits - at `$.weights[0]`"),
    ],
)  # fmt: skip
def test_a_wrong_plan_is_named(alice, old, new, reason):
    alice.write("tool.toml", PLAN.replace(old, new))
    message = alice("tool up tool.toml", status=2).stderr
    assert "tool.toml" in message and reason in message


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("benchmark mine", "mine/workflow.json"), ("benchmark --steps steps.py", "steps.py"),
        ("tool up tool.toml", "tool.toml"),
        (f"tool admit --expect a={WEIGHTS}", "bringup/bringup.json"),
    ],
)  # fmt: skip
def test_a_file_past_the_limit_is_refused_unread(alice, command, file):
    alice("init")
    os.truncate(alice.write(file, ""), 2 << 30)
    told = alice.sh(f"ulimit -v 524288 -t 2; stepseal {command}", status=2).stderr
    assert f"{file} is over the limit of 16 MiB" in told
