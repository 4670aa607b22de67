"""What every benchmark uses: whole-process timings, and rows that are held against a target."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

BIN = Path(sys.executable).parent
STEPSEAL = str(BIN / "stepseal")
REPEATS = int(os.environ.get("REPEATS", "5"))
TIMED = set()

# A small launcher, since a child's peak memory is never reported below its parent's.
_LAUNCHER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
open(sys.argv[1], "w").write(f"{time.perf_counter() - began} {usage.ru_maxrss}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass
class Timing:
    seconds: float
    peak_mib: float = 0


@dataclass
class Row:
    """`value` must be at least `target` or, with `at_most`, no more than it."""

    work: str
    value: float
    unit: str
    target: float | None
    detail: str = ""
    at_most: bool = False

    @property
    def met(self):
        if self.target is None:
            return True
        return self.value <= self.target if self.at_most else self.value >= self.target


def run(argv, cwd, status=0):
    """Time one process. Its output is shown only if it exits otherwise than expected."""
    with tempfile.NamedTemporaryFile("r") as figures, tempfile.TemporaryFile() as output:
        output.write(b"output:\n")
        output.flush()
        launch = [sys.executable, "-S", "-c", _LAUNCHER, figures.name, *map(str, argv)]
        code = subprocess.call(
            launch, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        if code != status:
            output.seek(0)
            raise SystemExit(f"{argv} exited {code}, with {output.read()[-3000:].decode()}")
        seconds, peak = figures.read().split()
    return Timing(float(seconds), int(peak) / 1024)


def medians(*measures, repeats=REPEATS):
    """Each measure's median `Timing`. They take turns, after one round that warms the caches."""
    rounds = [[measure() for measure in measures] for _ in range(repeats + 1)][1:]
    return [
        Timing(statistics.median(t.seconds for t in column), max(t.peak_mib for t in column))
        for column in zip(*rounds, strict=True)
    ]


def versus(work, ours, peer_name, peer, target, repeats=REPEATS):
    """The peer's time over ours. `ours` and `peer` each return a `Timing`."""
    mine, theirs = medians(ours, peer, repeats=repeats)
    detail = (
        f"{mine.seconds:.3f} s, {mine.peak_mib:.0f} MiB; "
        f"{peer_name} {theirs.seconds:.3f} s, {theirs.peak_mib:.0f} MiB"
    )
    return Row(work, theirs.seconds / mine.seconds, "x", target, detail)


def call(function, *args, **options):
    """Time one API call in this process."""
    began = time.perf_counter()
    function(*args, **options)
    return Timing(time.perf_counter() - began)


def at_sizes(name, measure, usual=None, unit="", repeats=3):
    """The row of one command (`env apply`) or API call (`stepseal.map`).

    `measure(size)` returns a `Timing`. The sizes are 1, `usual` and ten times that, in `unit`.
    Work that has no size gives no `usual`, and is measured at 1 alone. Each time is the least of
    its rounds, since a busy machine only ever adds.
    """
    TIMED.add(name)
    sizes = (1, usual, 10 * usual) if usual else (1,)
    rounds = [[measure(size).seconds for size in sizes] for _ in range(repeats + 1)]
    taken = [min(column) for column in zip(*rounds, strict=True)]
    if not usual:
        return Row(name, 1000 * taken[0], "ms", None)
    each = "; ".join(f"{n:,}: {1000 * t:,.0f} ms" for n, t in zip(sizes, taken, strict=True))
    return Row(name, taken[2] / taken[1], "x", 12, f"{unit} {each}", at_most=True)


def fresh_store(folder):
    """An empty ledger, so that nothing is answered from an earlier round's cache."""
    shutil.rmtree(Path(folder) / ".stepseal", ignore_errors=True)
    run([STEPSEAL, "init"], folder)
    os.sync()


def random_files(folder, count, size, per_folder=1000):
    for index in range(count):
        place = Path(folder) / f"{index // per_folder:03}" / f"{index:06}.bin"
        place.parent.mkdir(parents=True, exist_ok=True)
        with open(place, "wb") as file:
            for at in range(0, size, 1 << 24):
                file.write(os.urandom(min(1 << 24, size - at)))
    os.sync()
    time.sleep(0.05)
