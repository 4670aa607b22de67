"""A managed environment's builds, with their specs and locks, and its switches."""

from ....verify.claims.environments import EnvBuilding, EnvBuilt, EnvFailed, EnvServed, EnvSwitched
from ....verify.events import Ref, Stream
from ....verify.evidence import Evidence
from .. import markup as html
from . import event_table


def render(stream: Stream, evidence: Evidence) -> str:
    def generation(ref: Ref) -> str:
        found = evidence.find(ref)
        return found[0].id[:8] if found else "(not included)"

    match body := stream.events[0].body:
        case EnvBuilding():
            return _build(stream, body, evidence)
        case EnvSwitched():
            return html.paragraph(
                f"Generation {generation(body.generation)} became current, by {body.reason}."
            )
        case EnvServed():
            return html.paragraph(
                f"Generation {generation(body.generation)} of {body.environment} was current."
            )
        case _:
            return event_table(stream.events)


def _build(stream: Stream, building: EnvBuilding, evidence: Evidence) -> str:
    built, failed = stream.last(EnvBuilt), stream.last(EnvFailed)
    interpreters = built.interpreters if built else []
    facts = html.facts([
        ("Manager", building.manager),
        ("Result", "built" if built else f"failed: {failed.error}" if failed else "unfinished"),
        ("Interpreters", ", ".join(f"{each.kind} {each.version}" for each in interpreters)),
    ])  # fmt: skip
    named = {"Spec": building.spec, "Lock": built and built.lock, "Log": failed and failed.log}
    shown = (
        html.details(title, html.block(data.decode(errors="replace")))
        for title, digest in named.items()
        if digest and (data := evidence.read(digest))
    )
    return html.join(facts, *shown)
