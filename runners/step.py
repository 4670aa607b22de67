"""`stepseal.step`: a block of Python, or each call of a function, as a step."""

import functools
import inspect
import math
import os
import resource
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from types import TracebackType
from typing import Any, ParamSpec, Self, TypeVar, cast

from ..ledger.files import Paths, as_paths
from ..ledger.ledger import spell_times
from ..ledger.project import Project
from ..verify import values
from ..verify.claims.steps import Metric, Status, Step, StepFinished
from ..verify.errors import BadInput, StepsealError
from ..verify.events import Body, Ref
from . import inprocess
from .api import open_project, warn
from .discovery.edges import discover
from .discovery.scope import Scope
from .environment import measure
from .process import child_environment, peak_bytes
from .recording import Recording

P = ParamSpec("P")
R = TypeVar("R")

_COMMIT_EVENTS = 1000
_SEAL_AFTER_SECONDS = 0.5
_current: ContextVar["PythonStep | None"] = ContextVar("stepseal_step", default=None)
_running: set["PythonStep"] = set()


def current_step() -> "PythonStep":
    """The innermost step around the caller."""
    if (step := _current.get()) is None:
        raise BadInput("no-step", "no step is running here. Call this inside `stepseal.step`.")
    return step


class PythonStep:
    """A context manager and a decorator. A side that is not declared is discovered."""

    def __init__(
        self,
        name: str | None = None,
        inputs: Paths = (),
        outputs: Paths = (),
        *,
        keep: bool | None = None,
        project: Project | None = None,
    ) -> None:
        if callable(name):
            raise BadInput("bad-step", "write @stepseal.step(), with its brackets")
        self._name, self._keep, self._given = name, keep, project
        self._inputs, self._outputs = as_paths(inputs), as_paths(outputs)
        self._open = False
        self.record: Step | None = None
        """What was recorded, once the step has ended."""

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        def fresh() -> PythonStep:
            name = self._name or function.__qualname__
            return PythonStep(
                name, self._inputs, self._outputs, keep=self._keep, project=self._given
            )

        async def awaited(*args: P.args, **kwargs: P.kwargs) -> object:
            with fresh():
                return await cast("Any", function(*args, **kwargs))

        def called(*args: P.args, **kwargs: P.kwargs) -> R:
            with fresh():
                return function(*args, **kwargs)

        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise BadInput(
                "bad-step", "a generator runs after its call returns. Use `with` around the loop."
            )
        wrapper = awaited if inspect.iscoroutinefunction(function) else called
        return cast("Callable[P, R]", functools.wraps(function)(wrapper))

    @property
    def id(self) -> str:
        return self._recording.id

    @property
    def ref(self) -> Ref:
        return self._recording.events[0].ref

    def describe(self, recording: Recording) -> dict[str, Any]:
        """Arguments of `Recording.start`. A notebook's cell, say, overrides this."""
        return {"kind": "python", "variables": recording.redactor.variables(os.environ)}

    def __enter__(self) -> Self:
        if self._open:
            raise BadInput("bad-step", "this step is running already. Make one for each use.")
        with ExitStack() as cleanup:
            with inprocess.muted():
                self._start(cleanup)
            inprocess.withhold_key()
            cleanup.callback(inprocess.release_key)
            self._watch = None
            if not (self._inputs and self._outputs):
                self._watch = inprocess.Watch(self._scope, self.id, compare=not self._outputs)
            self._cleanup = cleanup.pop_all()
        self.is_forked, self._lock = False, threading.RLock()
        self._bodies: list[Body] = []
        self._times: list[int] = []
        self._names: dict[str, str] = {}
        self._timer: threading.Timer | None = None
        self._began = time.monotonic(), _cpu_seconds()
        self._outer, self._open = _current.get(), True
        _running.add(self)
        _current.set(self)
        return self

    def _start(self, cleanup: ExitStack) -> None:
        project = cleanup.enter_context(open_project(self._given, create=True))
        names = ([project.name(path) for path in side] for side in (self._inputs, self._outputs))
        self._recording = recording = Recording(project, *names, keep=self._keep)
        self._scope = Scope(project)
        code = [] if self._inputs else inprocess.loaded_code(self._scope)
        recording.start(
            self._name or "python", candidates=map(project.name_exactly, code),
            cwd=project.name_exactly(os.getcwd()), **self.describe(recording),
        )  # fmt: skip
        cleanup.callback(recording.abandon)

    def log(self, name: str, value: object, at: int | None = None) -> None:
        """Record a value, `at` an epoch or iteration if given. It is sealed within a second."""
        if not self._open:
            raise BadInput("step-ended", "this step is not running, so it can log nothing")
        if name not in self._names:
            self._names[name] = self._recording.redactor.text(str(name))
        is_plain = type(value) is float and math.isfinite(value)
        tagged = value if is_plain else self._masked(values.tag(value))
        if at is not None and type(at := values.tag(at)) is not int:
            raise BadInput("bad-value", "`at` is a whole number, such as an epoch")
        metric = Metric(self._names[name], tagged, at)
        if self.is_forked:  # A forked worker may leave without running any clean-up.
            with inprocess.muted():
                self._recording.append([metric])
            return
        with self._lock:
            self._bodies.append(metric)
            self._times.append(time.time_ns())
            if len(self._bodies) >= _COMMIT_EVENTS:
                self.flush()
            elif self._timer is None:
                self._timer = threading.Timer(_SEAL_AFTER_SECONDS, self._flush_later)
                self._timer.name, self._timer.daemon = "stepseal-seal", True
                self._timer.start()

    def _masked(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._recording.redactor.mask(value.encode()).decode(errors="replace")
        if isinstance(value, dict):
            return {
                self._masked(k): self._masked(v) for k, v in cast("dict[str, Any]", value).items()
            }
        return (
            [self._masked(v) for v in cast("list[Any]", value)]
            if isinstance(value, list)
            else value
        )

    def flush(self) -> None:
        """Seal what was logged, and make it durable, now."""
        if not self.is_forked:
            with self._lock, inprocess.muted():
                if self._bodies:
                    bodies, times, self._bodies, self._times = self._bodies, self._times, [], []
                    try:
                        self._recording.append(bodies, spell_times(times))
                    except StepsealError as error:
                        if error.code != "limit":  # Those would never fit. Others are tried again.
                            self._bodies, self._times = bodies, times
                        raise

    def _flush_later(self) -> None:
        with self._lock:
            self._timer = None
            try:
                self.flush()
            except StepsealError as error:
                warn(f"Could not seal logged values: {error}")

    def settle(self) -> None:
        """Seal what waits, and end the thread that would have."""
        if not self.is_forked and (timer := self._timer):
            timer.cancel()
            timer.join()
            self._flush_later()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self.is_forked:
            return
        self._open = False
        _running.discard(self)
        _current.set(self._outer)
        touches = self._watch.stop() if self._watch else None
        with inprocess.muted(), self._cleanup:
            recording, project = self._recording, self._recording.project
            status, reason = _ending(error)
            result = StepFinished(
                status, "declared", error=reason,
                wall_seconds=round(time.monotonic() - self._began[0], 6),
                cpu_seconds=round(_cpu_seconds() - self._began[1], 6),
                peak_memory=peak_bytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss),
            )  # fmt: skip
            with self._lock:
                if self._timer:
                    self._timer.cancel()
                self.flush()
            found = None
            if touches:
                first = recording.events[0].seq
                found = discover(touches, self._scope, recording.began_ns, self.id, first)
                if not self._inputs:
                    result.inputs_known, result.gaps = touches.basis, list(touches.gaps)
            result.environments = [measure(project, sys.executable, child_environment(), "python")]
            self.record = recording.finish(result, self.logs(), found)
        if kind is None and self.record.finished and (missing := self.record.finished.missing):
            raise BadInput("output-missing", f"the step did not write {', '.join(missing)}")

    def logs(self) -> dict[str, Any]:
        """The `LogBuffer`s to keep. A plain block of Python has none."""
        return {}


def _before_fork() -> None:
    # Python warns of a fork beside a thread, and this one would be ours.
    for step in list(_running):
        step.settle()


def _in_child() -> None:
    for step in _running:
        step.is_forked = True


os.register_at_fork(before=_before_fork, after_in_child=_in_child)


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _ending(error: BaseException | None) -> tuple[Status, str | None]:
    if error is None or (isinstance(error, SystemExit) and error.code in (0, None)):
        return "succeeded", None
    status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
    return status, f"{type(error).__name__}: {error}".removesuffix(": ")
