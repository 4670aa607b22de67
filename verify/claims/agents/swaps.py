"""Unaligned mode's action swaps, which touch `uses:` values and nothing else."""

import re
from collections.abc import Mapping, Sequence

from ...errors import BadInput
from ...yamlfiles import Node, read_tree
from .declared import FILE_BYTES, action_of, is_workflow_file, workflow_text

_PLACES = (
    ("jobs", "*", "uses"),
    ("jobs", "*", "steps", "*", "uses"),
    ("runs", "steps", "*", "uses"),
)


def is_swapped_in(path: str) -> bool:
    return is_workflow_file(path) or re.search(r"(?:\A|/)action\.ya?ml\Z", path) is not None


def _children(node: Node, key: str) -> Sequence[Node]:
    if node.kind == "list":
        return node.children if key == "*" else []
    return [value for name, value in node.pairs() if key in ("*", name.target.text)]


def swapped(data: bytes, path: str, swaps: Mapping[str, str]) -> bytes:
    """A key with `@` matches that reference exactly; one without, any version of that action."""
    text = workflow_text(data, path)
    root = read_tree(text, path)
    edits: dict[tuple[int, int], tuple[str, str]] = {}
    for place in _PLACES:
        nodes = [root] if root else []
        for key in place:
            nodes = [child.target for node in nodes for child in _children(node, key)]
        for node in nodes:
            if new := swaps.get(old := node.text.strip()) or swaps.get(action_of(old)):
                edits[node.start, node.end] = old, new
    if sum(len(new) for _, new in edits.values()) > FILE_BYTES:
        raise BadInput("limit", f"the swaps would take {path} over the limit for a workflow")
    parts, at = list[str](), 0
    for (start, end), (old, new) in sorted(edits.items()):
        if (found := text.rfind(old, start, end)) < 0:
            raise BadInput("bad-file", f"{path} spells {old} with escapes, so it cannot be swapped")
        parts += text[at:found], new
        at = found + len(old)
    return "".join([*parts, text[at:]]).encode() if edits else data
