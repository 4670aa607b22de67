"""The regions of a workflow: each top-level key, each job and each step."""

from bisect import bisect_right
from contextlib import suppress

from ...errors import BadInput
from ...yamlfiles import Node, read_tree


def lines_of(text: str) -> list[str]:
    """Lines as an editor and a scanner count them."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return lines if lines[-1] else lines[:-1]


class Regions:
    """A region is known by the node that opens it. Each start holds until the next."""

    def __init__(self, text: str) -> None:
        self._length = len(lines_of(text))
        self._starts, self._owners = [0], [0]
        root = None
        with suppress(BadInput):
            root = read_tree(text, "")
        self._is_mapping = root is not None and root.kind == "mapping"
        for key, value in root.pairs() if root else ():
            self._mark(key, key)
            if key.text == "runs":
                self._mark_steps(value, key)
            for job, body in value.pairs() if key.text == "jobs" else ():
                self._mark(job, job)
                self._mark_steps(body, job)

    def _mark(self, start: Node, owner: Node) -> None:
        self._starts.append(start.line)
        self._owners.append(id(owner))

    def _mark_steps(self, body: Node, owner: Node) -> None:
        for key, value in body.pairs():
            self._mark(key, owner)
            for step in value.children if key.text == "steps" and value.kind == "list" else ():
                self._mark(step, step)

    def together(self, one: int, other: int) -> bool:
        if max(one, other) > self._length:
            return False
        return self._owner(one) == self._owner(other) if self._is_mapping else one == other

    def _owner(self, line: int) -> int:
        return self._owners[bisect_right(self._starts, line) - 1]
