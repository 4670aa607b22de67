"""`stepseal.map`: a function on many items, on Dask, with every attempt on record."""

import inspect
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, Generic, TypeVar

from msgspec import structs

from ...ledger.files import Paths, as_paths
from ...ledger.ledger import now
from ...ledger.project import Project
from ...verify import values
from ...verify.claims.steps import Environment, Step, StepFinished, StepStarted, describe_end
from ...verify.claims.tasks import (
    Task,
    TasksPlanned,
    TasksSettled,
    TaskValues,
    read_tasks,
    status_of,
)
from ...verify.errors import BadInput, Refusal
from ...verify.events import Body
from .. import inprocess
from ..api import open_project
from ..discovery.scope import Scope
from ..environment import measure
from ..process import child_environment
from ..recording import Recording
from .dispatch import Dispatcher, Settled, local_client
from .files import TaskFiles, check_apart
from .summary import summarise

T = TypeVar("T")
R = TypeVar("R")
_VALUES_BYTES = 4 << 20


class Results(list[R], Generic[R]):
    """What the function returned for each item, in order, with the record of the map."""

    step: Step

    @property
    def tasks(self) -> list[Task]:
        return read_tasks(self.step.stream)


class TasksFailed(Refusal):
    """Raised once every task has been recorded. `results` has None where a task raised."""

    results: "Results[Any]"


def map(
    function: Callable[[T], R],
    items: Iterable[T],
    *,
    name: str | None = None,
    inputs: Paths | Callable[[T], Paths] = (),
    outputs: Paths | Callable[[T], Paths] = (),
    retries: int = 0,
    client: Any = None,
    workers: int | None = None,
    keep: bool | None = None,
    project: Project | None = None,
) -> Results[R]:
    """Call `function` on each item, on a Dask `client` or a local cluster of `workers`.

    `inputs` and `outputs` are paths of the whole map, or functions that give one item's paths,
    which makes each task a step with its own lineage. A task that raises is tried `retries` more
    times. Raises `TasksFailed` if the map did not succeed.
    """
    if not callable(function) or retries < 0 or (workers is not None and workers < 1):
        raise BadInput("bad-map", "give a function, 0 or more retries, and 1 or more workers")
    if client is not None and workers is not None:
        raise BadInput("bad-map", "give a client, or a number of workers for a local cluster")
    with ExitStack() as stack:
        stack.enter_context(inprocess.muted())
        run = _Map(stack.enter_context(open_project(project, create=True)), list(items), keep)
        run.start(function, name, inputs, outputs, retries, is_local=client is None)
        try:
            if client is None and run.items:
                client = stack.enter_context(local_client(workers))
            dispatcher = Dispatcher(client, function, run.items, retries)
            stack.callback(dispatcher.cancel)
            for batch in dispatcher:
                run.record(batch)
        except BaseException as error:
            run.finish(error)
            raise
        results = run.finish(None)
    if results.step.status != "succeeded":
        failure = TasksFailed(
            "tasks-failed", f"{results.step.stream.label}: {describe_end(results.step)}"
        )
        failure.results = results
        raise failure
    return results


class _Map:
    def __init__(self, project: Project, items: Sequence[Any], keep: bool | None) -> None:
        self.project, self.items, self._keep = project, items, keep
        self._results = Results[Any]([None] * len(items))
        self._failures: dict[int, str] = {}
        self._tasks: dict[int, TaskFiles] = {}
        self._environments: list[Environment] = []

    def start(
        self,
        function: Callable[..., object],
        name: str | None,
        inputs: Paths | Callable[[Any], Paths],
        outputs: Paths | Callable[[Any], Paths],
        retries: int,
        *,
        is_local: bool,
    ) -> None:
        project, cwd = self.project, os.getcwd()

        def names(paths: Paths) -> list[str]:
            return [project.name(path, cwd) for path in as_paths(paths)]

        def own(side: Paths | Callable[[Any], Paths]) -> list[list[str]]:
            return [names(side(item)) if callable(side) else [] for item in self.items]

        reads, writes = own(inputs), own(outputs)
        shared, promised = ([] if callable(side) else names(side) for side in (inputs, outputs))
        shared += (project.name_exactly(file) for file in inprocess.loaded_code(Scope(project)))
        check_apart(shared, reads, writes)
        # What the map as a whole writes rests on what each of its tasks read.
        behind = [path for paths in reads for path in paths] if promised else []
        self._whole = whole = Recording(project, shared + behind, promised, keep=self._keep)
        for index, files in enumerate(zip(reads, writes, strict=True)):
            if any(files):
                self._tasks[index] = TaskFiles(whole.scanner, *files)
        self._shared = TaskFiles(whole.scanner, shared if self._tasks else (), ())
        if is_local:
            self._environments = [measure(project, sys.executable, child_environment(), "python")]
        label = getattr(getattr(function, "func", function), "__qualname__", "map")
        plan = TasksPlanned(whole.redactor.text(label), len(self.items), retries)
        whole.start(
            name or label, "map", extra=[plan], cwd=project.name_exactly(cwd),
            code=self._source(function), variables=whole.redactor.variables(os.environ),
        )  # fmt: skip
        self._began, self._sent = time.monotonic(), now()

    def _source(self, function: Callable[..., object]) -> str | None:
        try:
            source = inspect.getsource(getattr(function, "func", function))
        except (OSError, TypeError):
            return None
        return self.project.ledger.content.put(self._whole.redactor.text(source).encode())

    def record(self, batch: list[Settled]) -> None:
        """Seal a batch of results, and the steps of those that have files, in one transaction."""
        ledger = self.project.ledger
        batch.sort(key=lambda each: each.index)
        changed = self._shared.changed()
        steps = {s.index: self._step(s, changed) for s in batch if s.index in self._tasks}
        parts = [(part, ledger.content.put(document)) for part, document in self._documents(batch)]
        with ledger.writing():
            for part, digest in parts:
                tasks = [self._task(each, steps.get(each.index)) for each in part]
                self._whole.append([TasksSettled(tasks, digest)])

    def _documents(self, batch: list[Settled]) -> Iterator[tuple[list[Settled], bytes]]:
        """The batch's values, in parts that a verifier can hold in memory."""
        entries: list[bytes] = []
        size = 0
        for count, each in enumerate(batch, 1):
            entries.append(values.encode(self._values(each)))
            if (size := size + len(entries[-1])) > _VALUES_BYTES or count == len(batch):
                yield batch[count - len(entries) : count], b"[%b]" % b",".join(entries)
                entries, size = [], 0

    def _values(self, settled: Settled) -> TaskValues:
        index, redactor = settled.index, self._whole.redactor
        errors = [redactor.text(error)[-8000:] for error in settled.errors]
        entry = TaskValues(index, summarise(self.items[index], redactor), errors=errors)
        if settled.attempts[-1].outcome == "returned":
            self._results[index], entry.result = settled.value, summarise(settled.value, redactor)
        else:
            self._failures[index] = _last_line(settled)
        return entry

    def _step(self, settled: Settled, changed: list[str]) -> tuple[list[Body], StepFinished]:
        last, whole = settled.attempts[-1], self._whole
        error = None if last.outcome == "returned" else whole.redactor.text(_last_line(settled))
        result = StepFinished(
            status_of(settled.attempts, None), "declared", error=error and error[:2000],
            changed=list(changed), wall_seconds=last.seconds, environments=self._environments,
            reported_by=last.reported_by,
        )  # fmt: skip
        started = values.typed(whole.events[0].body, StepStarted)
        started = structs.replace(started, name=f"{started.name}[{settled.index}]", kind="task")
        return self._tasks.pop(settled.index).stream(started, self._shared.inputs, result), result

    def _task(self, settled: Settled, step: tuple[list[Body], StepFinished] | None) -> Task:
        if step is None:
            return Task(settled.index, status_of(settled.attempts, None), settled.attempts)
        bodies, result = step
        times = [self._sent, *[now()] * (len(bodies) - 1)]
        ref = self.project.ledger.append(bodies, times=times)[-1].ref
        if result.missing:
            self._failures.setdefault(settled.index, f"no {result.missing[0]} was written")
        return Task(
            settled.index, status_of(settled.attempts, result.status), settled.attempts, ref
        )

    def finish(self, error: BaseException | None) -> Results[Any]:
        result = StepFinished(
            "succeeded", "declared", environments=self._environments,
            wall_seconds=round(time.monotonic() - self._began, 6),
        )  # fmt: skip
        if error is not None:
            result.status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            result.error = f"{type(error).__name__}: {error}".removesuffix(": ")
        elif self._failures:
            first = min(self._failures)
            result.status = "failed"
            result.error = (
                f"{len(self._failures):,} of {len(self.items):,} tasks failed; "
                f"task {first}: {self._failures[first]}"
            )
        self._results.step = self._whole.finish(result)
        return self._results


def _last_line(settled: Settled) -> str:
    return settled.errors[-1].strip().rpartition("\n")[2]
