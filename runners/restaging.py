"""Running one recorded command again, in a folder that stands in for its project."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from ..ledger.project import Project
from ..ledger.secrets import RECORDED_VARIABLES, Redactor, is_secret_name
from ..verify.claims.steps import Step
from ..verify.errors import Refusal
from ..verify.evidence import Evidence
from ..verify.names import is_outside, is_within, native
from .boundary import confine
from .process import Ended, child_environment, run_process
from .sandbox import Sandbox

_LONGEST_SCRIPT = 1 << 20


def _naming(folder: str) -> re.Pattern[str]:
    return re.compile(re.escape(folder) + r"(?![\w.-])")


class Stage:
    """`folder` holds the step's inputs. `own` says that the user signed the step."""

    def __init__(
        self, project: Project, step: Step, folder: str, *, own: bool, boxed: bool
    ) -> None:
        self._project, self._step, self._folder = project, step, folder
        self._own, self._boxed = own, boxed

    def run(self, evidence: Evidence, environments: str) -> Ended:
        started, folder, root = self._step.started, self._folder, self._project.root
        env = self._environment(evidence, environments)
        argv = self._argv(env)
        cwd = confine(folder, native(started.cwd))
        # Where it can, the folder takes the project's place, so that full paths lead into it.
        place = root + cwd[len(folder) :]
        if self._boxed:
            box = Sandbox(folder, root, place, (), env, os.path.join(place, argv[0]))
            argv, env = box.command(argv), box.env
        elif cover := self._cover(place):
            argv = [*cover, *argv]
        else:
            argv = self._rewritten(argv)
        with ExitStack() as stack:
            stdin = stack.enter_context(open(self._stdin(), "rb")).fileno()
            stdout = None
            if started.stdout and not is_outside(started.stdout):
                target = confine(folder, native(started.stdout))
                stdout = stack.enter_context(open(target, "wb")).fileno()
            return run_process(
                argv, cwd, env, Redactor(), timeout=started.timeout, echo=False, stdin=stdin,
                stdout=stdout, inherit=False,
            )  # fmt: skip

    def _stdin(self) -> str:
        path = self._step.started.stdin
        if path and is_outside(path) and not self._boxed:
            return self._project.place(path)
        return confine(self._folder, native(path)) if path else os.devnull

    def _environment(self, evidence: Evidence, environments: str) -> dict[str, str]:
        """A managed environment is built from its lock. Other programs come from this PATH."""
        started, env = self._step.started, child_environment()
        env.update((k, native(v)) for k, v in started.variables.items() if k in RECORDED_VARIABLES)
        folders = [*os.get_exec_path(env), os.path.dirname(sys.executable)]
        end = self._step.finished
        for measured in reversed(end.environments) if end and self._own else ():
            # The interpreter that ran, though its venv is no longer active.
            if measured.version and os.path.exists(place := self._project.place(measured.program)):
                folders.insert(0, os.path.dirname(place))
        env["PATH"] = os.pathsep.join(folders)
        if not started.uses:
            return env
        from .environments.activation import rebuild

        return rebuild(evidence, started.uses, environments, env)

    def _argv(self, env: dict[str, str]) -> list[str]:
        def unmask(match: re.Match[str]) -> str:
            # Someone else's step must not be able to ask for our secrets by name.
            known = self._own and is_secret_name(match[1])
            return env.get(match[1], match[0]) if known else match[0]

        started = self._step.started
        program, *rest = (re.sub(r"\$\{(\w+)\}", unmask, native(word)) for word in started.argv)
        if root := self._recorded_root():
            here = self._project.root
            program, *rest = (_naming(root).sub(lambda _: here, word) for word in (program, *rest))
        staged = os.path.join(self._folder, native(started.cwd), program)
        at_home = os.path.join(self._project.place(started.cwd), program)
        if os.sep in program and not os.path.exists(staged) and not os.path.exists(at_home):
            program = os.path.basename(program)  # The sender's own path to it, such as a venv.
        return [program, *rest]

    def _recorded_root(self) -> str | None:
        """Where the project lay, if the command spells out the full path of one of its files."""
        step, line = self._step, native(" ".join(self._step.started.argv))
        paths = [a.path for a in (*step.inputs, *step.outputs)] if "/" in line else []
        outside = [path for path in paths if is_outside(path)]
        # In `cp /elsewhere/a a`, the full path is another file.
        paths = sorted(set(paths) - set(line.split()), key=len, reverse=True)
        for word in re.findall(r"(?<![\w./-])/[^\s:;'\"<>|&]+", line):
            is_system = word.startswith(("/usr/", "/bin/", "/etc/", "/dev/"))
            if not is_system and not any(word.endswith(path.removeprefix("~")) for path in outside):
                for path in paths:
                    if word.endswith(tail := "/" + native(path)) and word != tail:
                        return word.removesuffix(tail)
        return None

    def _installations(self) -> Iterator[str]:
        """The environments inside the project, which are not among a step's inputs."""
        for entry in os.scandir(self._project.root):
            marks = (os.path.join(entry.path, mark) for mark in ("pyvenv.cfg", "conda-meta"))
            if entry.name in ("renv", "node_modules") or any(map(os.path.exists, marks)):
                yield entry.path

    def _cover(self, cwd: str) -> list[str] | None:
        """A command prefix that mounts the folder over the project, and restricts nothing."""
        if (program := shutil.which("bwrap")) is None:
            return None
        prefix = [program, "--dev-bind", "/", "/", "--bind", self._folder, self._project.root]
        for path in self._installations():
            prefix += ["--ro-bind", os.path.realpath(path), path]
        prefix += ["--die-with-parent", "--chdir", cwd, "--"]
        trial = subprocess.run([*prefix, "/bin/sh", "-c", ":"], capture_output=True, check=False)
        return None if trial.returncode else prefix

    def _rewritten(self, argv: list[str]) -> list[str]:
        """Without bubblewrap, nothing that names the real project may run as it is."""
        root, needle = self._project.root, os.fsencode(self._project.root)
        for holder, _, names in os.walk(self._folder):
            for place in (os.path.join(holder, name) for name in names):
                with suppress(OSError), open(place, "rb") as file:
                    if needle in file.read(_LONGEST_SCRIPT):
                        raise Refusal(
                            "names-project",
                            f"{os.path.relpath(place, self._folder)} names {root}, and could "
                            "overwrite your files there. Install bubblewrap to run it safely.",
                        )
        program = os.path.join(self._project.place(self._step.started.cwd), argv[0])
        installed = any(is_within(os.path.normpath(program), p) for p in self._installations())
        moved = [_naming(root).sub(lambda _: self._folder, word) for word in argv]
        return [program, *moved[1:]] if installed else moved
