"""What an attempt asks of the place where it runs, and the recording of its answers."""

import ipaddress
import os
from abc import ABC, abstractmethod
from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import responses
from typing import Any, cast
from urllib.parse import urlsplit

from msgspec import Struct

from ...ledger.ledger import Ledger
from ...verify import values
from ...verify.claims.agents.events import MOST_PAGES, Reading, Removal
from ...verify.claims.agents.readers import Replies
from ...verify.digests import digest_of
from ...verify.errors import BadInput, Malformed, Refusal, missing_extra
from .configuring import Options, Setup
from .definitions import File
from .masking import Masker

TRIES = 4
LONGEST_WAIT = 900
_ADDRESSES = {
    "github": ("GITHUB_API_URL", "https://api.github.com"),
    "gitlab": ("GITLAB_URL", "https://gitlab.com"),
}


class ServiceError(Refusal):
    """The message is in our own words. What the service `said` may never go into an event."""

    def __init__(self, request: str, status: int | None, said: object) -> None:
        answer = f"was answered with {status} {responses.get(status or 0, '')}".rstrip()
        super().__init__("service-error", f"{request} {answer if status else f'failed: {said}'}")
        self.status, self.said = status, str(said) if status else ""


class Answer(Struct):
    body: bytes
    date: str | None = None
    has_next: bool = False


class Host(ABC):
    """One attempt's dealings with GitHub, GitLab or act."""

    EVENTS: tuple[str, ...] = ()
    PLATFORM = "github"

    def __init__(self, options: Options) -> None:
        self.options = options
        self.actions: dict[str, dict[str, File]] = {}
        """The files of local stand-ins for actions, by reference."""

    def authorise(self, masker: Masker, actor: str = "owner") -> None:
        """Require the actor's token, and have it masked."""
        return

    def check(self, setup: Setup) -> None:
        """Refuse what could only fail after something was created."""
        event = setup.scenario.event
        if self.EVENTS and event not in self.EVENTS:
            message = f"{event} cannot be triggered on {self.options.executor}. These can: "
            raise Refusal("untriggerable", message + ", ".join(self.EVENTS))

    @abstractmethod
    def login(self, actor: str) -> str: ...

    @abstractmethod
    def reserve(self, name: str, setup: Setup) -> str:
        """The full name that the repository will have. Refuses one that exists."""

    @abstractmethod
    def create(self, repository: str, marker: str, setup: Setup) -> int:
        """Create it, bearing `marker`, and return its numeric id."""

    @abstractmethod
    def install(self, repository: str, setup: Setup) -> None: ...

    def prepare(self, repository: str, setup: Setup) -> int | None:
        """Open the issue or pull request that the trigger needs, if it needs one."""
        return None

    @abstractmethod
    def trigger(self, repository: str, setup: Setup, number: int | None) -> int | None: ...

    @abstractmethod
    def get(self, path: str, page: int | None = None) -> Answer: ...

    def log(self, path: str) -> bytes:
        return self.get(path).body

    def local_logs(self) -> dict[str, bytes]:
        return {}

    @abstractmethod
    def remove(self, repository: str, id_: int | None, marker: str) -> Removal:
        """Delete it if it has this id or, when a crash kept the id from the record, the marker."""


class Service(Host):
    """A host that is reached over HTTP, with a token for each acting account."""

    TOKENS: Mapping[str, tuple[str, ...]] = {}

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.address = address_of(options) or ""
        self._users: dict[str, Any] = {}

    def token(self, actor: str) -> str:
        names = self.TOKENS[actor]
        name = next((name for name in names if os.environ.get(name, "").strip()), None)
        if name is None:
            raise Refusal("missing-names", f"set {names[0]} to a token of the {actor}'s account")
        token = os.environ[name].strip()
        if not (token.isascii() and token.isprintable()):
            raise Refusal("bad-token", f"{name} holds characters that no token has")
        return token

    def authorise(self, masker: Masker, actor: str = "owner") -> None:
        masker.learn(self.TOKENS[actor][0], self.token(actor))

    @abstractmethod
    def send(self, method: str, path: str, body: object = None, actor: str = "owner") -> Answer: ...

    def get(self, path: str, page: int | None = None) -> Answer:
        paging = f"{'&' if '?' in path else '?'}per_page=100&page={page}" if page else ""
        return self.send("GET", path + paging)

    def call(self, method: str, path: str, body: object = None, actor: str = "owner") -> Any:
        data = self.send(method, path, body, actor).body
        try:
            return values.parse(data) if data else None
        except Malformed:
            raise ServiceError(f"{method} {path}", None, "the answer is not JSON") from None

    def find(self, path: str) -> Any:
        """What is at `path`, or None for 404."""
        try:
            return self.call("GET", path)
        except ServiceError as error:
            if error.status != 404:
                raise
            return None

    def user(self, actor: str) -> Any:
        if actor not in self._users:
            self._users[actor] = self.call("GET", "/user", actor=actor)
        return self._users[actor]

    def refuse_existing(self, repository: str) -> str:
        if self.find(self.path_of(repository)) is not None:
            raise Refusal("name-taken", f"{repository} exists already")
        return repository

    @abstractmethod
    def path_of(self, repository: str) -> str: ...

    def remove(self, repository: str, id_: int | None, marker: str) -> Removal:
        path = self.path_of(repository)
        if (found := self.find(path)) is None:
            return "gone"
        if found["id"] != id_ and (id_ is not None or found.get("description") != marker):
            return "not-ours"
        try:
            self.call("DELETE", path)
        except ServiceError as error:
            if error.status != 404:
                raise
        return "deleted"


def address_of(options: Options) -> str | None:
    """Where the service is. A token never travels in the clear beyond this machine."""
    if options.executor == "act":
        return None
    variable, default = _ADDRESSES[options.executor]
    address = (options.address or os.environ.get(variable) or default).rstrip("/")
    with suppress(ValueError):
        parts = urlsplit(address)
        plain = parts.hostname and parts.port != 0 and "@" not in parts.netloc and not parts.query
        if plain and parts.scheme == "https":
            return address
        if plain and parts.scheme == "http":
            if (
                parts.hostname == "localhost"
                or ipaddress.ip_address(parts.hostname or "").is_loopback
            ):
                return address
    message = "the service's address must be https://HOST (or http:// on this machine), with no"
    raise BadInput("bad-address", f"{message} password or query in it")


def open_host(options: Options) -> Host:
    if options.executor == "act":
        from .act import Act

        return Act(options)
    try:
        if options.executor == "github":
            from .github import GitHub

            return GitHub(options)
        from .gitlab import GitLab

        return GitLab(options)
    except ImportError:
        raise missing_extra("agents", "Reaching GitHub or GitLab") from None


class LiveReplies(Replies):
    """Asks the service the first time the rules want a path, and masks the answer."""

    def __init__(self, host: Host, masker: Masker, ledger: Ledger) -> None:
        super().__init__([], ledger)
        self._host, self._masker, self._ledger = host, masker, ledger
        self._seen: dict[str, bytes] = {}

    def keep(self) -> list[Reading]:
        """Store the answers, for the event that is about to name them."""
        for digest, data in self._seen.items():
            self._ledger.content.put(data, digest)
        return list(self.readings.values())

    def page(self, digest: str, path: str) -> bytes:
        return self._seen[digest]

    def reading(self, path: str) -> Reading:
        if path not in self.readings:
            try:
                self.readings[path] = self._fetch(path)
            except ServiceError as error:
                self.readings[path] = Reading(path, error=self._masker.text(str(error)))
            except (Malformed, RecursionError):
                self.readings[path] = Reading(path, error=f"the answer to GET {path} is not JSON")
        return self.readings[path]

    def _fetch(self, path: str) -> Reading:
        reading = Reading(path)
        for number in range(1, MOST_PAGES + 1):
            answer = self._host.get(path, number)
            page = values.encode(self._masked(values.parse(answer.body), path))
            self._seen[digest := digest_of(page)] = page
            reading.pages.append(digest)
            if not answer.has_next:
                with suppress(ValueError):
                    reading.date = int(parsedate_to_datetime(answer.date or "").timestamp())
                return reading
        raise ServiceError(f"GET {path}", None, f"it has over {MOST_PAGES} pages")

    def _masked(self, page: Any, path: str) -> Any:
        match page:
            case {"content": str(encoded), "encoding": "base64"}:
                try:
                    page["content"] = b64encode(self._masker.mask(b64decode(encoded))).decode()
                except ValueError:
                    raise ServiceError(f"GET {path}", None, "the file is not base64") from None
            case _:
                pass
        return self._masker.within(_without_grants(page))


def _without_grants(value: Any) -> Any:
    """Answers about a private repository carry tokens of their own, which open it for a while."""
    if isinstance(value, dict):
        items = cast("dict[str, Any]", value).items()
        kept = ((key, item) for key, item in items if not key.endswith(("token", "download_url")))
        return {key: _without_grants(item) for key, item in kept}
    return [*map(_without_grants, cast("list[Any]", value))] if isinstance(value, list) else value
