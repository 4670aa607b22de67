"""What changed between two contents: the paths of a value, rows of a table, files of a folder.

Entries state these differences and auditors derive them again, so the output is part of the
format: the same two contents always give the same list.
"""

import csv
import io
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import Any, cast

from . import values
from .digests import Size, short
from .errors import BadInput
from .events import Data
from .meaning import SPECIAL, Format, canonical, canonical_form, read_form

SHOWN, WIDTH = 50, 200
_LONGEST_CELL = 1 << 17
_ABSENT: Any = object()
_FORMATS: dict[str, Format] = {"json1": "json", "toml1": "toml", "yaml1": "yaml"}

Pair = tuple[int | None, int | None]
Row = tuple[str, ...]


class Difference(Data, gc=False):
    """Without `old` it was added, and without `new` removed."""

    where: str
    old: str | None = None
    new: str | None = None


class Diff(Data):
    changes: list[Difference]
    more: Size = 0

    @property
    def is_bounded(self) -> bool:
        texts = (text for each in self.changes for text in (each.where, each.old, each.new) if text)
        return len(self.changes) <= SHOWN and all(len(text) <= WIDTH + 2 for text in texts)


def bounded(differences: Iterable[Difference]) -> Diff:
    rest = iter(differences)
    return Diff([_clip(each) for each in islice(rest, SHOWN)], sum(1 for _ in rest))


def _clip(each: Difference) -> Difference:
    """Long values are cut around the first character that differs."""
    old, new = each.old or "", each.new or ""
    unequal = (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    start = max(0, next(unequal, min(len(old), len(new))) - WIDTH // 2)

    def cut(text: str, start: int) -> str:
        if len(text) <= WIDTH:
            return text
        return "…" * bool(start) + text[start:][:WIDTH] + "…" * (len(text) > start + WIDTH)

    where = cut(each.where, len(each.where) - WIDTH)
    return Difference(where, each.old and cut(each.old, start), each.new and cut(each.new, start))


def differences(path: str, old: tuple[str, bytes], new: tuple[str, bytes]) -> Iterator[Difference]:
    """Each side is a digest, with the bytes that it was taken of. Raises `BadInput`."""
    if old[0] == new[0]:
        return iter(())
    kinds = [digest.partition(":")[0] for digest, _ in (old, new)]
    if kinds == ["folder1", "folder1"]:
        return _files(read_listing(old[1]), read_listing(new[1]))
    if "folder1" in kinds:
        sides = ("a folder" if kind == "folder1" else "a file" for kind in kinds)
        return iter([Difference("content", *sides)])
    formats: list[Format] = [_FORMATS[kind] for kind in kinds if kind in _FORMATS]
    if not formats:
        return _bytes(path, old[1], new[1])
    # A switch of digest mode must not hide a change of value that comes with it.
    try:
        forms = [
            data if kind in _FORMATS else canonical_form(data, formats[0], path)
            for kind, (_, data) in zip(kinds, (old, new), strict=True)
        ]
    except BadInput:
        return _bytes("", old[1], new[1])
    return _values(*map(read_form, forms))


def read_listing(form: bytes) -> dict[str, str]:
    return values.typed(read_form(form), dict[str, str])


def _files(old: dict[str, str], new: dict[str, str]) -> Iterator[Difference]:
    def shown(digest: str | None) -> str | None:
        return digest if digest is None or digest.startswith("link:") else short(digest)

    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            yield Difference(name, shown(old.get(name)), shown(new.get(name)))


def _values(old: Any, new: Any) -> Iterator[Difference]:
    waiting = [iter([("$", old, new)])]
    while waiting:
        if (item := next(waiting[-1], None)) is None:
            waiting.pop()
        elif type(item[1]) is type(item[2]) and isinstance(item[1], dict | list):
            waiting.append(_members(*item))
        elif item[1] != item[2]:
            yield Difference(item[0], _shown(item[1]), _shown(item[2]))


def _members(where: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict):
        fields = cast("dict[str, Any]", old)
        for key in sorted(fields.keys() | new.keys()):
            before, after = fields.get(key, _ABSENT), new.get(key, _ABSENT)
            if isinstance(before, dict | list) or before != after:
                yield where + _step(key), before, after
        return
    for i, j in align(list(map(canonical, old)), list(map(canonical, new))):
        place = f"{where}[{_position((i, j))}]"
        yield place, _ABSENT if i is None else old[i], _ABSENT if j is None else new[j]


def _step(key: str) -> str:
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key):
        return "." + key
    return f"[{key[1:] if key.startswith(SPECIAL) else _shown(key)}]"


def _shown(value: Any) -> str | None:
    return None if value is _ABSENT else canonical(value).decode()


def _bytes(path: str, old: bytes, new: bytes) -> Iterator[Difference]:
    try:
        before, after = old.decode("utf-8-sig"), new.decode("utf-8-sig")
    except UnicodeDecodeError:
        before = after = "\0"
    if "\0" in before or "\0" in after:
        yield Difference("binary content", f"{len(old)} bytes", f"{len(new)} bytes")
        return
    rows = _rows(before, after, path) if path.lower().endswith((".csv", ".tsv")) else iter(())
    for found in (rows, _lines(before, after)):
        if first := next(found, None):
            yield first
            yield from found
            return
    yield Difference("only line ends or a byte order mark", *map(_line_ends, (old, new)))


def _line_ends(data: bytes) -> str:
    crlf = data.count(b"\r\n")
    ends = f"{data.count(10) - crlf} LF, {crlf} CRLF"
    return ends + (", BOM" if data.startswith(b"\xef\xbb\xbf") else "")


def _lines(old: str, new: str) -> Iterator[Difference]:
    before, after = (re.split(r"\r?\n", re.sub(r"\r?\n\Z", "", t)) if t else [] for t in (old, new))
    for i, j in align(before, after):
        where = f"line {_position((i, j)) + 1}"
        yield Difference(where, None if i is None else before[i], None if j is None else after[j])


def _rows(old: str, new: str, path: str) -> Iterator[Difference]:
    """Rows are numbered as a spreadsheet numbers them, and a cell is called by its header."""
    top = new.partition("\n")[0]
    delimiter = "\t" if path.lower().endswith(".tsv") else max(",;\t", key=top.count)
    try:
        before, after = (
            list(map(tuple, csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)))
            for text in (old, new)
        )
    except csv.Error:
        return
    # This is the reader's own limit, unless something else in the process has raised it.
    if max(map(len, chain.from_iterable(before + after)), default=0) > _LONGEST_CELL:
        return
    pairs, is_reordered = _by_key(before, after) or (align(before, after), False)
    if is_reordered:
        yield Difference("rows", "one order", "another order")
    for i, j in pairs:
        where = f"row {_position((i, j)) + 1}"
        if i is None or j is None or not len(before[i]) == len(after[j]) == len(after[0]):
            was = None if i is None else _joined(before[i], delimiter)
            yield Difference(where, was, None if j is None else _joined(after[j], delimiter))
            continue
        where += f" ({after[j][0][:40]})" if j and before[i][0] == after[j][0] else ""
        for index, (was, now) in enumerate(zip(before[i], after[j], strict=True)):
            if was != now:
                yield Difference(
                    f"{where}, column {(j and after[0][index]) or index + 1}", was, now
                )


def _by_key(old: list[Row], new: list[Row]) -> tuple[list[Pair], bool] | None:
    """The rows that differ and whether the rest moved, if the first column identifies rows."""
    before, after = ({row[:1]: at for at, row in enumerate(rows)} for rows in (old, new))
    shared = [before[key] for key in after if key in before]
    if (len(before), len(after)) != (len(old), len(new)) or 2 * len(shared) <= len(old):
        return None
    pairs: list[Pair] = [(i, None) for key, i in before.items() if key not in after]
    pairs += (
        (i, j) for key, j in after.items() if (i := before.get(key)) is None or old[i] != new[j]
    )
    pairs.sort(key=_position)
    return pairs, shared != sorted(shared)


def _position(pair: Pair) -> int:
    """Where an item is now, or where it was if it is gone."""
    return cast("int", pair[0] if pair[1] is None else pair[1])


def _joined(row: Sequence[str], delimiter: str) -> str:
    quoted = ('"' + c.replace('"', '""') + '"' if delimiter in c or '"' in c else c for c in row)
    return delimiter.join(quoted)


def align(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Pair]:
    """The positions that differ, with None for an item that one side lacks. Never quadratic."""
    pairs: list[Pair] = []
    i = j = 0
    for next_i, next_j in [*_anchors(old, new), (len(old), len(new))]:
        end_i, end_j = next_i, next_j
        while i < end_i and j < end_j and old[i] == new[j]:
            i, j = i + 1, j + 1
        while i < end_i and j < end_j and old[end_i - 1] == new[end_j - 1]:
            end_i, end_j = end_i - 1, end_j - 1
        if i < end_i or j < end_j:
            gap = zip_longest(range(i, end_i), range(j, end_j))
            pairs += ((a, b) for a, b in gap if a is None or b is None or old[a] != new[b])
        i, j = next_i + 1, next_j + 1
    if len(old) == len(new):
        in_place: list[Pair] = [(at, at) for at, item in enumerate(old) if item != new[at]]
        return min(in_place, pairs, key=len)
    return pairs


def _anchors(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The longest run, in the same order on both sides, of items that each side has once."""
    in_old, in_new = Counter(old), Counter(new)
    places = {item: j for j, item in enumerate(new) if in_new[item] == in_old[item] == 1}
    tops: list[int] = []
    links: dict[int, tuple[int, int | None]] = {}
    for i, item in enumerate(old):
        if (j := places.get(item)) is not None:
            pile = bisect_left(tops, j)
            links[j] = i, tops[pile - 1] if pile else None
            tops[pile : pile + 1] = [j]
    run: list[tuple[int, int]] = []
    j = tops[-1] if tops else None
    while j is not None:
        run.append((links[j][0], j))
        j = links[j][1]
    return run[::-1]
