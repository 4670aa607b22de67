"""Watching a command and all its children with strace."""

import codecs
import ctypes
import os
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from .touches import TALKED, Touches

_CALLS = (
    "?open,openat,?openat2,?creat,execve,?execveat,?rename,?renameat,?renameat2,?unlink,unlinkat,"
    "?link,linkat,truncate,ftruncate,?mkdir,mkdirat,chdir,fchdir,clone,?clone3,?fork,?vfork,"
    "?chmod,fchmodat,?chown,?lchown,fchownat,connect,bind,getsockname,?io_uring_setup"
)
# -DDD leaves the command as our own child, so its exit is seen at once and signals reach it,
# while strace stays for background children, whose calls would fail without it.
_OPTIONS = (
    "-DDD -f --seccomp-bpf -qq -y -s 0 -e signal=none "
    f"-e status=successful,failed -e trace={_CALLS}"
)

_LINE = re.compile(rb"(\d+) +(\w+)\((.*)\) += (\d+|-1 EINPROGRESS)(?:<(.*)>)?")
_PATH = re.compile(rb'(?:(AT_FDCWD|\d+)<((?:[^>\\]|\\.)*)>, )?"((?:[^"\\]|\\.)*)"')
_FORK = re.compile(rb"(\d+) +(?:clone3?|v?fork)\((.*)\) += (\d+)")
_HARMLESS_PEERS = re.compile(
    rb"AF_UNSPEC|AF_NETLINK|htons\((?:53|0)\)|nscd|/systemd/|/dev/log|X11|wayland|dbus|/bus\b|/sss/"
)
_LOCAL_PEERS = re.compile(rb'"127\.|"::1"|"::ffff:127\.|AF_UNIX')
_ADDRESS = re.compile(rb'_port=htons\(\d+\)|sun_path=@?"(?:[^"\\]|\\.)*"')
_GLOBBING = {"sh", "bash", "dash", "zsh", "find", "ls", "R"}
_LISTING_EVERYTHING = {"make", "gmake", "git"}
_DELEGATING = {
    "docker",
    "podman",
    "nerdctl",
    "kubectl",
    "ssh",
    "sbatch",
    "srun",
    "qsub",
    "bsub",
    "systemd-run",
    "at",
}


def is_traced() -> bool:
    with suppress(OSError), open("/proc/self/status", "rb") as status:
        return b"TracerPid:\t0\n" not in status.read()
    return False


def working_strace(env: Mapping[str, str]) -> str | None:
    from shutil import which

    program = which("strace", path=env.get("PATH"))
    if program is None or is_traced():
        return None
    # Without -DDD, so that a refusal to trace shows in the exit status.
    trial = [program, *_OPTIONS.split()[1:], "-o", os.devnull, "/bin/sh", "-c", ":"]
    quiet = subprocess.DEVNULL
    failed = subprocess.call(trial, env=env, stdin=quiet, stdout=quiet, stderr=quiet)
    return None if failed else program


def traced_command(strace: str, log: str, argv: Sequence[str]) -> list[str]:
    return [strace, *_OPTIONS.split(), "-o", log, "--", *argv]


def _text(escaped: bytes) -> str:
    if b"\\" in escaped:
        escaped = codecs.decode(escaped, "unicode_escape").encode("latin-1")
    return os.fsdecode(escaped)


def born_after(path: str, time_ns: int) -> bool:
    """Whether the file was created after then. `os.stat` does not give a birth time on Linux."""
    buffer = ctypes.create_string_buffer(256)
    with suppress(AttributeError):
        if ctypes.CDLL(None).statx(-100, os.fsencode(path), 0, 0x800, buffer) == 0:
            fields = memoryview(buffer.raw)
            if fields[:4].cast("I")[0] & 0x800:
                return fields[80:88].cast("q")[0] * 10**9 + fields[88:92].cast("I")[0] >= time_ns
    return False


class TraceReader:
    def __init__(self, root: str, cwd: str, began_ns: int) -> None:
        self.touches = Touches("traced")
        self.delegated = False
        self._root, self._start, self._began = root + os.sep, cwd, began_ns
        self._folders: dict[bytes, str] = {}
        self._parents: dict[bytes, tuple[bytes, bool]] = {}
        self._running: dict[bytes, str] = {}
        self._links: dict[str, str] = {}
        """Folders outside that were entered through a link, with their names in the project."""
        self._bound: set[bytes] = set()
        self._called: set[bytes] = set()

    def read(self, log: str) -> Touches:
        with open(log, "rb") as lines:
            # A child's calls can be logged before the call that made it returns.
            for fork in filter(None, map(_FORK.match, lines)):
                self._parents[fork[3]] = fork[1], b"CLONE_FS" in fork[2]
            lines.seek(0)
            self._replay(lines)
        if self._called - self._bound:  # Its own workers are no daemon, whenever they came up.
            self._delegates(TALKED)
        if not self.touches.programs:
            self.touches.basis = "unobserved"
        return self.touches

    def _replay(self, lines: Iterable[bytes]) -> None:
        for match in filter(None, map(_LINE.match, lines)):
            try:
                self._follow(*match.groups())
            except ValueError:
                self.touches.gap("a line of its trace could not be read")

    def _follow(
        self, pid: bytes, call: bytes, arguments: bytes, result: bytes, opened: bytes | None
    ) -> None:
        if call.startswith((b"open", b"creat")):
            self._open(pid, call, arguments, opened or b"")
        elif call.startswith((b"clone", b"fork", b"vfork")):
            self._folders.setdefault(self._owner(result), self._cwd(pid))
            self._running.setdefault(result, self._running.get(pid, ""))
        elif call == b"ftruncate":
            path, _, length = arguments.partition(b"<")[2].rpartition(b">, ")
            if length == b"0" and path.startswith(b"/"):
                self.touches.replaces(self._as_entered(_text(path)))
        elif call == b"fchdir":
            self._folders[self._owner(pid)] = _text(arguments.partition(b"<")[2][:-1])
        elif call in (b"connect", b"bind", b"getsockname", b"io_uring_setup"):
            self._beyond_files(call, arguments)
        elif paths := self._paths(pid, arguments):
            self._change(pid, call.decode(), arguments, paths)

    def _owner(self, pid: bytes) -> bytes:
        """Threads share their working folder."""
        for _ in range(64):  # Bounded, since process ids are reused.
            parent, shares = self._parents.get(pid, (pid, False))
            if not shares:
                break
            pid = parent
        return pid

    def _cwd(self, pid: bytes) -> str:
        for _ in range(64):
            pid = self._owner(pid)
            if pid in self._folders or pid not in self._parents:
                break
            pid = self._parents[pid][0]
        return self._folders.get(pid, self._start)

    def _paths(self, pid: bytes, arguments: bytes) -> list[str]:
        paths: list[str] = []
        for _, folder, name in _PATH.findall(arguments)[:2]:
            path = os.path.join(_text(folder) if folder else self._cwd(pid), _text(name))
            head, tail = os.path.split(path)
            through_link = "/../" in path or not path.startswith(self._root)
            path = os.path.join(os.path.realpath(head), tail) if through_link else path
            paths.append(self._as_entered(os.path.normpath(path)))
        return paths

    def _as_entered(self, path: str) -> str:
        for outside, link in self._links.items():
            if (path + "/").startswith(outside + "/"):
                return link + path[len(outside) :]
        return path

    def _open(self, pid: bytes, call: bytes, arguments: bytes, opened: bytes) -> None:
        named = _PATH.match(arguments)
        if named is None:
            return
        flags = b"O_WRONLY|O_TRUNC" if call == b"creat" else arguments[named.end() :]
        if b"O_PATH" in flags or b"O_TMPFILE" in flags:
            return
        # A path in the project keeps its name even if it is a link, as when the user names it.
        path = os.path.join(_text(named[2]) if named[2] else self._cwd(pid), _text(named[3]))
        if "/../" in path:
            above, _, below = path.rpartition("/../")
            path = os.path.join(os.path.realpath(above + "/.."), below)
        if not path.startswith(self._root):
            path = _text(opened).removesuffix(" (deleted)")
        if not path.startswith("/"):
            return
        path = self._as_entered(os.path.normpath(path))
        if b"O_DIRECTORY" in flags:
            self._lists(pid, path)
            return
        writing = b"O_RDONLY" not in flags
        fresh = b"O_TRUNC" in flags or b"O_EXCL" in flags
        if b"O_CREAT" in flags and not fresh and not self.touches.is_own(path):
            fresh = path not in self.touches.read and (
                not os.path.exists(path) or born_after(path, self._began)
            )
        self.touches.opens(path, reading=b"O_WRONLY" not in flags, writing=writing, fresh=fresh)

    def _lists(self, pid: bytes, folder: str) -> None:
        program = self._running.get(pid)
        if program in _GLOBBING:
            self.touches.globbed.add(folder)
        elif program not in _LISTING_EVERYTHING and folder != self._cwd(pid):
            self.touches.listed.add(folder)

    def _change(self, pid: bytes, call: str, arguments: bytes, paths: list[str]) -> None:
        touches, first = self.touches, paths[0]
        if call == "chdir":
            self._folders[self._owner(pid)] = real = os.path.realpath(first)
            is_apart = not (real + "/").startswith(self._root) and not self._root.startswith(real)
            if first.startswith(self._root) and is_apart:
                self._links.setdefault(real, first)
        elif call.startswith("execve"):
            touches.programs[first] = None
            touches.reads(first)
            self._running[pid] = name = os.path.basename(first)
            if name in _DELEGATING:
                self._delegates(f"it ran {name}, which has another process do the work")
        elif call.startswith("rename"):
            touches.moves(first, paths[-1])
        elif call.startswith("link"):
            touches.reads(first)
            touches.relabelled.add(first)
            touches.replaces(paths[-1])
        elif "chmod" in call or "chown" in call:
            touches.relabelled.add(first)
        elif call.startswith("unlink"):
            touches.removes(first)
        elif call.startswith("mkdir"):
            touches.makes_folder(first)
        elif call == "truncate":
            touches.opens(first, reading=False, writing=True, fresh=arguments.endswith(b", 0"))

    def _beyond_files(self, call: bytes, arguments: bytes) -> None:
        if call in (b"bind", b"getsockname"):
            self._bound.update(_ADDRESS.findall(arguments))
        elif call == b"io_uring_setup":
            self._delegates("it used io_uring, which can open files unseen")
        elif not _HARMLESS_PEERS.search(arguments):
            if _LOCAL_PEERS.search(arguments):
                self._called.update(_ADDRESS.findall(arguments))
            else:
                self._delegates(TALKED)

    def _delegates(self, gap: str) -> None:
        self.delegated = True
        self.touches.gap(gap)
