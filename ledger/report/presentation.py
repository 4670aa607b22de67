"""What a report is about, and what its parts share while it is drawn."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from ...verify.bundle import Bundle
from ...verify.claims.exports import Omission, Subject
from ...verify.claims.lineage import Edge, Key, step_of, trace
from ...verify.claims.steps import Step
from ...verify.derivation import check_foundations, check_subjects
from ...verify.digests import short
from ...verify.errors import Problem
from ...verify.events import Ref, Stream
from ..export.shipment import Shipment
from ..formats.flow import faults_of
from ..secrets import Redactor
from .markup import Html, element, escape, join, more

MOST_STEPS = 1000
MOST_RECORDS = 200
FAULTY = "does not verify"
_MOST_READ = 128 << 20


class Presentation(Struct):
    """All that a report may show. `size` gives the size of content that can be read, or None."""

    evidence: Shipment | Bundle
    subjects: Sequence[Subject]
    omitted: Sequence[Omission]
    signers: Sequence[str]
    size: Callable[[str], int | None]
    bundled: bool = True
    """Whether there is a bundle for the reader to verify."""
    narrowed: bool = False
    """Whether to leave out what is not behind the subjects."""


class Page:
    def __init__(self, shown: Presentation) -> None:
        self.shown, self.evidence = shown, (evidence := shown.evidence)
        roots = [ref for subject in shown.subjects for ref in subject.events]
        is_shipment = isinstance(evidence, Shipment)
        self.trail = evidence.selection.trail if is_shipment else trace(evidence, roots)
        self.named = {stream.key for stream in self.find(roots)}
        """The streams that are subjects, or that wrote one."""
        self.edges: dict[Key, list[Edge]] = {}
        for edge in self.trail.edges:
            self.edges.setdefault(edge.consumer.key, []).append(edge)
        behind = {stream.key for stream in self.trail.streams}
        self.steps: list[Step] = []
        self.records: list[Stream] = []
        for stream in evidence.streams():
            if not shown.narrowed or stream.key in behind or stream.kind == "waiver":
                if step := step_of(stream, evidence):
                    self.steps.append(step)
                else:
                    self.records.append(stream)
        self.records.sort(key=lambda stream: stream.key not in self.named)
        self.problems: list[Problem] = []
        """What `verify` would say against a received bundle as a whole."""
        self.faults = self._judge([*self.records, *(step.stream for step in self.steps)], behind)
        """Why a stream did not pass. A stream's own word for its result is not taken."""
        # The sort is stable, so among equals the latest steps are kept.
        ranked = sorted(
            self.steps,
            key=lambda s: [s.stream.key in keys for keys in (self.faults, self.named, behind)],
        )
        kept = {step.stream.key for step in ranked[-MOST_STEPS:]}
        self.listed = [step for step in self.steps if step.stream.key in kept]
        streams = [*(step.stream for step in self.listed), *self.records[:MOST_RECORDS]]
        self.anchors = {stream.key: f"s{number}" for number, stream in enumerate(streams)}
        self._redactor = Redactor()
        if is_shipment:
            self._redactor.learn_folder(evidence.workspace.project.root)
        self._unread = _MOST_READ

    def _judge(self, streams: list[Stream], behind: set[Key]) -> dict[Key, list[str]]:
        if isinstance(bundle := self.evidence, Bundle):
            if unfounded := list(check_foundations(bundle, bundle.subjects)):
                self.problems = unfounded
                return {stream.key: ["it cannot be judged"] for stream in streams}
            self.problems = list(check_subjects(bundle))
        # A session that is still open says nothing about results that do not rest on it.
        judged = (s for s in streams if s.closed or s.kind == "step" or s.key in behind)
        return {s.key: list(found) for s in judged if (found := faults_of(s, self.evidence))}

    def link(self, stream: Stream) -> Html:
        label = join(escape(stream.name, 100), " ", element("small", stream.id[:8]))
        anchor = self.anchors.get(stream.key)
        return element("a", label, href=f"#{anchor}") if anchor else label

    def links(self, streams: Iterable[Stream], most: int = 3) -> Html:
        unique = list({stream.key: stream for stream in streams}.values())
        rest = f" and {len(unique) - most:,} more" if unique[most:] else ""
        return Html(", ".join(map(self.link, unique[:most])) + rest)

    def find(self, refs: Iterable[Ref]) -> list[Stream]:
        return [found[0] for ref in refs if (found := self.evidence.find(ref))]

    def start_of(self, digest: str, length: int) -> bytes | None:
        """The first bytes of shipped content, unless they hold a credential."""
        if self.shown.size(digest) is None or self._unread <= 0:
            return None
        data = b""
        for chunk in self.evidence.chunks(digest):
            self._unread -= len(chunk)
            if len(data := data + chunk) > length:
                break
        return self._screened(data, length)

    def end_of(self, digest: str, length: int) -> bytes | None:
        """As `start_of`, for the last bytes."""
        if (size := self.shown.size(digest)) is None or size > self._unread:
            return None
        self._unread -= size
        data = b"".join(deque(self.evidence.chunks(digest), 2))[-length - 4096 :]
        return self._screened(data, len(data)) and data[-length:]

    def _screened(self, data: bytes, length: int) -> bytes | None:
        # Look past the cut, or half of a credential could be shown.
        data = data[: length + 4096]
        return None if self._redactor.find(data, shapes=b"\0" not in data[:8192]) else data[:length]


def digest_tag(digest: str | None) -> Html:
    return element("code", short(digest), title=digest) if digest else Html()


def within(budget: int, parts: Iterable[Html], total: int, noun: str) -> Html:
    """Parts until they fill `budget` characters, and a count of the rest of `total`."""
    shown: list[Html] = []
    for part in parts:
        shown.append(part)
        if (budget := budget - len(part)) <= 0:
            break
    return join(*shown, more(total - len(shown), noun))


def panel(page: Page, stream: Stream, tag: Html, body: Html, *, is_open: bool) -> Html:
    """A stream that folds away. Its anchor is inside, so that following a link unfolds it."""
    when = f"{stream.id[:8]} · {stream.events[0].time[:19].replace('T', ' ')} UTC"
    summary = element(
        "summary", element("b", escape(stream.name, 200)), tag, element("small", when)
    )
    inside = element("div", body, id=page.anchors[stream.key])
    return element("details", summary, inside, class_="panel", **({"open": ""} if is_open else {}))
