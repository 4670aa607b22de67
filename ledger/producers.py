"""Which events produced a version of a file or folder, file by file."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from msgspec import Struct

from ..verify import values
from ..verify.claims.lineage import has_read
from ..verify.claims.steps import INFERENCE_BYTES, Input
from ..verify.digests import hex_of, is_folder
from ..verify.events import Artifact, Event, Ref
from ..verify.evidence import Evidence
from ..verify.names import holders_of, is_within
from .caches import IMPORTED, event_of, was_written
from .ledger import Ledger

_BATCH = 20_000
_HELD = "SELECT value FROM json_each(?) WHERE EXISTS (SELECT 1 FROM versions WHERE digest = value)"
_BY_PATH = """
SELECT j.key, v.rank FROM json_each(?) j
CROSS JOIN versions v ON v.path = j.key AND v.digest = j.value
"""
# Matching by digest is for paths that no step here has written. A step that ran after the file
# was first seen did not make it, but only copied it.
_BY_DIGEST = """
SELECT j.key, (
    SELECT max(rank) FROM versions
    WHERE digest = json_extract(j.value, '$[0]') AND rank < json_extract(j.value, '$[1]')
) FROM json_each(?) j WHERE NOT EXISTS (SELECT 1 FROM versions WHERE path = j.key AND rank >= 0)
"""
_INSIDE = "FROM versions v WHERE v.path > ? AND v.path < ? AND v.seen >= ?"
_ANY_MOVED = f"""
SELECT 1 {_INSIDE} AND v.rank < {IMPORTED} AND EXISTS (
    SELECT 1 FROM versions w WHERE w.digest = v.digest AND w.path != v.path AND w.rank >= {IMPORTED}
) LIMIT 1
"""
_FIRST_READS = """
SELECT r.path, r.digest, min(r.n) FROM json_each(?) j CROSS JOIN reads r ON r.path = j.value
WHERE r.n >= 0 GROUP BY r.path, r.digest
"""


class Origin(Struct):
    producers: list[Ref]
    inferred: bool
    """Whether any file was matched by digest, under another path."""
    unrecorded: list[str]


def origin_of(ledger: Ledger, artifact: Artifact) -> Origin:
    if is_folder(artifact.digest) and (known := _ranks_as_recorded(ledger, artifact)):
        return Origin(_refs(ledger, known), False, [])
    ranks: set[int] = set()
    origin = Origin([], False, [])
    files = iter(ledger.files(artifact))
    while batch := list(islice(files, _BATCH)):
        digests = values.encode([digest for _, digest, _ in batch]).decode()
        held = {digest for (digest,) in ledger.db.rows(_HELD, digests)}
        known = [file for file in batch if file[1] in held] if held else []
        found = _ask(ledger, _BY_PATH, {path: digest for path, digest, _ in known})
        moved = {
            path: digest
            for path, digest, size in known
            if size >= INFERENCE_BYTES and not (path in found and was_written(found[path]))
        }
        for path, rank in _match_by_digest(ledger, moved, found).items():
            if path not in found or was_written(rank):
                found[path], origin.inferred = rank, True
        ranks.update(found.values())
        origin.unrecorded += [path for path, _, _ in batch if path not in found]
    if not ranks and is_folder(artifact.digest):
        ranks.update(_ask(ledger, _BY_PATH, {artifact.path: artifact.digest or ""}).values())
    origin.producers = _refs(ledger, ranks)
    return origin


def _refs(ledger: Ledger, ranks: Iterable[int]) -> list[Ref]:
    return [ledger.ref_at(n) for n in sorted(set(map(event_of, ranks)))]


def _ranks_as_recorded(ledger: Ledger, folder: Artifact) -> list[int]:
    """The short way, for a folder that is as one event left it, with nothing recorded in it since.

    Its files are then just the rows that this event saw, so its listing need not be read.
    """
    sql = "SELECT seen FROM versions WHERE path = ? AND digest = ? AND seen >= 0"
    seen = ledger.db.value(sql, folder.path, folder.digest)
    if seen is None or folder.path == ".":
        return []
    inside = (*bounds_below(folder.path), seen)
    rows = ledger.db.rows(f"SELECT DISTINCT v.rank, v.seen {_INSIDE}", *inside)
    if any(later != seen for _, later in rows):
        return []
    ranks = [rank for rank, _ in rows]
    # A file that was only found there may have been moved from a path where a step wrote it.
    return (
        [] if not all(map(was_written, ranks)) and ledger.db.value(_ANY_MOVED, *inside) else ranks
    )


def _ask(ledger: Ledger, sql: str, by_path: Mapping[str, object]) -> dict[str, int]:
    rows = ledger.db.rows(sql, values.encode(by_path).decode()) if by_path else []
    return {path: rank for path, rank in rows if rank is not None}


def _match_by_digest(
    ledger: Ledger, digests: dict[str, str], added: dict[str, int]
) -> dict[str, int]:
    seen = {path: n for path in digests if path in added and (n := event_of(added[path])) >= 0}

    def candidates() -> dict[str, int]:
        return _ask(ledger, _BY_DIGEST, {p: (d, seen.get(p, 1 << 62)) for p, d in digests.items()})

    matched, before = candidates(), dict(seen)
    if not any(was_written(rank) or path not in added for path, rank in matched.items()):
        return {}  # The usual case, which needs no look at earlier reads.
    holders: dict[str, list[str]] = {}
    for path in digests:
        for holder in holders_of(path):
            holders.setdefault(holder, []).append(path)
    for holder, version, n in ledger.db.rows(_FIRST_READS, values.encode(list(holders)).decode()):
        read = Artifact(holder, version) if version else None
        for path in holders[holder]:
            if read and (part := part_of(ledger, read, path)) and part.digest == digests[path]:
                seen[path] = min(n, seen.get(path, n))
    # Nor did another ledger's step, if it read the same file at the same path.
    return {
        path: rank
        for path, rank in (matched if seen == before else candidates()).items()
        if rank >= 0 or not has_read(ledger, ledger.ref_at(event_of(rank)), path, digests[path])
    }


def latest_record(
    ledger: Ledger, path: str, digest: str | None = None, *, reads: bool = False
) -> Artifact | None:
    """The last version of `path` that was written or added, or with `reads` also read.

    `digest` narrows the search to versions whose hex starts so.
    """
    sql = "SELECT seen FROM versions WHERE path = ? AND substr(digest, 8) LIKE ? ORDER BY seen DESC"
    places = [row[0] for row in ledger.db.rows(sql, path, f"{digest or ''}%")]
    is_imported = any(n < 0 for n in places)
    for holder in holders_of(path) if reads else ():
        places += (row[0] for row in ledger.db.rows("SELECT n FROM reads WHERE path = ?", holder))
    for found in _newest_first(ledger, places):
        for artifact in found.body.artifacts() if found.body else ():
            # Reading a co-author's version does not put it ahead of their later ones.
            makers = (
                {ref.ledger for ref in artifact.producers} if isinstance(artifact, Input) else ()
            )
            if is_imported and makers and found.ledger not in makers:
                continue
            version = part_of(ledger, artifact, path)
            if version and version.digest and hex_of(version.digest).startswith(digest or ""):
                return version
    return None


def _newest_first(ledger: Ledger, places: list[int]) -> Iterator[Event]:
    """Our own events, then imported ones by their time, since imports come in any order."""

    def events(rows: Iterable[int]) -> Iterator[Event]:
        return (found[1] for n in rows if (found := ledger.find(ledger.ref_at(n))))

    yield from events(sorted((n for n in places if n >= 0), reverse=True))
    yield from sorted(events(n for n in places if n < 0), key=lambda e: e.time, reverse=True)


def part_of(evidence: Evidence, artifact: Artifact, path: str) -> Artifact | None:
    """The version of `path` that `artifact` is, or holds as a file."""
    if artifact.path == path:
        return Artifact(
            path, artifact.digest, artifact.size, artifact.executable, withheld=artifact.withheld
        )
    if artifact.digest and is_folder(artifact.digest) and is_within(path, artifact.path):
        entries = evidence.listing(artifact.digest)
        name = path.removeprefix("./") if artifact.path == "." else path[len(artifact.path) + 1 :]
        for entry in entries[(at := bisect_left(entries, name, key=lambda e: e.path)) : at + 1]:
            if entry.digest and entry.path == name:
                return Artifact(path, entry.digest, entry.size, entry.executable)
    return None


def bounds_below(folder: str) -> tuple[str, str]:
    """Every path inside `folder` sorts between these."""
    return ("", "\U0010ffff") if folder == "." else (folder + "/", folder + "0")


def recorded_below(ledger: Ledger, folder: str) -> list[str]:
    """The recorded paths inside `folder`."""
    sql = "SELECT DISTINCT path FROM versions WHERE path > ? AND path < ?"
    rows = ledger.db.rows(sql, *bounds_below(folder))
    return [path for (path,) in rows if is_within(path, folder)]
