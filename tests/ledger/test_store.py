"""The ledger and its content: guards, audit, restore, forget, secrets and views."""

import os
import shutil
import sqlite3
import tempfile
from datetime import timedelta
from pathlib import Path

import pandas
import pytest
import sqlite_utils
import stepseal
from forging import members_of, write_zip
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from samples import RAW, pipeline, reasons, shell, stored_bytes
from stepseal.ledger import project as projects
from stepseal.ledger.audit import audit
from stepseal.ledger.forget import forget
from stepseal.ledger.keys import SigningKey
from stepseal.ledger.secrets import Redactor, is_secret_name
from stepseal.ledger.tree import Tree
from stepseal.runners.logs import HEAD, TAIL, LogBuffer
from stepseal.verify import merkle
from stepseal.verify.claims.steps import Metric, StepFinished, StepStarted
from stepseal.verify.errors import Failed


def tamper(project, sql):
    with sqlite3.connect(project.ledger.db.path) as db:
        triggers = db.execute(
            "SELECT name, sql FROM sqlite_master WHERE type = 'trigger'"
        ).fetchall()
        db.executescript("".join(f"DROP TRIGGER {name};" for name, _ in triggers) + sql)
        db.executescript(";".join(sql for _, sql in triggers))
    db.close()


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE events SET data = '{}'", "DELETE FROM events", "DELETE FROM seals",
        "REPLACE INTO events VALUES (0, '', '', '')", "INSERT OR REPLACE INTO seals VALUES (0, 0, '', '')",
    ],
)  # fmt: skip
def test_the_database_refuses_edits(project, sql):
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        sqlite3.connect(project.ledger.db.path).execute(sql)


@pytest.mark.parametrize(
    ("sql", "code", "repairable"),
    [
        ("UPDATE events SET data = replace(data, 'sort -r', 'sort -n')", "broken-chain", False),
        ("UPDATE events SET data = replace(data, 'succeeded', 'failed')", "bad-seal", False),
        ("UPDATE events SET type = 'step.metric' WHERE seq = 2", "event-changed", False),
        ("DELETE FROM events WHERE seq = 3", "event-missing", False),
        ("DELETE FROM seals WHERE first = (SELECT max(first) FROM seals)", "unsealed-event", False),
        ("UPDATE versions SET rank = 1", "cache-wrong", True),
        ("DELETE FROM marks WHERE n = 2", "cache-wrong", True),
        ("INSERT INTO nodes VALUES (6, 0, x'00')", "cache-wrong", True),
        ("UPDATE content SET data = x'00' WHERE n = 1", "content-damaged", True),
        ("DELETE FROM content WHERE n = 1", "content-missing", True),
    ],
)
def test_audit_finds_damage(project, sql, code, repairable):
    pipeline()
    assert stepseal.audit().ok
    tamper(project, sql)
    assert [finding.code for finding in stepseal.audit().problems] == [code]
    assert stepseal.audit(repair=True).ok == stepseal.audit().ok == repairable


def test_damaged_content_never_leaves_the_machine(project):
    pipeline()
    tamper(project, "UPDATE content SET data = CAST(upper(data) AS BLOB) WHERE n = 1")
    with pytest.raises(stepseal.Refusal, match="audit --repair"):
        stepseal.export("fig.svg", "fig.zip")
    assert not Path("fig.zip").exists()


@pytest.mark.parametrize("damage", ["event", "header", "emptied"])
def test_work_carries_on_in_a_successor(alice, bob, damage):
    alice("run -n early -o a -- sh -c 'echo a > a'")
    alice("export a -o ../bob/a.zip")
    bob("verify a.zip --key", alice.key)
    alice("run -n VICTIM -o b -- touch b")
    database = alice.folder / ".stepseal/ledger.db"
    data = database.read_bytes()
    database.write_bytes(
        {
            "event": data.replace(b"VICTIM", b"VICTOR"),
            "header": b"x" * 50 + data[50:],
            "emptied": b"",
        }[damage]
    )
    told = alice("audit", status=1).stdout
    assert "init --successor" in told and "own files" in told
    alice("init --successor 'bad disk'")
    assert [step["name"] for step in alice.json("log")["steps"]] == ["early"] * (damage == "event")
    alice("run -i a -o c -- cp a c")
    alice("export c -o ../bob/c.zip")
    verdict = bob.json("verify c.zip --key", alice.key)
    assert verdict["steps"] == 1 + (damage == "event") and "bad disk" in verdict["notes"][0]
    alice("audit")
    assert len(list(alice.folder.glob(".stepseal/old-*/ledger.db"))) == 1


def test_a_network_file_system_gets_the_rollback_journal(tmp_path, monkeypatch, project):
    assert project.ledger.db.value("PRAGMA journal_mode") == "wal"
    monkeypatch.setattr(projects, "is_on_network", lambda _: True)
    with projects.Project.at(tmp_path, tmp_path / "store") as shared:
        assert shared.ledger.db.value("PRAGMA journal_mode") == "delete"
        assert shared.ledger.db.value("PRAGMA synchronous") == 3


def test_restore(project):
    os.mkdir("d")
    first = shell("echo 1 > d/f; chmod +x d/f; ln -s f d/link", outputs="d").outputs[0].digest
    shell("echo 2 > d/f", outputs="d")
    stepseal.restore("d", digest=first)
    assert Path("d/f").read_text() == "1\n"
    shutil.rmtree("d")
    stepseal.restore("d")
    assert Path("d/link").read_text() == "2\n" and os.access("d/f", os.X_OK)
    stepseal.restore("d/f", to="elsewhere/copy")
    assert Path("elsewhere/copy").read_text() == "2\n"
    shell("echo 3 > d/f", outputs="d", keep=False)
    with pytest.raises(stepseal.Refusal, match="store does not have"):
        stepseal.restore("d", digest=first)
    assert Path("d/f").read_text() == "3\n"


def test_forgotten_content_is_gone_from_the_files(project):
    Path("small").write_text("SMALL-PATIENT-DATA" * 400)
    Path("large").write_text("LARGE-PATIENT-DATA" * 40_000)
    step = shell("echo LOGGED-$((6 * 7)); wc small large > n", ["small", "large"], "n")
    erased = forget(project, ["small", "large", step.finished.logs["stdout"].digest[7:19]])
    assert len(erased.digests) == 3
    assert not [word for word in (b"PATIENT", b"LOGGED-42") if word in stored_bytes(project.store)]
    os.unlink("small")
    os.unlink("large")
    assert stepseal.audit().ok
    assert {each.reason for each in stepseal.export("n", "n.zip").omitted} == {"unavailable"}
    assert reasons("n.zip") == set()


def test_forgetting_by_age_spares_current_and_exported_results(project):
    digests = {}
    for version in ("exported", "superseded", "current"):
        Path("in").write_text(version)
        step = shell("rev in > out", "in", "out")
        digests[version] = {step.inputs[0].digest, step.outputs[0].digest}
        if version == "exported":
            stepseal.export("out", "out.zip")
    assert forget(project, older_than=timedelta(days=1)).digests == []
    assert set(forget(project, older_than=timedelta(0)).digests) == digests["superseded"]


def test_secret_looking_names():
    secret = ["API_KEY", "GITHUB_TOKEN", "PGPASSWORD", "aws_secret_access_key", "DB_PASS", "apiKey"]
    plain = [
        "KEYBOARD",
        "TOKENIZERS_PARALLELISM",
        "PWD",
        "SSH_AUTH_SOCK",
        "PATH",
        "MONKEY",
        "GIT_AUTHOR_NAME",
    ]
    assert [name for name in secret + plain if is_secret_name(name)] == secret


@pytest.mark.parametrize(
    ("argv", "masked"),
    [
        (["--token", "abc"], ["--token", "[masked]"]),
        (["--api-key=abcdefgh"], ["--api-key=[masked]"]),
        (["-c", "tool --password 'a b c d e' in"], ["-c", "tool --password '[masked]' in"]),
        (["ghp_" + "a" * 36], ["[masked GitHub token]"]),
        (["Authorization: Bearer " + "a1" * 20], ["Authorization: Bearer [masked]"]),
        (
            ["-H", "X-Api-Key: abcd1234", "-u", "me:pass"],
            ["-H", "X-Api-Key: [masked]", "-u", "me:[masked]"],
        ),
        (
            ["-c", "curl -H 'Authorization: token ab12' -u a:b"],
            ["-c", "curl -H 'Authorization: token [masked]' -u a:[masked]"],
        ),
        (
            ['{"password": "abc"}', "https://h/?key=abcdefgh1"],
            ['{"password": "[masked]"}', "https://h/?key=[masked]"],
        ),
        (["mysql", "-u", "me", "-phunter2", "db"], ["mysql", "-u", "me", "-p[masked]", "db"]),
        (
            ["sshpass", "-p", "pw", "ssh", "-p", "22"],
            ["sshpass", "-p", "[masked]", "ssh", "-p", "22"],
        ),
        (["-c", "mysqldump -ppw db | cp -p a b"], ["-c", "mysqldump -p[masked] db | cp -p a b"]),
        (["https://h/x?sv=1&sig=" + "a%2B" * 12], ["https://h/x?sv=1&sig=[masked signed URL]"]),
        (["GOCSPX-" + "a" * 28], ["[masked Google client secret]"]),
        (["mysql", "-e", "SELECT 1;", "-pa&b c"], ["mysql", "-e", "SELECT 1;", "-p[masked]"]),
        (["-c", "mysql -e 'a;' -p'p&w'"], ["-c", "mysql -e 'a;' -p'[masked]'"]),
        (["--password", "$Hunter22"], ["--password", "[masked]"]),
        (["mkdir", "-p", "out"], None),
        (["-u", "1000:1000", "sort -u a", "note: token count", "12:30"], None),
        (["https://me:p@ss@host/x"], ["https://me:[masked]@host/x"]),
        (
            ["--key", "2", "--sort-key=name", "--max-tokens", "9", "--pad-token", "<pad>", "a=b"],
            None,
        ),
    ],
)
def test_commands_are_masked(argv, masked):
    assert Redactor({}).command(argv) == (masked or argv)


def test_logs_are_bounded_and_no_cut_leaves_half_a_secret():
    secret = "Z" * 40
    redactor = Redactor({"MY_TOKEN": secret})
    for shift in range(0, 41, 5):
        log = LogBuffer(redactor, b"start" + b"." * shift)
        log.write((secret + "..").encode() * 30_000 + b"." * shift + b"end")
        data, omitted = log.result()
        assert b"Z" not in data and omitted and len(data) < HEAD + TAIL + 100
        assert data.startswith(b"start") and data.endswith(b"end")


def test_credential_files_are_recorded_by_name_only(project):
    os.mkdir("app")
    Path("app/.env").write_text("PASSWORD=DOTENV-VALUE")
    Path("app/.env.example").write_text("PASSWORD=")
    Path("app/deploy").write_text(SigningKey().openssh())
    step = shell("touch out", ["app", "app/.env"], "out")
    assert step.inputs[1].withheld == "credential"
    stepseal.export("out", "out.zip")
    assert [name for name in members_of("out.zip") if "app" in name] == ["files/app/.env.example"]
    everything = stored_bytes(project.store) + Path("out.zip").read_bytes()
    assert b"DOTENV-VALUE" not in everything and b"BEGIN OPENSSH" not in everything


def test_a_token_across_two_chunks_stops_an_export(project):
    Path("notes").write_text(" " * ((1 << 20) - 10) + "ghp_" + "a" * 36)
    stepseal.add("notes")
    with pytest.raises(stepseal.Refusal, match="notes holds a GitHub token"):
        stepseal.export("notes", None)


def test_other_tools_read_the_views(project):
    pipeline()
    with stepseal.step("fit", "fig.svg", "raw.csv") as step:
        step.log("loss", 0.5, at=1)
    db = sqlite_utils.Database(project.ledger.db.path)
    steps = {row["id"]: row for row in db["steps"].rows}
    assert sorted((row["name"], row["status"], row["exit_code"]) for row in steps.values()) == [
        ("UNRELATED-STEP", "succeeded", 0), ("clean", "succeeded", 0), ("fit", "succeeded", None), ("plot", "succeeded", 0),
    ]  # fmt: skip
    found = {
        (steps[e["producer"]]["name"], e["path"], steps[e["consumer"]]["name"])
        for e in db["edges"].rows
    }
    assert found == {("clean", "clean.csv", "plot"), ("plot", "fig.svg", "fit")}
    assert [row["size"] for row in db["artifacts"].rows_where("path = 'clean.csv'")] == [
        len(RAW)
    ] * 2
    frame = pandas.read_sql("SELECT name, value, at FROM metrics", db.conn)
    assert frame.to_dict("records") == [{"name": "loss", "value": 0.5, "at": 1}]


class LedgerMachine(RuleBasedStateMachine):
    """The ledger against a plain list of what was acknowledged."""

    def __init__(self):
        super().__init__()
        self.folder, self.key = tempfile.mkdtemp(), SigningKey()
        self.project = projects.Project.at(self.folder, key=self.key)
        self.ids, self.open, self.closed = [self.project.ledger.id], {}, {}

    def append(self, bodies, stream=None):
        events = self.project.ledger.append(bodies, stream)
        self.ids += (event.id for event in events)
        self.open.setdefault(events[0].stream, []).extend(bodies)

    @rule(name=st.text(max_size=5))
    def start(self, name):
        self.append([StepStarted(name, "python", detached=True)])

    @precondition(lambda self: self.open)
    @rule(pick=st.integers(0, 9), count=st.integers(1, 150), finish=st.booleans())
    def log(self, pick, count, finish):
        stream = list(self.open)[pick % len(self.open)]
        self.append(
            [Metric("m", n) for n in range(count)] + [StepFinished("failed", "declared")] * finish,
            stream,
        )
        if finish:
            self.closed[stream] = self.open.pop(stream)

    @precondition(lambda self: self.closed)
    @rule()
    def a_refused_append_undoes_its_whole_transaction(self):
        with pytest.raises(Failed, match="end of its stream"), self.project.ledger.writing():
            self.project.ledger.append([StepStarted("undone", "python")] + [Metric("m", 0)] * 70)
            self.project.ledger.append([Metric("late", 0)], next(iter(self.closed)))

    @rule()
    def reopen(self):
        self.project.close()
        self.project = projects.Project.at(self.folder, key=self.key)

    @invariant()
    def holds_exactly_what_was_acknowledged(self):
        ledger = self.project.ledger
        root = merkle.root_of(merkle.leaf_hashes(map(bytes.fromhex, self.ids)))
        assert (ledger.size, Tree(ledger.db).subtree(0, ledger.size)) == (len(self.ids), root)
        assert {s.id: list(s.bodies()) for s in ledger.streams("step")} == self.open | self.closed

    def teardown(self):
        assert audit(self.project.ledger).problems == []
        self.project.close()
        shutil.rmtree(self.folder)


TestLedgerMachine = LedgerMachine.TestCase
TestLedgerMachine.settings = settings(
    max_examples=300 if os.environ.get("SOAK") else 15, stateful_step_count=20
)


def test_secrets_that_a_step_loads_from_env_files_are_masked(project):
    Path(".env").write_text("export DB_PASSWORD='first-sentinel'\r\nDB_HOST=localhost\r\n")
    Path("prod.env").write_text("API_KEY=second-sentinel\n")
    Path("account.json").write_text(
        '{\n  "private_key": "-----BEGIN PRIVATE KEY-----third-sentinel"}'
    )
    step = shell("cat .env prod.env; touch out", ["prod.env", "account.json"], "out")
    assert b"DB_HOST=localhost" in project.ledger.read(step.finished.logs["stdout"].digest)
    assert b"sentinel" not in stored_bytes(project.store)


def test_forgetting_a_copy_does_not_take_the_original_unasked(project):
    Path("a").write_text(RAW)
    shell("cp a b", "a", "b")
    with pytest.raises(stepseal.Refusal, match="stored copy of a"):
        forget(project, ["b"])
    assert len(forget(project, ["a", "b"]).digests) == 1


def test_forgetting_takes_paths_and_digests_together(project):
    digests = {}
    for name in ("a", "ab", "c"):
        Path(name).write_text(name)
        digests[name] = stepseal.add(name).outputs[0].digest
    with pytest.raises(stepseal.Refusal, match="0 recorded files"):
        forget(project, ["a", "0" * 12])
    assert set(forget(project, ["a", digests["c"][:19]]).digests) == {digests["a"], digests["c"]}


def test_nothing_else_is_overwritten(alice):
    alice.write("in", RAW)
    alice("run -i in -o r -- sh -c 'sort -r in > r'")
    write_zip(alice.folder / "field.zip", {"harbour-seals.txt": b"data"})
    alice("export r -o field.zip", status=1)
    alice("run --json-file in -- true", status=125)
    alice.sh("ln -sf in r")
    assert "is a link to" in alice("restore r", status=1).stderr
    assert (alice.folder / "in").read_text() == RAW and members_of(alice.folder / "field.zip")


@pytest.mark.needs("bwrap")
def test_a_read_only_store_can_be_read_and_imported(alice, bob):
    alice("run -n step -o a -- touch a")
    read_only = f"bwrap --dev-bind / / --ro-bind {alice.folder} {alice.folder} stepseal"
    alice.sh(f"{read_only} status; {read_only} why a; {read_only} audit")
    bob.sh(f"{read_only} import ../alice --key '{alice.key}'")
    assert [step["name"] for step in bob.json("log")["steps"]] == ["step"]


def test_a_large_audit_on_several_cores_finds_damage(project, alice):
    with stepseal.step("many", ".", "out") as step:
        for number in range(40_000):
            step.log("n", number)
        Path("out").touch()
    assert alice.json("audit", cwd=project.root)["events"] == project.ledger.size
    tamper(project, "UPDATE events SET data = replace(data, ':39000}', ':39001}')")
    report = alice.json("audit", cwd=project.root, status=1)
    assert report["problems"][0]["code"] == "broken-chain" and 38_000 < report["events"] < 39_010


def test_content_that_was_forgotten_and_kept_again_is_audited_again(project):
    Path("big").write_bytes(os.urandom(400_000))
    stepseal.add("big")
    forget(project, ["big"])
    shell("true", "big")
    for stored in Path(project.store, "objects").glob("*/*"):
        stored.unlink()
    assert [finding.code for finding in stepseal.audit().problems] == ["content-damaged"]


def test_forgetting_spares_empty_files_and_names_a_store_that_was_set_aside(alice):
    alice.sh("mkdir code private; touch code/__init__.py private/.keep; stepseal add code private")
    alice("init --successor Damaged")
    assert "set aside keeps its copies" in alice("forget private").stderr
    alice.sh("rm -r code; stepseal restore code; stepseal run -n all -i . -- true")
    assert "ledger.db" not in alice("export --step all --dry-run").stdout


def test_private_files_stay_private(alice):
    alice.sh("umask 022; chmod 755 .; echo 1 > p; stepseal add p; echo 2 > p; chmod 600 p")
    first = alice.json("log")["steps"][0]["outputs"][0]["digest"]
    alice.sh(f"umask 022; stepseal add p; stepseal restore p --digest {first}")
    assert alice.sh("cat p; stat -c %a p .stepseal").stdout.split() == ["1", "600", "700"]


def test_a_project_named_by_its_folder_is_the_one_under_git(alice):
    alice.sh("git init -q; stepseal run -n kept -- true")
    with stepseal.Project.at(alice.folder) as project:
        assert project.store.endswith(".git/stepseal")


def test_a_store_behind_a_link_stays_where_it_is(alice):
    alice.sh("stepseal run -- true; mv .stepseal ../big; ln -s ../big .stepseal; git init -q")
    assert len(alice.json("log")["steps"]) == 1


def test_a_secret_in_an_env_file_runs_to_the_end_of_its_line(project):
    Path(".env").write_bytes(
        b"DB_PASSWORD=Xy7&Hunter5 Hunter5 # shared\r\nPASS=Hunter5Hunter5; true"
    )
    shell("cat .env; echo Hunter5Hunter5")
    assert b"Hunter5" not in stored_bytes(project.store)


def test_a_second_extract_spares_what_was_set_aside(alice):
    alice.sh("""
        seq 9 > ../far; stepseal run -i ../far -o out -- cp ../far out; stepseal export out -o a.zip
        stepseal extract a.zip x; for file in x/_aside/*; do echo edited > $file; done
        stepseal extract a.zip x; grep -q edited x/_aside/*
    """)
