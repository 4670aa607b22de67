import json
import os
import signal
import time

import pytest
from corpora import doing, toy_scanner, write_case

RUN = "corpus run --tool sarif --config map=toy.toml --corpus cases"


@pytest.fixture
def cases(alice):
    toy_scanner(alice.folder)
    write_case(alice.folder / "cases", 1, [("injection", 9)])
    return alice.folder / "cases"


@pytest.mark.needs("actionlint")
def test_from_the_shipped_corpus_to_a_stranger(alice, bob):
    total = alice.json("corpus stats")["cases"]
    assert alice.json("corpus validate")["cases"] == total
    ran = alice.json("corpus run --tool actionlint -o found.json")
    assert (ran["cases_scored"], ran["failures"]) == (total, [])
    assert alice.json("corpus score found.json").items() <= ran.items()
    alice("export --step actionlint -o", bob.folder / "score.zip")
    assert bob.json("verify score.zip --key", alice.key)["ok"]
    bob("import score.zip --key", alice.key)
    assert bob.json("corpus score actionlint")["classes"] == ran["classes"]
    alice("audit")


def test_validate_lists_problems_and_the_others_refuse(alice, cases):
    write_case(cases, 2, title="x")
    assert "AB-INJ-0002: case.yaml" in alice("corpus validate --corpus cases", status=1).stdout
    for line in ("corpus stats --corpus cases", RUN):
        assert alice.json(line, status=2)["error"]["code"] == "bad-corpus"


def test_a_failed_case_still_writes_the_findings(alice, cases):
    write_case(cases, 2, (), doing("sys.exit('out of cheese')"))
    said = alice(f"{RUN} -o found.json", status=1).stdout
    assert "AB-NEG-0002: the scanner exited with status 1" in said and "out of cheese" in said
    assert json.loads((alice.folder / "found.json").read_text())["cases_run"] == ["AB-INJ-0001"]
    theirs = alice.sh("actionsbench score found.json --corpus cases --format json").stdout
    assert json.loads(theirs)["not_run"] == ["AB-NEG-0002"]


def test_scoring_comparing_and_recording(alice, cases):
    assert "1.00 [0.21, 1.00]" in alice(f"{RUN} -o a.json").stdout
    found = json.loads((alice.folder / "a.json").read_text())
    alice.write(
        "b.json", "\ufeff" + json.dumps(found | {"findings": []}, indent=1).replace("\n", "\r\n")
    )
    assert alice.json("corpus score toy --match line")["classes"][5]["tp"] == 0
    assert alice.json("corpus score toy --match line --tolerance 1")["classes"][5]["tp"] == 1
    assert "1/0/0  0/0/1  worse" in alice("corpus compare toy b.json").stdout
    alice("corpus score b.json --corpus cases --record -n mine")
    assert [d["change"] for d in alice.json("corpus compare mine toy")["differences"]] == ["better"]
    write_case(cases, 2)
    alice(RUN)
    assert "different corpora" in alice("corpus compare toy~1 toy", status=2).stderr


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("corpus score absent.json", "neither a findings file nor"),
        ("corpus score toy.toml", "toy.toml is not a findings file"),
        ("corpus score a.json --tolerance 0", "needs --match line"),
        (f"{RUN} --config persona", "KEY=VALUE"),
        (f"{RUN} -o absent/a.json", "a folder that exists"),
    ],
)
def test_mistakes(alice, cases, line, reason):
    assert reason in alice(line, status=2).stderr


def test_a_stopped_run_ends_its_scanners_and_never_passes(alice, cases):
    note = alice.folder / "pid"
    write_case(cases, 2, (), doing(f"os.symlink(str(os.getpid()), {str(note)!r}); time.sleep(200)"))
    running = alice.start(RUN)
    while not note.is_symlink():
        assert running.poll() is None
        time.sleep(0.02)
    running.send_signal(signal.SIGTERM)
    assert running.wait(60) == 130
    assert not os.path.exists(f"/proc/{os.readlink(note)}")
    alice("export --step toy -o score.zip", status=None)
    assert [p["code"] for p in alice.json("verify score.zip", status=4)["problems"]] == [
        "not-scored"
    ]


def test_a_corpus_may_be_the_project_and_a_folder_does_not_hide_a_run(alice, tmp_path):
    write_case(alice.folder)
    alice("corpus run --tool sarif --corpus . --config", f"map={toy_scanner(tmp_path)}")
    assert alice.json("corpus validate --corpus .")["ok"]
    (alice.folder / "toy").mkdir()
    assert alice.json("corpus score toy")["cases_scored"] == 1
    assert (
        "--tool sarif" in alice("corpus score", alice.write("a", '{"runs": []}'), status=2).stderr
    )
