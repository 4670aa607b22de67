import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
import stepseal
from stepseal.runners.tasks.dispatch import local_client
from stepseal.verify.claims.tasks import TasksSettled


@pytest.fixture(scope="module")
def client():
    with local_client(2) as opened:
        yield opened


@pytest.fixture
def run(project, client):
    return lambda *given, **more: stepseal.map(*given, client=client, project=project, **more)


def outcomes(results):
    return [[attempt.outcome for attempt in task.attempts] for task in results.tasks]


def recorded(project, results):
    documents = (project.ledger.read(b.values) for b in results.step.stream.all(TasksSettled))
    return sorted((e for data in documents for e in json.loads(data)), key=lambda e: e["index"])


def verdict_on(results):
    stepseal.export([], "map.zip", steps=[results.step.stream.id])
    return stepseal.verify_bundle("map.zip")


def test_a_retried_task_is_one_result_with_two_attempts(run, project, tmp_path):
    def flaky(number):
        if number == 1 and not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise OSError("just once")
        return number * 2

    results = run(flaky, iter(range(3)), retries=1)
    assert results == [0, 2, 4]
    assert outcomes(results) == [["returned"], ["raised", "returned"], ["returned"]]
    entry = recorded(project, results)[1]
    assert (entry["item"], entry["result"]) == (1, 2) and "OSError: just once" in entry["errors"][0]
    assert verdict_on(results).ok


def test_a_killed_worker_is_an_attempt_and_costs_no_result(run, tmp_path):
    def fatal(number):
        if number == 100 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    results = run(fatal, range(200))
    assert results == [task.index for task in results.tasks] == list(range(200))
    assert outcomes(results)[100] == ["lost", "returned"]
    assert verdict_on(results).ok and stepseal.audit().ok


def test_a_failure_is_raised_only_after_the_rest_is_recorded(run):
    with pytest.raises(stepseal.TasksFailed, match=r"1 of 3 .* task 0: ZeroDivision") as caught:
        run(lambda number: 2 // number, range(3), retries=1)
    results = caught.value.results
    assert (results, outcomes(results)[0]) == ([None, 2, 1], ["raised", "raised"])
    assert [problem.code for problem in verdict_on(results).problems] == ["step-failed"]


def test_an_exit_or_an_odd_error_fails_only_its_task(run):
    def work(number):
        if number == 1:
            raise ValueError("\ud800")
        return 10**5000 if number else sys.exit(3)

    with pytest.raises(stepseal.TasksFailed, match=r"2 of 3 .* task 0: SystemExit: 3") as caught:
        run(work, range(3))
    assert outcomes(caught.value.results) == [["raised"], ["raised"], ["returned"]]
    assert [p.code for p in verdict_on(caught.value.results).problems] == ["step-failed"]


def test_a_task_that_dask_gives_up_on_is_on_record(run):
    with pytest.raises(stepseal.TasksFailed, match="cannot pickle") as caught:
        run(lambda _: threading.Lock(), [0])
    assert outcomes(caught.value.results) == [["lost"]]
    assert [p.code for p in verdict_on(caught.value.results).problems] == ["step-failed"]


def test_many_large_values_are_kept_in_parts(run, project):
    results = run(str.upper, ["x" * 60_000] * 100)
    batches = results.step.stream.all(TasksSettled)
    assert max(len(project.ledger.read(batch.values)) for batch in batches) < 5 << 20
    assert [entry["result"] for entry in recorded(project, results)] == results
    assert verdict_on(results).ok


def test_each_tasks_files_have_a_lineage_of_their_own(run, project):
    root = Path(project.root)
    (root / "shared.txt").write_text("shared")
    for name in "abc":
        stepseal.run(["sh", "-c", f"echo {name} >{name}.in"], name=name, outputs=f"{name}.in")

    def convert(name):
        if name != "c":
            (root / f"{name}.out").write_text((root / f"{name}.in").read_text().upper())

    with pytest.raises(stepseal.TasksFailed, match=r"task 2: no c\.out was written") as caught:
        run(convert, "abc", name="up", inputs=lambda n: f"{n}.in", outputs=lambda n: f"{n}.out")
    assert [step.started.name for step in stepseal.why("b.out").steps] == ["b", "up[1]"]
    stepseal.export("b.out", "b.zip")
    assert stepseal.verify_bundle("b.zip").ok
    assert {problem.code for problem in verdict_on(caught.value.results).problems} == {
        "step-failed"
    }
    (root / "a.in").write_text("edited")
    assert [each.state for each in stepseal.status(["a.out", "b.out"])] == ["stale", "fresh"]


def test_an_output_of_the_whole_map_rests_on_every_tasks_input(run, project):
    root = Path(project.root)
    for name in "ab":
        (root / name).write_text(name)
    (root / "out").mkdir()
    run(lambda n: (root / "out" / n).write_text(n * 2), "ab", inputs=lambda n: n, outputs="out")
    (root / "b").write_text("edited")
    assert stepseal.status("out")[0].state == "stale"


def test_a_shared_input_that_changes_fails_each_tasks_outcome(run, project):
    root = Path(project.root)
    (root / "shared").write_text("before")

    def meddle(name):
        for path in ("shared", name):
            (root / path).write_text("after")

    run(meddle, "a", inputs="shared", outputs=lambda name: name)
    stepseal.export("a", "a.zip")
    assert [p.code for p in stepseal.verify_bundle("a.zip").problems] == ["input-changed"]


@pytest.mark.parametrize(
    "files",
    [
        {"outputs": lambda _: "same"},
        {"outputs": lambda n: ["d", "d/f"][n]},
        {"inputs": lambda n: f"{1 - n}", "outputs": lambda n: f"{n}"},
        {"inputs": "data", "outputs": lambda n: f"data/{n}"},
    ],
)
def test_tasks_that_would_race_for_a_file_are_refused(run, project, files):
    with pytest.raises(stepseal.BadInput, match="which other tasks use"):
        run(str, range(2), **files)
    assert project.ledger.streams("step") == []


def test_values_are_masked_and_large_ones_are_recorded_by_digest(run, project, monkeypatch):
    monkeypatch.setenv("API_KEY", 'a "quoted" secret')
    results = run(lambda item: item, [{"k": 'a "quoted" secret'}, float("inf"), {1}, "x" * 10**5])
    masked, infinite, *opaque = (entry["result"] for entry in recorded(project, results))
    assert (masked, infinite) == ({"k": "${API_KEY}"}, {"$float": "inf"})
    assert [each["$object"] for each in opaque] == ["builtins.set", "builtins.str"]
    assert run(str, []) == []


def test_an_interrupt_is_recorded_and_stops_the_rest(run, project, client):
    caller = os.getpid()

    def interrupt(number):
        if number == 0:
            os.kill(caller, signal.SIGINT)
        time.sleep(0.2)

    with pytest.raises(KeyboardInterrupt):
        run(interrupt, range(6))
    assert project.ledger.streams("step")[0].events[-1].body.status == "interrupted"


def test_a_plain_script_gets_a_local_cluster_whose_workers_have_no_key(alice):
    alice("init")
    alice.variables["STEPSEAL_KEY"] = (alice.home / "key").read_text()
    alice.write("helper.py", "def double(n): return 2 * n\n")
    alice.write(
        "work.py",
        "import dataclasses, os, sys, helper\n"
        "from stepseal import map\n"
        "Box = dataclasses.make_dataclass('Box', ['n'], namespace={'__module__': __name__})\n"
        "def look(box):\n"
        "    has = 'STEPSEAL_KEY' in os.environ, 'stepseal.ledger' in sys.modules\n"
        "    return Box(helper.double(box.n)), *has\n"
        "print(map(look, [Box(4)], workers=1) == [(Box(8), False, False)])\n",
    )
    done = alice.sh(f"{sys.executable} work.py")
    assert (done.stdout, done.stderr) == ("True\n", "")
    (step,) = alice.json("log")["steps"]
    assert [item["path"] for item in step["inputs"]] == ["helper.py", "work.py"]
