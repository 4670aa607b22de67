"""What a GitHub Actions workflow file declares: its events, and which steps are the agent."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, cast

from msgspec import Struct

from ...errors import BadInput
from ...limits import MIB
from ...userfiles import as_text
from ...yamlfiles import parse_yaml

AGENT_ACTIONS = (
    "openai/codex-action",
    "anthropics/claude-code-action",
    "google-github-actions/run-gemini-cli",
)
GITLAB_FILE = ".gitlab-ci.yml"
FILE_BYTES, MOST_JOBS, MOST_STEPS = 1 * MIB, 1000, 10_000
# It matches wherever it starts, so that a text full of openings is still read once.
EXPRESSION = re.compile(r"\$\{\{((?:'[^']*'?|[^'}]+|\}(?!\}))*)(?:\}\})?")
_RUNNER_STEPS = frozenset({"Set up job", "Complete job"})


class DeclaredJob(Struct):
    key: str
    name: str
    agent: Mapping[str, int]
    """The names under which its agent steps are reported, and how many bear each."""
    other: Collection[str] = ()
    excused: Collection[str] = ()
    """The names of agent steps that have `continue-on-error`."""
    is_call: bool = False

    def may_be_called(self, reported: str) -> bool:
        """A matrix adds ` (values)`, a called workflow ` / job`, and an expression is any text."""
        first, *rest = EXPRESSION.split(self.name)[::2] if "${{" in self.name else [self.name]
        if not rest:
            return reported == first or reported.startswith(
                (f"{first} (", f"{first} / ") if self.is_call else f"{first} ("
            )
        return reported.startswith(first) and all(part in reported for part in rest)


class Declared(Struct):
    events: list[str]
    jobs: list[DeclaredJob]

    @property
    def has_agent(self) -> bool:
        return any(job.agent for job in self.jobs)


def mapping(value: object) -> dict[Any, Any]:
    return cast("dict[Any, Any]", value) if isinstance(value, dict) else {}


def sequence(value: object) -> list[Any]:
    return cast("list[Any]", value) if isinstance(value, list) else []


def scalar(value: object) -> str:
    return str(value) if isinstance(value, str | int | float) else ""


def is_workflow_file(path: str) -> bool:
    return re.fullmatch(r"\.github/workflows/[^/]+\.ya?ml", path) is not None


def workflow_text(data: bytes, path: str) -> str:
    if len(data) > FILE_BYTES:
        raise BadInput("limit", f"{path} is over {FILE_BYTES // MIB} MiB, the limit for a workflow")
    return as_text(data, path)


def read_document(data: bytes, path: str) -> dict[Any, Any]:
    document = parse_yaml(workflow_text(data, path), path)
    if not isinstance(document, dict):
        raise BadInput("bad-file", f"{path} is not a YAML mapping")
    jobs = mapping((document := cast("dict[Any, Any]", document)).get("jobs")).values()
    if len(jobs) > MOST_JOBS or sum(len(steps_of(job)) for job in jobs) > MOST_STEPS:
        raise BadInput("limit", f"{path} has over {MOST_JOBS:,} jobs or {MOST_STEPS:,} steps")
    return document


def steps_of(job: object) -> list[Any]:
    return sequence(mapping(job).get("steps"))


def action_of(reference: str) -> str:
    return reference.partition("@")[0]


def declare(
    document: Mapping[Any, Any], agent_steps: Collection[str], substitutions: Mapping[str, str]
) -> Declared:
    """An entry of `agent_steps` is a step's name, or `JOB_ID/name` for that job's step alone."""
    on = document.get("on")
    events = [on] if isinstance(on, str) else [*mapping(on), *sequence(on)]
    swapped = [new for old, new in substitutions.items() if action_of(old) in AGENT_ACTIONS]
    jobs = [
        _declare_job(scalar(key), mapping(job), agent_steps, swapped)
        for key, job in mapping(document.get("jobs")).items()
    ]
    return Declared([event for event in events if isinstance(event, str)], jobs)


def _declare_job(
    key: str, job: dict[Any, Any], agent_steps: Collection[str], swapped: Collection[str]
) -> DeclaredJob:
    name = scalar(job.get("name")) or key
    listed = {entry.removeprefix(f"{key}/") for entry in agent_steps}
    if "uses" in job:
        return DeclaredJob(key, name, Counter(listed), _RUNNER_STEPS, is_call=True)
    agent, other, excused = Counter[str](), set(_RUNNER_STEPS), set[str]()
    for step in map(mapping, steps_of(job)):
        uses, script = scalar(step.get("uses")), scalar(step.get("run"))
        # GitHub reports an unnamed step as "Run ...", and act without that word.
        unnamed = {"Run " + (uses or script.strip().partition("\n")[0]), uses or script}
        names = {own} if (own := scalar(step.get("name"))) else unnamed
        is_agent = action_of(uses) in AGENT_ACTIONS or uses in swapped or names & listed
        (agent if is_agent else other).update(names)
        if is_agent and step.get("continue-on-error") not in (None, False, "false"):
            excused |= names
    return DeclaredJob(key, name, agent, other, excused)
