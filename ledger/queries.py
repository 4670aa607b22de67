"""Questions about steps, of a ledger and of a bundle alike."""

import re
from typing import Any

from ..verify import values
from ..verify.bundle import Bundle
from ..verify.claims.exports import Subject
from ..verify.claims.lineage import step_of
from ..verify.claims.steps import Metric, Step, StepWrote
from ..verify.digests import is_folder
from ..verify.errors import BadInput
from ..verify.events import Stream
from ..verify.evidence import Evidence
from ..verify.keys import fingerprint
from ..verify.names import is_within, recordable
from .ledger import Ledger
from .producers import part_of


def find_stream(evidence: Evidence, text: str) -> Stream:
    """The latest stream with this name (`NAME~1`: the one before), or whose id starts so."""
    name = text = recordable(text)
    back = 0
    if match := re.fullmatch(r"(?s)(.+)~([0-9]{1,9})", text):
        name, back = match[1], int(match[2])
    is_id = re.fullmatch(r"[0-9a-f]{4,32}", text)
    if isinstance(evidence, Ledger):
        named = evidence.select("name = ? ORDER BY time DESC LIMIT 1 OFFSET ?", name, back)
        by_id = evidence.select("id >= ? AND id < ? LIMIT 2", text, text + "g") if is_id else []
    else:
        named = [stream for stream in reversed(evidence.streams()) if stream.name == name][back:]
        by_id = [stream for stream in evidence.streams() if is_id and stream.id.startswith(text)]
    if not named and len(by_id) > 1:
        raise BadInput("ambiguous-step", f"several ids start with {text}. Give more of the id.")
    if not named and not by_id:
        raise BadInput(
            "unknown-step", f"nothing is called {text}. `stepseal log` shows names and ids."
        )
    return (named or by_id)[0]


def find_step(evidence: Evidence, text: str) -> Step:
    stream = find_stream(evidence, text)
    if (step := step_of(stream, evidence)) is None:
        raise BadInput("unknown-step", f"{stream.label} is not a step")
    return step


def recent_steps(evidence: Evidence, limit: int | None = None) -> list[Step]:
    """The last `limit` steps, oldest first."""
    if isinstance(evidence, Ledger):
        streams = evidence.select("kind = 'step' ORDER BY time DESC LIMIT ?", limit or -1)[::-1]
    else:
        streams = evidence.streams("step")[-limit if limit else None :]
    return [step for stream in streams if (step := step_of(stream, evidence))]


def subject_in_bundle(bundle: Bundle, path: str) -> Subject:
    """A subject of the bundle, or else the last version of `path` that one of its steps wrote."""
    path = path.removeprefix("./").rstrip("/")
    for subject in reversed(bundle.subjects):
        if subject.name == path:
            return subject
    for stream in reversed(bundle.streams()):
        for event in stream.events:
            for output in event.body.outputs if isinstance(event.body, StepWrote) else ():
                if is_within(path, output.path) and (part := part_of(bundle, output, path)):
                    return Subject(path, [event.ref], part)
    raise BadInput("no-record", f"no step in the bundle wrote {path}")


def last_metrics(step: Step) -> dict[str, Any]:
    return {metric.name: metric.value for metric in step.stream.all(Metric)}


def describe_step(step: Step) -> dict[str, Any]:
    """A step as `--json` shows it."""
    first, end = step.stream.events[0], step.finished
    return {
        "id": step.stream.id,
        "ledger": step.stream.ledger,
        "name": step.started.name,
        "kind": step.started.kind,
        "argv": step.started.argv,
        "cwd": step.started.cwd,
        "status": step.status,
        "exit_code": end and end.exit_code,
        "signal": end and end.signal,
        "error": end and end.error,
        "started": first.time,
        "finished": step.stream.events[-1].time if step.stream.closed else None,
        "wall_seconds": end and end.wall_seconds,
        "cpu_seconds": end and end.cpu_seconds,
        "peak_memory": end and end.peak_memory,
        "signer": fingerprint(first.signer),
        "git": step.started.git,
        "platform": step.started.platform,
        "variables": step.started.variables,
        "inputs": step.inputs,
        "outputs": step.outputs,
        "inputs_known": end.inputs_known if end else None,
        "inputs_complete": not step.gaps,
        "gaps": step.gaps,
        "changed": end.changed if end else [],
        "missing": end.missing if end else [],
        "environments": end.environments if end else [],
        "logs": end.logs if end else {},
        "metrics": last_metrics(step),
        "reported_by": end and end.reported_by,
    }


def packages(step: Step, evidence: Evidence) -> dict[str, str]:
    """Each program and package of the step's environment, with its version."""
    found: dict[str, str] = {}
    for environment in step.finished.environments if step.finished else ():
        name = environment.kind if environment.kind != "program" else environment.program
        found[name] = environment.version or environment.digest or environment.confidence
        if environment.details and (data := evidence.read(environment.details)):
            listed = values.typed(values.parse(data), dict[str, Any]).get("packages", {})
            found |= {f"{name}:{p}": v for p, v in values.typed(listed, dict[str, str]).items()}
    return found


def file_digests(step: Step, side: str, evidence: Evidence) -> dict[str, str | None]:
    """Each file of the step's `inputs` or `outputs`, folders taken apart."""
    found: dict[str, str | None] = {}
    for artifact in step.inputs if side == "inputs" else step.outputs:
        found |= {path: digest for path, digest, _ in evidence.files(artifact)}
        found |= {} if is_folder(artifact.digest) else {artifact.path: artifact.digest or "unknown"}
    return found
