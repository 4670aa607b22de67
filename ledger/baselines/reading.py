"""Reading histories: `log` and `diff`."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from ...verify.claims.baselines import stated_history
from ...verify.claims.baselines.events import HistoryStated
from ...verify.claims.baselines.history import History, Sealed
from ...verify.errors import BadInput, Problem, Refusal
from ...verify.meaning_diff import Diff
from .checking import changes_from
from .checkout import Checkout, require_sound
from .review import Basis, Record, current_signers, describe, describe_all


class Log(Struct):
    ok: bool
    entries: list[Record]
    problems: list[Problem]


class Comparison(Struct):
    name: str
    old: str
    new: str
    diff: Diff | None
    basis: Basis


def _latest(history: History, limit: int | None) -> list[Sealed]:
    return [] if history.problems else list(history.entries.values())[::-1][:limit]


def log(checkout: Checkout, names: Sequence[str], limit: int | None, *, derive: bool) -> Log:
    """With `derive`, git is searched for the contents behind each diff."""
    signers, records, problems = current_signers(checkout), list[Record](), list[Problem]()
    for history in checkout.histories(names).values():
        problems += history.faults()
        if derive:
            found, false = describe_all(checkout, history, _latest(history, limit), signers)
            records += found
            problems += false
        else:
            records += (
                describe(history, s, signers, lambda _: None)[0] for s in _latest(history, limit)
            )
    return Log(not problems, records, problems)


def bundle_log(
    checkout: Checkout, path: str, keys: Iterable[str], names: Sequence[str], limit: int | None
) -> Log:
    from ..receive import open_verified

    signers, records, problems = current_signers(checkout), list[Record](), list[Problem]()
    with open_verified(path, keys) as (bundle, _):
        found = (bundle.find(ref) for subject in bundle.subjects for ref in subject.events)
        bodies = [each[1].body for each in found if each]
        stated = {body.name: body for body in bodies if isinstance(body, HistoryStated)}
        if not stated or stated.keys() < {*stated, *names}:
            wanted = " and ".join(name for name in names if name not in stated) or "any baseline"
            raise BadInput("unknown-baseline", f"{path} does not hold the history of {wanted}")
        for name in names or stated:
            history = stated_history(stated[name], bundle)
            problems += history.faults()
            records += (
                describe(history, s, signers, bundle.read)[0] for s in _latest(history, limit)
            )
    return Log(not problems, records, problems)


def unrecorded(checkout: Checkout) -> list[Comparison]:
    """Each pinned file that differs from its baseline."""
    found: list[Comparison] = []
    for history in checkout.histories().values():
        for head in require_sound(history).heads:
            if head.entry.digest and _present(checkout, head) != head.entry.digest:
                found.append(_between(checkout, history, head, None))
    return found


def compare(checkout: Checkout, name: str, old: str | None, new: str | None) -> Comparison:
    history = require_sound(next(iter(checkout.histories([name]).values())))
    if old is not None:
        return _between(
            checkout, history, _entry(history, old), _entry(history, new) if new else None
        )
    head = history.heads[-1]
    if len(history.heads) > 1:
        return _between(checkout, history, history.heads[0], head)
    if head.entry.digest is None:
        raise Refusal("retired", f"{history.name} is retired. Name two of its versions.")
    if head.entry.old and _present(checkout, head) == head.entry.digest:
        return _between(checkout, history, history.entries[head.entry.parents[0]], head)
    return _between(checkout, history, head, None)


def _entry(history: History, text: str) -> Sealed:
    pinned = [sealed for sealed in history.entries.values() if sealed.entry.digest]
    found = [sealed for sealed in pinned if sealed.entry.version == text]
    found = found or [sealed for sealed in pinned if len(text) > 3 and sealed.id.startswith(text)]
    if len(found) != 1:
        known = ", ".join(sealed.label for sealed in (found or pinned)[-10:])
        cause = "several entries, so give an id" if found else "no entry"
        raise BadInput(
            "unknown-version", f"in {history.name}, {text} names {cause}. It has {known}."
        )
    return found[0]


def _present(checkout: Checkout, sealed: Sealed) -> str:
    if (digest := checkout.digest(sealed.entry.path, sealed.entry.mode)) is None:
        raise Refusal("file-missing", f"{sealed.entry.path}, which {sealed.label} pins, is gone")
    return digest


def _between(checkout: Checkout, history: History, old: Sealed, new: Sealed | None) -> Comparison:
    """With no `new`, to the file as it is."""
    if new is None:
        head = old if old in history.heads else history.heads[-1]
        label = path = head.entry.path
        digest = _present(checkout, head)
    else:
        checkout.fetch([new.entry])
        label, path, digest = new.label, new.entry.path, new.entry.digest or ""
    result = Comparison(old.entry.baseline, old.label, label, None, "none")
    if digest and (changes := changes_from(checkout, old.entry, path, digest)) is not None:
        result.diff, result.basis = Diff(list(changes)), "recomputed"
    elif new and new.entry.diff and new.entry.old == old.entry.digest:
        result.diff, result.basis = new.entry.diff, "stated"
    return result
