"""Paths and other system text, as events spell them.

A byte that is not UTF-8 is written as U+FFFD and two hex digits, so every name is a plain
JSON string and still round-trips.
"""

import re
import unicodedata
from collections.abc import Container

MARK = "\ufffd"
LITTER = r"(?:\A|/)(?:\.DS_Store|\._[^/]*|Thumbs\.db|desktop\.ini)\Z"
_UNPORTABLE = (
    r'(?i)[\x00-\x1f\x7f<>:"\\|?*\ufffd]|[. ](?:/|\Z)|[^/]{200}'
    r"|(?:\A|/)(?:con|prn|aux|nul|com\d|lpt\d|conin\$|conout\$) *(?:[./]|\Z)"
)


def recordable(text: str) -> str:
    if text.isascii():
        return text
    return re.sub("[\ud800-\udfff\ufffd]", _escape, text)


def _escape(match: re.Match[str]) -> str:
    errors = "surrogateescape" if "\udc80" <= match[0] <= "\udcff" else "surrogatepass"
    return "".join(f"{MARK}{byte:02x}" for byte in match[0].encode("utf-8", errors))


def native(text: str) -> str:
    """The inverse of `recordable`."""
    if MARK not in text:
        return text
    raw = re.sub(f"{MARK}([89a-f][0-9a-f])", lambda m: chr(0xDC00 + int(m[1], 16)), text)
    return raw.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")


def is_confined(path: str) -> bool:
    """Whether `path` is relative, stays in its folder, and has one spelling."""
    wrapped = f"/{path}/"
    if "//" in wrapped or "/./" in wrapped or "/../" in wrapped or "\0" in wrapped:
        return False
    return MARK not in path or recordable(native(path)) == path


def is_outside(path: str) -> bool:
    return path == "~" or path.startswith(("/", "~/"))


def is_valid(path: str) -> bool:
    """Whether an event may name `path`. A project's own `~` is spelled `./~`."""
    if path == "./~" or path.startswith("./~/"):
        return is_confined(path[2:])
    return path in (".", "/") or is_confined(path.removeprefix("/"))


def join(folder: str, name: str) -> str:
    if folder == ".":
        return f"./{name}" if is_outside(name) else name
    return f"{folder.rstrip('/')}/{name}"


def is_within(path: str, folder: str) -> bool:
    if folder == ".":
        return not is_outside(path)
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def parents(path: str) -> list[str]:
    """The folders above `path`, nearest first."""
    found: list[str] = []
    while path := path.rpartition("/")[0]:
        found.append(path)
    return found


def holders_of(path: str) -> list[str]:
    """Everything that `path` is within, itself first."""
    top = ["/"] if path.startswith("/") else [] if is_outside(path) else ["."]
    return list(dict.fromkeys([path, *parents(path), *top]))


def is_within_any(path: str, folders: Container[str]) -> bool:
    """Given a set, this takes no longer for more folders."""
    return any(holder in folders for holder in holders_of(path))


def is_litter(name: str) -> bool:
    return re.search(LITTER, name) is not None


def is_portable(path: str) -> bool:
    """Whether Linux, macOS and Windows can all hold `path` under its own name."""
    return re.search(_UNPORTABLE, path) is None


def is_control_path(path: str) -> bool:
    """Whether writing to `path` could configure git or Stepseal, and so run code."""
    return (
        re.search(r"(?i)(?:\A|[/\\])(?:\.git|git~1|\.stepseal)[. ]*(?:[/\\:]|\Z)", path) is not None
    )


def folded(path: str) -> str:
    """Names that some file system takes for the same file fold alike."""
    return path.lower() if path.isascii() else unicodedata.normalize("NFD", path.casefold())


def printable(text: str) -> str:
    """`text` with nothing left that a terminal would act on, line breaks included."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
