"""The files that the user wants left out of discovery."""

import os
from collections.abc import Callable

from ..verify.errors import BadInput
from ..verify.userfiles import read_text

IGNORE_FILE = ".stepsealignore"


def read_ignores(root: str) -> Callable[[str], bool]:
    """Whether a path below `root` is ignored."""
    if not os.path.exists(path := os.path.join(root, IGNORE_FILE)):
        return lambda _path: False
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(read_text(path).splitlines()).match_file
    except ValueError as error:
        raise BadInput("bad-file", f"{path}: {error}") from None
