"""The events of a baseline. Each is a stream of its own."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta

from ...digests import Hex64, stored_as
from ...events import Body, Data, Ref
from ...meaning_diff import Diff
from ...names import is_confined, is_control_path, is_litter, is_portable

Mode = Literal["json", "toml", "yaml", "bytes", "folder", "folder-bytes"]
Pinned = Annotated[str, Meta(pattern=r"\A(?:blake3|json1|toml1|yaml1|folder1):[0-9a-f]{64}\Z")]

FOLDER = ".approved"
LONGEST_REASON = 2000
MOST_STEPS = 20
_PREFIXES = {"bytes": "blake3", "folder-bytes": "folder1"}
# Windows drops the dots and spaces at the end of a name.
_OWN_RECORDS = re.compile(r"(?i)\.approved[. ]*(?:\Z|/(?:baselines|received)[. ]*(?:/|\Z))")
# Listed, since `isprintable` refuses whatever is newer than the Python that asks.
_UNSEEN = re.compile(
    r"[\0-\x1f\x7f-\xa0\xad\u061c\u1680\u180e\u2000-\u200f\u2028-\u202f\u205f-\u206f\u3000"
    r"\ud800-\uf8ff\ufeff\ufff9-\ufffb\U000e0000-\U000e007f\U000f0000-\U0010ffff]"
)
_VERSION = re.compile(r"[!-~](?:[ -~]{0,62}[!-~])?")


def is_ignored(name: str) -> bool:
    """What tools leave in a folder, and a checkout or an installation need not have."""
    return name in ("__pycache__", ".git", ".stepseal") or is_litter(name)


def is_name(name: str) -> bool:
    """Whether every system can hold a history file of this name."""
    return (
        is_path(name)
        and is_portable(name)
        and len(name.encode()) <= 180
        and not name.startswith("-")
        and ".jsonl/" not in name.lower()
        and not any(map(is_ignored, name.split("/")))
        and unicodedata.is_normalized("NFC", name)
    )


def is_path(path: str) -> bool:
    """Whether a baseline may pin `path`. On Windows, a backslash or a drive leaves the project."""
    return (
        is_confined(path)
        and not _UNSEEN.search(path)
        and "\\" not in path
        and path[1:2] != ":"
        and not is_control_path(path)
        and not _OWN_RECORDS.match(path)
    )


def is_version(text: str) -> bool:
    return _VERSION.fullmatch(text) is not None


class Producer(Data):
    """A step that wrote the content, in the ledger that holds it."""

    name: str
    step: str
    event: Ref


class Entry(Body):
    """One change to a baseline. Without a digest and a version, it retires the baseline.

    `old` is the digest of the first parent, and `diff` leads from there.
    """

    TYPE = "baseline.changed"
    CLOSES = True

    baseline: str
    parents: list[Hex64]
    path: str
    mode: Mode
    version: str | None
    old: Pinned | None
    digest: Pinned | None
    reason: str
    diff: Diff | None = None
    steps: list[Producer] = []
    kept: bool = False

    def __post_init__(self) -> None:
        if not self.reason.strip() or len(self.reason) > LONGEST_REASON:
            raise ValueError("an entry needs a reason, of at most 2,000 characters")
        if self.diff and not (self.diff.is_bounded and self.old and self.digest):
            raise ValueError("its diff is too long, or is not between two digests")
        if len(self.steps) > MOST_STEPS or len(set(self.parents)) < len(self.parents):
            raise ValueError("it names too many steps, or one parent twice")
        if self.digest is None:
            if self.version is not None or not self.parents or self.steps or self.kept:
                raise ValueError("a retirement has a parent, and no version, steps or content")
        elif not is_version(self.version or ""):
            raise ValueError("a digest needs a version")
        elif not self.digest.startswith(_PREFIXES.get(self.mode, self.mode)):
            raise ValueError("its digest is not of its mode")

    def attachments(self) -> Iterable[tuple[str, str]]:
        return [(self.path, stored_as(self.digest))] if self.digest and self.kept else []


class Approval(Body):
    """`head` is the later entry up to which the approver saw the changes as one."""

    TYPE = "baseline.approved"
    CLOSES = True

    baseline: str
    entry: Hex64
    head: Hex64 | None = None
    comment: Annotated[str, Meta(max_length=LONGEST_REASON)] = ""


class HistoryStated(Body):
    """The exporter's word that these are all the lines of a history."""

    TYPE = "baseline.exported"
    CLOSES = True

    name: str
    lines: list[Ref]
    heads: list[Hex64]

    def needs(self) -> Iterable[Ref]:
        return self.lines
