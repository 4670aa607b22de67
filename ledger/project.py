"""Finding a project and its store, creating them, and naming paths within them."""

import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from ..verify.claims.housekeeping import LedgerCreated, Predecessor
from ..verify.errors import BadInput, Refusal
from ..verify.events import FORMAT
from ..verify.names import is_outside, join, native, parents, recordable
from .files import PathLike, lock, locked, sync_folder, write_file
from .keys import SigningKey, has_key, key_file, signing_key
from .ledger import SCHEMA, Ledger

Tell = Callable[[str], None]

_NETWORK_FILE_SYSTEMS = (
    "nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "afs", "9p", "panfs", "wekafs",
    "virtiofs", "vboxsf", "glusterfs", "fuse.",
)  # fmt: skip


def _silent(_message: str) -> None:
    pass


class Project:
    """A folder whose work is recorded. `tell` receives lines that are meant for the user."""

    def __init__(
        self,
        root: str,
        store: str,
        key: SigningKey | None = None,
        tell: Tell = _silent,
        *,
        writer: bool = False,
    ) -> None:
        """Away from the store's home host, a `writer` gets a ledger of its own (see `inbox`)."""
        self.root, self.store, self.key, self.tell = root, store, key, tell
        self._in_use: int | None = None
        self._deliver: Callable[[], None] | None = None
        self.ledger: Ledger
        if (home := other_home(store)) is not None:
            if not writer:
                raise elsewhere(store, home)
            from .inbox import Outbox

            self.ledger = outbox = Outbox(store, home, key)
            self._deliver = outbox.deliver
            return
        if os.access(store, os.W_OK) or not os.path.exists(store):
            self._in_use = lock(os.path.join(store, "in-use"), shared=True)
        self.ledger = Ledger(store, key)

    @classmethod
    def find(
        cls,
        start: PathLike | None = None,
        *,
        create: bool = False,
        anywhere: bool = False,
        tell: Tell = _silent,
    ) -> Self:
        """The project around `start`. Writers pass `create`, and get one if there is none."""
        root, store = locate(start)
        store = _move_under_git(root, store, tell)
        if not exists(store):
            if not create:
                message = f"nothing is recorded in {root} yet. Start with: stepseal run -- COMMAND"
                raise BadInput("no-project", message)
            _create_and_say(root, store, anywhere, tell)
        elif create and not has_key():
            signing_key()
            tell(f"Made a signing key, {key_file()}. Your recipients do not know it yet.")
        try:
            project = cls(root, store, None, tell, writer=create and not anywhere)
        except FileNotFoundError:
            project = None
        if project is None or not (project._deliver or exists(store)):
            return cls.find(start, create=create, tell=tell)  # Another process has just moved it.
        return project._ready()

    @classmethod
    def at(
        cls, root: PathLike, store: PathLike | None = None, key: SigningKey | None = None
    ) -> Self:
        """The project at exactly `root`, created if need be, whatever lies around it."""
        root = os.path.realpath(root)
        store = os.path.abspath(store or _store_of(root) or os.path.join(root, ".stepseal"))
        if not exists(store):
            create_store(root, store, key or signing_key())
        return cls(root, store, key, writer=True)._ready()

    def _ready(self) -> Self:
        self._check_schema()
        if not self._deliver and _has_parcels(self.store):
            from .inbox import take_in

            take_in(self)
        return self

    def _check_schema(self) -> None:
        version = self.ledger.db.value("PRAGMA user_version")
        if version > SCHEMA:
            raise Refusal("store-newer", f"a later release wrote {self.store}. Upgrade Stepseal.")
        if version == 0 or not self.ledger.id:
            message = (
                f"{self.ledger.db.path} is damaged. `stepseal audit` says what is still sound."
            )
            raise Refusal("store-damaged", message)

    def close(self) -> None:
        self.ledger.db.close()
        if self._deliver:
            self._deliver()
        if self._in_use is not None:
            os.close(self._in_use)
            self._in_use = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def name(self, path: PathLike, cwd: str | None = None) -> str:
        """How events spell a path that the user gave. A link keeps its own name."""
        given = os.path.join(cwd or os.getcwd(), path)
        folder, last = os.path.split(given)
        resolved = os.path.normpath(os.path.join(os.path.realpath(folder), last))
        # After a link, `..` does not lead back to where the text suggests.
        spellings = (
            [resolved] if ".." in given.split(os.sep) else [os.path.normpath(given), resolved]
        )
        for spelling in [*spellings, os.path.realpath(given)]:
            if not is_outside(name := self.name_exactly(spelling)):
                return name
        return self.name_exactly(spellings[0])

    def name_exactly(self, absolute: str) -> str:
        if (inside := _below(absolute, self.root)) is not None:
            return join(".", inside) if inside else "."
        home = os.path.expanduser("~")
        if home != os.sep and (inside := _below(absolute, home)) is not None:
            return f"~/{inside}" if inside else "~"
        return "/" + recordable(absolute.replace(os.sep, "/")).lstrip("/")

    def place(self, name: str) -> str:
        """Where a recorded path is on this machine."""
        if is_outside(name):
            return os.path.expanduser(native(name))
        return self.root if name == "." else os.path.join(self.root, native(name))


def _below(path: str, folder: str) -> str | None:
    prefix = folder.rstrip(os.sep) + os.sep
    if path == folder or path.startswith(prefix):
        return recordable(path[len(prefix) :].replace(os.sep, "/"))
    return None


def exists(store: str) -> bool:
    return os.path.exists(os.path.join(store, "ledger.db"))


def _has_parcels(store: str) -> bool:
    return os.path.isdir(inbox := os.path.join(store, "inbox")) and bool(os.listdir(inbox))


def git_store(root: str) -> str | None:
    """`stepseal/` in git's common directory, which all worktrees share."""
    git = os.path.join(root, ".git")
    if os.path.isfile(git):
        git = os.path.join(root, _line_of(git).removeprefix("gitdir:").strip())
    if not os.path.isfile(os.path.join(git, "HEAD")):
        return None
    if os.path.isfile(common := os.path.join(git, "commondir")):
        git = os.path.join(git, _line_of(common))
    return os.path.join(os.path.realpath(git), "stepseal")


def _line_of(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read()).rstrip("\r\n")


def _store_of(root: str) -> str | None:
    own = os.path.join(root, ".stepseal")
    return own if exists(own) else git_store(root)


def locate(start: PathLike | None = None) -> tuple[str, str]:
    """The root and the store that belong to `start`, whether or not the store exists."""
    try:
        here = os.path.realpath(start or os.getcwd())
    except FileNotFoundError:
        raise BadInput("no-folder", "the working folder was deleted. Change to another.") from None
    chosen = os.environ.get("STEPSEAL_DIR") and os.path.abspath(os.environ["STEPSEAL_DIR"])
    for folder in [here, *parents(here.replace(os.sep, "/")), os.sep]:
        if store := _store_of(folder):
            return os.path.normpath(folder), chosen or store
    if chosen and os.path.isfile(noted := os.path.join(chosen, "root")):
        if _below(here, root := _line_of(noted)) is not None:
            return root, chosen
    return here, chosen or os.path.join(here, ".stepseal")


def _move_under_git(root: str, store: str, tell: Tell) -> str:
    """A store made before `git init` goes where `git clean` cannot reach, once nobody uses it."""
    target = git_store(root) if store == os.path.join(root, ".stepseal") else None
    if target is None or os.path.exists(target) or os.environ.get("STEPSEAL_DIR"):
        return store
    if other_home(store) or _has_parcels(store) or os.path.islink(store):
        return store
    with suppress(OSError, Refusal):  # Someone who only reads may have no right to.
        if (alone := lock(os.path.join(store, "in-use"), wait=False)) is not None:
            try:
                os.rename(store, target)
            finally:
                os.close(alone)
            sync_folder(os.path.dirname(target))
            sync_folder(root)
            tell(f"Moved the store to {target}, where `git clean` cannot reach it.")
    return target if exists(target) else store


def _create_and_say(root: str, store: str, anywhere: bool, tell: Tell) -> None:
    shared = ["/", "/tmp", os.path.expanduser("~")]
    if not anywhere and root in map(os.path.realpath, shared):
        message = f"{root} is no place to start a project unasked. Change to your project's folder"
        raise Refusal("unlikely-project", f"{message}, or run `stepseal init` here.")
    had_key = has_key()
    if create_store(root, store, signing_key()):
        tell(f"Started a ledger for {root} in {store}.")
        if not had_key:
            tell(f"Made your signing key, {key_file()}.")
        tell("`git push` carries neither the ledger nor your key, so back them up.")


def create_store(
    root: str, store: str, key: SigningKey, succeeds: Predecessor | None = None
) -> bool:
    """Create the ledger unless another process does so first. It appears whole or not at all."""
    is_new = not os.path.exists(store)
    # It holds copies of files whatever their mode, so only those who may write here can read it.
    is_shared = os.path.isdir(root) and os.stat(root).st_mode & stat.S_IWGRP
    os.makedirs(store, 0o770 if is_shared else 0o700, exist_ok=True)
    # Of hosts that race here, one creates this file, and only that host goes on.
    with suppress(FileExistsError), open(os.path.join(store, "home"), "x") as home:
        home.write(this_host() + "\n")
    if other_home(store) is not None:
        return False
    try:
        with locked(os.path.join(store, "creating")):
            if exists(store):
                return False
            os.makedirs(os.path.join(store, "objects"), exist_ok=True)
            os.makedirs(os.path.join(store, "running"), exist_ok=True)
            if is_new or os.path.basename(store) == ".stepseal":
                write_file(os.path.join(store, ".gitignore"), b"*\n")
            if os.environ.get("STEPSEAL_DIR"):
                write_file(os.path.join(store, "root"), os.fsencode(root) + b"\n")
            build_ledger(store, key, succeeds, wal=not is_on_network(store))
    except Refusal as refusal:
        if refusal.code == "no-locks":
            with suppress(OSError):
                os.unlink(os.path.join(store, "home"))
                os.unlink(os.path.join(store, "creating"))
                os.rmdir(store)
        raise
    sync_folder(os.path.dirname(store))
    return True


def build_ledger(store: str, key: SigningKey, succeeds: Predecessor | None, *, wal: bool) -> None:
    from .schema import migrate

    for leftover in os.listdir(store):
        if leftover.startswith("new.db"):
            os.unlink(os.path.join(store, leftover))
    ledger = Ledger(store, key, "new.db")
    try:
        with ledger.db.writing():
            migrate(ledger.db.connection)
            ledger.append([LedgerCreated(FORMAT, os.urandom(16).hex(), succeeds)])
        if wal:
            ledger.db.rows("PRAGMA journal_mode=WAL")
    finally:
        ledger.db.close()
    os.replace(ledger.db.path, os.path.join(store, "ledger.db"))
    sync_folder(store)


def this_host() -> str:
    """STEPSEAL_HOST, or the name of this machine, as it can stand in a file name."""
    system = os.environ.get("COMPUTERNAME", "") if sys.platform == "win32" else os.uname().nodename
    name = os.environ.get("STEPSEAL_HOST") or system or "host"
    return "".join(c if c.isascii() and (c.isalnum() or c in ".-") else "_" for c in name[:100])


def other_home(store: str) -> str | None:
    """The store's home host, if the store is shared and this is another host."""
    try:
        home = _line_of(os.path.join(store, "home"))
    except FileNotFoundError:
        return None
    if home != this_host() and (os.environ.get("STEPSEAL_HOST") or is_on_network(store)):
        return home or "another host"
    return None


def elsewhere(store: str, home: str) -> Refusal:
    return Refusal(
        "other-host",
        f"only {home} opens the ledger in {store}, which hosts share. Steps can be recorded here; "
        f"run this on {home}. Or, while no Stepseal command runs there, move the ledger's home "
        "with: stepseal job inbox --home-here",
    )


def make_home(store: str) -> None:
    """Make this host the one that opens the ledger. No other may have it open now."""
    if os.path.isdir(store):
        write_file(os.path.join(store, "home"), f"{this_host()}\n".encode())


def is_on_network(folder: str) -> bool:
    """WAL needs memory that all writers share, which other hosts do not."""
    real = os.path.realpath(folder)
    mounts: list[tuple[str, str]] = []
    with suppress(OSError), open("/proc/self/mounts", errors="surrogateescape") as table:
        mounts = [(row[1].replace("\\040", " "), row[2]) for row in map(str.split, table)]
    above = [mount for mount in reversed(mounts) if _below(real, mount[0]) is not None]
    kind = max(above, key=lambda mount: len(mount[0]), default=("", ""))[1]
    return kind.startswith(_NETWORK_FILE_SYSTEMS) or real.startswith(("\\\\", "/Volumes/"))
