"""Asking politely: pacing, redirects, and retries that heed what the server says."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from hashlib import sha256
from typing import TypeVar
from urllib.parse import unquote_plus, urlencode, urljoin, urlsplit

from blake3 import blake3

from ...ledger.files import locked
from ...ledger.project import Project
from ...ledger.secrets import Redactor, is_secret_name
from ...verify.claims.fetches import Response, host_of
from ...verify.digests import FILE
from ...verify.errors import BadInput, Refusal
from ...verify.progress import advance
from .services import Service
from .transport import Reply, Transport

T = TypeVar("T")
Sleep = Callable[[float], None]

ATTEMPTS, LONGEST_WAIT, _REDIRECTS = 5, 120, 10
_PASSING = (408, 429, 500, 502, 503, 504)
_KEPT_HEADERS = (
    "content-type", "content-encoding", "etag", "last-modified", "x-total-results",
    "x-uniprot-release",
)  # fmt: skip
_SIGNATURES = ("sig", "signature", "x-amz-signature", "x-goog-signature")


class _Passing(Exception):
    def __init__(self, reason: str, wait: float | None = None) -> None:
        self.reason, self.wait = reason, wait


def check_url(url: str) -> None:
    with suppress(ValueError):
        parts = urlsplit(url)
        # `urlsplit` drops white space that the record would keep.
        if host_of(url) and parts.hostname and parts.port != 0 and url.isprintable():
            return
    raise BadInput("bad-url", f"{Redactor().text(url)} is not an http:// or https:// address")


def shown(url: str, redactor: Redactor) -> str:
    """`url` without its passwords, tokens and signatures."""

    def masked(match: re.Match[str]) -> str:
        secret = is_secret_name(match[1]) or match[1].lower() in _SIGNATURES
        return f"{match[1]}=[masked]" if secret else match[0]

    url = re.sub(r"(?<=://)[^/?#]*@", "[masked]@", url, count=1)
    url = redactor.text(re.sub(r"(?<=[?&#])([^=&#]+)=[^&#]*", masked, url))
    # Percent-encoding hides a secret from the mask, but not from a reader.
    plain = unquote_plus(url)
    return redactor.text(plain) if redactor.known_in(plain.encode(errors="replace")) else url


class Client:
    """`name` is what messages call the service. `key` is sent to it, and never recorded."""

    def __init__(
        self,
        project: Project,
        name: str,
        service: Service,
        transport: Transport,
        sleep: Sleep = time.sleep,
        key: str | None = None,
    ) -> None:
        self._project, self._name, self._service, self._key = project, name, service, key
        self._transport, self._sleep = transport, sleep
        self.redactor = Redactor()
        self.redactor.learn_folder(project.root)

    def get(self, url: str, take: Callable[[Iterator[bytes]], T]) -> tuple[Response, T]:
        """`take` reads the body to its end, and starts afresh if it is called again."""
        name, attempt = self._name, 0
        while True:
            try:
                return self._paced(url, take)
            except _Passing as fault:
                attempt += 1
                wait = 2.0 ** (attempt - 1) if fault.wait is None else fault.wait
                reason = self.redactor.text(fault.reason)
            if wait > LONGEST_WAIT:
                message = f"{name} asks for a wait of {wait:,.0f} s ({reason}). Try again then."
                raise Refusal("rate-limited", message)
            if attempt == ATTEMPTS:
                message = f"{name} failed {ATTEMPTS} times, last with {reason}. Try again later."
                raise Refusal("fetch-failed", message)
            self._project.tell(f"{name}: {reason}. Trying again in {wait:.3g} s.")
            self._sleep(wait)

    def _paced(self, url: str, take: Callable[[Iterator[bytes]], T]) -> tuple[Response, T]:
        """One request at a time to a service, from all of a project's processes together."""
        if not (pause := self._service.interval):
            return self._receive(url, *self._follow(url), take)
        path = os.path.join(self._project.store, f"pace-{self._name}")
        is_first = not os.path.exists(path)
        with locked(path):
            if not is_first and (wait := os.stat(path).st_mtime - time.time()) > 0:
                self._sleep(min(wait, LONGEST_WAIT))
            try:
                key = f"&{urlencode({'api_key': self._key})}" if self._key else ""
                reply, final = self._follow(url + key)
                pause = max(pause, _asked_pause(reply.headers))
                return self._receive(url, reply, final, take)
            finally:
                with suppress(PermissionError):
                    os.utime(path, (time.time(), time.time() + pause))

    def _receive(
        self, url: str, reply: Reply, final: str | None, take: Callable[[Iterator[bytes]], T]
    ) -> tuple[Response, T]:
        if reply.status not in self._service.answers:
            reason = f"HTTP {reply.status}{_complaint(reply)}"
            if reply.status in _PASSING + self._service.busy:
                raise _Passing(reason, _retry_after(reply.headers))
            raise Refusal("fetch-refused", self.redactor.text(f"{self._name} answered {reason}"))
        ours, theirs, sizes = blake3(), sha256(), list[int]()

        def hashed() -> Iterator[bytes]:
            for chunk in _chunks(reply):
                ours.update(chunk)
                theirs.update(chunk)
                sizes[:] = [sum(sizes) + len(chunk)]
                advance(len(chunk))
                yield chunk

        taken = take(hashed())
        hide = self.redactor.text
        kept = {n: hide(v)[:500] for n, v in reply.headers.items() if n in _KEPT_HEADERS}
        if self._service.pages_by_link and "link" in reply.headers:
            kept["link"] = hide(reply.headers["link"])
        response = Response(
            shown(url, self.redactor), reply.status, FILE + ours.hexdigest(), theirs.hexdigest(),
            sum(sizes), "decoded_content" if reply.decoded else "response_bytes",
            final and shown(final, self.redactor), kept,
        )  # fmt: skip
        return response, taken

    def _follow(self, url: str) -> tuple[Reply, str | None]:
        for hops in range(_REDIRECTS + 1):
            try:
                reply = self._transport(url)
            except OSError as error:
                raise _Passing(str(error)) from None
            if reply.status not in (301, 302, 303, 307, 308) or "location" not in reply.headers:
                return reply, url if hops else None
            _complaint(reply)
            allowed = ("https:",) if url.lower().startswith("https:") else ("https:", "http:")
            try:
                url = urljoin(url, reply.headers["location"])
            except ValueError:
                raise Refusal("fetch-refused", f"{self._name} redirects to no address") from None
            if not url.lower().startswith(allowed):
                message = f"{self._name} redirects to {shown(url, self.redactor)}"
                raise Refusal("unsafe-redirect", f"{message}, which is not HTTPS")
        raise Refusal("fetch-refused", f"{self._name} redirects without end")


def _chunks(reply: Reply) -> Iterable[bytes]:
    try:
        yield from [reply.body] if isinstance(reply.body, bytes) else reply.body
    except OSError as error:
        raise _Passing(f"a broken response ({error})") from None


def _complaint(reply: Reply) -> str:
    """The start of an error's body, where these services say what was wrong."""
    start = b""
    with suppress(_Passing):
        for chunk in _chunks(reply):
            if len(start := start + chunk) > 1 << 16:
                break
    text = re.sub(r"<[^<>]*>", " ", Redactor().mask(start).decode(errors="replace"))
    return f": {said}" if (said := " ".join(text.split())[:400]) else ""


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Seconds, which Ensembl gives with a fraction, or a date."""
    text = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(?:\.[0-9]+)?", text):
        return float(text)
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(text).timestamp() - time.time())
    return None


def _asked_pause(headers: Mapping[str, str]) -> float:
    """PubChem warns by colour before it blocks; Ensembl and OpenAlex count down."""
    colours = headers.get("x-throttling-control", "")
    reset = headers.get("x-ratelimit-reset", "")
    spent = headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal()
    pauses = [s for colour, s in (("Yellow", 1), ("Red", 5), ("Black", 60)) if colour in colours]
    return min(LONGEST_WAIT, max([int(reset[:9]) if spent else 0, *pauses]))
