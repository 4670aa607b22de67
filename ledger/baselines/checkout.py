"""The baselines of one working tree. Reading them needs no ledger, key or git."""

import os
import shlex
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Self

from ...verify.claims.baselines.diffs import Read
from ...verify.claims.baselines.events import FOLDER, Entry, Mode, is_name, is_path
from ...verify.claims.baselines.history import History, open_history
from ...verify.digests import digest_of, stored_as
from ...verify.errors import BadInput, Refusal
from ...verify.names import parents
from ..files import PathLike
from ..project import Project, Tell, exists, git_store, locate
from .contents import Contents, File, Folder, Large, on_disk

if TYPE_CHECKING:
    from .git import Git

HISTORIES = f"{FOLDER}/baselines"
SIGNERS = f"{FOLDER}/signers"
POLICY = f"{FOLDER}/baselines.toml"
SUFFIX = ".jsonl"
REASON_PLACEHOLDER = "<why it changed>"


def history_files(folder: File | Folder | None) -> dict[str, bytes]:
    """The bytes of each history in a folder of them, by name."""
    found: dict[str, bytes] = {}
    for path, file in sorted(folder.items()) if isinstance(folder, Folder) else ():
        if not callable(file):
            message = f"{HISTORIES}/{path} is a link or a submodule. Put the real thing there."
            raise Refusal("bad-history", message)
        if path.endswith(SUFFIX):
            name = unicodedata.normalize("NFC", path.removesuffix(SUFFIX))
            if isinstance(data := file(), Large) or name in found:
                message = f"{HISTORIES}/{path} is over 64 MiB, or has two spellings"
                raise Refusal("bad-history", message)
            found[name] = data
    return found


def next_version(history: History | None) -> str:
    """A version to suggest: the latest, with its last number raised until it is unused."""
    used = [s.entry.version for s in history.entries.values() if s.entry.version] if history else []
    version = used[-1] if used else "1"
    while version in used:
        stem = version.rstrip("0123456789")
        digits = version[len(stem) :]
        version = stem + str(int(digits) + 1).zfill(len(digits)) if digits else f"{version}.1"
    return version


def set_line(name: str, path: str, history: History | None, *options: str) -> str:
    words = [name, f"./{path}" if path[0] == "-" else path, *options]
    words += ["--version", next_version(history)]
    return f'stepseal baseline set {shlex.join(words)} --reason "{REASON_PLACEHOLDER}"'


class Checkout:
    """Finds the bytes behind a digest in the tree, in git, or in the ledger if there is one."""

    def __init__(self, root: PathLike, passed: Sequence[str] = ()) -> None:
        self.root = os.path.realpath(root)
        self.passed = passed
        """The folders below the root that the search for it went through."""
        self.contents = Contents()
        self._project: Project | None = None
        self._searched: set[tuple[str, str, Mode]] = set()
        self._opened: dict[tuple[str, bytes], History] = {}
        self._revisions: dict[str, list[str]] = {}

    @classmethod
    def find(cls, start: PathLike | None = None) -> Self:
        """The nearest folder with histories: a clone has no store to mark a project's root."""
        here = os.path.realpath(start or os.getcwd())
        root, store = locate(here)
        is_archive = not exists(store) and not git_store(root)
        above = [here, *parents(here.replace(os.sep, "/"))]
        above = [folder for folder in above if is_archive or len(folder) > len(root)]
        root = next((f for f in above if os.path.isdir(os.path.join(f, HISTORIES))), root)
        return cls(root, [folder for folder in above if len(folder) > len(root)])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "git" in vars(self):
            self.git.close()
        if self._project:
            self._project.close()

    @cached_property
    def git(self) -> "Git":
        from .git import Git

        return Git(self.root)

    @cached_property
    def _has_ledger(self) -> bool:
        return exists(locate(self.root)[1])

    def project(self, *, create: bool = False, tell: Tell = lambda _: None) -> Project:
        if self._project is None:
            self._project = Project.find(self.root, create=create, tell=tell)
        return self._project

    def place(self, path: str) -> str:
        """Where a path is. A link in a change under review must not lead to the auditor's files."""
        place = os.path.join(self.root, path)
        if self._relative(os.path.realpath(place)) is None:
            message = f"{path} leads out of the project or into .git, so no baseline can pin it"
            raise BadInput("bad-path", message)
        return place

    def own_place(self, path: str) -> str:
        """Where one of the files in `.approved` is. None of them may lie behind a link."""
        place = os.path.normpath(os.path.join(self.root, path))
        for part in [path, *parents(path)]:
            if os.path.islink(os.path.join(self.root, part)):
                raise Refusal("bad-history", f"{part} is a link. Put the real thing in its place.")
        return place

    def _relative(self, place: str) -> str | None:
        prefix = os.path.join(self.root, "")
        path = place[len(prefix) :].replace(os.sep, "/")
        return path if place.startswith(prefix) and is_path(path) else None

    def path_of(self, given: PathLike) -> str:
        """How an entry spells a path that the user gave."""
        folder, last = os.path.split(os.path.abspath(given))
        if (path := self._relative(os.path.join(os.path.realpath(folder), last))) is None:
            message = f"a baseline pins a file or folder inside {self.root}, apart from .git, the"
            message += " baselines' own records, and names that cannot be printed"
            raise BadInput("bad-path", f"{message}. {given} is not one.")
        # macOS finds a file under either spelling of an accent, and git commits the composed one.
        composed = unicodedata.normalize("NFC", path)
        with suppress(OSError):
            if os.path.samefile(os.path.join(self.root, composed), given):
                return composed
        return path

    def shown(self, path: str) -> str:
        """A path as the user would type it here."""
        return os.path.relpath(os.path.join(self.root, path)).replace(os.sep, "/")

    def files(self) -> dict[str, bytes]:
        return history_files(on_disk(self.own_place(HISTORIES)))

    def history_file(self, name: str) -> bytes | None:
        if not is_name(name):
            raise BadInput(
                "bad-name",
                f"{name!r} cannot name a baseline. A name is a relative path of at most 180 "
                'bytes that every system can hold: none of <>:"\\|?*, and no - at the start.',
            )
        file = on_disk(self.own_place(f"{HISTORIES}/{name}{SUFFIX}"))
        return history_files(Folder({name + SUFFIX: file}))[name] if callable(file) else None

    def history(self, name: str) -> History | None:
        data = self.history_file(name)
        return None if data is None else self.opened({name: data})[name]

    def opened(self, files: dict[str, bytes]) -> dict[str, History]:
        """The seals of the same bytes are checked once."""
        self._opened |= {key: open_history(*key) for key in files.items() - self._opened.keys()}
        return {name: self._opened[name, data] for name, data in files.items()}

    def histories(self, wanted: Sequence[str] = ()) -> dict[str, History]:
        """Those with these names or that pin these paths, or else all."""
        files = self.files()
        found = self.opened({n: files[n] for n in wanted if n in files} if wanted else files)
        if others := [text for text in wanted if text not in files]:
            every = self.opened(files).values()
            for text in others:
                path = self._relative(os.path.realpath(text))
                pinning = [h for h in every if any(s.entry.path == path for s in h.heads)]
                if not pinning:
                    raise _unknown(text, files)
                found |= {history.name: history for history in pinning}
        return found

    def digest(self, path: str, mode: Mode) -> str | None:
        """Of what is at `path` now, if anything is."""
        content = on_disk(self.place(path))
        return None if content is None else self.contents.digest(content, mode, path)

    def read(self, digest: str) -> bytes | None:
        data = self.contents.read(digest)
        if data is None and (self._project or self._has_ledger):
            # The change under review can bring a store of its own along.
            with suppress(Refusal):
                data = self.project().ledger.read(digest)
            return data if data is not None and digest_of(data) == digest else None
        return data

    def fetch(self, entries: Iterable[Entry], *commits: str) -> None:
        """Bring each entry's content to hand, if the tree, git or the ledger still has it."""
        for entry in entries:
            if entry.digest is None:
                continue
            # The ledger holds a folder's listing, and only git and the tree hold its files.
            read = self.contents.read if entry.digest.startswith("folder") else self.read
            for commit in self._candidates(entry.path, commits, stored_as(entry.digest), read):
                if (commit, entry.path, entry.mode) not in self._searched:
                    self._searched.add((commit, entry.path, entry.mode))
                    with suppress(BadInput, OSError):
                        if not commit:
                            self.digest(entry.path, entry.mode)
                        elif (content := self.git.at(commit, entry.path)) is not None:
                            self.contents.digest(content, entry.mode, entry.path)

    def _candidates(
        self, path: str, commits: Sequence[str], digest: str, read: Read
    ) -> Iterator[str]:
        def everywhere() -> Iterator[str]:
            yield from (*commits, "", "HEAD")
            if read(digest) is None:
                if path not in self._revisions:
                    self._revisions[path] = self.git.revisions(path)
                yield from self._revisions[path]

        return takewhile(lambda _: read(digest) is None, everywhere())


def _unknown(text: str, names: Iterable[str]) -> BadInput:
    from difflib import get_close_matches

    close = get_close_matches(text, list(names), 1)
    hint = f"Did you mean {close[0]}?" if close else "`stepseal baseline log` lists them."
    return BadInput("unknown-baseline", f"no baseline is called {text} or pins it. {hint}")


def require_sound(history: History) -> History:
    if history.problems:
        problem = history.problems[0]
        message = f"{history.name}: {problem.message}. Restore {HISTORIES}/{history.name}{SUFFIX}"
        raise Refusal(problem.code, f"{message} from git.")
    return history
