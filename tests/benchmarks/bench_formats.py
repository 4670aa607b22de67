"""`report`, and each export format and import against a plain export of the same steps."""

import random
import sys
import zipfile
from functools import cache, partial
from pathlib import Path

from harness import STEPSEAL, Row, at_sizes, fresh_store, medians, run
from stepseal.ledger.project import Project
from stepseal.verify.claims.steps import (
    Input,
    Metric,
    Output,
    StepFinished,
    StepRead,
    StepStarted,
    StepWrote,
)
from stepseal.verify.events import Artifact
from stepseal.verify.keys import fingerprint

sys.path.append(str(Path(__file__).parents[1] / "support"))
from chains import record_chain

FEW, MANY = 1_000, 10_000
FORMATS = ("bundle", "in-toto", "ro-crate", "prov")


def _timings(folder, steps):
    sender, recipient = folder / "sender", folder / "recipient"
    sender.mkdir(parents=True)
    recipient.mkdir()
    with Project.at(sender) as project:
        last, key = record_chain(project, steps), fingerprint(project.ledger.key.signer)

    def importing():
        fresh_store(recipient)
        return run([STEPSEAL, "import", folder / "bundle", "--key", key], recipient)

    exports = [
        partial(run, [STEPSEAL, "export", last, "--format", kind, "-o", folder / kind], sender)
        for kind in FORMATS
    ]
    found = medians(*exports, importing, repeats=1)
    return dict(zip((*FORMATS, "import"), found, strict=True))


@cache
def _tangle(folder, steps):
    """Steps that each log a curve, and read up to five files that any earlier steps wrote."""
    folder.mkdir()
    chance, made = random.Random(steps), []
    with Project.at(folder) as project:
        ledger = project.ledger
        tables = [b"run,score\n" + b"%d,0.5\n" % n * 50 for n in range(steps)]
        files = [
            Artifact(f"runs/{n}.csv", ledger.content.put(t), len(t), kept=True)
            for n, t in enumerate(tables)
        ]
        ledger.content.flush()
        with ledger.writing():
            for n, file in enumerate(files):
                events = ledger.append([
                    StepStarted(f"run {n}", "python"), StepRead(chance.sample(made, min(n, 5))),
                    *(Metric("loss", chance.random(), at) for at in range(10)),
                    StepWrote([Output.of(file, "traced")]), StepFinished("succeeded", "traced"),
                ])  # fmt: skip
                made.append(Input.of(file, "traced", [events[-2].ref]))
    return folder


def rows(folder):
    def report(steps):
        return run([STEPSEAL, "report"], _tangle(folder / f"tangle-{steps}", steps))

    yield at_sizes("report", report, 300, "steps", repeats=1)
    few, many = _timings(folder / "few", FEW), _timings(folder / "many", MANY)
    plain = many.pop("bundle").seconds
    for kind, timing in many.items():
        work = "import" if kind == "import" else f"export --format {kind}"
        detail = f"{timing.seconds:.2f} s, {timing.peak_mib:.0f} MiB; plain {plain:.2f} s"
        ratio = timing.seconds / plain
        yield Row(f"{work}, {MANY:,} steps, over plain", ratio, "x", 2, detail, at_most=True)
        growth = timing.seconds / few[kind].seconds
        detail = f"{few[kind].seconds:.2f} s, then {timing.seconds:.2f} s"
        yield Row(f"{work}, {MANY:,} steps over {FEW:,}", growth, "x", 12, detail, at_most=True)
    with zipfile.ZipFile(folder / "many" / "bundle") as bundle:
        size = bundle.getinfo("report.html").file_size / (1 << 20)
    yield Row(f"report.html, {MANY:,} steps", size, "MiB", 4, at_most=True)
