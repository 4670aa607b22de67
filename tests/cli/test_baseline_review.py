"""What is merged is what the approver was shown, wherever the project lies."""

import shutil
import sqlite3
from contextlib import chdir, closing

import pytest
from baselining import Team, body_of, id_of
from stepseal.ledger.baselines.exporting import rehearsal
from stepseal.ledger.export.exporter import export
from stepseal.verify.digests import digest_of

pytestmark = pytest.mark.needs("git")
FIRST, WORSE, BETTER = '{"accuracy": 0.91}', '{"accuracy": 0.1}', '{"accuracy": 0.95}'
APPROVE = "baseline approve --since main"


@pytest.fixture
def team(tmp_path):
    return Team(tmp_path)


def test_an_approved_chain_cannot_be_cut_back_to_an_entry_that_nobody_saw(team):
    alice = team.alice
    team.rules(approvals=1)
    alice.pin(WORSE, 2)
    alice.pin(BETTER, 3)
    assert "0.1" not in team.bob(APPROVE).stdout
    assert alice.problems() == []
    assert alice.json("audit")["ok"]
    first, hidden, _, approval, _ = alice.lines()
    alice.write("scores.json", WORSE)
    alice.rewrite([first, hidden, approval])
    assert alice.problems() == ["approval-misplaced"]
    alice.rewrite([first, hidden])
    assert alice.problems() == ["approvals-missing"]
    assert "0.91 -> 0.1" in team.bob(APPROVE).stdout
    assert alice.problems() == []


def test_a_step_back_cannot_be_shown_as_no_change(team):
    alice = team.alice
    alice.pin(BETTER, 2)
    team.rules()
    alice.pin(FIRST, 3)
    first, second, _ = alice.lines()
    parents = [id_of(first), id_of(second)]
    alice.forge_last(parents=parents, old=body_of(first)["digest"], diff={"changes": []})
    assert alice.problems() == ["false-parents"]


def test_a_merge_is_shown_against_every_head(team):
    alice = team.alice
    alice.pin(WORSE, "2a")
    first, left = alice.lines()
    alice.rewrite([first])
    alice.pin(BETTER, "2b")
    alice.rewrite([*alice.lines(), left])
    team.rules()
    alice.pin(WORSE, 3)
    parents = body_of(alice.lines()[-1])["parents"][::-1]
    alice.forge_last(parents=parents, old=body_of(left)["digest"], diff={"changes": []})
    for line in ("baseline approve scores --dry-run", f"{APPROVE} --dry-run"):
        assert "0.95 -> 0.1" in team.bob(line).stdout


def test_a_new_name_does_not_hide_a_change_to_the_file(team):
    alice = team.alice
    alice("baseline retire scores --reason Renamed")
    alice.pin(WORSE, 1, "results", "scores.json")
    for options in ("", "--markdown"):
        said = alice(f"baseline audit --since main {options}").stdout
        assert "From scores.json at main" in said and "0.91 -> 0.1" in said


def test_a_rule_cannot_be_commented_out_unreported(team):
    alice, policy = team.alice, ".approved/baselines.toml"
    alice.git("checkout -q main")
    alice.write(policy, "# Rules\napprovals = 1\n")
    alice.commit()
    alice.git("checkout -q -B change")
    alice.write(policy, "# Rules\r\n\r\napprovals = 1")
    assert alice.json("baseline audit --since main")["notes"] == []
    alice.write(policy, "# Rules\u2028approvals = 1\n")
    assert f"{policy} loses: approvals = 1" in alice.json("baseline audit --since main")["notes"]
    alice.write(policy, "# Rules\rapprovals = 1\n")
    assert alice.problems() == ["rules-broken"]


def test_histories_in_a_submodule_are_refused(team):
    alice = team.alice
    alice.git(f"update-index --add --cacheinfo 160000,{'1' * 40},.approved/baselines/more")
    alice.git("commit -q -m submodule")
    assert "a submodule" in alice("baseline audit --since HEAD", status=1).stderr


def test_a_store_that_comes_with_the_change_cannot_vouch_for_a_diff(team):
    alice = team.alice
    alice.pin(WORSE, 2)
    alice.pin(BETTER, 3)
    with closing(sqlite3.connect(alice.folder / ".git/stepseal/ledger.db")) as db, db:
        changed = db.execute("UPDATE content SET data = ? WHERE data = ?", (b'{"accuracy":0.9}', b'{"accuracy":0.1}'))  # fmt: skip
        assert changed.rowcount == 1
    entries = alice.json("baseline audit --since main")["changes"][0]["entries"]
    assert [entry["diff_basis"] for entry in entries] == ["stated", "stated"]


@pytest.mark.parametrize("pinned", ["conf", "conf/.env"])
def test_no_diff_shows_a_credential_file(team, pinned):
    alice = team.alice
    alice.write("conf/.env", "PASSWORD=none\n")
    alice("baseline set conf conf --version 1 --reason First")
    if pinned != "conf":
        alice.pin("PASSWORD=none\n", 1, "other", "x.txt")
        alice.forge_last("other", path=pinned)
    alice.commit()
    alice.write("conf/.env", "PASSWORD=hunter2hunter2\n")
    said = alice("baseline audit --since main --markdown", status=1).stdout
    assert "file-changed" in said and "hunter2" not in said


def test_a_project_in_a_subfolder_of_the_repository(team):
    alice, top = team.alice, team.alice.folder
    alice.git("checkout -q main")
    shutil.copytree(top / ".approved", top / "sub/.approved")
    alice.write("sub/scores.json", FIRST)
    alice.write("sub/tests/x", "")
    alice.commit()
    clone = team.clone("dora")
    clone.variables, clone.folder = alice.variables, clone.folder / "sub/tests"
    clone.write("../scores.json", WORSE)
    assert clone.problems("baseline check") == ["file-changed"]
    assert clone.problems("baseline audit --since origin/main") == ["file-changed"]
    clone.sh("stepseal run -n fit -o ../scores.json -- sh -c 'echo [1] > ../scores.json'")
    assert "made by fit" in clone("baseline set scores --version 2 --reason Fit").stdout
    assert clone.problems("baseline audit --since origin/main") == []
    clone("export --baseline scores -o history.zip")
    assert len(clone.json("baseline log --bundle history.zip")["entries"]) == 2
    shutil.rmtree(clone.folder.parent / ".approved")
    assert clone.problems("baseline audit --since origin/main") == ["history-deleted"]


def test_a_dry_run_of_histories_alone_copies_no_ledger(team, monkeypatch):
    alice = team.alice
    alice.pin(WORSE, 2)
    alice.pin(BETTER, 3)
    alice.write("big.bin", "data")
    alice("add big.bin")
    for name, value in alice.env.items():
        monkeypatch.setenv(name, value)
    with chdir(alice.folder), rehearsal(alone=True) as project:
        assert project.ledger.size == 1
        planned = export(project, [], None, baselines=["scores"])
        assert project.ledger.content.missing([digest_of(b'{"accuracy":0.1}')]) == set()
    assert planned.signers == alice.json("export --baseline scores -o h.zip")["signers"]


LIMITS = {
    "20,000 lines": (".approved/baselines/scores.jsonl", b"a\n", 30 << 20),
    "is over 64 MiB": (".approved/baselines/scores.jsonl", b"a", (64 << 20) + 1),
    "over 1 MiB": (".approved/signers", b"#", (1 << 20) + 1),
    "limit for a digest by meaning": ("scores.json", b" ", (64 << 20) + 1),
    "limit for YAML": ("y.yaml", b"- 1\n", (4 << 20) + 1),
    "32 parts": ("t.toml", b"a.", 200_000),
}


@pytest.mark.parametrize("words", LIMITS)
def test_a_quick_refusal_names_the_limit(team, words):
    alice, (path, piece, times) = team.alice, LIMITS[words]
    if path in ("y.yaml", "t.toml"):
        alice.pin("", 1, "other", path)
    place = alice.write(path, piece * times)
    done = alice.sh("ulimit -v 524288 -t 2; stepseal baseline audit --since main", status=1)
    place.unlink()
    assert words in done.stdout + done.stderr


def test_what_cannot_be_seen_in_the_diff_is_named(team):
    alice = team.alice
    alice.pin('"caf\u00e9"', 2)
    alice.write("scores.json", '"cafe\u0301"')
    assert "accents encoded otherwise" in alice("baseline check", status=1).stdout


def test_odd_input_is_named(team):
    alice, why = team.alice, "--version 2 --reason Why"
    alice.write("d/" * 202 + "f", "")
    assert "more than 200 deep" in alice(f"baseline set d d {why}", status=2).stderr
    alice.write(".approved/received/x/about", "junk")
    assert "x is damaged" in alice(f"baseline set --received {why}", status=2).stderr
    assert "goes with --bundle" in alice("baseline log --key", alice.key, status=2).stderr
