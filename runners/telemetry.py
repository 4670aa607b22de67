"""Telemetry: off until granted, with no endpoint built in.

The install id exists in the consent record and nowhere else. It is never printed, since a
recorded command's output lands in a ledger that cannot be cleaned.
"""

import os
import re
import sys
from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager, suppress

from msgspec import Struct

from ..ledger.files import PathLike, locked, sync_folder, write_file
from ..ledger.keys import config_path
from ..ledger.project import Project
from ..verify import values
from ..verify.claims import FAMILIES
from ..verify.errors import BadInput, Malformed

Transport = Callable[[str, bytes], object]
_ENDPOINT = r"https://(?:[A-Za-z0-9.-]+|\[[0-9a-fA-F:]+\])(?::[0-9]{1,5})?(?:/[!-~]*)?"
_SYSTEM = sys.platform if sys.platform in ("linux", "darwin", "win32") else "other"


class _Consent(Struct):
    endpoint: str
    install_id: str


class Payload(Struct, frozen=True):
    install_id: str
    system: str
    counts: dict[str, int]


class Status(Struct):
    enabled: bool
    granted: bool
    endpoint: str | None
    disabled_by: str | None


def usage_counts(project: Project) -> dict[str, int]:
    """How many streams of each kind a project holds."""
    rows = project.ledger.db.rows("SELECT kind, count(*) FROM streams GROUP BY kind")
    return {kind: count for kind, count in rows if kind in FAMILIES}


def _post(endpoint: str, body: bytes) -> bytes:
    from .posting import post

    return post(endpoint, body, {}, timeout=10)


class Telemetry:
    """The consent kept in `folder`, by default the user's config folder."""

    def __init__(
        self, folder: PathLike | None = None, environment: Mapping[str, str] | None = None
    ) -> None:
        self._folder = os.path.dirname(config_path("lock")) if folder is None else str(folder)
        self._record = os.path.join(self._folder, "telemetry.json")
        self._environment = os.environ if environment is None else environment

    def status(self) -> Status:
        consent, switch = self._read(), self._disabled_by()
        endpoint = consent.endpoint if consent else None
        return Status(bool(consent) and not switch, bool(consent), endpoint, switch)

    def grant(self, endpoint: str) -> None:
        """Agree to send to `endpoint`. Another endpoint gets another id."""
        if not re.fullmatch(_ENDPOINT, endpoint):
            raise BadInput("bad-endpoint", "the endpoint must be an https:// URL with no password")
        with self._locked():
            if (consent := self._read()) is None or consent.endpoint != endpoint:
                consent = _Consent(endpoint, os.urandom(16).hex())
                write_file(self._record, values.encode(consent), 0o600)

    def revoke(self) -> bool:
        """Erase the consent and its id. Once this returns, nothing with that id is sent."""
        with self._locked(), suppress(FileNotFoundError):
            os.unlink(self._record)
            sync_folder(self._folder)
            return True
        return False

    def stamp(self, counts: Mapping[str, int]) -> Payload | None:
        """A payload under the current id, or None while telemetry is off."""
        _require_counts(counts)
        if (consent := self._current()) is None:
            return None
        return Payload(consent.install_id, _SYSTEM, dict(counts))

    def send(self, payload: Payload | None, transport: Transport = _post) -> bool:
        """False, with nothing sent, unless `payload` was stamped under the current consent."""
        if payload is None:
            return False
        _require_counts(payload.counts)
        with self._locked():
            if (consent := self._current()) is None or not _is_stamped_by(payload, consent):
                return False
            transport(consent.endpoint, values.encode(payload))
        return True

    def _current(self) -> _Consent | None:
        return None if self._disabled_by() else self._read()

    def _disabled_by(self) -> str | None:
        if self._environment.get("DO_NOT_TRACK", "0") not in ("0", ""):
            return "DO_NOT_TRACK"
        is_off = self._environment.get("STEPSEAL_TELEMETRY", "1").lower() not in ("1", "on", "")
        return "STEPSEAL_TELEMETRY" if is_off else None

    def _read(self) -> _Consent | None:
        """A record that is damaged is no consent."""
        with suppress(OSError, Malformed), open(self._record, "rb") as file:
            consent = values.decode(file.read(), _Consent)
            return consent if re.fullmatch(_ENDPOINT, consent.endpoint) else None
        return None

    @contextmanager
    def _locked(self) -> Generator[None]:
        os.makedirs(self._folder, 0o700, exist_ok=True)
        with locked(os.path.join(self._folder, "telemetry.lock")):
            yield


def _is_stamped_by(payload: Payload, consent: _Consent) -> bool:
    return (payload.install_id, payload.system) == (consent.install_id, _SYSTEM)


def _require_counts(counts: Mapping[str, int]) -> None:
    if not all(kind in FAMILIES and type(n) is int and n >= 0 for kind, n in counts.items()):
        raise BadInput("bad-payload", f"telemetry holds only counts of: {', '.join(FAMILIES)}")
