"""Each step with its files and logs, and the environments that steps ran in."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import structs

from ...verify import values
from ...verify.claims.steps import Environment, Log, Output, Step, describe_end
from ...verify.digests import is_folder
from ...verify.errors import BadInput
from ...verify.events import Artifact, Stream
from ...verify.keys import fingerprint
from ...verify.wording import count, human_size
from ..export.guide import command_line
from .markup import Html, badge, block, code, details, facts, heading, join, note, table
from .presentation import FAULTY, Page, digest_tag, panel, within
from .sections import event_table

_BUDGET = 12 << 20
_OPEN_UP_TO = 4
_MOST_ENVIRONMENTS = 50


def steps(page: Page) -> Html:
    # The more steps there are, the less of each is shown.
    rows = max(8, min(200, 4000 // (len(page.listed) or 1)))
    is_open = len(page.listed) <= _OPEN_UP_TO
    parts = (
        panel(page, step.stream, _tags(page, step), join(*_step(page, step, rows)), is_open=is_open)
        for step in page.listed
    )
    return within(_BUDGET, parts, len(page.steps), "more steps")


def _tags(page: Page, step: Step) -> Html:
    if step.status != "succeeded":
        result = badge(step.status.replace("_", " "), "warn" if step.status == "running" else "bad")
    else:
        result = (
            badge(FAULTY, "bad") if step.stream.key in page.faults else badge(step.status, "good")
        )
    kind = {"source": "source", "manual": "by hand"}.get(step.started.kind)
    gap = badge("inputs incomplete", "warn") if step.gaps else ""
    return join(result, badge(kind) if kind else "", gap)


def _step(page: Page, step: Step, rows: int) -> Iterator[Html]:
    started, end = step.started, step.finished
    edges = page.edges.get(step.stream.key, [])
    if started.argv:
        yield block(command_line(step), 100 * rows)
    yield facts(_facts(page, step))
    joined: dict[str | None, list[Stream]] = {}
    for edge in edges:
        joined.setdefault(edge.path, []).append(edge.producer)
    if None in joined:
        yield facts([("Rests on", page.links(joined[None]))])
    inputs = (
        (
            *_file(i),
            i.known_by,
            page.links(joined.get(i.path) or page.find(i.producers)) or "source",
        )
        for i in step.inputs
    )
    yield table(["Input", "Digest", "Size", "Known", "From"], inputs, rows, len(step.inputs))
    outputs = ((*_file(output), output.known_by, _doubt(output)) for output in step.outputs)
    yield table(["Output", "Digest", "Size", "Known", ""], outputs, rows, len(step.outputs))
    length = 100 * rows * (4 if step.stream.key in page.faults else 1)
    for name, log in list(end.logs.items())[:4] if end else ():
        if log.size:
            yield join(heading(name), _log(page, log, length))
    if started.code and (text := page.start_of(started.code, length + 1)):
        yield join(heading("code"), block(text.decode(errors="replace"), length))
    if others := [event for event in step.stream.events if not event.type.startswith("step.")]:
        yield details(count(len(others), "other event"), event_table(others, rows // 2))


def _doubt(output: Output) -> str:
    if output.uncertain:
        return "something else may have written it"
    if output.untouched and output.untouched == output.digest:
        return "it was there before this step"
    return "not all written by this step" if output.untouched else ""


def _facts(page: Page, step: Step) -> Iterator[tuple[str, object]]:
    started, end = step.started, step.finished
    yield "Result", "; ".join(page.faults.get(step.stream.key, [describe_end(step)])[:20])
    yield "Inputs incomplete", "; ".join(step.gaps[:5])
    if end:
        yield "Stated by", end.reported_by
        used = [
            end.wall_seconds is not None and f"{end.wall_seconds:,.2f} s",
            end.cpu_seconds is not None and f"{end.cpu_seconds:,.2f} s of CPU",
            end.peak_memory is not None and f"{human_size(end.peak_memory)} at peak",
        ]
        yield "Took", ", ".join(each for each in used if isinstance(each, str))
        yield "Environment", ", ".join(map(_title, end.environments[:10]))
    if git := started.git:
        state = {True: ", with uncommitted changes", False: "", None: ", changes unknown"}
        yield "Git", (git.commit or "no commit") + state[git.dirty]
    yield "Platform", ", ".join(f"{name} {value}" for name, value in started.platform.items())
    yield "Variables", " ".join(f"{name}={value}" for name, value in started.variables.items())
    if len(page.shown.signers) > 1:
        yield "Claimed signer", code(fingerprint(step.stream.events[0].signer))


def _file(artifact: Artifact) -> tuple[object, ...]:
    if artifact.digest is None:
        return artifact.path, "a credential" if artifact.withheld == "credential" else "unknown", ""
    path = artifact.path + "/" * is_folder(artifact.digest)
    return path, digest_tag(artifact.digest), human_size(artifact.size)


def _log(page: Page, log: Log, length: int) -> Html:
    if (data := page.end_of(log.digest, length)) is None:
        return note("Left out." if page.shown.size(log.digest) is None else "Not shown here.")
    whole = (page.shown.size(log.digest) or 0) + log.omitted
    cut = note(f"The end of {human_size(whole)}.") if whole > len(data) else ""
    text = data.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    return join(cut, block(re.sub(r"\x1b\[[0-9;]*[mK]", "", text).rstrip("\n"), length))


def _title(environment: Environment) -> str:
    name = environment.program if environment.kind == "program" else environment.kind
    return f"{name} {environment.version}" if environment.version else name


def environments(page: Page) -> Html:
    used: dict[tuple[object, ...], list[Environment]] = {}
    for step in page.steps:
        for environment in step.finished.environments if step.finished else ():
            used.setdefault(structs.astuple(environment), []).append(environment)
    parts = (_environment(page, u[0], len(u)) for u in list(used.values())[:_MOST_ENVIRONMENTS])
    return within(1 << 20, parts, len(used), "more environments")


def _environment(page: Page, environment: Environment, uses: int) -> Html:
    tone = "plain" if environment.confidence == "measured" else "warn"
    return details(
        join(_title(environment), badge(environment.confidence, tone), count(uses, "step")),
        facts([("Program", environment.program), ("Digest", environment.digest)]),
        _packages(page, environment.details) if environment.details else "",
    )


def _packages(page: Page, digest: str) -> Html:
    if (data := page.start_of(digest, 1 << 20)) is None:
        return note("Its packages are not shown.")
    try:
        listed = values.typed(values.parse(data), dict[str, Any]).get("packages", {})
        return table(["Package", "Version"], values.typed(listed, dict[str, str]).items(), 1000)
    except BadInput:
        return note("Its list of packages cannot be read.")
