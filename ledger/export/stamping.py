"""Asking an RFC 3161 authority for a timestamp. It learns only a hash of the checkpoint."""

import urllib.request
from hashlib import sha256
from http.client import HTTPException

from ...verify.errors import BadInput, Refusal, missing_extra
from .writing import Stamper

_LONGEST_REPLY = 1 << 20


def stamper_for(url: str) -> Stamper:
    try:
        from rfc3161_client import HashAlgorithm, TimestampRequestBuilder, decode_timestamp_response
    except ImportError:
        raise missing_extra("timestamp", "a timestamp") from None
    if not url.startswith(("https://", "http://")):
        raise BadInput("bad-url", "--timestamp takes the http(s) address of an RFC 3161 authority")

    def stamp(note: bytes) -> bytes:
        query = TimestampRequestBuilder().data(note).hash_algorithm(HashAlgorithm.SHA256).build()
        headers = {"Content-Type": "application/timestamp-query"}
        try:
            request = urllib.request.Request(url, query.as_bytes(), headers)
            with urllib.request.urlopen(request, timeout=30) as response:
                reply: bytes = response.read(_LONGEST_REPLY)
            parsed = decode_timestamp_response(reply)
            if parsed.status not in (0, 1):
                raise ValueError(f"it refused, with status {parsed.status}")
            info = parsed.tst_info
            if info.nonce != query.nonce or info.message_imprint.message != sha256(note).digest():
                raise ValueError("it answered another request")
        except (OSError, ValueError, HTTPException) as error:
            message = (
                f"the timestamp authority gave no timestamp, so no bundle was written: {error}"
            )
            raise Refusal("no-timestamp", message) from None
        return reply

    return stamp
