"""Copying a command's output to where it was going, and into a log."""

import errno
import fcntl
import os
import selectors
import subprocess
import sys
import termios
import threading
import time
from contextlib import suppress

from .logs import LogBuffer

_GRACE_SECONDS = 0.05


def _wait(descriptors: list[int], event: int, timeout: float | None) -> list[int]:
    # select() stops at descriptor 1,023, and macOS cannot poll() a terminal.
    with (
        selectors.PollSelector() if sys.platform == "linux" else selectors.SelectSelector() as each
    ):
        for descriptor in descriptors:
            each.register(descriptor, event)
        return [key.fd for key, _ in each.select(timeout)]


class Relay(threading.Thread):
    """The command writes to `writer`, which is a terminal if `target` is one."""

    def __init__(self, target: int | None, log: LogBuffer) -> None:
        super().__init__(name="stepseal-relay", daemon=True)
        self._sink, self._log = target, log
        self._modes = self._original_modes = None
        if target is not None and os.isatty(target):
            self._reader, self.writer = os.openpty()
            self._original_modes = termios.tcgetattr(target)
            modes = termios.tcgetattr(target)
            modes[1] &= ~termios.OPOST  # The real terminal adds the carriage returns.
            termios.tcsetattr(self.writer, termios.TCSANOW, modes)
            self._modes = termios.tcgetattr(self._reader)
            self.resize()
        else:
            self._reader, self.writer = os.pipe()
        self._woken, self._wake = os.pipe()
        self._open = True
        self.error: str | None = None

    def resize(self) -> None:
        if self._modes is not None and self._sink is not None:
            with suppress(OSError):
                size = fcntl.ioctl(self._sink, termios.TIOCGWINSZ, bytes(8))
                fcntl.ioctl(self._reader, termios.TIOCSWINSZ, size)

    def run(self) -> None:
        while self._open and self._woken not in self._ready(None):
            self._copy()
        # What the command left in the pipe is its own. What keeps coming is a background child's.
        deadline, reads = time.monotonic() + _GRACE_SECONDS, 0
        os.read(self._woken, 1)
        while self._open and (reads < 20 or time.monotonic() < deadline):
            if not self._ready(max(0, deadline - time.monotonic())):
                break
            self._copy()
            reads += 1

    def _ready(self, timeout: float | None) -> list[int]:
        return _wait([self._reader, self._woken], selectors.EVENT_READ, timeout)

    def _copy(self) -> None:
        try:
            data = os.read(self._reader, 1 << 16)
            self._log.write(data)
            self._mirror_modes()
            self._open = bool(data)
            while data and self._sink is not None:
                _wait([self._sink], selectors.EVENT_WRITE, None)
                with suppress(BlockingIOError):
                    data = data[os.write(self._sink, data) :]
        except OSError as error:
            self._open = False
            # The command itself would have met this error, and cannot now.
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                self.error = f"its output could not be written: {error.strerror}"
        if not self._open:
            os.close(self._reader)  # If our reader left, the command now gets its SIGPIPE.

    def _mirror_modes(self) -> None:
        """Full-screen programs set modes on their output, and mean the user's terminal."""
        if self._modes is None or self._original_modes is None or self._sink is None:
            return
        with suppress(termios.error):
            if (modes := termios.tcgetattr(self._reader)) != self._modes:
                self._modes = list(modes)
                modes[1] |= self._original_modes[1] & termios.OPOST
                termios.tcsetattr(self._sink, termios.TCSANOW, modes)

    def finish(self) -> None:
        """Stop once the command has exited. Background children keep a place to write to."""
        os.write(self._wake, b"\0")
        self.join()
        if self._open:
            target = subprocess.DEVNULL if self._sink is None else self._sink
            script = ["/bin/sh", "-c", "exec 3<&0; cat <&3 &"]
            subprocess.run(
                script,
                stdin=self._reader,
                stdout=target,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.defpath},
                cwd="/",
                check=False,
            )
            os.close(self._reader)
        os.close(self._wake)
        os.close(self._woken)
