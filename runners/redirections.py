"""What the shell attached to a command's stdin and stdout."""

import array
import fcntl
import os
import select
import stat
import sys
import termios
from contextlib import suppress


def redirected_files() -> tuple[str | None, str | None]:
    """The file on stdin, and the empty file on stdout unless it is a log of stderr too."""
    stdin, stdout = _file_behind(0), _file_behind(1)
    with suppress(OSError):
        if stdout and (os.fstat(1).st_size or os.path.sameopenfile(1, 2)):
            stdout = None
    return stdin, stdout


def inherited_files() -> list[str]:
    """The files that the command can read without opening them, as after `3<in`."""
    found: list[str | None] = []
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):
                reads = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
                if descriptor > 2 and reads and os.get_inheritable(descriptor):
                    found.append(_file_behind(descriptor))
    return list(filter(None, found))


def _file_behind(descriptor: int) -> str | None:
    with suppress(OSError):
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode) and status.st_nlink:
            if sys.platform == "darwin":
                path = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024))
                return os.fsdecode(path.rstrip(b"\0"))
            path = os.readlink(f"/proc/self/fd/{descriptor}")
            return path if os.path.samestat(os.stat(path), status) else None
    return None


class StdinPipe:
    """Tells a pipe that fed the command from the idle one that CI leaves on stdin."""

    def __init__(self) -> None:
        self._before = self._state()

    @staticmethod
    def _state() -> tuple[int, bool]:
        """How many bytes wait in it, and whether its writer has gone."""
        with suppress(OSError):
            if stat.S_ISFIFO(os.fstat(0).st_mode):
                waiting, poller = array.array("i", [0]), select.poll()
                fcntl.ioctl(0, termios.FIONREAD, waiting)
                poller.register(0, select.POLLHUP)
                return waiting[0], bool(poller.poll(0))
        return 0, True

    def may_have_fed(self) -> bool:
        waiting, ended = after = self._state()
        return after != self._before or (waiting > 0 and not ended)
