"""A kernel that we start and drive. Its state is on disk, so any process can send the next cell."""

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from tempfile import mkdtemp
from typing import Annotated, Self

from msgspec import Meta, Struct

from ...ledger.files import PathLike, lock, locked, replacing
from ...ledger.project import Project
from ...ledger.secrets import Redactor
from ...verify import values
from ...verify.claims.steps import Status, Step, describe_end
from ...verify.errors import BadInput, Malformed, Refusal
from ...verify.events import Ref
from ...verify.names import native, recordable
from ..discovery.scope import Scope
from ..environments.generations import check_name, is_held
from ..local import find_program
from ..process import child_environment
from . import snapshots
from .cells import CellRecording, Chain
from .channel import Channel, write_connection
from .execution import Echo, Execution
from .watching import CellWatch, Watched, watched_command

_START_SECONDS = 120
_ARGUMENTS = {
    "python": ["-m", "ipykernel_launcher", "--HistoryManager.enabled=False", "-f"],
    "r": ["-e", "IRkernel::main()"],
}
_SHAPING = ("PATH", "HOME", "LD_LIBRARY_PATH", "PYTHON", "R_LIBS")


class Cell(Struct):
    """A cell that ran. Its text is as stored: masked, and cut in the middle if it is very long."""

    step: Step
    status: str
    stdout: str
    stderr: str
    error: str | None

    def check(self) -> Self:
        if self.status != "succeeded":
            raise Refusal("cell-failed", f"{self.step.stream.label}: {describe_end(self.step)}")
        return self


class State(Struct):
    chain: Chain
    generation: str
    pid: int
    private: Annotated[str, Meta(pattern=r"^/tmp/stepseal-\w+$")]
    """The folder of the connection file, the sockets and the trace. `stop` deletes it."""
    shaping: dict[str, str]
    watched: Watched


class Kernel:
    """Use `start` or `attach`. Leaving a `with` block stops a kernel that is not detached."""

    def __init__(self, project: Project, name: str, state: State) -> None:
        self.project, self.name, self.state = project, name, state
        self._child: subprocess.Popen[bytes] | None = None
        self._channel: Channel | None = None
        self._detached = True

    @classmethod
    def start(
        cls,
        project: Project,
        language: str = "python",
        *,
        name: str | None = None,
        interpreter: PathLike | None = None,
        environment: str | None = None,
        cwd: PathLike | None = None,
        branch: str = snapshots.ROOT,
        trace: bool = True,
        detached: bool = False,
    ) -> Self:
        """Start a new generation in `cwd`, or the project's root. A detached one outlives us."""
        language = snapshots.as_language(language)
        name = check_name(name or f"{language}-{os.urandom(3).hex()}", "a kernel")
        folder = os.path.realpath(cwd or project.root)
        env, uses = child_environment(), list[Ref]()
        wanted = os.fspath(interpreter or snapshots.own_interpreter(language))
        if environment:
            from ..environments.activation import activate

            env, served = activate(project, environment, env)
            uses.append(served)
            own = os.path.join(os.get_exec_path(env)[0], "Rscript" if language == "r" else "python")
            wanted = wanted if interpreter else own
        if (program := find_program(wanted, env, folder)) is None:
            raise Refusal("no-interpreter", f"{wanted} is not installed, so no kernel can start")
        # With this, a Python kernel ends when we do.
        env.pop("JPY_PARENT_PID", None)
        env |= {} if detached else {"JPY_PARENT_PID": str(os.getpid())}
        with locked(_path(project, name, "busy")):
            with suppress(BadInput):
                earlier = cls.attach(project, name)
                if earlier.is_alive():
                    message = (
                        f"a kernel called {name} is running. End it with: stepseal kernel stop"
                    )
                    raise Refusal("kernel-running", f"{message} {name}")
                earlier.stop()
            generation = snapshots.register_generation(
                project, language, program, environment_name=environment, branch=branch
            )
            variables = Redactor().variables(env)
            chain = Chain(name, language, recordable(program), generation.ref, uses, variables)
            shaping = {k: recordable(v) for k, v in env.items() if k.startswith(_SHAPING)}
            private = mkdtemp(prefix="stepseal-", dir="/tmp")  # A socket's path has to be short.
            watched = Watched("unobserved", recordable(folder))
            kernel = cls(
                project, name, State(chain, generation.stream, 0, private, shaping, watched)
            )
            kernel._detached = detached
            try:
                kernel._launch(program, env, folder, trace)
                uses.append(snapshots.snapshot_of(project, generation, env).ref)
                kernel._await_start()
            except BaseException:
                kernel.stop()
                raise
        return kernel

    def _private(self, name: str) -> str:
        return os.path.join(self.state.private, name)

    def _launch(self, program: str, env: dict[str, str], cwd: str, trace: bool) -> None:
        state, connection = self.state, self._private("connection.json")
        write_connection(connection, self._private("socket"))
        argv, env, state.watched = watched_command(
            [program, *_ARGUMENTS[state.chain.language], connection], env, self._private("trace"),
            cwd, trace=trace, python=state.chain.language == "python",
        )  # fmt: skip
        # The kernel holds this lock, so a reused process id is never taken for it.
        alive = lock(self._private("alive")) or 0
        try:
            with open(self._private("output"), "wb") as output:
                self._child = subprocess.Popen(
                    argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output,
                    start_new_session=True, pass_fds=[alive],
                )  # fmt: skip
        finally:
            os.close(alive)
        state.pid = self._child.pid
        self._save()

    def _await_start(self) -> None:
        if not self._connect().is_ready(self.is_alive, _START_SECONDS):
            with open(self._private("output"), errors="replace") as output:
                said = " ".join(output.read().split())[-300:] or "it did not answer"
            package = "ipykernel" if self.state.chain.language == "python" else "IRkernel"
            message = f"the kernel did not start. Is {package} installed for it? {said}"
            raise Refusal("kernel-failed", message)
        self._watch(Scope(self.project)).skip_start()
        self._save()

    @classmethod
    def attach(cls, project: Project, name: str) -> Self:
        try:
            with open(_path(project, check_name(name, "a kernel"), "json"), "rb") as file:
                return cls(project, name, values.decode(file.read(), State))
        except (FileNotFoundError, Malformed):
            message = f"no kernel is called {name}. Start one with: stepseal kernel start {name}"
            raise BadInput("unknown-kernel", message) from None

    def _save(self) -> None:
        with replacing(_path(self.project, self.name, "json"), durable=False) as file:
            file.write(values.encode(self.state))

    def _connect(self) -> Channel:
        self._channel = self._channel or Channel(self._private("connection.json"))
        return self._channel

    def _watch(self, scope: Scope) -> CellWatch:
        return CellWatch(self.state.watched, self._private("trace"), self.state.pid, scope)

    def is_alive(self) -> bool:
        if self._child:
            return self._child.poll() is None
        with suppress(OSError):
            os.kill(self.state.pid, 0)
            return is_held(self._private("alive"))
        return False

    def is_busy(self) -> bool:
        return is_held(_path(self.project, self.name, "busy"))

    def run(
        self,
        code: str,
        *,
        name: str | None = None,
        inputs: Iterable[PathLike] = (),
        outputs: Iterable[PathLike] = (),
        source: Iterable[PathLike] = (),
        timeout: float | None = None,
        interrupt_after: float | None = None,
        echo: Echo | None = None,
    ) -> Cell:
        """Run a cell as a step. A failure is recorded and returned; `Cell.check` raises it.

        Relative paths start at the project's root. `source` names the files that the code came
        from, and `echo` gets each stream's name and text.
        """
        project = self.project
        if re.search("[\ud800-\udfff]", code):
            raise BadInput("bad-code", "the cell's code is not Unicode text")
        if timeout is not None and not 0 < timeout <= 1e9:
            raise BadInput("bad-option", "a timeout is a number of seconds above 0")
        with locked(_path(project, self.name, "busy")):
            self._catch_up()
            sides = inputs, outputs, source
            read, wrote, named = ([project.name(p, project.root) for p in side] for side in sides)
            cell = CellRecording(
                project, self.state.chain, code, native(self.state.watched.cwd), self._redactor(),
                name=name, inputs=read, outputs=wrote, candidates=named, timeout=timeout,
            )  # fmt: skip
            try:
                self._save()
                watch = self._watch(cell.scope)
                execution = Execution(self._connect(), self.is_alive, self.send, cell.logs, echo)
                status, error = execution.run(code, timeout, interrupt_after)
                step = self._finish(cell, watch, status, error)
            finally:
                cell.recording.abandon()
        stdout, stderr = (log.result()[0].decode(errors="replace") for log in cell.logs.values())
        error = None if step.status == "succeeded" else step.finished and step.finished.error
        return Cell(step, step.status, stdout, stderr, error)

    def _catch_up(self) -> None:
        """Another process may have sent cells, or died while its cell was still running."""
        with suppress(BadInput):
            if (latest := self.attach(self.project, self.name).state).pid == self.state.pid:
                self.state = latest
        if not (self.is_alive() and self._connect().is_ready(self.is_alive, float("inf"))):
            message = f"the kernel {self.name} has ended, and its state with it. Start it again."
            raise Refusal("kernel-dead", message)

    def _finish(
        self, cell: CellRecording, watch: CellWatch, status: Status, error: str | None
    ) -> Step:
        touches = watch.stop()
        env = {name: native(value) for name, value in self.state.shaping.items()}
        step = cell.finish(status, error, touches, env)
        if self.is_alive():
            self._save()
        return step

    def _redactor(self) -> Redactor:
        """The kernel may know secrets that the shell which sends this cell does not."""
        theirs: dict[str, str] = {}
        with suppress(OSError), open(f"/proc/{self.state.pid}/environ", "rb") as file:
            pairs = (pair.partition("=") for pair in os.fsdecode(file.read()).split("\0"))
            theirs = {name: value for name, _, value in pairs}
        return Redactor({**os.environ, **theirs})

    def send(self, number: int) -> None:
        if self.state.pid and self.is_alive():
            with suppress(ProcessLookupError):
                os.killpg(self.state.pid, number)

    def interrupt(self) -> bool:
        """Interrupt the running cell, from any thread or process. False if there is none."""
        if busy := self.is_busy():
            self.send(signal.SIGINT)
        return busy

    def stop(self) -> None:
        """End the generation. A running cell is recorded as killed."""
        if self.state.pid and self.is_alive():
            if not self.is_busy():
                self._connect().ask_to_stop()
                _wait(lambda: not self.is_alive(), 3)
            self.send(signal.SIGKILL)
            _wait(lambda: not self.is_alive(), 3)
        self.disconnect()
        with suppress(BadInput, OSError):
            if self.attach(self.project, self.name).state.private == self.state.private:
                os.unlink(_path(self.project, self.name, "json"))
        shutil.rmtree(self.state.private, ignore_errors=True)

    def disconnect(self) -> None:
        if self._channel:
            self._channel.close()
            self._channel = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect() if self._detached else self.stop()


def _wait(is_done: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not is_done() and time.monotonic() < deadline:
        time.sleep(0.02)


def _path(project: Project, name: str, suffix: str) -> str:
    os.makedirs(folder := os.path.join(project.store, "kernels"), exist_ok=True)
    return os.path.join(folder, f"{name}.{suffix}")


def list_kernels(project: Project) -> list[Kernel]:
    found: list[Kernel] = []
    for name in sorted(os.listdir(os.path.dirname(_path(project, "", "")))):
        with suppress(BadInput):  # It was stopped meanwhile.
            found += [Kernel.attach(project, name[:-5])] if name.endswith(".json") else []
    return found
