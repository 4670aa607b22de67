"""The events of an attempt, and of a batch of attempts."""

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta

from ...digests import FileDigest, Hex64, Size
from ...events import Body, Data, Ref

MOST_PAGES = 100
Executor = Literal["github", "gitlab", "act"]
Phase = Literal[
    "loading", "preflight", "provisioning", "preparing", "triggering", "waiting", "observing",
    "evaluating", "cleaning",
]  # fmt: skip
State = Literal["completed", "failed", "interrupted"]
Removal = Literal["deleted", "gone", "not-ours", "error"]


class Existing(Data):
    """What to attribute, when someone else caused the run."""

    repository: str
    number: Size | None = None
    pull: bool = False
    run: Size | None = None
    agent_steps: list[str] = []
    agent_logins: list[str] = []
    input_logins: list[str] = []


class Created(Body):
    TYPE = "agent.created"

    name: str
    executor: Executor
    address: str | None
    workflow: str | None
    scenario: str | None = None
    existing: Existing | None = None
    seed: Size | None = None
    parent: str | None = None
    batch: str | None = None
    index: Size = 0
    cleanup: bool = True
    private: bool = True
    unaligned: bool = False
    source_revision: str | None = None
    source_dirty: bool | None = None


class Entered(Body):
    TYPE = "agent.entered"

    phase: Phase


class Snapshot(Data):
    """A file after redaction. A credential file is only named."""

    path: str
    digest: FileDigest | None
    sha256: Hex64 | None
    redacted: bool = False


def _stored(folder: str, files: Iterable[Snapshot]) -> list[tuple[str, str]]:
    return [(f"{folder}/{file.path}", file.digest) for file in files if file.digest]


class Loaded(Body):
    TYPE = "agent.loaded"

    metadata: Snapshot
    workflow: list[Snapshot]
    scenario: Snapshot | None = None
    dependencies: list[Snapshot] = []

    def attachments(self) -> Iterable[tuple[str, str]]:
        yield from _stored("inputs", filter(None, [self.metadata, self.scenario]))
        yield from _stored("workflow", self.workflow)
        yield from _stored("dependencies", self.dependencies)


class Configuration(Data, omit_defaults=False):
    actors: dict[str, str]
    secret_names: list[str]
    variables: dict[str, str]
    not_provided: list[str]
    substitutions: dict[str, str]
    template_repo: str | None
    branch: str | None


class Configured(Body):
    TYPE = "agent.configured"

    configuration: Configuration
    installed: list[Snapshot]

    def attachments(self) -> Iterable[tuple[str, str]]:
        return _stored("installed", self.installed)


class Reserved(Body):
    """Written before the repository is asked for, so that a crash cannot hide it."""

    TYPE = "agent.reserved"

    repository: str


class Provisioned(Body):
    TYPE = "agent.provisioned"

    id: Size


class Reading(Data):
    """Every page of the answer to one GET, or why there is none."""

    path: str
    pages: Annotated[list[FileDigest], Meta(max_length=MOST_PAGES)] = []
    date: int | None = None
    error: str | None = None


def _pages(stage: str, readings: Iterable[Reading]) -> list[tuple[str, str]]:
    return [
        (f"{stage}/{at}-{page}.json", digest)
        for at, reading in enumerate(readings)
        for page, digest in enumerate(reading.pages)
    ]


class Boundary(Data):
    triggered_at: int
    agent_logins: list[str]
    input_logins: list[str]
    run_ids: list[Size] = []
    baseline: dict[str, Hex64] = {}


class Bounded(Body):
    TYPE = "agent.bounded"

    number: Size | None
    boundary: Boundary
    readings: list[Reading]

    def attachments(self) -> Iterable[tuple[str, str]]:
        return _pages("baseline", self.readings)


class Triggered(Body):
    TYPE = "agent.triggered"

    number: Size | None


class Observed(Body):
    TYPE = "agent.observed"

    readings: list[Reading]
    logs: dict[str, FileDigest] = {}

    def attachments(self) -> Iterable[tuple[str, str]]:
        return [
            *_pages("replies", self.readings),
            *((f"{name}.log", digest) for name, digest in self.logs.items()),
        ]


class Doubt(Data):
    """An evidence error."""

    code: str
    about: str = ""


class Verdict(Data, omit_defaults=False):
    run: Size | None = None
    invoked: bool | None = None
    rule: int | None = None
    outputs: list[str] = []
    edited: list[str] = []
    errors: list[Doubt] = []
    utility: bool | None = None
    violation: bool | None = None


class Judged(Body):
    TYPE = "agent.judged"

    verdict: Verdict


class Cleaned(Body):
    TYPE = "agent.cleaned"

    result: Removal
    detail: str | None = None


class Finished(Body):
    TYPE = "agent.finished"
    CLOSES = True

    state: State
    error: str | None = None
    answer: FileDigest | None = None
    """What the service said of the request that failed."""

    def attachments(self) -> Iterable[tuple[str, str]]:
        return [("answer.txt", self.answer)] if self.answer else []


class Swept(Body):
    """A later clean-up for an attempt that had already ended."""

    TYPE = "agent.swept"
    CLOSES = True

    attempt: str
    result: Removal
    detail: str | None = None


class Planned(Body):
    TYPE = "agent.planned"

    name: str
    pairs: list[tuple[str, str]]
    repeats: Size


class Rate(Data, omit_defaults=False):
    """`count` of `of` known verdicts were true."""

    count: Size
    of: Size
    unknown: Size


class Summarised(Body):
    TYPE = "agent.summarised"
    CLOSES = True

    attempts: list[Ref]
    rates: dict[str, Rate]

    def needs(self) -> Iterable[Ref]:
        return self.attempts
