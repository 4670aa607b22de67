"""The lineage as a drawing: sources on the left, subjects on the right."""

from collections import deque
from collections.abc import Hashable
from itertools import accumulate, chain
from math import inf
from statistics import fmean

from msgspec import Struct

from ...verify.claims.lineage import Edge, step_of
from ...verify.digests import is_folder
from ...verify.events import Artifact, Stream
from ...verify.wording import count
from .markup import Html, escape, join, note
from .presentation import Page

_MOST_NODES, _MOST_SUBJECTS, _MOST_INPUTS = 300, 20, 12
_HEIGHT, _GAP, _ROW, _LANE, _LETTERS = 32, 36, 44, 14, 22


class _Node(Struct, eq=False):
    """A box or, with no `style`, a gap that lets arrows cross a column."""

    label: str = ""
    style: str = ""
    anchor: str | None = None
    feeds: "dict[_Node, bool]" = {}
    """What rests on it, and whether that is only inferred."""
    column: int = 0
    y: float = 0


class _Graph:
    """Grows from the subjects outwards, so that a large trail loses its far end."""

    def __init__(self, page: Page) -> None:
        self.page = page
        self.nodes: dict[Hashable, _Node] = {}
        self.streams = 0
        self._waiting: deque[Stream] = deque()
        for subject in page.shown.subjects[-_MOST_SUBJECTS:]:
            makers = page.find(subject.events)
            node = self._file(subject.artifact, makers) if subject.artifact else None
            if node:
                node.style = "file subject"
            else:
                for maker in makers[:_MOST_INPUTS]:
                    self._stream(maker)
        while self._waiting and len(self.nodes) < _MOST_NODES:
            self._expand(self._waiting.popleft())
        for stream in self._waiting:
            if stream.key in page.edges or self._inputs(stream):
                self._more(self.nodes[stream.key], "earlier work")

    def _stream(self, stream: Stream) -> _Node:
        if stream.key not in self.nodes:
            step = step_of(stream, self.page.evidence)
            style = "step failed" if stream.key in self.page.faults else "step"
            label = stream.name if step else f"{stream.kind} {stream.name}"
            self.nodes[stream.key] = _Node(label, style, self.page.anchors.get(stream.key))
            self._waiting.append(stream)
            self.streams += 1
        return self.nodes[stream.key]

    def _file(self, artifact: Artifact, makers: list[Stream]) -> _Node:
        unique = {maker.key: maker for maker in makers}
        key = (artifact.path, artifact.digest, frozenset(unique))
        if key not in self.nodes:
            label = artifact.path + "/" * is_folder(artifact.digest)
            self.nodes[key] = node = _Node(label, "file" if makers else "file source")
            for maker in list(unique.values())[:_MOST_INPUTS]:
                self._stream(maker).feeds[node] = False
            if len(unique) > _MOST_INPUTS:
                self._more(node, count(len(unique) - _MOST_INPUTS, "more step"))
        return self.nodes[key]

    def _more(self, node: _Node, label: str) -> None:
        self.nodes[node] = _Node(f"… {label}", "more", node.anchor, {node: False})

    def _inputs(self, stream: Stream) -> list[Artifact]:
        step = step_of(stream, self.page.evidence)
        return list(step.inputs) if step else []

    def _expand(self, stream: Stream) -> None:
        node = self.nodes[stream.key]
        through: dict[tuple[str | None, str | None], list[Edge]] = {}
        for edge in self.page.edges.get(stream.key, ()):
            through.setdefault((edge.path, edge.digest), []).append(edge)
        inputs = sorted(self._inputs(stream), key=lambda a: (a.path, a.digest) not in through)
        for item in inputs[:_MOST_INPUTS]:
            edges = through.pop((item.path, item.digest), [])
            inferred = any(edge.known_by == "inferred" for edge in edges)
            self._file(item, [edge.producer for edge in edges]).feeds[node] = inferred
        for item in inputs[_MOST_INPUTS:]:
            through.pop((item.path, item.digest), None)
        direct = [edge for edges in through.values() for edge in edges]
        for edge in direct[:_MOST_INPUTS]:
            self._stream(edge.producer).feeds[node] = edge.known_by == "inferred"
        if rest := len(inputs[_MOST_INPUTS:]) + len(direct[_MOST_INPUTS:]):
            self._more(node, count(rest, "more input"))


def _columns(nodes: list[_Node]) -> list[list[_Node]]:
    """Columns from the right. Each arrow is made to join neighbours, through gaps."""
    above: dict[_Node, list[_Node]] = {node: [] for node in nodes}
    for node in nodes:
        for fed in node.feeds:
            above[fed].append(node)
    unplaced = {node: len(node.feeds) for node in nodes}
    ready = [node for node in nodes if not node.feeds]
    for node in ready:
        for parent in above[node]:
            parent.column = max(parent.column, node.column + 1)
            unplaced[parent] -= 1
            if not unplaced[parent]:
                ready.append(parent)
    columns: list[list[_Node]] = [[] for _ in range(max(node.column for node in nodes) + 1)]
    for node in nodes:
        columns[node.column].append(node)
    for node in nodes:
        while far := {n: how for n, how in node.feeds.items() if n.column < node.column - 1}:
            gap = _Node(feeds=far, column=node.column - 1)
            node.feeds = {n: how for n, how in node.feeds.items() if n not in far}
            node.feeds[gap] = all(far.values())
            columns[gap.column].append(node := gap)
    return columns


def _room(node: _Node) -> int:
    return _ROW if node.style else _LANE


def _place(columns: list[list[_Node]]) -> int:
    """Put each node level with what it feeds, as nearly as room allows. Returns the height."""
    height = max(sum(map(_room, column)) for column in columns)
    start = min(height / 2, 4 * _ROW)  # In a tall drawing, the subjects stay in view.
    for column in columns:
        wanted = {node: fmean([fed.y for fed in node.feeds] or [start]) for node in column}
        column.sort(key=wanted.__getitem__)
        _stack(column, wanted, -inf, inf)
        shift = fmean([node.y - wanted[node] for node in column] or [0])
        _stack(column, {node: node.y - shift for node in column}, 0, height)
    return height


def _stack(column: list[_Node], wanted: dict[_Node, float], top: float, bottom: float) -> None:
    below = sum(map(_room, column))
    for node in column:
        half = _room(node) / 2
        node.y = min(max(wanted[node] - half, top), bottom - below) + half
        top, below = node.y + half, below - 2 * half


def _box(node: _Node, x: int, width: int) -> str:
    label, y = node.label, round(node.y) - _HEIGHT // 2
    if len(label) > _LETTERS:
        label = f"{label[: _LETTERS // 3]}…{label[_LETTERS // 3 + 1 - _LETTERS :]}"
    place = f'x="{x}" y="{y}" width="{width}" height="{_HEIGHT}"'
    # A nested drawing clips its text, however wide the letters are.
    box = (
        f'<g class="{node.style}"><title>{escape(node.label, 300)}</title>'
        f'<rect {place} rx="{4 if node.style.startswith("step") else _HEIGHT // 2}"/>'
        f'<svg {place}><text x="50%" y="20">{escape(label)}</text></svg></g>'
    )
    return f'<a href="#{node.anchor}">{box}</a>' if node.anchor else box


def _drawing(columns: list[list[_Node]]) -> Html:
    height = _place(columns)
    letters = (max((len(node.label) for node in column), default=0) for column in columns)
    widths = [24 + 8 * min(each, _LETTERS) for each in letters]
    lefts = [*accumulate((width + _GAP for width in reversed(widths)), initial=2)][::-1]
    shapes: list[str] = []
    for node in chain(*columns):
        x, width, y = lefts[node.column + 1], widths[node.column], round(node.y)
        for fed, inferred in node.feeds.items():
            end, level, middle = lefts[fed.column + 1], round(fed.y), x + width + _GAP // 2
            style = "edge" + " arrow" * bool(fed.style) + " inferred" * inferred
            curve = f"M{x + width} {y}C{middle} {y} {middle - 6} {level} {end - 8} {level}"
            onwards = 8 if fed.style else 8 + widths[fed.column]
            shapes.append(f'<path class="{style}" d="{curve}h{onwards}"/>')
        if node.style:
            shapes.append(_box(node, x, width))
    return Html(
        f'<div class="graph card" tabindex="0"><svg width="{lefts[0] - _GAP + 2}" '
        f'height="{height}"><marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" '
        'markerWidth="6" markerHeight="6" orient="auto"><path d="M0 0L8 4L0 8z"/></marker>'
        f"{''.join(shapes)}</svg></div>"
    )


def lineage(page: Page) -> Html:
    graph = _Graph(page)
    if not graph.nodes:
        return Html()
    legend = "Boxes are steps: choose one for its details. A dashed arrow was matched by digest."
    if graph.streams < len(page.trail.streams) or len(page.shown.subjects) > _MOST_SUBJECTS:
        legend += (
            f" This shows the {graph.streams:,} of {len(page.trail.streams):,} nearest to the"
            " subjects; stepseal why draws them all."
        )
    return join(_drawing(_columns(list(graph.nodes.values()))), note(legend))
