import asyncio
import math
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import stepseal
from samples import RAW, edges, stored_bytes
from stepseal.ledger.keys import SigningKey
from stepseal.ledger.queries import recent_steps
from stepseal.verify.claims.steps import Metric
from stepseal.verify.values import untag


def metrics(project, step):
    return [(m.name, untag(m.value), m.at) for m in project.ledger.stream(step.id).all(Metric)]


def test_the_short_way_from_training_to_verifying(project):
    Path("data").mkdir()
    Path("data/a").write_text(RAW)
    with stepseal.step("train", inputs=["data/"], outputs=["model.pt"]) as step:
        step.log("loss", 0.25)
        step.flush()
        assert metrics(project, step) == [("loss", 0.25, None)]
        step.log("odd", [math.inf, 2**64], at=3)
        Path("model.pt").write_text("weights")
    assert metrics(project, step)[1] == ("odd", [math.inf, 2**64], 3)
    stepseal.export(["model.pt"], "model.zip")
    assert stepseal.verify_bundle("model.zip").ok
    with pytest.raises(stepseal.BadInput, match="not running"):
        step.log("late", 1)


def test_logged_values_are_sealed_without_a_flush(project):
    with stepseal.step("slow") as step:
        step.log("loss", 1)
        deadline = time.monotonic() + 60
        while not metrics(project, step):
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_files_are_discovered_and_a_failure_is_recorded(project):
    Path("raw.csv").write_text(RAW)

    @stepseal.step()
    def copy(target):
        stepseal.current_step().log("rows", 12)
        Path(target).write_text(Path("raw.csv").read_text())
        raise KeyError(target)

    with pytest.raises(KeyError):
        copy("out.csv")
    (step,) = recent_steps(project.ledger)
    assert edges(step) == (["raw.csv"], ["out.csv"]) and step.started.name.endswith("copy")
    assert (step.status, step.finished.error) == ("failed", "KeyError: 'out.csv'")
    assert "PYTHONPATH" not in os.environ or "hook" not in os.environ["PYTHONPATH"]


def test_a_missing_output_raises(project):
    with (
        pytest.raises(stepseal.BadInput, match=r"model\.pt"),
        stepseal.step("a", outputs="model.pt"),
    ):
        pass
    assert recent_steps(project.ledger)[0].status == "failed"


def test_the_script_and_its_modules_are_inputs(alice):
    alice.write("helper.py", "")
    alice.write("main.py", "import helper, stepseal\nwith stepseal.step('s'):\n  open('out', 'w')")
    alice.sh("python main.py")
    assert [item["path"] for item in alice.json("show s")["inputs"]] == ["helper.py", "main.py"]


def test_steps_in_threads_keep_their_own_files(project):
    together = threading.Barrier(6)

    def work(number):
        Path(f"in{number}").write_text(str(number))
        together.wait()
        with stepseal.step(f"t{number}") as step:
            together.wait()
            Path(f"out{number}").write_text(Path(f"in{number}").read_text())
            together.wait()
        return step.record

    with ThreadPoolExecutor(6) as pool:
        for number, step in enumerate(pool.map(work, range(6))):
            assert [i.path for i in step.inputs] == [f"in{number}"]
            assert [o.path for o in step.outputs if not o.uncertain] == [f"out{number}"]
    assert stepseal.audit().ok


def test_coroutines(project):
    @stepseal.step("write")
    async def write(name):
        await asyncio.sleep(0.01)
        Path(name).write_text(name)

    async def both():
        await asyncio.gather(write("a"), write("b"))

    asyncio.run(both())
    found = [
        [o.path for o in step.outputs if not o.uncertain] for step in recent_steps(project.ledger)
    ]
    assert found == [["a"], ["b"]]


def _worker(number):
    stepseal.current_step().log("from a worker", number)
    with stepseal.step(f"w{number}", outputs=f"w{number}"):
        Path(f"w{number}").write_text("x")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forked_workers_log_and_record_steps_of_their_own(project):
    with stepseal.step("parent") as step:
        step.log("before", 0)
        workers = [
            multiprocessing.get_context("fork").Process(target=_worker, args=[n]) for n in range(6)
        ]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 6
    assert sorted(value for _, value, _ in metrics(project, step)) == [0, 0, 1, 2, 3, 4, 5]
    assert [s.status for s in recent_steps(project.ledger)] == ["succeeded"] * 7
    assert stepseal.audit().ok


def test_secrets_reach_neither_the_record_nor_children(project, monkeypatch):
    monkeypatch.setenv("STEPSEAL_KEY", SigningKey().openssh())
    monkeypatch.setenv("API_KEY", "sentinel-sentinel")
    has_key = [sys.executable, "-c", "import os, sys; sys.exit('STEPSEAL_KEY' in os.environ)"]
    with pytest.raises(ValueError, match="sentinel"), stepseal.step("s") as step:
        assert subprocess.call(has_key) == 0
        step.log("config", {"key": ["sentinel-sentinel"]})
        raise ValueError("sentinel-sentinel")
    assert stepseal.run(has_key, attached=False).status == "succeeded"
    assert "STEPSEAL_KEY" in os.environ
    assert b"sentinel" not in stored_bytes(project.store)


def test_every_public_name_loads_and_heavy_libraries_do_not(alice):
    assert all(getattr(stepseal, name) for name in stepseal.__all__)
    alice("run -o a -- touch a")
    alice("export a -o a.zip")
    for line in ("run -- true", "verify a.zip"):
        imported = alice.sh(f"python -X importtime -m stepseal {line}").stderr
        assert not [
            name for name in ("sqlite_utils", "rich", "yaml", "pandas") if f" {name}\n" in imported
        ]
    assert not [name for name in ("sqlite3", "subprocess", "socket") if f" {name}\n" in imported]


def test_a_fork_after_logging_finds_no_thread_of_ours(project):
    with stepseal.step("fork") as step:
        step.log("loss", 0.5)
        if (child := os.fork()) == 0:
            os._exit(0)
        assert "stepseal-seal" not in [thread.name for thread in threading.enumerate()]
        os.waitpid(child, 0)
        assert (
            project.ledger.db.value("SELECT count(*) FROM events WHERE type = 'step.metric'") == 1
        )
