"""`actions` and `checks`, on a private engine. A size is the number of files in the head."""

import os
import sys
from pathlib import Path

from harness import STEPSEAL, at_sizes, run

sys.path.append(str(Path(__file__).parents[1] / "support"))

from containers import Repo, policy, private_engine, step
from people import Person
from queues import Served

FILES = 300


def give_up(reason):
    raise SystemExit(reason)


def rows(folder):
    before = dict(os.environ)
    try:
        with private_engine(give_up) as engine:
            os.environ.update(engine.variables)
            yield from timed(folder, engine.image)
    finally:
        os.environ.clear()
        os.environ.update(before)


def timed(folder, image):
    repo, steps = Repo(Person(folder, "contributor")), [step("count", "ls -R | wc -l")]
    repo.approve(policy(steps, image, "verify", memory_mib=256))
    repo.approve(fields := policy(steps, image, memory_mib=256))
    heads, made = {}, 0
    for size in (1, FILES, 10 * FILES):
        heads[size] = repo.commit(
            {f"{n % 50}/{n}": os.urandom(n % 4000) for n in range(made, size)}
        )
        made = size

    def command(line, *more):
        return run([STEPSEAL, *line.split(), *more], repo.path)

    yield at_sizes("actions doctor", lambda _: command("actions doctor"), repeats=1)
    for name, more in {
        "actions plan": f"--policy-sha256 {repo.sha256}",
        "actions run": f"--policy-sha256 {repo.sha256} --trust-image --bundle ../run.zip",
        "checks plan": "",
        "checks run": "--trust-image --junit ../junit.xml",
    }.items():
        line = f"{name} . --trusted-base {repo.base} {more} --head"
        yield at_sizes(name, lambda n, line=line: command(line, heads[n]), FILES, "files", 1)

    with Served(Person(folder, "owner")) as queue:
        name = queue.register(fields)
        state, repositories = queue.enroll(name, repo)

        def enroll(_):
            (place := folder / os.urandom(4).hex()).mkdir()
            queue.owner(f"queue grant device lab --policy {name} -o {place}/e.json")
            line = f"actions enroll --enrollment {place}/e.json --state {place}/state.json"
            return command(line, "--pin", queue.pin)

        def serve(size):
            queue.submit(name, heads[size])
            line = f"actions serve --state {state} --repositories {repositories}"
            return command(line, "--once", "--trust-image")

        yield at_sizes("actions enroll", enroll, repeats=1)
        yield at_sizes("actions serve", serve, FILES, "files", 1)
