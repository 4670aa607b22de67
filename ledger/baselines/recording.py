"""Writing entries. A command that changes many baselines checks them all before it seals one."""

import glob
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice
from typing import Literal

from msgspec import Struct, structs

from ...verify.claims.baselines.diffs import derive
from ...verify.claims.baselines.events import (
    FOLDER,
    LONGEST_REASON,
    MOST_STEPS,
    Approval,
    Entry,
    Mode,
    Producer,
    is_ignored,
    is_version,
)
from ...verify.claims.baselines.history import (
    MOST_LINES,
    History,
    Sealed,
    is_too_long,
    line_of,
)
from ...verify.claims.lineage import step_of
from ...verify.digests import stored_as
from ...verify.errors import BadInput, Refusal
from ...verify.events import Event
from ...verify.meaning import LARGEST
from ...verify.meaning_diff import SHOWN, Diff, bounded
from ...verify.names import folded
from ..files import locked, write_file
from ..project import Project, Tell
from ..secrets import Redactor, credential_files, is_private_key
from .checkout import (
    HISTORIES,
    REASON_PLACEHOLDER,
    SUFFIX,
    Checkout,
    next_version,
    require_sound,
)
from .contents import Folder, default_mode, on_disk

Choice = Literal["meaning", "bytes", "json", "toml", "yaml"]

# Projects often ignore *.jsonl or send it to LFS, and either would keep a history out of git.
_GIT_FILES = {
    ".gitattributes": ["*.jsonl merge=union -filter diff"],
    ".gitignore": ["!/baselines/", "!/baselines/**/", "!/baselines/**/*.jsonl"],
}


class Target(Struct):
    name: str
    path: str
    source: str | None = None
    """Where the content lies, if it is yet to be copied to `path`."""


def matching(checkout: Checkout, patterns: Sequence[str]) -> list[Target]:
    """Each file that a pattern matches, under the name that it has, or else under its path."""
    heads = [head.entry for history in checkout.histories().values() for head in history.heads]
    paths: dict[str, None] = {}
    for pattern in patterns:
        found = [pattern] if os.path.isfile(pattern) else glob.glob(pattern, recursive=True)
        files = [
            f for f in found if os.path.isfile(f) and not any(map(is_ignored, f.split(os.sep)))
        ]
        if not files:
            raise BadInput("no-match", f"{pattern} matches no file")
        paths |= dict.fromkeys(map(checkout.path_of, sorted(files)))
    names: dict[str, list[str]] = {}
    for head in heads:
        if head.digest and head.baseline not in names.setdefault(head.path, []):
            names[head.path].append(head.baseline)
    return [Target(name, path) for path in paths for name in names.get(path) or [_name_for(path)]]


def _name_for(path: str) -> str:
    return re.sub(r'[<>:"|?*]|\A-', "_", unicodedata.normalize("NFC", path))


def changed(checkout: Checkout) -> list[Target]:
    """Each baseline whose file differs. One that cannot be compared stops them all."""
    if not (histories := checkout.histories()):
        raise Refusal("no-baselines", "there is no baseline yet. Start with --glob PATTERN.")
    found: list[Target] = []
    for name, history in histories.items():
        head = require_sound(history).heads[-1].entry
        for fault in history.faults():
            raise Refusal(fault.code, f"{name}: {fault.message}. Set it by name first.")
        if head.digest and checkout.digest(head.path, head.mode) != head.digest:
            found.append(Target(name, head.path))
    return found


def stated_reason(text: str) -> str:
    if text.strip() in ("", REASON_PLACEHOLDER):
        raise BadInput("no-reason", "--reason must say why, for whoever reviews the change")
    return stated_text(text)


def stated_text(text: str) -> str:
    if len(text := Redactor().text(text.strip())) > LONGEST_REASON:
        raise BadInput("too-long", f"a reason or comment has at most {LONGEST_REASON:,} characters")
    return text


def plan_set(
    checkout: Checkout,
    targets: Sequence[Target],
    version: str,
    reason: str,
    choice: Choice | None = None,
    *,
    only_changes: bool = False,
) -> list[Entry]:
    """The entries to seal. With `only_changes`, a new version alone is no cause for one."""
    if not is_version(version := version.strip()):
        raise BadInput("bad-version", "a version is 1 to 64 ASCII characters, such as 2 or 2.1.0")
    reason, redactor, entries = stated_reason(reason), Redactor(), list[Entry]()
    _require_distinct(checkout, targets)
    for target in targets:
        history = checkout.history(target.name)
        heads = require_sound(history).heads[::-1] if history else []
        mode, digest = _measure(checkout, target, choice, heads)
        if len(heads) == 1 and (head := heads[0].entry).digest == digest:
            if (head.path, head.mode) == (target.path, mode):
                if only_changes or head.version == version:
                    continue
        if history and any(s.entry.version == version for s in history.entries.values()):
            message = f"{target.name} has had a version {version}, and a change needs a new one"
            raise Refusal("version-reused", f"{message}, such as {next_version(history)}")
        # The diff of a merge shows what the head that it does not simply keep has to give up.
        heads.sort(key=lambda sealed: sealed.entry.digest in (digest, None))
        old = heads[0].entry if heads else None
        form = checkout.contents.read(stored_as(digest))
        if form is not None and is_private_key(form):
            raise Refusal("credential", f"{target.path} is a private key, and cannot be a baseline")
        entry = Entry(
            target.name, [head.id for head in heads], target.path, mode, version,
            old and old.digest, digest, reason,
            old and _stated_diff(checkout, old, target.path, digest, redactor),
            kept=form is not None and len(form) <= LARGEST and not redactor.known_in(form),
        )  # fmt: skip
        entries.append(entry)
    return entries


def _require_distinct(checkout: Checkout, targets: Sequence[Target]) -> None:
    wanted = [target.name for target in targets]
    counts = Counter(map(folded, [*wanted, *(checkout.files().keys() - set(wanted))]))
    for name in wanted:
        if counts[folded(name)] > 1:
            message = f"macOS and Windows could not tell {name} from another baseline's name"
            raise BadInput("bad-name", f"{message}. Choose another.")


def _measure(
    checkout: Checkout, target: Target, choice: Choice | None, heads: list[Sealed]
) -> tuple[Mode, str]:
    path = target.path
    if credential_files([path]):
        raise Refusal("credential", f"{path} is a credential file, and cannot be a baseline")
    place = checkout.place(path)
    if (content := on_disk(target.source or place)) is None:
        message = f"{path} does not exist. To stop pinning a path, use `stepseal baseline retire`."
        raise BadInput("missing", message)
    if content == {}:
        raise BadInput("empty-folder", f"{path} holds no file, and git cannot carry it")
    mode, is_folder = default_mode(path, content), isinstance(content, Folder)
    if choice is None:
        suffix = os.path.splitext(path)[1]
        for head in (sealed.entry for sealed in reversed(heads)):
            if head.mode.startswith("folder") == is_folder:
                if is_folder or os.path.splitext(head.path)[1] == suffix:
                    mode = head.mode
    elif choice == "bytes":
        mode = "folder-bytes" if is_folder else "bytes"
    elif choice != "meaning":
        mode = choice
    elif mode == "bytes":
        message = f"the name {path} does not tell its format. Give --mode json, toml or yaml."
        raise BadInput("bad-mode", message)
    try:
        return mode, checkout.contents.digest(content, mode, path)
    except BadInput as error:
        message = f"{error.message.rstrip('.')}. To pin it byte for byte, add --mode bytes."
        raise BadInput(error.code, message) from None


def _stated_diff(
    checkout: Checkout, old: Entry, path: str, digest: str, redactor: Redactor
) -> Diff | None:
    """None if the old content is not at hand, or the diff would put a credential on record."""
    checkout.fetch([old])
    if old.digest is None or (found := derive(path, old.digest, digest, checkout.read)) is None:
        return None
    first = list(islice(found, SHOWN))
    text = "\n".join(f"{each.where}\n{each.old}\n{each.new}" for each in first)
    return None if redactor.find(text.encode()) else bounded(chain(first, found))


def plan_retirement(checkout: Checkout, names: Sequence[str], reason: str) -> list[Entry]:
    reason, entries = stated_reason(reason), list[Entry]()
    for name, history in checkout.histories(names).items():
        heads = require_sound(history).heads
        head = heads[0].entry
        if len(heads) > 1 or head.digest is not None:
            parents = [each.id for each in heads]
            entries.append(
                Entry(name, parents, head.path, head.mode, None, head.digest, None, reason)
            )
    return entries


@contextmanager
def sole_writer(checkout: Checkout, tell: Tell) -> Generator[Project]:
    project = checkout.project(create=True, tell=tell)
    _ = project.ledger.key  # A passphrase is asked for before other writers have to wait.
    with locked(os.path.join(project.store, "baselines")):
        yield project


def record(checkout: Checkout, entries: Sequence[Entry], tell: Tell) -> list[Sealed]:
    """Seal planned entries, and add them to their histories."""
    if not entries:
        return []
    with sole_writer(checkout, tell) as project:
        for entry in entries:
            history = checkout.history(entry.baseline) or History(entry.baseline)
            if {head.id for head in history.heads} != set(entry.parents):
                raise Refusal("changed", f"{entry.baseline} changed meanwhile. Try again.")
        entries = [structs.replace(e, steps=_producers(checkout, project, e)) for e in entries]
        for entry in entries:
            for _, digest in entry.attachments():
                if (form := checkout.contents.read(digest)) is None:
                    raise Refusal("changed", f"{entry.path} changed meanwhile. Try again.")
                project.ledger.content.put(form, digest)
        events = append_lines(checkout, project, entries)
    if ignored := checkout.git.ignored([entry.path for entry in entries if entry.digest]):
        more = f" and {len(ignored) - 1:,} more" if len(ignored) > 1 else ""
        tell(f"Git ignores {ignored[0]}{more}, so a clone must make that before it can check.")
    return [Sealed(event, entry) for event, entry in zip(events, entries, strict=True)]


def _producers(checkout: Checkout, project: Project, entry: Entry) -> list[Producer]:
    ledger = project.ledger
    if entry.digest is None or not ledger.db.value("SELECT 1 FROM versions LIMIT 1"):
        return []
    from ..producers import origin_of
    from ..scan import Scanner

    path = project.name(checkout.place(entry.path))
    artifact = Scanner(project, keep=False).capture(path, on_record=False)
    found: list[Producer] = []
    for ref in origin_of(ledger, artifact).producers[-MOST_STEPS:]:
        if (holder := ledger.find(ref)) and (step := step_of(holder[0], ledger)):
            if step.started.kind not in ("source", "manual"):
                found.append(Producer(step.started.name, step.stream.id, ref))
    return found


def append_lines(
    checkout: Checkout, project: Project, bodies: Sequence[Entry | Approval]
) -> list[Event]:
    """The caller is the sole writer. Each history is replaced whole, so none is left cut short."""
    ledger, files, events = project.ledger, dict[str, bytes](), list[Event]()
    with ledger.writing():
        for body in bodies:
            name = body.baseline
            events += ledger.append([body])
            line = line_of(ledger.commits(ledger.id, events[-1].stream)[0])
            data = files[name] = _extended(files.get(name) or checkout.history_file(name), line)
            if is_too_long(data):
                message = f"the history of {name} would pass 64 MiB or {MOST_LINES:,} lines"
                raise Refusal("history-too-long", f"{message}. Go on under a new name.")
    _configure_git(checkout)
    places = [checkout.own_place(f"{HISTORIES}/{name}{SUFFIX}") for name in files]
    for folder in set(map(os.path.dirname, places)):
        os.makedirs(folder, exist_ok=True)
    with ThreadPoolExecutor(16) as pool:  # Syncs that wait together share a write to the disk.
        list(pool.map(write_file, places, files.values()))
    return events


def _extended(data: bytes | None, line: bytes) -> bytes:
    end = b"\r\n" if data and b"\r\n" in data else b"\n"
    return (data.rstrip(b"\r\n") + end if data else b"") + line + end


def _configure_git(checkout: Checkout) -> None:
    os.makedirs(checkout.own_place(FOLDER), exist_ok=True)
    for name, lines in _GIT_FILES.items():
        place = checkout.own_place(f"{FOLDER}/{name}")
        file = on_disk(place)
        data = before = held if callable(file) and isinstance(held := file(), bytes) else b""
        for line in map(str.encode, lines):
            data = data if line in data.splitlines() else _extended(data, line)
        if data != before:
            write_file(place, data)
