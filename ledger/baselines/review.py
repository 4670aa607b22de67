"""What changed in the baselines, who did it and who agreed: `log`, and the gate."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from msgspec import Struct, structs

from ...verify.claims.baselines.diffs import Read, check_diff
from ...verify.claims.baselines.events import Approval, Entry, Mode, Producer
from ...verify.claims.baselines.gate import Gate, Policy, approvers, lost_lines
from ...verify.claims.baselines.history import (
    History,
    Sealed,
    is_too_long,
    open_history,
    split_lines,
)
from ...verify.claims.baselines.signers import Signers, rule_lines
from ...verify.errors import BadInput, Problem
from ...verify.keys import fingerprint
from ...verify.meaning_diff import Diff
from ...verify.userfiles import as_text, parse_toml
from .checking import NO_BASELINES, State, diff_from, state_of
from .checkout import HISTORIES, POLICY, SIGNERS, Checkout, history_files
from .contents import File, Folder, on_disk

MENDED_BY_APPROVAL = ("approvals-missing", "self-approval", "repeated-approver")

Basis = Literal["recomputed", "stated", "none"]


class Agreement(Struct):
    by: str
    signer: str
    time: str
    comment: str
    counts: bool
    """False for the author's own."""


class Record(Struct):
    """An entry as a reader sees it. A `stated` diff is the author's word."""

    id: str
    baseline: str
    version: str | None
    path: str
    mode: Mode
    old: str | None
    digest: str | None
    reason: str
    author: str
    signer: str
    time: str
    parents: list[str]
    steps: list[Producer]
    diff: Diff | None
    diff_basis: Basis
    approvals: list[Agreement]
    approved_by: list[str]


class Replaced(Struct):
    what: str
    diff: Diff | None


class Change(Struct):
    """One baseline under review. `diff` is derived across all of its new entries."""

    name: str
    before: Entry | None
    after: Entry
    entries: list[Record]
    diff: Diff | None = None
    also_replaces: list[Replaced] = []
    """The other heads of a merge, or what a newly pinned path held."""


class Audit(Struct):
    since: str
    commit: str
    ok: bool = False
    approvals_needed: int = 0
    checked: int = 0
    changes: list[Change] = []
    problems: list[Problem] = []
    unrecorded: list[State] = []
    notes: list[str] = []


def text_of(file: File | Folder | None, name: str) -> str:
    if file is None:
        return ""
    if not callable(file) or not isinstance(data := file(), bytes) or len(data) > 1 << 20:
        raise BadInput("bad-file", f"{name} is a folder, or is over 1 MiB")
    return as_text(data, name)


def current_signers(checkout: Checkout) -> Signers:
    return Signers(text_of(on_disk(checkout.own_place(SIGNERS)), SIGNERS), SIGNERS)


def describe(
    history: History, sealed: Sealed, signers: Signers, read: Read
) -> tuple[Record, list[Problem]]:
    entry, event = sealed.entry, sealed.event
    diff, problems = check_diff(sealed, read)
    basis: Basis = "recomputed" if diff else "stated" if entry.diff else "none"
    author = signers.person(event.signer)
    approvals = [
        Agreement(who, fingerprint(e.signer), e.time, e.body.comment, who != author)
        for e in history.approvals.get(sealed.id, ())
        if isinstance(e.body, Approval) and (who := signers.person(e.signer))
    ]
    record = Record(
        sealed.id, entry.baseline, entry.version, entry.path, entry.mode, entry.old, entry.digest,
        entry.reason, author, fingerprint(event.signer), event.time, entry.parents, entry.steps,
        diff or entry.diff, basis, approvals, approvers(history, sealed, signers),
    )  # fmt: skip
    return record, problems


def describe_all(
    checkout: Checkout, history: History, chosen: Sequence[Sealed], signers: Signers, *commits: str
) -> tuple[list[Record], list[Problem]]:
    """With each diff derived again, wherever both contents can still be found."""
    for sealed in chosen:
        if sealed.entry.old and sealed.entry.digest:
            checkout.fetch([history.entries[sealed.entry.parents[0]].entry, sealed.entry], *commits)
    described = [describe(history, sealed, signers, checkout.read) for sealed in chosen]
    return [record for record, _ in described], [p for _, found in described for p in found]


def change_of(
    checkout: Checkout,
    history: History,
    chosen: Sequence[Sealed],
    heads: Sequence[Sealed],
    signers: Signers,
    *commits: str,
) -> tuple[Change, list[Problem]]:
    """`chosen` as one change, from the `heads` that there were before them."""
    records, problems = describe_all(checkout, history, chosen, signers, *commits)
    after = chosen[-1].entry
    change = Change(history.name, heads[0].entry if heads else None, after, records)
    # Entries whose contents are gone can state anything, but cannot hide the sum of them all.
    for head in heads:
        if head.entry.digest and after.digest:
            checkout.fetch([after], *commits)
            diff = diff_from(checkout, head.entry, after.path, after.digest, *commits)
            if head is heads[0]:
                change.diff = diff
            else:
                change.also_replaces.append(Replaced(head.label, diff))
    return change, problems


class Review:
    """The working tree against `since`, from which alone the rules are read."""

    def __init__(self, checkout: Checkout, since: str) -> None:
        self._checkout, self._commit = checkout, checkout.git.commit(since)
        self.audit = Audit(since, self._commit)
        self._rules = {
            path: text_of(checkout.git.surely_at(self._commit, path), f"{path} at {since}")
            for path in (SIGNERS, POLICY)
        }
        signers = Signers(self._rules[SIGNERS], f"{SIGNERS} at {since}")
        policy = parse_toml(self._rules[POLICY], Policy, f"{POLICY} at {since}")
        self.gate = Gate(signers, policy, datetime.now(UTC), since)
        self.audit.approvals_needed = policy.approvals
        self._files = checkout.files()
        self.histories = checkout.opened(self._files)
        self._judge_rules()
        self._judge_histories()
        self.audit.ok = not self.audit.problems

    def _fail(self, check: str, code: str, where: str, message: str) -> None:
        self.audit.problems.append(Problem(check, code, where, message))

    def _judge_rules(self) -> None:
        since = self.audit.since
        if not self.gate.signers.grants:
            message = (
                f"{since} lists no signers, so nobody may change a baseline. Commit them there "
                f'first: echo "you@example.org $(stepseal key show)" >> {SIGNERS}'
            )
            self._fail("T1", "no-signers", SIGNERS, message)
        for path, before in self._rules.items():
            try:
                text = text_of(on_disk(self._checkout.own_place(path)), path)
                if text == before:
                    continue
                if path == POLICY:
                    parse_toml(text, Policy, path)
                elif not Signers(text, path).grants and self.gate.signers.grants:
                    raise BadInput("no-signers", "no signer would be left")
            except BadInput as error:
                self._fail("T1", "rules-broken", path, f"once merged, no audit could pass: {error}")
                continue
            old, new = (set(rule_lines(each)) - {""} for each in (before, text))
            if old == new:
                continue
            self.audit.notes.append(f"This change edits {path}. That counts once it is in {since}.")
            self.audit.notes += (f"{path} loses: {line}" for line in sorted(old - new))
            self.audit.notes += (f"{path} gains: {line}" for line in sorted(new - old))

    def _judge_histories(self) -> None:
        audit, checkout = self.audit, self._checkout
        base = history_files(checkout.git.surely_at(self._commit, HISTORIES))
        if not base and not self._files:
            audit.problems.append(NO_BASELINES)
        self._judge_losses(base)
        # Without its histories, a project in a subfolder would be taken for the one around it.
        for folder in checkout.passed:
            path = Path(folder, HISTORIES).relative_to(checkout.root).as_posix()
            if checkout.git.at(self._commit, path):
                self._fail("C7", "history-deleted", path, f"it is in {audit.since}. Restore it")
        for name, history in self.histories.items():
            state = state_of(checkout, history, self._commit)
            audit.checked += 1
            audit.problems += state.problems
            audit.unrecorded += [state] if state.fix else []
            if not history.problems and base.get(name) != self._files[name]:
                self._judge_additions(history, base.get(name, b""))

    def _judge_losses(self, base: dict[str, bytes]) -> None:
        since, files, git = self.audit.since, self._files, self._checkout.git
        losses = {
            name: lost
            for name, data in base.items()
            if data != (now := files.get(name, b"")) and not is_too_long(now)
            if (lost := lost_lines(data, now))
        }
        fork = git.fork_point(self._commit) if losses else None
        shared = history_files(git.at(fork, HISTORIES)) if fork else base
        for name, lost in losses.items():
            gone = f"{len(lost)} of the lines that its history has at {since}"
            if lost.isdisjoint(split_lines(shared.get(name, b""))):
                self._fail("C7", "behind", name, f"this branch lacks {gone}. Merge or rebase first")
            elif name not in files:
                message = "its history was deleted. Restore it, and use `stepseal baseline retire`"
                self._fail("C7", "history-deleted", name, message)
            elif split_lines(files[name]).keys() - split_lines(base[name]).keys():
                self._fail("C7", "history-edited", name, f"other lines took the place of {gone}")
            else:
                self._fail("C7", "history-cut", name, f"this change cuts {gone}")

    def _judge_additions(self, history: History, base: bytes) -> None:
        known = split_lines(base)
        added = [event for line, event in history.lines.items() if line not in known]
        if self.gate.signers.grants:
            self.audit.problems += self.gate.judge(history, added)
        ids = {event.id for event in added}
        if not (chosen := [sealed for id_, sealed in history.entries.items() if id_ in ids]):
            return
        older = [sealed for id_, sealed in history.entries.items() if id_ not in ids]
        followed = {parent for sealed in older for parent in sealed.entry.parents}
        heads = [sealed for sealed in older if sealed.id not in followed]
        if not known.keys() <= history.lines.keys():
            heads = open_history(history.name, base).heads or heads
        change, problems = change_of(
            self._checkout, history, chosen, heads, self.gate.signers, self._commit
        )
        if not any(head.entry.digest and head.entry.path == change.after.path for head in heads):
            self._show_what_the_path_held(change)
        self.audit.changes.append(change)
        self.audit.problems += problems

    def _show_what_the_path_held(self, change: Change) -> None:
        """Or else a new name for a baseline would hide a change to its file."""
        checkout, after = self._checkout, change.after
        if after.digest is None or (held := checkout.git.at(self._commit, after.path)) is None:
            return
        diff = None
        with suppress(BadInput):
            if (digest := checkout.contents.digest(held, after.mode, after.path)) == after.digest:
                return
            checkout.fetch([after])
            old = structs.replace(after, digest=digest)
            diff = diff_from(checkout, old, after.path, after.digest)
        change.also_replaces.append(Replaced(f"{after.path} at {self.audit.since}", diff))
