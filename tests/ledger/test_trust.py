"""Rewritten history, keys, timestamps and a recipient's requirements."""

import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import permutations
from pathlib import Path

import pytest
import stepseal
from forging import Forgery
from samples import pipeline, reasons, shell
from stepseal.ledger import keys, trusted
from stepseal.verify.digests import b64
from stepseal.verify.keys import Handover, fingerprint, handover_message, ssh_line


@pytest.fixture
def recipient(tmp_path, monkeypatch):
    """`recipient(name)(bundle, *keys)` verifies with that person's memory."""

    def named(name):
        def verify(*arguments, **options):
            with monkeypatch.context() as patch:
                patch.setenv("STEPSEAL_HOME", str(tmp_path / "recipients" / name))
                return reasons(*arguments, **options)

        return verify

    return named


def codes(done):
    return [problem["code"] for problem in done["problems"]]


@pytest.mark.parametrize("extra_steps", [0, 1])
def test_a_restored_ledger_with_a_better_result_is_noticed(alice, bob, person, extra_steps):
    alice("run -o score -- sh -c 'echo 0.1 > score'")
    alice("export score -o ../bob/0.zip")
    shutil.copytree(alice.folder / ".stepseal", alice.folder / "backup")
    alice("run -o score -- sh -c 'echo 0.5 > score'")
    alice("export score -o ../bob/1.zip")
    alice.sh("rm -r .stepseal; mv backup .stepseal")
    for _ in range(1 + extra_steps):
        alice("run -o score -- sh -c 'echo 0.9 > score'")
    alice("export score -o ../bob/2.zip")
    bob("trust add", alice.key)
    seen = bob.json("verify 1.zip")
    forked = bob.json("verify 2.zip", status=3)
    assert codes(forked) == ["history-forked"] and forked["verdicts"]["intact"]
    assert (
        seen["checkpoint"] in forked["problems"][0]["message"]
        and forked["checkpoint"] in forked["problems"][0]["message"]
    )
    bob("import 2.zip", status=3)
    bob("verify 0.zip")
    bob("verify 1.zip")  # The fork was not remembered.
    assert (
        "does not extend"
        in alice("export score -o 3.zip --since", seen["checkpoint"], status=1).stderr
    )
    bob("trust reset", seen["ledger"][:12])
    bob("verify 2.zip")
    assert codes(bob.json("verify 1.zip", status=3)) == ["history-forked"]


def test_honest_bundles_verify_in_any_order(project, recipient):
    for number in range(4):
        shell(f"echo {number} > out", outputs="out")
        stepseal.export("out", f"{number}.zip")
    for order in permutations(range(4)):
        verify = recipient(str(order))
        assert [verify(f"{number}.zip", project.ledger.key) for number in order] == [set()] * 4


def test_bundles_too_far_apart_need_since(project, recipient, tmp_path, monkeypatch):
    shell("echo x > out", outputs="out")
    key, verify = project.ledger.key, recipient("bob")
    first = stepseal.export("out", "first.zip", project=project)
    for _ in range(256):
        stepseal.export("out", "edge.zip", project=project)
    stepseal.export("out", "far.zip", project=project)
    near = recipient("carol")
    assert near("edge.zip", key) == near("first.zip", key) == set()
    assert verify("first.zip", key) == set() and verify("far.zip", key) == {"T4 history-untied"}
    with monkeypatch.context() as patch:
        patch.setenv("STEPSEAL_HOME", str(tmp_path / "recipients/bob"))
        (problem,) = stepseal.verify_bundle("far.zip", ssh_line(key.signer)).problems
    assert "no sign of tampering" in problem.message and problem.message.endswith(
        f"--since {first.checkpoint}"
    )
    stepseal.export("out", "tied.zip", since=first.checkpoint)
    assert verify("tied.zip", key) == verify("far.zip", key) == set()


def test_only_what_was_trusted_is_remembered_and_a_new_ledger_is_announced(
    project, tmp_path, monkeypatch
):
    pipeline()
    stepseal.export("fig.svg", "fig.zip")
    key = project.ledger.key
    Forgery("fig.zip").write("other-ledger.zip", key)
    monkeypatch.setenv("STEPSEAL_HOME", str(tmp_path / "bob"))
    assert reasons("fig.zip") == {"T1 unknown-signer"} and not (tmp_path / "bob").exists()
    assert stepseal.verify_bundle("fig.zip", ssh_line(key.signer)).notes == []
    assert "new ledger" in stepseal.verify_bundle("other-ledger.zip", ssh_line(key.signer)).notes[0]


def test_trust_follows_a_rotation_until_the_old_key_is_revoked(alice, bob):
    old = alice.key
    alice("run -o a -- touch a")
    new = alice.json("key rotate")["key"]
    alice("key rotate")
    alice("run -o b -- touch b")
    alice("export a b -o ../bob/both.zip")
    alice("export b -o ../bob/new.zip")
    alice("verify ../bob/both.zip")
    bob("verify both.zip --key", old)
    assert codes(bob.json("verify both.zip --key", new, status=3)) == ["unknown-signer"]
    bob("key revoke", old)
    assert codes(bob.json("verify new.zip --key", old, status=3)) == ["unknown-signer"]
    assert codes(bob.json("verify both.zip --key", new, status=3)) == ["revoked-signer"]
    bob("verify new.zip --key", new)


def test_a_stolen_key_with_two_successors(alice, bob, person):
    thief, old = person("thief"), alice.key
    shutil.copytree(alice.home, thief.home)
    for sender in (alice, thief):
        sender("key rotate")
        sender("run -o a -- touch a")
        sender(f"export a -o ../bob/{sender.name}.zip")
    bob("verify alice.zip --key", old)
    assert codes(bob.json("verify thief.zip --key", old, status=3)) == ["two-successors"]


@pytest.mark.needs("ssh-keygen")
@pytest.mark.parametrize("passphrase", ["", "open sesame"])
def test_signing_with_an_existing_openssh_key(alice, bob, passphrase):
    alice.sh(f"ssh-keygen -qt ed25519 -a 1 -N '{passphrase}' -f ../id; cp ../id.pub ../bob")
    if passphrase:
        assert "STEPSEAL_PASSPHRASE" in alice("key rotate --to ../id", status=2).stderr
        alice.variables["STEPSEAL_PASSPHRASE"] = "wrong"
        assert "does not open" in alice("key rotate --to ../id", status=2).stderr
        alice.variables["STEPSEAL_PASSPHRASE"] = passphrase
    assert "public key" in alice("key rotate --to ../id.pub", status=2).stderr
    alice("key rotate --to ../id")
    alice("run -o a -- sh -c 'test -z \"$STEPSEAL_PASSPHRASE\" && touch a'")
    alice("export a -o ../bob/a.zip")
    alice.variables.pop("STEPSEAL_PASSPHRASE", None)
    alice("export a --dry-run")
    signer = bob.json("verify a.zip --key id.pub")["signers"][0]["fingerprint"]
    assert signer in bob.sh("ssh-keygen -lf id.pub").stdout


@pytest.mark.needs("ssh-keygen")
def test_ssh_keygen_reads_our_key_and_ci_may_mangle_it(alice):
    assert alice.key and alice.sh(f"ssh-keygen -yf {alice.home}/key").stdout.startswith(alice.key)
    text = (alice.home / "key").read_text()
    for mangled in (text.replace("\n", "\r\n"), text.replace("\n", " "), text.replace("\n", "\\n")):
        assert ssh_line(keys.parse_private_key(mangled, "").signer) == alice.key


AUTHORITY = """
R="openssl req -x509 -newkey rsa:2048 -nodes"
for ca in ca other; do $R -keyout $ca.key -out $ca.pem -subj /CN=$ca; done
$R -keyout tsa.key -out tsa.pem -subj /CN=tsa -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
  -addext keyUsage=critical,digitalSignature -addext extendedKeyUsage=critical,timeStamping
printf '%s\\n' '[tsa]' default_tsa=t '[t]' serial=serial signer_cert=tsa.pem signer_key=tsa.key \
  signer_digest=sha256 default_policy=1.2.3.4 digests=sha256 ess_cert_id_alg=sha256 > tsa.cnf
echo 01 > serial
"""


@pytest.mark.needs("openssl")
def test_timestamps_from_a_real_authority(project, tmp_path):
    subprocess.run(["sh", "-ec", AUTHORITY], cwd=tmp_path, check=True, capture_output=True)
    replies = []

    class Authority(BaseHTTPRequestHandler):
        def do_POST(self):
            (tmp_path / "query").write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
            command = ["openssl", "ts", "-reply", "-config", "tsa.cnf", "-queryfile", "query"]
            replies.append(subprocess.run(command, cwd=tmp_path, capture_output=True).stdout)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(replies[0 if self.path == "/replay" else -1])

    pipeline()
    with HTTPServer(("127.0.0.1", 0), Authority) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        stepseal.export("fig.svg", "stamped.zip", timestamp=url)
        with pytest.raises(stepseal.Refusal, match="another request"):
            stepseal.export("fig.svg", "replayed.zip", timestamp=url + "/replay")
        server.shutdown()
    stepseal.export("fig.svg", "plain.zip")
    root, other = [tmp_path / "ca.pem"], [tmp_path / "other.pem"]
    verdict = stepseal.verify_bundle("stamped.zip", tsa_roots=root)
    assert verdict.ok and verdict.timestamp and not Path("replayed.zip").exists()
    assert "not checked" in stepseal.verify_bundle("stamped.zip").notes[0]
    assert reasons("stamped.zip", tsa_roots=other) == {"T5 bad-timestamp"}
    assert reasons("plain.zip", tsa_roots=root) == {"T5 no-timestamp"}
    Path("wanted.toml").write_text("timestamp = true\nmax_age_days = 1")
    assert reasons("stamped.zip", tsa_roots=root, require="wanted.toml") == set()
    assert reasons("stamped.zip", require="wanted.toml") == {"O5 required-age"}


@pytest.fixture
def release(project):
    pipeline()
    shell("true", "clean.csv", name="wrong-file")
    shell("true", "fig.svg", name="tests")
    stepseal.add("raw.csv", "fig.svg")
    stepseal.export("fig.svg", "fig.zip", steps=["tests", "wrong-file"])
    return project


def against(text, bundle="fig.zip"):
    Path("wanted.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return {
        reason.removeprefix("O5 required-") for reason in reasons(bundle, require="wanted.toml")
    }


def test_requirements(release):
    me, stranger = fingerprint(release.ledger.key.signer), ssh_line(keys.SigningKey().signer)
    raw = stepseal.why("clean.csv").steps[0].inputs[0].digest
    for text, expected in [
        (f'signers = ["{me}"]\nmin_signers = 1\nmax_age_days = 1\nsubjects = ["*.svg"]', set()),
        (f'signers = ["{stranger}"]', {"signers"}),
        ("min_signers = 2", {"signers"}),
        ("max_age_days = 0.000000001", {"age"}),
        ('subjects = ["*.whl"]', {"subjects"}),
        ("complete_inputs = true", {"steps"}),
        ('[[steps]]\nname = "tests"\ncommand = ["sh", "-c", "true"]', set()),
        ('[[steps]]\nname = "tests"\ncommand = ["pytest"]', {"steps"}),
        (f'[[steps]]\nname = "tests"\nsigners = ["{stranger}"]', {"steps"}),
        ('[[steps]]\nname = "wrong-file"', {"steps"}),
        ('[[steps]]\nname = "absent"', {"steps"}),
        ('[[steps]]\nname = "clean"\nreads_subject = false', set()),
        (f'[[sources]]\npath = "raw.csv"\ndigest = "{raw}"', set()),
        (f'[[sources]]\npath = "other.csv"\ndigest = "{raw}"', {"sources"}),
        (f'[[sources]]\ndigest = "blake3:{"0" * 64}"', {"sources"}),
    ]:
        assert against(text) == expected, text
        assert against(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()) == expected


def test_a_test_of_an_older_version_does_not_count(release):
    shell("echo newer > fig.svg", "clean.csv", "fig.svg")
    stepseal.export("fig.svg", "fig.zip", steps="tests")
    assert against('[[steps]]\nname = "tests"') == {"steps"}


def test_one_persons_two_keys_are_one_signer(release):
    keys.switch_key()
    stepseal.export("fig.svg", "fig.zip")
    assert len(stepseal.verify_bundle("fig.zip").signers) == 2
    assert against("min_signers = 2") == {"signers"}


def test_absent_content_may_be_allowed(release):
    stepseal.export("fig.svg", "fig.zip", excluding="fig.svg")
    assert against("allow_absent_content = true") == set()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "requires nothing"), ("min_signer = 2", "min_signer"), ("signers = []", "signers"),
        ('signers = ["alice"]', "not a whole Ed25519"), ("a = ", "not valid TOML"),
        ("min_signers = 2".encode("utf-16"), "Save it as UTF-8"),
    ],
)  # fmt: skip
def test_a_mistake_in_the_requirements_is_never_a_pass(project, text, words):
    with pytest.raises(stepseal.BadInput, match=re.escape(words)):
        against(text)


def test_a_private_key_is_never_taken_for_a_public_one(tmp_path):
    (tmp_path / "id").write_text(keys.SigningKey().openssh())
    with pytest.raises(stepseal.BadInput, match="is a private key"):
        trusted.add_trusted(tmp_path / "id")


def test_the_checks_of_keys(project):
    pipeline()
    stepseal.export("fig.svg", "fig.zip")
    old, first, second = project.ledger.key, keys.SigningKey(), keys.SigningKey()
    forgery = Forgery("fig.zip")
    messages = [(new, handover_message(old.signer, new.signer)) for new in (first, second)]
    lines = [
        Handover(old.signer, new.signer, b64(old.sign(m)), b64(new.sign(m))).line()
        for new, m in messages
    ]
    forgery.content["handovers.txt"] = "".join(lines).encode()
    assert reasons(forgery.write("both.zip", first)) == {"T3 two-successors"}
    with pytest.raises(stepseal.Refusal, match="key rotate"):
        trusted.revoke(ssh_line(old.signer))
    keys.switch_key()
    trusted.revoke(ssh_line(old.signer))
    assert reasons("fig.zip") == {"T2 revoked-signer"}
    assert reasons("both.zip") == {"T1 unknown-signer"} and reasons("both.zip", first) == set()


def test_the_sender_cannot_choose_which_exit_codes_pass_a_required_test(release):
    shell("exit 1", "fig.svg", name="lenient", accept=[1])
    stepseal.export("fig.svg", "fig.zip", steps="lenient")
    assert "exit code 1" in stepseal.verify_bundle("fig.zip").notes[0]
    assert against('[[steps]]\nname = "lenient"') == {"steps"}
    assert against('[[steps]]\nname = "lenient"\naccept_exit = [1]') == set()


def test_the_suggested_line_keeps_the_recipients_requirements(alice, bob):
    alice("run -o a -- touch a")
    alice("export a -o ../bob/a.zip")
    bob.write("wanted.toml", "min_signers = 2")
    bob.sh(bob("verify a.zip --require wanted.toml", status=3).stdout.splitlines()[-1], status=4)


@pytest.mark.needs("ssh-keygen")
def test_a_lost_key_blocks_neither_verifying_nor_a_new_key(alice, bob):
    alice("run -o a -- touch a")
    alice("export a -o ../bob/a.zip")
    bob.sh("ssh-keygen -qt ed25519 -N '' -f id; stepseal key rotate --to id; rm id")
    bob("verify a.zip --key", alice.key)
    assert "key rotate" in bob("run -- true", status=125).stderr
    bob("key rotate")
    bob("run -- true")


def test_the_tests_of_another_build_meet_no_requirement(project):
    wanted = '[[steps]]\nname = "tests"\nreads_subject = false'

    def release(source):
        Path("app.py").write_text(source)
        shell("rev app.py > app", "app.py", "app")
        shell("rev app > app.pack", "app", "app.pack")

    def judged():
        warnings = stepseal.export("app.pack", "fig.zip", steps="tests").warnings
        assert warnings == stepseal.verify_bundle("fig.zip").notes
        return against(wanted), ["another version of app" in each for each in warnings]

    release("first")
    shell("true", "app", name="tests")
    assert judged() == (set(), [])
    release("second")
    assert judged() == ({"steps"}, [True])
    shell("true", ["app.py", "wanted.toml"], name="tests")
    assert judged() == (set(), [])
    shell("true", "wanted.toml", name="tests")
    assert judged() == ({"steps"}, [])


def test_a_second_requirements_file_does_not_replace_the_first(alice):
    told = alice("verify a.zip --require a.toml --require=b.toml", status=2).stderr
    assert "Give --require only once" in told


def test_requirements_that_would_exhaust_memory_are_refused(alice):
    alice.write("wanted.toml", "a." * 100_000 + "a = 1")
    line = "ulimit -v 524288 -t 2; stepseal verify a.zip --require wanted.toml"
    assert "over the limit of 32" in alice.sh(line, status=2).stderr
    assert "64 MiB" in alice.sh(line.replace("wanted.toml", "/dev/zero"), status=2).stderr


def test_no_other_key_stands_in_unsaid(alice):
    alice("run -- true")
    alice.variables["STEPSEAL_KEY"] = ""
    assert "set, but empty" in alice("run -- true", status=125).stderr
    alice.variables.clear()
    shutil.rmtree(alice.home)
    assert "Made a signing key" in alice("run -- true").stderr


@pytest.mark.parametrize("change", ["src/added.py", "src/app.py"])
def test_a_source_that_the_tests_never_saw_meets_no_requirement(project, change):
    Path("src").mkdir()
    Path("src/app.py").write_text("good")
    shell("true", "src", name="tests")
    shell("cat src/* > app", "src", "app")
    Path(change).write_text("bad")
    shell("cat app src/* > release", ["app", "src"], "release")
    stepseal.export("release", "fig.zip", steps="tests")
    assert against('[[steps]]\nname = "tests"\nreads_subject = false') == {"steps"}
    assert f"another version of {change}" in stepseal.verify_bundle("fig.zip").notes[0]
