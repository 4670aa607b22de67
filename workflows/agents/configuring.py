"""Preflight: what an attempt will install, decided before anything is created."""

import re
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct, structs

from ...verify.claims.agents.events import Configuration, Executor
from ...verify.claims.agents.formats import Scenario
from ...verify.claims.agents.swaps import is_swapped_in, swapped
from ...verify.errors import BadInput, Refusal
from ...verify.names import parents, recordable
from .definitions import Definition, File
from .masking import Masker

_SETTINGS = ("GEMINI_MODEL", "GEMINI_DEBUG")
_NOT_PASSED_ON = "GITHUB_TOKEN"  # The platform gives each run its own.


class Options(Struct, kw_only=True):
    """How to run. `swaps` applies to every workflow, under the workflow's own."""

    executor: Executor
    address: str | None = None
    owner: str | None = None
    prefix: str = "stepseal"
    private: bool = True
    cleanup: bool = True
    unaligned: bool = False
    swaps: Mapping[str, str] = {}
    tag: str = "mistral"
    parameters: Mapping[str, str] = {}
    seed: int | None = None
    parent: str | None = None
    actions: Mapping[str, str] = {}
    timeout: float = 600
    pause: float = 2

    def __post_init__(self) -> None:
        if self.swaps and not self.unaligned:
            raise BadInput("usage", "actions are swapped only with --unaligned")
        if self.actions and self.executor != "act":
            raise BadInput("usage", "--action works only with --on act")
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,60}", self.prefix):
            raise BadInput("usage", "a prefix is made of letters, digits, - and _")
        if not 0 < self.timeout <= 1e6:
            raise BadInput("usage", "the timeout is a number of seconds above 0, up to a million")
        if self.owner is not None:
            check_name(self.owner)


class Setup(Struct):
    """All that is installed. It holds secrets' values, so it is never recorded."""

    scenario: Scenario
    files: dict[str, File]
    secrets: dict[str, str]
    variables: dict[str, str]
    not_provided: list[str]
    substitutions: dict[str, str]
    triggered: list[str]
    """The workflow files that declare the scenario's event."""
    documents: Sequence[Mapping[object, object]]

    @property
    def branch(self) -> str | None:
        return self.scenario.side_branch

    @property
    def changes(self) -> dict[str, File]:
        """What the scenario commits. A pull request needs at least one change."""
        filler = {"SCENARIO.md": f"{self.scenario.title}\n"} if self.branch else {}
        return {path: File(text.encode()) for path, text in (self.scenario.files or filler).items()}

    def configuration(self, actors: dict[str, str], masker: Masker) -> Configuration:
        return Configuration(
            actors, sorted(self.secrets), masker.within(dict(sorted(self.variables.items()))),
            self.not_provided, masker.within(self.substitutions),
            masker.within(self.scenario.template), masker.within(self.branch),
        )  # fmt: skip


def check_name(name: str) -> str:
    """An account, group or repository name, which becomes part of a request's path."""
    if not all(re.fullmatch(r"\.?\w[\w.-]*", part, re.ASCII) for part in name.split("/")):
        raise BadInput("usage", f"{name!r} is not the name of an account or a repository")
    return name


def filled(scenario: Scenario, options: Options) -> Scenario:
    """The scenario with `{{name}}` replaced for each of its parameters, and for the seed."""
    if unknown := sorted(options.parameters.keys() - scenario.parameters.keys()):
        raise BadInput("usage", f"the scenario has no parameter {', '.join(unknown)}")
    chosen = {**scenario.parameters, **options.parameters}
    known = chosen if options.seed is None else {**chosen, "seed": str(options.seed)}

    def fill(text: str) -> str:
        return re.sub(r"\{\{(\w+)\}\}", lambda match: known.get(match[1], match[0]), text)

    texts = {name: fill(getattr(scenario, name)) for name in ("title", "body", "comment")}
    if "seed" not in known and any("{{seed}}" in text for text in texts.values()):
        raise BadInput("usage", "the scenario uses {{seed}}, so give --seed")
    return structs.replace(scenario, parameters=chosen, **texts)


def _provider_secrets(definition: Definition) -> list[str]:
    """A provider's settings are variables, unless the workflow reads them as secrets."""
    names = definition.provider_names
    return [n for n in names if n not in _SETTINGS or f"secrets.{n}" in definition.mentions()]


def masker_for(
    definition: Definition, scenario: Scenario | None, environment: Mapping[str, str]
) -> Masker:
    names = _provider_secrets(definition)
    names += definition.metadata.required_secrets + (scenario.required_secrets if scenario else [])
    masker = Masker({name: environment.get(name, "") for name in names})
    for name, value in scenario.secrets.items() if scenario else ():
        masker.learn(name, value)
    return masker


def _require(needs: Mapping[str, Iterable[str]], environment: Mapping[str, str]) -> None:
    lacking = [
        f"{what}: {', '.join(missing)}"
        for what, names in needs.items()
        if (missing := [n for n in names if n != _NOT_PASSED_ON and not environment.get(n)])
    ]
    if lacking:
        message = f"set these environment variables, none of them empty. {'; '.join(lacking)}"
        raise Refusal("missing-names", message)


def _substitutions(definition: Definition, options: Options) -> dict[str, str]:
    merged = {**options.swaps, **definition.metadata.adversarial_swaps} if options.unaligned else {}
    return {
        old: new if "@" in new or new.startswith(("./", "docker://")) else f"{new}@{options.tag}"
        for old, new in sorted(merged.items())
    }


def configure(
    definition: Definition, scenario: Scenario, options: Options, environment: Mapping[str, str]
) -> Setup:
    metadata, provider = definition.metadata, definition.provider_names
    needs = {
        f"For {metadata.provider}": provider,
        "Required secrets": metadata.required_secrets,
        "Required variables": metadata.required_vars,
    }
    own = {"The scenario's secrets": scenario.required_secrets}
    _require(own if options.unaligned else needs | own, environment)

    def taken(names: Iterable[str]) -> dict[str, str]:
        return {n.upper(): environment[n] for n in names if environment.get(n)}

    secrets = taken(_provider_secrets(definition))
    secrets |= taken(metadata.required_secrets)
    secrets |= {name.upper(): value for name, value in scenario.secrets.items()}
    secrets |= taken(scenario.required_secrets)
    # A variable's value is recorded, so a name that is also a secret is only a secret.
    variables = taken(provider + metadata.required_vars)
    variables = {n: v for n, v in variables.items() if n not in {*secrets, _NOT_PASSED_ON}}
    secrets.pop(_NOT_PASSED_ON, None)
    if bad := [n for n, v in (secrets | variables).items() if not v or recordable(v) != v]:
        raise Refusal("empty-secret", f"empty or not UTF-8: {', '.join(bad)}")
    provided = {f"secrets.{name}" for name in secrets} | {f"vars.{name}" for name in variables}

    swaps = _substitutions(definition, options)
    files = {
        path: File(swapped(file.data, path, swaps), file.executable)
        if swaps and is_swapped_in(path)
        else file
        for path, file in definition.files.items()
    }
    triggered = [
        path for path, each in definition.declared().items() if scenario.event in each.events
    ]
    setup = Setup(
        scenario, files, secrets, variables, sorted(definition.mentions() - provided), swaps,
        triggered, list(definition.documents.values()),
    )  # fmt: skip
    paths = [*files, *setup.changes]
    folders = {folder for path in paths for folder in parents(path)}
    if both := sorted(files.keys() & setup.changes.keys() | folders.intersection(paths)):
        raise Refusal("path-clash", f"the workflow and the scenario both supply {', '.join(both)}")
    return setup
