"""Sharing work on many small files among cores. Threads cannot: they would queue for the GIL."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

from .database import is_any_in_transaction

SMALLEST_SHARE = 2000
may_fork = False
"""Set by the command line. Someone else's process may hold threads that Python cannot see."""


def shares(count: int) -> list[range]:
    """`range(count)` in parts: one for this process, and one for each other core worth using."""
    can = may_fork and hasattr(os, "fork") and threading.active_count() == 1
    ways = min(os.cpu_count() or 1, 8, count // SMALLEST_SHARE) if can else 1
    ways = 1 if ways < 2 or is_any_in_transaction() else ways
    return [range(count * at // ways, count * (at + 1) // ways) for at in range(ways)]


def in_child(work: Callable[[range], str], part: range, stack: ExitStack) -> Callable[[], str]:
    """Start `work`, and give a way to wait for its text. That is cut short if it fails."""
    reader, writer = os.pipe()
    source = stack.enter_context(open(reader))  # noqa: SIM115
    with open(writer, "w") as sink, suppress(OSError):
        if (child := os.fork()) == 0:
            try:
                source.close()
                sink.write(work(part))
                sink.flush()
            finally:
                os._exit(0)
        stack.callback(os.waitpid, child, 0)
        stack.callback(source.close)  # First, or a child whose text nobody reads would never end.
    return source.read
