"""The one YAML reader: what it makes of 1.2, what it refuses, and damaged input."""

import json
import math

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from stepseal.verify.errors import BadInput
from stepseal.verify.meaning import canonical_form, read_form
from stepseal.verify.yamlfiles import DEEPEST, LONGEST, parse_yaml, read_tree


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("on: no\n1: 2001-01-01", {"on": "no", "1": "2001-01-01"}),
        ("[~, 010, 0o10, 0x1F, 1_0, 1e3, -.inf]", [None, 10, 8, 31, "1_0", 1e3, -math.inf]),
        ("[True, '1', !!str 1, ! 1, !!int '1', !!float 1]", [True, "1", "1", "1", 1, 1.0]),
        ("a: x\u2028y # z\x85b: 1", {"a": "x\u2028y"}),
        ("a: 'x\x85  y'\nb: |\n  p\u2029q\n", {"a": "x\x85  y", "b": "p\u2029q\n"}),
        ('{"a":1, b:c: [d?e, "?f"]}', {"a": 1, "b:c": ["d?e", "?f"]}),
        ("run: echo ::add-mask::x ?y *z:w", {"run": "echo ::add-mask::x ?y *z:w"}),
        ("\ufeff%YAML 1.2\r\n---\r\na: ?b\r\n", {"a": "?b"}),
        ("- &a {k: 1, m: 1}\n- {k: 2, <<: [*a, {m: 3, n: 3}]}", [{"k": 1, "m": 1}, {"k": 2, "m": 1, "n": 3}]),
        ('{"a":1, <<: [], b: [{c: d}]}', {"a": 1, "b": [{"c": "d"}]}),
        ("'<<': 1", {"<<": 1}),
        ("# nothing", None),
    ],
)  # fmt: skip
def test_values_are_those_of_yaml_1_2(text, value):
    assert parse_yaml(text, "f") == value


def chain(levels, width):
    rows = (f"- &a{n + 1} [{', '.join([f'*a{n}'] * width)}]\n" for n in range(levels))
    return "- &a0 x\n" + "".join(rows)


REFUSED = {
    "a: 1\n'a': 2": "line 2, repeats the key a",
    "a: [": "is not valid YAML",
    "&a [*a]": "before it is defined",
    "%YAML 1.1\n---\nno": "another version",
    "[?a]": "read differently",
    "[?]": "read differently",
    "[&x :a]": "read differently",
    "a: &x:y z": "read differently",
    "a: &x 1\n*x: 2": "read differently",
    "--- |\n# text in 1.2, a comment in 1.1\n": "indent differently",
    "--- |1\n  a\n": "indent differently",
    "a:\n\ufeffb: 1": "line 2, starts with a stray byte order mark",
    'a: "\\U0010FFFB\x85"': "beside a Unicode line separator",
    "[" * 1_000_000: "nest",
    "[" * (DEEPEST + 1) + "]" * (DEEPEST + 1): f"nested more than {DEEPEST}",
    chain(DEEPEST, 1): f"nested more than {DEEPEST}",
    chain(12, 9): "that expand past 16 MiB",
    "%TAG !t! " + "x" * 100_000 + "\n---\n" + "- !t!a b\n" * 200: "expand past 16 MiB",
    "#" * (LONGEST + 1): "over 16 MiB",
}


@pytest.mark.parametrize("text", REFUSED, ids=lambda text: ascii(text[:20]))
def test_values_and_digests_refuse_alike(text):
    with pytest.raises(BadInput, match=REFUSED[text]):
        parse_yaml(text, "f")
    with pytest.raises(BadInput, match=REFUSED[text]):
        canonical_form(text.encode(), "yaml", "f")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: !Ref b", "the tag !Ref"),
        ("a: !!int b", "the tag"),
        ("[a]: b", "key that is not text"),
        ("<<: 1", "not a mapping"),
        ("--- 1\n--- 2", "second YAML document"),
        ("9" * 5000, "over 1,000 digits"),
    ],
    ids=lambda text: text[:12],
)
def test_what_plain_values_cannot_hold_is_refused(text, cause):
    with pytest.raises(BadInput, match=cause):
        parse_yaml(text, "f")


def test_the_limits_themselves_are_allowed():
    assert parse_yaml("[" * DEEPEST + "]" * DEEPEST, "f")
    assert len(parse_yaml(chain(DEEPEST - 1, 1), "f")) == DEEPEST


def test_a_scalar_knows_its_line_and_place():
    text = "é😀: '\u2028'\r\nuses: &x a/b@v1 # é\r\nsame: *x\r\n"
    node = read_tree(text, "f").pairs()[2][1].target
    assert (node.line, text[node.start : node.end]) == (2, "&x a/b@v1")


PIECES = [
    *"ab1[]{},\"'\\|>#?&*!%@`é~=:-\n\n \t\x85\ufeff\0", "0.5", ": ", "- ", "? ", "\n  ", ", ", "|2",
    " #", "---", "...", "\r\n", "<<: ", "a: ", "&x ", "*x", "!!int ", "!!float ", "1e999", "\\ud800",
]  # fmt: skip


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_read_or_refused(text):
    for read in (parse_yaml, lambda t, name: read_form(canonical_form(t.encode(), "yaml", name))):
        try:
            read(text, "f")
        except BadInput as error:
            assert error.message.startswith("f")


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.text("ab :#?-\n'\"é", max_size=8),
        lambda inner: (
            st.lists(inner, max_size=3)
            | st.dictionaries(st.text("ab :", min_size=1, max_size=4), inner, max_size=3)
        ),
        max_leaves=10,
    ),
    st.booleans(),
)
def test_values_and_digests_agree_with_what_was_written(value, flow):
    text = yaml.safe_dump([value, value], default_flow_style=flow)
    assert parse_yaml(text, "f") == [value, value]
    as_json = json.dumps([value, value]).encode()
    assert canonical_form(text.encode(), "yaml", "f") == canonical_form(as_json, "json", "f")
    assert parse_yaml(json.dumps(value), "f") == value
