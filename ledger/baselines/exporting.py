"""A baseline's history as the subject of a bundle."""

import os
import shutil
import sqlite3
from collections.abc import Generator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ...verify.claims.baselines.events import HistoryStated
from ...verify.claims.baselines.history import commit_of
from ...verify.claims.exports import Subject
from ...verify.digests import stored_as
from ...verify.errors import BadInput
from ..importing import adopt_commits
from ..keys import SigningKey, has_key, signing_key
from ..project import Project, exists, locate
from .checkout import HISTORIES, Checkout, require_sound


@contextmanager
def rehearsal(*, alone: bool = False) -> Generator[Project]:
    """The project here on a throwaway store, for a dry run: stating a history writes events.

    Histories that go `alone` need nothing that is in the ledger, so it is not copied.
    """
    with TemporaryDirectory(prefix="stepseal-") as store:
        root, real_store = locate()
        if alone or not exists(real_store):
            root = Checkout.find().root
        else:
            with Project.find() as real, closing(sqlite3.connect(f"{store}/ledger.db")) as copy:
                real.ledger.db.connection.backup(copy)
            link = shutil.copyfile if os.name == "nt" else os.symlink
            shutil.copytree(f"{real_store}/objects", f"{store}/objects", copy_function=link)
        with Project.at(root, store, signing_key() if has_key() else SigningKey()) as project:
            yield project


def history_subject(project: Project, name: str) -> Subject:
    """Keep every line in the ledger, with the contents at hand, and state that they are all."""
    here = os.path.realpath(os.getcwd())
    with Checkout.find(
        here if Path(here).is_relative_to(project.root) else project.root
    ) as checkout:
        history, *others = checkout.histories([name]).values()
        if others:
            raise BadInput("ambiguous-baseline", f"several baselines pin {name}. Give a name.")
        name, ledger = require_sound(history).name, project.ledger
        kept = [sealed.entry for sealed in history.entries.values() if sealed.entry.kept]
        digests = {stored_as(entry.digest) for entry in kept if entry.digest}
        missing = ledger.content.missing(digests)
        checkout.fetch(entry for entry in kept if stored_as(entry.digest or "") in missing)
        for digest in missing:
            if (data := checkout.read(digest)) is not None:
                ledger.content.put(data, digest)
    lines = sorted(history.lines.items(), key=lambda pair: (pair[1].ledger, pair[1].seq))
    events = {event.ref: (commit_of(line), [event]) for line, event in lines}
    stated = HistoryStated(name, list(events), sorted(head.id for head in history.heads))
    with ledger.writing():
        adopt_commits(ledger, list(events.values()), source=f"{HISTORIES}/{name}.jsonl")
        event = ledger.append([stated])[0]
    if held := len(digests - ledger.content.missing(digests)):
        project.tell(f"The history of {name} goes with {held} of its contents, to prove its diffs.")
    return Subject(f"baseline {name}", [event.ref])
