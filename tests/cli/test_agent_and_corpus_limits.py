"""Input past each stated limit is refused by name, within 2 s of CPU and 512 MiB of memory."""

import os
from pathlib import Path

import pytest
from agent_cases import FILE, workflow, write_definition, write_scenario
from corpora import write_case

MIB = 1 << 20
VALIDATE, LIST = "corpus validate --corpus c", "agents list d"


def holes(size, *paths):
    def make():
        for path in paths:
            with open(path, "wb") as file:
                file.truncate(size)

    return make


def defining(text):
    return lambda: write_definition("d/one", text)


def flooding():
    Path("m.toml").write_text(
        'tool = "t"\nversion = "1"\ncommand = ["yes"]\nrules = {a = "injection"}'
    )


CASES = [
    (holes(4096 * MIB, "c/AB-INJ-0001/x"), VALIDATE, 2, "1 MiB a file"),
    (holes(MIB, *(f"c/AB-INJ-0001/{n}" for n in range(65))), VALIDATE, 2, "64 MiB in all"),
    (lambda: write_case("c", 2, [("injection", 10)] * 101), VALIDATE, 1, "length <= 100"),
    (lambda: write_case("c", 2, (), "[" * 65 + "]" * 65), VALIDATE, 1, "more than 64 deep"),
    (holes(4096 * MIB, "f.json"), "corpus score f.json", 2, "over 32 MiB"),
    (flooding, "corpus run --corpus c --tool sarif --config map=m.toml -o f.json", 1, "16 MiB"),
    (holes(4096 * MIB, "d/one/contents/x"), LIST, 1, "over 32 MiB"),
    (holes(0, *(f"d/one/contents/{n}" for n in range(10_000))), LIST, 1, "10,000 files"),
    (holes(4096 * MIB, "d/one/metadata.json"), LIST, 1, "over 4 MiB"),
    (holes(4096 * MIB, "s/one.toml"), "agents plan d --scenarios s", 1, "over 4 MiB"),
    (lambda: os.mkfifo("s/pipe.toml"), "agents plan d --scenarios s", 1, "not a plain file"),
    (holes(20 * MIB, f"d/one/contents/{FILE}"), LIST, 1, "over 1 MiB"),
    (defining("jobs:\n" + "".join(f" j{n}: {{}}\n" for n in range(1001))), LIST, 1, "1,000 jobs"),
    (defining(workflow(steps="- {}\n" * 10_001)), LIST, 1, "10,000 steps"),
    (defining(workflow(steps="- run: " + "${{" * 300_000)), LIST, 0, "0 with problems"),
]


@pytest.mark.parametrize(("make", "line", "status", "words"), CASES, ids=[c[3] for c in CASES])
def test_a_quick_answer_names_the_limit(alice, monkeypatch, make, line, status, words):
    monkeypatch.chdir(alice.folder)
    write_case("c")
    write_definition("d/one")
    write_scenario("s/one.toml")
    make()
    assert words in alice.sh(f"ulimit -v 524288 -t 2; stepseal {line} 2>&1", status).stdout
