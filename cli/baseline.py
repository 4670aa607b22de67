"""`baseline`."""

import os
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, get_args

import click

from ..ledger.baselines import checking
from ..ledger.baselines.checkout import SIGNERS, Checkout
from ..ledger.baselines.recording import Choice, Target
from ..verify.claims.baselines.events import FOLDER
from ..verify.errors import Refusal, StepsealError
from . import baseline_text as text
from . import console
from .common import PATH, command, group, key_option

if TYPE_CHECKING:
    from ..verify.claims.baselines.history import Sealed

baseline_command = group(
    "baseline",
    "Pin expected results, so that they change only with a version, a reason and a signature.",
    'stepseal baseline set scores tests/scores.json --version 1 --reason "First results"\n'
    "stepseal baseline check\nstepseal baseline audit --since origin/main",
)
_names = click.argument("names", nargs=-1, metavar="[NAME]...", type=PATH)
_reason = click.option("--reason", required=True, help="Why, for whoever reviews the change.")


def _checkout() -> Checkout:
    return click.get_current_context().with_resource(Checkout.find())


@command(
    "set",
    'stepseal baseline set scores tests/scores.json --version 2 --reason "Fix the split"\n'
    "stepseal baseline set --glob 'tests/expected/**' --version 1 --reason \"First results\"\n"
    'stepseal baseline set --changed --version 2 --reason "Upgrade NumPy"',
    baseline_command,
)
@click.argument("name", required=False)
@click.argument("path", required=False, type=PATH)
@click.option("--version", required=True, help="One that the baseline has not had before.")
@_reason
@click.option("--changed", is_flag=True, help="Every baseline whose file differs.")
@click.option(
    "--glob", "patterns", multiple=True, metavar="PATTERN...",
    help="Every file that matches, each as a baseline named by its path.",
)  # fmt: skip
@click.option("--received", is_flag=True, help="Take the content from the last failed tests.")
@click.option(
    "--mode",
    type=click.Choice(get_args(Choice)),
    help="How to digest. Default: as before, or by meaning for JSON, TOML and YAML.",
)
@click.option("--dry-run", is_flag=True, help="Show what would be recorded.")
def set_(
    name: str | None,
    path: str | None,
    version: str,
    reason: str,
    changed: bool,
    patterns: tuple[str, ...],
    received: bool,
    mode: Choice | None,
    dry_run: bool,
) -> None:
    """Pin the file or folder at PATH as the baseline NAME, or pin many at once.

    PATH may be left out once NAME has one. After a merge, the new entry joins all heads.
    """
    from ..ledger.baselines import received as aside
    from ..ledger.baselines import recording

    if sum(map(bool, (name is not None or received, changed, patterns))) != 1:
        raise click.UsageError("Give one of NAME PATH, --changed, --glob and --received.")
    checkout = _checkout()
    if received:
        targets = aside.waiting(checkout, name)
        targets[0].path = checkout.path_of(path) if path else targets[0].path
    elif name is not None:
        targets = [_named_target(checkout, name, path)]
    else:
        targets = recording.changed(checkout) if changed else recording.matching(checkout, patterns)
    planned = recording.plan_set(checkout, targets, version, reason, mode, only_changes=not name)
    if received and not dry_run:
        aside.put_in_place(checkout, targets)
    sealed = [] if dry_run else recording.record(checkout, planned, console.tell)
    for target in () if dry_run else targets:
        aside.discard(checkout, target.name)

    def lines() -> Iterator[str]:
        for entry in [each.entry for each in sealed] or planned:
            steps = ", ".join(step.name for step in entry.steps)
            made = f", made by {steps}" if steps else ""
            yield f"{entry.baseline}  version {entry.version}  {entry.path} ({entry.mode}){made}"
            if entry.old and entry.diff is None:
                yield "    No diff stated: the old content is not at hand, or shows a credential."
            elif entry.old:
                yield from text.diff_lines(entry.diff, 10 if len(planned) < 10 else 3)
        if dry_run:
            yield f"Would record {text.entries(len(planned))}."

    _report(checkout, sealed, lines(), {"planned": planned} if dry_run else {})


def _named_target(checkout: Checkout, name: str, path: str | None) -> Target:
    if path is not None:
        return Target(name, checkout.path_of(path))
    if not (history := checkout.history(name)) or not history.heads:
        raise click.UsageError(f"{name} is a new baseline, so give its NAME and its PATH.")
    return Target(name, history.heads[-1].entry.path)


def _report(
    checkout: Checkout, sealed: "list[Sealed]", lines: Iterator[str], planned: dict[str, object]
) -> None:
    from msgspec import structs

    from ..ledger.baselines.review import current_signers

    done = f"Recorded {text.entries(len(sealed))}. Commit {FOLDER}/ with the change."
    last = [] if planned else [done if sealed else "Nothing changed, so nothing was recorded."]
    written = [{"id": each.id, **structs.asdict(each.entry)} for each in sealed]
    console.emit({"ok": True, "entries": written, **planned}, [*lines, *last])
    try:
        signers = current_signers(checkout)
    except StepsealError as error:
        console.tell(f"An audit will fail: {error}")
        return
    if sealed and not signers.grants:
        console.tell(
            f'`audit` needs signers: echo "you@example.org $(stepseal key show)" >> {SIGNERS}'
        )
    elif sealed and (found := signers.objection(sealed[0].event.signer, "set", datetime.now(UTC))):
        console.tell(f"Your key {found[1]} ({SIGNERS}), so an audit will fail.")


@command("retire", 'stepseal baseline retire scores --reason "The model is gone"', baseline_command)
@click.argument("names", nargs=-1, required=True, metavar="NAME...", type=PATH)
@_reason
def retire(names: tuple[str, ...], reason: str) -> None:
    """Stop checking a baseline. Its history stays, and this needs approval like any change."""
    from ..ledger.baselines import recording

    checkout = _checkout()
    planned = recording.plan_retirement(checkout, names, reason)
    sealed = recording.record(checkout, planned, console.tell)
    _report(checkout, sealed, (f"{entry.baseline}  retired" for entry in planned), {})


@command("check", "stepseal baseline check", baseline_command)
@_names
def check(names: tuple[str, ...]) -> int:
    """Check every seal, and that each pinned file is its baseline. Exits 1 if not.

    This needs no ledger, key or git. Only `audit` checks who signed.
    """
    result = checking.check(_checkout(), names)
    failed = [state for state in result.baselines if state.problems]
    last = (
        text.tally(result.baselines) if result.baselines else text.problem_line(result.problems[0])
    )
    console.emit(result, [*text.state_lines(failed), last])
    return int(not result.ok)


@command("log", "stepseal baseline log\nstepseal baseline log scores", baseline_command)
@_names
@click.option("-n", "limit", type=click.IntRange(1), help="Only the latest entries of each.")
@click.option("--bundle", metavar="FILE", type=PATH, help="Verify a bundle and read its histories.")
@key_option
def log(
    names: tuple[str, ...], limit: int | None, bundle: str | None, keys: tuple[str, ...]
) -> int:
    """Show who changed a baseline, from what to what, why, and who agreed. Newest first.

    With no NAME, list the baselines.
    """
    from ..ledger.baselines import reading

    if keys and not bundle:
        raise click.UsageError("--key goes with --bundle. `baseline audit` checks who signed here.")
    if bundle:
        found = reading.bundle_log(_checkout(), bundle, keys, names, limit)
    else:
        found = reading.log(_checkout(), names, limit if names else 1, derive=bool(names))
    rows = [
        (r.baseline, r.version or "retired", r.path, r.time[:10], r.author, r.reason)
        for r in found.entries
    ]
    lines = list(text.log_lines(found.entries)) if names or bundle else console.table(rows)
    lines += map(text.problem_line, found.problems)
    console.emit(found, lines or ["There is no baseline yet. Start with `stepseal baseline set`."])
    return int(not found.ok)


@command("diff", "stepseal baseline diff\nstepseal baseline diff scores 1 3", baseline_command)
@click.argument("name", required=False, type=PATH)
@click.argument("old", required=False)
@click.argument("new", required=False)
def diff(name: str | None, old: str | None, new: str | None) -> int:
    """Show all that changed in meaning from version OLD to version NEW.

    NEW is by default the file as it is now, and OLD the baseline. If those two are the same,
    `diff NAME` shows the latest change. An entry's id serves as a version.
    """
    from ..ledger.baselines import reading

    checkout = _checkout()
    found = [reading.compare(checkout, name, old, new)] if name else reading.unrecorded(checkout)

    def lines() -> Iterator[str]:
        for each in found:
            yield f"{each.name}  {each.old} -> {each.new}"
            yield from [f"    {text.STATED}:"] if each.basis == "stated" else []
            yield from text.diff_lines(each.diff, sys.maxsize)

    console.emit({"diffs": found}, list(lines()) or ["No pinned file differs from its baseline."])
    return int(any(each.diff is None for each in found))


@command("approve", "stepseal baseline approve --since origin/main", baseline_command)
@_names
@click.option("--since", metavar="REF", help="Every entry added since this git revision.")
@click.option("--comment", default="", help="A remark to put on record.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask, even on a terminal.")
@click.option("--dry-run", is_flag=True, help="Show the summary and sign nothing.")
def approve(
    names: tuple[str, ...], since: str | None, comment: str, yes: bool, dry_run: bool
) -> None:
    """Show other people's changes, with each diff derived again, and sign that you agree.

    Without --since, this approves the latest entry of each NAME.
    """
    from ..ledger.baselines import approving

    checkout = _checkout()
    proposal = approving.propose(checkout, names, since)
    amount = text.entries(len(proposal.approvals))
    if not console.wants_json():
        console.say(*text.change_lines(proposal.changes), *proposal.notes)
        if proposal.approvals and not (yes or dry_run) and os.isatty(0):
            if not click.confirm(f"Approve {amount}?", err=True):
                raise Refusal("declined", "nothing was approved")
    chosen = [] if dry_run else proposal.approvals
    approving.approve(checkout, chosen, comment, console.tell)
    done = f"Would approve {amount}." if dry_run else f"Approved {amount}. Commit {FOLDER}/."
    console.emit(
        {"ok": True, "approved": [each.entry for each in chosen], "changes": proposal.changes},
        [done if proposal.approvals else "You have approved all of this already."],
    )


@command(
    "audit",
    "stepseal baseline audit --since origin/main\n"
    "stepseal baseline audit --since origin/main --markdown audit.md",
    baseline_command,
)
@click.option("--since", required=True, metavar="REF", help="The git revision to be merged into.")
@click.option(
    "--markdown", is_flag=False, flag_value="-", metavar="[FILE]", type=PATH,
    help="Write Markdown for a pull request, to FILE or else in place of the text.",
)  # fmt: skip
@click.option(
    "--before-review", is_flag=True,
    help="For a hook: exit 0 if all that is wrong is missing approvals, or being behind REF.",
)  # fmt: skip
def audit(since: str, markdown: str | None, before_review: bool) -> int:
    """The gate for a pull request. Exits 1 unless every change since REF is on record and allowed.

    Who may sign, and how many approvals a change needs, are read from REF.
    """
    from ..ledger.baselines.review import MENDED_BY_APPROVAL, Review

    if markdown not in (None, "-"):
        from .baseline_markdown import clear

        clear(markdown)
    result = Review(_checkout(), since).audit
    lines = text.audit_lines(result)
    if markdown is not None:
        from .baseline_markdown import render

        if markdown == "-":
            lines = iter(render(result).splitlines())
        else:
            with open(markdown, "w", encoding="utf-8") as file:
                file.write(render(result))
    console.emit(result, lines)
    mendable = (*MENDED_BY_APPROVAL, "behind")
    if before_review and not result.ok and all(p.code in mendable for p in result.problems):
        console.tell("It is ready for review. The gate itself does not pass yet.")
        return 0
    return int(not result.ok)
