"""Hashing much data quickly, in memory that does not grow with it."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import FileIO
from typing import TypeVar

from blake3 import blake3

from .digests import FILE
from .progress import advance

T = TypeVar("T")
R = TypeVar("R")

CHUNK = 1 << 20
_BUFFER = 256 << 10


def read_chunks(path: str) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(CHUNK):
            yield chunk


def digest_chunks(chunks: Iterable[bytes]) -> str:
    hasher = blake3()
    for chunk in chunks:
        hasher.update(chunk)
        advance(len(chunk))
    return FILE + hasher.hexdigest()


def digest_region(file: FileIO, start: int, size: int) -> tuple[str, int]:
    """Hash up to `size` bytes, through one buffer that stays in the processor's cache."""
    hasher, buffer, done = blake3(), memoryview(bytearray(_BUFFER)), 0
    file.seek(start)
    while length := file.readinto(buffer[: size - done]):
        hasher.update(buffer[:length])
        advance(length)
        done += length
    return FILE + hasher.hexdigest(), done


def in_parallel(work: Callable[[T], R], items: Sequence[T], sizes: Sequence[int]) -> list[R]:
    """`work` on each item. Only large ones get threads: small ones would queue for the GIL."""
    large = [index for index, size in enumerate(sizes) if size > CHUNK]
    if len(large) < 2:
        return [work(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1), "stepseal-hash")
    try:
        started = {index: pool.submit(work, items[index]) for index in large}
        small = {index: work(item) for index, item in enumerate(items) if index not in started}
        return [small[i] if i in small else started[i].result() for i in range(len(items))]
    finally:
        pool.shutdown(cancel_futures=True)
