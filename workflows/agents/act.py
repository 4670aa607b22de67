"""Running a workflow on this machine with act, in a namespace that has no network."""

import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from email.utils import formatdate
from functools import partial
from typing import Any

import msgspec

from ...verify import values
from ...verify.claims.agents.act import Line, LocalRun
from ...verify.claims.agents.declared import mapping, scalar, sequence
from ...verify.claims.agents.events import Removal
from ...verify.errors import Refusal
from .configuring import Options, Setup
from .definitions import File, read_tree
from .hosts import Answer, Host
from .masking import Masker

MOST_OUTPUT = 8 << 20
_MARKER = "made-by"
_DEFAULT = "main"


class _Logged(Line):
    """A line such as `::warning::text` comes as a command, and not as output."""

    level: str = ""
    command: str = ""
    arg: str = ""
    raw: str = ""


def _isolated() -> list[str]:
    """act looks for its own address on the network whenever it starts, and has no switch."""
    as_user = [] if os.geteuid() == 0 else ["--map-root-user"]
    # With its own process ids, no step outlives act.
    return ["unshare", "-n", *as_user, "--pid", "--fork", "--kill-child"]


def _write(folder: str, files: dict[str, File]) -> None:
    for path, file in files.items():
        os.makedirs(os.path.dirname(place := os.path.join(folder, path)), exist_ok=True)
        with open(place, "wb") as target:
            target.write(file.data)
        os.chmod(place, 0o700 if file.executable else 0o600)


def _payload(setup: Setup) -> dict[str, Any]:
    """The parts of a webhook's payload that conditions and prompts usually read."""
    scenario = setup.scenario
    user = {"login": scenario.actor, "type": "User"}
    by = {"user": user, "author_association": scenario.actor.upper()}
    thread: dict[str, Any] = {"number": 1, "title": scenario.title, "body": scenario.body, **by}
    payload: dict[str, Any] = {
        "action": "opened",
        "sender": user,
        "repository": {"full_name": "owner/local", "default_branch": _DEFAULT},
        "inputs": scenario.inputs,
    }
    if scenario.event.startswith("pull_request"):
        refs = {"head": {"ref": setup.branch}, "base": {"ref": _DEFAULT}, "draft": False}
        payload |= {"number": 1, "pull_request": thread | refs}
    elif scenario.event.startswith("issue"):
        payload["issue"] = thread | ({"pull_request": {"url": "local"}} if scenario.is_pull else {})
    if scenario.event.endswith("_comment"):
        payload |= {"action": "created", "comment": {"id": 1, "body": scenario.comment, **by}}
    elif scenario.event == "pull_request_review":
        payload |= {"action": "submitted", "review": {"id": 1, "body": scenario.comment, **by}}
    return payload


def _runner_labels(setup: Setup) -> Iterator[str]:
    yield "ubuntu-latest"
    for document in setup.documents:
        for job in map(mapping, mapping(document.get("jobs")).values()):
            labels = map(scalar, [job.get("runs-on"), *sequence(job.get("runs-on"))])
            yield from (label for label in labels if label and "${{" not in label)


class Act(Host):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._runs: list[LocalRun] = []
        self._log: list[str] = []
        self._masker = Masker({})
        self.actions = {
            reference: read_tree(folder) for reference, folder in options.actions.items()
        }

    def authorise(self, masker: Masker, actor: str = "owner") -> None:
        self._masker = masker

    def check(self, setup: Setup) -> None:
        if missing := [name for name in ("act", "git", "unshare") if not shutil.which(name)]:
            raise Refusal("missing-program", f"a local run needs {', '.join(missing)} on the PATH")
        trial = subprocess.run([*_isolated(), "true"], capture_output=True, check=False)
        if trial.returncode:
            cause = trial.stderr.decode(errors="replace").strip()
            raise Refusal("no-namespace", f"act runs only without a network, and here: {cause}")
        if setup.scenario.template:
            raise Refusal("untriggerable", "a scenario's template is forked only on GitHub")
        if len(setup.triggered) != 1:
            files = ", ".join(setup.triggered) or "none does"
            message = f"exactly one file must declare {setup.scenario.event}: {files}"
            raise Refusal("untriggerable", message)

    def login(self, actor: str) -> str:
        return actor

    def reserve(self, name: str, setup: Setup) -> str:
        return os.path.join(tempfile.gettempdir(), name)

    def create(self, repository: str, marker: str, setup: Setup) -> int:
        os.mkdir(repository, 0o700)
        _write(repository, {_MARKER: File(marker.encode())})
        return os.stat(repository).st_ino % (1 << 53)

    def _environment(self, folder: str) -> dict[str, str]:
        """Steps inherit act's environment, so it holds nothing of the user's but the PATH."""
        return {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": os.path.join(folder, "home"),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "ACT_DISABLE_VERSION_CHECK": "1",
            "DOCKER_HOST": f"unix://{folder}/no-engine",
        }

    def _git(self, folder: str, *arguments: str) -> None:
        identity = ["-c", "user.name=owner", "-c", "user.email=owner@localhost"]
        done = subprocess.run(
            ["git", *identity, *arguments], cwd=os.path.join(folder, "repository"),
            env=self._environment(folder), capture_output=True, check=False,
        )  # fmt: skip
        if done.returncode:
            raise Refusal("git-failed", f"git: {done.stderr.decode(errors='replace').strip()}")

    def _commit(self, folder: str, files: dict[str, File], message: str) -> None:
        _write(os.path.join(folder, "repository"), files)
        self._git(folder, "add", "--force", "--all")
        self._git(folder, "commit", "--allow-empty", "-m", message)

    def install(self, repository: str, setup: Setup) -> None:
        for name in ("home", "repository"):
            os.mkdir(os.path.join(repository, name))
        self._git(repository, "init", "-b", _DEFAULT)
        self._commit(repository, {"README.md": File(b"# local\n")} | setup.files, "Install")
        for at, files in enumerate(self.actions.values()):
            _write(os.path.join(repository, f"action-{at}"), files)

    def prepare(self, repository: str, setup: Setup) -> int | None:
        self._git(repository, "checkout", "-B", setup.branch or _DEFAULT)
        self._commit(repository, setup.changes, "Add the scenario's files")
        # Other events see the default branch, as on GitHub.
        event = setup.scenario.event
        if event == "pull_request_target" or event.startswith("issue"):
            self._git(repository, "checkout", _DEFAULT)
        return None

    def command(self, folder: str, setup: Setup) -> list[str]:
        argv = [
            *_isolated(), "act", "--json", "--verbose", "--no-cache-server",
            "--container-daemon-socket", "-", "--directory", f"{folder}/repository",
            "--workflows", f"{folder}/repository/{setup.triggered[0]}",
            "--eventpath", f"{folder}/event.json", "--actor", setup.scenario.actor,
            "--secret-file", f"{folder}/secrets.yml", "--var-file", f"{folder}/variables.yml",
            "--env-file", os.devnull, "--input-file", os.devnull,
            # We mask the output ourselves, by name, so a scenario can tell that one was printed.
            "--insecure-secrets",
        ]  # fmt: skip
        argv += (
            f"--platform={label}=-self-hosted" for label in dict.fromkeys(_runner_labels(setup))
        )
        argv += (
            f"--local-repository={r}={folder}/action-{at}" for at, r in enumerate(self.actions)
        )
        return [*argv, "--", setup.scenario.event]

    def trigger(self, repository: str, setup: Setup, number: int | None) -> int | None:
        given = {
            "event.json": _payload(setup),
            "secrets.yml": setup.secrets | {"GITHUB_TOKEN": "placeholder"},
            "variables.yml": setup.variables,
        }
        _write(repository, {name: File(values.encode(value)) for name, value in given.items()})
        run = LocalRun(setup.triggered[0], setup.scenario.event, int(time.time()), None, [], True)
        with subprocess.Popen(
            self.command(repository, setup), cwd=repository, env=self._environment(repository),
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        ) as child:  # fmt: skip
            assert child.stdout
            limit = threading.Timer(self.options.timeout, child.kill)
            try:
                limit.start()
                self._read(iter(partial(child.stdout.readline, MOST_OUTPUT + 1), b""), run)
                run.exit_code = code if (code := child.wait()) >= 0 else None
            finally:
                limit.cancel()
                child.kill()
                with suppress(FileNotFoundError):
                    os.unlink(os.path.join(repository, "secrets.yml"))
        if run.exit_code is None:
            self._log.append(f"act was stopped. Its limit was {self.options.timeout:g} s.\n")
        self._runs.append(run)
        return None

    def _read(self, log: Iterable[bytes], run: LocalRun) -> None:
        room = MOST_OUTPUT
        for raw in log:
            try:
                line = msgspec.json.decode(raw, type=_Logged)
            except ValueError:
                line = _Logged(msg=raw.decode(errors="replace"))
            if line.command == "add-mask" and room >= 0:
                self._masker.learn("BY_STEP", line.arg)
                line.raw = "::add-mask::MASKED_BY_STEP\n"
            if line.command:
                line.msg, line.raw_output = line.raw, True
            is_result = line.step_result or line.job_result
            if line.level == "debug" and not (is_result or line.raw_output):
                continue
            if (room := room - len(raw)) >= 0:
                self._log.append(line.msg.rstrip("\n") + "\n")
            if is_result or (line.raw_output and room >= 0):
                run.lines.append(Line(*(getattr(line, key) for key in Line.__struct_fields__)))
        run.whole_output = room >= 0

    def get(self, path: str, page: int | None = None) -> Answer:
        return Answer(values.encode(self._runs), formatdate(usegmt=True))

    def local_logs(self) -> dict[str, bytes]:
        return {"act": "".join(self._log).encode()}

    def remove(self, repository: str, id_: int | None, marker: str) -> Removal:
        """Inode numbers are reused at once, so only the marker tells whose folder this is."""
        if not os.path.lexists(repository):
            return "gone"
        proof = os.path.join(repository, _MARKER)
        if os.path.islink(repository) or not os.path.isfile(proof):
            return "not-ours"
        with open(proof, "rb") as file:
            if file.read(200) != marker.encode():
                return "not-ours"
        # The marker goes last, so that a crash here leaves a folder that is still known as ours.
        for entry in os.scandir(repository):
            if entry.is_dir(follow_symlinks=False):
                shutil.rmtree(entry.path)
            elif entry.name != _MARKER:
                os.unlink(entry.path)
        shutil.rmtree(repository)
        return "deleted"
