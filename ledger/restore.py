"""Bringing a recorded version back from the store."""

import os
import re
import shlex

from ..verify.digests import is_folder
from ..verify.errors import BadInput, Refusal
from ..verify.listing import Entry
from .files import PathLike
from .present import Workspace
from .producers import latest_record, origin_of, recorded_below
from .project import Project
from .status import no_record
from .unpack import Unpacked, Unpacker, entries_of


def digest_prefix(text: str) -> str:
    """The hex of a digest that the user gave, whole or its first 8 digits or more."""
    if match := re.fullmatch(r"(?:blake3:|folder:)?([0-9a-f]{8,64})", text):
        return match[1]
    raise BadInput("bad-digest", f"{text} is not a digest, or the first 8 or more digits of one")


def restore(
    project: Project, path: PathLike, *, digest: str | None = None, to: PathLike | None = None
) -> Unpacked:
    """Restore the latest version, or the one with `digest`, in place or at `to`.

    A file is overwritten only if the store holds its present content. Nothing is deleted.
    """
    ledger, name = project.ledger, project.name(path)
    record = latest_record(ledger, name, digest and digest_prefix(digest), reads=True)
    below = [] if record or digest else recorded_below(ledger, name)
    records = [record] if record else [r for p in below if (r := latest_record(ledger, p))]
    if not records:
        raise no_record(f"that version of {name}" if digest else name)
    target = os.path.realpath(to or project.place(name))
    single = record is not None and not is_folder(record.digest)
    if single and not to and os.path.islink(project.place(name)) and os.path.exists(target):
        message = f"{name} is a link to {target}, which would be overwritten. Remove the link"
        raise Refusal("would-overwrite", f"{message}, or give --to.")
    root = os.path.dirname(target) if single else target
    start = 0 if name == "." else len(name) + 1
    entries: dict[str, Entry] = {
        project.name_exactly(target).rpartition("/")[2]
        if single
        else recorded[start:] or ".": entry
        for each in records
        for recorded, entry in entries_of(each, ledger)
    }
    unpacker = Unpacker(root, ledger.content.chunks)
    _spare_work(project, unpacker, entries)
    os.makedirs(root, exist_ok=True)
    is_own = all(ref.ledger == ledger.id for r in records for ref in origin_of(ledger, r).producers)
    return unpacker.unpack(entries, replace=True, any_link=is_own)


def _spare_work(project: Project, unpacker: Unpacker, entries: dict[str, Entry]) -> None:
    """Drop the entries that are in place already. Refuse if anything would be lost."""
    workspace, content = Workspace(project), project.ledger.content
    for path, entry in list(entries.items()):
        place = unpacker.place(path)
        if entry.digest is None or place is None:
            continue
        name = project.name_exactly(place)
        now = workspace.digest(name) if os.path.lexists(place) else None
        if now == entry.digest:
            del entries[path]
        elif content.missing([entry.digest]):
            message = f"the content of {name} was not kept, or was forgotten. Run its step again."
            raise Refusal("not-kept", message)
        elif os.path.lexists(place) and (now is None or is_folder(now) or content.missing([now])):
            raise Refusal(
                "would-overwrite",
                f"{name} holds work that the store does not have. Move it, record it with "
                f"`stepseal add {shlex.quote(os.path.relpath(place))}`, or give --to.",
            )
