"""A device: it takes signed jobs, and runs only what its own owner has mapped and approved."""

import os
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from ...ledger.files import lock
from ...ledger.project import Project, Tell
from ...ledger.secrets import Redactor
from ...verify.claims.policies.runs import Order, Stop, Ticket
from ...verify.claims.queue.results import ci_of
from ...verify.errors import BadInput, Refusal, StepsealError
from ...verify.userfiles import parse_toml, read_text, shaped
from ..policies.container import ShouldStop
from ..policies.planning import make_order
from ..policies.repository import Repository
from ..policies.running import DOCKER, Engine, run_order
from . import messages as m
from .client import Client, Unreachable
from .enrolling import DeviceState, load_state
from .views import bundle_of

T = TypeVar("T")
POLL_SECONDS, BEAT_SECONDS = 1.0, 3.0
# After any other error the device stops, since it would spoil every waiting job in turn.
_OF_ONE_JOB = ("unknown-commit", "bad-commit", "job-error", "secret-found", "stale-lease")


class Mapping(m.Message):
    path: str
    trusted_base: str
    policy_sha256: str
    policy: str | None = None


class Done(m.Message):
    id: str
    state: str


def read_repositories(path: str) -> dict[str, tuple[Repository, Order]]:
    """Each policy id's repository, and its order with the trusted base for a head."""
    found: dict[str, tuple[Repository, Order]] = {}
    for policy, table in parse_toml(read_text(path), dict[str, Any], path).items():
        entry = shaped(table, Mapping, f"{path}, [{policy}]")
        if "\0" in entry.path:
            raise BadInput("bad-file", f"{path}, [{policy}]: `path` holds a NUL character")
        place = os.path.join(os.path.dirname(path), os.path.expanduser(entry.path))
        repository = Repository(os.path.realpath(place))
        base = entry.trusted_base
        try:
            order = make_order(repository, "actions", base, base, entry.policy_sha256, entry.policy)
        except StepsealError as error:
            error.message = f"{path}, [{policy}]: {error}"
            raise
        found[policy] = repository, order
    return found


class Lease:
    """The time left is counted from when we asked, so ours always ends before the queue's."""

    def __init__(self, device: "Device", assignment: m.Assignment, asked_at: float) -> None:
        self._device, self.assignment = device, assignment
        self._ends = asked_at + assignment.seconds
        self._cancelled = False
        self._over = threading.Event()

    def should_stop(self) -> Stop | None:
        if time.monotonic() >= self._ends:
            return "lease_lost"
        return "cancelled" if self._cancelled else None

    def facts(self) -> tuple[int, str, str, str]:
        held = self.assignment
        return held.fence, held.submission.commit, held.policy_digest, m.new_nonce()

    @contextmanager
    def kept(self) -> Generator[None]:
        threading.Thread(target=self._beat, name="stepseal-heartbeat", daemon=True).start()
        try:
            yield
        finally:
            self._over.set()

    def _beat(self) -> None:
        state, line = self._device.state, f"POST /api/jobs/{self.assignment.job}/heartbeat"
        pause = min(BEAT_SECONDS, self.assignment.seconds / 6)
        while not self._over.wait(pause) and self.should_stop() != "lease_lost":
            beat, asked_at = m.Heartbeat(*self.facts()), time.monotonic()
            try:
                signed = self._device.client.call(line, m.Signed, beat, max(1, 3 * pause))
                renewal = m.open_signed(
                    signed, m.Renewal, state.queue_key, state.device, beat.nonce
                )
            except Unreachable:
                continue
            except StepsealError:
                self._ends = 0
                return
            self._ends = asked_at + renewal.seconds
            self._cancelled |= renewal.cancel


class Device:
    def __init__(
        self,
        state: DeviceState,
        project: Project,
        mapped: dict[str, tuple[Repository, Order]],
        engine: Engine,
    ) -> None:
        self.state, self.project, self._mapped, self._engine = state, project, mapped, engine
        self.client = Client(state.url, state.secret, state.authority)
        self._tell = project.tell
        self._digests = {name: order.plan.digest for name, (_, order) in mapped.items()}

    def _insist(self, call: Callable[[], T], give_up: Callable[[], object]) -> T:
        """A queue that restarts is worth waiting for."""
        pause = 0.05
        while True:
            try:
                return call()
            except Unreachable as error:
                if give_up():
                    raise
                if pause == 0.05:
                    self._tell(f"{error}. Trying again.")
                time.sleep(pause)
                pause = min(2 * pause, POLL_SECONDS)

    def take(self, give_up: Callable[[], object] = lambda: True) -> Lease | None:
        asked, state = m.LeaseRequest(self._digests, m.new_nonce()), self.state
        asked_at, offer = self._insist(
            lambda: (time.monotonic(), self.client.call("POST /api/leases", m.Offer, asked)),
            give_up,
        )
        if offer.assignment is None:
            return None
        assignment = m.open_signed(
            offer.assignment, m.Assignment, state.queue_key, state.device, asked.nonce
        )
        return Lease(self, assignment, asked_at)

    def serve(self, should_stop: ShouldStop, *, once: bool = False) -> Iterator[Done]:
        self._tell(f"Taking jobs of {', '.join(self._mapped)} from {self.state.url}.")
        while not should_stop():
            try:
                lease = self.take(lambda: once or should_stop())
            except Unreachable:
                if should_stop():
                    return
                raise
            if lease is not None:
                yield self.work(lease, should_stop)
            if once:
                return
            if lease is None:
                time.sleep(POLL_SECONDS)

    def run(self, lease: Lease, should_stop: ShouldStop) -> bytes:
        """The bundle of the job's run. Of the job, only its commit has any part in what runs."""
        held = lease.assignment
        job = held.submission
        if self._digests.get(job.policy) != held.policy_digest:
            message = f"the queue's {job.policy} is not the policy that this device has approved"
            raise Refusal("policy-not-approved", message)
        repository, approved = self._mapped[job.policy]
        run = run_order(
            self.project, repository, replace(approved, head=repository.commit(job.commit, "head")),
            lambda: lease.should_stop() or should_stop(), ci=ci_of(job),
            ticket=Ticket(held.queue, held.job, held.fence), engine=self._engine,
        )  # fmt: skip
        if run.finished.report.status == "interrupted":
            raise Refusal("interrupted", "the device was stopped while the job ran")
        if run.finished.report.status == "lease_lost":
            raise Refusal("stale-lease", "its lease has ended, so its container was stopped")
        if run.finished.report.status == "error":  # That is no verdict on the commit.
            code = "host-unfit" if run.unfit else "job-error"
            raise Refusal(code, run.error or "its container ended while a step ran")
        return bundle_of(self.project, run.id)

    def work(self, lease: Lease, should_stop: ShouldStop) -> Done:
        held = lease.assignment
        self._tell(f"Job {held.job}: {held.submission.policy} on {held.submission.commit[:12]}.")
        try:
            with lease.kept():
                state = self._hand_in(lease, self.run(lease, should_stop), should_stop)
        except (StepsealError, OSError) as error:
            self._tell(f"Job {held.job}: {error}")
            decline = m.Decline(*lease.facts(), self._for_the_queue(str(error)))
            with suppress(StepsealError):  # If it is not heard, the lease runs out.
                self.client.fetch(f"POST /api/jobs/{held.job}/decline", decline, 10)
            if not should_stop() and not isinstance(error, Unreachable):
                if isinstance(error, OSError) or error.code not in _OF_ONE_JOB:
                    raise
            state = "needs_attention"
        self._tell(f"Job {held.job}: {state}.")
        return Done(held.job, state)

    def _for_the_queue(self, message: str) -> str:
        """Where this device keeps things is no business of a submitter's."""
        for repository, _ in self._mapped.values():
            message = message.replace(repository.path, "the device's clone")
        return Redactor().text(message.replace(self.project.root, "..."))[:1000]

    def _hand_in(self, lease: Lease, bundle: bytes, should_stop: ShouldStop) -> str:
        line = f"POST /api/jobs/{lease.assignment.job}/result?fence={lease.assignment.fence}"
        try:
            return self._insist(
                lambda: self.client.call(line, m.JobView, bundle),
                lambda: lease.should_stop() == "lease_lost" or should_stop(),
            ).state
        except Refusal as refusal:
            if refusal.code != "replayed":
                raise
            return "reported"  # An earlier try arrived, and its answer was lost.


@contextmanager
def open_device(
    state_path: str, repositories: str, tell: Tell, engine: Engine = DOCKER
) -> Generator[Device]:
    """Its ledger lies beside its state, in a folder of that name with `.runs` added."""
    state, mapped = load_state(state_path), read_repositories(repositories)
    scope = f"This device is enrolled for {', '.join(state.policies)}."
    if foreign := sorted(mapped.keys() - set(state.policies)):
        raise BadInput("bad-file", f"{repositories} maps {foreign[0]}. {scope}")
    if not mapped:
        raise BadInput("bad-file", f"{repositories} maps no policy. {scope}")
    for _, order in mapped.values():
        engine.describe(order.plan)
    os.makedirs(folder := f"{state_path}.runs", 0o700, exist_ok=True)
    if (alone := lock(os.path.join(folder, "serving"), wait=False)) is None:
        raise Refusal("device-running", f"another process is serving as {state_path}")
    try:
        with Project.at(folder, key=state.signing_key) as project:
            project.tell = tell
            yield Device(state, project, mapped, engine)
    finally:
        os.close(alone)
