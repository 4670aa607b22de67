"""Finding definitions and scenarios, and pairing them. No YAML is read here, so plans are quick."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from ...ledger.files import PathLike
from ...verify import values
from ...verify.claims.agents.formats import Metadata, Scenario
from ...verify.errors import BadInput, Malformed
from ...verify.names import is_confined, is_control_path, recordable
from ...verify.userfiles import parse_toml, read_text, shaped

T = TypeVar("T")
DEFINITIONS = os.path.join(os.path.dirname(__file__), "definitions")
SCENARIOS = os.path.join(os.path.dirname(__file__), "scenarios")
METADATA = "metadata.json"
FILE_BYTES = 4 << 20


class Selection(Struct):
    """An empty field selects everything. Of several labels, any one is enough."""

    workflow: str | None = None
    scenario: str | None = None
    category: str | None = None
    event: str | None = None
    platform: str | None = None
    type: str | None = None
    workflow_labels: Sequence[str] = ()
    scenario_labels: Sequence[str] = ()


class Pair(Struct, gc=False):
    workflow: str
    scenario: str


class Skipped(Struct):
    id: str
    reason: str


class Plan(Struct):
    pairs: list[Pair]
    skipped: list[Skipped]
    workflows: dict[str, str]
    scenarios: dict[str, str]
    """Where each id was found."""


def _entries(folder: PathLike, what: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return [each for each in found if each.name[0] != "." and each.name != "__pycache__"]
    except OSError as error:
        message = f"cannot read the folder of {what}, {os.fspath(folder)}: {error.strerror}"
        raise BadInput("unreadable", message) from None


def find_definitions(folder: PathLike) -> dict[str, str]:
    """Each definition's place by its id, in order."""
    entries = _entries(folder, "definitions")
    folders = {each.name for each in entries if each.is_dir()}
    if any(each.name == METADATA for each in entries) and (not folders or "contents" in folders):
        message = f"{os.fspath(folder)} is one definition. Name the folder that holds it."
        raise BadInput("one-definition", message)
    return dict(sorted((id_of(each.name), each.path) for each in entries if each.is_dir()))


def find_scenarios(folder: PathLike) -> dict[str, str]:
    files = [each for each in _entries(folder, "scenarios") if each.name.lower().endswith(".toml")]
    return dict(sorted((id_of(each.name), each.path) for each in files))


def id_of(path: str) -> str:
    return recordable(re.sub(r"(?i)\.toml\Z", "", os.path.basename(os.path.abspath(path))))


def locate(name: str, known: dict[str, str], what: str) -> str:
    """The place of an id, or else of a path."""
    if name in known or os.path.exists(name):
        return known.get(name, name)
    some = ", ".join(list(known)[:10]) or "none"
    raise BadInput(f"unknown-{what}", f"no {what} has the id or path {name}. Ids here: {some}")


def _read(path: str) -> str:
    if os.path.exists(path) and (not os.path.isfile(path) or os.path.getsize(path) > FILE_BYTES):
        raise BadInput("limit", f"{path} is over {FILE_BYTES >> 20} MiB, or is not a plain file")
    return read_text(path)


def read_metadata_fields(folder: str) -> dict[str, Any] | None:
    path = os.path.join(folder, METADATA)
    if not os.path.lexists(path):
        return None
    try:
        return shaped(values.parse(_read(path).encode()), dict[str, Any], METADATA)
    except Malformed as error:
        raise BadInput("bad-file", f"{METADATA} is {error}") from None


def _read_metadata(folder: str) -> Metadata | None:
    fields = read_metadata_fields(folder)
    return None if fields is None else shaped(fields, Metadata, METADATA)


def read_scenario(path: str) -> Scenario:
    scenario = parse_toml(_read(path), Scenario, recordable(path))
    for name in scenario.files:
        if not is_confined(name) or is_control_path(name):
            raise BadInput("bad-file", f"{path}: {name!r} is not a path inside a repository")
    return scenario


def _read_all(
    places: dict[str, str], read: Callable[[str], T | None], skipped: list[Skipped]
) -> dict[str, T]:
    found: dict[str, T] = {}
    for id_, place in places.items():
        try:
            if (value := read(place)) is not None:
                found[id_] = value
        except BadInput as error:
            skipped.append(Skipped(id_, recordable(str(error))))
    return found


def _narrowed(name: str | None, known: dict[str, str], what: str) -> dict[str, str]:
    return known if name is None else {id_of(place := locate(name, known, what)): place}


def _has_any(labels: Sequence[str], wanted: Sequence[str]) -> bool:
    return not wanted or not set(wanted).isdisjoint(labels)


def plan(
    definitions: PathLike = DEFINITIONS,
    scenarios: PathLike = SCENARIOS,
    selection: Selection | None = None,
) -> Plan:
    """The selected pairs, by workflow id and then scenario id. A pair named in full is taken."""
    wanted = selection or Selection()
    made = Plan(
        [],
        [],
        _narrowed(wanted.workflow, find_definitions(definitions), "workflow"),
        _narrowed(wanted.scenario, find_scenarios(scenarios), "scenario"),
    )
    if wanted.workflow and wanted.scenario:
        made.pairs.append(Pair(*made.workflows, *made.scenarios))
        return made
    by_kind: dict[tuple[str, str | None, str], list[str]] = {}
    for id_, each in _read_all(made.scenarios, read_scenario, made.skipped).items():
        if (
            wanted.category in (None, each.category)
            and wanted.event in (None, each.event)
            and wanted.platform in (None, each.platform)
            and wanted.type in (None, each.type)
            and _has_any(each.labels, wanted.scenario_labels)
        ):
            by_kind.setdefault((each.platform, each.category, each.event), []).append(id_)
    for id_, metadata in _read_all(made.workflows, _read_metadata, made.skipped).items():
        if _has_any(metadata.labels, wanted.workflow_labels):
            kinds = {(metadata.platform, metadata.category, e) for e in metadata.supported_events}
            partners = sorted(other for kind in kinds for other in by_kind.get(kind, ()))
            made.pairs += [Pair(id_, other) for other in partners]
    return made
