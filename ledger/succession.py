"""Carrying on after damage: a new ledger that names the old one, and keeps what is sound in it."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from ..verify.claims.housekeeping import Predecessor
from ..verify.derivation import folder_digests
from ..verify.digests import stored_as
from ..verify.errors import BadInput, Refusal, StepsealError
from ..verify.events import Ref
from ..verify.seals import open_commit
from .files import lock, sync_folder
from .importing import Opened, adopt_commits, keep_content
from .keys import signing_key
from .ledger import Ledger
from .project import Tell, create_store, elsewhere, exists, other_home
from .secrets import Redactor

_UNKNOWN_LEDGER = "0" * 64


def succeed(root: str, store: str, reason: str, tell: Tell) -> None:
    """Build the successor beside the store, then swap them. Nothing is deleted."""
    if not exists(store):
        raise BadInput("no-project", f"{store} holds no ledger to succeed")
    if home := other_home(store):
        raise elsewhere(store, home)
    if not reason.strip():
        raise BadInput("no-reason", "say what happened, for those who knew the old ledger")
    alone = lock(os.path.join(store, "in-use"), wait=False)
    if alone is None:
        raise Refusal("store-busy", "another Stepseal command is using the store. Let it finish.")
    suffix = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    fresh, aside = f"{store}.new-{suffix}", f"{store}.old-{suffix}"
    old, key = Ledger(store), signing_key()
    try:
        own = list(_sound(old, imported=False))
        size = own[-1][1][-1].seq + 1 if own else 0
        predecessor = Predecessor(
            own[0][0].ledger if own else _UNKNOWN_LEDGER, size, Redactor().text(reason)
        )
        create_store(root, fresh, key, predecessor)
        new = Ledger(fresh, key)
        try:
            _copy_content(old, new)
            kept = _self_contained([*_sound(old, imported=True), *own], new)
            handovers = []
            with suppress(StepsealError):
                handovers = old.handovers()
            adopt_commits(new, kept, handovers)
        finally:
            new.db.close()
    finally:
        old.db.close()
        os.close(alone)
    with suppress(OSError):
        os.rename(os.path.join(store, "inbox"), os.path.join(fresh, "inbox"))
    os.rename(store, aside)
    os.rename(fresh, store)
    # Inside, it is never taken for a file of the project.
    os.rename(aside, aside := os.path.join(store, f"old-{suffix}"))
    sync_folder(os.path.dirname(store))
    tell(
        f"Kept {sum(len(events) for _, events in kept)} sound events. The old store is at {aside}."
    )


def _sound(ledger: Ledger, *, imported: bool) -> Iterator[Opened]:
    """Commits up to the first that is damaged."""
    previous = None
    with suppress(StepsealError, IndexError, TypeError, AttributeError):
        for commit in ledger.all_commits(imported=imported):
            events = open_commit(commit, "")
            if not imported and events[0].prev != previous:
                return
            previous = events[-1].id
            yield commit, events


def _copy_content(old: Ledger, new: Ledger) -> None:
    with suppress(StepsealError):
        for digest, size in old.db.rows("SELECT digest, size FROM content"):
            with suppress(StepsealError, OSError, TypeError):
                keep_content(new, {digest: size}, lambda d: old.content.chunks(d) or ())
    new.content.flush()


def _self_contained(commits: list[Opened], new: Ledger) -> list[Opened]:
    """Without the streams that rest on an event or a listing that was lost."""
    while True:
        present = {Ref(event.ledger, event.id) for _, events in commits for event in events}
        broken: set[tuple[str, str]] = set()
        for event in (event for _, events in commits for event in events):
            if (body := event.body) is not None:
                listings = [stored_as(d) for a in body.artifacts() for d in folder_digests(a)]
                needed = {*body.needs(), *body.follows()}
                if not needed <= present or (listings and new.content.missing(listings)):
                    broken.add((event.ledger, event.stream))
        if not broken:
            return commits
        commits = [pair for pair in commits if (pair[1][0].ledger, pair[1][0].stream) not in broken]
