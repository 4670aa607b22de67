"""Reading a file whole, within the limit on documents, or only for its SHA-256."""

import hashlib
import os

from ..ledger.files import PathLike
from ..verify.claims.documents import DOCUMENT_BYTES, bounded
from ..verify.userfiles import read_bytes


def read_document(path: PathLike) -> bytes:
    return bounded(read_bytes(path, DOCUMENT_BYTES), os.fspath(path))


def sha256_of(path: PathLike) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
