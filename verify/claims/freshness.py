"""Whether a result still follows from the files as they are now, and waivers that say it does."""

from collections.abc import Collection, Iterable, Iterator
from typing import Literal, Protocol

from msgspec import Struct

from ..digests import Digest, is_folder
from ..events import Artifact, Body, Ref, Stream
from ..evidence import Evidence
from ..listing import differences
from ..names import is_outside, is_within, join, parents
from .lineage import Joins, Key, step_of, trace
from .steps import Input, Step, Sweep, describe_end

_LONGEST_CHAIN = 8


class Change(Struct, frozen=True, forbid_unknown_fields=True):
    """An input that is no longer what a step read. None stands for no such file."""

    path: str
    old: Digest | None
    new: Digest | None


class Waiver(Body):
    """Its signer's statement that these changes cannot change this version of a result."""

    TYPE = "waiver.granted"
    CLOSES = True

    name: str
    digest: Digest
    changes: list[Change]
    reason: str


class Cause(Struct, frozen=True):
    state: Literal["stale", "unknown"]
    text: str
    change: Change | None = None


Causes = dict[Cause, tuple[str, ...]]
"""Each cause, with the files through which it reaches a result."""


class Present(Protocol):
    """The project as it is now."""

    def digest(self, path: str) -> str | None: ...

    def last_digest(self, path: str) -> str | None: ...

    def describe(self, change: Change) -> str: ...

    def swept(self, sweep: Sweep) -> Iterable[str]: ...

    def is_users(self, signer: str) -> bool: ...

    def producers(self, artifact: Artifact) -> list[Ref]: ...

    def readers(self, artifact: Artifact) -> list[Step]: ...


class Freshness:
    def __init__(self, evidence: Evidence, ledger: str, present: Present) -> None:
        self.evidence, self.ledger, self.present = evidence, ledger, present
        self._joins = Joins(evidence)
        self._causes: dict[Key, Causes] = {}
        self._waived: dict[tuple[str, str | None], set[Change]] = {}
        for stream in evidence.streams("waiver"):
            for waiver in stream.all(Waiver):
                self._waived.setdefault((waiver.name, waiver.digest), set()).update(waiver.changes)

    def causes(self, artifact: Artifact, producers: Iterable[Ref]) -> Causes:
        """Why this version may no longer be what its steps would make. Empty if it is fresh."""
        streams = self._streams(producers)
        for stream in streams:
            self._settle(stream)
        return self._inherited(artifact, streams)

    def _streams(self, refs: Iterable[Ref]) -> list[Stream]:
        return [found[0] for ref in refs if (found := self.evidence.find(ref))]

    def _inherited(self, artifact: Artifact, streams: list[Stream]) -> Causes:
        waived = self._waived.get((artifact.path, artifact.digest), ())
        found: Causes = {}
        for stream in streams:
            causes = self._causes.get(stream.key, {})
            if step := step_of(stream, self.evidence):
                reused = self._reused_despite(step, artifact) if causes else set[Change]()
                causes = {c: via for c, via in causes.items() if via or c.change not in reused}
                causes |= dict.fromkeys(self._doubts(step, artifact), ())
            found |= causes
        return {cause: via for cause, via in found.items() if cause.change not in waived}

    def _doubts(self, step: Step, artifact: Artifact) -> Iterator[Cause]:
        label = step.stream.label
        if step.status != "succeeded":
            yield Cause("stale", f"{label} made it, and {describe_end(step)}")
        for path in self.evidence.derived(step.stream.key, _uncertain_outputs, step):
            if is_within(path, artifact.path):
                yield Cause("unknown", f"something besides {label} may have written {path}")

    def _reused_despite(self, step: Step, artifact: Artifact) -> set[Change]:
        """The changes after which the same command built on `artifact` again, as make does."""
        command = step.started.argv, step.started.cwd
        if not step.started.argv:
            return set()
        before = {item.path: item.digest for item in step.inputs}
        return {
            Change(item.path, old, item.digest)
            for rerun in self.present.readers(artifact)
            if rerun.status == "succeeded" and (rerun.started.argv, rerun.started.cwd) == command
            if all(output.path != artifact.path for output in rerun.outputs)
            for item in rerun.inputs
            if (old := before.get(item.path))
        }

    def _settle(self, start: Stream) -> None:
        """Work out the causes of `start` and its ancestors, without recursion."""
        stack = [start]
        begun: dict[Key, tuple[Causes, list[tuple[Input | None, list[Stream]]]]] = {}
        while stack:
            stream = stack[-1]
            if stream.key in self._causes:
                stack.pop()
            elif stream.key not in begun:
                begun[stream.key] = {}, []
                if step := step_of(stream, self.evidence):
                    begun[stream.key] = self._own_causes(step, begun.keys())
                stack += (
                    s for _, above in begun[stream.key][1] for s in above if s.key not in begun
                )
            else:
                found, upstream = begun.pop(stream.key)
                for item, streams in upstream:
                    if item is None:
                        found |= {
                            c: v for s in streams for c, v in self._causes.get(s.key, {}).items()
                        }
                        continue
                    for cause, via in self._inherited(item, streams).items():
                        shown = via if len(via) < _LONGEST_CHAIN else (*via[:3], "...", *via[-3:])
                        found.setdefault(cause, (*shown, item.path))
                self._causes[stream.key] = found

    def _own_causes(
        self, step: Step, open_keys: Iterable[Key]
    ) -> tuple[Causes, list[tuple[Input | None, list[Stream]]]]:
        """What is amiss with the step itself, and the streams from which it may inherit more."""
        label, end = step.stream.label, step.finished
        found: list[Cause] = []
        if end and end.inputs_known == "unobserved":
            found.append(Cause("unknown", f"what {label} read was not observed"))
        found += (Cause("unknown", f"{label}: {gap}") for gap in (end.gaps if end else ()))
        changed = end.changed if end else []
        found += (Cause("stale", f"{path} changed while {label} ran") for path in changed)
        found += (self._cause(step, new) for new in self._added(step))
        is_foreign = step.stream.ledger != self.ledger
        made = {output.path for output in step.outputs}
        rewritten = {*made, *(end.removed if end else ())}
        upstream: list[tuple[Input | None, list[Stream]]] = [
            (None, self._streams(step.started.after))
        ]
        for item in step.inputs:
            above = self._streams([*item.producers, *self._joins.of(step, item).values()])
            if item.withheld == "unknown":
                text = f"the version of {item.path} that {label} read is unknown"
                found.append(Cause("unknown", text))
            elif item.digest is not None and item.path not in rewritten:
                now = self.present.digest(item.path)
                if is_foreign and (now is None or is_outside(item.path)):
                    now = item.digest  # It is a file of that project or machine.
                elif now is None and item.producers:  # A deleted intermediate is as last recorded.
                    now = self.present.last_digest(item.path) or item.digest
                if has_changed(self.evidence, item.path, item.digest, now, made):
                    found.append(self._cause(step, Change(item.path, item.digest, now)))
                    continue
                # A producer that was run again and gave the same bytes changes nothing below it.
                latest = self._streams(self.present.producers(item)) if above else []
                if latest and not any(stream.key in open_keys for stream in latest):
                    above = latest
            upstream.append((item, above))
        return dict.fromkeys(found, ()), upstream

    def _cause(self, step: Step, change: Change) -> Cause:
        first = step.stream.events[0]
        if first.ledger == self.ledger or self.present.is_users(first.signer):
            return Cause("stale", self.present.describe(change), change)
        # In someone else's project, the path may mean another file.
        return Cause("unknown", f"your {change.path} is not what {step.stream.label} saw", change)

    def _added(self, step: Step) -> list[Change]:
        """Files that the step would read if it listed its folders again."""
        sweeps = step.finished.swept if step.finished else []
        if not (now := {path for sweep in sweeps for path in self.present.swept(sweep)}):
            return []
        new = now - {item.path for item in (*step.inputs, *step.outputs)}
        changes = (Change(path, None, self.present.digest(path)) for path in sorted(new))
        return [change for change in changes if not self._rests_on(step, change)]

    def _rests_on(self, step: Step, change: Change) -> bool:
        makers = self.present.producers(Artifact(change.path, change.new)) if change.new else []
        return any(stream.key == step.stream.key for stream in trace(self.evidence, makers).streams)


def is_cache(path: str) -> bool:
    """Python leaves these beside the code that it runs."""
    return "__pycache__/" in path or ".pytest_cache/" in path


def has_changed(
    evidence: Evidence, path: str, old: str | None, new: str | None, outputs: Collection[str]
) -> bool:
    """Whether an input differs, apart from what its own step leaves in it."""
    if old == new or not (old and new and is_folder(old) and is_folder(new)):
        return old != new
    for name, change in differences(evidence.listing(old), evidence.listing(new)):
        inner = join(path, name)
        is_made = any(holder in outputs for holder in (inner, *parents(inner)))
        holds_output = change == "removed" and any(is_within(o, inner) for o in outputs)
        if not (is_cache(name) or is_made or holds_output):
            return True
    return False


def _uncertain_outputs(step: Step) -> list[str]:
    return [output.path for output in step.outputs if output.uncertain]


def state_of(causes: Causes) -> Literal["fresh", "stale", "unknown"]:
    states = {cause.state for cause in causes}
    return "stale" if "stale" in states else "unknown" if states else "fresh"


def reasons(causes: Causes) -> list[str]:
    return [
        cause.text + (f", by way of {' -> '.join(via)}" if via else "")
        for cause, via in sorted(causes.items(), key=lambda pair: pair[0].state != "stale")
    ]
