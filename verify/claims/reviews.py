"""A read-only review: its verdict follows from the model's reply, and it changed nothing."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct

from .. import values
from ..digests import FileDigest, Size
from ..errors import Malformed, Problem
from ..events import Artifact, Body, Stream
from ..evidence import Evidence
from .documents import required

Verdict = Literal["pass", "issues", "error"]


class Issue(Struct):
    claim: str
    evidence: str
    artifact: str | None = None


class _Reply(Struct):
    verdict: Literal["pass", "issues"]
    issues: list[Issue] = []


class Reviewed(Body):
    """With no `reply`, the call failed. `changed` names files that were written meanwhile."""

    TYPE = "review.finished"
    CLOSES = True

    name: str
    answer: FileDigest
    files: Annotated[list[Artifact], Meta(min_length=1)]
    reply: FileDigest | None
    verdict: Verdict
    issues: Size
    changed: list[str] = []
    model: str | None = None
    input_tokens: Size = 0
    output_tokens: Size = 0

    def artifacts(self) -> Iterable[Artifact]:
        return self.files

    def attachments(self) -> Iterable[tuple[str, str]]:
        return [("answer", self.answer), *([("reply", self.reply)] if self.reply else [])]


def read_reply(reply: bytes | None) -> tuple[Verdict, list[Issue]]:
    """A reply that cannot be read, or names an issue, is never a pass."""
    text = (reply or b"").strip()
    if text.endswith(b"```"):
        text = re.sub(rb"\A```(?:json)?", b"", text[:-3])
    try:
        said = values.decode(text, _Reply)
    except Malformed:
        return "error", []
    return "issues" if said.issues else said.verdict, said.issues


def judge(stream: Stream, evidence: Evidence) -> Iterator[Problem]:
    body, where = stream.last(Reviewed), stream.label
    if body is None or len(stream.events) > 1:
        raise Malformed("a review is a stream of its own")
    required(evidence, body.answer, "the answer that was reviewed")
    reply = required(evidence, body.reply, "the reply") if body.reply else None
    verdict, issues = read_reply(reply)
    if (body.verdict, body.issues) != (verdict, len(issues)):
        message = f"it states {body.verdict}, but the reply gives {verdict} ({len(issues)})"
        yield Problem("C7", "false-review", where, message)
    if verdict != "pass":
        message = "the reviewer found issues" if verdict == "issues" else "the review failed"
        yield Problem("O3", "review-not-passed", where, message)
    if body.changed:
        yield Problem("O3", "workspace-changed", where, f"{body.changed[0]} changed meanwhile")
