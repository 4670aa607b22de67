"""Deleting what an attempt created, and only that, from nothing but its record."""

import os
from contextlib import suppress

from msgspec import Struct

from ...ledger.files import lock
from ...ledger.project import Project
from ...verify.claims.agents import events as e
from ...verify.errors import BadInput, Refusal, StepsealError
from ...verify.events import Body, Stream
from .configuring import Options
from .hosts import Host, ServiceError, address_of, open_host
from .masking import Masker

SURPRISES = (LookupError, TypeError, AttributeError, ValueError, RecursionError)
"""What an answer of the wrong shape raises. It must not keep clean-up from running."""


class Cleanup(Struct):
    attempt: str
    repository: str | None
    result: e.Removal | None
    """None if there was nothing to delete, or the repository is to be kept."""
    detail: str | None = None


def marker_of(attempt: str) -> str:
    return f"Made by Stepseal for attempt {attempt}"


def reason_of(error: Exception, masker: Masker) -> str:
    known = isinstance(error, StepsealError | OSError)
    return masker.text(str(error) if known else f"an unexpected answer: {error!r}")


def answer_in(error: Exception, masker: Masker) -> bytes:
    """What the service said. It is cut only once masked, since half a secret is not recognised."""
    said = error.said if isinstance(error, ServiceError) else ""
    return masker.prose(said.encode(errors="replace"))[:500]


def with_answer(reason: str, answer: bytes | None) -> str:
    return f"{reason}: {answer.decode(errors='replace')}" if answer else reason


def clean_up(stream: Stream, host: Host, masker: Masker) -> e.Cleaned:
    """For an attempt that reserved a repository. An error is a result, and is not raised."""
    [reserved], [configured] = stream.all(e.Reserved), stream.all(e.Configured)
    made, owner = stream.last(e.Provisioned), configured.configuration.actors["owner"]
    try:
        host.authorise(masker)
        # To another account a private repository is a 404, which would pass for done.
        if host.login("owner").lower() != owner.lower():
            raise Refusal("wrong-account", f"{owner} created it, so use a token of that account")
        result = host.remove(reserved.repository, made.id if made else None, marker_of(stream.id))
    except (StepsealError, OSError, *SURPRISES) as error:
        return e.Cleaned("error", reason_of(error, masker))
    unproved = f"nothing shows that this attempt created what is now {reserved.repository}"
    return e.Cleaned(result, unproved if result == "not-ours" else None)


def resume(
    project: Project, attempt: Stream | None = None, at: Options | None = None
) -> list[Cleanup]:
    """End attempts whose process died, and try failed clean-ups again.

    A repository kept on purpose goes only if its `attempt` is named. `at` narrows the work to
    one service.
    """
    ledger = project.ledger
    if attempt and (attempt.ledger != ledger.id or not attempt.last(e.Created)):
        raise BadInput("not-an-attempt", f"{attempt.label} is not an attempt made in this project")
    # An imported attempt is someone else's word, and must not steer a deletion or a token.
    own = ledger.select("kind = 'agent' AND ledger = ? ORDER BY n", ledger.id)
    swept = {s.attempt for stream in own for s in stream.all(e.Swept) if s.result != "error"}
    done: list[Cleanup] = []
    for stream in [attempt] if attempt else own:
        created, cleaned = stream.last(e.Created), stream.last(e.Cleaned)
        if created is None or (
            at and (at.executor, address_of(at)) != (created.executor, created.address)
        ):
            continue
        is_left = stream.last(e.Reserved) and (cleaned is None or cleaned.result == "error")
        wanted = bool(is_left and stream.id not in swept and (created.cleanup or attempt))
        if wanted or not stream.closed:
            done += _resume_one(project, stream.id, created, wanted)
    return done


def _resume_one(project: Project, id_: str, created: e.Created, delete: bool) -> list[Cleanup]:
    ledger = project.ledger
    path = os.path.join(project.store, "running", id_)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if (held := lock(path, wait=False)) is None:
        return []  # Its process is still at work.
    try:
        stream = ledger.stream(id_)  # It may have ended since it was read.
        earlier, reserved = stream.last(e.Cleaned), stream.last(e.Reserved)
        cleaned = None
        if delete and (earlier is None or earlier.result == "error"):
            host = open_host(Options(executor=created.executor, address=created.address))
            cleaned = clean_up(stream, host, Masker({}))
        if not stream.closed:
            bodies: list[Body] = []
            if cleaned and earlier is None:
                began = e.Entered("cleaning") in stream.all(e.Entered)
                bodies = [cleaned] if began else [e.Entered("cleaning"), cleaned]
            ledger.append([*bodies, e.Finished("interrupted", "its process died")], id_)
        if cleaned and (stream.closed or earlier):
            ledger.append([e.Swept(id_, cleaned.result, cleaned.detail)])
    finally:
        with suppress(OSError):
            os.unlink(path)
        os.close(held)
    repository = reserved.repository if reserved else None
    return [
        Cleanup(id_, repository, *((cleaned.result, cleaned.detail) if cleaned else (None, None)))
    ]
