"""Public keys, signatures and hand-overs. A signer is the base64 of an Ed25519 public key."""

import re
from collections.abc import Iterable

from msgspec import Struct
from nacl.bindings import crypto_sign_open
from nacl.exceptions import BadSignatureError

from .digests import b64, unb64
from .errors import BadInput, Malformed

SSH_PREFIX = b"\0\0\0\x0bssh-ed25519\0\0\0\x20"


def is_signed(signer: str, message: bytes, signature: bytes) -> bool:
    if len(signature) != 64:
        return False
    try:
        crypto_sign_open(signature + message, unb64(signer, 32))
    except BadSignatureError:
        return False
    return True


def ssh_line(signer: str) -> str:
    return "ssh-ed25519 " + b64(SSH_PREFIX + unb64(signer, 32))


def fingerprint(signer: str) -> str:
    from hashlib import sha256  # It loads OpenSSL, which recording does without.

    return "SHA256:" + b64(sha256(SSH_PREFIX + unb64(signer, 32)).digest()).rstrip("=")


def signer_from_ssh(blob: str) -> str:
    """The signer in the base64 field of an `ssh-ed25519` line. Raises `Malformed`."""
    data = unb64(blob, len(SSH_PREFIX) + 32)
    if not data.startswith(SSH_PREFIX):
        raise Malformed("not an Ed25519 key")
    return b64(data[len(SSH_PREFIX) :])


def parse_keys(text: str, source: str) -> dict[str, str]:
    """Each fingerprint in lines of public keys or fingerprints, with its comment."""
    if "PRIVATE KEY" in text:
        raise BadInput(
            "bad-key", f"{source} is a private key. Give the line that `stepseal key show` prints."
        )
    found: dict[str, str] = {}
    for number, line in enumerate(text.splitlines(), 1):
        try:
            match line.split():
                case [first, *_] if first.startswith("#"):
                    pass
                case ["ssh-ed25519", blob, *comment]:
                    found[fingerprint(signer_from_ssh(blob))] = " ".join(comment)
                case [first, *comment] if first.startswith("SHA256:"):
                    unb64(first[7:].rstrip("=") + "=", 32)
                    found[first.rstrip("=")] = " ".join(comment)
                case [first, *_] if (
                    first.startswith(("ssh-rsa", "ecdsa-")) and "ssh-ed25519" in text
                ):
                    pass  # A person's list of keys may hold other kinds too.
                case []:
                    pass
                case _:
                    raise Malformed("expected `ssh-ed25519 AAAA...` or `SHA256:...`")
        except Malformed as error:
            message = f"{source}, line {number}, is not a whole Ed25519 public key: {error}"
            raise BadInput("bad-key", message) from None
    return found


class Handover(Struct, frozen=True):
    """The old key names its successor, and the successor agrees."""

    old: str
    new: str
    by_old: str
    by_new: str

    def line(self) -> str:
        return f"{self.old} {self.new} {self.by_old} {self.by_new}\n"


def handover_message(old: str, new: str) -> bytes:
    return f"stepseal hand-over v1\n{old}\n{new}\n".encode()


def open_handovers(data: bytes) -> list[Handover]:
    """The hand-overs in `data`, each signed by both keys. Raises `Malformed`."""
    if not re.fullmatch(rb"(?:[!-~]{44} [!-~]{44} [!-~]{88} [!-~]{88}\n)*", data):
        raise Malformed("a line is not two keys and two signatures")
    handovers = [Handover(*line.split(" ")) for line in data.decode().splitlines()]
    for each in handovers:
        message = handover_message(each.old, each.new)
        for signer, signature in ((each.old, each.by_old), (each.new, each.by_new)):
            if not is_signed(signer, message, unb64(signature, 64)):
                raise Malformed(f"a hand-over is not signed by {fingerprint(signer)}")
    return handovers


def reachable(keys: Iterable[str], links: Iterable[tuple[str, str]]) -> set[str]:
    """`keys`, and every key that a chain of (from, to) links leads to."""
    following: dict[str, list[str]] = {}
    for old, new in links:
        following.setdefault(old, []).append(new)
    found = set(keys)
    waiting = list(found)
    while waiting:
        fresh = set(following.get(waiting.pop(), ())) - found
        found |= fresh
        waiting += fresh
    return found
