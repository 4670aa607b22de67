"""One job's container.

Its first process is a keeper, under another user than the steps. The keeper ends, and the engine
removes the container, when our pipe to it closes or time is up, so not even SIGKILL leaves one.
It also reads the kernel's counters for us: an exit status cannot tell a cap from `exit 137`.
"""

import os
import posixpath
import re
import select
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Self, cast

from ...verify.claims.policies.plans import Plan, PlannedStep
from ...verify.claims.policies.runs import Cap, Stop
from ...verify.errors import Refusal, StepsealError
from ..process import child_environment
from .engine import docker

LABEL = "stepseal.run"
STORAGE, WORK = "/tmp", "work"
SETUP_SECONDS = 120
_JOB_USER, _KEEPER_USER = "65534:65534", "65533:65533"
_SHELLS = (["sh"], ["busybox", "sh"])
_NEEDS = "It needs sh, tar, sleep and df, or busybox."
_PROXIES = [f"{scheme}_proxy" for scheme in ("http", "https", "ftp", "all", "no")]

# The counters are read by builtins, which work when no process can be started.
_KEEPER = """
exec 3<&0
while read -r _; do
  for file in memory.events pids.events memory/memory.oom_control pids/pids.events; do
    [ -r /sys/fs/cgroup/$file ] && while read -r key value; do
      echo "${file##*/}:$key $value"
    done </sys/fs/cgroup/$file
  done
  df -Pk /tmp
  echo end
done <&3 2>/dev/null &
keeper=$!
(sleep "$0"; kill -9 $keeper) >/dev/null 2>&1 &
wait $keeper
"""

ShouldStop = Callable[[], Stop | None]


class Ended(Exception):
    """The job cannot go on."""

    def __init__(self, by: Cap | Stop, detail: str = "") -> None:
        self.by: Cap | Stop = by
        self.detail = detail


class Unfit(Ended):
    """No job of this policy can start on this host, whatever its commit."""

    def __init__(self, detail: str) -> None:
        super().__init__("error", detail)


class Container:
    def __init__(self, plan: Plan, run_id: str, should_stop: ShouldStop) -> None:
        self._plan, self._run_id, self._should_stop = plan, run_id, should_stop
        self._name = f"stepseal-{run_id}"
        self._clients: list[subprocess.Popen[bytes]] = []
        self._deadline = time.monotonic() + SETUP_SECONDS
        self._overdue = Ended("error", f"the job was not set up within {SETUP_SECONDS} s")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Returns once the engine no longer knows the container."""
        if not self._clients:
            return
        keeper, *others = self._clients
        for client in others:
            client.kill()  # Output that nobody reads would hold up the removal.
        with suppress(OSError):
            cast("IO[bytes]", keeper.stdin).close()
        with suppress(subprocess.TimeoutExpired):
            keeper.wait(10)
        keeper.kill()
        for client in self._clients:
            with suppress(OSError), client:
                pass
        for _attempt in range(100):
            left = docker("ps", "--all", "--quiet", "--filter", f"label={LABEL}={self._run_id}")
            if not left.stdout.strip():
                return
            docker("rm", "--force", "--volumes", self._name)
            time.sleep(0.1)
        raise Refusal("engine-stuck", f"the engine will not remove the container {self._name}")

    def _client(self, *arguments: str, stdin: int = subprocess.PIPE) -> "subprocess.Popen[bytes]":
        client = subprocess.Popen(
            ["docker", *arguments], stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            env=child_environment(), start_new_session=True,
        )  # fmt: skip
        self._clients.append(client)
        return client

    def _output(self, client: "subprocess.Popen[bytes]") -> Iterator[bytes]:
        descriptor = cast("IO[bytes]", client.stdout).fileno()
        while True:
            if stop := self._should_stop():
                raise Ended(stop)
            if time.monotonic() > self._deadline:
                raise self._overdue
            if select.select([descriptor], [], [], 0.1)[0]:
                if not (chunk := os.read(descriptor, 1 << 16)):
                    return
                yield chunk

    def _options(self) -> list[str]:
        caps = self._plan.caps
        storage = f"{STORAGE}:size={caps.storage_mib}m,exec,nosuid,nodev,uid=65534,gid=65534"
        return [
            "--rm", "--interactive", "--name", self._name, "--label", f"{LABEL}={self._run_id}",
            "--pull=never", "--network=none", "--ipc=none", "--read-only", "--cap-drop=ALL",
            "--security-opt=no-new-privileges", "--log-driver=none", "--no-healthcheck",
            "--init=false", "--ulimit=core=0", "--hostname=job", "--workdir=/",
            "--cgroupns=private", f"--platform=linux/{self._plan.arch}", f"--user={_KEEPER_USER}",
            f"--tmpfs={storage}",
            f"--memory={caps.memory_mib}m", f"--memory-swap={caps.memory_mib}m",
            f"--cpus={caps.millicpus / 1000}", f"--pids-limit={caps.pids}",
            # The client would pass on the proxies of its configuration, passwords included.
            *(f"--env={name}=" for lower in _PROXIES for name in (lower, lower.upper())),
        ]  # fmt: skip

    def start(self, write_snapshot: Callable[[str, IO[bytes]], None]) -> None:
        """Start the keeper and unpack the snapshot. The time cap runs from then."""
        lifetime = str(SETUP_SECONDS + self._plan.caps.timeout_sec + 5)
        said = ""
        for program, *more in _SHELLS:
            self._client(
                "run", *self._options(), f"--entrypoint={program}", self._plan.image,
                *more, "-c", _KEEPER, lifetime,
            )  # fmt: skip
            if (said := self._ask_keeper()).endswith("end\n"):
                if "pids.events:max" not in said or ":oom_kill " not in said:
                    raise Unfit("the container cannot read its cgroup's counters")
                if not re.search(rf"(?m)% +{STORAGE}$", said):
                    raise Unfit(f"the image's `df` does not work. {_NEEDS}")
                self._unpack([program, *more], write_snapshot)
                self._deadline = time.monotonic() + self._plan.caps.timeout_sec
                self._overdue = Ended("timed_out")
                return
            self.__exit__()
            self._clients.clear()
            if "executable file not found" not in said:
                raise Unfit(f"the container did not start: {said.strip() or _NEEDS}")
        raise Unfit(f"the image has no `sh`. {_NEEDS}")

    def _unpack(self, shell: list[str], write_snapshot: Callable[[str, IO[bytes]], None]) -> None:
        tar = self._client(
            "exec", "--interactive", f"--user={_JOB_USER}", f"--workdir={STORAGE}", self._name,
            *shell, "-c", "tar -xf -",
        )  # fmt: skip
        faults: list[str] = []

        def feed() -> None:
            try:
                with cast("IO[bytes]", tar.stdin) as pipe:
                    write_snapshot(WORK, pipe)
            except (OSError, ValueError, StepsealError) as error:
                faults.append(str(error))

        feeder = threading.Thread(target=feed, daemon=True)
        feeder.start()
        said = b"".join(self._output(tar))[:1000].decode(errors="replace").strip()
        feeder.join()
        if tar.wait() == 127:
            raise Unfit(f"the image has no `tar`. {_NEEDS}")
        # A tar that is cut short between two files unpacks without complaint.
        if tar.returncode or faults:
            reason = said or "".join(faults)
            raise Ended(self._cap_hit() or "error", f"the snapshot did not unpack: {reason}")

    def _ask_keeper(self) -> str:
        keeper, said = self._clients[0], b""
        with suppress(BrokenPipeError):
            os.write(cast("IO[bytes]", keeper.stdin).fileno(), b"\n")
        for chunk in self._output(keeper):
            if (said := said + chunk).endswith(b"end\n"):
                break
        return said.decode(errors="replace")

    def _cap_hit(self) -> Cap | Stop | None:
        said = self._ask_keeper()
        rows = [line.split() for line in said.splitlines()]
        counted = {row[0] for row in rows if len(row) == 2 and row[1] != "0"}
        if counted & {"memory.events:oom_kill", "memory.oom_control:oom_kill"}:
            return "out_of_memory"
        if "pids.events:max" in counted:
            return "too_many_processes"
        if any(row[-1:] == [STORAGE] and row[-3:-2] == ["0"] for row in rows):
            return "storage_full"
        if said.endswith("end\n"):
            return None
        # The keeper is gone. The kernel may have chosen it when memory ran out. The engine
        # hears of that a moment later, and the client rounds `until` down to a second.
        events = docker(
            "events", "--since=0", "--until=-2s", "--filter=event=oom",
            f"--filter=label={LABEL}={self._run_id}",
        )  # fmt: skip
        return "out_of_memory" if events.stdout.strip() else "error"

    def run(
        self, step: PlannedStep, log: Callable[[bytes], None]
    ) -> tuple[int | None, Cap | Stop | None]:
        """The step's exit status, and the cap that it hit or what stopped it."""
        cwd = posixpath.normpath(posixpath.join(STORAGE, WORK, step.cwd))
        env = [f"--env={name}={value}" for name, value in ({"HOME": STORAGE} | step.env).items()]
        client = self._client(
            "exec", f"--user={_JOB_USER}", f"--workdir={cwd}", *env, self._name, *step.argv,
            stdin=subprocess.DEVNULL,
        )  # fmt: skip
        try:
            for chunk in self._output(client):
                log(chunk)
            return client.wait(), self._cap_hit()
        except Ended as ended:
            return client.poll(), ended.by
