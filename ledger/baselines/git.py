"""Reading earlier revisions. Nothing here writes, and no filter or hook runs."""

import os
import subprocess
from collections.abc import Iterator
from functools import partial
from typing import IO, cast

from ...verify.claims.baselines.events import is_ignored
from ...verify.errors import BadInput
from ...verify.hashing import CHUNK, digest_chunks
from ...verify.meaning import LARGEST
from .contents import File, Folder, Large, Link, require_shallow

_GIT = (
    "git", "--no-replace-objects", "--literal-pathspecs", "--no-optional-locks",
    "-c", "core.warnAmbiguousRefs=true",
)  # fmt: skip
_REVISIONS_SEARCHED = 200


class Git:
    def __init__(self, root: str) -> None:
        self._root = root
        self._reader: subprocess.Popen[bytes] | None = None
        self._is_usable: bool | None = None

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(
            [*_GIT, *arguments], cwd=self._root, env=os.environ | {"LC_ALL": "C"},
            stdin=subprocess.DEVNULL, capture_output=True,
        )  # fmt: skip

    @property
    def is_usable(self) -> bool:
        if self._is_usable is None:
            try:
                self._is_usable = self._run("rev-parse", "--git-dir").returncode == 0
            except FileNotFoundError:
                self._is_usable = False
        return self._is_usable

    def commit(self, ref: str) -> str:
        try:
            done = self._run("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        except FileNotFoundError:
            raise BadInput("no-git", "--since needs git, which is not installed") from None
        said = os.fsdecode(done.stderr).strip().removeprefix("fatal: ")
        # Git would take the tag, and whoever can push a tag would choose the rules.
        if "is ambiguous" in said:
            message = f"several git references are called {ref}. Give the full name (refs/...)."
            raise BadInput("bad-ref", message)
        if done.returncode and not self.is_usable:
            raise BadInput("no-git", f"--since needs a git repository: {said}")
        if done.returncode or not (commit := done.stdout.decode().strip()).isalnum():
            message = f"git has no commit called {ref}. In a shallow clone, fetch it first."
            raise BadInput("bad-ref", message)
        return commit

    def fork_point(self, commit: str) -> str | None:
        return self._run("merge-base", commit, "HEAD").stdout.decode().strip() or None

    def revisions(self, path: str) -> list[str]:
        """The latest commits that touched `path`, on any branch."""
        if not self.is_usable:
            return []
        limit = f"--max-count={_REVISIONS_SEARCHED}"
        done = self._run("rev-list", "--all", "--full-history", limit, "--", path)
        return done.stdout.decode().split()

    def ignored(self, paths: list[str]) -> list[str]:
        """What git would not commit, at or below `paths`."""
        options = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--")
        batches = [paths[at : at + 100] for at in range(0, len(paths), 100) if self.is_usable]
        listed = b"".join(self._run(*options, *batch).stdout for batch in batches)
        names = os.fsdecode(listed).split("\0")[:-1]
        return [name for name in names if not any(map(is_ignored, name.split("/")))]

    def at(self, commit: str, path: str) -> File | Folder | None:
        """What `path` was in that commit. A link is followed within the repository."""
        if not self.is_usable:
            return None
        oid, kind, data = self._object(f"{commit}:./{path}")
        if kind == "tree" and isinstance(data, bytes):
            return Folder(self._walk(data, len(oid) // 2, ""))
        return (lambda: data) if kind == "blob" else None

    def surely_at(self, commit: str, path: str) -> File | Folder | None:
        """As `at`, but None only if there is no such path: a partial clone may lack an object."""
        if (found := self.at(commit, path)) is None:
            listed = self._run("ls-tree", commit, "--", path)
            if listed.returncode or listed.stdout:
                message = f"git cannot read {path} in commit {commit[:12]}. Fetch it first."
                raise BadInput("git-object-missing", message)
        return found

    def _walk(self, tree: bytes, width: int, prefix: str) -> Iterator[tuple[str, File | Link]]:
        require_shallow(prefix)
        at = 0
        while at < len(tree):
            end = tree.index(0, at)
            mode, _, name = os.fsdecode(tree[at:end]).partition(" ")
            at = end + 1 + width
            read = partial(self._content, tree[end + 1 : at].hex())
            if is_ignored(name):
                continue
            if mode.startswith("100"):
                yield prefix + name, read
            elif mode == "160000":
                yield prefix + name, Link("a submodule")
            elif isinstance(data := read(), Large):
                raise BadInput("too-large", f"git's record of {prefix}{name} is over 64 MiB")
            elif mode == "120000":
                yield prefix + name, Link(os.fsdecode(data))
            else:
                yield from self._walk(data, width, f"{prefix}{name}/")

    def _content(self, oid: str) -> bytes | Large:
        _, kind, data = self._object(oid)
        if kind == "missing":
            raise BadInput("git-object-missing", f"git lacks object {oid}. Fetch it first.")
        return data

    def _object(self, name: str) -> tuple[str, str, bytes | Large]:
        if self._reader is None:
            self._reader = subprocess.Popen(
                [*_GIT, "cat-file", "--batch", "--follow-symlinks"], cwd=self._root,
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
            )  # fmt: skip
        ask, answer = cast("tuple[IO[bytes], IO[bytes]]", (self._reader.stdin, self._reader.stdout))
        ask.write(os.fsencode(name) + b"\n")
        ask.flush()
        header = os.fsdecode(answer.readline()).split()
        if header[-1:] == ["missing"]:
            return "", "missing", b""
        if len(header) < 2 or not header[-1].isdigit():
            raise BadInput("git-failed", f"git could not read {name}. Run: git fsck")
        if (size := int(header[-1])) > LARGEST:
            sizes = (min(CHUNK, size - at) for at in range(0, size, CHUNK))
            data = Large(digest_chunks(map(answer.read, sizes)))
        else:
            data = answer.read(size)
        if answer.read(1) != b"\n":
            raise BadInput("git-failed", f"git could not read all of {name}. Run: git fsck")
        return header[0], header[-2], data

    def close(self) -> None:
        if self._reader is not None:
            with self._reader:
                self._reader.kill()
            self._reader = None
