"""All output. Results go to stdout; messages and progress to stderr. Recorded text stays text."""

import sys
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from ..verify import progress
from ..verify.names import printable, recordable
from ..verify.wording import count as count
from ..verify.wording import human_size as human_size

if TYPE_CHECKING:
    from rich.status import Status

_as_json = False


class _Progress:
    """A spinner that appears once work has gone on for a second."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._status: Status | None = None
        self._due: float | None = None
        self._size = 0

    def __call__(self, size: int | None) -> None:
        with self._lock:
            if size is None:
                if self._status:
                    self._status.stop()
                self._status, self._due, self._size = None, None, 0
                return
            self._size += size
            self._due = self._due or time.monotonic() + 1
            if time.monotonic() > self._due:
                self._due = time.monotonic() + 0.2
                self._show(f"Working: {human_size(self._size)} read" if self._size else "Working")

    def _show(self, text: str) -> None:
        if self._status is None:
            from rich.console import Console

            self._status = Console(stderr=True).status(text)
            self._status.start()
        self._status.update(text)


def begin(*, as_json: bool) -> None:
    global _as_json
    _as_json = as_json
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    progress.listeners[:] = [_Progress()] if sys.stderr and sys.stderr.isatty() else []


def end() -> None:
    progress.pause()


def wants_json() -> bool:
    return _as_json


def say(*lines: str) -> None:
    """Lines of a result. Nothing in them can move the cursor or start another line."""
    progress.pause()
    sys.stdout.write("".join(printable(line) + "\n" for line in lines))
    sys.stdout.flush()


def tell(message: str) -> None:
    progress.pause()
    with suppress(OSError):
        print(f"stepseal: {printable(message)}", file=sys.stderr, flush=True)


def to_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=2).decode() + "\n"


def emit(value: object, lines: Iterable[str] = ()) -> None:
    """One JSON object with `--json`; otherwise `lines`, which may be a generator."""
    if _as_json:
        progress.pause()
        sys.stdout.flush()
        sys.stdout.buffer.write(to_json(value).encode())
        sys.stdout.buffer.flush()
    else:
        say(*lines)


def fail(code: str, message: str) -> None:
    if _as_json:
        emit({"ok": False, "error": {"code": code, "message": recordable(message)}})
    for line in message.splitlines() or [code]:
        tell(line)


def table(rows: Sequence[Sequence[object]], indent: str = "") -> list[str]:
    """Rows in aligned columns. Long cells are never cut or wrapped, so they can be copied."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [min(48, max(map(len, column))) for column in zip(*cells, strict=True)]
    return [(indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells]


def some(lines: Sequence[str], limit: int = 10, indent: str = "  ") -> list[str]:
    more = [f"and {len(lines) - limit:,} more (--json lists all)"] if len(lines) > limit else []
    return [indent + line for line in [*lines[:limit], *more]]
