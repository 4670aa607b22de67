"""What a recipient should know of a bundle, though it fails no check."""

from collections.abc import Iterator, Sequence

from .bundle import Bundle
from .claims.coverage import Basis
from .claims.exports import Subject
from .claims.lineage import Trail, step_of
from .claims.steps import StepWrote
from .digests import is_folder
from .events import family_of
from .evidence import Evidence


def bundle_notes(bundle: Bundle) -> Iterator[str]:
    yield from (f"Ignored {name}, which a file manager left." for name in bundle.litter)
    for path in bundle.export.allowed_secrets:
        yield f"The sender shipped {path} despite a credential in it."
    for subject in bundle.subjects:
        if subject.inferred:
            yield f"{subject.name} was recorded under another name."
        if subject.artifact and is_folder(digest := subject.artifact.digest):
            bodies = (found[1].body for ref in subject.events if (found := bundle.find(ref)))
            outputs = (o for body in bodies if isinstance(body, StepWrote) for o in body.outputs)
            if all(output.digest != digest for output in outputs):
                yield (
                    f"No step recorded {subject.name} as a whole. Each file in it is on record, "
                    "but which files and links it holds is the exporter's word."
                )
    if (whole := bundle.export.whole) is not None:
        later = bundle.export_event.seq - whole
        yield f"It holds the first {whole} events of its ledger" + (
            f", and NOT the {later} that came after them, before the export."
            if later
            else ", which were all that there were."
        )


def mismatches(evidence: Evidence, subjects: Sequence[Subject]) -> Iterator[str]:
    """Steps that go along as subjects, as tests do, but ran on another build."""
    named = (evidence.find(ref) for each in subjects if not each.artifact for ref in each.events)
    steps = [step for found in named if found and (step := step_of(found[0], evidence))]
    if steps and (results := [each.artifact for each in subjects if each.artifact]):
        basis = Basis(evidence, (ref for each in subjects if each.artifact for ref in each.events))
        for step in steps:
            if not basis.holds(step) and (paths := basis.compare(step, results)[1]):
                yield (
                    f"NOTE: {step.stream.label} ran on something other than these results. It saw "
                    f"another version of {', '.join(paths[:5])}."
                )


def trail_notes(bundle: Bundle, trail: Trail) -> Iterator[str]:
    for stream in trail.streams:
        if witness := getattr(stream.events[-1].body, "reported_by", None):
            yield f"The result of {stream.label} is as {witness} stated it."
        if notes := getattr(family_of(stream.events[0].type), "notes", None):
            yield from notes(stream)
    for step in trail.steps:
        label, end = step.stream.label, step.finished
        if step.started.kind == "manual":
            yield f"The work of {label} was done by hand."
        if end and end.status == "succeeded" and end.exit_code:
            yield f"The signer counts exit code {end.exit_code} of {label} as success."
        if doubtful := [output.path for output in step.outputs if output.uncertain]:
            yield f"Something besides {label} may have written {', '.join(doubtful[:10])}."
    behind = {stream.key for stream in trail.streams}
    others = (step_of(stream, bundle) for stream in bundle.streams() if stream.key not in behind)
    if failed := [step.stream.label for step in others if step and step.status != "succeeded"]:
        some = ", ".join(failed[:5])
        yield f"Steps that did not pass, and are not behind the subjects ({len(failed)}): {some}."
