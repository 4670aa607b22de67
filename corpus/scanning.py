"""Running a scanner on copies of cases that hold no hint of their labels."""

import os
import selectors
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Self

from msgspec import Struct

from ..runners.process import child_environment
from ..verify import progress
from ..verify.claims.scores.cases import Case
from ..verify.claims.scores.events import Ending
from ..verify.claims.scores.runs import OUTPUT_BYTES
from ..verify.errors import Refusal
from ..verify.names import native, parents
from .adapters import Adapter

# Anything else could be a token, or a setting that changes verdicts off the record.
_INHERITED = ("PATH", "HOME", "LANG", "LC_ALL", "TMPDIR")
_LOOK_SECONDS = 0.1
_PROBE_SECONDS = 60


class Output(Struct):
    root: str
    ending: Ending
    exit_code: int | None = None
    stdout: bytes = b""
    stderr: bytes = b""


class Bench:
    """A scratch folder outside any repository, and the scanners that run in it."""

    def __init__(self, adapter: Adapter, timeout: float, jobs: int | None = None) -> None:
        self._adapter, self._timeout = adapter, timeout
        names = {*_INHERITED, *adapter.variables}
        self._environment = {k: v for k, v in child_environment().items() if k in names}
        self._base = os.path.realpath(tempfile.gettempdir())
        for folder in [self._base, *parents(self._base), "/"]:
            if os.path.lexists(os.path.join(folder, ".git")):
                message = f"{self._base} is inside a git repository, which scanners would read"
                raise Refusal("scratch-in-git", f"{message}. Set TMPDIR to another folder.")
        self._stopping = threading.Event()
        self._pool = ThreadPoolExecutor(jobs or _processors())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._pool.shutdown(cancel_futures=True)

    def require_scanner(self) -> None:
        """Refuse a scanner that is missing, or is not the version that the record will name."""
        scanner, probe = self._adapter.scanner, self._adapter.probe
        if shutil.which(program := self._adapter.placed(scanner.argv)[0]) is None:
            message = f"{program} is not a program on PATH. Install {scanner.tool}"
            raise Refusal("scanner-missing", f"{message} {scanner.version} first.")
        if probe:
            output = self._run(probe, {}, _PROBE_SECONDS)
            said = (output.stdout or output.stderr).decode(errors="replace").partition("\n")[0]
            words = [word.removeprefix("v") for word in said.split()]
            if output.exit_code != 0 or scanner.version.removeprefix("v") not in words:
                raise Refusal(
                    "wrong-version",
                    f"{scanner.tool} is pinned to {scanner.version}, and `{' '.join(probe)}` "
                    f"says {said[:200].strip()!r}. Install that version, or score this one "
                    "under its own number with --config version=NUMBER.",
                )

    def scan(self, cases: Sequence[Case]) -> Iterator[Output]:
        """Each case's output in order, from several scanners at a time."""
        for output in self._pool.map(self._scan, cases):
            progress.advance()
            yield output

    def _scan(self, case: Case) -> Output:
        files = case.scanned | self._adapter.files
        return self._run(self._adapter.scanner.argv, files, self._timeout)

    def _run(self, command: list[str], files: dict[str, bytes], timeout: float) -> Output:
        argv = self._adapter.placed(command)
        # A case's id gives its class away, so the copy's name is random.
        with tempfile.TemporaryDirectory(None, "scan-", self._base, True) as root:
            for folder in {".github", *self._adapter.folders, *map(os.path.dirname, files)}:
                os.makedirs(os.path.join(root, native(folder)), exist_ok=True)
            for path, data in files.items():
                with open(os.path.join(root, native(path)), "wb") as file:
                    file.write(data)
            try:
                child = subprocess.Popen(
                    argv, executable=os.path.abspath(shutil.which(argv[0]) or argv[0]),
                    cwd=root, env=self._environment, start_new_session=True,
                    stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                )  # fmt: skip
            except OSError as error:
                return Output(root, "not_started", stderr=f"{error.strerror}\n".encode())
            with child:
                try:
                    return self._watch(child, root, time.monotonic() + timeout)
                finally:
                    with suppress(OSError):
                        os.killpg(child.pid, signal.SIGKILL)

    def _watch(self, child: "subprocess.Popen[bytes]", root: str, deadline: float) -> Output:
        assert child.stdout and child.stderr
        stdout, stderr = bytearray(), bytearray()
        with selectors.DefaultSelector() as pipes:
            pipes.register(child.stdout, selectors.EVENT_READ, stdout)
            pipes.register(child.stderr, selectors.EVENT_READ, stderr)
            while time.monotonic() < deadline and not self._stopping.is_set():
                code, ready = child.poll(), []
                if pipes.get_map():
                    ready = pipes.select(_LOOK_SECONDS if code is None else 0)
                elif code is None:
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(_LOOK_SECONDS)
                for key, _ in ready:
                    key.data.extend(chunk := os.read(key.fd, 1 << 16))
                    if not chunk:
                        pipes.unregister(key.fileobj)
                if len(stdout) + len(stderr) > OUTPUT_BYTES:
                    return Output(root, "flooded", stderr=bytes(stderr))
                # A helper that it left behind may hold the pipes open, so their end is no signal.
                if code is not None and not ready:
                    ending = "killed" if code < 0 else "exited"
                    return Output(root, ending, code, bytes(stdout), bytes(stderr))
        return Output(root, "timed_out", None, bytes(stdout), bytes(stderr))


def _processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
