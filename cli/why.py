"""`why`: a result's ancestry as a tree, or as a graph in Mermaid or DOT."""

from collections.abc import Iterator, Sequence

import click

from ..ledger import queries
from ..ledger.status import subject_now
from ..verify.claims.exports import Subject
from ..verify.claims.lineage import Edge, Key, Trail, sources, step_of, trace
from ..verify.claims.steps import Output
from ..verify.digests import short
from ..verify.events import Stream
from ..verify.evidence import Evidence
from ..verify.names import printable
from ..verify.verdict import incomplete_steps
from . import console
from .common import PATH, command, open_project
from .evidence import split_bundle
from .trail import trail_end_lines

_DEEPEST_INDENT = 120


@command("why", "stepseal why fig.svg\nstepseal why fig.zip --format mermaid")
@click.argument("arguments", nargs=-1, required=True, metavar="[BUNDLE] PATH", type=PATH)
@click.option(
    "--format",
    "kind",
    type=click.Choice(["tree", "mermaid", "dot"]),
    default="tree",
    show_default=True,
    help="How to draw it.",
)
def why_command(arguments: tuple[str, ...], kind: str) -> None:
    """Show the steps and sources that PATH came from: in a bundle, by default, its subjects."""
    bundle, rest = split_bundle(arguments, 1)
    evidence: Evidence
    if bundle:
        evidence, subjects = (
            bundle,
            [queries.subject_in_bundle(bundle, path) for path in rest] or bundle.subjects,
        )
    else:
        project = open_project()
        evidence, subjects = project.ledger, [subject_now(project, rest[0])]
    trail = trace(evidence, [ref for subject in subjects for ref in subject.events])
    if console.wants_json():
        edges = [
            {
                "producer": e.producer.id,
                "consumer": e.consumer.id,
                "path": e.path,
                "known_by": e.known_by,
            }
            for e in trail.edges
        ]
        console.emit({
            "subjects": subjects, "edges": edges,
            "steps": list(map(queries.describe_step, trail.steps)),
            "sources": sources(trail, evidence), "incomplete": incomplete_steps(trail),
        })  # fmt: skip
        return
    graph = _Graph(evidence, trail, subjects)
    if kind == "tree":
        console.say(*graph.tree(), *trail_end_lines((), incomplete_steps(trail)))
    else:
        console.say(*(graph.mermaid() if kind == "mermaid" else graph.dot()))


Node = Key | tuple[str, str | None, str]
"""A stream, or a version of a path as one consumer saw it."""


def _remark(output: Output) -> str:
    if output.untouched and output.untouched == output.digest:
        return "found it there"
    return "wrote it, maybe not alone" if output.uncertain else ""


class _Graph:
    def __init__(self, evidence: Evidence, trail: Trail, subjects: Sequence[Subject]) -> None:
        self.labels: dict[Node, str] = {}
        self.above: dict[Node, dict[Node, str]] = {}
        """What each node rests on, and how that is known."""
        self.roots: list[Node] = []
        self._remarks = {
            (step.stream.key, output.path): remark
            for step in trail.steps
            for output in step.outputs
            if step.started.kind != "source" and (remark := _remark(output))
        }
        edges: dict[Key, list[Edge]] = {}
        for edge in trail.edges:
            edges.setdefault(edge.consumer.key, []).append(edge)
        for stream in trail.streams:
            self._add_stream(evidence, stream, edges.get(stream.key, []))
        for subject in subjects:
            makers = [found[0].key for ref in subject.events if (found := evidence.find(ref))]
            if subject.artifact:
                self.roots.append(node := self._file(subject.name, subject.artifact.digest, makers))
                if subject.inferred:
                    self.above[node] = dict.fromkeys(makers, "inferred")
            else:
                self.roots += makers

    def _file(self, path: str, digest: str | None, makers: list[Key]) -> Node:
        node = (path, digest, "".join(sorted(key[1] for key in makers)))
        self.labels[node] = f"{path} ({short(digest)}{'' if makers else ', source'})"
        self.above[node] = {key: self._remarks.get((key, path), "") for key in makers}
        return node

    def _add_stream(self, evidence: Evidence, stream: Stream, edges: list[Edge]) -> None:
        step = step_of(stream, evidence)
        by_hand = (
            {"source": ", added as a source", "manual": ", by hand"}.get(step.started.kind, "")
            if step
            else ""
        )
        state = f", {step.status}" if step and step.status != "succeeded" else ""
        self.labels[stream.key] = f"{stream.kind} {stream.name} ({stream.id[:8]}{by_hand}{state})"
        above: dict[Node, str] = {edge.producer.key: "" for edge in edges if edge.path is None}
        self.above[stream.key] = above
        through: dict[tuple[str | None, str | None], list[Edge]] = {}
        for edge in edges:
            through.setdefault((edge.path, edge.digest), []).append(edge)
        for item in (
            [*step.inputs, *(o for o in step.outputs if (o.path, o.digest) in through)]
            if step
            else ()
        ):
            found = through.get((item.path, item.digest), [])
            node = self._file(item.path, item.digest, [edge.producer.key for edge in found])
            above.setdefault(node, found[-1].known_by if found else item.known_by)

    def tree(self) -> Iterator[str]:
        shown: set[Node] = set()
        stack = [(root, "", "", "") for root in reversed(self.roots)]
        while stack:
            node, known_by, lead, indent = stack.pop()
            if self.labels[node].startswith(("env ", "kernel ")) and len(node) == 2:
                self.above[node] = {}  # Its earlier generations are no part of the result.
            again = node in shown and bool(self.above[node])
            yield (
                lead
                + self.labels[node]
                + (f" [{known_by}]" if known_by else "")
                + (", as above" if again else "")
            )
            shown.add(node)
            indent = indent[-_DEEPEST_INDENT:]
            for at, (parent, how) in enumerate([] if again else reversed(self.above[node].items())):
                stack.append(
                    (
                        parent,
                        how,
                        indent + ("├─ " if at else "└─ "),
                        indent + ("│  " if at else "   "),
                    )
                )

    def _numbered(self) -> tuple[dict[Node, int], list[tuple[int, int, str]]]:
        numbers = {node: number for number, node in enumerate(self.labels)}
        return numbers, [
            (numbers[p], numbers[n], how)
            for n, above in self.above.items()
            for p, how in above.items()
        ]

    def mermaid(self) -> Iterator[str]:
        numbers, arrows = self._numbered()
        yield "flowchart LR"
        for node, number in numbers.items():
            text = "".join(
                c if c.isalnum() or c in " .,/()-" else f"#{ord(c)};" for c in self.labels[node]
            )
            yield f'  n{number}["{text}"]' if len(node) == 2 else f'  n{number}(["{text}"])'
        yield from (
            f"  n{start} {'-.->' if how == 'inferred' else '-->'} n{end}"
            for start, end, how in arrows
        )

    def dot(self) -> Iterator[str]:
        numbers, arrows = self._numbered()
        yield "digraph lineage {"
        yield "  rankdir=LR;"
        for node, number in numbers.items():
            text = (
                printable(self.labels[node])
                .replace("\\", "\\\\")
                .replace('"', '\\"')
                .replace("&", "&amp;")
            )
            yield f'  n{number} [label="{text}", shape={"box" if len(node) == 2 else "ellipse"}];'
        yield from (
            f"  n{start} -> n{end}{' [style=dashed]' if how == 'inferred' else ''};"
            for start, end, how in arrows
        )
        yield "}"
