"""The hosts that a user has registered. They are the user's own, so no clone can name one."""

import os
import re
from typing import Literal

import msgspec

from ...ledger.files import locked, write_file
from ...ledger.keys import config_path, make_config_folder
from ...verify import values
from ...verify.errors import BadInput, Refusal
from ...verify.events import Data
from ...verify.userfiles import read_text

LOCAL = "local"
_RESOURCES = r"(?:mem|cpus|gpus|ntasks)(?:-.*)?|partition|nodes|gres|constraint|time"


class Host(Data):
    scheduler: Literal["shell", "slurm"] = "shell"
    ssh: str | None = None
    """A destination as `ssh` takes it. Without one, the host is this machine."""
    ssh_options: list[str] = []
    folder: str = "stepseal-jobs"
    """Where jobs' folders go: absolute, or below the home folder on the host."""
    sbatch: list[str] = []
    """Long options of `sbatch`, as NAME=VALUE."""


def check_sbatch(options: list[str]) -> None:
    """Each becomes a line of a script, and some would hide the job from us or run it twice."""
    ours = ("array", "chdir", "job-name", "requeue", "wait", "wrap", "clusters")
    for option in options:
        if not re.fullmatch(r"[a-z][a-z-]*=[\w@%+=:,./-]+", option, re.ASCII):
            message = f"{option!r} is not an sbatch option. Write it as NAME=VALUE: partition=gpu"
            raise BadInput("bad-option", message)
        if any(name.startswith(option.partition("=")[0]) for name in ours):
            raise BadInput("bad-option", f"a job cannot be followed with {option}. Leave it out.")


def resources_of(options: list[str]) -> dict[str, str]:
    """What goes on record. Other options hold accounts, addresses and variables."""
    pairs = (option.split("=", 1) for option in options)
    return {name: value for name, value in pairs if re.fullmatch(_RESOURCES, name)}


def _check(name: str, host: Host) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name):
        raise BadInput("bad-host", f"{name!r} is no name for a host. Use letters, digits and . _ -")
    if host.ssh is not None and not re.fullmatch(r"\w[\w@.:%/\[\]-]*", host.ssh):
        raise BadInput("bad-host", f"{host.ssh!r} is not an SSH destination, such as me@login")
    for option in host.ssh_options:
        if not (re.fullmatch(r"[A-Za-z]+=.+", option) and option.isprintable()):
            raise BadInput("bad-host", f"write the SSH option {option!r} as NAME=VALUE: Port=2222")
    if host.ssh_options and not host.ssh:
        raise BadInput("bad-host", "SSH options need a destination. Add --ssh USER@HOST.")
    if host.sbatch and host.scheduler != "slurm":
        raise BadInput("bad-host", "sbatch options are for Slurm. Add --slurm.")
    below = host.folder.removeprefix("~/")
    if not (below and below.isprintable()) or below[0] == "~" or "$" in below:
        message = f"{host.folder!r} is no folder for jobs. Give its full path, with no variable,"
        raise BadInput("bad-host", f"{message} or a name below the home folder.")
    check_sbatch(host.sbatch)


def registered() -> dict[str, Host]:
    path = config_path("hosts.json")
    if not os.path.exists(path):
        return {}
    text = read_text(path)
    try:
        hosts = values.decode(text.encode(), dict[str, Host])
        for name, host in hosts.items():
            _check(name, host)
        if LOCAL in hosts:
            raise BadInput("bad-host", f"{LOCAL} is built in. Give that host another name.")
    except BadInput as error:
        raise BadInput("bad-file", f"{path}: {error}") from None
    return hosts


def find_host(name: str) -> Host:
    if name == LOCAL:
        return Host()
    if name not in (hosts := registered()):
        message = f"{name} is not a registered host (there are: {', '.join([LOCAL, *hosts])})."
        raise Refusal("unknown-host", f"{message} Add it with: stepseal job host add")
    return hosts[name]


def add_host(name: str, host: Host) -> None:
    _check(name, host)
    make_config_folder()
    with locked(config_path("lock")):
        hosts = registered()
        if name == LOCAL or hosts.get(name, host) != host:
            message = f"there is a host called {name}. Remove it first, or choose another name."
            raise Refusal("host-exists", message)
        _save(hosts | {name: host})


def remove_host(name: str) -> None:
    if name == LOCAL:
        raise Refusal("host-built-in", f"{LOCAL} is built in")
    find_host(name)
    with locked(config_path("lock")):
        _save({other: host for other, host in registered().items() if other != name})


def _save(hosts: dict[str, Host]) -> None:
    write_file(config_path("hosts.json"), msgspec.json.format(values.encode(hosts)) + b"\n", 0o600)
