"""Reports the files that a Python process opens, through an audit hook.

This runs inside the user's interpreter, which may be as old as 3.8 and lack Stepseal.
A report is five fields, each ended by NUL: owners, process id, action and two arguments.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

VARIABLE = "STEPSEAL_TOUCHES"
_SPAWNING = ("subprocess.Popen", "os.exec", "os.posix_spawn", "os.system")
COMPILED_READERS = (
    "cv2", "duckdb", "fiona", "h5py", "netCDF4", "polars", "pyarrow.csv", "pyarrow.dataset",
    "pyarrow.feather", "pyarrow.parquet", "pyogrio", "pysam", "rasterio", "safetensors", "tables",
)  # fmt: skip
"""Libraries that open files without telling Python."""
_WATCHED = frozenset(
    (
        "open",
        "import",
        "os.rename",
        "os.remove",
        "os.mkdir",
        "os.chmod",
        "os.listdir",
        "os.scandir",
        "sqlite3.connect",
        "socket.connect",
        *_SPAWNING,
    )
)


def report(log: int, owners: str, action: str, first: str = "", second: str = "") -> None:
    fields = (owners, str(os.getpid()), action, first, second, "")
    os.write(log, b"\0".join(map(os.fsencode, fields)))


def _absolute(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))


def _describe(event: str, arguments: tuple[Any, ...]) -> tuple[str, ...] | None:
    """The hook runs before the call, so what exists now is what the call will find."""
    if event == "import":
        return ("reader", arguments[0]) if arguments[0] in COMPILED_READERS else None
    if event == "socket.connect":
        return ("connect",)
    if event in _SPAWNING:
        return "spawn", "a shell" if event == "os.system" else os.fsdecode(arguments[0])
    path = _absolute(arguments[0])
    if event == "sqlite3.connect" and str(arguments[0]).startswith("file:"):
        path = _absolute(arguments[0][5:].partition("?")[0].replace("%20", " ").replace("///", "/"))
    if event in ("os.listdir", "os.scandir"):
        return None if path == os.getcwd() else ("list", path)
    if event == "os.rename":
        return "move", path, _absolute(arguments[1])
    if event in ("os.remove", "os.mkdir", "os.chmod"):
        # A name that is relative to a folder's descriptor cannot be placed.
        return (event[3:], path) if arguments[-1] in (-1, None) else None
    flags = os.O_RDWR | os.O_CREAT if event == "sqlite3.connect" else arguments[2]
    exists = os.path.isfile(path)
    if not exists and not flags & os.O_CREAT:
        return None
    fresh = not exists or flags & os.O_TRUNC
    return "open", path, "fresh" if fresh else ("r", "w", "rw", "rw")[flags & 3]


def watch(target: Callable[[], tuple[int, str] | None]) -> None:
    """`target` gives the log and the owners of the moment, or None to report nothing."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _WATCHED:
            try:
                where = target()
                found = where and _describe(event, arguments)
                if where and found:
                    report(*where, *found)
            except (OSError, TypeError, ValueError):
                pass  # A descriptor in place of a path, say. The call itself must go on.

    sys.addaudithook(hook)


def start_in_child() -> None:
    try:
        log = os.open(os.environ[VARIABLE], os.O_WRONLY | os.O_APPEND)
        identity = os.fstat(log)
        # A program may close every descriptor, and reuse the number for a file of its own.
        watch(lambda: (log, "") if os.path.samestat(os.fstat(log), identity) else None)
        report(log, "", "python", sys.executable)
    except (KeyError, OSError):
        return
