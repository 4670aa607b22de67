"""History files and the signers file, damaged in every small way."""

import random
import subprocess
from datetime import UTC, datetime
from itertools import permutations

import pytest
from baselining import body_of, id_of, sealed_line
from hypothesis import given
from hypothesis import strategies as st
from stepseal.ledger.keys import SigningKey
from stepseal.verify.claims.baselines.history import open_history
from stepseal.verify.claims.baselines.signers import Signers
from stepseal.verify.errors import BadInput
from stepseal.verify.keys import reachable, ssh_line

KEY = SigningKey(b"k" * 32)
PUBLIC, DIGEST = ssh_line(KEY.signer), "json1:" + "a" * 64


def entry(version, *parents, **fields):
    body = {
        "baseline": "b", "parents": list(map(id_of, parents)), "path": "b.json", "mode": "json",
        "version": version, "old": DIGEST if parents else None, "digest": DIGEST, "reason": "Why",
    }  # fmt: skip
    return sealed_line(KEY, "baseline.changed", body | fields)


def codes(*lines):
    return [problem.code for problem in open_history("b", b"\n".join(lines)).faults()]


def test_order_repeats_and_line_ends_mean_nothing():
    root = entry("1")
    left, right = entry("2", root), entry("2", root)
    merge = entry("3", left, right)
    for lines in permutations([root, left, right, merge]):
        history = open_history("b", b"\xef\xbb\xbf" + b" \r\n\r\n".join([*lines, root]))
        assert history.faults() == [] and [head.id for head in history.heads] == [id_of(merge)]
    assert codes(root, left, right) == ["two-heads"]
    assert codes(root, left, right, entry("2", left, right)) == ["version-reused"]
    assert codes(root, entry("2")) == ["two-heads"]
    assert codes() == ["history-cut"]


def test_no_byte_of_a_line_can_change():
    line = entry("1")
    for at in range(len(line)):
        assert codes(line[:at] + bytes([line[at] ^ 1]) + line[at + 1 :]) == ["history-edited"]
        assert codes(line[:at])


@pytest.mark.parametrize(
    "fields",
    [
        {"reason": " "},
        {"version": None},
        {"version": "1 "},
        {"version": "\u0661"},
        {"digest": None},
        {"digest": None, "version": None},
        {"mode": "bytes"},
        {"diff": {"changes": []}},
        {"approved": True},
    ],
)
def test_sealed_entry_that_breaks_the_format(fields):
    version = fields.pop("version", "1")
    assert codes(entry(version, **fields)) == ["history-edited"]


def test_too_many_lines_are_refused_unread():
    assert codes(*(b"%d" % n for n in range(20_002))) == ["history-too-long"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (PUBLIC, "expected"),
        (f"*@example.org {PUBLIC}", "not patterns"),
        (f"a cert-authority {PUBLIC}", "cannot enforce cert-authority"),
        (f"a valid-before=20200101 {PUBLIC}", "cannot enforce"),
        (f'a valid-before="2020" {PUBLIC}', "not a time"),
        (f'a valid-before="20201301" {PUBLIC}', "month"),
        (f'a namespaces="x",namespaces="*" {PUBLIC}', "each once"),
        (f"a {PUBLIC[:-4]}", "base64"),
    ],
)
def test_signers_line_that_cannot_be_enforced(line, cause):
    with pytest.raises(BadInput, match=f"signers, line 2: .*{cause}"):
        Signers(f"# People\r\n{line}\r\n", "signers")


def test_key_of_another_type_cannot_sign_but_joins_names():
    other = SigningKey()
    text = f"a {PUBLIC}\na,b ssh-rsa AAAAB3\nb {ssh_line(other.signer)} ssh-ed25519 comment"
    assert Signers(text, "signers").person(other.signer) == "a"


@pytest.mark.needs("ssh-keygen")
def test_agrees_with_openssh_on_who_may_sign_when(tmp_path):
    def keygen(*arguments):
        return subprocess.run(
            ["ssh-keygen", "-Y", *arguments], cwd=tmp_path, input=b"x", capture_output=True
        )

    (tmp_path / "key").write_text(KEY.openssh())
    (tmp_path / "key").chmod(0o600)
    (tmp_path / "sig").write_bytes(keygen("sign", "-f", "key", "-n", "stepseal").stdout)
    now, answers = datetime(2030, 6, 1, 12, tzinfo=UTC), set()
    for options in [
        "", 'valid-before="20300601120000Z"', 'valid-before="20300601115959Z"',
        'valid-after="203006011200Z"', 'VALID-AFTER="20300601120001Z"', 'valid-before="20300601Z"',
        'valid-after="20300101",valid-before="20310101"', 'namespaces="git"', 'namespaces="step*"',
        'namespaces="*,!stepseal"', 'namespaces="[s]tepseal"', 'namespaces="a b,stepsea?"',
    ]:  # fmt: skip
        (tmp_path / "signers").write_text(text := f'"a,b" {options} {PUBLIC} a comment\n')
        check = "verify -f signers -I b -n stepseal -s sig -O verify-time=20300601120000Z"
        answers.add(theirs := keygen(*check.split()).returncode == 0)
        assert (Signers(text, "s").objection(KEY.signer, "set", now) is None) == theirs, options
    assert answers == {True, False}


def test_damaged_signers_never_admit_an_expired_key_or_crash():
    draw, now = random.Random(0), datetime.now(UTC)
    options = 'valid-before="20200101Z",namespaces="stepseal"'
    for _ in range(3000):
        at = draw.randrange(len(options))
        damaged = options[:at] + draw.choice([*'" ,=*!\t#\\xé', ""]) + options[at + 1 :]
        try:
            signers = Signers(f"a {damaged} {PUBLIC}", "s")
        except BadInput:
            continue
        assert signers.objection(KEY.signer, "set", now), damaged


ROOT = entry("1")


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"parents": [id_of(ROOT)] * 2}, "history-edited"),
        ({"diff": {"changes": [{"where": "$", "new": "x" * 203}]}}, "history-edited"),
        ({"version": None, "digest": None, "kept": True}, "history-edited"),
        ({"version": None, "digest": None, "path": "other.json"}, "bad-path"),
    ],
)
def test_an_entry_states_nothing_that_goes_unchecked(fields, code):
    later = sealed_line(KEY, "baseline.changed", body_of(entry("2", ROOT)) | fields)
    assert codes(ROOT, later) == [code]


def test_an_approvals_head_comes_after_its_entry():
    later = entry("2", ROOT)

    def approval(of, head):
        body = {"baseline": "b", "entry": id_of(of), "head": id_of(head)}
        return sealed_line(KEY, "baseline.approved", body)

    assert codes(ROOT, later, approval(ROOT, later)) == []
    assert codes(ROOT, later, approval(later, ROOT)) == ["approval-misplaced"]


@given(st.integers(0, len(ROOT)), st.integers(0, 3), st.binary(max_size=3))
def test_a_damaged_line_is_refused_or_is_the_same_line(at, cut, put):
    history = open_history("b", ROOT[:at] + put + ROOT[at + cut :])
    assert history.problems or list(history.lines) == [ROOT]


ODD = st.none() | st.booleans() | st.integers() | st.text(max_size=5) | st.just([id_of(ROOT)])
FIELDS = [
    "baseline",
    "parents",
    "path",
    "mode",
    "version",
    "old",
    "digest",
    "reason",
    "diff",
    "steps",
    "kept",
]


@given(st.dictionaries(st.sampled_from(FIELDS), ODD, max_size=3))
def test_any_sealed_entry_is_judged(fields):
    later = sealed_line(KEY, "baseline.changed", body_of(entry("2", ROOT)) | fields)
    history = open_history("b", ROOT + b"\n" + later)
    assert history.faults() or [head.id for head in history.heads] == [id_of(later)]


WORDS = [
    *'ab ",=*!#\t\n\r\0\ufeff\u2028', f" {PUBLIC}", " ssh-rsa x", " ssh-ed25519 x", " namespaces=",
    '"stepseal"', ' valid-after="', "00010101", "99991231", "20301301", "Z", " cert-authority",
]  # fmt: skip


@given(st.lists(st.sampled_from(WORDS), max_size=10).map("".join))
def test_any_signers_file_is_read_or_refused(text):
    try:
        signers = Signers(text, "s")
    except BadInput as error:
        assert error.message.startswith("s, line ")
    else:
        assert PUBLIC in text or signers.objection(KEY.signer, "set", datetime.now(UTC))


KEYS = [SigningKey(bytes([n]) * 32).signer for n in range(5)]


@given(st.lists(st.tuples(st.sampled_from("abcdeA"), st.sampled_from(KEYS)), max_size=8))
def test_keys_are_one_person_exactly_when_names_join_them(lines):
    signers = Signers("".join(f"{name} {ssh_line(key)}\n" for name, key in lines), "s")
    links = [(k, j) for name, k in lines for other, j in lines if name.lower() == other.lower()]
    for key in KEYS:
        same = {other for other in KEYS if signers.person(other) == signers.person(key)}
        assert same == reachable([key], links)


def test_a_path_is_judged_alike_under_any_version_of_unicode():
    assert codes(entry("1", path="\U00031350\U0001fae9.json")) == []
    for hidden in "\n\x85\xa0\u200b\u202e\u2066\ufeff\U000e0041":
        assert codes(entry("1", path=f"a{hidden}.json")) == ["bad-path"]
