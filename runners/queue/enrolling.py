"""Enrolling a device, and the private state that this leaves."""

import os
from pathlib import Path
from typing import TypeVar

from ...ledger.files import replacing
from ...ledger.keys import SigningKey, parse_private_key
from ...verify import values
from ...verify.claims.queue.records import PublicKey
from ...verify.errors import BadInput, Malformed, Refusal
from ...verify.keys import fingerprint, parse_keys
from ...verify.userfiles import read_text
from . import messages as m
from .client import Client

T = TypeVar("T")


class DeviceState(m.Message):
    url: str
    authority: str | None
    queue: str
    queue_key: PublicKey
    device: str
    policies: list[str]
    secret: str
    private_key: str

    @property
    def signing_key(self) -> SigningKey:
        return parse_private_key(self.private_key, "the device's state")


def _read(path: str, kind: type[T], what: str) -> T:
    try:
        return values.decode(read_text(path).encode(), kind)
    except Malformed as error:
        raise BadInput("bad-file", f"{path} is not {what}: {error}") from None


def refuse_work_tree(path: str) -> None:
    for folder in (real := Path(os.path.realpath(path)), *real.parents):
        if (folder / ".git").exists():
            message = f"{path} is in the git work tree {folder}, where it could be committed"
            raise Refusal("state-in-git", f"{message}. It holds a private key: keep it elsewhere.")


def enroll(enrollment: str, pin: str, path: str, authority: str | None = None) -> DeviceState:
    """Whatever can be refused here is, before the enrollment is used up."""
    issued = _read(enrollment, m.Credential, "an enrollment file")
    if list(parse_keys(pin, "--pin")) != [fingerprint(issued.queue_key)]:
        message = "the queue's key does not have the fingerprint that you pinned. Nothing was sent."
        raise Refusal("wrong-pin", f"{message} Ask the queue's owner about both.")
    refuse_work_tree(path)
    if os.path.lexists(path):
        raise Refusal("would-overwrite", f"{path} exists. Choose another name for --state.")
    pem = authority and read_text(authority)
    client = Client(issued.url, issued.secret, pem)
    key, secret, nonce = SigningKey(), m.new_secret(), m.new_nonce()
    os.makedirs(os.path.dirname(path) or ".", 0o700, exist_ok=True)
    with replacing(path, 0o600) as file:
        asked = m.EnrollRequest(key.signer, m.hashed(secret), nonce)
        signed = client.call("POST /api/enroll", m.Signed, asked)
        welcome = m.open_signed(signed, m.Welcome, issued.queue_key, issued.id, nonce)
        if welcome.key != key.signer:
            raise Refusal("not-signed", "the queue enrolled another key than this device's")
        state = DeviceState(
            client.url, pem, welcome.queue, issued.queue_key, issued.id, welcome.policies, secret,
            key.openssh(),
        )  # fmt: skip
        file.write(values.encode(state) + b"\n")
    return state


def load_state(path: str) -> DeviceState:
    state = _read(path, DeviceState, "a device's state")
    refuse_work_tree(path)
    if os.stat(path).st_mode & 0o077:
        raise Refusal("state-not-private", f"others may read {path}. Run: chmod 600 {path}")
    return state
