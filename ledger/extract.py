"""Writing a verified bundle's files under their project paths."""

import os

from ..verify.bundle import Bundle
from ..verify.claims.lineage import trace
from ..verify.derivation import Layout, named_artifacts
from ..verify.errors import Refusal
from ..verify.hashing import digest_chunks, read_chunks
from ..verify.listing import Entry
from ..verify.verdict import Verdict
from .files import PathLike, Paths
from .receive import open_verified
from .unpack import Unpacked, Unpacker, entries_of


def newest_entries(bundle: Bundle) -> dict[str, Entry]:
    """The subjects, and the newest shipped version of each other path that is behind them."""
    entries: dict[str, Entry] = {}
    layout = Layout(bundle, bundle.subjects)
    trail = trace(bundle, [ref for subject in bundle.subjects for ref in subject.events])
    for artifact in named_artifacts(trail.streams, ()):
        found = list(entries_of(artifact, bundle))
        # A folder that is here only for its listing brings no links or empty folders.
        whole = all(entry.digest in bundle.members for _, entry in found if entry.digest)
        found = [(p, e) for p, e in found if whole or e.digest in bundle.members]
        entries.update((p, e) for p, e in found if layout.admits(p, e.digest))
    for subject in bundle.subjects:
        entries.update(entries_of(subject.artifact, bundle) if subject.artifact else ())
    return entries


def extract(bundle: PathLike, folder: PathLike, keys: Paths = ()) -> tuple[Unpacked, Verdict]:
    """Refuses unless the bundle is intact, true to its claims and trusted. Overwrites nothing."""
    with open_verified(bundle, keys) as (opened, verdict):
        unpacker = Unpacker(
            os.fspath(folder), lambda d: opened.chunks(d) if d in opened.members else None
        )
        entries = newest_entries(opened)
        for path, entry in list(entries.items()):
            place = unpacker.place(path)
            if place and entry.digest in opened.members and os.path.lexists(place):
                if not os.path.isfile(place) or digest_chunks(read_chunks(place)) != entry.digest:
                    message = f"{place} exists with other content. Extract into a new folder."
                    raise Refusal("would-overwrite", message)
                del entries[path]
        os.makedirs(folder, exist_ok=True)
        return unpacker.unpack(entries), verdict
