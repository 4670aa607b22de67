"""The package managers. Each locks a spec with hashes, and installs exactly what a lock says."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence

from ...ledger.secrets import Redactor
from ...verify.errors import Refusal, missing_extra
from ..logs import LogBuffer
from ..process import child_environment
from .specs import CONSTRAINTS, Spec

Builder = Callable[[Spec, str], str]
"""Builds a spec at a path that does not exist yet, and returns its lock. Raises `BuildFailed`."""

_SOURCES = (
    r"(?m)^(?:-i|-f|--(?:extra-)?index-url|--find-links|--no-index|--no-binary|--only-binary).*\n"
)
_PIN = r"[A-Za-z0-9][\w.-]*(?:\[[\w,.-]+\])?==[\w.!+-]+(?: +--hash=sha256:[0-9a-f]{64})+"
_PACKAGE_URL = r"(?:https|file)://[^\s#]+\.(?:conda|tar\.bz2)#(?:sha256:)?[0-9a-f]{64}"


class BuildFailed(Refusal):
    """`reason` is in our own words, so it can go in an event. The message adds the log's end."""

    def __init__(self, reason: str, log: bytes = b"") -> None:
        said = " ".join(log.decode(errors="replace").split())[-600:]
        super().__init__("build-failed", f"{reason}: {said}" if said else reason)
        self.reason, self.log = reason, log


def masked(text: bytes) -> bytes:
    """Indexes also take a token as the user's name in an address, and conda takes one after /t/."""
    text = re.sub(rb"(https?://)[^\s/@:$]+@", rb"\1[masked]@", Redactor().mask(text))
    return re.sub(rb"(https?://[^\s/]+/t/)[\w-]+/", rb"\1[masked]/", text)


def _call(argv: Sequence[str], cwd: str, env: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(
        argv, cwd=cwd, env={**child_environment(env), "NO_COLOR": "1"}, stdin=subprocess.DEVNULL,
        capture_output=True, check=False,
    )  # fmt: skip
    if done.returncode:
        log = LogBuffer(Redactor(), masked(done.stdout + done.stderr)).result()[0]
        raise BuildFailed(f"{os.path.basename(argv[0])} exited {done.returncode}", log)
    return done.stdout.decode(errors="replace")


def _beside(prefix: str, name: str, text: str) -> str:
    path = os.path.join(os.path.dirname(prefix), name)
    with open(path, "w", encoding="utf-8", opener=lambda p, f: os.open(p, f, 0o600)) as file:
        file.write(text)
    return path


def _foreign_lines(lock: str, pattern: str, allowed: str) -> str:
    """Someone else's lock may name packages by hash, and nothing more."""
    lines = [line.strip() for line in lock.replace("\\\n", "").split("\n") if line.strip()]
    for line in lines:
        if not re.fullmatch(pattern, line, re.ASCII):
            raise Refusal("unsafe-lock", f"its lock holds more than {allowed}: {line[:120]}")
    return "".join(f"{line}\n" for line in lines)


class Uv:
    def __init__(self) -> None:
        folders = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
        if (program := shutil.which("uv", path=folders)) is None:
            raise missing_extra("env", "building from a requirements file")
        self._uv = program

    def build(self, spec: Spec, prefix: str) -> str:
        self._create(prefix, spec.python or sys.executable, spec.folder)
        wanted, _, limits = spec.text.partition(CONSTRAINTS)
        command = [self._uv, "pip", "compile", "-q", "--python", f"{prefix}/bin/python"]
        command += ["--generate-hashes", "--no-header", "--no-annotate"]
        command += [_beside(prefix, "requirements.in", _anchored(wanted, spec.folder))]
        command += ["-c", _beside(prefix, "constraints.in", limits)] if limits else []
        lock = _call(command, spec.folder)
        self._install_own(prefix, lock, spec, "--compile-bytecode")
        return lock

    def rebuild(self, lock: str, prefix: str, version: str | None, own: Spec | None) -> None:
        if not (series := re.match(r"[0-9]+\.[0-9]+", version or "")):
            raise Refusal("unsafe-lock", "its version of Python is not on record")
        folder = os.path.dirname(prefix)
        if own is None:
            lock = _foreign_lines(lock, _PIN, "versions with their hashes")
        ours = series[0] == "{}.{}".format(*sys.version_info)
        self._create(prefix, sys.executable if ours else series[0], folder)
        if own is None:
            # A source package would run as it builds, and a `.pth` file as Python compiles.
            self._install(prefix, lock, folder, "--only-binary", ":all:", "--no-compile-bytecode")
        else:
            self._install_own(prefix, lock, own)

    def _install_own(self, prefix: str, lock: str, spec: Spec, *options: str) -> None:
        # Locking replaces the spec's own hashes with the index's, so they are held to here.
        if hashed := "".join(line for line in spec.text.splitlines(True) if "--hash" in line):
            without_extras = re.sub(r"(?m)^([\w.-]+) *\[[^\]\n]*\]", r"\1", hashed)
            options += ("-c", _beside(prefix, "hashes.txt", without_extras))
        sources = _anchored("".join(re.findall(_SOURCES, spec.text)), spec.folder)
        self._install(prefix, sources + lock, spec.folder, *options)

    def _create(self, prefix: str, python: str, cwd: str) -> None:
        options = ["-q", "--no-project", "--relocatable", f"--python={python}"]
        _call([self._uv, "venv", *options, prefix], cwd)

    def _install(self, prefix: str, lock: str, cwd: str, *options: str) -> None:
        # Copies, since a hard link would let an edit reach the cache and other generations.
        command = [self._uv, "pip", "sync", "-q", "--require-hashes", "--link-mode=copy", *options]
        command += ["--allow-empty-requirements", "--python", f"{prefix}/bin/python"]
        _call([*command, _beside(prefix, "requirements.txt", lock)], cwd)


def _anchored(text: str, folder: str) -> str:
    """The copy of a spec lies elsewhere, so a folder of wheels is named in full."""
    from pathlib import Path

    def in_full(match: re.Match[str]) -> str:
        if "://" in match[1] or "${" in match[1]:
            return match[0]
        return "--find-links " + Path(folder, match[1].strip("\"'")).as_uri()

    return re.sub(r"(?m)^(?:-f|--find-links)[ =]*(.+)$", in_full, text)


class Micromamba:
    def __init__(self) -> None:
        if (program := os.environ.get("MAMBA_EXE") or shutil.which("micromamba")) is None:
            message = "an environment file needs `micromamba`, which is not on PATH. Install it."
            raise Refusal("no-micromamba", message)
        self._program = program

    def _create(self, prefix: str, file: str) -> list[str]:
        return [self._program, "create", "-y", "-q", "--always-copy", "-p", prefix, "-f", file]

    def build(self, spec: Spec, prefix: str) -> str:
        _call(self._create(prefix, _beside(prefix, "environment.yml", spec.text)), spec.folder)
        listed = _call([self._program, "list", "-p", prefix, "--explicit", "--sha256"], spec.folder)
        urls = [line.strip() for line in listed.splitlines() if "://" in line]
        for url in urls:
            if not re.search(r"#(?:sha256:)?[0-9a-f]{64}\Z", url):
                package = url.rpartition("/")[2]
                raise BuildFailed(f"{package} cannot be locked: its channel gives no SHA-256")
        return "".join(f"{line}\n" for line in ["@EXPLICIT", *urls])

    def rebuild(self, lock: str, prefix: str, version: str | None, own: Spec | None) -> None:
        folder = os.path.dirname(prefix)
        if own is not None:
            _call(self._create(prefix, _beside(prefix, "explicit.txt", lock)), folder)
            return
        from ..sandbox import Sandbox

        urls = _foreign_lines(lock.removeprefix("@EXPLICIT"), _PACKAGE_URL, "package addresses")
        command = self._create(prefix, _beside(prefix, "explicit.txt", f"@EXPLICIT\n{urls}"))
        command += ["--root-prefix", os.path.join(folder, "root")]
        # A cache of its own, so that their packages never stand in for ours of the same name.
        cache = f"CONDA_PKGS_DIRS={folder}/root/pkgs"
        _call(["env", cache, *command, "--download-only"], folder)
        shutil.rmtree(prefix, ignore_errors=True)
        # Linking runs the packages' scripts, so it happens in the sandbox.
        box = Sandbox(folder, folder, folder, [self._program], child_environment())
        _call(box.command(["env", cache, *command, "--offline"]), folder, box.env)
        # The step's sandbox is shown this folder, so a script must not have made it lead elsewhere.
        marker = os.path.join(os.path.realpath(folder), os.path.basename(prefix), "conda-meta")
        if os.path.realpath(marker) != marker or not os.path.isdir(marker):
            raise Refusal("unsafe-lock", "one of its packages replaced the environment's folder")


def manager_called(name: str) -> Uv | Micromamba:
    if name not in ("uv", "micromamba"):
        raise Refusal("unknown-manager", f"this release cannot build with {name}")
    return Uv() if name == "uv" else Micromamba()
