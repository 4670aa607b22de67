"""Baselines in words, for the terminal and for Markdown alike."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING
from unicodedata import normalize

from ..verify.digests import short
from ..verify.errors import Problem
from ..verify.meaning_diff import Diff, Difference
from . import console

if TYPE_CHECKING:
    from ..ledger.baselines.checking import State
    from ..ledger.baselines.review import Audit, Change, Record

STATED = "The author's statement, unchecked: the contents are not at hand"
NOT_AT_HAND = "What changed cannot be shown: a content is not at hand, or holds credentials"
_MOST_STATES = 200


def entries(number: int) -> str:
    return f"{number:,} {'entry' if number == 1 else 'entries'}"


def difference_line(each: Difference) -> str:
    if each.old is None or each.new is None:
        return f"+ {each.where}: {each.new}" if each.old is None else f"- {each.where}: {each.old}"
    line = f"~ {each.where}: {each.old or '(empty)'} -> {each.new or '(empty)'}"
    looks_alike = each.old != each.new and normalize("NFC", each.old) == normalize("NFC", each.new)
    return line + " (the same letters, with accents encoded otherwise)" * looks_alike


def diff_lines(diff: Diff | None, limit: int = 50, indent: str = "    ") -> list[str]:
    if diff is None:
        return [f"{indent}{NOT_AT_HAND}."]
    lines = [indent + difference_line(each) for each in diff.changes[:limit]]
    if more := len(diff.changes) - len(lines) + diff.more:
        lines.append(f"{indent}and {more:,} more (`stepseal baseline diff` shows all)")
    return lines or [f"{indent}No change in meaning."]


def problem_line(problem: Problem) -> str:
    return f"{problem.where}: {problem.message} [{problem.code}]"


def state_lines(states: Sequence["State"]) -> Iterator[str]:
    for state in states[:_MOST_STATES]:
        yield from map(problem_line, state.problems)
        if state.state == "changed":
            yield from diff_lines(state.diff, 10 if len(states) < 10 else 3)
        if state.fix and (len(states) < 10 or state.state == "broken"):
            yield f"  If that is meant: {state.fix}"
    if len(states) > _MOST_STATES:
        yield f"and {len(states) - _MOST_STATES:,} more (--json lists all)"
    if sum(state.state == "changed" for state in states) > 1:
        yield "To record them: stepseal baseline set --changed --version V --reason TEXT"


def tally(states: Sequence["State"]) -> str:
    counts = Counter(state.state for state in states)
    words = (f"{n:,} {'match' if s == 'matches' and n > 1 else s}" for s, n in counts.items())
    return f"{console.count(len(states), 'baseline')}: {', '.join(words)}."


def versions(change: "Change") -> str:
    before = (change.before.version or "retired") if change.before else "new"
    return f"{before} -> {change.after.version or 'retired'}"


def moves(change: "Change") -> list[str]:
    """Changes to what is pinned, which no diff of content shows."""
    before, after = change.before, change.after
    if after.digest is None:
        return [f"{before.path if before else after.path} is no longer checked"]
    if before is None or before.digest is None:
        return [f"pins {after.path} ({after.mode}) at {short(after.digest)}"]
    pairs = (("path", before.path, after.path), ("digest mode", before.mode, after.mode))
    return [f"its {what} changes from {old} to {new}" for what, old, new in pairs if old != new]


def shown_diffs(change: "Change") -> Iterator[tuple[str | None, Diff | None]]:
    """The derived diff, or else what the author stated, each with its caveat."""
    if change.diff is not None:
        yield None, change.diff
    elif change.before and change.before.digest and change.after.digest:
        known = [record for record in change.entries if record.diff]
        if len(known) < len(change.entries):
            yield None, None
        for record in known:
            caveat = STATED if record.diff_basis == "stated" else "Derived"
            yield f"{caveat} (version {record.version})", record.diff
    yield from ((f"From {each.what}", each.diff) for each in change.also_replaces)


def agreement(record: "Record") -> str:
    return f"approved by {', '.join(record.approved_by)}" if record.approved_by else "no approval"


def made_by(record: "Record") -> str:
    return ", ".join(f"{step.name} ({step.step[:8]})" for step in record.steps)


def change_lines(changes: Sequence["Change"]) -> Iterator[str]:
    """Baselines that one command changed share a heading."""
    groups: dict[tuple[str, ...], list[Change]] = {}
    for change in changes:
        heading = tuple(
            f"{f'Version {r.version}' if r.version else 'Retired'} by {r.author}, "
            f"{agreement(r)}: {r.reason}"
            for r in change.entries
        )
        groups.setdefault(heading, []).append(change)
    for heading, group in groups.items():
        yield from heading
        for change in group:
            steps = made_by(change.entries[-1])
            yield f"  {change.name}  {versions(change)}" + (f"  made by {steps}" if steps else "")
            yield from (f"    {move}" for move in moves(change))
            for caveat, diff in shown_diffs(change):
                yield from [f"    {caveat}:"] if caveat else []
                yield from diff_lines(diff, 50 if len(changes) <= 10 else 5)
        yield ""


def conclusion(audit: "Audit") -> str:
    added = entries(sum(len(change.entries) for change in audit.changes))
    counted = f"{console.count(audit.checked, 'baseline')} checked, {added} since {audit.since}"
    failed = f"Failed with {console.count(len(audit.problems), 'problem')}"
    needed = f"each needs {console.count(audit.approvals_needed, 'approval')}"
    return f"{'Passed' if audit.ok else failed}: {counted}; {needed}."


def audit_lines(audit: "Audit") -> Iterator[str]:
    yield from change_lines(audit.changes)
    yield from audit.notes
    yield from state_lines(audit.unrecorded)
    told = {problem for state in audit.unrecorded for problem in state.problems}
    yield from console.some([problem_line(p) for p in audit.problems if p not in told], 50, "")
    if any(problem.check == "O3" and "approv" in problem.code for problem in audit.problems):
        yield f"A reviewer approves with: stepseal baseline approve --since {audit.since}"
    yield conclusion(audit)


def log_lines(records: Sequence["Record"]) -> Iterator[str]:
    by_id = {record.id: record for record in records}
    for record in records:
        what = f"version {record.version}" if record.version else "retired"
        when = record.time[:16].replace("T", " ")
        yield f"{record.baseline}  {what}  {when} UTC  {record.id[:8]}"
        digests = f"{short(record.old) if record.old else 'nothing'} -> "
        digests += short(record.digest) if record.digest else "nothing"
        rows = [("By", record.author), ("Reason", record.reason)]
        rows.append(("Pins", f"{record.path} ({record.mode}), {digests}"))
        if len(record.parents) > 1:
            merged = (
                by_id[p].version or "retired" if p in by_id else p[:8] for p in record.parents
            )
            rows.append(("Merges", ", ".join(merged)))
        rows += [("Made by", made_by(record))] if record.steps else []
        for each in record.approvals:
            remark = "" if each.counts else " (the author, so it does not count)"
            rows.append(("Approved", each.by + remark + (each.comment and f": {each.comment}")))
        yield from (f"  {label:9}{text}" for label, text in rows)
        if record.old and record.digest:
            yield from [f"    {STATED}:"] if record.diff_basis == "stated" else []
            yield from diff_lines(record.diff)
        yield ""
