"""The one YAML reader: version 1.2 and its core schema, in which `on` and `no` are text.

It builds on libyaml's events. libyaml's own tree builder recurses in C, so that a deeply nested
file would crash the verifier, and a parser in Python is thirty times slower. libyaml knows the
syntax of 1.1: what the two versions read differently is put right here, or else refused.
"""

import re
from collections.abc import Sequence
from typing import Any, Literal, cast

import yaml
from msgspec import Struct

from .errors import BadInput

DEEPEST = 64
LONGEST = 16 << 20
"""In characters. Both limits hold with every alias written out."""
CORE = "tag:yaml.org,2002:"

_SCALAR = re.compile(
    r"(?P<null>null|Null|NULL|~|)|(?P<bool>true|True|TRUE|false|False|FALSE)"
    r"|(?P<int>[-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|(?P<float>[-+]?(?:(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?|\.(?:inf|Inf|INF))"
    r"|\.(?:nan|NaN|NAN))"
).fullmatch
_OLD_BREAKS = "\x85\u2028\u2029"
_SUSPECT = re.compile(r"[?:&*](?<![\w/.].)(?:(?<=[?:])\S|[-\w]+[?:%@`])")
# What may follow a token, besides white space, for 1.2 to end it there too.
_ENDS: dict[object, str] = {
    yaml.AnchorToken: ",]}", yaml.AliasToken: ",]}", yaml.ValueToken: ",]}", yaml.KeyToken: "",
}  # fmt: skip


class Node(Struct, gc=False):
    """A mapping's children are its keys and values in turn. An alias's one child is its target."""

    kind: Literal["plain", "text", "mapping", "list", "alias"]
    line: int
    text: str = ""
    children: "Sequence[Node]" = ()
    tag: str | None = None
    start: int = 0
    end: int = 0
    """`start` and `end` are a scalar's place in the file, in characters."""

    @property
    def target(self) -> "Node":
        return self.children[0] if self.kind == "alias" else self

    def pairs(self) -> "list[tuple[Node, Node]]":
        if self.kind != "mapping":
            return []
        return list(zip(self.children[::2], self.children[1::2], strict=True))

    def core_type(self) -> str:
        """What it is under the core schema. A tag that does not fit is left to the caller."""
        if self.kind == "plain":
            return (match.lastgroup if (match := _SCALAR(self.text)) else None) or "str"
        if self.kind != "text":
            return "seq" if self.kind == "list" else "map"
        if self.tag and (match := _SCALAR(self.text)):
            if self.tag == f"{CORE}{match.lastgroup}":
                return str(match.lastgroup)
            if self.tag == f"{CORE}float" and self.text.lstrip("+-").isdigit():
                return "float"
        return "str"


def fault(name: str, line: int | None, cause: str) -> BadInput:
    return BadInput("bad-file", f"{name}, line {line}, {cause}" if line else f"{name} {cause}")


def read_documents(text: str, name: str) -> Sequence[Node]:
    """Raises `BadInput`, as all here do."""
    if len(text) > LONGEST:
        raise fault(name, None, f"is over {LONGEST >> 20} MiB, the limit for YAML")
    text, hidden = _hide_old_breaks(text.removeprefix("\ufeff"), name)
    if "\ufeff" in text and (stray := re.search(r"(?:\A|[\r\n])\ufeff", text)):
        line = text.count("\n", 0, stray.end()) + 1
        raise fault(name, line, "starts with a stray byte order mark. Delete it")
    try:
        documents = _compose(text, name, hidden)
        if _SUSPECT.search(text):
            _refuse_ambiguity(text, name)
    except (yaml.YAMLError, UnicodeError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or getattr(error, "reason", error)
        raise fault(name, mark and mark.line + 1, f"is not valid YAML: {cause}") from None
    return documents


def read_tree(text: str, name: str) -> Node | None:
    """The one document in `text`; None if there is none."""
    documents = read_documents(text, name)
    if len(documents) > 1:
        raise fault(name, documents[1].line, "starts a second YAML document")
    return documents[0] if documents else None


def parse_yaml(text: str, name: str) -> Any:
    """The one document in `text`, as plain values. Keys are text, and `<<` merges."""
    shared: dict[int, Any] = {}

    def value_of(node: Node) -> Any:
        if node.kind == "plain" and not _SCALAR(node.text):
            return node.text
        if node.kind == "alias":
            if id(node.target) not in shared:
                shared[id(node.target)] = value_of(node.target)
            return shared[id(node.target)]
        kind = node.core_type()
        if node.tag and node.tag != CORE + kind:
            raise fault(name, node.line, f"has the tag {node.tag}, which has no meaning here")
        if kind == "str":
            return node.text
        if kind == "seq":
            return [value_of(child) for child in node.children]
        return mapping_of(node) if kind == "map" else _scalar(node, kind, name)

    def mapping_of(node: Node) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merge = None
        for written, value in node.pairs():
            key = written if written.kind == "plain" else written.target
            if key.kind not in ("plain", "text"):
                raise fault(name, written.line, "has a key that is not text")
            if key.text in own:
                raise fault(name, written.line, f"repeats the key {key.text[:80]}")
            own[key.text] = value_of(value)
            if key.text == "<<" and key.kind == "plain":
                merge = value
        if merge is not None:
            sources: Any = own.pop("<<")
            for source in sources if merge.target.kind == "list" else [sources]:
                if not isinstance(source, dict):
                    raise fault(name, merge.line, "merges something that is not a mapping")
                fields = cast("dict[str, Any]", source)
                own |= {key: value for key, value in fields.items() if key not in own}
        return own

    root = read_tree(text, name)
    return None if root is None else value_of(root)


def _scalar(node: Node, kind: str, name: str) -> float | None:
    text = node.text
    if kind == "float":
        return float(text.replace(".", "") if text[-1].isalpha() else text)
    if kind != "int":
        return None if kind == "null" else text[0] in "tT"
    if len(text) > 1000:
        raise fault(name, node.line, "has an integer of over 1,000 digits")
    return int(text, 0 if text[:2] in ("0o", "0x") else 10)


def _hide_old_breaks(text: str, name: str) -> tuple[str, dict[int, str]]:
    """Swap what only 1.1 takes for a line break for characters that the text cannot yield."""
    if text.isascii() or not any(each in text for each in _OLD_BREAKS):
        return text, {}
    stand_ins = "\U0010fffb\U0010fffc\U0010fffd"
    if re.search(rf"[{stand_ins}]|\\U0010(?i:fff[b-d])", text):
        raise fault(name, None, "has U+10FFFB to U+10FFFD beside a Unicode line separator")
    hidden = dict(zip(map(ord, stand_ins), _OLD_BREAKS, strict=True))
    return text.translate(str.maketrans(_OLD_BREAKS, stand_ins)), hidden


def _compose(text: str, name: str, hidden: dict[int, str]) -> Sequence[Node]:
    parser: Any = yaml.CBaseLoader(text)
    documents = siblings = list[Node]()
    # Each open node's siblings and anchor, and the size and the deepest level before it.
    opened: list[tuple[list[Node], str | None, int, int]] = []
    # A finished node with its size and height. An open one is None, so no tree holds itself.
    anchors: dict[str, tuple[Node, int, int] | None] = {}
    added = deepest = 0
    while (event := parser.get_event()) is not None:
        kind: object = event.__class__
        mark = event.start_mark
        if kind is yaml.ScalarEvent:
            tag, value = event.tag, event.value.translate(hidden) if hidden else event.value
            style = "text" if tag or event.style else "plain"
            end = event.end_mark.index
            node = Node(style, mark.line + 1, value, (), tag, mark.index, end)
            siblings.append(node)
            if tag:
                node.tag, added = None if tag == "!" else tag, added + len(tag)
            if event.anchor:
                anchors[event.anchor] = node, end - mark.index + len(tag or ""), 0
            if not opened and event.style in ("|", ">"):
                _refuse_bare_block(text, node, name)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            shape = "mapping" if kind is yaml.MappingStartEvent else "list"
            tag, children = event.tag, list[Node]()
            siblings.append(Node(shape, mark.line + 1, "", children, None if tag == "!" else tag))
            opened.append((siblings, event.anchor, mark.index + added, deepest))
            siblings, deepest, added = children, len(opened), added + len(tag or "")
            if event.anchor:
                anchors[event.anchor] = None
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            siblings, anchor, before, outer = opened.pop()
            if anchor and anchors[anchor] is None:
                size = event.end_mark.index + added - before
                anchors[anchor] = siblings[-1], size, deepest - len(opened)
            deepest = max(deepest, outer)
        elif kind is yaml.AliasEvent:
            if (found := anchors.get(event.anchor)) is None:
                raise fault(name, mark.line + 1, f"uses *{event.anchor} before it is defined")
            siblings.append(Node("alias", mark.line + 1, "", (found[0],)))
            added, deepest = added + found[1], max(deepest, len(opened) + found[2])
        elif kind is yaml.DocumentStartEvent:
            if event.version not in (None, (1, 2)):
                raise fault(name, mark.line + 1, "asks for another version of YAML than 1.2")
            anchors = {}
        if deepest > DEEPEST:
            raise fault(name, mark.line + 1, f"is nested more than {DEEPEST} deep")
        if added and added + len(text) > LONGEST:
            raise fault(name, mark.line + 1, "has aliases or tags that expand past 16 MiB")
    return documents


def _refuse_bare_block(text: str, node: Node, name: str) -> None:
    """In 1.2 a document that is one block of text is indented by one space less than in 1.1."""
    header = re.compile(r"(?<!\S)[|>][-+]?[1-9]").search(text, node.start, node.end)
    if header or (not node.text.strip("\n") and text.startswith("#", node.end)):
        raise fault(name, node.line, "is a block that YAML 1.1 and 1.2 indent differently")


def _refuse_ambiguity(text: str, name: str) -> None:
    """libyaml ends a name, or sees an indicator, at some characters that are plain text in 1.2."""
    scanner: Any = yaml.CBaseLoader(text)
    after_json = False
    while (token := scanner.get_token()) is not None:
        kind: object = token.__class__
        start, end = token.start_mark.index, token.end_mark.index
        ends = None if after_json and kind is yaml.ValueToken else _ENDS.get(kind)
        if ends is not None and end > start and text[end : end + 1] not in " \t\r\n" + ends:
            cause = f"has `{text[start : end + 1]}`, which YAML 1.1 and 1.2 read differently"
            raise fault(name, token.start_mark.line + 1, f"{cause}. Add quotes or a space")
        after_json = not token.plain if kind is yaml.ScalarToken else token.id in ("]", "}")
