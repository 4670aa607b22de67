"""Reading a file whole, within the limit on documents, or only for its SHA-256."""

import hashlib
import os

from ..ledger.files import PathLike
from ..verify.claims.documents import DOCUMENT_BYTES, bounded
from ..verify.errors import BadInput


def read_document(path: PathLike) -> bytes:
    try:
        with open(path, "rb") as file:
            return bounded(file.read(DOCUMENT_BYTES + 1), os.fspath(path))
    except OSError as error:
        raise BadInput("unreadable", f"cannot read {path}: {error.strerror}") from None


def sha256_of(path: PathLike) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
