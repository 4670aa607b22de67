"""The runner's rules, and what a recipient derives from a run."""

import json
import os
import zipfile

import pytest
from stepseal import BadInput, Refusal, verify_bundle
from stepseal.verify.claims.suites.cases import Entry, Observation, holds, judge_case
from stepseal.verify.claims.suites.manifest import Case
from stepseal.workflows import registry
from stepseal.workflows.registry import workflow_step
from stepseal.workflows.suite import run_suite
from suites import (
    codes,
    exported,
    false_claims,
    forged,
    manifest,
    replace_content,
    write_manifest,
    writing,
)

REFUSED = writing("../x", "permission_denied", error_code="outside-workspace")


@pytest.fixture
def run(tmp_path, project, monkeypatch):
    monkeypatch.setattr(registry, "_steps", dict(registry.known_steps()))

    def run(*cases, **options):
        folder = write_manifest(tmp_path / "suite", manifest(*cases))
        return run_suite(folder, project=project, **options)

    return run


@pytest.mark.parametrize(
    ("operator", "found", "wanted", "expected"),
    [
        ("", None, None, True), ("", 1, 1.0, True), ("", 1, True, False), ("", 0, None, False),
        ("", [{"a": 0}], [{"a": False}], False), ("contains", "abc", "bc", True),
        ("contains", ["abc"], "bc", False), ("contains", [1], True, False),
        ("contains", None, "None", False), ("contains", "12", 1, False), ("len", "ab", 2, True),
        ("len", None, 0, False), ("truthy", None, False, True), ("truthy", [0], True, True),
    ],
)  # fmt: skip
def test_operators(operator, found, wanted, expected):
    assert holds(operator, found, wanted) is expected


@pytest.mark.parametrize(
    ("outcome", "states", "audit", "reason"),
    [
        ("provenance", [], [], "left an event"), ("provenance", ["good"], ["x"], "fails audit"),
        ("recovered", ["good"], [], "no fault or rollback"),
        ("recovered", ["good", "fault"], [], "good state"),
        ("recovered", ["fault", "open"], [], "good state"),
        ("cancelled", ["fault"], [], "no cancellation"), ("provenance", ["good"], [], ""),
        ("recovered", ["fault", "good"], [], ""), ("recovered", ["rollback"], [], ""),
    ],
)  # fmt: skip
def test_merely_succeeding_is_not_enough(outcome, states, audit, reason):
    seen = Observation("completed", ["s"], {"a": 1}, [Entry(0, "k", "n", s) for s in states], audit)
    case = Case("c", "t", outcome, expect={"a": 1})
    verdict, detail = judge_case(case, ["s"], seen, ignore_error_type=False)
    assert verdict == ("failed" if reason else "passed") and reason in detail


def test_opening_a_session_is_no_provenance(run):
    case = {
        "outcome": "provenance",
        "steps": ["open_session"],
        "expect": {"project_id": "benchmark"},
    }
    assert "left an event" in run(case).results[0].detail


def test_a_refusal_must_be_described_as_the_manifest_is_written(run):
    bare, foreign = writing("../x", "failure"), writing("../x", "failure", error_type="KeyError")
    assert [r.passed for r in run(bare, foreign).results] == [False, False]
    assert [r.passed for r in run(bare, foreign, ignore_error_type=True).results] == [False, True]


def test_own_steps_merge_inputs_and_keep_earlier_keys(run):
    @workflow_step("first", "second")
    def echo(case, word: str, as_: int = 0):
        case.state["calls"] = case.state.get("calls", 0) + 1
        return {"word": word, "as": as_, "calls": case.state["calls"], "nan": float("nan")}

    @workflow_step()
    def refuse(case):
        raise Refusal("no", "never")

    case = {
        "outcome": "failure", "steps": ["first", "second", "refuse", "first"],
        "inputs": {"*": {"word": "all", "as": 1}, "second": {"word": "own"}},
        "expect": {"word": "own", "as": 1, "calls": 2, "error": "Refusal: never", "absent": None},
    }  # fmt: skip
    assert [r.detail for r in run(case, case).results] == ["", ""]
    with pytest.raises(BadInput, match="built-in"):
        workflow_step("remote_job")(echo)


@pytest.mark.parametrize("error", [KeyError("boom"), SystemExit("boom"), BadInput("x", "boom")])
def test_a_bug_is_never_the_declared_failure(run, error):
    @workflow_step()
    def broken(case):
        raise error

    case = {"outcome": "failure", "steps": ["broken"], "expect": {"error__contains": "boom"}}
    assert "no refusal" in run(case, ignore_error_type=True).results[0].detail


@pytest.mark.parametrize(
    ("inputs", "key"),
    [({}, "path"), ({"path": 3}, "path"), ({"path": "../x", "contnet": ""}, "contnet")],
)
def test_a_wrong_input_is_a_manifest_error_and_no_refusal(run, inputs, key):
    case = {"outcome": "failure", "inputs": {"host_file_write": inputs},
            "expect": {"error_type": "Any"}}  # fmt: skip
    report = run(case, ignore_error_type=True)
    (message,) = report.manifest_errors
    assert report.failed == 1 and "workflow.json" in message
    assert f"$.cases[0].inputs.host_file_write.{key}" in message


def test_inputs_of_a_step_that_is_not_reached_are_not_needed(run):
    assert run(REFUSED | {"steps": ["host_file_write", "run_python_cell"]}).ok


@pytest.mark.parametrize(
    ("document", "key"),
    [
        (manifest({}, title=" "), "$.title"), (manifest(), "$.cases"),
        (manifest({}, failure_conditions=[]), "$.failure_conditions"),
        (manifest({}, steps=["host_file_wirte"]), "Did you mean host_file_write? - at `$.steps[0]"),
        (manifest({"outcome": "denied"}), "$.cases[0].outcome"),
        (manifest({"expects": {}}), "`expects` - at `$.cases[0]"),
        (manifest({"steps": ["nope"], "outcome": "failure"}), "$.cases[0].steps[0]"),
        (manifest({"inputs": {"nope": {}}}), "$.cases[0].inputs.nope"),
        (manifest({"expect": {"a__gt": 1}}), "$.cases[0].expect.a__gt"),
        (manifest({"expect": {"a__truthy": "yes"}}), "$.cases[0].expect.a__truthy"),
        (manifest({"id": "a"}, {"id": "mine/a"}), "$.cases[1].id"),
        (b'{"id": "a", "id": "b"}', "'id' is repeated"), (b'{\n"id": 1,\n}', "line 3"),
        (b"[" * 200 + b"]" * 200, "nested"), ("{}".encode("utf-16"), "UTF-8"),
    ],
)  # fmt: skip
def test_a_malformed_manifest_names_file_and_key(tmp_path, document, key):
    with pytest.raises(BadInput) as caught:
        run_suite(write_manifest(tmp_path, document))
    assert "mine/workflow.json" in str(caught.value) and key in str(caught.value)


def test_a_manifest_as_windows_saves_it_runs_and_verifies(tmp_path, project):
    data = json.dumps(manifest(REFUSED), indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    assert run_suite(write_manifest(tmp_path, data), project=project).ok
    assert codes(exported(project, "benchmark")) == set()


def test_a_secret_that_a_case_observes_is_not_recorded(run, project, monkeypatch):
    monkeypatch.setenv("LAB_API_KEY", "a-very-secret-value")
    workflow_step("leak")(
        lambda case: {"said": [{"a-very-secret-value": "it is a-very-secret-value"}]}
    )
    said = run({"steps": ["leak"]}).results[0].observed["said"]
    assert said == [{"${LAB_API_KEY}": "it is ${LAB_API_KEY}"}]
    assert codes(exported(project, "benchmark")) == set()


def test_an_honest_failure_is_a_true_claim_with_a_failed_outcome(run, project):
    run(REFUSED, writing("a", path="<b>"))
    bundle = exported(project, "benchmark")
    assert codes(bundle) == {"case-failed"}
    page = zipfile.ZipFile(bundle).read("report.html").decode()
    assert "1 passed, 1 failed" in page and "&lt;b&gt;" in page
    assert forged(project, "benchmark", lambda _: None).verdicts["claims"]


def _stated_pass(forgery):
    forgery.bodies("suite.case")[1]["verdict"] = "passed"
    forgery.bodies("suite.finished")[0].update(passed=2, failed=0)


def _dropped_case(forgery):
    del forgery.events[-2]
    forgery.events[-1]["pos"] -= 1
    forgery.bodies("suite.finished")[0].update(cases=1, failed=0)


def _observed(**fields):
    return lambda f: replace_content(
        f, f.bodies("suite.case")[0], "observation", lambda seen: seen.update(fields)
    )


@pytest.mark.parametrize(
    ("edit", "code"),
    [
        (_stated_pass, "false-case"), (_dropped_case, "cannot-derive"),
        (lambda f: f.bodies("suite.finished")[0].update(passed=2, failed=0), "false-counts"),
        (_observed(ending="crashed"), "false-case"), (_observed(steps=[]), "cannot-derive"),
        (_observed(observed={"error_code": {"$int": "x"}}), "cannot-derive"),
    ],
)  # fmt: skip
def test_a_signed_result_that_does_not_follow_fails_claims(run, project, edit, code):
    run(REFUSED, writing("a", path="b"))
    assert code in false_claims(project, "benchmark", edit)


def test_a_run_without_its_observations_is_no_pass(run, project):
    run(REFUSED)
    assert "cannot-derive" in codes(exported(project, "benchmark", excluding=["*observation-*"]))


@pytest.mark.parametrize(
    ("returned", "reason"),
    [(lambda: False, "not a bool"), (lambda: {"a": "x" * (16 << 20)}, "over the limit of 16 MiB")],
)
def test_what_cannot_be_recorded_fails_the_case(run, project, returned, reason):
    workflow_step("odd")(lambda case: returned())
    assert reason in run({"steps": ["odd"]}).results[0].detail
    assert codes(exported(project, "benchmark")) == {"case-failed"}


@pytest.mark.parametrize("name", ["workflow.json.txt", "Workflow.JSON"])
def test_a_misnamed_manifest_is_not_passed_over(tmp_path, name):
    write_manifest(tmp_path, manifest(REFUSED))
    write_manifest(tmp_path, manifest(REFUSED, id="other"), "other")
    (tmp_path / "other/workflow.json").rename(tmp_path / "other" / name)
    with pytest.raises(BadInput, match=f"{name} must be called workflow.json"):
        run_suite(tmp_path)


def test_a_manifest_counts_once(run, project):
    run(REFUSED)

    def twice(forgery):
        forgery.bodies("suite.started")[0]["manifests"] *= 2
        *_, case, end = forgery.events
        forgery.events.insert(-1, case | {"pos": 2, "id": "f" * 64})
        end["pos"] = 3
        end["body"].update(cases=2, passed=2)

    assert false_claims(project, "benchmark", twice) == {"cannot-derive"}


def test_an_untidy_step_spoils_only_its_own_case(run, project, capsys):
    @workflow_step()
    def untidy(case, breaks: bool = False):
        print("working")
        os.chdir(case.workspace)
        case.cleanup.callback(lambda: breaks and 1 / 0)

    report = run({"steps": ["untidy"], "inputs": {"*": {"breaks": True}}}, {"steps": ["untidy"]})
    assert "ZeroDivisionError" in report.results[0].detail and report.results[1].passed
    assert os.getcwd() == project.root and capsys.readouterr().out == ""


def test_a_recipient_is_told_what_a_pass_leaves_out(run, project):
    @workflow_step()
    def absent(case):
        raise registry.Skip("not here")

    run(REFUSED, {"steps": ["absent"]}, {}, only="*/c[01]", ignore_error_type=True)
    verdict = verify_bundle(exported(project, "benchmark"))
    for words in ("only the cases that match */c[01]", "skipped 1 of its 2", "`error_type`"):
        assert verdict.ok and words in " ".join(verdict.notes)
