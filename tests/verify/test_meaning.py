"""Digests by meaning: the published vectors, properties, and damaged input."""

import csv
import json
import re
from decimal import Decimal
from pathlib import Path

import pytest
import yaml
from blake3 import blake3
from hypothesis import given
from hypothesis import strategies as st
from stepseal.ledger.baselines.contents import Contents, Folder
from stepseal.verify.digests import digest_of
from stepseal.verify.errors import BadInput
from stepseal.verify.meaning import canonical, canonical_form, digest_form, number, read_form
from stepseal.verify.meaning_diff import bounded, differences

PAGE = (Path(__file__).parents[2] / "docs/baseline-format.md").read_text(encoding="utf-8")
VECTORS = [json.loads(line) for line in re.search(r"(?s)```jsonl\n(.*?)```", PAGE)[1].splitlines()]
SAMPLES = {
    "json": '{\n  "name": "café",\n  "score": 0.91,\n  "notes": "a\\nb\\n",\n  "n": [1, 2]\n}\n',
    "toml": 'name = "café"\nscore = 0.91\nnotes = """\na\nb\n"""\nn = [1, 2]\n',
    "yaml": "name: café\nscore: 0.91\nnotes: |\n  a\n  b\nn:\n  - 1\n  - 2\n",
}
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no final newline": lambda text: text.rstrip().encode(),
    "blank lines": lambda text: f"\n{text}\n\n".encode(),
    "trailing zero": lambda text: text.replace("0.91", "0.910").encode(),
    "exponent": lambda text: text.replace("0.91", "9.1E-1").encode(),
    "escape": lambda text: re.sub('"?café"?', r'"caf\\u00e9"', text).encode(),
}
letters = st.text(st.characters(max_codepoint=0xD7FF), max_size=6)
values = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | letters,
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(letters.filter(lambda key: key[:1] != "\0"), inner, max_size=4)
    ),
    max_leaves=12,
)


def form(text, kind):
    return canonical_form(text.encode(), kind, "f")


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["digest"][:14])
def test_published_vectors(vector):
    kind, text = vector["format"], vector["text"]
    assert vector["digest"] == f"{kind}1:{blake3(vector['form'].encode()).hexdigest()}"
    if kind == "folder":
        files = Folder({path: content.encode for path, content in text.items()})
        assert Contents().digest(files, "folder", "f") == vector["digest"]
    else:
        assert digest_form(canonical_form(text.encode(), kind, "vector"), kind) == vector["digest"]


@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode"])
def test_agrees_with_rfc_8785_where_it_claims_to(shared_data, name):
    given_, wanted = (shared_data / f"vectors/jcs/{d}/{name}.json" for d in ("input", "output"))
    assert canonical_form(given_.read_bytes(), "json", name) == wanted.read_bytes()


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("kind", SAMPLES)
def test_the_way_it_was_saved_is_no_change(kind, how):
    wanted = '{"n":[1,2],"name":"café","notes":"a\\nb\\n","score":0.91}'
    assert canonical_form(SAVED[how](SAMPLES[kind]), kind, "f") == wanted.encode()


@pytest.mark.parametrize("line", ['json {"a": %s}', "toml a = %s", "yaml a: %s"])
def test_every_value_and_type_has_its_own_digest(line):
    kind, template = line.split(" ", 1)
    spellings = [
        "1", "true", '"1"', '"true"', "0", "false", '""', "[]", "{}", "[1]", "[[1]]", "[1, 2]",
        "[2, 1]", "0.1", "0.10000000000000000001", "9007199254740992", "9007199254740993",
        "1e400", "1e401", "1e-400", "-1", '"é"', '"e\u0301"', '"1 "',
    ]  # fmt: skip
    assert len({form(template % each, kind) for each in spellings}) == len(spellings)


@pytest.mark.parametrize(
    ("kind", "one", "other"),
    [
        ("toml", "a = 2001-01-01", 'a = "2001-01-01"'),
        ("toml", "a = 2001-01-01", 'a = {"\\u0000time" = "2001-01-01"}'),
        ("toml", "a = 2001-01-01T00:00:00", "a = 2001-01-01T00:00:00Z"),
        ("yaml", "1: a", '"1": a'),
        ("yaml", "1: a", '"\\01": a'),
        ("yaml", "a: !x b", "a: !y b"),
        ("yaml", "a: !!str 1", "a: 1"),
        ("yaml", "a: ! 1", "a: 1"),
        ("yaml", "a: !!set {x}", "a: {x}"),
        ("yaml", "<<: {a: 1}", '"<<": {a: 1}'),
        ("yaml", "--- 1\n--- 2", "[1, 2]"),
        ("yaml", "", "null"),
        ("yaml", "a: no", "a: false"),
    ],
)
def test_what_json_cannot_hold_stays_apart(kind, one, other):
    assert form(one, kind) != form(other, kind)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        ("json", '{"a": 1, "\\u0061": 1}', "'a' is repeated"),
        ("json", '"\\ud800"', "surrogate"),
        ("json", "[" * 100_000, "nested too deeply"),
        ("json", "", "line 1"),
        ("toml", "a = 1\na = 1\n", "line 2"),
        ("toml", "x = {" + "'a' . " * 201 + "b = 1}", "32 parts"),
        ("toml", "a = 07:32:00.1234567", "past a microsecond"),
        ("yaml", "a: 1\n'a': 1", "line 2, repeats the key a"),
        ("yaml", "1: a\n1.0: b", "repeats"),
        ("yaml", "&a [*a]", "before it is defined"),
        ("yaml", "%YAML 1.1\n---\nno", "another version"),
        ("yaml", "- " * 300 + "x", "nested more than 64"),
        ("yaml", "? " * 50 + "x", "over 1,024"),
        ("yaml", LAUGHS, "that expand"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_cause(kind, text, cause):
    with pytest.raises(BadInput, match=cause):
        form(text, kind)


def test_legacy_encoding_is_named():
    with pytest.raises(BadInput, match="Save it as UTF-8"):
        canonical_form('"café"'.encode("cp1252"), "json", "f")


@given(
    st.from_regex(r"-?(0|[1-9][0-9]{0,24})(\.0{0,8}[0-9]{1,9})?(e-?[0-9]{1,2})?", fullmatch=True)
)
def test_a_number_keeps_its_value_and_has_one_spelling(text):
    written = bytes(number(text))
    assert Decimal(written.decode()) == Decimal(text)
    assert written == bytes(number(f"{Decimal(text):e}")) == bytes(number(f"{Decimal(text):f}"))


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_toml(k)} = {as_toml(v)}" for k, v in value.items()) + "}"
    return f"[{', '.join(map(as_toml, value))}]" if isinstance(value, list) else json.dumps(value)


@given(values)
def test_a_value_has_one_form_in_every_format_and_layout(value):
    text = json.dumps({"v": value})
    wanted = form(text, "json")
    assert json.loads(wanted, parse_float=Decimal) == json.loads(text, parse_float=Decimal)
    assert form(json.dumps({"v": value}, indent=3, sort_keys=True), "json") == wanted
    assert form(f"v = {as_toml(value)}", "toml") == form(text, "yaml") == wanted
    assert form(yaml.safe_dump({"v": value}, default_style='"'), "yaml") == wanted
    assert canonical(read_form(wanted)) == wanted


def outcome(read):
    try:
        return read()
    except BadInput:
        return None


PIECES = [
    *"ab1[]{},\"'\\|>#?&*!%@`é~=:-\n\n ", "0.5", ": ", "- ", "\n  ", ", ", "\\n", "|-", ">+", "|2",
    " #", "---", "...", "\r\n", "<<", "a: ", "k:\n  ", "\t", "\x85", "1e999", "\\ud800", "\0",
]  # fmt: skip


@pytest.mark.parametrize("kind", SAMPLES)
@given(
    st.lists(st.tuples(st.integers(0, 70), st.integers(0, 2), st.sampled_from(PIECES)), max_size=3)
)
def test_damaged_text_is_refused_or_has_a_canonical_form(kind, edits):
    text = SAMPLES[kind]
    for at, cut, piece in edits:
        text = text[:at] + piece + text[at + cut :]
    if found := outcome(lambda: form(text, kind)):
        assert canonical(read_form(found)) == found


def exactly(value):
    """Equal only for the same types and the same decimals, worked out without our code."""
    if isinstance(value, dict):
        return {key: exactly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [exactly(item) for item in value]
    return repr(value) if isinstance(value, bool | str) else Decimal(repr(value))


ALIKE = st.recursive(
    st.sampled_from([0, 0.0, 1, 1.0, True, False, "1", "", "true"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("a1"), inner),
    max_leaves=3,
)


@given(ALIKE | values, ALIKE | values)
def test_digests_and_diffs_differ_exactly_when_the_values_do(one, other):
    forms = [form(json.dumps(value), "json") for value in (one, other)]
    sides = [(digest_form(each, "json"), each) for each in forms]
    is_same = exactly(one) == exactly(other)
    assert (sides[0][0] == sides[1][0]) == is_same
    diff = bounded(differences("f.json", *sides))
    assert diff.is_bounded and bool(diff.changes) != is_same


TABLES = st.lists(st.sampled_from([*b'ab,;\t"\n\r\0\xff']), max_size=14).map(bytes)


@given(st.sampled_from(["f.csv", "f.tsv", "f.txt"]), TABLES, TABLES)
def test_other_bytes_that_differ_always_show_a_difference(path, one, other):
    diff = bounded(differences(path, (digest_of(one), one), (digest_of(other), other)))
    assert diff.is_bounded and bool(diff.changes) == (one != other)


@pytest.mark.parametrize(("kind", "start"), [("json", '{"a": %s}'), ("toml", "a = %s")])
def test_the_depth_of_a_value_has_a_limit_that_is_not_pythons(kind, start):
    def nested(depth):
        texts = r'"\\", "\"[[[{", [], "]]}"'
        text = start % f"[{texts}, {'[' * (depth - 2)}{']' * (depth - 2)}]"
        return canonical_form(text.encode(), kind, "deep")

    assert canonical(read_form(nested(200))) == nested(200)
    with pytest.raises(BadInput, match="nested more than 200"):
        nested(201)


def test_a_table_diff_does_not_follow_the_programs_csv_limit():
    sides = [(f"blake3:{n}", f"id,text\n1,{n}{'x' * (1 << 17)}\n".encode()) for n in (1, 2)]
    usual = csv.field_size_limit(1 << 30)
    try:
        assert [each.where for each in differences("t.csv", *sides)] == ["line 2"]
    finally:
        csv.field_size_limit(usual)
