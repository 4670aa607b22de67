"""Opening a device's bundle, on arrival and again by whoever receives the job's evidence."""

from typing import NoReturn

from ...archive import Archive, Zip
from ...bundle import Bundle
from ...errors import BadInput, Failed, Refusal
from ...hashing import digest_chunks
from ...integrity import open_bundle
from ...keys import fingerprint
from ...trust import Trust
from ...verdict import judge_bundle
from ...zipindex import read_index
from ..policies.plans import ALL_LOGS_BYTES, Plan
from ..policies.runs import CiJob, Finished, Report, Started, Ticket
from .jobs import Job
from .records import Submission

RESULT_BYTES = ALL_LOGS_BYTES + (16 << 20)


class _HeldZip(Zip):
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._members = read_index(self._read_at, len(data), "the bundle")
        Archive.__init__(self, "the bundle", {name: m.size for name, m in self._members.items()})

    def _read_at(self, offset: int, length: int) -> bytes:
        return self._data[offset : offset + length]

    def digest(self, name: str) -> str:
        return digest_chunks(self.chunks(name))

    def close(self) -> None:
        pass


def _refuse(reason: str) -> NoReturn:
    raise Refusal("bad-result", f"the device's bundle is refused: {reason}")


def open_intact(data: bytes) -> Bundle:
    try:
        archive = _HeldZip(data)
        if sum(archive.sizes.values()) > RESULT_BYTES:
            _refuse(f"it unpacks to more than {RESULT_BYTES:,} bytes")
        bundle, problems = open_bundle(archive)
    except (Failed, BadInput) as error:
        _refuse(error.message)
    if bundle is None:
        _refuse(f"{problems[0].where}: {problems[0].message}")
    return bundle


def ci_of(submission: Submission) -> CiJob:
    return CiJob(submission.adapter, submission.external_id)


def open_result(data: bytes, key: str, queue: str, job: Job, plan: Plan) -> Report:
    """The report, if the device with `key` signed it for this very lease, commit and plan."""
    bundle = open_intact(data)
    if bundle.signers != [key]:
        _refuse("it is not signed by the enrolled key alone")
    runs = [stream for stream in bundle.streams() if stream.kind not in ("bundle", "ledger")]
    # Before it is judged: a job nested in a result would be opened in turn, without end.
    if len(runs) != 1 or any(e.type[:6] == "queue." for s in bundle.streams() for e in s.events):
        _refuse("it must hold one run and nothing else")
    started, finished = runs[0].events[0].body, runs[0].last(Finished)
    if not isinstance(started, Started) or finished is None:
        _refuse("it holds no finished run")
    if [subject.events for subject in bundle.subjects] != [[runs[0].events[0].ref]]:
        _refuse("its subject is not the run")
    for problem in judge_bundle(bundle, Trust({fingerprint(key): "device"})).problems:
        if problem.code != "policy-not-passed":
            _refuse(f"{problem.where}: {problem.message}")
    if started.ticket != Ticket(queue, job.id, job.fence) or started.ci != ci_of(job.submission):
        _refuse("it answers another job or lease")
    if started.order.head != job.submission.commit:
        _refuse("it is about another commit")
    if started.order.plan != plan:
        _refuse("it is about another policy")
    return finished.report
