"""Running a command as it would run without us, and measuring it."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import contextmanager, suppress

from msgspec import Struct

from ..ledger.keys import PRIVATE_VARIABLES
from ..ledger.secrets import Redactor
from ..verify import progress
from ..verify.claims.steps import Status
from .logs import LogBuffer
from .relay import Relay

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PASSED_ON = (*_STOPPING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH)
_KILL_AFTER_SECONDS = 3
_WIND_DOWN_SECONDS = 60


class Ended(Struct):
    pid: int = 0
    exit_code: int | None = None
    signal: int | None = None
    timed_out: bool = False
    interrupted: bool = False
    error: str | None = None
    wall_seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    logs: dict[str, LogBuffer] = {}

    def status(self, accept: Collection[int]) -> Status:
        if self.timed_out:
            return "timed_out"
        if self.interrupted or self.signal in _STOPPING:
            return "interrupted"
        if self.signal is not None:
            return "killed"
        return "succeeded" if self.exit_code in accept and not self.error else "failed"

    @property
    def signal_name(self) -> str | None:
        names = {each.value: each.name for each in signal.Signals}
        return None if self.signal is None else names.get(self.signal, f"signal {self.signal}")


def child_environment(base: Mapping[str, str] | None = None) -> dict[str, str]:
    variables = os.environ if base is None else base
    hidden = PRIVATE_VARIABLES + (("LC_CTYPE",) if _is_locale_ours(variables) else ())
    return {name: value for name, value in variables.items() if name not in hidden}


def _is_locale_ours(variables: Mapping[str, str]) -> bool:
    """Started in the C locale, Python sets LC_CTYPE, which would change `wc` and `cut`."""
    if variables.get("LC_CTYPE") == "C.UTF-8":
        with suppress(OSError), open("/proc/self/environ", "rb") as original:
            return b"LC_CTYPE=" not in original.read()
    return False


def peak_bytes(max_rss: int) -> int:
    return max_rss if sys.platform == "darwin" else max_rss * 1024


def run_process(
    argv: Sequence[str],
    cwd: str,
    env: Mapping[str, str],
    redactor: Redactor,
    *,
    timeout: float | None = None,
    echo: bool = True,
    stdin: int | None = None,
    stdout: int | None = None,
    inherit: bool = True,
) -> Ended:
    """`stdin` and `stdout` replace ours; such a `stdout` is not logged. Without `echo`, the
    output goes to the logs alone. Without `inherit`, our other descriptors are not passed on."""
    ended = Ended()
    relays: dict[str, Relay] = {}
    targets = _targets(echo, logs_stdout=stdout is None)
    for name, target in targets.items():
        ended.logs[name] = LogBuffer(redactor)
        relays[name] = Relay(target, ended.logs[name])
    writers = {name: relay.writer for name, relay in relays.items()}
    children: list[subprocess.Popen[bytes]] = []
    progress.pause()
    began = time.monotonic()
    with _passing_signals(children, relays, ended):
        try:
            children.append(
                subprocess.Popen(
                    argv, cwd=cwd, env=env, close_fds=not inherit, stdin=stdin,
                    stdout=writers.get("stdout", writers.get("output", stdout)),
                    stderr=writers.get("stderr", writers.get("output")),
                )
            )  # fmt: skip
        except OSError as error:
            ended.exit_code = 127 if isinstance(error, FileNotFoundError) else 126
            ended.error = f"cannot run {argv[0]}: {error.strerror}"
        for relay in relays.values():
            os.close(relay.writer)
            relay.start()
        for child in children:
            _wait(child, timeout, ended)
            ended.wall_seconds = round(time.monotonic() - began, 6)
    for relay in relays.values():
        relay.finish()
        ended.error = ended.error or relay.error
    return ended


def _targets(echo: bool, *, logs_stdout: bool) -> dict[str, int | None]:
    """Each log, with the descriptor that its output goes on to."""
    targets: dict[str, int | None] = {"stdout": 1 if echo else None} if logs_stdout else {}
    if echo and os.isatty(0) and os.isatty(2):
        return targets  # Pagers and shells find the keyboard through stderr.
    if echo and logs_stdout and _same_file(1, 2):
        return {"output": 1}  # One pipe keeps the order of two streams that go to one place.
    return targets | {"stderr": 2 if echo else None}


def _same_file(one: int, other: int) -> bool:
    try:
        return os.path.sameopenfile(one, other)
    except OSError:
        return False


def _wait(child: "subprocess.Popen[bytes]", timeout: float | None, ended: Ended) -> None:
    done = threading.Event()

    def stop_when_late() -> None:
        if not done.wait(timeout):
            ended.timed_out = True
            tree = descendants(child.pid)
            _signal_all(tree, signal.SIGTERM)
            done.wait(_KILL_AFTER_SECONDS)
            _signal_all(tree[done.is_set() :], signal.SIGKILL)

    watchdog = threading.Thread(target=stop_when_late, name="stepseal-timeout")
    if timeout is not None:
        watchdog.start()
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = code = os.waitstatus_to_exitcode(status)
    done.set()
    if timeout is not None:
        watchdog.join()
    ended.pid = child.pid
    ended.exit_code, ended.signal = (code, None) if code >= 0 else (None, -code)
    ended.cpu_seconds = round(usage.ru_utime + usage.ru_stime, 6)
    ended.peak_memory = peak_bytes(usage.ru_maxrss)


def descendants(pid: int) -> list[int]:
    """`pid` first, then every process below it."""
    children: dict[int, list[int]] = {}
    for child, parent in _parents():
        children.setdefault(parent, []).append(child)
    tree = [pid]
    for each in tree:
        tree += children.pop(each, [])
    return tree


def _parents() -> list[tuple[int, int]]:
    if sys.platform != "linux":
        table = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, check=False)
        return [(int(row[0]), int(row[1])) for row in map(bytes.split, table.stdout.splitlines())]
    pairs: list[tuple[int, int]] = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            pairs.append((int(name), int(file.read().rpartition(b")")[2].split()[1])))
    return pairs


def _signal_all(pids: Sequence[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def _is_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


@contextmanager
def _passing_signals(
    children: "list[subprocess.Popen[bytes]]", relays: Mapping[str, Relay], ended: Ended
) -> Generator[None]:
    last_stop: list[float] = []

    def pass_on(number: int, _frame: object) -> None:
        if number in _STOPPING:
            last_stop[:] = [time.monotonic()]
        if number == signal.SIGWINCH:
            for relay in relays.values():
                relay.resize()
        # A terminal sends Ctrl-C to the command too, and twice would cut its clean-up short.
        if number not in (signal.SIGINT, signal.SIGQUIT) or not _is_foreground():
            _signal_all([child.pid for child in children if child.returncode is None], number)

    on_main_thread = threading.current_thread() is threading.main_thread()
    handled = [n for n in _PASSED_ON if on_main_thread and signal.getsignal(n) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, pass_on) for number in handled}
    try:
        yield
    finally:
        # One that carries on after Ctrl-C, as an interpreter's prompt does, was not interrupted.
        ended.interrupted = any(time.monotonic() - at < _WIND_DOWN_SECONDS for at in last_stop)
        for number, handler in earlier.items():
            signal.signal(number, handler)
