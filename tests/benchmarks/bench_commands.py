"""Each command and API call of the core, on projects of 1, 500 and 5,000 steps and files."""

import logging
import os
import random
import shutil
from contextlib import chdir

import stepseal
from bench_scale import chain
from harness import STEPSEAL, Row, at_sizes, call, run
from stepseal.ledger.keys import SigningKey
from stepseal.verify.keys import ssh_line

USUAL = 500
PACK = "cat link data/*/* > result"


def build(folder, size):
    """`result` rests on `size` steps and files, and `copy` on the files alone."""
    chain(folder, size)
    (folder / "link").write_text(f"version {size - 1}")
    chance = random.Random()
    for number in range(size):
        (place := folder / f"data/{number % 17}/{number}.txt").parent.mkdir(
            parents=True, exist_ok=True
        )
        place.write_text(chance.randbytes(int(chance.lognormvariate(6, 1.2))).hex())
    with chdir(folder):
        for _ in range(2):
            stepseal.run(["sh", "-c", PACK], name="pack", inputs=["link", "data"], outputs="result")
        stepseal.run(["cp", "-r", "data", "copy"], inputs="data", outputs="copy")
        stepseal.export("result", "result.zip")


def elsewhere(folder):
    """An empty project, to receive a bundle."""
    shutil.rmtree(folder / "received", ignore_errors=True)
    stepseal.Project.at(folder / "received").close()
    return folder / "received"


def without_copy(folder):
    shutil.rmtree(folder / "copy")
    return folder


def edited(folder):
    (folder / "link").write_text(os.urandom(8).hex())
    return folder


def in_place(folder):
    return folder


def log_values(size):
    with stepseal.step("fit", "link", "link"):
        for at in range(20 * size):
            stepseal.current_step().log("loss", 1 / (at + 1), at)


def empty_step(_size):
    with stepseal.step("look"):
        pass


# Each name has what makes its folder ready, and what is timed there.
WORK = {
    "run": (in_place, ["-n", "pack", "--", "sh", "-c", PACK]),
    "add": (in_place, ["data"]),
    "status": (in_place, []),
    "log": (in_place, []),
    "show": (in_place, ["pack"]),
    "why": (in_place, ["result"]),
    "impact": (in_place, ["data"]),
    "diff": (in_place, ["pack~1", "pack"]),
    "export": (in_place, ["result", "-o", "result.zip"]),
    "verify": (in_place, ["result.zip"]),
    "extract": (elsewhere, ["../result.zip", "out"]),
    "import": (elsewhere, ["../result.zip"]),
    "reproduce": (in_place, ["copy"]),
    "restore": (without_copy, ["copy"]),
    "audit": (in_place, []),
    "stepseal.Project": (in_place, lambda _: stepseal.Project.find().close()),
    "stepseal.step": (in_place, empty_step),
    "stepseal.current_step": (in_place, log_values),
    "stepseal.run": (in_place, lambda _: stepseal.run(["sh", "-c", PACK], name="pack")),
    "stepseal.add": (in_place, lambda _: stepseal.add("data")),
    "stepseal.status": (in_place, lambda _: stepseal.status()),
    "stepseal.why": (in_place, lambda _: stepseal.why("result")),
    "stepseal.export": (in_place, lambda _: stepseal.export("result", "result.zip")),
    "stepseal.verify_bundle": (in_place, lambda _: stepseal.verify_bundle("result.zip")),
    "stepseal.extract": (elsewhere, lambda _: stepseal.extract("../result.zip", "out")),
    "stepseal.import_evidence": (elsewhere, lambda _: stepseal.import_evidence("../result.zip")),
    "stepseal.reproduce": (in_place, lambda _: stepseal.reproduce("copy")),
    "stepseal.restore": (without_copy, lambda _: stepseal.restore("copy")),
    "stepseal.audit": (in_place, lambda _: stepseal.audit()),
    "forget": (in_place, ["--older-than", "0h"]),
    "waive": (edited, ["result", "-i", "link", "--reason", "No matter"]),
}


def projects(base):
    for size in (1, USUAL, 10 * USUAL):
        build(base / str(size), size)
    for name, (prepare, work) in WORK.items():

        def measure(size, name=name, prepare=prepare, work=work):
            folder = prepare(base / str(size))
            if not callable(work):
                return run([STEPSEAL, name, *work], folder)
            with chdir(folder):
                return call(work, size)

        yield at_sizes(name, measure, USUAL, "steps and files")


def named_one_by_one(base):
    """As a shell's wildcard names them. Each folder holds the same file, the worst for matching."""
    lines = {
        "add": "add {}",
        "run": "run -i {} -- true",
        "status": "status {}",
        "export": "export {} -o all.zip",
        "verify --files": "verify all.zip --files .",
        "forget": "forget {}",
    }
    for size in (1, USUAL, 10 * USUAL):
        for number in range(size):
            (folder := base / f"named-{size}/{number}").mkdir(parents=True)
            (folder / "settings").write_text("the same in each folder\n" * 5)
    for name, line in lines.items():

        def measure(size, line=line):
            words = line.format(" ".join(map(str, range(size)))).split()
            return run([STEPSEAL, *words], base / f"named-{size}")

        yield at_sizes(f"{name}, many paths", measure, USUAL, "folders", repeats=1)


def trust(base):
    """With lists of 1, 100 and 1,000 keys."""
    home = os.environ["STEPSEAL_HOME"]

    def with_keys(size, *words):
        os.environ["STEPSEAL_HOME"] = str(folder := base / f"keys-{size}")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        lines = (f"{ssh_line(SigningKey().signer)} key-{number}\n" for number in range(size))
        (folder / "trusted").write_text("".join(lines))
        return run([STEPSEAL, *words], base)

    for name, words in {
        "trust add": [ssh_line(SigningKey().signer)],
        "trust list": [],
        "trust remove": ["key-0"],
        "key revoke": ["key-0"],
    }.items():
        line = [*name.split(), *words]
        yield at_sizes(name, lambda size, line=line: with_keys(size, *line), 100, "keys")
    os.environ["STEPSEAL_HOME"] = home

    def reset(_size):
        ledger = stepseal.verify_bundle(base / "1/result.zip").ledger
        return run([STEPSEAL, "trust", "reset", ledger], base)

    yield at_sizes("trust reset", reset)


def rows(base):
    logging.disable()

    def afresh(*words):
        shutil.rmtree(folder := base / "new", ignore_errors=True)
        folder.mkdir()
        return run([STEPSEAL, *words], folder)

    demo = at_sizes("demo", lambda _: afresh("demo", "demo"))
    yield Row("demo", demo.value / 1000, "s", 5, at_most=True)
    yield from projects(base)
    yield from named_one_by_one(base)
    yield from trust(base)
    for line in ("init", "key show", "key rotate"):
        yield at_sizes(line, lambda _, line=line: afresh(*line.split()))
    yield at_sizes("completion", lambda _: afresh("completion", "bash"))
