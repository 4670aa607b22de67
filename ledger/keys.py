"""The user's private key: finding, creating, and handing it over."""

import binascii
import os
import sys

from nacl.bindings import crypto_sign, crypto_sign_seed_keypair

from ..verify.digests import b64
from ..verify.errors import BadInput, Refusal, missing_extra
from ..verify.keys import SSH_PREFIX, Handover, handover_message, open_handovers, reachable
from ..verify.userfiles import read_text
from .files import locked, write_file

PRIVATE_VARIABLES = ("STEPSEAL_KEY", "STEPSEAL_PASSPHRASE", "STEPSEAL_QUEUE_TOKEN")
withheld: dict[str, str] = {}
"""Those variables' values, while a step in this process keeps them from its children."""

_ARMOUR = "-----{} OPENSSH PRIVATE KEY-----"
_PLAIN = b"openssh-key-v1\0" + b"\0\0\0\4none" * 2 + b"\0\0\0\0" + b"\0\0\0\1" + b"\0\0\0\x33"


class SigningKey:
    def __init__(self, seed: bytes | None = None) -> None:
        self._public, self._secret = crypto_sign_seed_keypair(seed or os.urandom(32))
        self.signer = b64(self._public)

    def sign(self, message: bytes) -> bytes:
        return crypto_sign(message, self._secret)[:64]

    def openssh(self) -> str:
        """The key as `ssh-keygen` writes it, without a passphrase."""
        blob = SSH_PREFIX + self._public
        private = os.urandom(4) * 2 + blob + b"\0\0\0\x40" + self._secret + b"\0\0\0\x08stepseal"
        private += bytes(range(1, 1 + -len(private) % 8))
        text = b64(_PLAIN + blob + len(private).to_bytes(4) + private)
        lines = [text[at : at + 70] for at in range(0, len(text), 70)]
        return "\n".join([_ARMOUR.format("BEGIN"), *lines, _ARMOUR.format("END"), ""])


def _unarmour(text: str, source: str) -> bytes:
    body = text.partition(_ARMOUR.format("BEGIN"))[2].partition(_ARMOUR.format("END"))[0]
    try:
        # CI services often store line breaks as the two characters \n.
        data = binascii.a2b_base64(body.replace("\\n", ""))
    except ValueError:
        data = b""
    if len(data.partition(SSH_PREFIX)[2]) < 32:
        hint = "a public key" if text.startswith("ssh-") else "not a whole Ed25519 private key"
        message = f"{source} is {hint}. Give the text of one from `ssh-keygen -t ed25519`."
        raise BadInput("bad-key", message)
    return data


def parse_private_key(text: str, source: str) -> SigningKey:
    data = _unarmour(text, source)
    if not data.startswith(_PLAIN):
        return _decrypt(data, source)
    public = data[len(_PLAIN) :][: len(SSH_PREFIX) + 32]
    seed = data[len(_PLAIN) + 2 * len(public) + 16 :][:32]
    if len(seed) < 32 or (key := SigningKey(seed)).signer != b64(public[-32:]):
        raise BadInput("bad-key", f"{source} is cut short or damaged")
    return key


def _decrypt(data: bytes, source: str) -> SigningKey:
    try:
        import bcrypt  # noqa: F401  # pyright: ignore[reportUnusedImport]
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.serialization import load_ssh_private_key
    except ImportError:
        raise missing_extra("ssh", "a key with a passphrase") from None
    passphrase = _variable("STEPSEAL_PASSPHRASE") or _ask_passphrase(source)
    armoured = f"{_ARMOUR.format('BEGIN')}\n{b64(data)}\n{_ARMOUR.format('END')}\n"
    try:
        key = load_ssh_private_key(armoured.encode(), os.fsencode(passphrase))
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise BadInput("bad-key", f"the passphrase does not open {source}")
    return SigningKey(key.private_bytes_raw())


def _ask_passphrase(source: str) -> str:
    if not (os.isatty(0) or os.isatty(2)):
        message = f"{source} has a passphrase. Run on a terminal, or set STEPSEAL_PASSPHRASE."
        raise BadInput("bad-key", message)
    from getpass import getpass

    return getpass(f"Passphrase for {source}: ")


def _variable(name: str) -> str | None:
    return os.environ.get(name) or withheld.get(name)


def config_path(*names: str) -> str:
    """A path in the user's config folder."""
    base = os.environ.get("APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME")
    default = os.path.join(base or os.path.expanduser("~/.config"), "stepseal")
    return os.path.abspath(os.path.join(os.environ.get("STEPSEAL_HOME") or default, *names))


def make_config_folder() -> None:
    os.makedirs(config_path(), 0o700, exist_ok=True)


def key_file() -> str:
    """The user's own key, or the existing OpenSSH key that they chose."""
    pointer = config_path("key-path")
    return read_text(pointer).strip() if os.path.exists(pointer) else config_path("key")


def _key_text() -> tuple[str, str] | None:
    if text := _variable("STEPSEAL_KEY"):
        return text, "STEPSEAL_KEY"
    path = key_file()
    if path != config_path("key") and not os.path.exists(path):
        message = f"your key {path} is gone. Name its new place with `stepseal key rotate --to`,"
        raise BadInput("key-missing", f"{message} or start afresh with `stepseal key rotate`.")
    return (read_text(path), path) if os.path.exists(path) else None


def has_key() -> bool:
    return _key_text() is not None


_opened: dict[str, SigningKey] = {}


def signing_key() -> SigningKey:
    """The key that signs. The first call ever creates it."""
    if os.environ.get("STEPSEAL_KEY", withheld.get("STEPSEAL_KEY")) == "":
        # That is what CI gives for a secret that is missing, and another key must not stand in.
        message = "STEPSEAL_KEY is set, but empty. Give it the private key's text, or unset it."
        raise BadInput("bad-key", message)
    if (found := _key_text()) is None:
        make_config_folder()
        with locked(config_path("lock")):
            if not has_key():
                write_file(config_path("key"), SigningKey().openssh().encode(), 0o600)
        return signing_key()
    if found[0] not in _opened:
        _opened[found[0]] = parse_private_key(*found)
    return _opened[found[0]]


def own_signer() -> str | None:
    """The user's public key. Needs no passphrase, and creates nothing."""
    found = _key_text()
    return found and b64(_unarmour(*found).partition(SSH_PREFIX)[2][:32])


def own_signers() -> set[str]:
    """The user's public key, and those that it replaced."""
    links = [(each.new, each.old) for each in own_handovers()]
    return reachable(filter(None, [own_signer()]), links)


def own_handovers() -> list[Handover]:
    path = config_path("handovers")
    return (
        open_handovers(read_text(path).replace("\r", "").encode()) if os.path.exists(path) else []
    )


def switch_key(path: str | None = None) -> tuple[str | None, str]:
    """Sign from now on with the key at `path`, or a new one. Returns the old and new signer."""
    if _variable("STEPSEAL_KEY"):
        message = "STEPSEAL_KEY is set and would go on signing. Unset it to change your own key."
        raise Refusal("key-from-environment", message)
    new = parse_private_key(read_text(path), path) if path else SigningKey()
    make_config_folder()
    with locked(config_path("lock")):
        old = signing_key() if os.path.exists(key_file()) else None
        if path is None:
            # Each key has a file of its own, so no crash can lose one that was handed to.
            path = config_path(f"key-{os.urandom(4).hex()}")
            write_file(path, new.openssh().encode(), 0o600)
        if old and old.signer != new.signer:
            _hand_over(old, new, path)
        write_file(config_path("key-path"), os.fsencode(os.path.abspath(path)) + b"\n")
    return (old.signer if old else None), new.signer


def _hand_over(old: SigningKey, new: SigningKey, path: str) -> None:
    message = handover_message(old.signer, new.signer)
    handover = Handover(old.signer, new.signer, b64(old.sign(message)), b64(new.sign(message)))
    # One from the key in use is left from a switch that never finished, and no bundle holds it.
    finished = [each for each in own_handovers() if each.old != old.signer]
    if any(each.old == new.signer for each in finished):
        raise Refusal("key-retired", f"{path} was handed over already. Switch to a new key.")
    lines = "".join(each.line() for each in [*finished, handover])
    write_file(config_path("handovers"), lines.encode())
