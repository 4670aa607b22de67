"""A private Docker engine with a busybox image, and repositories that hold policies."""

import hashlib
import io
import json
import os
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

ARCH = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), "arm64")
NO_IMAGE = "sha256:" + "0" * 64
LIMITS = {"cpus": 1, "memory_mib": 64, "timeout_sec": 120, "log_bytes": 4096}


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


class Engine:
    def __init__(self, folder):
        self.variables = {
            "DOCKER_HOST": f"unix://{folder}/d.sock",
            "DOCKER_CONFIG": f"{folder}/client",
            "DOCKER_CONTEXT": "",
        }

    def docker(self, *arguments, **options):
        env = os.environ | self.variables
        return subprocess.run(["docker", *arguments], env=env, capture_output=True, **options)

    def build(self, *changes, applets=True, without=""):
        busybox = shutil.which("busybox")
        names = subprocess.check_output([busybox, "--list"], text=True).split() if applets else []
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", dereference=True) as tar:
            tar.add(busybox, "bin/busybox")
            if without:  # Busybox's shell would still find the applet.
                names.remove("sh")
                tar.add(shell := shutil.which("dash"), "bin/sh")
                for library in re.findall(r"/\S+", subprocess.getoutput(f"ldd {shell}")):
                    tar.add(library)
            for name in set(names) - {"busybox", without}:
                link = tarfile.TarInfo(f"bin/{name}")
                link.type, link.linkname = tarfile.SYMTYPE, "busybox"
                tar.addfile(link)
            # Open to everyone, so that only the read-only root stands in a writer's way.
            folder = tarfile.TarInfo("open")
            folder.type, folder.mode = tarfile.DIRTYPE, 0o777
            tar.addfile(folder)
        options = [f"--change={change}" for change in changes]
        done = self.docker("import", *options, "-", input=packed.getvalue(), check=True)
        return done.stdout.decode().strip()

    def containers(self):
        return self.docker("ps", "--all", "--quiet", check=True).stdout.decode().split()

    def is_running(self, word):
        tops = (self.docker("top", container).stdout for container in self.containers())
        return any(word.encode() in top for top in tops)


def _skip(reason):
    import pytest

    pytest.skip(reason)


@contextmanager
def private_engine(give_up=_skip):
    """On a socket of its own. It changes nothing of the host's network."""
    if os.geteuid() or not all(map(shutil.which, ["dockerd", "docker", "busybox"])):
        give_up("a private Docker engine needs root, dockerd and a static busybox")
    folder = Path(tempfile.mkdtemp(prefix="ss-d", dir="/tmp"))
    version = subprocess.check_output(["dockerd", "--version"], text=True)
    settings = {"deprecated-key-path": f"{folder}/key.json"} if " 20." in version else {}
    (folder / "d.json").write_text(json.dumps(settings))
    engine = Engine(folder)
    with open(folder / "log", "wb") as log:
        daemon = subprocess.Popen(
            ["dockerd", f"--config-file={folder}/d.json", "-H", engine.variables["DOCKER_HOST"],
             f"--data-root={folder}/data", f"--exec-root={folder}/exec", f"--pidfile={folder}/pid",
             "--iptables=false", "--ip6tables=false", "--bridge=none", "--ip-forward=false",
             "--ip-masq=false"],
            stdout=log, stderr=log, start_new_session=True,
        )  # fmt: skip
    try:
        wait_for(lambda: daemon.poll() is not None or engine.docker("ps").returncode == 0, 120)
        if daemon.poll() is not None:
            give_up(f"the engine cannot start: {(folder / 'log').read_text()[-500:]}")
        engine.image = engine.build()
        trial = engine.docker("run", "--rm", "--network=none", engine.image, "true")
        if trial.returncode:
            give_up(f"the engine cannot start a container: {trial.stderr.decode()}")
        yield engine
    finally:
        daemon.terminate()
        daemon.wait(120)
        shutil.rmtree(folder, ignore_errors=True)


def step(name, script, **more):
    return {"id": name, "argv": ["sh", "-c", script], **more}


def policy(steps, image=NO_IMAGE, mode="actions", name="Unit tests", **limits):
    return {
        "version": 1, "name": name, "repository": "lab/pipeline", "mode": mode, "image": image,
        "platform": "linux", "arch": ARCH, "steps" if mode == "actions" else "checks": steps,
        "limits": LIMITS | limits,
    }  # fmt: skip


def toml(fields):
    def spell(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{json.dumps(k)} = {spell(v)}" for k, v in value.items()) + "}"
        return f"[{', '.join(map(spell, value))}]" if isinstance(value, list) else json.dumps(value)

    return "".join(f"{key} = {spell(value)}\n" for key, value in fields.items())


class Repo:
    """A git repository in a person's folder."""

    def __init__(self, person):
        self.person, self.path = person, person.folder
        person.sh("git init -q")

    def commit(self, files=None):
        for path, content in (files or {}).items():
            self.person.write(path, content)
        script = "git add -A; git commit -q --allow-empty -m change; git rev-parse HEAD"
        return self.person.sh(script).stdout.strip()

    def approve(self, fields, path=None):
        """Commit a policy, given as fields or as bytes. That commit becomes the trusted base."""
        data = fields if isinstance(fields, bytes) else toml(fields).encode()
        mode = "actions" if isinstance(fields, bytes) else fields["mode"]
        self.base = self.commit({path or f".approved/{mode}.toml": data})
        self.sha256 = hashlib.sha256(data).hexdigest()
        return self

    def arguments(self, head=None):
        commits = f"--trusted-base {self.base} --head {head or self.base}"
        return f"{self.path} {commits} --policy-sha256 {self.sha256}"
