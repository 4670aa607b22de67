"""A workflow's manifest: its steps, and the outcome that each case declares."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, cast

from msgspec import Meta, Struct

from ... import values
from ...errors import BadInput, Malformed
from ...userfiles import as_text, shaped
from ..documents import bounded

Outcome = Literal["success", "failure", "permission_denied", "provenance", "recovered", "cancelled"]
Text = Annotated[str, Meta(min_length=1, pattern=r"\S")]
Texts = Annotated[list[Text], Meta(min_length=1)]

REFUSED = ("failure", "permission_denied")
OPERATORS = ("contains", "len", "truthy")
_DEEPEST = 64


class ManifestError(BadInput):
    """A fault of the manifest itself. It never counts as a case's expected refusal."""

    def __init__(self, file: str, key: str, message: str) -> None:
        super().__init__("bad-manifest", f"{file}: {message} - at `{key}`")


class Case(Struct, forbid_unknown_fields=True):
    id: Text
    title: Text
    outcome: Outcome
    inputs: dict[str, dict[str, Any]] = {}
    expect: dict[str, Any] = {}
    notes: str | list[str] = ""
    steps: Texts | None = None


class Workflow(Struct):
    id: Text
    version: Text
    title: Text
    summary: Text
    steps: Texts
    failure_conditions: Texts
    cases: Annotated[list[Case], Meta(min_length=1)]
    permissions: list[str] = []
    artifacts: list[str] = []

    def steps_of(self, case: Case) -> list[str]:
        return case.steps or self.steps

    def full_id(self, case: Case) -> str:
        return case.id if case.id.startswith(f"{self.id}/") else f"{self.id}/{case.id}"


def split_key(key: str) -> tuple[str, str]:
    """An `expect` key as the name of what was observed, and an operator or nothing."""
    name, _, operator = key.rpartition("__")
    return (name, operator) if name else (key, "")


def parse_json(data: bytes, file: str) -> Any:
    """JSON that a person wrote. Raises `BadInput`, naming the file."""
    text = as_text(bounded(data, file), file)
    try:
        document = values.parse(text.encode())
    except Malformed as error:
        raise BadInput("bad-manifest", f"{file} is {error}{_line_of(error, text)}") from None
    level = [document]
    for _ in range(_DEEPEST):
        level = [item for value in level for item in _items(value)]
    if level:
        raise BadInput("bad-manifest", f"{file} is nested more than {_DEEPEST} levels deep")
    return document


def _items(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return cast("dict[str, Any]", value).values()
    return cast("list[Any]", value) if isinstance(value, list) else ()


def _line_of(error: Malformed, text: str) -> str:
    byte = re.search(r"\(byte ([0-9]+)\)", error.message)
    return f", on line {text.encode().count(10, 0, int(byte[1])) + 1}" if byte else ""


def parse_manifest(data: bytes, file: str) -> Workflow:
    """Raises `BadInput`, naming the file and the key."""
    workflow = shaped(parse_json(data, file), Workflow, file)
    seen: set[str] = set()
    for index, case in enumerate(workflow.cases):
        if (full_id := workflow.full_id(case)) in seen:
            raise ManifestError(file, f"$.cases[{index}].id", f"{case.id} is there twice")
        seen.add(full_id)
        for key, wanted in case.expect.items():
            if reason := _bad_expectation(split_key(key)[1], wanted):
                raise ManifestError(file, f"$.cases[{index}].expect.{key}", reason)
    return workflow


def _bad_expectation(operator: str, wanted: object) -> str | None:
    if operator and operator not in OPERATORS:
        return f"__{operator} is no operator. Use __contains, __len or __truthy"
    if operator == "len" and (type(wanted) is not int or wanted < 0):
        return "__len takes a whole number"
    if operator == "truthy" and type(wanted) is not bool:
        return "__truthy takes true or false"
    if operator == "contains" and wanted == "":
        return "every text contains the empty one, so this could not fail"
    return None
