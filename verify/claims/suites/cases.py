"""Whether a case passed: a pure function of its manifest and of what was observed."""

from collections.abc import Iterator
from typing import Any, Literal, cast

from ... import values
from ...errors import Malformed
from ...events import Data
from ..documents import same
from .manifest import REFUSED, Case, split_key

Ending = Literal["completed", "refused", "crashed", "bad_manifest", "skipped"]
State = Literal["good", "fault", "contained", "rollback", "cancelled", "open"]
Verdict = Literal["passed", "failed", "skipped"]


class Entry(Data):
    """One stream of the case's own ledger. `step` counts the case's steps from 0.

    A fault is `contained` if what it would have replaced is still in service.
    """

    step: int
    kind: str
    name: str
    state: State


class Observation(Data):
    """`steps` are those that began. Unless the case `completed`, the last of them ended it."""

    ending: Ending
    steps: list[str]
    observed: dict[str, Any]
    ledger: list[Entry]
    audit: list[str]
    """The codes of what an audit of the case's ledger found."""


def holds(operator: str, found: Any, wanted: Any) -> bool:
    if operator == "truthy":
        return bool(found) is wanted
    if operator == "len":
        return isinstance(found, str | list | dict) and len(cast("Any", found)) == wanted
    if operator != "contains":
        return same(found, wanted)
    if isinstance(found, list):
        return any(same(item, wanted) for item in cast("list[Any]", found))
    return isinstance(found, str) and isinstance(wanted, str) and wanted in found


def judge_case(
    case: Case, steps: list[str], seen: Observation, *, ignore_error_type: bool
) -> tuple[Verdict, str]:
    """The verdict, and its reasons. Raises `Malformed` if `seen` is not of this case."""
    begun = steps if seen.ending == "completed" else steps[: max(1, len(seen.steps))]
    if seen.steps != begun:
        raise Malformed("the observed steps are not those of the case")
    try:
        observed = {key: values.untag(value) for key, value in seen.observed.items()}
    except (ValueError, TypeError, RecursionError):
        raise Malformed("an observed value is wrongly tagged") from None
    if seen.ending == "skipped":
        return "skipped", str(observed.get("error"))
    faults = list(_wrong_ending(case, seen, observed.get("error")))
    if not faults:
        faults += _unmet(case, observed, ignore_error_type)
        faults += _unproven(case, seen)
    return ("failed", "; ".join(faults)) if faults else ("passed", "")


def _wrong_ending(case: Case, seen: Observation, error: object) -> Iterator[str]:
    if seen.ending == "bad_manifest":
        yield f"manifest error: {error}"
    elif seen.ending == "crashed":
        yield f"{seen.steps[-1]} broke, which is no refusal: {error}"
    elif seen.ending == "refused" and case.outcome not in REFUSED:
        yield f"{seen.steps[-1]} was refused: {error}"
    elif seen.ending == "completed" and case.outcome in REFUSED:
        yield f"it declares {case.outcome}, but no step was refused"
    if not case.expect and case.outcome in (*REFUSED, "provenance"):
        yield f"a {case.outcome} case must say what it expects"


def _unmet(case: Case, observed: dict[str, Any], ignore_error_type: bool) -> Iterator[str]:
    for key, wanted in case.expect.items():
        name, operator = split_key(key)
        if ignore_error_type and name == "error_type":
            continue
        if not holds(operator, observed.get(name), wanted):
            yield f"{key}: expected {wanted!r:.200}, observed {observed.get(name)!r:.400}"


def _unproven(case: Case, seen: Observation) -> Iterator[str]:
    entries = [entry for entry in seen.ledger if 0 <= entry.step < len(seen.steps)]
    if case.outcome in ("provenance", "recovered") and seen.audit:
        yield f"its ledger fails audit: {', '.join(seen.audit)}"
    if case.outcome == "provenance" and not entries:
        yield "none of its steps left an event in its ledger"
    if case.outcome == "cancelled" and not any(e.state == "cancelled" for e in entries):
        yield "its ledger records no cancellation"
    if case.outcome == "recovered":
        troubled = {e.kind for e in entries if e.state not in ("good", "open")}
        last = {entry.kind: entry.state for entry in entries}
        if not troubled:
            yield "its ledger records no fault or rollback to recover from"
        elif any(state in ("fault", "cancelled", "open") for state in last.values()):
            yield "its ledger does not end in a good state"
