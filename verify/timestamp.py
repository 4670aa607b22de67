"""Check T5: an RFC 3161 timestamp of the checkpoint, against the recipient's own roots."""

from collections.abc import Sequence
from datetime import datetime

from .claims.exports import TIMESTAMP
from .errors import BadInput, Failed, missing_extra


def open_timestamp(reply: bytes | None, note: bytes, roots: Sequence[bytes]) -> datetime:
    """The time at which an authority under one of the PEM `roots` saw `note`."""
    try:
        from cryptography import x509
        from rfc3161_client import VerificationError, VerifierBuilder, decode_timestamp_response
    except ImportError:
        raise missing_extra("timestamp", "checking a timestamp") from None
    builder = VerifierBuilder()
    try:
        for certificate in (c for pem in roots for c in x509.load_pem_x509_certificates(pem)):
            builder = builder.add_root_certificate(certificate)
    except ValueError:
        raise BadInput("bad-file", "--tsa-root takes a file of PEM certificates") from None
    if reply is None:
        raise Failed("T5", "no-timestamp", "bundle", "you gave --tsa-root, but it has no timestamp")
    try:
        response = decode_timestamp_response(reply)
        if not builder.build().verify_message(response, note):
            raise ValueError("it was not accepted")
        return response.tst_info.gen_time
    except (VerificationError, ValueError) as error:
        message = f"your roots do not vouch for this timestamp: {str(error).partition(':')[0]}"
        raise Failed("T5", "bad-timestamp", TIMESTAMP, message) from None
