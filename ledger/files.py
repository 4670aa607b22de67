"""Writing files so that a crash leaves the old one or the new one, and locking them."""

import errno
import os
import sys
from collections.abc import Generator, Iterable
from contextlib import contextmanager, suppress
from typing import BinaryIO

from ..verify.errors import Refusal

BINARY: int = getattr(os, "O_BINARY", 0)
PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]


def as_paths(paths: Paths) -> list[str]:
    """One or many, as callers of the API give them."""
    return [
        os.fspath(each) for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)
    ]


def sync(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)


def sync_folder(path: str) -> None:
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            sync(descriptor)
        except OSError as error:
            # Some network file systems cannot sync a folder, and need not.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
        finally:
            os.close(descriptor)


def temporary_name(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".stepseal-{os.urandom(8).hex()}.part")


@contextmanager
def replacing(path: str, mode: int = 0o666, *, durable: bool = True) -> Generator[BinaryIO]:
    """A file that takes the name `path` only once it is complete."""
    partial = temporary_name(path)
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY
        with open(os.open(partial, flags, mode), "wb", buffering=1 << 18) as file:
            yield file
            file.flush()
            if durable:
                sync(file.fileno())
        os.replace(partial, path)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(partial)
        if isinstance(error, OSError) and error.filename in (None, partial):
            error.filename = path
        raise
    if durable:
        sync_folder(os.path.dirname(path) or ".")


def write_file(path: str, data: bytes, mode: int = 0o666) -> None:
    with replacing(path, mode) as file:
        file.write(data)


def lock(path: str, *, shared: bool = False, wait: bool = True) -> int | None:
    """A descriptor that holds a lock on `path` until it is closed; None if it is taken."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        if sys.platform == "win32":
            import msvcrt

            # Windows has no shared locks. It also never moves a folder that is in use.
            if not shared:
                msvcrt.locking(descriptor, msvcrt.LK_LOCK if wait else msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
            fcntl.flock(descriptor, kind | (0 if wait else fcntl.LOCK_NB))
    except OSError as error:
        os.close(descriptor)
        if not wait and error.errno in (errno.EAGAIN, errno.EACCES):
            return None
        raise no_locks(os.path.dirname(path), error.strerror) from None
    return descriptor


@contextmanager
def locked(path: str) -> Generator[None]:
    descriptor = lock(path)
    try:
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)


def no_locks(folder: str, cause: object) -> Refusal:
    return Refusal(
        "no-locks",
        f"file locks do not work in {folder} ({cause}). "
        "Set STEPSEAL_DIR to a folder on a local disk to keep the store there.",
    )
