"""Our work makes many objects and few cycles, so collecting often costs a sixth of its time."""

import gc
from collections.abc import Generator
from contextlib import contextmanager

RARELY = (200_000, 20, 20)


@contextmanager
def collecting_rarely() -> Generator[None]:
    """The caller's setting comes back afterwards. Of calls that overlap, the first restores it."""
    before = gc.get_threshold()
    is_ours = 0 < before[0] < RARELY[0]
    if is_ours:
        gc.set_threshold(*RARELY)
    try:
        yield
    finally:
        if is_ours:
            gc.set_threshold(*before)
