"""Running a command on this machine as a step."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from ..ledger.content import KEPT_BY_DEFAULT
from ..ledger.files import PathLike
from ..ledger.project import Project, other_home
from ..ledger.secrets import Redactor
from ..verify.claims.steps import InputsKnown, Step, StepFinished, read_step
from ..verify.digests import is_folder
from ..verify.errors import BadInput
from ..verify.events import Ref
from ..verify.names import is_outside
from .environment import language_of, measure_programs
from .process import Ended, child_environment, run_process
from .recording import Recording
from .redirections import StdinPipe, inherited_files, redirected_files

if TYPE_CHECKING:
    from .discovery.edges import Discovered

_KEYWORDS = ("for", "while", "until", "if", "case", "exec")


def run_command(
    project: Project,
    argv: Sequence[str],
    *,
    name: str | None = None,
    inputs: Iterable[PathLike] = (),
    outputs: Iterable[PathLike] = (),
    keep: bool | None = None,
    accept: Sequence[int] = (),
    timeout: float | None = None,
    trace: bool = True,
    sandbox: bool = False,
    cwd: PathLike | None = None,
    env: Mapping[str, str] | None = None,
    environment: str | None = None,
    attached: bool = True,
) -> Step:
    """Run `argv` and record it. A side that is not declared is discovered.

    An `attached` command has this process's stdin, stdout and stderr. Otherwise it reads
    nothing and writes to its logs alone.
    """
    if not argv:
        raise BadInput("no-command", "give a command to run, after `--`")
    folder = os.path.realpath(cwd or os.getcwd())
    redactor = Redactor(env and {**os.environ, **env})
    env = child_environment(env)
    uses: list[Ref] = []
    if environment is not None:
        from .environments.activation import activate

        env, generation = activate(project, environment, env)
        uses.append(generation)
    names = ([project.name(path, folder) for path in paths] for paths in (inputs, outputs))
    recording = Recording(project, *names, keep=keep, redactor=redactor)
    discovering = not sandbox and not (recording.inputs and recording.outputs)
    files = redirected_files() if attached else (None, None)
    stdin, stdout = (file and project.name_exactly(file) for file in files)
    pipe = StdinPipe() if attached else None
    if stdout:
        recording.outputs.setdefault(stdout, "inferred")
    named = [*named_files(project, argv, folder), *filter(None, [stdin])]
    if not sandbox:  # Editors and CI agents leak descriptors of their own, so only ours count.
        named += (n for n in map(project.name_exactly, inherited_files()) if not is_outside(n))
    if not discovering:
        named = [path for path in named if path not in recording.outputs]
    program = find_program(argv[0], env, folder)
    redactor.learn_folder(folder)
    masked, here = redactor.command(argv), project.name_exactly(folder)
    name = name or default_name(masked)
    if program and _needs_shell(program):
        argv = ["/bin/sh", program, *argv[1:]]
    with ExitStack() as stack:
        box = scope = watcher = None
        updated: list[str] = []
        command, command_env = list(argv), env
        if sandbox:
            from .sandbox import StepSandbox

            box = stack.enter_context(StepSandbox(recording, named, folder, env, program))
            command, command_env = box.box.command(argv), box.box.env
        elif discovering and program:
            from .discovery.scope import Scope

            scope = Scope(project)
            updated = [] if recording.inputs else _earlier_outputs(project, name, masked, here)
        started = recording.start(
            name, "command", candidates=named, updated=updated, argv=masked, cwd=here,
            accept=sorted({0, *accept}) if accept else [], timeout=timeout, stdin=stdin,
            stdout=stdout, variables=redactor.variables(env), uses=uses,
        )  # fmt: skip
        stack.callback(recording.abandon)
        if scope:
            from .discovery.watcher import CommandWatcher

            log = os.path.join(project.store, "running", recording.id + ".trace")
            watcher = CommandWatcher(scope, log, argv, env, trace=trace)
            command, command_env = watcher.argv, watcher.env
        ended = run_process(
            command, folder, command_env, redactor, timeout=timeout, echo=attached,
            stdin=None if attached else stack.enter_context(open(os.devnull, "rb")).fileno(),
            stdout=1 if stdout else None, inherit=not sandbox,
        )  # fmt: skip
        result = result_of(ended, accept, "sandboxed" if box else "declared")
        found: Discovered | None = None
        seen: Iterable[str] = ()
        if box:
            box.collect(result)
        elif scope and watcher:
            from .discovery.edges import discover

            touches = watcher.touches(ended.pid, folder)
            found = discover(touches, scope, recording.began_ns, recording.id, started.seq)
            seen = touches.programs
            if not recording.inputs:
                result.inputs_known, result.gaps = touches.basis, list(touches.gaps)
        piped = any(word.startswith("/dev/fd/") for word in argv) or (pipe and pipe.may_have_fed())
        if piped and result.inputs_known != "declared":
            result.gaps = [*result.gaps, "it may have read from a pipe"]
        result.environments = measure_programs(project, program, seen, env, folder)
        return recording.finish(result, ended.logs, found)


def result_of(ended: Ended, accept: Sequence[int], inputs_known: InputsKnown) -> StepFinished:
    return StepFinished(
        ended.status({0, *accept}), inputs_known, ended.exit_code, ended.signal_name, ended.error,
        wall_seconds=ended.wall_seconds, cpu_seconds=ended.cpu_seconds,
        peak_memory=ended.peak_memory,
    )  # fmt: skip


def default_name(argv: Sequence[str]) -> str:
    """The script or module that an interpreter runs, or else the program."""
    program, (option, operand) = os.path.basename(argv[0]), [*argv, "", ""][1:3]
    if program in ("sh", "bash", "dash", "zsh") and re.fullmatch(r"-[a-z]*c", option):
        words = re.sub(r"^\s*(?:(?:set|cd) [^;&\n]*[;&\n]+\s*|\w+=\S*\s+)*", "", operand).split()
        if words and re.fullmatch(r"[\w./-]+;?", words[0]) and words[0] not in _KEYWORDS:
            return default_name([word.rstrip(";") for word in words])
    elif option == "-m" and language_of(program) == "python" and operand:
        return operand
    scripts = (word for word in argv[:3] if word.endswith((".py", ".R", ".r", ".sh", ".jl")))
    return os.path.basename(next((word for word in scripts if " " not in word), argv[0]))


def find_program(name: str, env: Mapping[str, str], cwd: str) -> str | None:
    folders = [""] if os.sep in name else os.get_exec_path(env)
    for path in (os.path.normpath(os.path.join(cwd, folder, name)) for folder in folders):
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None


def named_files(project: Project, argv: Sequence[str], cwd: str) -> Iterator[str]:
    """The project's files among the arguments, alone or after an `=`."""
    words = [*argv[os.sep not in argv[0] :], *(word.partition("=")[2] for word in argv)]
    for word in filter(None, words):
        if os.path.isfile(os.path.join(cwd, word)):
            path = project.name(word, cwd)
            if not is_outside(path) and not _is_installed(project.place(path)):
                yield path


def _is_installed(place: str) -> bool:
    return os.path.exists(os.path.join(os.path.dirname(place), "..", "pyvenv.cfg"))


def _earlier_outputs(project: Project, name: str, argv: list[str], cwd: str) -> list[str]:
    """What this very command wrote last time, and so may now update: a database, or a cache."""
    if other_home(project.store):
        return []  # Only the home host can look back.
    for stream in project.ledger.select("name = ? AND n >= 0 ORDER BY time DESC LIMIT 5", name):
        step = read_step(stream)
        if step and (step.started.argv, step.started.cwd) == (argv, cwd):
            outputs = [o for o in step.outputs if o.kept and not is_folder(o.digest)]
            return [output.path for output in outputs[:1000] if output.size <= KEPT_BY_DEFAULT]
    return []


def _needs_shell(program: str) -> bool:
    """A script without a `#!` line, which every shell runs with sh."""
    with suppress(OSError), open(program, "rb") as file:
        head = file.read(256)
        return not head.startswith(b"#!") and b"\0" not in head
    return False
