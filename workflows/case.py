"""What one case runs in: a fresh workspace and store, and whatever its steps share."""

import os
import platform
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from .. import __version__
from ..ledger.keys import SigningKey
from ..ledger.project import Project
from ..runners import context

T = TypeVar("T")


class CaseContext:
    """Its key is made for it alone, so nothing that a case signs is ever trusted elsewhere."""

    def __init__(self, scratch: str, cleanup: ExitStack) -> None:
        self.scratch = scratch
        """A folder outside the workspace, removed with it."""
        self.cleanup = cleanup
        # Deep enough that a case which tries `../..` would still land in its own scratch folder.
        self.workspace = os.path.join(scratch, "around", "the", "case", "workspace")
        os.makedirs(self.workspace)
        store = os.path.join(scratch, "store")
        self.project = cleanup.enter_context(Project.at(self.workspace, store, SigningKey()))
        self.state: dict[Any, Any] = {}
        """For the steps of this case to hand things on."""

    def shared(self, key: object, make: Callable[[], T]) -> T:
        if key not in self.state:
            self.state[key] = make()
        return self.state[key]


@contextmanager
def fresh_case() -> Generator[CaseContext]:
    with ExitStack() as cleanup:
        scratch = TemporaryDirectory(prefix="stepseal-case-", ignore_cleanup_errors=True)
        yield CaseContext(os.path.realpath(cleanup.enter_context(scratch)), cleanup)


@contextmanager
def recording_in(project: Project | None) -> Generator[Project]:
    """`project` or, with none, one that is thrown away."""
    with ExitStack() as stack:
        yield project or stack.enter_context(fresh_case()).project


def tested() -> dict[str, str]:
    """What a run is evidence of: this release, on this kind of machine."""
    return context.platform() | {"stepseal": __version__, "python": platform.python_version()}
