"""Fetches: what a service answered, and whether the stated records follow from it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from typing import Annotated, Literal

from msgspec import Meta

from ...bundle import Bundle
from ...digests import FileDigest, Hex64, Size, digest_of
from ...errors import Failed, Problem, StepsealError
from ...events import Body, Data, Stream
from ...evidence import Evidence
from ..steps import Step, read_step
from .paging import Answer, Query, check_query, gather
from .records import MOST_RECORDS, NORMALIZATION, SHAPES, Drift, Page, encode_records, read_page

LARGEST_RESPONSE = 32 << 20
_NO_MATCH = (204, 404)
"""How some services say that nothing matches."""


class Response(Data):
    url: str
    status: int
    digest: FileDigest
    sha256: Hex64
    bytes: Size
    hashed: Literal["response_bytes", "decoded_content"]
    redirected_to: str | None = None
    headers: dict[str, str] = {}


class FetchQueried(Body):
    TYPE = "fetch.queried"

    database: str
    source: str
    query: str
    filters: dict[str, str]
    limit: Size
    page_size: Annotated[int, Meta(ge=1, le=MOST_RECORDS)]
    request_url: str
    retrieved_at: str
    normalization_version: int
    responses: list[Response]
    response_sha256: Hex64
    count: Size
    records: FileDigest
    missing_required: list[str]
    missing_expected: list[str]

    def attachments(self) -> Iterable[tuple[str, str]]:
        return [(f"response-{n}", each.digest) for n, each in enumerate(self.responses, 1)]


class FetchDownloaded(Body):
    """The step's one output is the response itself."""

    TYPE = "fetch.downloaded"

    retrieved_at: str
    response: Response


def combined_sha256(responses: Sequence[Response]) -> str:
    if len(responses) == 1:
        return responses[0].sha256
    return sha256("".join(f"{each.sha256}\n" for each in responses).encode()).hexdigest()


def host_of(url: str) -> str:
    """Unlike `urlsplit`, this also reads an address that has been masked."""
    found = re.match(r"(?i)https?://(?:[^/?#]*@)?(\[[^/?#\]]*\]|[^/?#:]*)", url)
    return found[1].lower() if found else ""


def is_source(url: str) -> bool:
    """A service's address holds no login and no query, and plain HTTP stays on this machine."""
    is_local = url.startswith("http://") and host_of(url) in ("localhost", "127.0.0.1", "[::1]")
    return (is_local or url.startswith("https://")) and not re.search(r"[@?#\\]|[^!-~]", url)


def is_answer(response: Response, page: Page) -> bool:
    return response.status == 200 or (response.status in _NO_MATCH and page.hits == 0)


class _False(Exception):
    def __init__(self, code: str, message: str) -> None:
        self.code, self.message = code, message


def judge(stream: Stream, evidence: Evidence) -> Iterator[Problem]:
    step, where = read_step(stream), stream.label
    is_fetch = step is not None and step.started.kind == "fetch"
    try:
        match [event.body for event in stream.events if event.type.startswith("fetch.")]:
            case [FetchQueried() as queried] if step and is_fetch:
                if missing := ", ".join(queried.missing_required):
                    yield Problem("O3", "source-drifted", where, f"the response lacks {missing}")
                _check_query(queried, step, evidence)
            case [FetchDownloaded() as downloaded] if step and is_fetch:
                _check_download(downloaded, step, evidence)
            case _:
                raise _False("fetch-malformed", "a fetch is one step with one fetch event")
    except _False as error:
        yield Problem("C7", error.code, where, error.message)


def _check_origin(url: str, retrieved_at: str, step: Step) -> None:
    host = host_of(url)
    if not host or (step.finished and step.finished.reported_by != host):
        raise _False("false-request", "it is not marked as the word of the host that was asked")
    if retrieved_at != step.stream.events[0].time:
        raise _False("false-request", "`retrieved_at` is not the time of its step")


def _check_query(stated: FetchQueried, step: Step, evidence: Evidence) -> None:
    if stated.database not in SHAPES or stated.normalization_version != NORMALIZATION:
        message = "this release does not know how its records were made. Upgrade."
        raise _False("cannot-derive", message)
    query = Query(stated.database, stated.query, stated.filters, stated.limit, stated.page_size)
    waiting = iter(stated.responses)
    other_requests = _False("false-request", "its responses are not those of the stated query")

    def get(path: str) -> Answer:
        if (response := next(waiting, None)) is None or response.url != stated.source + path:
            raise other_requests
        return _checked_page(stated.database, response, evidence), response.headers

    try:
        check_query(query)
        found = gather(query, get)
    except Failed:  # A member that cannot be read is no fault of the query.
        raise
    except StepsealError as error:
        raise _False("false-request", f"its query cannot have had a result: {error}") from None
    first = stated.responses[0].url
    if next(waiting, None) or stated.request_url != first or not is_source(stated.source):
        raise other_requests
    _check_origin(first, stated.retrieved_at, step)
    if stated.response_sha256 != combined_sha256(stated.responses):
        raise _False("false-response", "`response_sha256` is not the hash of its responses")
    digests = {stated.records, *(output.digest for output in step.outputs)}
    if stated.count != len(found.records) or digests != {digest_of(encode_records(found.records))}:
        raise _False("false-records", "its records are not those in the raw responses")
    if found.drift != Drift(stated.missing_required, stated.missing_expected):
        raise _False("false-drift", "the drift that it states is not that of the raw responses")


def _checked_page(database: str, response: Response, evidence: Evidence) -> Page:
    # Reading a repeated response each time would let a small bundle take hours.
    key = database, response.digest, response.status
    is_small = response.bytes <= LARGEST_RESPONSE
    if not (read := is_small and evidence.derived(key, _read_page, *key, evidence)):
        message = "a raw response is left out or over 32 MiB, so its records cannot be checked"
        raise _False("response-absent", message)
    _check_response(response, is_answer(response, read[0]), read[1])
    return read[0]


def _read_page(
    database: str, digest: str, status: int, evidence: Evidence
) -> tuple[Page, tuple[int, str]] | None:
    measured = evidence.derived(digest, _measure, digest, evidence)
    if not measured or measured[0] > LARGEST_RESPONSE:
        return None
    return read_page(database, evidence.read(digest) or b"", status), measured


def _measure(digest: str, evidence: Evidence) -> tuple[int, str] | None:
    """The size and SHA-256 of content that is at hand."""
    if isinstance(evidence, Bundle) and digest in evidence.members:
        chunks: Iterable[bytes] = evidence.chunks(digest)
    elif (body := evidence.read(digest)) is not None:
        chunks = [body]
    else:
        return None
    size, hasher = 0, sha256()
    for chunk in chunks:
        size += len(chunk)
        hasher.update(chunk)
    return size, hasher.hexdigest()


def _check_response(response: Response, answered: bool, measured: tuple[int, str] | None) -> None:
    if not answered:
        message = f"{response.url} answered HTTP {response.status}, which is no result"
        raise _False("false-response", message)
    if measured not in (None, (response.bytes, response.sha256)):
        raise _False("false-response", f"{response.url} did not have the stated size and SHA-256")


def _check_download(stated: FetchDownloaded, step: Step, evidence: Evidence) -> None:
    response, measured = stated.response, None
    _check_origin(response.url, stated.retrieved_at, step)
    written = [(output.digest, output.size) for output in step.outputs]
    if written != [(response.digest, response.bytes)] and (written or step.status == "succeeded"):
        raise _False("false-response", "its output is not the response that it states")
    # Only a bundle gives content in pieces.
    if isinstance(evidence, Bundle) or response.bytes <= LARGEST_RESPONSE:
        measured = evidence.derived(response.digest, _measure, response.digest, evidence)
    _check_response(response, response.status == 200, measured)
