"""The `intact` verdict: checks I3 to I12, in an order that authenticates before it trusts."""

import re
import unicodedata
from collections.abc import Generator, Iterator
from contextlib import contextmanager

from blake3 import blake3

from . import limits, merkle, values
from .archive import Archive
from .bundle import Bundle
from .claims import exports as names
from .claims.exports import Exported, Manifest, Member, Subject
from .digests import FILE, digest_of, hex_of, unb64
from .errors import Failed, Malformed, Problem
from .events import FORMAT, Event
from .hashing import in_parallel
from .keys import is_signed, open_handovers
from .names import is_litter
from .note import Checkpoint, open_checkpoint
from .seals import Commit, broken_chain, event_id, open_commit
from .streams import gather

_SEAL = re.compile(rb"([0-9a-f]{64}) ([0-9a-f]{64}) ([0-9a-f]{64}) ([!-~]{88})")


def open_bundle(archive: Archive) -> tuple[Bundle | None, list[Problem]]:
    """The bundle if it is intact; otherwise every problem that could be found."""
    reader = _Reader(archive)
    with reader.collecting():
        reader.find_root()
        reader.read_commits()
        reader.find_export()
        for check in (reader.check_binding, reader.check_tree, reader.check_timestamp):
            with reader.collecting():
                check()
        reader.check_members()
        if not reader.problems:
            reader.check_handovers()
            reader.check_streams()
    return (None if reader.problems else reader.bundle), reader.problems


@contextmanager
def _as(check: str, code: str, where: str) -> Generator[None]:
    try:
        yield
    except Malformed as error:
        raise Failed(check, code, where, str(error)) from None


class _Reader:
    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.bundle = Bundle(archive)
        self.problems: list[Problem] = []
        self.root = ""

    @contextmanager
    def collecting(self) -> Generator[None]:
        try:
            yield
        except Failed as failure:
            self.problems.append(failure.problem)

    def find_root(self) -> None:
        """A person who zips an unpacked bundle again wraps it in a folder."""
        found = [name for name in self.archive.sizes if name.endswith(names.EVENTS)]
        roots = [name.removesuffix(names.EVENTS) for name in found]
        self.root = min((root for root in roots if root[-1:] in ("", "/")), key=len, default="")
        absent = [name for name in names.REQUIRED if self.root + name not in self.archive.sizes]
        if absent:
            message = "a member that every bundle has is missing"
            if not found and (inner := [n for n in self.archive.sizes if n.endswith(".zip")]):
                message += f". If the bundle is {inner[0]} inside it, unpack that first"
            raise Failed("I3", "member-missing", ", ".join(absent), message)

    def read(self, name: str) -> bytes:
        if self.root + name not in self.archive.sizes:
            raise Failed("I10", "member-missing", name, "this member is missing")
        return self.archive.read(self.root + name)

    def lines(self, name: str) -> Iterator[bytes]:
        return self.archive.lines(self.root + name)

    def read_commits(self) -> None:
        """I3 and I4: the seals divide the events into commits, with none left over."""
        lines = enumerate(self.lines(names.EVENTS), 1)
        latest: dict[str, Event] = {}
        for number, seal in enumerate(self.lines(names.SEALS), 1):
            where = f"{names.SEALS}, line {number}"
            if not (match := _SEAL.fullmatch(seal)):
                raise Failed("I3", "member-malformed", where, "this is not a seal")
            ledger, first, last, signature = (field.decode() for field in match.groups())
            commit = Commit(ledger, [], signature)
            for position, line in lines:
                found = event_id(line)
                if not commit.lines:
                    where = f"{names.EVENTS}, line {position}"
                    if found != first:
                        break
                commit.lines.append(line)
                if found == last:
                    break
            if not commit.lines or event_id(commit.lines[-1]) != last:
                message = "an event was changed, moved, added or removed after it was sealed"
                raise Failed("I4", "seal-mismatch", where, message)
            events = open_commit(commit, where)
            _check_order(latest.get(ledger), events[0], where)
            latest[ledger] = events[-1]
            self.bundle.commits.append((commit, events))
        if extra := next(lines, None):
            where = f"{names.EVENTS}, line {extra[0]}"
            raise Failed("I4", "unsealed-event", where, "no seal covers this event")

    def find_export(self) -> None:
        """I6: the last event, alone in its commit, governs the bundle."""
        events = self.bundle.commits[-1][1] if self.bundle.commits else []
        if len(events) != 1 or events[0].type != Exported.TYPE:
            raise Failed("I6", "no-export", names.EVENTS, "the last event is not an export")
        body = events[0].body
        if not isinstance(body, Exported) or body.format != FORMAT:
            message = f"this release reads format {FORMAT} only. Upgrade Stepseal."
            raise Failed("I6", "unknown-format", names.EVENTS, message)
        self.bundle.export_event, self.bundle.export = events[0], body

    def check_binding(self) -> None:
        """I6: the export binds the other events, and the subjects."""
        bundle = self.bundle
        hasher = blake3()
        for commit, _ in bundle.commits[:-1]:
            hasher.update(b"\n".join(commit.lines) + b"\n")
        if FILE + hasher.hexdigest() != bundle.export.events:
            message = "these are not the events that were exported: some were added or removed"
            raise Failed("I6", "events-differ", names.EVENTS, message)
        own = [commit.ledger == bundle.ledger for commit, _ in bundle.commits]
        if own != sorted(own):
            message = "the exporting ledger's events do not come last"
            raise Failed("I6", "events-misplaced", names.EVENTS, message)
        if (whole := bundle.export.whole) is not None:
            positions = [event.seq for event in self._own_events()[:-1]]
            if len(positions) != whole or positions[-1:] != [whole - 1]:
                message = f"it claims to hold the first {whole} events of its ledger, and does not"
                raise Failed("I6", "not-whole", names.EVENTS, message)
        with _as("I6", "member-malformed", names.SUBJECTS):
            data = self._bound(names.SUBJECTS, bundle.export.subjects)
            bundle.subjects = values.decode(data, list[Subject])

    def _bound(self, name: str, digest: str) -> bytes:
        data = self.read(name)
        if digest_of(data) != digest:
            raise Failed("I6", "member-changed", name, "it was changed after the export")
        return data

    def _own_events(self) -> list[Event]:
        ledger = self.bundle.ledger
        return [
            e for commit, events in self.bundle.commits if commit.ledger == ledger for e in events
        ]

    def check_tree(self) -> None:
        self._check_checkpoint()
        with self.collecting():
            self._check_inclusion()
        self._check_consistency()

    def _check_checkpoint(self) -> None:
        """I7: the exporter signed a tree whose last leaf is the export."""
        bundle, event = self.bundle, self.bundle.export_event
        with _as("I7", "bad-checkpoint", names.CHECKPOINT):
            bundle.checkpoint_note = self.read(names.CHECKPOINT)
            bundle.checkpoint = open_checkpoint(bundle.checkpoint_note, event.ledger, event.signer)
            if bundle.checkpoint.size != event.seq + 1:
                raise Malformed("it does not end with this export")

    def _check_inclusion(self) -> None:
        """I8: that tree starts with the ledger's id, and holds each of its events here."""
        checkpoint = self.bundle.checkpoint
        ids = {0: checkpoint.ledger} | {event.seq: event.id for event in self._own_events()}
        leaves = dict(zip(ids, merkle.leaf_hashes(map(bytes.fromhex, ids.values())), strict=True))
        with _as("I8", "bad-inclusion", names.INCLUSION):
            proof = [unb64(line.decode("latin-1"), 32) for line in self.lines(names.INCLUSION)]
            merkle.check_inclusion(leaves, checkpoint.size, unb64(checkpoint.root), proof)

    def _check_consistency(self) -> None:
        """I9: that tree extends each earlier checkpoint that the export lists."""
        export, now = self.bundle.export, self.bundle.checkpoint
        for listed in (export.earlier, export.since):
            limits.require(
                len(listed), limits.EARLIER_CHECKPOINTS, "the number of checkpoints", names.EVENTS
            )
        sizes = sorted({*export.earlier, *export.since})
        lines = self.lines(names.CONSISTENCY)
        with _as("I9", "bad-consistency", names.CONSISTENCY):
            for size in sizes:
                stated, *hashes = next(lines, b"").decode("latin-1").split(" ")
                if stated != str(size) or not hashes:
                    raise Malformed(f"the proof from size {size} is missing")
                root, *proof = (unb64(text, 32) for text in hashes)
                merkle.check_consistency(size, root, now.size, unb64(now.root), proof)
                self.bundle.earlier.append(Checkpoint(now.ledger, size, hashes[0]))
            if next(lines, None) is not None:
                raise Malformed("it holds a proof that the export does not list")

    def check_timestamp(self) -> None:
        """I12: the exporter signed the timestamp's very bytes, so they have one spelling."""
        if not self.bundle.export.timestamped:
            return
        token, seal = self.read(names.TIMESTAMP), self.read(names.TIMESTAMP_SEAL)
        event = self.bundle.export_event
        with _as("I12", "bad-timestamp-seal", names.TIMESTAMP):
            message = names.timestamp_message(digest_of(token), event.id)
            if not is_signed(event.signer, message, unb64(seal.decode("latin-1"), 64)):
                raise Malformed("it is not the timestamp that the exporter received")
        self.bundle.timestamp = token

    def check_members(self) -> None:
        """I10: the archive holds the manifest's members, unchanged, and nothing else."""
        bundle, sizes = self.bundle, self.archive.sizes
        with _as("I10", "member-malformed", names.MANIFEST):
            data = self._bound(names.MANIFEST, bundle.export.manifest)
            bundle.manifest = values.decode(data, Manifest)
            _check_member_names(bundle.manifest.members)
        del data
        present, members = self._match(bundle.manifest.members)

        def is_unchanged(at: int) -> bool:
            name, member = present[at], members[at]
            return sizes[name] == member.size and self.archive.digest(name) == member.digest

        results = in_parallel(is_unchanged, range(len(present)), [sizes[name] for name in present])
        for member, unchanged in zip(members, results, strict=True):
            if not unchanged:
                message = "its content is not what was signed"
                self.problems.append(Problem("I10", "member-changed", member.name, message))
        bundle.members = {m.digest: name for name, m in zip(present, members, strict=True)}

    def _match(self, listed: list[Member]) -> tuple[list[str], list[Member]]:
        """The archive's names and their members: exact ones first, then decomposed accents."""
        stamps = (names.TIMESTAMP, names.TIMESTAMP_SEAL) if self.bundle.export.timestamped else ()
        fixed = {self.root + name for name in names.REQUIRED + stamps}
        unpaired = {self.root + member.name: member for member in listed}
        present: list[str] = []
        members: list[Member] = []
        unlisted: set[str] = set()
        for name in self.archive.sizes:
            if member := unpaired.pop(name, None):
                member.name = name[len(self.root) :]  # One string, where a million count.
                present.append(name)
                members.append(member)
            elif name not in fixed:
                unlisted.add(name)
        spellings = {unicodedata.normalize("NFC", name): name for name in sorted(unlisted)}
        for wanted, member in unpaired.items():
            if name := spellings.pop(unicodedata.normalize("NFC", wanted), None):
                present.append(name)
                members.append(member)
                unlisted.remove(name)
            else:
                message = "this member is missing"
                self.problems.append(Problem("I10", "member-missing", member.name, message))
        for name in sorted(unlisted):
            if is_litter(name):
                self.bundle.litter.append(name)
            else:
                message = "this member was added after the export"
                self.problems.append(Problem("I10", "member-added", name, message))
        return present, members

    def check_handovers(self) -> None:
        """I11: both keys signed each hand-over."""
        for member in self.bundle.manifest.members:
            if member.name == names.HANDOVERS:
                with _as("I11", "bad-handover", names.HANDOVERS):
                    self.bundle.handovers = open_handovers(self.bundle.read(member.digest) or b"")

    def check_streams(self) -> None:
        commits = (events for _, events in self.bundle.commits)
        self.bundle.hold(gather(commits, self.bundle.handovers))


def _check_order(before: Event | None, event: Event, where: str) -> None:
    """I4: a ledger's commits come in order, and neighbours are linked."""
    if before is None:
        return
    if event.seq <= before.seq or (event.seq == before.seq + 1 and event.prev != before.id):
        raise broken_chain(where, before, event)


def _check_member_names(members: list[Member]) -> None:
    if len({member.name for member in members}) != len(members):
        raise Malformed("it lists a member twice")
    for member in members:
        name = member.name
        if not name.startswith(names.FILES) and name not in names.DOCUMENTS:
            if name != names.OBJECTS + hex_of(member.digest):
                raise Malformed(f"{name!r} is not a name that a member may have")
