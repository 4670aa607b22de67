"""The recipient's side of trust, in their config folder: keys, revocations and what they saw."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256

from ..verify import values
from ..verify.errors import BadInput, Malformed, Refusal
from ..verify.keys import fingerprint, parse_keys
from ..verify.trust import Seen, Trust
from ..verify.userfiles import read_text
from .files import PathLike, Paths, as_paths, locked, write_file
from .keys import config_path, make_config_folder, own_signer, own_signers


def read_key(key: PathLike) -> dict[str, str]:
    """The fingerprints in a public key line, a fingerprint, or a file of them."""
    text = os.fspath(key)
    if text.lstrip().startswith(("ssh-", "SHA256:", "-----")) and not os.path.exists(text):
        return parse_keys(text, "the key that you gave")
    if not os.path.exists(text):
        message = (
            f"{text} is no file, `ssh-ed25519` line or `SHA256:` fingerprint. Ask the sender for"
        )
        raise BadInput("bad-key", f"{message} what `stepseal key show` prints.")
    if not (found := parse_keys(read_text(text), text)):
        raise BadInput("bad-key", f"{text} holds no key")
    return found


def listed(name: str) -> dict[str, str]:
    """The keys in the `trusted` or the `revoked` file, with their names."""
    path = config_path(name)
    return parse_keys(read_text(path), path) if os.path.exists(path) else {}


def _change(name: str, add: dict[str, str], remove: Iterable[str] = ()) -> None:
    make_config_folder()
    with locked(config_path("lock")):
        keys = {key: label for key, label in listed(name).items() if key not in remove} | add
        lines = (" ".join([key, *label.split()]) + "\n" for key, label in keys.items())
        write_file(config_path(name), "".join(lines).encode(errors="replace"))


def add_trusted(key: PathLike, name: str | None = None) -> dict[str, str]:
    before = listed("trusted")
    keys = {found: name or before.get(found) or comment for found, comment in read_key(key).items()}
    if revoked := keys.keys() & listed("revoked").keys():
        message = (
            f"you revoked {min(revoked)}. To undo that, remove it from {config_path('revoked')}."
        )
        raise Refusal("key-revoked", message)
    _change("trusted", keys)
    return keys


def _known(key: PathLike) -> dict[str, str]:
    known = listed("trusted") | listed("revoked")
    return {k: name for k, name in known.items() if name == key} or read_key(key)


def remove_trusted(key: PathLike) -> list[str]:
    """`key` may also be the name that it was trusted under."""
    keys = sorted(_known(key).keys() & listed("trusted").keys())
    if not keys:
        raise Refusal("not-trusted", "that key is not in your list. See: stepseal trust list")
    _change("trusted", {}, keys)
    return keys


def revoke(key: PathLike) -> list[str]:
    keys = _known(key)
    if (own := own_signer()) and fingerprint(own) in keys:
        message = "you still sign with that key. Run `stepseal key rotate` first, then revoke it."
        raise Refusal("key-in-use", message)
    _change("revoked", keys)
    _change("trusted", {}, keys)
    return sorted(keys)


def load_trust(keys: Paths = ()) -> Trust:
    named = {found: name for key in as_paths(keys) for found, name in read_key(key).items()}
    own: dict[str, str] = {}
    with suppress(BadInput):  # Verifying needs no key of one's own.
        own = {fingerprint(signer): "your own key" for signer in own_signers()}
    return Trust(
        named | listed("trusted") | own,
        frozenset(named),
        frozenset(listed("revoked")),
        frozenset(_load(config_path("seen", "successions.json"), list[tuple[str, str]], [])),
    )


def _load(path: str, kind: type[values.T], default: values.T) -> values.T:
    try:
        return values.decode(read_text(path).encode(), kind) if os.path.exists(path) else default
    except Malformed as error:
        raise BadInput("bad-file", f"{path} is damaged ({error}). Restore or delete it.") from None


def _seen_path(key: str) -> str:
    return config_path("seen", sha256(key.encode()).hexdigest()[:32] + ".ledgers.json")


def recall(key: str) -> dict[str, Seen]:
    """What this signer's bundles proved, by ledger."""
    return _load(_seen_path(key), dict[str, Seen], {})


def remember(key: str, ledgers: dict[str, Seen]) -> None:
    _save(_seen_path(key), ledgers)


def remember_successions(links: Iterable[tuple[str, str]]) -> None:
    _save(config_path("seen", "successions.json"), sorted(links))


def _save(path: str, value: object) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    write_file(path, values.encode(value))


def reset(ledger: str) -> list[str]:
    """Forget what was seen of the ledger whose id starts with `ledger`."""
    if not re.fullmatch(r"[0-9a-f]{8,64}", ledger):
        raise BadInput(
            "bad-ledger", "give the ledger's id as `verify` shows it: 8 or more hex digits"
        )
    forgotten: set[str] = set()
    if os.path.isdir(folder := config_path("seen")):
        with locked(config_path("lock")):
            for name in (name for name in os.listdir(folder) if name.endswith(".ledgers.json")):
                seen = _load(path := os.path.join(folder, name), dict[str, Seen], {})
                if found := {each for each in seen if each.startswith(ledger)}:
                    _save(path, {each: seen[each] for each in seen.keys() - found})
                    forgotten |= found
    if not forgotten:
        raise Refusal("unknown-ledger", f"you have seen no ledger whose id starts with {ledger}")
    return sorted(forgotten)
