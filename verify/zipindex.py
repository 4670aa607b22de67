"""Check I1: a zip file's index, accepted only if every reader must see the same members.

Each byte of the file belongs to exactly one header, member or closing record, and the two
headers of a member agree.
"""

import stat
from collections.abc import Callable
from struct import Struct as Layout
from struct import error as LayoutError

from msgspec import Struct

from . import limits
from .errors import Failed

LOCAL = Layout("<4sHHHIIIIHH")
CENTRAL = Layout("<4sHHHHIIIIHHHHHII")
END = Layout("<4sHHHHIIH")
END64 = Layout("<4sQHHIIQQQQ")
LOCATOR = Layout("<4sIQI")
WIDE = 0xFFFFFFFF
UTF8 = 0x800

_DESCRIPTOR = 0x8
_HARMLESS_FLAGS = UTF8 | _DESCRIPTOR | 0x6
_FIELD = Layout("<HH")

ReadAt = Callable[[int, int], bytes]


class ZipMember(Struct, gc=False):
    start: int
    packed: int
    size: int
    deflated: bool


class _Listed(Struct, gc=False, order=True):
    offset: int
    raw_name: bytes
    flags: int
    method: int
    time: int
    crc: int
    packed: int
    size: int
    name: str


def read_index(read_at: ReadAt, file_size: int, path: str) -> dict[str, ZipMember]:
    try:
        count, start, length = _read_end(read_at, file_size)
        limits.require(count, limits.MEMBERS, "the number of members", path)
        limits.require(length, limits.DIRECTORY_BYTES, "the size of the zip's index", path)
        members = _locate(sorted(_read_directory(read_at(start, length), count)), read_at, start)
    except (ValueError, LayoutError) as error:
        reason = "a header is cut short" if isinstance(error, LayoutError) else error
        raise Failed("I1", "bad-archive", path, f"this is not a sound zip file: {reason}") from None
    allowed = limits.EXPANSION_ALLOWANCE + limits.EXPANSION * file_size
    limits.require(sum(m.size for m in members.values()), allowed, "the unpacked size", path)
    return members


def _read_end(read_at: ReadAt, file_size: int) -> tuple[int, int, int]:
    end = file_size - END.size
    if end < 0 or (record := read_at(end, END.size))[:4] != b"PK\5\6":
        raise ValueError("it was cut short, has bytes after its end, or is another kind of file")
    _, disk, first_disk, here, count, length, start, comment = END.unpack(record)
    if end >= LOCATOR.size + END64.size and read_at(end - LOCATOR.size, 4) == b"PK\6\7":
        locator = LOCATOR.unpack(read_at(end - LOCATOR.size, LOCATOR.size))
        end -= LOCATOR.size + END64.size
        mark, rest, _, _, *disks, here64, count64, length64, start64 = END64.unpack(
            read_at(end, END64.size)
        )
        if (mark, rest, disks, locator[1:]) != (b"PK\6\6", 44, [0, 0], (0, end, 1)) or not (
            here in (here64, 0xFFFF)
            and count in (count64, 0xFFFF)
            and length in (length64, WIDE)
            and start in (start64, WIDE)
        ):
            raise ValueError("its closing records disagree")
        here, count, length, start = here64, count64, length64, start64
    if disk or first_disk or comment or here != count or start + length != end:
        raise ValueError("its index is not where it says, or there are bytes before the archive")
    return count, start, length


def _read_directory(data: bytes, count: int) -> list[_Listed]:
    listed: list[_Listed] = []
    at = 0
    for _ in range(count):
        (
            mark, _, _, flags, method, time, crc, packed, size,
            name_length, extra_length, comment_length, disk, _, attributes, offset,
        ) = CENTRAL.unpack_from(data, at)  # fmt: skip
        at += CENTRAL.size + name_length
        raw_name = data[at - name_length : at]
        name = _decode_name(raw_name)
        if mark != b"PK\1\2" or disk:
            raise ValueError("its index is damaged")
        if stat.S_IFMT(attributes >> 16) not in (0, stat.S_IFREG) and name[-1:] != "/":
            raise Failed("I1", "not-a-file", name, "a bundle holds only plain files")
        if extra_length:
            extra = data[at : at + extra_length]
            size, packed, offset = _apply_extra(extra, name, [size, packed, offset])
        if flags & ~_HARMLESS_FLAGS or method not in (0, 8) or (method == 0 and packed != size):
            raise ValueError(f"{name} is encrypted, or neither stored nor deflated")
        at += extra_length + comment_length
        listed.append(_Listed(offset, raw_name, flags, method, time, crc, packed, size, name))
    if at != len(data):
        raise ValueError("its index holds more than it lists")
    return listed


def _decode_name(raw: bytes) -> str:
    # macOS writes UTF-8 without the flag, and Windows its own code page and backslashes.
    try:
        return raw.decode().replace("\\", "/")
    except UnicodeDecodeError:
        return raw.decode("cp437").replace("\\", "/")


def _apply_extra(extra: bytes, name: str, numbers: list[int]) -> list[int]:
    """`numbers`, with each that overflowed taken from the ZIP64 field."""
    at = 0
    while at + _FIELD.size <= len(extra):
        kind, length = _FIELD.unpack_from(extra, at)
        at += _FIELD.size + length
        if at > len(extra):
            raise ValueError(f"an extra field of {name} is cut short")
        field = extra[at - length : at]
        if kind == 0x7075 and _decode_name(field[5:]) != name:
            raise ValueError(f"{name} has a second name")
        if kind == 1:
            wide = (int.from_bytes(field[i : i + 8], "little") for i in range(0, 24, 8))
            numbers = [next(wide) if number == WIDE else number for number in numbers]
    return numbers


def _locate(listed: list[_Listed], read_at: ReadAt, index_start: int) -> dict[str, ZipMember]:
    members: dict[str, ZipMember] = {}
    offsets = [entry.offset for entry in listed] + [index_start]
    if offsets[0] != 0 or max(offsets) != index_start:
        raise ValueError("there are bytes before the first member, or a member past the index")
    for entry, following in zip(listed, offsets[1:], strict=True):
        start = _check_local_header(entry, read_at)
        gap = following - start - entry.packed
        if entry.flags & _DESCRIPTOR:
            if not 12 <= gap <= 24 or read_at(following - gap, gap) not in _descriptors(entry):
                raise ValueError(f"the headers of {entry.name} disagree")
        elif gap:
            raise ValueError(
                f"{entry.name} overlaps another member, or is followed by hidden bytes"
            )
        if entry.name in members:
            raise Failed("I1", "duplicate-member", entry.name, "two members have this name")
        if not (entry.name.endswith("/") and entry.size == 0 and entry.packed <= 2):
            members[entry.name] = ZipMember(start, entry.packed, entry.size, entry.method == 8)
    return members


def _check_local_header(entry: _Listed, read_at: ReadAt) -> int:
    """Where the member's data starts."""
    header = read_at(entry.offset, LOCAL.size + len(entry.raw_name))
    mark, _, flags, method, time, crc, packed, size, name_length, extra_length = LOCAL.unpack_from(
        header
    )
    start = entry.offset + len(header)
    if extra_length:
        size, packed = _apply_extra(read_at(start, extra_length), entry.name, [size, packed])
    if flags & _DESCRIPTOR:
        crc, packed, size = crc or entry.crc, packed or entry.packed, size or entry.size
    found = _Listed(
        entry.offset, header[LOCAL.size :], flags, method, time, crc, packed, size, entry.name
    )
    if mark != b"PK\3\4" or name_length != len(entry.raw_name) or found != entry:
        raise ValueError(f"the headers of {entry.name} disagree")
    return start + extra_length


def _descriptors(entry: _Listed) -> list[bytes]:
    widths = (8,) if max(entry.packed, entry.size) > WIDE else (4, 8)
    return [
        mark
        + entry.crc.to_bytes(4, "little")
        + b"".join(number.to_bytes(width, "little") for number in (entry.packed, entry.size))
        for mark in (b"PK\7\x08", b"")
        for width in widths
    ]
