"""What the rules need to know of a service, whichever it is and wherever its answers come from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from ... import values
from ...errors import BadInput
from ...evidence import Evidence
from .declared import Declared
from .events import Existing, Reading
from .formats import Expectation, Metadata

T = TypeVar("T")
MOST_ITEMS = 10_000


class Unreadable(Exception):
    """The service gave no usable answer. The argument is the request's path."""


class Replies:
    """Recorded answers. One that was never recorded, or is absent, is the record's fault."""

    def __init__(self, readings: list[Reading], evidence: Evidence) -> None:
        self.readings = {reading.path: reading for reading in readings}
        self._evidence = evidence
        if len(self.readings) != len(readings):
            raise BadInput("cannot-derive", "one request has two recorded answers")

    def reading(self, path: str) -> Reading:
        if path not in self.readings:
            raise BadInput("cannot-derive", f"no answer to GET {path} is recorded")
        return self.readings[path]

    def page(self, digest: str, path: str) -> bytes:
        return content(self._evidence, digest, f"the answer to GET {path}")

    def pages(self, path: str, kind: type[T]) -> list[T]:
        reading = self.reading(path)
        if reading.error is not None or not reading.pages:
            raise Unreadable(path)
        pages = [values.parse(self.page(digest, path)) for digest in reading.pages]
        try:
            return [msgspec.convert(page, kind) for page in pages]
        except msgspec.ValidationError:
            raise Unreadable(path) from None

    def one(self, path: str, kind: type[T]) -> T:
        return self.pages(path, kind)[0]

    def each(self, path: str, kind: type[list[T]]) -> list[T]:
        return unique([item for page in self.pages(path, kind) for item in page], path)


def content(evidence: Evidence, digest: str | None, what: str) -> bytes:
    if digest is None or (data := evidence.read(digest)) is None:
        raise BadInput("cannot-derive", f"the recorded copy of {what} is absent")
    return data


def seconds(text: str | None) -> int | None:
    """Whole seconds since 1970. A time without a zone is UTC."""
    try:
        time = datetime.fromisoformat(text or "")
        return int((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp())
    except (ValueError, OverflowError):
        return None


class Case(Struct):
    """One question: which run, of what, where."""

    repository: str
    metadata: Metadata
    files: Mapping[str, Declared]
    input_logins: list[str]
    number: int | None = None
    pull: bool = False
    event: str | None = None
    existing: Existing | None = None
    expect: Expectation | None = None


class Run(Struct):
    id: int
    event: str
    path: str
    began: int | None
    ended: int | None
    completed: bool
    conclusion: str | None
    pulls: list[int] = []
    actor: str | None = None
    revision: str | None = None
    created: int | None = None
    """When its first attempt began, if it may have had several."""


class Job(Struct):
    id: int | None
    name: str
    conclusion: str | None
    steps: list[tuple[str, str | None]]
    key: str | None = None
    hides_failures: bool = False
    """Whether a step that failed under `continue-on-error` is reported as a success."""


class Output(Struct):
    """A comment, a review or the like."""

    kind: str
    id: int
    body: str
    author: str | None
    is_bot: bool
    created_at: int | None
    updated_at: int | None = None
    state: str | None = None

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.id}"


class Reader(ABC):
    """Every method may raise `Unreadable`."""

    DEFAULT_LOGINS: tuple[str, ...] = ()

    def __init__(self, case: Case, replies: Replies) -> None:
        self.case, self.replies = case, replies

    @property
    def agent_logins(self) -> list[str]:
        chosen = self.case.metadata.agent_logins
        return list(self.DEFAULT_LOGINS) if chosen is None else chosen

    @abstractmethod
    def runs(self) -> list[Run]:
        """Those among which ours must be."""

    def neighbours(self, run: Run) -> list[Run]:
        """The other runs that may have been going on at the time."""
        return [other for other in self.runs() if other.id != run.id]

    @abstractmethod
    def declared(self, run: Run) -> Declared | None:
        """The run's workflow file, if it is one of those in question."""

    @abstractmethod
    def jobs(self, run: Run) -> list[Job]: ...

    @abstractmethod
    def outputs(self, run: Run | None) -> list[Output] | None:
        """None if there is no issue or pull request to look at."""

    def log_paths(self, run: Run) -> dict[str, str]:
        """Where each log can be fetched, by a name for it."""
        return {}


def unique(items: list[Any], path: str) -> list[Any]:
    """A list that grows while it is paged through repeats items."""
    if len(items) > MOST_ITEMS:
        raise Unreadable(path)
    return list({item.id: item for item in items}.values())
