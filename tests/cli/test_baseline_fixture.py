"""The `baseline` fixture, in real runs of pytest."""

import os
import re
import subprocess
import sys

import pytest
from baselining import Member

SUITE = """
import dataclasses, os
N = int(os.environ["N"])

@dataclasses.dataclass
class Fit:
    loss: float
    tags: set

def test_value(baseline):
    baseline("fit", Fit(N / 4, {"b", "a"}))

def test_text(baseline):
    baseline("greeting", f"hello\\n{N}\\n")

def test_file(baseline, tmp_path):
    (tmp_path / "t.csv").write_text(f"id,v\\nk,{N}\\n")
    baseline("table", tmp_path / "t.csv", path="data/table.csv")

def test_folder(baseline, tmp_path):
    (tmp_path / f"{N}.txt").write_text("x")
    baseline("plots", tmp_path)
"""


def run_tests(member, n):
    argv = [sys.executable, "-m", "pytest", "-p", "stepseal.cli.pytest_plugin", "-q", "-rN"]
    env = member.env | {"N": str(n), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(argv, cwd=member.folder, env=env, capture_output=True, text=True)
    return done.stdout


@pytest.fixture
def ann(tmp_path):
    return Member(tmp_path, "ann")


def test_from_no_baseline_through_a_change(ann):
    ann.write("tests/test_it.py", SUITE)
    said = run_tests(ann, 1)
    assert "4 failed" in said and "There is no baseline fit yet" in said
    lines = re.findall(r"stepseal (baseline set .*)", said)
    assert len(lines) == 4
    assert "must say why" in ann(lines[0], status=2).stderr
    for line in lines:
        ann(line.replace("<why it changed>", "Start"))
    assert "4 passed" in run_tests(ann, 1)

    said = run_tests(ann, 2)
    assert "4 failed" in said and "--version 2" in said
    for shown in ("$.loss: 0.25 -> 0.5", "line 2: 1 -> 2", "row 2 (k), column v", "+ 2.txt"):
        assert shown in said
    assert ann.problems("baseline check") == []

    kept = (table := ann.folder / "data/table.csv").read_text()
    table.write_text("work of my own")
    everything = "baseline set --received --version 2 --reason Upgrade"
    assert ann.json(everything, status=1)["error"]["code"] == "would-overwrite"
    table.write_text(kept)
    assert len(ann.json(everything)["entries"]) == 4
    assert os.listdir(ann.folder / "tests/expected/plots") == ["2.txt"]
    assert "4 passed" in run_tests(ann, 2)
    assert ann.problems("baseline check") == []


def test_other_formats_and_what_cannot_pass(ann):
    ann.pin("a = 1.0\n", 1, "toml", "x.toml")
    ann.pin("a: 1\n", 1, "yaml", "x.yml")
    ann.pin("1", 1, "retired")
    ann("baseline retire retired --reason Gone")
    ann.pin("1", 1, "edited")
    ann.rewrite([ann.lines("edited")[0].replace(b"Reason", b"Season")], "edited")
    cases = [
        '"toml", {"a": 1}', '"yaml", {"a": 1}', '"toml", {"a": True}', '"retired", 1',
        '"edited", 1', '"yaml", object()', '"yaml", Path("x.yml")', '"yaml", {"a": "1"}',
    ]  # fmt: skip
    tests = (f"def test_{n}(baseline):\n    baseline({case})\n" for n, case in enumerate(cases))
    ann.write("test_it.py", "from pathlib import Path\n" + "".join(tests))
    said = run_tests(ann, 0)
    assert said.startswith("..FFFF.F")
    for shown in ("edit x.toml, then", "is retired", "was edited", "has no JSON form"):
        assert shown in said


def test_a_value_is_compared_with_yaml_as_the_value_that_it_is(ann):
    ann.pin("a: NaN\n", 1, "text", "text.yml")
    ann.pin("a: .nan\n", 1, "number", "number.yml")
    test = "def test_{0}(baseline):\n    baseline('{0}', dict(a=float('nan')))\n"
    ann.write("test_it.py", test.format("number") + test.format("text"))
    said = run_tests(ann, 0)
    assert said.startswith(".F") and "edit text.yml, then" in said


def test_loading_the_plugin_loads_nothing_heavy():
    script = "import sys, stepseal.cli.pytest_plugin; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"click", "msgspec", "nacl", "sqlite3", "stepseal.verify"} & set(loaded)
