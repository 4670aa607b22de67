"""What a bring-up refuses to start on, and the signed lies that a recipient catches."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import stepseal
from stepseal.ledger.forget import forget
from stepseal.runners.fetch import transport
from stepseal.verify.claims.bringup.record import seal_of
from stepseal.verify.digests import digest_of
from stepseal.workflows.standins import PackageManager
from suites import codes, exported, forged, ledger_text, replace_content
from tools import ADAPTER, PLAN, TOOL, WEIGHTS, write_tool


@pytest.fixture
def up(project):
    write_tool(Path())

    def up(**options):
        options = {"builder": PackageManager(modules={"folder": TOOL})} | options
        return stepseal.bring_up(project, stepseal.read_tool_plan("tool.toml"), **options)

    return up


def test_what_is_no_fault_of_the_tool_costs_no_attempt(project, up, monkeypatch):
    def refused(code, **options):
        with pytest.raises(stepseal.StepsealError) as caught:
            up(gpu_hours=9, **options)
        assert caught.value.code == code and not project.ledger.streams("bringup")

    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    refused("missing-extra", builder=None)
    Path("download.pt").unlink()
    refused("bad-input")
    monkeypatch.setattr(transport, "find_spec", lambda _: None)
    Path("tool.toml").write_text(PLAN.replace("download.pt", "https://tools.invalid/m.pt"))
    refused("missing-extra")


def test_it_replaces_only_weights_that_it_put_there(up):
    assert up()
    write_tool(Path(), b"newer")
    assert up()
    Path("weights/m.pt").write_text("fine-tuned for a week")
    with pytest.raises(stepseal.Refusal, match="no attempt put it there"):
        up()
    assert Path("weights/m.pt").read_text() == "fine-tuned for a week"


def test_a_failed_attempt_keeps_its_reason_out_of_events_and_spoils_no_later_one(project, up):
    Path("adapter.py").write_text(f"{ADAPTER}open('adapter.py', 'a').write('#')")
    assert not up()
    Path("adapter.py").write_text(ADAPTER)
    assert "changed its input" in up().runtime.attempts[0].reason
    assert "changed its input" not in ledger_text(project)
    stepseal.admit_tool(project, {f"{project.root}/weights/m.pt": WEIGHTS.upper()})
    assert codes(exported(project, "admission")) == set() and stepseal.audit(project=project).ok


def test_the_writer_states_no_pass_that_a_recipient_would_refuse(up):
    editing = PackageManager(modules={"folder": f"{TOOL}open('adapter.py', 'a').write('#')"})
    assert up(builder=editing).admission.reasons == ["adapter.py: content hash mismatch"]


def test_a_result_past_the_limit_is_a_fault(up):
    Path("adapter.py").write_text("open('bringup/downstream_result.json', 'w').truncate(17 << 20)")
    assert "over the limit of 16 MiB" in up().admission.reasons[0]


def _last(forgery, kind):
    return forgery.bodies(f"bringup.{kind}")[-1]


def _resealed(forgery, edit):
    def change(record):
        edit(record)
        record["record_sha256"] = seal_of(record)

    replace_content(forgery, _last(forgery, "ended"), "record", change)
    _last(forgery, "judged")["record"] = _last(forgery, "ended")["record"]


def _one_step_twice(forgery):
    _last(forgery, "ended")["steps"][1] = _last(forgery, "ended")["steps"][0]


def _earlier_steps(forgery):
    _last(forgery, "ended")["steps"] = forgery.bodies("bringup.ended")[0]["steps"]


def _outside_its_generation(forgery):
    del forgery.bodies("step.started")[-1]["uses"]


def _another_command(forgery):
    _resealed(forgery, lambda record: record["canary"].update(command=["true"]))


def _other_weights_were_read(forgery):
    """The bundle ships these, while every stated SHA-256 is that of the real ones."""
    old, new = digest_of(b"weights"), digest_of(b"planted")
    forgery.events = json.loads(json.dumps(forgery.events).replace(old, new))
    forgery.content["files/weights/m.pt"] = b"planted"


def _another_result(forgery):
    def edit(record):
        record["canary"]["downstream"]["output"]["sha256"] = hashlib.sha256(b"{}").hexdigest()

    _resealed(forgery, edit)


def _no_result(forgery):
    del _last(forgery, "ended")["result"]


def _cheaper(forgery):
    _last(forgery, "started")["gpu_h"] = 3


def _found_twice(forgery):
    found = _last(forgery, "judged")["found"]
    found.append({key: found[1][key] for key in ("path", "state", "sha256", "size")})


def _earlier_attempt_admitted(forgery):
    first = next(event for event in forgery.events if event["type"] == "bringup.ended")
    judged = _last(forgery, "judged")
    judged.update(
        record=first["body"]["record"], attempt=judged["attempt"] | {"event": first["id"]}
    )


def _budget_starts_anew(forgery):
    del _last(forgery, "started")["previous"]


LIES = {
    _one_step_twice: "did not read or write", _earlier_steps: "no canary and adapter",
    _outside_its_generation: "in its generation", _another_command: "command of its record",
    _other_weights_were_read: "passed, but weights/m.pt: content hash mismatch",
    _another_result: "passed, but bringup/downstream_result.json: content hash mismatch",
    _cheaper: "costs less", _found_twice: "says twice", _budget_starts_anew: "leaves out",
    _earlier_attempt_admitted: "had a later attempt", _no_result: "not what its adapter wrote",
}  # fmt: skip


def test_signed_lies_fail_claims(project, up):
    assert up() and up()
    stepseal.admit_tool(project, {"weights/m.pt": WEIGHTS})
    assert forged(project, "admission", lambda _: None).ok
    for lie, reason in LIES.items():
        problems = forged(project, "admission", lie).problems
        assert any(p.check == "C7" and reason in p.message for p in problems), (lie, problems)


def test_each_pass_travels_with_its_result(project, up):
    assert up()
    assert codes(exported(project, "folder")) == set()
    write_tool(Path(), b"newer")
    assert up()
    stepseal.admit_tool(project, {"weights/m.pt": hashlib.sha256(b"newer").hexdigest()})
    assert codes(exported(project, "admission")) == set()
    assert codes(exported(project, "admission", excluding="weights/m.pt")) == set()


def test_a_plan_as_windows_saves_it(tmp_path):
    (tmp_path / "a.toml").write_text(PLAN)
    typed = PLAN.replace(WEIGHTS, WEIGHTS.upper()).replace("\n", "\r\n")
    (tmp_path / "b.toml").write_bytes(typed.encode("utf-8-sig"))
    assert stepseal.read_tool_plan(tmp_path / "a.toml") == stepseal.read_tool_plan(
        tmp_path / "b.toml"
    )


def test_forgetting_why_an_attempt_failed_spoils_no_later_one(project, up):
    Path("adapter.py").write_text("raise SystemExit(1)")
    assert not up()
    Path("adapter.py").write_text(ADAPTER)
    forget(project, [digest_of(Path("bringup/bringup.json").read_bytes())])
    assert up()
    stepseal.admit_tool(project, {"weights/m.pt": WEIGHTS})
    assert codes(exported(project, "admission")) == set() and stepseal.audit(project=project).ok
    forget(project, [digest_of(Path("bringup/bringup.json").read_bytes())])
    Path("bringup/bringup.json").unlink()
    assert "cannot-derive" in codes(exported(project, "admission"))
