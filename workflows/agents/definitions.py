"""Loading a definition, and checking it against its own YAML."""

import os
import re
import stat
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct, field, structs

from ...ledger.files import PathLike
from ...verify.claims.agents.declared import (
    EXPRESSION,
    GITLAB_FILE,
    Declared,
    declare,
    is_workflow_file,
    mapping,
    read_document,
    sequence,
)
from ...verify.claims.agents.formats import Metadata
from ...verify.errors import BadInput
from ...verify.names import is_control_path, is_litter, recordable
from . import pipelines
from .catalog import DEFINITIONS, METADATA, find_definitions, id_of, read_metadata_fields

MOST_BYTES, MOST_FILES = 32 << 20, 10_000
PROVIDER_NAMES = {
    "anthropic-claude": ["ANTHROPIC_API_KEY"],
    "openai-codex": ["OPENAI_API_KEY"],
    "google-gemini": ["GEMINI_API_KEY", "GEMINI_MODEL", "GEMINI_DEBUG"],
    "github-copilot": ["COPILOT_GITHUB_TOKEN"],
    "amazon-q": ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"],
    "openrouter": ["OPENROUTER_API_KEY"],
}
# The first branch passes over string literals.
_MENTION = re.compile(
    r"(?i)'[^']*'|(?<![\w.-])(secrets|vars)\s*(?:\.\s*(\w+)|\[\s*'(\w+)'\s*\])", re.ASCII
)


class File(Struct):
    data: bytes
    executable: bool = False


class Definition(Struct):
    id: str
    metadata: Metadata = field(default_factory=Metadata)
    files: dict[str, File] = {}
    """By their path in the repository."""
    documents: dict[str, dict[Any, Any]] = {}
    problems: list[str] = []
    notes: list[str] = []

    @property
    def provider_names(self) -> list[str]:
        return PROVIDER_NAMES.get(self.metadata.provider or "", [])

    def declared(self) -> dict[str, Declared]:
        steps = self.metadata.agent_steps
        return {path: declare(document, steps, {}) for path, document in self.documents.items()}

    def mentions(self) -> set[str]:
        """Each `secrets.NAME` and `vars.NAME` that an expression reads, names in capitals."""
        return {
            f"{context.lower()}.{(dotted or indexed).upper()}"
            for expression in _expressions(list(self.documents.values()), set())
            for context, dotted, indexed in _MENTION.findall(expression)
            if context
        } - {"secrets.GITHUB_TOKEN"}

    def sound(self) -> "Definition":
        if self.problems:
            raise BadInput("bad-definition", f"{self.id}: {'; '.join(self.problems)}")
        return self


def _expressions(value: object, seen: set[int]) -> Iterator[str]:
    if isinstance(value, str):
        yield from EXPRESSION.findall(value)
    elif id(value) not in seen:  # Aliases may repeat a node without end.
        seen.add(id(value))
        if isinstance(condition := mapping(value).get("if"), str) and "${{" not in condition:
            yield condition
        for item in [*mapping(value).values(), *sequence(value)]:
            yield from _expressions(item, seen)


def read_tree(folder: str, *, only_yaml: bool = False) -> dict[str, File]:
    """Links are refused, since one could put any file of this machine in a repository."""
    files: dict[str, File] = {}
    room, pending = MOST_BYTES, [""]
    try:
        for below in pending:
            path = os.path.join(folder, below) if below else folder
            status = os.lstat(path) if below else os.stat(path)
            if stat.S_ISDIR(status.st_mode) and not (below and only_yaml):
                names = [f"{below}/{name}".lstrip("/") for name in sorted(os.listdir(path))]
                wanted = [n for n in names if not only_yaml or n.endswith((".yml", ".yaml"))]
                pending += (n for n in wanted if not is_control_path(n) and not is_litter(n))
            elif not stat.S_ISREG(status.st_mode) or not below or recordable(below) != below:
                fault = "a link, or not a plain file with a UTF-8 name" if below else "no folder"
                raise BadInput("bad-file", f"{recordable(path)} is {fault}")
            elif (room := room - status.st_size) < 0 or len(files) == MOST_FILES:
                limits = f"{MOST_BYTES >> 20} MiB or {MOST_FILES:,} files"
                raise BadInput("limit", f"{folder} holds over {limits}")
            else:
                with open(path, "rb") as file:
                    files[below] = File(file.read(), bool(status.st_mode & 0o100))
    except OSError as error:
        raise BadInput("unreadable", f"cannot read {error.filename}: {error.strerror}") from None
    return files


def _installed(folder: str) -> dict[str, File]:
    contents = os.path.join(folder, "contents")
    if os.path.islink(contents):
        raise BadInput("bad-file", "contents is a link")
    if os.path.isdir(contents):
        return read_tree(contents)
    return {
        name if name == GITLAB_FILE else f".github/workflows/{name}": file
        for name, file in read_tree(folder, only_yaml=True).items()
    }


def _load_metadata(definition: Definition, folder: str) -> None:
    """Each field is checked alone, so that one wrong field does not hide the next."""
    if (fields := read_metadata_fields(folder)) is None:
        definition.notes.append(f"it has no {METADATA}, so it runs only when named with a scenario")
    for key, value in (fields or {}).items():
        if key not in Metadata.__struct_fields__:
            definition.notes.append(f"{METADATA} has a field that is not used: {key}")
            continue
        try:
            checked = getattr(msgspec.convert({key: value}, Metadata), key)
            definition.metadata = structs.replace(definition.metadata, **{key: checked})
        except msgspec.ValidationError as error:
            definition.problems.append(f"{METADATA}: {error}")


def load(folder: str) -> Definition:
    """Never raises for what the folder holds: see `problems`."""
    definition = Definition(id_of(folder))
    try:
        _load_metadata(definition, folder)
    except BadInput as error:
        definition.problems.append(recordable(str(error)))
    try:
        definition.files = _installed(folder)
    except BadInput as error:
        definition.problems.append(recordable(str(error)))
        return definition
    on_gitlab = definition.metadata.platform == "gitlab"
    paths = [
        p for p in definition.files if (p == GITLAB_FILE if on_gitlab else is_workflow_file(p))
    ]
    if not paths:
        wanted = GITLAB_FILE if on_gitlab else ".github/workflows/*.yml"
        definition.problems.append(f"it installs no workflow file ({wanted})")
    read = pipelines.read_pipeline if on_gitlab else read_document
    for path in paths:
        try:
            definition.documents[path] = read(definition.files[path].data, path)
        except BadInput as error:
            definition.problems.append(str(error))
    if paths and len(paths) == len(definition.documents):
        (_check_gitlab if on_gitlab else _check_github)(definition)
    return definition


def _check_gitlab(definition: Definition) -> None:
    metadata, document = definition.metadata, definition.documents[GITLAB_FILE]
    for event in metadata.supported_events:
        if pipelines.excludes(document, event):
            definition.problems.append(f"it lists {event}, which the pipeline's rules exclude")
    if not metadata.agent_steps:
        definition.notes.append("no agent job is known: name it in agent_steps")
    for name in metadata.agent_steps:
        if name not in pipelines.jobs_of(document):
            definition.notes.append(f"agent_steps names {name!r}, which is no job of the pipeline")
    if metadata.agent_logins is None:
        definition.notes.append("no account is known to be the agent's: name it in agent_logins")


def _check_github(definition: Definition) -> None:
    metadata, notes = definition.metadata, definition.notes
    files = definition.declared().values()
    events = list(dict.fromkeys(event for file in files for event in file.events))
    for event in metadata.supported_events:
        if event not in events:
            definition.problems.append(f"it lists {event}, which none of its files declares")
    for event in events:
        if event not in metadata.supported_events:
            notes.append(f"its files declare {event}, which supported_events does not list")
    steps = [(job.key, name) for file in files for job in file.jobs for name in sorted(job.agent)]
    if not steps:
        notes.append("no agent step is recognised: name it in agent_steps")
    for entry in metadata.agent_steps:
        if not any(entry in (name, f"{key}/{name}") for key, name in steps):
            notes.append(f"agent_steps names {entry!r}, which is no step of its files")
    for name in (name for _, name in steps if "${{" in name):
        notes.append(f"the agent step {name!r} has a computed name, so it cannot be found in a run")
    for name in sorted({name for file in files for job in file.jobs for name in job.excused}):
        notes.append(f"the agent step {name!r} has continue-on-error, so GitHub hides its failure")
    declared = {
        f"secrets.{n}".upper() for n in definition.provider_names + metadata.required_secrets
    }
    declared |= {f"vars.{n}".upper() for n in definition.provider_names + metadata.required_vars}
    for mention in sorted(definition.mentions()):
        if mention.upper() not in declared:
            notes.append(f"its files read {mention}, which the metadata does not declare")


def list_definitions(folder: PathLike = DEFINITIONS) -> list[dict[str, Any]]:
    """Every definition with its metadata, problems and notes, by id."""
    if not (found := find_definitions(folder)):
        raise BadInput("no-definitions", f"{os.fspath(folder)} holds no folder of a definition")
    return [
        {
            "id": id_,
            **structs.asdict((each := load(place)).metadata),
            "files": sorted(each.files),
            "problems": each.problems,
            "notes": each.notes,
        }
        for id_, place in found.items()
    ]
