"""Verifying a bundle as its recipient: the pure checks, with their keys and their memory."""

import os
from collections.abc import Generator
from contextlib import ExitStack, contextmanager

from ..verify.archive import open_archive
from ..verify.bundle import Bundle
from ..verify.claims.exports import EVENTS, SEALS
from ..verify.claims.housekeeping import LedgerCreated
from ..verify.errors import Failed, Refusal
from ..verify.integrity import open_bundle
from ..verify.keys import fingerprint, reachable
from ..verify.trust import Seen, Trust, check_history, merged, proven_by, successions
from ..verify.userfiles import read_bytes
from ..verify.verdict import Verdict, judge_bundle
from . import trusted
from .files import PathLike, Paths, as_paths, locked
from .garbage import collecting_rarely
from .keys import config_path, make_config_folder


class NotVerified(Refusal):
    """Carries the verdict, and exits as `verify` would."""

    def __init__(self, path: PathLike, verdict: Verdict) -> None:
        first = verdict.problems[0]
        hint = (
            " Confirm it with the sender, then give it with --key."
            if first.code == "unknown-signer"
            else ""
        )
        super().__init__(
            first.code, f"{path} does not verify. {first.where}: {first.message}.{hint}"
        )
        self.verdict = verdict
        self.exit_status = verdict.exit_status


@contextmanager
def _opened(path: PathLike) -> Generator[Bundle | Verdict]:
    with collecting_rarely(), ExitStack() as stack:
        try:
            bundle, problems = open_bundle(stack.enter_context(open_archive(os.fspath(path))))
        except Failed as failure:
            bundle, problems = None, [failure.problem]
        yield bundle or Verdict(problems=problems).conclude()


def verify_bundle(
    path: PathLike,
    keys: Paths = (),
    *,
    files: PathLike | None = None,
    require: PathLike | None = None,
    tsa_roots: Paths = (),
) -> Verdict:
    """Check a bundle, zipped or unpacked. Raises only if something cannot be read.

    `keys` are trusted besides your own and those of `stepseal trust add`.
    """
    trust = trusted.load_trust(keys)
    requirements = None
    if require is not None:
        from ..verify.requirements import read_requirements

        requirements = read_requirements(os.fspath(require))
    roots = [read_bytes(root) for root in as_paths(tsa_roots)]
    with _opened(path) as bundle:
        if isinstance(bundle, Verdict):
            return bundle
        supplied = None if files is None else os.fspath(files)
        try:
            verdict = judge_bundle(
                bundle, trust, files=supplied, requirements=requirements, tsa_roots=roots
            )
        except Failed as failure:
            return Verdict(problems=[failure.problem]).conclude()
        return _with_history(bundle, trust, verdict)


def is_bundle(path: PathLike) -> bool:
    """Whether `path` looks like a bundle, zipped or unpacked, whether or not it is sound."""
    if os.path.isdir(path):
        return all(os.path.isfile(os.path.join(path, name)) for name in (EVENTS, SEALS))
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            return {EVENTS, SEALS} <= {name.rpartition("/")[2] for name in archive.namelist()}
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return False


@contextmanager
def open_intact(path: PathLike) -> Generator[Bundle]:
    """A bundle to look at. Nobody has asked who signed it."""
    with _opened(path) as bundle:
        if isinstance(bundle, Verdict):
            raise NotVerified(path, bundle)
        yield bundle


@contextmanager
def open_verified(path: PathLike, keys: Paths = ()) -> Generator[tuple[Bundle, Verdict]]:
    """A bundle to use: intact, true to its claims and trusted, whatever its outcome."""
    trust = trusted.load_trust(keys)
    with open_intact(path) as bundle:
        verdict = _with_history(bundle, trust, judge_bundle(bundle, trust))
        if not (verdict.verdicts["claims"] and verdict.verdicts["trusted"]):
            raise NotVerified(path, verdict)
        yield bundle, verdict


def _with_history(bundle: Bundle, trust: Trust, verdict: Verdict) -> Verdict:
    """T4. Comparing and remembering are one act, or two forks checked at once would both pass."""
    if not verdict.verdicts["trusted"]:
        return verdict
    with ExitStack() as stack:
        can_remember = True
        try:
            make_config_folder()
            stack.enter_context(locked(config_path("lock")))
        except (OSError, Refusal):
            can_remember = False
        signer, new = fingerprint(bundle.export_event.signer), proven_by(bundle)
        known = trusted.load_trust().successions
        links = successions(bundle.handovers, trust) | known
        # A new key must not start the same ledger's history afresh.
        family = reachable([signer], links | {(later, earlier) for earlier, later in links})
        memories = {key: trusted.recall(key) for key in sorted(family)}
        seen = Seen()
        for ledgers in memories.values():
            seen = merged(seen, ledgers.get(bundle.ledger, Seen()))
        verdict.problems += check_history(bundle.ledger, new, seen)
        if not verdict.conclude().verdicts["trusted"]:
            return verdict
        if not seen.roots and any(memories.values()):
            verdict.notes.append(_announce(bundle))
        try:
            if not can_remember:
                raise PermissionError
            if (updated := merged(seen, new)) != memories[signer].get(bundle.ledger):
                trusted.remember(signer, memories[signer] | {bundle.ledger: updated})
            if links - known:
                trusted.remember_successions(links)
        except OSError:
            verdict.notes.append(
                f"{config_path()} is not writable, so this history is not remembered."
            )
    return verdict


def _announce(bundle: Bundle) -> str:
    text = f"This is a new ledger ({bundle.ledger[:12]}) from a key that you have seen before."
    for stream in bundle.streams("ledger"):
        for created in stream.all(LedgerCreated):
            if created.succeeds and stream.ledger == bundle.ledger:
                text += (
                    f" It succeeds ledger {created.succeeds.ledger[:12]}: {created.succeeds.reason}"
                )
    return text
