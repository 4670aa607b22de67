"""Keeping other ledgers' evidence, exactly as it was signed."""

import os
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from ..verify import derivation, merkle
from ..verify.claims.housekeeping import Imported
from ..verify.digests import b64, stored_as
from ..verify.errors import BadInput, Failed, Problem, Refusal
from ..verify.events import Event, Stream
from ..verify.held import Held
from ..verify.keys import Handover, fingerprint
from ..verify.seals import Commit, open_commit
from ..verify.streams import check_continues, gather
from ..verify.trust import Trust, check_signers
from ..verify.verdict import Verdict
from . import trusted
from .content import SMALL
from .files import PathLike, Paths
from .ledger import Ledger
from .project import Project, exists, git_store
from .receive import NotVerified, open_verified

Opened = tuple[Commit, list[Event]]


class Import(Struct):
    source: str
    events: int
    steps: int
    signers: list[str]
    notes: list[str] = []


def import_evidence(project: Project, source: PathLike, keys: Paths = ()) -> Import:
    """Verify a bundle, or another clone's store, and keep what is new in it."""
    source = os.fspath(source)
    stores = (
        [source, os.path.join(source, ".stepseal"), git_store(source)]
        if os.path.isdir(source)
        else []
    )
    if store := next((store for store in stores if store and exists(store)), None):
        return _import_store(project, source, store, trusted.load_trust(keys))
    with open_verified(source, keys) as (bundle, verdict):
        sizes = {digest: bundle.archive.sizes[name] for digest, name in bundle.members.items()}
        wanted = _content_named(bundle.streams(), bundle) & sizes.keys()
        keep_content(project.ledger, {digest: sizes[digest] for digest in wanted}, bundle.chunks)
        result = adopt_commits(project.ledger, bundle.commits, bundle.handovers, source)
        result.notes = verdict.notes + [f"{p.where}: {p.message}." for p in verdict.problems]
        return result


def _content_named(streams: Sequence[Stream], evidence: Held) -> set[str]:
    artifacts = derivation.named_artifacts(streams, ())
    named = {digest for artifact in artifacts for _, digest, _ in evidence.files(artifact)}
    named.update(
        stored_as(d) for artifact in artifacts for d in derivation.folder_digests(artifact)
    )
    return named.union(d for s in streams for body in s.bodies() for _, d in body.attachments())


def keep_content(
    ledger: Ledger, sizes: dict[str, int], chunks: Callable[[str], Iterable[bytes]]
) -> None:
    """Store what is not held yet. `chunks` must raise on content that has another digest."""
    absent = ledger.content.missing(sizes)
    if not ledger.content.has_room(need := sum(sizes[digest] for digest in absent)) and need:
        raise Refusal(
            "disk-full", f"the import needs {need:,} bytes in {ledger.store}. Make room first."
        )
    for digest in sorted(absent):
        if sizes[digest] <= SMALL:
            ledger.content.put(b"".join(chunks(digest)), digest)
        else:
            ledger.content.put_chunks(chunks(digest))


def adopt_commits(
    ledger: Ledger,
    commits: Sequence[Opened],
    handovers: Sequence[Handover] = (),
    source: str = "it",
) -> Import:
    """Keep the commits that are new, all or none. They are checked and trusted, and in order."""
    with ledger.writing():
        fresh = [opened for opened in commits if _is_new(ledger, opened[1], source)]
        tails: dict[tuple[str, str], Event | None] = {}
        known = [*handovers, *ledger.handovers()]
        for _, events in fresh:
            key = (events[0].ledger, events[0].stream)
            if key not in tails:
                tails[key] = (
                    ledger.stream(key[1], key[0]).events[-1] if ledger.commits(*key) else None
                )
            check_continues(tails[key], events, known)
            tails[key] = events[-1]
        ledger.adopt(fresh)
        count = sum(len(events) for _, events in fresh)
        signers = sorted(
            {fingerprint(signer) for signer in {events[0].signer for _, events in fresh}}
        )
        if fresh:
            ledger.db.many(
                "INSERT OR IGNORE INTO handovers VALUES (?)", [(h.line(),) for h in handovers]
            )
            ledger.append(
                [Imported(sorted({commit.ledger for commit, _ in fresh}), count, signers)]
            )
    return Import(
        source, count, sum(events[0].type == "step.started" for _, events in fresh), signers
    )


def _is_new(ledger: Ledger, events: list[Event], source: str) -> bool:
    """Raises if the ledger holds another history in this commit's place, or beside it."""
    first, last = events[0], events[-1]
    own = first.ledger == ledger.id
    table = "events WHERE ? IS NOT NULL" if own else "imported_events WHERE ledger = ?"
    rows = ledger.db.rows(
        f"SELECT seq, id, json_extract(data, '$.prev') FROM {table} AND seq BETWEEN ? AND ?",
        first.ledger, first.seq - 1, last.seq + 1,
    )  # fmt: skip
    ids = {first.seq - 1: first.prev} | {event.seq: event.id for event in events}
    agrees = all(ids[seq] == id_ if seq <= last.seq else prev == last.id for seq, id_, prev in rows)
    held = sum(first.seq <= row[0] <= last.seq for row in rows)
    if not agrees or held not in (0, len(events)) or (own and not held):
        whose = "this very ledger" if own else f"ledger {first.ledger[:12]}"
        message = (
            f"{source} holds another history of {whose} than the one here, at event {first.seq}."
        )
        way_out = (
            "Nothing was imported. If that ledger was restored from a backup, its owner runs "
            "`stepseal init --successor REASON` and exports again; import into a new clone."
        )
        raise Refusal("history-forked", f"{message} {way_out}")
    return not held


class _Store(Held):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self.ledger = ledger

    def read(self, digest: str) -> bytes | None:
        return self.ledger.read(digest)

    def chunks(self, digest: str) -> Iterable[bytes]:
        if (chunks := self.ledger.content.chunks(digest)) is None:
            raise BadInput("changed", "the other store changed during the import. Import again.")
        return chunks


def _import_store(project: Project, source: str, store: str, trust: Trust) -> Import:
    other = _Store(Ledger(store))
    try:
        with other.ledger.db.snapshot():
            commits, handovers = _verify_store(other, source, trust)
            named = _content_named(other.streams(), other)
            content = other.ledger.content
            sizes = {digest: content.size(digest) or 0 for digest in named - content.missing(named)}
            keep_content(project.ledger, sizes, other.chunks)
    finally:
        other.ledger.db.close()
    return adopt_commits(project.ledger, commits, handovers, source)


def _verify_store(other: _Store, source: str, trust: Trust) -> tuple[list[Opened], list[Handover]]:
    """The checks of a bundle, on a whole store."""
    ledger = other.ledger
    handovers = ledger.handovers()
    try:
        own = [(commit, open_commit(commit, source)) for commit in ledger.all_commits()]
        events = [event for _, events in own for event in events]
        if [(e.seq, e.prev) for e in events] != list(
            enumerate([None, *(e.id for e in events[:-1])])
        ):
            raise Failed("I4", "broken-chain", source, "its events do not form one chain")
        commits = [(c, open_commit(c, source)) for c in ledger.all_commits(imported=True)] + own
        other.hold(gather((events for _, events in commits), handovers))
        problems = list(derivation.check_foundations(other, ()))
        for stream in () if problems else other.streams():
            problems += (p for p in derivation.judge_stream(stream, other) if p.check[0] == "C")
        signers = list(dict.fromkeys(events[0].signer for _, events in commits))
        problems += check_signers(signers, handovers, trust)
        problems += _check_seen(ledger, events, signers)
    except Failed as failure:
        raise NotVerified(source, Verdict(problems=[failure.problem]).conclude()) from None
    if problems:
        raise NotVerified(source, Verdict(problems=problems).conclude())
    return commits, handovers


def _check_seen(ledger: Ledger, events: list[Event], signers: list[str]) -> Iterable[Problem]:
    seen = [s.roots for key in signers if (s := trusted.recall(fingerprint(key)).get(ledger.id))]
    for roots in seen:
        size = max(known for known in [0, *roots] if known <= len(events))
        leaves = merkle.leaf_hashes(bytes.fromhex(event.id) for event in events[:size])
        if size and b64(merkle.root_of(leaves)) != roots[size]:
            message = f"it does not extend checkpoint {size}:{roots[size]}, which you saw"
            yield Problem("T4", "history-forked", f"ledger {ledger.id[:12]}", message)
