"""What recording adds to Dask, and what jobs and the inbox cost."""

import os
import shutil
import time
from functools import cache
from itertools import count

import stepseal
from harness import STEPSEAL, Row, at_sizes, call, random_files, run
from stepseal.ledger.keys import config_path
from stepseal.runners.jobs import lifecycle
from stepseal.runners.jobs.hosts import Host, add_host
from stepseal.runners.tasks.dispatch import local_client

TASKS = int(os.environ.get("TASKS", "2000"))


def rows(folder):
    for measure in (maps, jobs, hosts, inbox):
        (place := folder / measure.__name__).mkdir()
        yield from measure(place)


def maps(folder):
    def nap(number):
        time.sleep(0.01)
        return number * 2

    def write(path):
        path.write_text(path.name)

    def bare():
        client.gather(client.map(nap, range(TASKS), pure=False))

    def ours(tasks=TASKS):
        stepseal.map(nap, range(tasks), client=client, project=project)

    def with_files(tasks):
        (here := folder / str(next(rounds))).mkdir()
        paths = [here / f"{number}.txt" for number in range(tasks)]
        return call(stepseal.map, write, paths, outputs=str, client=client, project=project)

    rounds = count()
    # Eight workers keep the scheduler and the client busy, which is the hard case for recording.
    with stepseal.Project.at(folder) as project, local_client(8) as client:
        ours(100)
        # This order cancels a drift in the machine's speed.
        a, b, c, d = (call(way).seconds for way in (bare, ours, ours, bare))
        work = f"recording {TASKS:,} Dask tasks of 10 ms adds"
        detail = f"{(b + c) / 2:.2f} s; bare Dask {(a + d) / 2:.2f} s"
        yield Row(work, 100 * ((b + c) / (a + d) - 1), "%", 25, detail, at_most=True)
        yield at_sizes("stepseal.map", with_files, 30, "tasks that each write a file", repeats=1)


def jobs(folder):
    def job(*words):
        return run([STEPSEAL, "job", *words], folder)

    @cache
    def data(files):
        random_files(folder / f"data{files}", files, 4096)
        return f"data{files}"

    def submit(files):
        timing = job("submit", "-i", data(files), "--", "true")
        lifecycle.harvest(project, lifecycle.wait(project, lifecycle.all_jobs(project)[-1]))
        return timing

    def harvest(files):
        shutil.rmtree(folder / "out", ignore_errors=True)
        copy = ["cp", "-r", f"{folder / data(files)}/.", "out"]
        promised = [f"out/{n // 1000:03}/{n:06}.bin" for n in range(files)]
        copied = lifecycle.wait(project, lifecycle.submit(project, copy, outputs=promised))
        return job("harvest", copied.id)

    @cache
    def having(jobs):
        (here := folder / f"jobs{jobs}").mkdir()
        with stepseal.Project.at(here) as other:
            for each in [lifecycle.submit(other, ["true"]) for _ in range(jobs)]:
                lifecycle.wait(other, each)
        return here

    def status(jobs):
        return run([STEPSEAL, "job", "status"], having(jobs))

    def cancel(_):
        return job("cancel", lifecycle.submit(project, ["sleep", "100"]).id)

    with stepseal.Project.at(folder) as project:
        yield at_sizes("job submit", submit, 300, "files sent", repeats=1)
        yield at_sizes("job harvest", harvest, 300, "files, each promised by name", repeats=1)
        yield at_sizes("job cancel", cancel, repeats=1)
        yield at_sizes("job status", status, 5, "live jobs", repeats=1)


def hosts(folder):
    def add(known):
        for number in range(known):
            add_host(f"lab{number}", Host(ssh=f"lab{number}.invalid"))
        timing = run([STEPSEAL, "job", "host", "add", "new"], folder)
        os.unlink(config_path("hosts.json"))
        return timing

    yield at_sizes("job host", add, 5, "hosts, beside which one is added", repeats=1)


def inbox(folder):
    def take_in(parcels):
        os.environ["STEPSEAL_HOST"] = "node"
        try:
            for _ in range(parcels):
                with stepseal.Project.find(folder, create=True) as away:
                    stepseal.run(["true"], trace=False, attached=False, project=away)
        finally:
            del os.environ["STEPSEAL_HOST"]
        return run([STEPSEAL, "job", "inbox"], folder)

    run([STEPSEAL, "init"], folder)
    yield at_sizes("job inbox", take_in, 10, "parcels", repeats=1)
    away = run(["env", "STEPSEAL_HOST=node", STEPSEAL, "run", "--", "true"], folder)
    yield Row("record a step on another host", away.seconds, "s", None)
