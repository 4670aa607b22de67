"""Running a command in bubblewrap, where it sees only what it is given and has no network."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Self

from ..ledger.project import Project
from ..ledger.secrets import RECORDED_VARIABLES
from ..verify.claims.steps import StepFinished
from ..verify.errors import BadInput, Refusal
from ..verify.hashing import digest_chunks, read_chunks
from ..verify.names import holders_of, is_outside, is_within, is_within_any, native
from .boundary import confine
from .recording import Recording

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store")
_SETTINGS = (
    "ld.so.cache",
    "alternatives",
    "R",
    "fonts",
    "localtime",
    "passwd",
    "group",
    "papersize",
)
_INSTALLATION = ("bin", "lib", "lib64", "libexec", "pyvenv.cfg")
_VERSION_MANAGER = ("versions", "version", "shims", "plugins", "pyenv.d")
_PASSED_VARIABLES = (
    *RECORDED_VARIABLES,
    "PATH",
    "TERM",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYENV_VERSION",
)


def installations(env: Mapping[str, str], root: str, program: str | None) -> Iterator[str]:
    """What the programs on PATH need, without the rest of the folders that they live in."""
    folders = [folder for folder in os.get_exec_path(env) if os.path.isabs(folder)]
    # A program that is named by its path brings its environment along, and nothing else.
    if program and os.path.exists(os.path.join(os.path.dirname(program), "..", "pyvenv.cfg")):
        folders.append(os.path.dirname(os.path.normpath(program)))
    for folder in folders:
        prefix = os.path.dirname(folder.rstrip("/"))
        if os.path.isdir(os.path.join(prefix, "conda-meta")):
            yield prefix
        elif os.path.exists(os.path.join(prefix, "pyvenv.cfg")):
            yield from (os.path.join(prefix, part) for part in _INSTALLATION)
            base = os.path.dirname(os.path.realpath(os.path.join(folder, "python")))
            folders += [] if base in folders else [base]
        elif not is_within(folder, root) and prefix != "/" and not is_within(root, folder):
            parts = _INSTALLATION + (_VERSION_MANAGER if folder.endswith("/shims") else ())
            yield folder
            yield from (p for part in parts if not is_within(root, p := os.path.join(prefix, part)))


class Sandbox:
    """`folder` appears, writable, at `root`. Each of `readable` appears read-only in its place."""

    def __init__(
        self,
        folder: str,
        root: str,
        cwd: str,
        readable: Iterable[str],
        env: Mapping[str, str],
        program: str | None = None,
    ) -> None:
        bwrap = shutil.which("bwrap")
        if bwrap is None:
            raise Refusal(
                "no-sandbox", "the sandbox needs bubblewrap (`bwrap`), which is not installed"
            )
        self.env = {name: env[name] for name in _PASSED_VARIABLES if name in env} | {"HOME": "/tmp"}
        options = "--unshare-all --die-with-parent --new-session --cap-drop ALL"
        self._prefix = [bwrap, *f"{options} --proc /proc --dev /dev --tmpfs /tmp".split()]
        for path in (*_SYSTEM, *(f"/etc/{name}" for name in _SETTINGS)):
            self._prefix += ["--ro-bind-try", path, path]
        self._prefix += ["--bind", folder, root]
        for path in dict.fromkeys(installations(env, root, program)):
            if not any(is_within(path, system) for system in _SYSTEM):
                self._prefix += ["--ro-bind-try", path, path]
        for path in readable:
            self._prefix += ["--ro-bind", path, path]
        self._prefix += ["--remount-ro", "/", "--chdir", cwd, "--"]
        trial = subprocess.run(
            self.command(["/bin/sh", "-c", ":"]), env=self.env, stdin=subprocess.DEVNULL,
            capture_output=True, check=False,
        )  # fmt: skip
        if trial.returncode:
            reason = os.fsdecode(trial.stderr).strip()
            raise Refusal("no-sandbox", f"the sandbox cannot start, so nothing was run: {reason}")

    def command(self, argv: Sequence[str]) -> list[str]:
        return [*self._prefix, *argv]


class StepSandbox:
    """A step writes into an empty stand-in for the project, and its outputs are moved home."""

    def __init__(
        self,
        recording: Recording,
        named: Iterable[str],
        cwd: str,
        env: Mapping[str, str],
        program: str | None,
    ) -> None:
        self._project = project = recording.project
        self._outputs = dict.fromkeys(
            p for p, how in recording.outputs.items() if how == "declared"
        )
        if not recording.outputs and not recording.inputs:
            raise BadInput(
                "undeclared", "a sandboxed step sees only what you declare with -i and -o"
            )
        for path in [*self._outputs, project.name_exactly(cwd)]:
            if is_outside(path):
                raise Refusal("outside-workspace", f"{path} escapes the workspace {project.root}")
        for path in self._outputs:
            confine(project.root, native(path))
        self._stage = os.path.join(project.store, "running", recording.id + ".stage")
        try:
            readable = self._prepare([*recording.inputs, *named], project, cwd)
            self.box = Sandbox(self._stage, project.root, cwd, readable, env, program)
        except BaseException:
            self.__exit__()
            raise
        self._before = set(self._staged())

    def _prepare(self, inputs: list[str], project: Project, cwd: str) -> list[str]:
        os.makedirs(self._in_stage(project.name_exactly(cwd)), exist_ok=True)
        for path in self._outputs:
            is_folder = os.path.isdir(project.place(path))
            os.makedirs(self._in_stage(path if is_folder else os.path.dirname(path)), exist_ok=True)
        readable: list[str] = []
        above_outputs = {holder for path in self._outputs for holder in holders_of(path)}
        for path in dict.fromkeys(inputs):
            place = project.place(path)
            if not os.path.exists(place):
                raise BadInput("bad-input", f"cannot read the input {path}: it does not exist")
            if path != "." and not (path in above_outputs or is_within_any(path, self._outputs)):
                readable.append(place)
            elif os.path.isdir(place):
                # It has to be writable, so the step gets a copy.
                private = shutil.ignore_patterns(".git", ".stepseal")
                shutil.copytree(place, self._in_stage(path), True, private, dirs_exist_ok=True)
            else:
                os.makedirs(os.path.dirname(self._in_stage(path)), exist_ok=True)
                shutil.copy2(place, self._in_stage(path))
        return readable

    def _in_stage(self, path: str) -> str:
        return os.path.join(self._stage, native(path))

    def _staged(self) -> Iterator[tuple[str, int]]:
        for folder, folders, files in os.walk(self._stage):
            for name in files + [
                name for name in folders if os.path.islink(os.path.join(folder, name))
            ]:
                path = os.path.join(folder, name)
                yield os.path.relpath(path, self._stage), os.lstat(path).st_ctime_ns

    def _unlock(self) -> None:
        """Files cannot be moved out of a folder that the step made read-only."""
        for holder, folders, _ in os.walk(self._stage):
            for place in (os.path.join(holder, name) for name in folders):
                if not os.path.islink(place):
                    with suppress(OSError):
                        os.chmod(place, 0o700)

    def collect(self, result: StepFinished) -> None:
        """Move what the step wrote to its outputs into the project."""
        project, dropped = self._project, list[str]()
        self._unlock()
        absent = [path for path in self._outputs if not os.path.lexists(self._in_stage(path))]
        if absent and result.status == "succeeded":
            result.status, result.error = "failed", f"it did not write {', '.join(absent)}"
        after = set(self._staged())
        self._remove({name for name, _ in self._before} - {name for name, _ in after}, result)
        for relative, _ in sorted(after - self._before):
            staged = os.path.join(self._stage, relative)
            path = project.name_exactly(os.path.join(project.root, relative))
            if not is_within_any(path, self._outputs):
                dropped += [] if "__pycache__" in path else [path]
                continue
            try:
                target = confine(project.root, relative)
                if os.path.islink(staged):
                    confine(
                        project.root, os.path.join(os.path.dirname(relative), os.readlink(staged))
                    )
                elif not os.path.isfile(staged):
                    continue
                os.makedirs(os.path.dirname(target), exist_ok=True)
                shutil.move(staged, target)
            except (Refusal, OSError) as error:
                result.status, result.error = "failed", f"the output {path} was refused: {error}"
        for output in self._outputs:
            staged = self._in_stage(output)
            for folder, _, _ in () if os.path.islink(staged) else os.walk(staged):
                with suppress(Refusal, OSError):
                    relative = os.path.relpath(folder, self._stage)
                    os.makedirs(confine(project.root, relative), exist_ok=True)
        if dropped:
            project.tell(
                f"Dropped what the step wrote but did not declare: {', '.join(dropped[:10])}"
            )

    def _remove(self, gone: set[str], result: StepFinished) -> None:
        """What the step deleted from a folder that it rewrites goes, if the store has it."""
        project = self._project
        for place in sorted(os.path.join(project.root, relative) for relative in gone):
            path = project.name_exactly(place)
            if any(holder in self._outputs for holder in holders_of(path)[1:]):
                with suppress(FileNotFoundError):
                    digests = [] if os.path.islink(place) else [digest_chunks(read_chunks(place))]
                    if project.ledger.content.missing(digests):
                        result.status = "failed"
                        result.error = f"it deleted {path}, which stays since the store lacks it"
                    else:
                        os.unlink(place)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._unlock()
        shutil.rmtree(self._stage, ignore_errors=True)
