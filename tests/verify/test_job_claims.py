"""Correctly signed bundles that say more of a job or a map than their events bear out."""

import copy
import json

import pytest
import stepseal
from forging import Forgery
from hypothesis import given
from hypothesis import strategies as st
from stepseal.runners.jobs import lifecycle
from stepseal.runners.recording import Recording
from stepseal.verify.claims.jobs import match
from stepseal.verify.claims.steps import StepFinished
from stepseal.verify.claims.tasks import Attempt, Task, TasksPlanned, TasksSettled


def problems(project, stream, lie):
    stepseal.export([], "true.zip", steps=[stream])
    forgery = Forgery("true.zip")
    lie(forgery)
    verdict = stepseal.verify_bundle(forgery.write("false.zip", project.ledger.key))
    return {problem.code for problem in verdict.problems}


def edit(event_type, **fields):
    return lambda forgery: forgery.bodies(event_type)[0].update(fields)


def retype(event_type, new_type, body):
    def lie(forgery):
        event = next(event for event in forgery.events if event["type"] == event_type)
        event.update(type=new_type, body=copy.deepcopy(body))

    return lie


def edit_task(**fields):
    return lambda forgery: forgery.bodies("task.settled")[0]["tasks"][0].update(fields)


@pytest.mark.parametrize(
    ("lie", "codes"),
    [
        (edit("job.ended"), set()),
        (edit("job.ended", exit_code=1), {"job-wrong-result"}),
        (edit("job.ended", ending="timed_out"), {"job-wrong-result"}),
        (edit("job.requested", outputs=["*.pt"]), {"job-wrong-result"}),
        (edit("step.finished", reported_by=None), {"job-unattributed"}),
        (edit("step.finished", inputs_known="sandboxed"), {"job-malformed"}),
        (edit("step.started", kind="source"), {"job-malformed"}),
        (edit("job.requested", outputs=["a.*"]), {"job-wrong-result"}),
        (retype("job.ended", "job.observed", {"state": "unknown"}), {"job-wrong-result"}),
        (retype("job.observed", "job.ended", {"ending": "cancelled"}), {"job-malformed"}),
        (retype("job.requested", "job.observed", {"state": "running"}), {"job-malformed"}),
    ],
)
def test_a_jobs_result_must_follow_from_its_events(project, lie, codes):
    job = lifecycle.submit(project, ["touch", "a.csv", "b.csv"], outputs=["*.csv"])
    job = lifecycle.harvest(project, lifecycle.wait(project, job))
    assert problems(project, job.id, lie) == codes


def share_a_step(forgery):
    first, second = forgery.bodies("task.settled")[0]["tasks"]
    first["step"] = second["step"]


def raise_in_a_step_that_passed(forgery):
    task = forgery.bodies("task.settled")[0]["tasks"][1]
    task.update(attempts=attempts("raised"), status="failed")


def attempts(*outcomes):
    return [{"outcome": outcome, "reported_by": "w"} for outcome in outcomes]


@pytest.mark.parametrize(
    ("lie", "codes"),
    [
        (edit_task(attempts=attempts("lost", "returned")), set()),
        (edit("task.planned", count=3), {"map-wrong-result"}),
        (edit_task(index=1), {"task-repeated"}),
        (edit_task(index=2), {"task-repeated"}),
        (share_a_step, {"task-repeated"}),
        (edit_task(attempts=[]), {"task-wrong-result"}),
        (edit_task(attempts=attempts("raised")), {"task-wrong-result"}),
        (edit_task(attempts=attempts("raised", "returned")), {"task-wrong-result"}),
        (edit_task(attempts=attempts("returned", "returned")), {"task-wrong-result"}),
        (edit_task(attempts=attempts("raised"), status="failed"), {"map-wrong-result"}),
        (edit("step.finished", status="failed"), {"task-wrong-result", "step-failed"}),
        (edit("step.finished", reported_by="another"), {"task-wrong-result"}),
        (raise_in_a_step_that_passed, {"task-wrong-result", "map-wrong-result"}),
        (retype("task.planned", "step.read", {"inputs": []}), {"map-malformed"}),
    ],
)
def test_a_maps_result_must_follow_from_its_tasks(project, lie, codes):
    assert problems(project, recorded_map(project), lie) - {"task-wrong-values"} == codes


FIRST, SECOND = ({"index": index, "item": 1, "result": None} for index in (0, 1))


@pytest.mark.parametrize(
    ("entries", "agree"),
    [
        ([FIRST, SECOND], True),
        ([FIRST], False),
        ([FIRST, FIRST], False),
        ([FIRST, SECOND, SECOND | {"index": 2}], False),
        ([FIRST, {"index": 1, "item": 1}], False),
        ([FIRST, SECOND | {"errors": ["it raised"]}], False),
        ("no list", False),
    ],
)
def test_a_maps_values_must_be_those_of_its_attempts(project, entries, agree):
    found = problems(project, recorded_map(project, entries), edit_task())
    assert found == (set() if agree else {"task-wrong-values"})


def recorded_map(project, entries=(FIRST, SECOND)):
    part, whole = Recording(project), Recording(project)
    part.start("part", "task")
    ref = part.finish(StepFinished("succeeded", "declared", reported_by="w")).stream.events[-1].ref
    whole.start("whole", "map", extra=[TasksPlanned("f", 2)])
    tried = [Attempt("returned", "w")]
    tasks = [Task(0, "succeeded", tried), Task(1, "succeeded", tried, ref)]
    batch = TasksSettled(tasks, project.ledger.content.put(json.dumps(entries).encode()))
    whole.finish(StepFinished("succeeded", "declared"), extra=[batch])
    return whole.id


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("*.csv", "a.csv", True),
        ("*.csv", "out/a.csv", False),
        ("**/*.csv", "a.csv", True),
        ("**/*.csv", "x/y/a.csv", True),
        ("out", "out/deep/a", True),
        ("out", "outer", False),
        ("run-?", "run-1/a", True),
        ("a[1].txt", "a[1].txt", True),
        ("a/**", "a/b", True),
        ("**/" * 200 + "x", "a/" * 200 + "b", False),
    ],
)
def test_output_patterns(pattern, path, expected):
    assert match([pattern], [path]) == (([path], []) if expected else ([], [pattern]))


NAMES = st.text("ab/*?[]!-^\\", min_size=1, max_size=12)


@given(NAMES, NAMES)
def test_any_pattern_names_at_least_itself(pattern, path):
    found, idle = match([pattern], [path])
    assert bool(found) != bool(idle)
    assert match([f"a{pattern}"], [f"a{pattern}"])[1] == []


def test_too_many_wildcards_are_refused_quickly(project, alice):
    patterns = [f"{number}*" for number in range(101)]
    with pytest.raises(stepseal.BadInput, match="at most 100 outputs with wildcards"):
        lifecycle.submit(project, ["true"], outputs=patterns)
    job = lifecycle.harvest(project, lifecycle.wait(project, lifecycle.submit(project, ["true"])))
    stepseal.export([], "true.zip", steps=[job.id])
    for outputs in (patterns, ["*" * 501]):
        edit("job.requested", outputs=outputs)(forgery := Forgery("true.zip"))
        forgery.write(alice.folder / "big.zip", project.ledger.key)
        done = alice.sh("ulimit -v 524288 -t 2; stepseal verify big.zip", status=1)
        assert "at most 100 outputs with wildcards" in done.stdout
