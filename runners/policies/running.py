"""Running an order, with each step on the record as it ends."""

import signal
import threading
import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import IO, Protocol

from msgspec import Struct

from ...ledger.project import Project
from ...ledger.secrets import Redactor
from ...verify.claims.policies import name_for
from ...verify.claims.policies.plans import Plan, PlannedStep
from ...verify.claims.policies.runs import (
    Cap,
    CiJob,
    Finished,
    Order,
    Started,
    StepRan,
    Stop,
    Ticket,
    ends_job,
    grade,
    is_late,
)
from ...verify.errors import Refusal
from .container import Container, Ended, ShouldStop, Unfit
from .engine import require_engine
from .repository import Repository


class Box(Protocol):
    def start(self, write_snapshot: Callable[[str, IO[bytes]], None]) -> None: ...

    def run(
        self, step: PlannedStep, log: Callable[[bytes], None]
    ) -> tuple[int | None, Cap | Stop | None]: ...


class Engine(Struct, frozen=True):
    """Where steps run. `describe` refuses a plan that it cannot enforce."""

    describe: Callable[[Plan | None], str]
    box: Callable[[Plan, str, ShouldStop], AbstractContextManager[Box]]


DOCKER = Engine(require_engine, Container)


class Run(Struct):
    id: str
    started: Started
    steps: list[StepRan]
    finished: Finished
    error: str | None
    unfit: bool
    """Whether the error lies with this host or the image, and not with the commit."""


class CappedLog:
    """At most `cap` bytes of a step's output: its start and its end, masked."""

    _CUT = b"\n[log truncated]\n"

    def __init__(self, cap: int, redactor: Redactor) -> None:
        self._cap, self._redactor = cap, redactor
        self._half = cap // 2 + redactor.longest
        self._kept = bytearray()
        self.total = 0

    def write(self, data: bytes) -> None:
        self.total += len(data)
        self._kept += data
        if len(self._kept) > 4 * self._half:
            del self._kept[self._half : -self._half]

    def result(self) -> bytes:
        mask, kept, margin = self._redactor.mask, bytes(self._kept), self._redactor.longest
        if self.total == len(kept):
            head = tail = mask(kept)
            if max(self.total, len(head)) <= self._cap:
                return head
            if self.total <= self._cap:  # Its masks made it too long.
                self.total = len(head)
        else:
            # Next to the cut may lie part of a secret, which no mask would recognise.
            head, tail = mask(kept[: self._half])[:-margin], mask(kept[-self._half :])[margin:]
        room = min((self._cap - len(self._CUT)) // 2, len(head), len(tail))
        return head[:room] + self._CUT + tail[-room:] if room > 0 else head[: self._cap]


def require_trust(trust_image: bool) -> None:
    if not trust_image:
        raise Refusal(
            "image-not-trusted",
            "nothing ran. The policy's image is code that runs on this host's kernel. Review it "
            "(`plan` shows its id), then give --trust-image.",
        )


@contextmanager
def catching_signals() -> Generator[ShouldStop]:
    """Ctrl-C and its kin ask a job to stop, so that its container goes and its record closes."""
    caught: list[int] = []
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP] if on_main_thread else []
    earlier = {
        number: signal.signal(number, lambda number, _frame: caught.append(number))
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield lambda: "interrupted" if caught else None
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def run_order(
    project: Project,
    repository: Repository,
    order: Order,
    should_stop: ShouldStop,
    *,
    ci: CiJob | None = None,
    ticket: Ticket | None = None,
    engine: Engine = DOCKER,
) -> Run:
    ledger, plan, redactor = project.ledger, order.plan, Redactor()
    redactor.learn_folder(project.root)
    started = Started(name_for(order), order, engine.describe(plan), ci, ticket)
    entries = repository.entries(order.head)
    run_id = ledger.append([started])[0].stream
    ran: list[StepRan] = []
    ended = None
    with engine.box(plan, run_id, should_stop) as box:
        try:
            if (size := sum(entry.size for entry in entries)) > plan.caps.storage_mib << 20:
                raise Ended("storage_full", f"the snapshot's {size:,} bytes exceed `storage_mib`")
            box.start(partial(repository.write_snapshot, entries))
            for step in plan.steps:
                if stop := should_stop():
                    raise Ended(stop)
                project.tell(f"Running {step.id}.")
                log, began = CappedLog(plan.caps.log_bytes, redactor), time.monotonic()
                exit_code, cause = box.run(step, log.write)
                took = round((time.monotonic() - began) * 1000)
                kept = ledger.content.put(log.result())
                ran.append(StepRan(step.id, exit_code, took, kept, log.total, cause))
                if not cause and is_late(plan, ran):
                    ran[-1].ended_by = "timed_out"
                ledger.append(ran[-1:], run_id)
                if ends_job(plan, ran[-1]):
                    break
        except Ended as early:
            ended = early
    ended_by = ended.by if ended else None
    error = redactor.text(ended.detail) if ended and ended.detail else None
    detail = ledger.content.put(error.encode()) if error else None
    ledger.append([finished := Finished(grade(order, ran, ended_by), ended_by, detail)], run_id)
    return Run(run_id, started, ran, finished, error, isinstance(ended, Unfit))
