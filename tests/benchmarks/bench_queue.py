"""16 devices drain the queue, with a no-op for a container and a real bundle for each result.

The devices share this machine's cores, so the queue's own cost is given as its CPU time.
"""

import os
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from harness import STEPSEAL, Row, at_sizes, call, run

sys.path.append(str(Path(__file__).parents[1] / "support"))

from containers import Repo, policy, step, toml, wait_for
from people import Person
from queues import Served, events, jobs_run_by
from stepseal.runners.queue import messages as m
from stepseal.runners.queue.service import Caller, Queue
from stepseal.verify.claims.queue.records import Submission

DEVICES, JOBS, SAMPLE, BEHIND = 16, 2000, 192, 20_000
FIELDS = policy([step("unit", "true")])


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def drain(queue, repo, count):
    """Jobs a second, the queue's CPU milliseconds a job, and how many did not run exactly once.

    The devices are new each time, since a device's bundles grow with its first 256 exports.
    """
    name = queue.register(FIELDS)
    states = [queue.spawn(name, repo) for _ in range(DEVICES)]
    wait_for(lambda: all(os.path.exists(f"{s}.runs/.stepseal/ledger.db") for s in states), 300)
    goal = queue.counts().get("passed", 0) + count
    began, spent = time.monotonic(), cpu_seconds(queue.process)
    jobs = [queue.submit(name, repo.base) for _ in range(count)]
    wait_for(lambda: time.sleep(0.3) or queue.counts().get("passed") == goal, 1200)
    seconds, spent = time.monotonic() - began, cpu_seconds(queue.process) - spent
    while queue.devices:
        (device := queue.devices.pop()).kill()
        device.wait()
    leased = Counter(stream for stream, _ in events(queue.folder, "queue.leased"))
    ran = Counter(jobs_run_by(states))
    return count / seconds, 1000 * spent / count, sum((leased[j], ran[j]) != (1, 1) for j in jobs)


def add_finished(served, commit, count):
    """Jobs that were leased, given back and cancelled: running them all would take minutes."""
    served.kill()
    with closing(Queue(str(served.folder), 3600)) as queue, queue.turn(), queue.ledger.writing():
        ((_, registered),) = queue.state.policies.values()
        device = next(iter(queue.state.grants.values()))
        for _ in range(count):
            submission = Submission(registered.name, commit, "script", os.urandom(8).hex())
            job, nonce = queue.submit(Caller("owner"), submission), m.new_nonce()
            queue.lease(device, m.LeaseRequest({registered.name: registered.digest}, nonce))
            given_back = m.Decline(1, commit, registered.digest, nonce, "busy")
            queue.cancel(queue.decline(device, job.id, given_back), 1)
    served.start()


def commands(folder, repo, queues):
    """Each command, against the one of `queues` that has so many finished jobs behind it."""
    name, policy_file = queues[1].register(FIELDS), folder / "policy.toml"

    def register(_queue):
        policy_file.write_text(toml(FIELDS | {"name": os.urandom(8).hex()}))
        return [policy_file]

    def leased(queue, commit):
        job = queue.submit(name, commit)
        with queue.device(name, repo) as device:
            device.work(device.take(), lambda: None)
        return job

    stuck = {queue: [leased(queue, "a" * 40) for _ in range(2)] for queue in queues.values()}
    # Those that leave a job waiting come last, so that `leased` takes its own.
    arguments = {
        "register": register,
        "grant": lambda _: ["device", "lab", "--policy", name, "-o", os.urandom(8).hex()],
        "revoke": lambda queue: [queue.grant("submitter", name)["id"]],
        "status": lambda _: [],
        "jobs": lambda _: ["--state", "passed"],
        "export": lambda queue: [leased(queue, repo.base), "-o", "job.zip"],
        "cancel": lambda queue: [queue.submit(name, repo.base)],
        "requeue": lambda queue: [stuck[queue].pop()],
        "submit": lambda _: [name, repo.base, "--job-id", os.urandom(8).hex()],
    }

    def measure(verb, queue):
        address = ["--url", queue.url, "--token-file", queue.folder / "owner-token"]
        return run([STEPSEAL, "queue", verb, *arguments[verb](queue), *address], folder)

    def restart(size):
        queues[size].kill()
        return call(queues[size].start)

    yield at_sizes("queue serve", restart, BEHIND // 10, "jobs behind", 1)
    for verb in arguments:
        yield at_sizes(
            f"queue {verb}", lambda n, v=verb: measure(v, queues[n]), BEHIND // 10, "jobs behind", 1
        )


def rows(folder):
    repo = Repo(Person(folder, "contributor")).approve(FIELDS)
    with ExitStack() as stack:
        queues = {
            size: stack.enter_context(Served(Person(folder, f"owner-{size}"), "--lease", 600))
            for size in (1, BEHIND // 10, BEHIND)
        }
        queue = queues[BEHIND]
        rate, cost, doubled = drain(queue, repo, JOBS)
        work = f"queue: {DEVICES} devices drain {JOBS:,} jobs"
        yield Row(work, rate, "jobs/s", None, f"{cost:.1f} ms of the queue's CPU a job")
        yield Row("queue: jobs not run exactly once", doubled, "jobs", 0, at_most=True)

        add_finished(queue, repo.base, BEHIND - JOBS)
        with Served(Person(folder, "owner-empty"), "--lease", 600) as fresh:
            turns = [[drain(each, repo, SAMPLE)[1] for each in (fresh, queue)] for _ in range(3)]
        empty, full = map(min, zip(*turns, strict=True))
        detail = f"{full:.1f} ms of CPU, and {empty:.1f} ms on an empty queue"
        work = f"queue: cost a job, {BEHIND:,} finished jobs behind it"
        yield Row(work, full / empty, "x", 1.25, detail, at_most=True)

        for size in (1, BEHIND // 10):
            queues[size].enroll(queues[size].register(FIELDS), repo)
            add_finished(queues[size], repo.base, size)
        yield from commands(folder, repo, queues)
