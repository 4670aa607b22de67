"""What a stranger needs first."""

from collections.abc import Iterator
from itertools import chain

from ...verify.claims.exports import OMISSION_REASONS, Subject
from ...verify.claims.freshness import Waiver
from ...verify.claims.lineage import sources
from ...verify.claims.steps import Step
from ...verify.digests import is_folder
from ...verify.events import Stream
from ...verify.keys import fingerprint
from ...verify.wording import count, human_size
from .markup import Html, block, clip, code, element, items, join, note, paragraph, table
from .presentation import Page, digest_tag

_ROWS = 25


def opening(page: Page) -> Html:
    shown = page.shown
    subjects = table(
        ["Subject", "Digest", "Size", "Recorded by"],
        (_subject(page, subject) for subject in shown.subjects),
        _ROWS,
        len(shown.subjects),
    )
    omitted = table(
        ["Path", "Digest", "Why"],
        ((o.path, digest_tag(o.digest), OMISSION_REASONS[o.reason]) for o in shown.omitted),
        _ROWS,
        len(shown.omitted),
    )
    return join(
        _how_to_verify(page),
        element(
            "div",
            _card("Subjects", subjects or note("None.")),
            _card(
                "Claimed signer" if len(shown.signers) == 1 else "Claimed signers",
                items([code(signer) for signer in shown.signers], _ROWS),
                note("Anyone can make a key. Confirm each fingerprint by another channel."),
            ),
            *_cautions(page),
            _card("Where the trail ends", *_trail_end(page)),
            _card("Left out, and known by digest only", omitted or note("Nothing.")),
            class_="cards",
        ),
    )


def _card(title: str, *content: Html, tone: str = "") -> Html:
    return element("div", element("h3", title), *content, class_=f"card {tone}".strip())


def _how_to_verify(page: Page) -> Html:
    keys = "".join(f" --key {signer}" for signer in page.shown.signers)
    ask = "" if page.shown.bundled else "Ask its author for a bundle, from stepseal export. "
    return element(
        "div",
        paragraph(
            element("b", "This page proves nothing."),
            " Anyone can edit it. Only ",
            code("stepseal verify"),
            f" shows that the evidence is undamaged and who signed it. {ask}"
            "Confirm the key with its owner, then run:",
        ),
        block(f"stepseal verify BUNDLE{keys}"),
        class_="notice",
    )


def _subject(page: Page, subject: Subject) -> tuple[object, ...]:
    makers = join(
        page.links(page.find(subject.events)),
        " (under another path, matched by digest)" if subject.inferred else "",
    )
    if (artifact := subject.artifact) is None:
        return subject.name, "", "", makers
    return subject.name, digest_tag(artifact.digest), human_size(artifact.size), makers


def _trail_end(page: Page) -> Iterator[Html]:
    ends = sources(page.trail, page.evidence)
    added = [step for step in page.trail.steps if step.started.kind == "source"]
    rows = (
        (
            end.path + (f" ({count(end.files, 'file')})" if is_folder(end.digest) else ""),
            "withheld: a credential" if end.digest == "withheld" else digest_tag(end.digest),
        )
        for end in ends
    )
    yield table(["Source, which no step here made", "Digest"], rows, _ROWS, len(ends))
    yield table(["Added as a source"], ([page.link(s.stream)] for s in added), _ROWS, len(added))
    if not ends and not added:
        yield note("No source is recorded.")
    gaps: dict[str, list[Stream]] = {}
    for step in page.trail.incomplete():
        gaps.setdefault(clip("; ".join(step.gaps[:3]), 300), []).append(step.stream)
    named = ((page.links(streams, _ROWS // 2), why) for why, streams in gaps.items())
    yield table(["May have read more than is recorded", "Why"], named, _ROWS, len(gaps))
    if page.trail.dangling:
        yield paragraph(f"It rests on {count(len(page.trail.dangling), 'absent event')}.")


def _cautions(page: Page) -> Iterator[Html]:
    streams = [*page.records, *(step.stream for step in page.steps)]
    troubled = [stream for stream in streams if stream.key in page.faults]
    if total := len(page.problems) + len(troubled):
        rows = chain(
            ((problem.where, problem.message) for problem in page.problems),
            ((join(s.kind, " ", page.link(s)), page.faults[s.key][0]) for s in troubled),
        )
        yield _card("What did not pass", table(["What", "Why"], rows, _ROWS, total), tone="bad")
    waived = [
        (w.name, ", ".join(c.path for c in w.changes), w.reason, code(fingerprint(event.signer)))
        for stream in page.records
        for event in stream.events
        if isinstance(w := event.body, Waiver)
    ]
    if waived:
        yield _card(
            "Waivers",
            note("The signer states that these changes cannot affect these results."),
            table(["Result", "Changed input", "Reason", "Signer"], waived, _ROWS),
            tone="warn",
        )
    if stated := [(s.stream, what) for s in page.trail.steps for what in _statements(s)]:
        rows = ((page.link(stream), what) for stream, what in stated)
        found = table(["Step", "What"], rows, _ROWS, len(stated))
        yield _card("Stated, not observed", found, tone="warn")


def _statements(step: Step) -> Iterator[str]:
    end = step.finished
    if end and end.reported_by:
        yield f"its result is as {end.reported_by} stated it"
    if step.started.kind == "manual":
        yield "the work was done by hand"
    if end and end.status == "succeeded" and end.exit_code in step.started.accept and end.exit_code:
        yield f"the signer counts exit code {end.exit_code} as success"
    if doubtful := [output.path for output in step.outputs if output.uncertain]:
        yield f"something else may have written {', '.join(doubtful[:5])}"
