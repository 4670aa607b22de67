"""A job's logs are read by a later process, which must mask what the submitter knew as secret."""

import os
from collections.abc import Sequence
from contextlib import suppress

from ...ledger.files import write_file
from ...ledger.keys import config_path
from ...ledger.project import Project
from ...ledger.secrets import Redactor, is_secret_name
from ...verify import values


def _path(job_id: str) -> str:
    return config_path(f"job-{job_id}")


def remember(job_id: str, argv: Sequence[str], variables: dict[str, str]) -> None:
    """Kept beside the private key, and only until the job is final."""
    secret = {name: value for name, value in variables.items() if is_secret_name(name)}
    if secret or Redactor({}).command(argv) != list(argv):
        os.makedirs(config_path(), 0o700, exist_ok=True)
        write_file(_path(job_id), values.encode(values.tag([argv, secret])), 0o600)


def redactor_for(project: Project, job_id: str) -> Redactor:
    redactor = Redactor()
    with suppress(FileNotFoundError), open(_path(job_id), "rb") as file:
        argv, secret = values.untag(values.parse(file.read()))
        redactor = Redactor({**os.environ, **secret})
        redactor.command(argv)
    redactor.learn_folder(project.root)
    return redactor


def drop(job_id: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(_path(job_id))
