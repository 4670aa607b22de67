"""Properties of the small formats, and fuzzing: bad bytes give our own error and nothing else."""

import io
import json
import math
import os
import tempfile
import zipfile
from contextlib import suppress

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stepseal.ledger.export.zipwriter import ZipWriter
from stepseal.ledger.keys import SigningKey, parse_private_key
from stepseal.ledger.secrets import Redactor
from stepseal.runners.discovery.audithook import read_reports
from stepseal.runners.discovery.strace import TraceReader
from stepseal.verify import names, values
from stepseal.verify.digests import digest_of, unb64
from stepseal.verify.errors import BadInput, Malformed, StepsealError
from stepseal.verify.keys import open_handovers, parse_keys, ssh_line
from stepseal.verify.listing import Entry, decode_listing, encode_listing
from stepseal.verify.note import open_checkpoint
from stepseal.verify.requirements import Requirements
from stepseal.verify.seals import Commit, open_commit
from stepseal.verify.userfiles import parse_toml
from stepseal.verify.zipindex import read_index

KEY = SigningKey(bytes(range(32)))
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
keys = st.text() | st.integers() | st.sampled_from(["$float", "$map"])
nested = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=12
)


@given(st.binary())
def test_every_name_round_trips_as_plain_json(raw):
    recorded = json.loads(values.encode(names.recordable(os.fsdecode(raw))))
    assert os.fsencode(names.native(recorded)) == raw


@given(nested)
def test_values_come_back_unaltered(value):
    assert repr(values.untag(json.loads(values.encode(values.tag(value))))) == repr(value)


def test_what_json_cannot_hold_is_tagged():
    assert values.tag([math.nan, -math.inf, 2**53, os.fsdecode(b"\xff")]) == [
        {"$float": "nan"}, {"$float": "-inf"}, {"$int": "9007199254740992"}, {"$text": "\ufffdff"},
    ]  # fmt: skip
    assert values.tag(numpy.array([1, 2], dtype="int8")) == [1, 2]
    with pytest.raises(BadInput, match="cannot record a set"):
        values.tag({1})
    (endless := []).append(endless)
    with pytest.raises(BadInput, match="over the limit of 30"):
        values.tag(endless)


@pytest.mark.parametrize("text", ['{"a":1,"a":1}', '[{"b":{"a":1, "\\u0061":2}}]'])
def test_a_repeated_key_is_malformed(text):
    with pytest.raises(Malformed, match="repeated"):
        values.parse(text.encode())


@pytest.mark.parametrize("text", ["QR==", "QQ", "QQ==\n", " QQ=="])
def test_base64_has_one_spelling(text):
    with pytest.raises(Malformed):
        unb64(text)


@given(
    st.sets(st.binary(min_size=1).filter(lambda b: not {0, 47} & set(b) and b not in (b".", b"..")))
)
def test_listings_round_trip(raw_names):
    paths = sorted(names.recordable(os.fsdecode(name)) for name in raw_names)
    entries = [Entry(path, digest_of(b""), executable=len(path) % 2 == 0) for path in paths]
    assert decode_listing(encode_listing(entries)[1]) == entries


@pytest.mark.parametrize(
    ("paths", "reason"),
    [
        (["../x"], "leaves"), (["/etc/x"], "leaves"), (["a//b"], "leaves"), ([""], "leaves"),
        (["a\0"], "leaves"), (["\ufffdc3\ufffda9"], "leaves"), (["a", "a"], "repeated"),
        (["b", "a"], "out of order"), (["a", "a.b", "a/b/c"], "below a file or a link"),
    ],
)  # fmt: skip
def test_a_listing_cannot_lead_out_of_its_folder(paths, reason):
    with pytest.raises(Malformed, match=reason):
        decode_listing(values.encode([Entry(path, kind="link", target="/") for path in paths]))


def small_zip():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("a"), "one")
        with archive.open(zipfile.ZipInfo("b/c"), "w", force_zip64=True) as member:
            member.write(b"two")
    return buffer.getvalue()


def read_zip(data):
    read_index(lambda at, length: data[at : at + length], len(data), "fuzzed")


TRACE = rb"""7 execve("/bin/sh", [...], 0x1) = 0
7 clone(child_stack=NULL, flags=CLONE_FS) = 8
8 chdir("sub") = 0
8 openat(AT_FDCWD</p/sub>, "caf\303\251\n", O_RDWR|O_CREAT, 0666) = 3</p/sub/caf\303\251\n>
8 ftruncate(3</p/sub/a>, 0) = 0
7 renameat2(AT_FDCWD</p>, "../a", 4</p/b>, "c", 0) = 0
"""


def read_trace(data):
    with tempfile.NamedTemporaryFile() as log:
        log.write(data)
        log.flush()
        return TraceReader("/p", "/p", 0).read(log.name)


def test_a_trace_is_read_with_its_escapes_and_shared_folders():
    assert read_trace(TRACE).written == {"/p/sub/café\n", "/p/sub/a", "/p/b/c"}


EVENT = {
    "seq": 1, "prev": "0" * 64, "time": "2027-01-01T00:00:00.000000Z", "signer": KEY.signer,
    "stream": "0" * 32, "pos": 0, "type": "step.read", "v": 1,
    "body": {"inputs": [{"path": "a", "digest": digest_of(b""), "known_by": "traced"}]},
}  # fmt: skip
PARSERS = {
    "zip": (small_zip(), read_zip),
    "event": (values.encode(EVENT), lambda data: open_commit(Commit("0" * 64, [data], "A" * 86 + "=="), "")),
    "listing": (values.encode([Entry("a", digest_of(b"")), Entry("b", kind="folder")]), decode_listing),
    "checkpoint": (f"stepseal/a\n7\n{'A' * 43}=\n\n\u2014 stepseal/a {'A' * 91}=\n".encode(), lambda data: open_checkpoint(data, "a", KEY.signer)),
    "hand-overs": (f"{KEY.signer} {KEY.signer} {'A' * 86}== {'A' * 86}==\n".encode(), open_handovers),
    "public key": (ssh_line(KEY.signer).encode(), lambda data: parse_keys(data.decode("latin-1"), "")),
    "private key": (KEY.openssh().encode(), lambda data: parse_private_key(data.decode("latin-1"), "")),
    "requirements": (b'max_age_days = 3\n[[steps]]\nname = "t"\ncommand = ["a"]\n', lambda data: parse_toml(data.decode("latin-1"), Requirements, "")),
    "audit hook's log": (b"\0001\0open\0/a\0rw\0\0001\0move\0/a\0/b\0", read_reports),
    "command": (b"sh -c mysql\\ -ppw --token=a -u b:c https://d:e@f?key=g", lambda data: Redactor({}).command(os.fsdecode(data).split(" "))),
    "strace's log": (TRACE, read_trace),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore:invalid .*escape sequence")
@pytest.mark.parametrize("name", PARSERS)
@given(
    st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 4), st.binary(max_size=4)), min_size=1, max_size=4
    )
)
def test_damage_raises_only_our_own_errors(name, edits):
    data, parse = PARSERS[name]
    for place, removed, inserted in edits:
        at = int(place * len(data))
        data = data[:at] + inserted + data[at + max(removed, len(inserted)) * (removed > 0) :]
    with suppress(StepsealError):
        parse(data)


@pytest.mark.parametrize("count", [1, 10_000, 25_000])
def test_a_long_listing_is_read_as_strictly_as_a_short_one(count):
    entries = [Entry(f"{number:06}", kind="folder") for number in range(count)]
    data = encode_listing(entries)[1]
    assert decode_listing(data) == decode_listing(data.replace(b",", b", ")) == entries
    with pytest.raises(Malformed, match="repeated"):
        decode_listing(data[:-2] + b',"kind":"folder"}]')


def test_other_readers_agree_with_our_zips_past_the_old_limits(tmp_path):
    with open(tmp_path / "wide.zip", "wb") as file:
        writer = ZipWriter(file)
        writer.add_all({str(number): b"x" for number in range(70_000)})
        writer.add("large", [b"a" * (1 << 20), b"b"], (1 << 20) + 1, executable=True)
        writer.finish()
    with zipfile.ZipFile(tmp_path / "wide.zip") as archive:
        assert len(archive.namelist()) == 70_001 and archive.read("large").endswith(b"ab")
    data = (tmp_path / "wide.zip").read_bytes()
    assert len(read_index(lambda at, length: data[at : at + length], len(data), "")) == 70_001
