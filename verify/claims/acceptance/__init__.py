"""A run of the acceptance pack. Its passes and metrics are derived from what its probes saw."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from ... import values
from ...digests import FileDigest, Hex64, Size
from ...errors import Malformed, Problem
from ...events import Body, Stream
from ...evidence import Evidence
from ..documents import required, same
from .pack import Pack, parse_pack
from .results import Label, Sighting, figures, label, probe_result, summary


class AcceptanceStarted(Body):
    TYPE = "acceptance.started"

    name: str
    pack: FileDigest
    pack_version: str
    manifest_digest: Hex64
    platform: dict[str, str]

    def attachments(self) -> Iterable[tuple[str, str]]:
        return [("pack", self.pack)]


class Probed(Body):
    TYPE = "acceptance.probe"

    id: str
    sighting: FileDigest
    label: Label
    duration_ms: Size

    def attachments(self) -> Iterable[tuple[str, str]]:
        return [(f"sighting-{self.sighting[-8:]}", self.sighting)]


class AcceptanceFinished(Body):
    TYPE = "acceptance.finished"
    CLOSES = True

    passed: bool
    summary: dict[str, int]
    metrics: dict[str, dict[str, Any]]


class Derived(Struct):
    pack: Pack
    manifest_digest: str
    results: list[dict[str, Any]]
    finished: AcceptanceFinished


def derive(stream: Stream, evidence: Evidence) -> Derived:
    """Raises `BadInput` if the stream is no run of its pack, or an input is absent."""
    started, probed = stream.events[0].body, stream.all(Probed)
    others = len(stream.events) - len(probed) - len(stream.all(AcceptanceFinished))
    if not isinstance(started, AcceptanceStarted) or others != 1:
        raise Malformed("an acceptance run starts once, and holds only its own events")
    pack, digest = parse_pack(required(evidence, started.pack, "the pack"), "the pack")
    ids = [probe.id for probe in pack.probes]
    if [each.id for each in probed] != (ids if stream.closed else ids[: len(probed)]):
        raise Malformed("its probes are not those of its pack, each once and in order")
    seen = [
        values.decode(required(evidence, each.sighting, f"what {each.id} saw"), Sighting)
        for each in probed
    ]
    timings = [each.duration_ms for each in probed]
    results = list(map(probe_result, pack.probes, seen, timings))
    passed = len(results) == len(ids) and all(result["pass"] for result in results)
    metrics = figures(timings[: len(pack.field_paths)], seen)
    return Derived(pack, digest, results, AcceptanceFinished(passed, summary(results), metrics))


def judge(stream: Stream, evidence: Evidence) -> Iterator[Problem]:
    derived, started = derive(stream, evidence), stream.all(AcceptanceStarted)[0]
    pinned = derived.pack.pack_version, derived.manifest_digest
    if (started.pack_version, started.manifest_digest) != pinned:
        yield Problem("C7", "false-pack", stream.label, "it names another pack than the one it ran")
    for stated, result in zip(stream.all(Probed), derived.results, strict=True):
        where = f"{stream.label}, probe {stated.id}"
        if stated.label != label(result):
            message = f"it is stated as {stated.label}, but what it saw gives {label(result)}"
            yield Problem("C7", "false-probe", where, message)
        if not result["pass"]:
            yield Problem("O3", "probe-failed", where, f"it observed {result['observed']!r:.400}")
    if (end := stream.last(AcceptanceFinished)) is not None:
        for field in AcceptanceFinished.__struct_fields__:
            if not same(getattr(end, field), getattr(derived.finished, field)):
                message = f"its `{field}` does not follow from what its probes saw"
                yield Problem("C7", "false-summary", stream.label, message)
