"""The ledger: appending sealed commits, and reading streams back."""

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from time import gmtime, strftime, time_ns

from blake3 import blake3

from ..verify import limits, values
from ..verify.digests import b64
from ..verify.errors import BadInput, Malformed, Refusal
from ..verify.events import Body, Envelope, Event, Ref, Stream
from ..verify.evidence import Evidence
from ..verify.keys import Handover, open_handovers
from ..verify.seals import Commit, read_events, seal_message
from ..verify.streams import check_continues
from .caches import BLOCK, IMPORTED, CacheWriter
from .content import ContentStore
from .database import Database
from .keys import SigningKey, own_handovers, own_signer, signing_key

SCHEMA = 1
_OWN = """
SELECT s.first, s.signature, CAST(e.data AS BLOB) FROM seals s
JOIN events e ON e.seq BETWEEN s.first AND s.last WHERE s.stream = ? ORDER BY s.first, e.seq
"""
_IMPORTED = """
SELECT s.first, s.signature, CAST(e.data AS BLOB) FROM imported_seals s
JOIN imported_events e ON e.n BETWEEN s.first AND s.last WHERE s.stream = ? AND s.ledger = ?
ORDER BY s.first, e.n
"""


@lru_cache(maxsize=1)
def _second(seconds: int) -> str:
    return strftime("%Y-%m-%dT%H:%M:%S.", gmtime(seconds))


def spell_times(nanoseconds: Iterable[int]) -> list[str]:
    return [f"{_second(each // 10**9)}{str(each)[-9:-3]}Z" for each in nanoseconds]


def now() -> str:
    return spell_times([time_ns()])[0]


def new_stream_id() -> str:
    return os.urandom(16).hex()


class Ledger(Evidence):
    """Reads trust the local disk; `audit` is what checks it."""

    def __init__(self, store: str, key: SigningKey | None = None, name: str = "ledger.db") -> None:
        super().__init__()
        self.store = store
        self.db = Database(os.path.join(store, name))
        self.content = ContentStore(self.db, os.path.join(store, "objects"))
        self._key = key
        self._id = ""
        self._closed_streams: dict[tuple[str, str], Stream] = {}
        self._found: dict[Ref, tuple[Stream, Event]] = {}

    @property
    def id(self) -> str:
        if not self._id:
            self._id = self.db.value("SELECT id FROM events WHERE seq = 0") or ""
        return self._id

    @property
    def key(self) -> SigningKey:
        if self._key is None:
            self._key = signing_key()
        return self._key

    @property
    def signer(self) -> str:
        """Known without a passphrase."""
        return self._key.signer if self._key else own_signer() or self.key.signer

    @property
    def size(self) -> int:
        return self.db.value("SELECT coalesce(max(seq) + 1, 0) FROM events")

    @contextmanager
    def writing(self) -> Generator[None]:
        """Make several appends, and the reads that decide them, one transaction. Keep it short."""
        _ = self.key  # A passphrase is asked for before other writers have to wait.
        try:
            with self.content.writing():
                yield
        except BaseException:
            self.drop_memory()
            raise

    def drop_memory(self) -> None:
        """Let go of what was read so far. A process that runs for long calls this now and then."""
        self._closed_streams, self._found, self._derived = {}, {}, {}

    def append(
        self, bodies: Sequence[Body], stream: str | None = None, times: Sequence[str] | None = None
    ) -> list[Event]:
        """Seal `bodies` as one commit of `stream`, or of a new stream. Durable on return."""
        stream = stream or new_stream_id()
        with self.writing():
            events, lines = self._chain(bodies, stream, times or [now()] * len(bodies))
            first, last = events[0], events[-1]
            signature = b64(self.key.sign(seal_message(first.ledger, first.id, last.id)))
            if first.seq // BLOCK < (last.seq + 1) // BLOCK:
                from .tree import grow  # Few commits complete a block, and it loads OpenSSL.

                grow(self.db, first.seq, [event.id for event in events])
            rows = [(e.seq, e.id, e.type, line) for e, line in zip(events, lines, strict=True)]
            self.db.insert("events", "(?, ?, ?, CAST(? AS TEXT))", rows)
            self.db.rows(
                "INSERT INTO seals VALUES (?, ?, ?, ?)", first.seq, last.seq, stream, signature
            )
            CacheWriter(self.db, self).add(events, first.seq).write()
        return events

    def _chain(
        self, bodies: Sequence[Body], stream: str, times: Sequence[str]
    ) -> tuple[list[Event], list[bytes]]:
        head = self.db.rows("SELECT seq + 1, id FROM events ORDER BY seq DESC LIMIT 1")
        seq, prev = head[0] if head else (0, None)
        tail = self._tail(stream)
        pos = tail.pos + 1 if tail else 0
        ledger, signer, encode = self.id, self.key.signer, values.encode
        events: list[Event] = []
        lines: list[bytes] = []
        hasher = blake3()
        for body, time in zip(bodies, times, strict=True):
            kind = body.TYPE
            line = encode(Envelope(seq, prev, time, signer, stream, pos, kind, body.VERSION, body))
            hasher.reset()
            id_ = hasher.update(line).hexdigest()
            events.append(
                Event(ledger or id_, id_, seq, prev, time, signer, stream, pos, kind, body)
            )
            lines.append(line)
            seq, pos, prev = seq + 1, pos + 1, id_
        limits.require(
            max(map(len, lines)), limits.EVENT_BYTES, "an event's length", events[0].type
        )
        # What could not be read back or verified must never be sealed.
        if checked := [
            line for e, line in zip(events, lines, strict=True) if e.type != "step.metric"
        ]:
            read_events(ledger, checked)
        check_continues(tail, events, self.handovers() if tail and tail.signer != signer else ())
        return events, lines

    def _tail(self, stream: str) -> Event | None:
        line = self.db.value(
            "SELECT CAST(data AS BLOB) FROM events WHERE seq = "
            "(SELECT last FROM seals WHERE stream = ? ORDER BY first DESC LIMIT 1)",
            stream,
        )
        return self._read(self.id, [line])[0] if line else None

    def adopt(self, commits: Sequence[tuple[Commit, list[Event]]]) -> None:
        """Keep checked commits of other ledgers, as they were signed."""
        with self.writing():
            n = self.db.value("SELECT coalesce(max(n), 0) + 1 FROM imported_events")
            rows: list[tuple[object, ...]] = []
            seals: list[tuple[object, ...]] = []
            caches = CacheWriter(self.db, self)
            for commit, events in commits:
                pairs = enumerate(zip(events, commit.lines, strict=True), n)
                rows += ((at, e.ledger, e.seq, e.id, e.type, line) for at, (e, line) in pairs)
                seals.append(
                    (n, n + len(events) - 1, events[0].stream, commit.signature, commit.ledger)
                )
                caches.add(events, IMPORTED + n)
                n += len(events)
            self.db.many(
                "INSERT INTO imported_events VALUES (?, ?, ?, ?, ?, CAST(? AS TEXT))", rows
            )
            self.db.many("INSERT INTO imported_seals VALUES (?, ?, ?, ?, ?)", seals)
            caches.write()

    def handovers(self) -> list[Handover]:
        """The user's own, and those that came with imported evidence."""
        lines = "".join(row[0] for row in self.db.rows("SELECT line FROM handovers"))
        return list(dict.fromkeys(own_handovers() + open_handovers(lines.encode())))

    def commits(self, ledger: str, stream: str) -> list[Commit]:
        own = ledger == self.id
        rows = self.db.rows(_OWN, stream) if own else self.db.rows(_IMPORTED, stream, ledger)
        commits: dict[int, Commit] = {}
        for first, signature, line in rows:
            if first not in commits:
                commits[first] = Commit(ledger, [], signature)
            commits[first].lines.append(line)
        return list(commits.values())

    def all_commits(self, *, imported: bool = False) -> Iterator[Commit]:
        """Every commit in the order stored, a page at a time."""
        prefix, key, owner = ("imported_", "n", "ledger") if imported else ("", "seq", "''")
        seals = (
            f"SELECT first, last, signature, {owner} FROM {prefix}seals "
            "WHERE first > ? ORDER BY first LIMIT 64"
        )
        lines = (
            f"SELECT CAST(data AS BLOB) FROM {prefix}events "
            f"WHERE {key} BETWEEN ? AND ? ORDER BY {key}"
        )
        first = -1
        while page := self.db.rows(seals, first):
            for first, last, signature, ledger in page:
                found = [row[0] for row in self.db.rows(lines, first, last)]
                yield Commit(ledger or self.id, found, signature)

    def _read(self, ledger: str, lines: Sequence[bytes]) -> list[Event]:
        try:
            return read_events(ledger, lines)
        except Malformed as error:
            message = f"an event is damaged ({error}). `stepseal audit` says what is still sound."
            raise Refusal("store-damaged", message) from None

    def stream(self, stream: str, ledger: str | None = None) -> Stream:
        key = (ledger or self.id, stream)
        if key in self._closed_streams:
            return self._closed_streams[key]
        lines = [line for commit in self.commits(*key) for line in commit.lines]
        if not lines:
            raise BadInput("unknown-stream", f"no stream {stream} is on record")
        found = Stream(self._read(key[0], lines))
        if found.closed:
            self._closed_streams[key] = found
        return found

    def select(self, condition: str, *parameters: object) -> list[Stream]:
        """The streams whose rows in the `streams` cache meet an SQL condition."""
        rows = self.db.rows(f"SELECT id, ledger FROM streams WHERE {condition}", *parameters)
        return [self.stream(*row) for row in rows]

    def streams(self, kind: str | None = None, name: str | None = None) -> Sequence[Stream]:
        wanted = {column: v for column, v in (("kind", kind), ("name", name)) if v is not None}
        condition = " AND ".join(f"{column} = ?" for column in wanted) or "1"
        return self.select(f"{condition} ORDER BY time, n", *wanted.values())

    def find(self, ref: Ref) -> tuple[Stream, Event] | None:
        if ref not in self._found:
            sql = "SELECT stream FROM marks WHERE id = ? AND ledger = ?"
            if (stream_id := self.db.value(sql, ref.event, ref.ledger)) is None:
                return None
            stream = self.stream(stream_id, ref.ledger)
            found = stream, next(event for event in stream.events if event.id == ref.event)
            if not stream.closed:
                return found
            self._found[ref] = found
        return self._found[ref]

    def ref_at(self, n: int) -> Ref:
        return Ref(*self.db.rows("SELECT ledger, id FROM marks WHERE n = ?", n)[0])

    def read(self, digest: str) -> bytes | None:
        return self.content.get(digest)

    @property
    def spans_ledgers(self) -> bool:
        return self.db.value("SELECT 1 FROM imported_seals LIMIT 1") is not None

    def makers(self, digests: Iterable[str], besides: str) -> dict[str, list[Ref]]:
        made: dict[str, list[Ref]] = {}
        for digest, ledger, event in self.db.rows(
            "SELECT v.digest, m.ledger, m.id FROM json_each(?) j "
            "CROSS JOIN versions v ON v.digest = j.value CROSS JOIN marks m ON m.n = v.rank "
            "WHERE m.ledger != ?",
            values.encode(list(digests)).decode(),
            besides,
        ):
            made.setdefault(digest, []).append(Ref(ledger, event))
        return made
