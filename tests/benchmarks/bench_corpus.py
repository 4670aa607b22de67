"""Each `corpus` command; and running, validating and scoring beside ActionsBench."""

import json
import random
import sys
from functools import cache, partial
from pathlib import Path

from harness import BIN, STEPSEAL, Row, Timing, at_sizes, fresh_store, medians, run, versus

sys.path.append(str(Path(__file__).parents[1] / "support"))
from corpora import FILE, actionsbench_cases, multiply, write_case

PEER = str(BIN / "actionsbench")


def rows(folder):
    folder = Path(folder)
    # ActionsBench starts `uvx --from zizmor==VERSION zizmor ...` for each case. This spares it
    # uvx's time and the network, so that both sides run the same installed program.
    (folder / "uvx").write_text('#!/bin/sh\nshift 2\nexec "$@"\n')
    (folder / "uvx").chmod(0o755)
    path = ["env", f"PATH={folder}:{BIN}:/usr/bin:/bin"]
    scan = ["run", "--tool", "zizmor", "--corpus", actionsbench_cases()]
    run([STEPSEAL, "init"], folder)
    yield versus(
        "run zizmor on ActionsBench's 44 cases, and record it",
        lambda: run([*path, STEPSEAL, "corpus", *scan, "-o", "z.json"], folder),
        "actionsbench",
        lambda: run([*path, PEER, *scan, "--out", "theirs"], folder),
        1.5,
        repeats=3,
    )

    copies = multiply(actionsbench_cases(), folder / "large", 10)
    found = json.loads((folder / "z.json").read_text())
    found["cases_run"] = [new for old in found["cases_run"] for new in copies[old]]
    found["findings"] = [
        finding | {"case_id": new}
        for finding in found["findings"]
        for new in copies[finding["case_id"]]
    ]
    (folder / "large.json").write_text(json.dumps(found))

    def validate_and_score(*program):
        both = [
            run([*program, *words, "--corpus", "large"], folder)
            for words in (["validate"], ["score", "large.json"])
        ]
        return Timing(sum(each.seconds for each in both), max(each.peak_mib for each in both))

    yield versus(
        "validate and score 440 cases",
        lambda: validate_and_score(STEPSEAL, "corpus"),
        "actionsbench",
        lambda: validate_and_score(PEER),
        2,
        repeats=3,
    )

    run([STEPSEAL, "export", "--step", "zizmor", "-o", "score.zip"], folder)
    (verifying,) = medians(lambda: run([STEPSEAL, "verify", "score.zip"], folder))
    yield Row("verify that run, deriving its score again", verifying.seconds, "s", None)
    yield from commands(folder)


def commands(folder):
    @cache
    def cases(size):
        """Made-up cases of 20 steps, with two scanners' findings: about five a case."""
        place, rng = folder / str(size), random.Random(size)
        head = "on: push\npermissions: {}\njobs:\n  a:\n    runs-on: ubuntu-latest\n    steps:\n"
        text = head + "".join(f"      - name: Step {n}\n        run: echo {n}\n" for n in range(20))
        labels = ([("injection", rng.randrange(7, 47)) for _ in range(3)] for _ in range(size))
        ids = [write_case(place / "c", n, each, text).name for n, each in enumerate(labels)]
        for tool in "ab":
            found = [
                {"case_id": case_id, "weakness_class": "injection", "file": FILE, "line": line}
                for case_id in ids
                for line in rng.sample(range(1, 47), 5)
            ]
            about = {"tool": tool, "version": "1", "scope": ["injection"], "cases_run": ids}
            (place / f"{tool}.json").write_text(json.dumps(about | {"findings": found}))
        return place

    def measure(line, size):
        if line.startswith("run"):
            fresh_store(cases(size))
        return run([STEPSEAL, "corpus", *line.split(), "--corpus", "c"], cases(size))

    for line in ("validate", "stats", "score a.json", "compare a.json b.json", "run --tool zizmor"):
        name = line.split()[0]
        usual, repeats = (10, 1) if name == "run" else (100, 2)
        yield at_sizes(f"corpus {name}", partial(measure, line), usual, "cases", repeats)
