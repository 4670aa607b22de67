"""The workspace boundary: a path is resolved, links and all, before anything opens it."""

import os

from ..ledger import files
from ..ledger.files import PathLike
from ..ledger.project import Project
from ..verify.claims.steps import StepFinished
from ..verify.errors import Refusal
from ..verify.names import is_control_path, is_within
from .recording import Recording


def confine(workspace: PathLike, path: PathLike) -> str:
    """The real place of `path`, if that is in the workspace and is not git's or the store."""
    root = os.path.realpath(workspace)
    resolved = os.path.realpath(os.path.join(root, path))
    if not is_within(resolved, root) or is_control_path(resolved[len(root) :]):
        raise Refusal("outside-workspace", f"{os.fspath(path)} escapes the workspace")
    return resolved


def write_file(project: Project, path: PathLike, content: bytes) -> str:
    """Write a file in the project as a step, and return its place. A refusal is recorded too."""
    label = f"write {os.fspath(path)}"
    try:
        place = confine(project.root, path)
    except Refusal as refusal:
        recording = Recording(project)
        recording.start(label, "write")
        recording.finish(StepFinished("failed", "declared", error=f"refused: {refusal}"))
        raise
    recording = Recording(project, outputs=[project.name_exactly(place)])
    recording.start(label, "write")
    try:
        os.makedirs(os.path.dirname(place), exist_ok=True)
        files.write_file(place, content)
    except OSError as error:
        recording.finish(StepFinished("failed", "declared", error=str(error.strerror)))
        raise Refusal("unwritable", f"cannot write {os.fspath(path)}: {error.strerror}") from None
    recording.finish(StepFinished("succeeded", "declared"))
    return place
