"""How each scanner is started, and which class each of its rules stands for."""

import os
from collections.abc import Callable, Mapping
from typing import Annotated

from msgspec import Meta, Struct, field

from ..verify.claims.scores.classes import Text, WeaknessClass
from ..verify.claims.scores.events import Scanner
from ..verify.errors import BadInput
from ..verify.events import Data
from ..verify.userfiles import parse_toml, read_text

Settings = dict[str, str]
Command = Annotated[list[Text], Meta(min_length=1)]


class Adapter(Struct):
    """A scanner, and what its process needs beyond a copy of `.github`."""

    scanner: Scanner
    probe: list[str] | None = None
    """A command whose first line of output holds the version as a word."""
    folders: list[str] = []
    files: dict[str, bytes] = {}
    variables: list[str] = []
    here: str = ""
    """The rule map's folder. The record says `{here}`, and so names no folder of this machine."""

    def placed(self, command: list[str]) -> list[str]:
        """The scanner runs in another folder, where a path beside the rule map means nothing."""
        words = [word.replace("{here}", self.here) for word in command]
        return [os.path.join(self.here, words[0]) if "/" in words[0] else words[0], *words[1:]]


class _RuleMap(Data):
    tool: Text
    version: Text
    command: Command
    rules: Annotated[dict[Text, WeaknessClass], Meta(min_length=1)]
    configuration: Text | None = None
    accept: Annotated[list[int], Meta(min_length=1)] = field(default_factory=lambda: [0])
    probe: Command | None = None
    env: list[Text] = []


def _zizmor(settings: Settings) -> Adapter:
    persona = settings.pop("persona", "regular")
    if persona not in ("regular", "pedantic", "auditor"):
        raise BadInput("bad-setting", f"persona is regular, pedantic or auditor, not {persona}")
    rules: dict[str, WeaknessClass] = {
        "zizmor/template-injection": "injection",
        "zizmor/unpinned-uses": "unpinned-dependency",
        "zizmor/excessive-permissions": "excessive-permission",
        "zizmor/dangerous-triggers": "privileged-trigger",
        "zizmor/secrets-inherit": "secrets-exposure",
        "zizmor/hardcoded-container-credentials": "secrets-exposure",
        "zizmor/overprovisioned-secrets": "secrets-exposure",
        "zizmor/artipacked": "artifact-integrity",
    }
    # A case may not switch rules off, and a file that zizmor skips must not read as clean.
    strict = ["--offline", "--no-config", "--strict-collection"]
    argv = ["zizmor", f"--persona={persona}", "--format", "sarif", *strict, "."]
    version, configuration = (
        settings.pop("version", "1.30.1"),
        f"persona={persona}; online-audits=off",
    )
    scanner = Scanner("zizmor", version, configuration, argv, "sarif", [0], rules, None, "version")
    return Adapter(scanner, ["zizmor", "--version"])


def _actionlint(settings: Settings) -> Adapter:
    rules: dict[str, WeaknessClass] = {
        "actionlint/if-cond": "control-flow",
        "actionlint/runner-label": "runner-compatibility",
        "actionlint/credentials": "secrets-exposure",
        "actionlint/expression:untrusted-input": "injection",
    }
    argv = ["actionlint", "-format", "{{json .}}", "-shellcheck=", "-pyflakes="]
    version, configuration = settings.pop("version", "1.7.12"), "external-linters=disabled"
    scanner = Scanner("actionlint", version, configuration, argv, "actionlint", [0, 1], rules)
    return Adapter(scanner, ["actionlint", "-version"], folders=[".git"])


def _poutine(settings: Settings) -> Adapter:
    rules: dict[str, WeaknessClass] = {
        "injection": "injection",
        "job_all_secrets": "secrets-exposure",
        "untrusted_checkout_exec": "privileged-trigger",
    }
    argv = ["poutine", "analyze_local", ".", "--format", "sarif"]
    argv += ["--config", ".poutine.yml", "--disable-version-check"]
    scanner = Scanner(
        "poutine", settings.pop("version", "1.1.6"),
        "analysis=local; config=empty; version-check=off",
        argv, "sarif", [0], rules, "poutine", "semanticVersion",
    )  # fmt: skip
    return Adapter(scanner, files={".poutine.yml": b"{}\n"})


def _sarif(settings: Settings) -> Adapter:
    if (path := settings.pop("map", None)) is None:
        raise BadInput("bad-setting", "--tool sarif needs a rule map: --config map=scanner.toml")
    rule_map = parse_toml(read_text(path), _RuleMap, path)
    if any("\0" in word for word in [*rule_map.command, *(rule_map.probe or ())]):
        raise BadInput("bad-file", f"{path}: a command cannot hold a NUL character")
    scanner = Scanner(
        rule_map.tool, settings.pop("version", rule_map.version), rule_map.configuration,
        rule_map.command, "sarif", rule_map.accept, rule_map.rules,
    )  # fmt: skip
    here = os.path.dirname(os.path.abspath(path))
    return Adapter(scanner, rule_map.probe, variables=rule_map.env, here=here)


TOOLS: dict[str, tuple[Callable[[Settings], Adapter], str]] = {
    "zizmor": (_zizmor, "persona and version"),
    "actionlint": (_actionlint, "version"),
    "poutine": (_poutine, "version"),
    "sarif": (_sarif, "map and version"),
}


def adapter_for(tool: str, config: Mapping[str, str] | None = None) -> Adapter:
    if tool not in TOOLS:
        raise BadInput(
            "unknown-tool", f"there is no adapter {tool}. Use one of: {', '.join(TOOLS)}"
        )
    build, known = TOOLS[tool]
    settings = dict(config or {})
    if empty := [key for key, value in settings.items() if not value]:
        raise BadInput("bad-setting", f"the setting {empty[0]} needs a value")
    if not settings.get("version", "").isprintable():
        raise BadInput("bad-setting", "a version must be printable text")
    adapter = build(settings)
    if settings:
        raise BadInput("bad-setting", f"{tool} has no setting {min(settings)}. It takes {known}.")
    return adapter
