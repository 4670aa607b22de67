"""Evidence that travels from one ledger to another."""

import json
import shutil

import pytest
from forging import compact, members_of, write_zip
from samples import RAW
from stepseal.ledger.export import exporter, writing
from stepseal.ledger.keys import parse_private_key
from stepseal.ledger.project import Project
from stepseal.verify.digests import b64
from stepseal.verify.seals import Commit, event_id, open_commit, seal_message


@pytest.fixture
def sent(alice):
    alice.write("raw", RAW)
    alice("run -n clean -i raw -o clean -- sh -c 'sort raw > clean'")
    alice("run -n fit -i clean -o model -- sh -c 'rev clean > model'")
    alice("export model -o ../model.zip")


def names(done):
    return [step["name"] for step in done["steps"]]


def test_three_people(sent, alice, bob, person):
    carol = person("carol")
    bob("import ../model.zip", status=3)
    bob("import ../model.zip --key", alice.key)
    events = bob.json("audit")
    assert bob.json("import ../model.zip --key", alice.key)["imports"][0]["events"] == 0
    assert bob.json("audit") == events
    bob("restore model")
    bob("run -n plot -i model -o fig -- sh -c 'wc model > fig'")
    assert names(bob.json("why fig")) == names(bob.json("impact raw")) == ["clean", "fit", "plot"]
    states = {each["path"]: each["state"] for each in bob.json("status")["artifacts"]}
    assert states == {"fig": "fresh", "model": "fresh"}
    assert bob("export fig -o ../carol/fig.zip").stdout.count("--key") == 2
    assert (
        carol.json("verify fig.zip --key", bob.key, status=3)["problems"][0]["code"]
        == "unknown-signer"
    )
    assert carol.json("verify fig.zip --key", bob.key, "--key", alice.key)["steps"] == 3
    original = members_of(alice.folder.parent / "model.zip")["events.jsonl"].splitlines()[:-1]
    assert (
        members_of(carol.folder / "fig.zip")["events.jsonl"].splitlines()[: len(original)]
        == original
    )


@pytest.mark.parametrize(
    ("act", "code"),
    [
        ("drop", "dangling-reference"),
        ("truncate", "dangling-reference"),
        ("alter", "stream-taken-over"),
    ],
)
def test_the_middle_person_cannot_alter_or_drop_a_step(
    sent, alice, bob, person, monkeypatch, act, code
):
    bob("import ../model.zip --key", alice.key)
    bob("restore model")
    bob("run -i model -o fig -- cp model fig")
    key = parse_private_key((bob.home / "key").read_text(), "")
    honest = writing.commits_of

    def dishonest(shipment):
        start, end, *rest = honest(shipment)
        if act != "alter":
            return rest if act == "drop" else [start, *rest]
        lines = [compact(json.loads(end.lines[0]) | {"signer": key.signer})]
        lines.append(
            compact(json.loads(end.lines[1]) | {"signer": key.signer, "prev": event_id(lines[0])})
        )
        seal = key.sign(seal_message(end.ledger, *map(event_id, lines)))
        altered = Commit(end.ledger, lines, b64(seal))
        assert open_commit(altered, "")
        return [start, altered, *rest[2:]]

    monkeypatch.setattr(writing, "commits_of", dishonest)
    with Project.at(bob.folder, key=key) as project:
        exporter.export(project, [bob.folder / "fig"], bob.folder / "fig.zip")
    verdict = bob.json("verify fig.zip --key", alice.key, status=1)
    assert {problem["code"] for problem in verdict["problems"]} == {code}


@pytest.mark.parametrize("added", [False, True])
def test_a_file_used_before_its_history_arrived(sent, alice, bob, added):
    shutil.copy(alice.folder / "model", bob.folder / "theirs")
    if added:
        bob("add theirs")
    bob("run -n plot -i theirs -o fig -- sh -c 'wc theirs > fig'")
    bob("import ../model.zip --key", alice.key)
    why = bob.json("why fig")
    assert names(why) == ["clean", "fit", *["theirs"] * added, "plot"]
    assert (
        "inferred" in [edge["known_by"] for edge in why["edges"]]
        and "[inferred]" in bob("why fig").stdout
    )
    assert "plot" in names(bob.json("impact raw"))
    bob("export fig -o fig.zip")
    assert [
        source["path"] for source in bob.json("verify fig.zip --key", alice.key)["sources"]
    ] == ["raw"]


def test_another_clones_store(sent, alice, bob):
    bob("import ../alice", status=3)
    assert bob.json("import ../alice --key", alice.key)["imports"][0]["steps"] == 2
    alice("run -n more -i model -o more -- cp model more")
    assert bob.json("import ../alice/.stepseal --key", alice.key)["imports"][0]["steps"] == 1
    bob("restore more")
    bob("audit")
    assert alice.json("import ../bob --key", bob.key)["imports"][0]["steps"] == 0
    alice("audit")
    database = alice.folder / ".stepseal/ledger.db"
    database.write_bytes(database.read_bytes().replace(b"sort raw", b"sort wow"))
    bob("import ../alice --key", alice.key, status=1)


def test_a_fork_of_an_imported_ledger_is_refused(sent, alice, bob):
    shutil.copytree(alice.folder, alice.folder.with_name("fork"))
    alice("run -n one -- true")
    alice("run -n other -- true", cwd=alice.folder.with_name("fork"))
    bob("import ../alice --key", alice.key)
    assert "another history" in bob("import ../fork --key", alice.key, status=1).stderr
    assert "this very ledger" in alice("import ../fork", status=1).stderr
    assert "other" not in names(bob.json("log"))


def test_a_damaged_bundle_leaves_nothing(sent, alice, bob):
    members = members_of(alice.folder.parent / "model.zip")
    write_zip(bob.folder / "bad.zip", members | {"files/raw": b"x"})
    bob("import bad.zip --key", alice.key, status=1)
    assert bob.json("audit")["content"] == 0


def test_extract_never_writes_gits_files_or_through_a_link(alice, bob, tmp_path):
    alice.write("tree/.git/hooks/post-checkout", "#!/bin/sh")
    alice.write("tree/linked/file", "x")
    alice.sh("mkdir tree/a; ln -s .. tree/a/up; ln -s a/up/../.. tree/out")
    alice("add tree")
    alice("export tree -o ../bob/tree.zip")
    (tmp_path / "outside").mkdir()
    bob.sh(f"mkdir -p x/tree; ln -s {tmp_path}/outside x/tree/linked")
    result = bob.json("extract tree.zip x --key", alice.key)
    assert set(result["renamed"]) == {"tree/.git/hooks/post-checkout", "tree/linked/file"}
    assert list(result["skipped"]) == ["tree/out"]
    assert not list((tmp_path / "outside").iterdir()) and not (bob.folder / "x/tree/.git").exists()


def test_the_latest_version_does_not_depend_on_the_order_of_importing(alice, bob):
    for version in (1, 2):
        alice(f"run -o r -- sh -c 'echo {version} > r'")
        alice(f"export r -o ../{version}.zip")
    bob("import ../2.zip ../1.zip --key", alice.key)
    bob("restore r")
    assert (bob.folder / "r").read_text() == "2\n"
    assert "will not verify" in bob("export --all -o all.zip").stderr


def test_names_survive_a_locale_that_is_not_utf8(alice, bob):
    alice.write("café", "x")
    alice("add café")
    alice("export café -o ../bob/a.zip")
    bob.variables = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    bob("extract a.zip x --key", alice.key)
    assert (bob.folder / "x/café").read_text() == "x"


def test_a_co_authors_later_version_is_the_one_restored(sent, alice, bob):
    bob("import ../model.zip --key", alice.key)
    bob("restore model")
    alice("run -n fit -i clean -o model -- sh -c 'tac clean > model'")
    alice("export model -o ../model.zip")
    bob("run -i model -o fig -- cp model fig")
    bob("import ../model.zip --key", alice.key)
    bob("restore model")
    assert (bob.folder / "model").read_bytes() == (alice.folder / "model").read_bytes()
    assert "model was changed" in bob("status fig", status=1).stdout


def test_imported_steps_are_held_against_the_files_here(sent, alice, bob):
    bob("import ../model.zip --key", alice.key)
    bob("restore model")
    bob.write("raw", "another file of that name")
    assert bob.json("status model")["artifacts"][0]["state"] == "unknown"
    alice("init --successor Damaged")
    alice("status")
    alice.write("raw", "edited")
    assert "raw was changed" in alice("status model", status=1).stdout


def test_a_failure_that_is_imported_later_makes_a_result_stale(alice, bob):
    alice("run -o made -- sh -c 'seq 100 > made; exit 1'", status=1)
    bob.sh("cp ../alice/made .; stepseal run -i made -o out -- cp made out; stepseal status")
    bob("import ../alice --key", alice.key)
    assert "it failed" in bob("status out", status=1).stdout
