"""Reading commits with git's plumbing alone: no hook, filter, attribute or fetch takes part."""

import os
import re
import subprocess
import tarfile
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO, NamedTuple, cast

from ...verify.errors import BadInput, Refusal
from ...verify.names import is_confined, recordable
from ..process import child_environment

FOLDER, LINK, SUBMODULE = 0o040000, 0o120000, 0o160000
LISTING_BYTES = 32 << 20
_LINK_BYTES = 4096


class Entry(NamedTuple):
    mode: int
    id: str
    size: int
    path: str


class Repository:
    def __init__(self, path: str) -> None:
        self.path = path
        self._env = {
            name: value
            for name, value in child_environment().items()
            if not name.startswith("GIT_") or name.startswith("GIT_CONFIG_")
        }
        # A replace ref would swap what an id means, and a partial clone would fetch on demand.
        self._env |= {
            "GIT_NO_REPLACE_OBJECTS": "1", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none",
            "GIT_LITERAL_PATHSPECS": "1",
        }  # fmt: skip
        self._git = ["git", "-C", path, "-c", "core.fsmonitor=false"]

    @contextmanager
    def _output(self, *arguments: str, ids: Iterable[str] = ()) -> Generator[IO[bytes]]:
        with TemporaryFile() as asked, TemporaryFile() as said:
            asked.writelines(f"{id_}\n".encode() for id_ in ids)
            asked.seek(0)
            try:
                git = subprocess.Popen(
                    [*self._git, *arguments], stdin=asked, stdout=subprocess.PIPE, stderr=said,
                    env=self._env, start_new_session=True,
                )  # fmt: skip
            except FileNotFoundError:
                raise Refusal("no-git", "git is not installed, and policies are in it") from None
            with git:
                yield cast("IO[bytes]", git.stdout)
            if git.returncode:
                said.seek(0)
                reason = os.fsdecode(said.read(2000)).strip().removeprefix("fatal: ")
                message = f"cannot read the repository {self.path}: {reason}"
                raise BadInput("bad-repository", message)

    def _ask(self, *arguments: str, ids: Iterable[str] = ()) -> bytes:
        with self._output(*arguments, ids=ids) as output:
            # A few trees that each name the next many times can list billions of files.
            if len(answer := output.read(LISTING_BYTES + 1)) > LISTING_BYTES:
                message = f"the commit's list of files is over the limit of {LISTING_BYTES:,} bytes"
                raise Refusal("bad-commit", message)
        return answer

    def commit(self, text: str, role: str) -> str:
        """`text`, if it is the full id of a commit that is here."""
        wanted = text.lower()
        hint = "A name can move. `git rev-parse NAME` prints the id."
        if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", wanted):
            raise BadInput("bad-commit", f"the {role} must be a full commit id, not {text}. {hint}")
        found = self._ask("cat-file", "--batch-check", ids=[wanted]).split()
        if found[:2] != [wanted.encode(), b"commit"]:
            message = f"the {role} {wanted} is not a commit in {self.path}. Nothing is fetched"
            raise BadInput("unknown-commit", f"{message} here, so fetch it first.")
        return wanted

    def entries(self, commit: str, path: str | None = None) -> list[Entry]:
        """Everything in the commit, each folder before its content; or just `path`."""
        which = ["-r", "-t", commit] if path is None else [commit, "--", path]
        try:
            listing = os.fsdecode(self._ask("ls-tree", "-z", "--full-tree", *which))
        except BadInput as error:
            raise BadInput("bad-commit", error.message) from None
        rows = re.findall(r"([0-7]+) (\w+) (\w+)\t([^\0]*)\0", listing)
        blobs = {id_ for _, kind, id_, _ in rows if kind == "blob"}
        asked = self._ask("cat-file", "--batch-check", "--buffer", ids=blobs) if blobs else b""
        sizes = dict(re.findall(r"(\w+) blob ([0-9]+)", asked.decode()))
        found: dict[str, Entry] = {}
        for mode, kind, id_, name in rows:
            entry = Entry(int(mode, 8), id_, int(sizes.get(id_, 0)), name)
            if kind == "blob" and id_ not in sizes:
                raise self._absent(entry)
            if (
                name in found
                or not is_confined(recordable(name))
                or name.rpartition("/")[2] == ".git"
                or (entry.mode == LINK and not 0 < entry.size < _LINK_BYTES)
            ):
                raise Refusal("bad-commit", f"{commit} holds {name}, which no checkout could")
            found[name] = entry
        return list(found.values())

    def read(self, entry: Entry) -> bytes:
        return self._ask("cat-file", "blob", entry.id)

    def _absent(self, entry: Entry) -> BadInput:
        message = f"{self.path} lacks the content of {entry.path}. Use a clone without --filter."
        return BadInput("unknown-commit", message)

    def write_snapshot(self, entries: list[Entry], folder: str, target: IO[bytes]) -> None:
        """A tar of the stored bytes. `git archive` would obey export-ignore and export-subst."""
        blobs = [entry.id for entry in entries if entry.mode not in (FOLDER, SUBMODULE)]
        with (
            self._output("cat-file", "--batch", "--buffer", ids=blobs) as git,
            tarfile.open(fileobj=target, mode="w|", format=tarfile.GNU_FORMAT) as tar,
        ):
            for entry in [Entry(FOLDER, "", 0, ""), *entries]:
                info = tarfile.TarInfo(f"{folder}/{entry.path}")
                info.mode, info.mtime = 0o755, 946684800  # Zip refuses times before 1980.
                if entry.mode in (FOLDER, SUBMODULE):
                    info.type = tarfile.DIRTYPE
                    tar.addfile(info)
                    continue
                if git.readline() != f"{entry.id} blob {entry.size}\n".encode():
                    raise self._absent(entry)
                if entry.mode == LINK:
                    info.type, info.linkname = tarfile.SYMTYPE, os.fsdecode(git.read(entry.size))
                    tar.addfile(info)
                else:
                    info.size, info.mode = entry.size, 0o755 if entry.mode & 0o100 else 0o644
                    tar.addfile(info, git)
                git.read(1)
