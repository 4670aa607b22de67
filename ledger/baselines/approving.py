"""Choosing the entries to approve, and signing exactly those that were shown."""

from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import Struct, structs

from ...verify.claims.baselines.events import Approval
from ...verify.claims.baselines.history import History
from ...verify.claims.baselines.signers import Signers
from ...verify.errors import BadInput, Problem, Refusal
from ...verify.keys import fingerprint
from ..keys import own_signer, own_signers, signing_key
from ..project import Tell
from .checking import state_of
from .checkout import SIGNERS, Checkout
from .recording import append_lines, sole_writer, stated_text
from .review import MENDED_BY_APPROVAL, Change, Review, change_of, current_signers


class Proposal(Struct):
    changes: list[Change]
    approvals: list[Approval]
    """Those that the user has yet to give."""
    notes: list[str]


def propose(checkout: Checkout, names: Sequence[str], since: str | None) -> Proposal:
    """The entries added since a revision, or else the head of each named baseline."""
    if since is None:
        if not names:
            raise BadInput("usage", "name the baselines to approve, or give --since REF")
        signers, notes = current_signers(checkout), []
        changes, problems = _heads(checkout, checkout.histories(names), signers)
    else:
        review = Review(checkout, since)
        audit, signers = review.audit, review.gate.signers
        wanted = checkout.histories(names).keys() if names else None
        changes = [change for change in audit.changes if wanted is None or change.name in wanted]
        # Being behind on a baseline that this change leaves alone is no reason to wait.
        others = {p.where for p in audit.problems if p.code == "behind"} - {c.name for c in changes}
        others |= review.histories.keys() - wanted if wanted else set[str]()
        problems = [
            p for p in audit.problems if p.code not in MENDED_BY_APPROVAL and p.where not in others
        ]
        notes = list(audit.notes)
    if problems:
        lines = [f"{problem.where}: {problem.message}" for problem in problems[:10]]
        raise Refusal(problems[0].code, "\n".join([*lines, "Nothing was approved."]))
    if not changes:
        raise Refusal("nothing-to-approve", f"no entry was added since {since}")
    me = own_signer() or signing_key().signer
    if signers.grants and (objection := signers.objection(me, "approve", datetime.now(UTC))):
        where = f"{SIGNERS} at {since}" if since else SIGNERS
        message = f"your key {fingerprint(me)} {objection[1]} ({where}), so it cannot approve"
        raise Refusal(objection[0], message)
    mine = {signers.person(signer) for signer in own_signers()}
    records = [record for change in changes for record in change.entries]
    theirs = [record for record in records if record.author not in mine]
    if not theirs:
        raise Refusal("self-approval", "you wrote this change, so someone else must approve it")
    if own := len(records) - len(theirs):
        notes.append(f"You wrote {own:,} of these entries, and someone else must approve those.")
    # An approval by a key of mine that no longer counts must not stand in the way of a new one.
    keys = {fingerprint(me)} | {
        fingerprint(grant.key)
        for grant in signers.grants
        if signers.person(grant.key) == signers.person(me)
        and not grant.key.startswith("other ")
        and not signers.objection(grant.key, "approve", datetime.now(UTC))
    }
    heads = {change.name: change.entries[-1].id for change in changes}
    waiting = [
        Approval(r.baseline, r.id, None if r.id == heads[r.baseline] else heads[r.baseline])
        for r in theirs
        if keys.isdisjoint(each.signer for each in r.approvals)
    ]
    return Proposal(changes, waiting, notes)


def _heads(
    checkout: Checkout, histories: dict[str, History], signers: Signers
) -> tuple[list[Change], list[Problem]]:
    changes, problems = list[Change](), list[Problem]()
    for history in histories.values():
        problems += state_of(checkout, history).problems
        if not history.faults():
            before = [history.entries[parent] for parent in history.heads[0].entry.parents]
            change, found = change_of(checkout, history, history.heads, before, signers)
            changes.append(change)
            problems += found
    return changes, problems


def approve(checkout: Checkout, approvals: Sequence[Approval], comment: str, tell: Tell) -> None:
    comment = stated_text(comment)
    if not approvals:
        return
    with sole_writer(checkout, tell) as project:
        histories = checkout.histories([each.baseline for each in approvals])
        for each in approvals:
            if (each.head or each.entry) not in histories[each.baseline].entries:
                raise Refusal("changed", f"{each.baseline} changed meanwhile. Try again.")
        append_lines(checkout, project, [structs.replace(a, comment=comment) for a in approvals])
