"""Events: the envelope, and what every body has in common."""

from collections.abc import Iterable, Iterator
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar, Literal, TypeVar

from msgspec import Struct

from .claims import FAMILIES
from .digests import Digest, Hex64, Size
from .names import is_valid

FORMAT = 1
B = TypeVar("B", bound="Body")


class Data(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A strict JSON object. Fields at their default are not written."""


class Ref(Struct, frozen=True, order=True, gc=False, forbid_unknown_fields=True):
    ledger: Hex64
    event: Hex64


class Artifact(Data):
    """A file or folder at one digest. Without a digest, `withheld` says why."""

    path: str
    digest: Digest | None
    size: Size = 0
    executable: bool = False
    kept: bool = False
    withheld: Literal["credential", "unknown"] | None = None
    sha256: Hex64 | None = None

    def __post_init__(self) -> None:
        if not is_valid(self.path):
            raise ValueError(f"{self.path!r} is not a normalised path")
        if (self.digest is None) == (self.withheld is None):
            raise ValueError("an artifact has either a digest or a reason to withhold it")


_TYPES: dict[tuple[str, int], type["Body"]] = {}


class Body(Data):
    """An event's typed body. Subclasses register under their TYPE and VERSION."""

    TYPE: ClassVar[str]
    VERSION: ClassVar[int] = 1
    CLOSES: ClassVar[bool] = False
    """Whether this is the terminal event of its stream."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "TYPE" in vars(cls):
            _TYPES[cls.TYPE, cls.VERSION] = cls

    def needs(self) -> Iterable[Ref]:
        """Events whose streams travel with this one, and whose outcome counts for it."""
        return ()

    def follows(self) -> Iterable[Ref]:
        """As `needs`, except that such a stream's own failure does not count."""
        return ()

    def artifacts(self) -> Iterable[Artifact]:
        """The files and folders that this event names."""
        return ()

    def attachments(self) -> Iterable[tuple[str, str]]:
        """The label and digest of other content that travels with it, such as a log."""
        return ()


def family_of(event_type: str) -> ModuleType | None:
    """The module of `claims` that defines and judges this type."""
    name = FAMILIES.get(event_type.partition(".")[0])
    return import_module(f".claims.{name}", __package__) if name else None


def body_type(event_type: str, version: int) -> type[Body] | None:
    if (event_type, version) not in _TYPES:
        family_of(event_type)
    return _TYPES.get((event_type, version))


class Envelope(Struct, forbid_unknown_fields=True, gc=False):
    """An event as it is stored."""

    seq: Size
    prev: str | None
    time: str
    signer: str
    stream: str
    pos: Size
    type: str
    v: int
    body: Any


class Event(Struct, gc=False):
    """An event read from its stored bytes. `body` is None if the type is unknown."""

    ledger: str
    id: str
    seq: int
    prev: str | None
    time: str
    signer: str
    stream: str
    pos: int
    type: str
    body: Body | None

    @property
    def ref(self) -> Ref:
        return Ref(self.ledger, self.id)


class Stream(Struct, eq=False):
    """The events of one thing, in order."""

    events: list[Event]

    @property
    def id(self) -> str:
        return self.events[0].stream

    @property
    def ledger(self) -> str:
        return self.events[0].ledger

    @property
    def key(self) -> tuple[str, str]:
        return self.ledger, self.id

    @property
    def kind(self) -> str:
        return self.events[0].type.partition(".")[0]

    @property
    def name(self) -> str:
        return name_of(self.events[0])

    @property
    def title(self) -> str:
        """Its name as a bundle's subject. With the kind, no step can pose as a suite."""
        first = self.events[0]
        is_stated = first.body is not None and "name" in first.body.__struct_fields__
        return f"{self.kind} {self.name if is_stated else first.type}"

    @property
    def label(self) -> str:
        return f"{self.kind} '{self.name}' ({self.id[:8]})"

    @property
    def closed(self) -> bool:
        last = self.events[-1].body
        return last is not None and last.CLOSES

    def bodies(self) -> Iterator[Body]:
        return (event.body for event in self.events if event.body is not None)

    def all(self, kind: type[B]) -> list[B]:
        return [event.body for event in self.events if isinstance(event.body, kind)]

    def last(self, kind: type[B]) -> B | None:
        return next((e.body for e in reversed(self.events) if isinstance(e.body, kind)), None)


def name_of(first: Event) -> str:
    """A stream is called by the `name` field of its first event, if that has one."""
    return str(getattr(first.body, "name", first.type))
