"""Recording sources, and work that was done by hand."""

from collections.abc import Iterable

from ..ledger.files import PathLike
from ..ledger.liveness import close_dead_steps
from ..ledger.producers import latest_record, origin_of
from ..ledger.project import Project
from ..verify.claims.lineage import step_of
from ..verify.claims.steps import Input, Output, Step, StepFinished, StepStarted, describe_end
from ..verify.digests import is_folder
from ..verify.errors import BadInput
from ..verify.events import Artifact
from . import context
from .recording import Recording, read_events, step_from, wrote_events


def add(
    project: Project,
    paths: Iterable[PathLike],
    inputs: Iterable[PathLike] = (),
    *,
    name: str | None = None,
    keep: bool | None = None,
) -> Step:
    """Record `paths` as sources or, with `inputs`, as made by hand from those."""
    close_dead_steps(project)
    recording = Recording(project, keep=keep)
    git = context.ask_git(project.root)
    try:
        made = _capture(recording, [project.name(path) for path in paths])
    finally:
        state = git()
    used = dict.fromkeys(project.name(path) for path in inputs)
    earlier = {a.path: old for a in made if (old := _edited_from(recording, a, a.path in used))}
    others = _capture(recording, [path for path in used if path not in earlier])
    read = [recording.as_input(artifact, "declared") for artifact in others]
    read += earlier.values()
    # A source is only found, so adding a result never cuts it off from the step that made it.
    outputs = [
        Output.of(a, "declared", None if used or a.path in earlier else a.digest) for a in made
    ]
    for output in (output for output in outputs if output.untouched):
        _tell_of_failure(project, output)
    kind = "manual" if read else "source"
    label = recording.redactor.text(name or made[0].path + (", ..." if made[1:] else ""))
    started = StepStarted(label, kind, git=state, platform=context.platform())
    finished = StepFinished("succeeded", "declared")
    with project.ledger.writing():
        recording.scanner.remember()
        recording.append([started, *read_events(read), *wrote_events(outputs), finished])
    recording.scanner.tell_unkept()
    return step_from(recording.events)


def _tell_of_failure(project: Project, artifact: Artifact) -> None:
    ledger = project.ledger
    if not is_folder(artifact.digest):
        for found in filter(None, map(ledger.find, origin_of(ledger, artifact).producers)):
            if (step := step_of(found[0], ledger)) and step.status != "succeeded":
                project.tell(
                    f"{artifact.path} stays with {step.stream.label}, which made it, and "
                    f"{describe_end(step)}. What rests on it will not verify."
                )


def _capture(recording: Recording, names: list[str]) -> list[Artifact]:
    scanner = recording.scanner
    try:
        looks = {name: scanner.look(name) for name in names}
        return scanner.each(lambda name: scanner.capture(name, looks[name]), looks)
    except OSError as error:
        name = recording.project.name_exactly(error.filename or names[0])
        raise BadInput("bad-input", f"cannot read {name}: {error.strerror}") from None


def _edited_from(recording: Recording, artifact: Artifact, declared: bool) -> Input | None:
    """The recorded version that this one replaces, if it is an edit of a step's result."""
    ledger = recording.project.ledger
    old = latest_record(ledger, artifact.path)
    if old is None or old.digest == artifact.digest:
        return None
    if declared:
        return recording.as_input(old, "declared")
    if is_folder(artifact.digest) or not origin_of(ledger, artifact).unrecorded:
        return None
    item = recording.as_input(old, "inferred")
    for found in filter(None, map(ledger.find, item.producers)):
        step = step_of(found[0], ledger)
        if step and step.started.kind != "source" and step.status == "succeeded":
            return item
    return None
