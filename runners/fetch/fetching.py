"""A query to a service, or a plain download, as a step."""

import os
import re
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256 as new_sha256

from msgspec import Struct, structs

from ...ledger.files import PathLike, replacing, write_file
from ...ledger.project import Project
from ...ledger.secrets import credential_files
from ...verify.claims import fetches
from ...verify.claims.fetches import FetchDownloaded, FetchQueried, Response, paging, records
from ...verify.claims.fetches.records import Drift, Page, Record
from ...verify.claims.steps import Step, StepFinished
from ...verify.digests import digest_of
from ...verify.errors import BadInput, Refusal, StepsealError
from ...verify.names import is_control_path
from ..recording import Recording
from .client import Client, Sleep, check_url, shown
from .services import Service, service_called
from .transport import Http, Transport


class Fetched(Struct):
    step: Step
    records: list[Record]
    evidence: FetchQueried
    more: bool
    """Whether the limit may have cut the answer short."""


class Downloaded(Struct):
    step: Step
    evidence: FetchDownloaded


def check_drift(database: str, body: bytes) -> Drift:
    """The declared paths for which one response has no value."""
    service_called(database)
    return records.drift(database, [records.read_page(database, body)])


def query(
    project: Project,
    database: str,
    text: str,
    *,
    output: PathLike | None = None,
    limit: int = 25,
    filters: Mapping[str, str] | None = None,
    name: str | None = None,
    base_url: str | None = None,
    transport: Transport | None = None,
    sleep: Sleep = time.sleep,
) -> Fetched:
    """Search a service. Drift is returned, never raised; with a required path missing, the step
    fails and `output` is left alone. A relative `output` starts at the project's root."""
    service = service_called(database)
    asked = paging.Query(database, text, dict(filters or {}), limit, min(limit, service.page_size))
    paging.check_query(asked)
    check_url(source := (base_url or service.base).rstrip("/"))
    if not fetches.is_source(source):
        raise BadInput("bad-url", "a mirror's address is https://HOST/PATH, and nothing more")
    # Such a file is recorded by name alone, so nothing would tie it to the responses.
    if output is not None and credential_files([project.name(output, project.root)]):
        raise BadInput("bad-output", f"{output} is the name of a credential file. Choose another.")
    key = os.environ.get(service.key_variable or "") if source == service.base else None
    with ExitStack() as stack:
        transport = transport or stack.enter_context(Http(decode=True))
        client = Client(project, database, service, transport, sleep, key)
        said = " ".join([source, text, *asked.filters, *asked.filters.values()])
        if secret := client.redactor.find(said.encode()):
            raise Refusal("credential", f"the query holds {secret}, so it is not sent")
        recording = stack.enter_context(_step(project, name or f"{database} {text}"[:80], output))
        responses: list[Response] = []

        def get(path: str) -> paging.Answer:
            response, page = _page(project, client, database, source + path)
            responses.append(response)
            return page, response.headers

        found = paging.gather(asked, get)
        data, drift = records.encode_records(found.records), found.drift
        evidence = FetchQueried(
            database, source, text, dict(asked.filters), limit, asked.size, responses[0].url,
            recording.events[0].time, records.NORMALIZATION, responses,
            fetches.combined_sha256(responses), len(found.records), digest_of(data),
            drift.missing_required, drift.missing_expected,
        )  # fmt: skip
        result = StepFinished("succeeded", "declared", reported_by=fetches.host_of(source))
        if drift.missing_required:
            recording.outputs.clear()
            result.status = "failed"
            result.error = f"the response lacks {', '.join(drift.missing_required)}"
        for path in recording.outputs:
            write_file(project.place(path), data)
        step = recording.finish(result, extra=[evidence])
        return Fetched(step, found.records, evidence, found.more)


def _page(project: Project, client: Client, database: str, url: str) -> tuple[Response, Page]:
    response, body = client.get(url, _whole)
    page = records.read_page(database, body, response.status)
    if not fetches.is_answer(response, page):
        raise Refusal("fetch-refused", f"{database} answered HTTP {response.status} for {url}")
    if secret := client.redactor.known_in(body):
        raise Refusal("credential", f"the response holds the value of {secret}, so it is not kept")
    project.ledger.content.put(body)
    # The address follows from the query, which holds no secret, and a mask would hide that.
    return structs.replace(response, url=url), page


def _whole(chunks: Iterator[bytes]) -> bytes:
    body = bytearray()
    for chunk in chunks:
        body += chunk
        if len(body) > fetches.LARGEST_RESPONSE:
            raise Refusal("limit", "a response is over 32 MiB. Ask for less with --limit.")
    return bytes(body)


def download(
    project: Project,
    url: str,
    output: PathLike,
    *,
    sha256: str | None = None,
    name: str | None = None,
    keep: bool | None = None,
    transport: Transport | None = None,
    sleep: Sleep = time.sleep,
) -> Downloaded:
    """Save a URL's bytes as `output`, which changes only once they are whole and match `sha256`."""
    check_url(url)
    if sha256 is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", sha256):
        raise BadInput("bad-digest", "a SHA-256 is 64 hex digits")
    with ExitStack() as stack:
        transport = transport or stack.enter_context(Http(decode=False))
        client = Client(project, fetches.host_of(url), Service(url), transport, sleep)
        name = name or shown(url, client.redactor).partition("?")[0][:200]
        recording = stack.enter_context(_step(project, name, output, keep))

        def save(chunks: Iterator[bytes]) -> None:
            hasher = new_sha256()
            with replacing(project.place(next(iter(recording.outputs)))) as file:
                for chunk in chunks:
                    file.write(chunk)
                    hasher.update(chunk if sha256 else b"")
                if sha256 and sha256.lower() != (found := hasher.hexdigest()):
                    message = f"the download's SHA-256 is {found}, not {sha256}. Nothing was saved."
                    raise Refusal("wrong-digest", message)

        response = client.get(url, save)[0]
        evidence = FetchDownloaded(recording.events[0].time, response)
        result = StepFinished("succeeded", "declared", reported_by=fetches.host_of(response.url))
        # The file of a credential is recorded by name alone, and its digests would give it away.
        secret = recording.scanner.capture(next(iter(recording.outputs))).withheld
        return Downloaded(recording.finish(result, extra=[] if secret else [evidence]), evidence)


@contextmanager
def _step(
    project: Project, name: str, output: PathLike | None, keep: bool | None = None
) -> Generator[Recording]:
    """A fetch that fails stays on record, and claims no output."""
    outputs = [] if output is None else [project.name(output, project.root)]
    for path in outputs:
        if os.path.isdir(project.place(path)) or is_control_path(path):
            raise BadInput("bad-output", f"{path} cannot be the output. Name a file.")
        os.makedirs(os.path.dirname(project.place(path)), exist_ok=True)
    recording = Recording(project, outputs=outputs, keep=keep)
    recording.start(name, "fetch")
    try:
        yield recording
    except (StepsealError, OSError, KeyboardInterrupt) as error:
        recording.outputs.clear()
        status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
        with suppress(StepsealError):
            recording.finish(StepFinished(status, "declared", error=str(error) or None))
        raise
    finally:
        recording.abandon()
