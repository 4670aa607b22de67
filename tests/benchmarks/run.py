"""`make bench [ONLY="record verify"]`: runs `rows(folder)` of each bench_NAME.py beside this."""

import importlib
import os
import sys
import tempfile
from pathlib import Path

import msgspec
import stepseal
from harness import BIN, TIMED
from stepseal.cli.main import stepseal as commands


def surface():
    """Every command, and every public name that does work."""
    for name in commands.list_commands(None):
        below = getattr(commands.get_command(None, name), "commands", None)
        yield from [f"{name} {each}" for each in below] if below else [name]
    for name in stepseal._HOMES:
        found = getattr(stepseal, name)
        if not (isinstance(found, type) and issubclass(found, Exception | msgspec.Struct)):
            yield f"stepseal.{name}"


names = sys.argv[1:] or sorted(p.stem[6:] for p in Path(__file__).parent.glob("bench_*.py"))
os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
missed = 0
for name in names:
    with tempfile.TemporaryDirectory(prefix="stepseal-bench-") as scratch:
        os.environ["STEPSEAL_HOME"] = os.path.join(scratch, "config")
        (work := Path(scratch) / "work").mkdir()
        for row in importlib.import_module(f"bench_{name}").rows(work):
            goal = "" if row.target is None else f"{'<=' if row.at_most else '>='} {row.target:g}"
            verdict = "" if row.target is None else "met" if row.met else "MISSED"
            figure = f"{row.value:,.2f} {row.unit}"
            print(f"{row.work:58} {figure:>14} {goal:9} {verdict:6} {row.detail}", flush=True)
            missed += not row.met
if not sys.argv[1:] and (untimed := sorted(set(surface()) - TIMED)):
    sys.exit(f"Not timed: {', '.join(untimed)}")
sys.exit(1 if missed else 0)
