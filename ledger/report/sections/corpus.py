"""A scanner's score: a chart and a table for each class, and what differs from an earlier run."""

import shlex
from collections import Counter

from ....verify.claims.scores import judge
from ....verify.claims.scores.comparing import differences
from ....verify.claims.scores.display import CAUTION, HEADERS, class_cells, leftover_cells
from ....verify.claims.scores.events import CorpusAbandoned, CorpusScored
from ....verify.claims.scores.runs import Run, run_of
from ....verify.claims.scores.scoring import Interval, Row, Table, score
from ....verify.errors import BadInput
from ....verify.events import Stream
from ....verify.evidence import Evidence
from ....verify.wording import count
from ..markup import (
    Html,
    badge,
    code,
    details,
    element,
    facts,
    heading,
    join,
    note,
    paragraph,
    table,
)

_LEFT, _PANEL, _STRIDE, _TOP, _STEP = 215, 210, 300, 46, 26
_MARK = "#2f7ed8"  # Readable on a light page and on a dark one.


def render(stream: Stream, evidence: Evidence) -> str:
    if (stated := stream.last(CorpusScored)) is None:
        abandoned = stream.last(CorpusAbandoned)
        reason = abandoned.reason if abandoned else "it never finished"
        return paragraph(badge("no score", "bad"), " ", reason)
    try:
        run = run_of(stream, evidence)
        false = [problem.message for problem in judge(stream, evidence) if problem.check == "C7"]
    except BadInput as error:
        warning = f" This table is only the signer's word: {error}"
        return join(paragraph(badge("not derived", "bad"), warning), _classes(stated.table))
    return join(
        *(
            paragraph(badge("false claim", "bad"), f" {text}. Below is what follows.")
            for text in false
        ),
        _facts(run),
        _chart(run.score.table),
        _classes(run.score.table),
        note(CAUTION),
        _particulars(run),
        _comparison(stream, run, evidence),
    )


def _facts(run: Run) -> Html:
    derived, scanner = run.score.table, run.started.scanner
    statuses = Counter(case.about.status for case in run.corpus.cases.values())
    by_models = sum(case.about.author.startswith("ai:") for case in run.corpus.cases.values())
    labelled = [f"{number:,} {status}" for status, number in statuses.items()]
    skipped = badge(f"{len(derived.not_run):,} not run", "bad") if derived.not_run else ""
    scored = f"{count(derived.cases_scored, 'case')}, matched {derived.rule} "
    elsewhere = "not recorded: the findings are the signer's word, and only the scoring is derived"
    return facts([
        ("Scanner", derived.scanner),
        ("Command", code(shlex.join(scanner.argv)) if scanner else elsewhere),
        ("Corpus", code(run.corpus.digest)),
        ("Labels", f"{', '.join(labelled)}; {count(by_models, 'case')} model-labelled"),
        ("Scored", join(scored, skipped)),
    ])  # fmt: skip


def _classes(shown: Table) -> Html:
    return table(HEADERS, map(class_cells, shown.classes))


def _shape(name: str, *children: object, **attributes: object) -> Html:
    return element(name, *children, **{k.replace("_", "-"): v for k, v in attributes.items()})


def _text(words: str, x: float, y: float, anchor: str = "start", opacity: float = 1) -> Html:
    return _shape("text", words, x=x, y=y, text_anchor=anchor, opacity=opacity)


def _chart(shown: Table) -> Html:
    """A dot for each ratio, on a bar that is its interval."""
    bottom = _TOP + _STEP * len(shown.classes)
    parts: list[Html] = []
    for panel, title in enumerate(("Precision", "Recall")):
        left = _LEFT + panel * _STRIDE
        parts.append(_shape("text", title, x=left, y=16, font_weight="bold"))
        for tick in (0, 0.25, 0.5, 0.75, 1):
            x = left + tick * _PANEL
            parts.append(_text(f"{tick:g}", x, _TOP - 10, "middle", 0.7))
            parts.append(
                _shape(
                    "line", x1=x, x2=x, y1=_TOP - 4, y2=bottom, stroke="currentColor", opacity=0.15
                )
            )
    for at, row in enumerate(shown.classes):
        parts += _chart_row(row, _TOP + _STEP * at + _STEP // 2)
    width = _LEFT + 2 * _STRIDE
    picture = _shape(
        "svg", *parts, viewBox=f"0 0 {width} {bottom + 4}", width=width, height=bottom + 4,
        fill="currentColor", font_size=13, role="img",
        aria_label="Precision and recall for each class, with 95% intervals. A table follows.",
    )  # fmt: skip
    return element("div", picture, class_="scroll")


def _chart_row(row: Row, y: int) -> list[Html]:
    name = _text(row.weakness_class, _LEFT - 18, y + 4, "end", 1 if row.in_scope else 0.7)
    if not row.in_scope:
        return [name, _text("out of scope", _LEFT + 6, y + 4, opacity=0.7)]
    return [
        name,
        _estimate(_LEFT, y, row.precision, row.precision_interval, f"{row.tp}/{row.tp + row.fp}"),
        _estimate(
            _LEFT + _STRIDE, y, row.recall, row.recall_interval, f"{row.tp}/{row.tp + row.fn}"
        ),
    ]


def _estimate(left: int, y: int, ratio: float | None, interval: Interval | None, of: str) -> Html:
    counted = _text(of, left + _PANEL + 14, y + 4, opacity=0.7)
    if ratio is None or interval is None:
        return counted
    low, high, middle = (round(left + value * _PANEL, 1) for value in (*interval, ratio))
    return join(
        _shape("line", x1=low, x2=high, y1=y, y2=y, stroke=_MARK, stroke_width=7, opacity=0.35),
        _shape("circle", cx=middle, cy=y, r=5, fill=_MARK),
        counted,
    )


def _particulars(run: Run) -> Html:
    reasons = {failure.case_id: failure.message for failure in run.reading.failures}
    not_run = [(each, reasons.get(each, "not scanned")) for each in run.score.table.not_run]
    unscored = [(u.case_id, u.rule_id, u.file, u.line, u.why) for u in run.reading.unscored]
    rules = list(run.started.scanner.rules.items()) if run.started.scanner else []
    parts = (
        ("Cases not run", ["Case", "Why"], not_run),
        (
            "Misses and extra findings",
            ["Case", "", "Class", "Place", "Rule"],
            leftover_cells(run.score),
        ),
        ("Results that were not scored", ["Case", "Rule", "File", "Line", "Why"], unscored),
        ("The rule map", ["Rule", "Class"], rules),
    )
    return join(
        *(
            details(f"{title} ({len(rows):,})", table(head, rows))
            for title, head, rows in parts
            if rows
        )
    )


def _comparison(stream: Stream, run: Run, evidence: Evidence) -> Html:
    """Against the latest earlier run on the same corpus, under this run's way of matching."""
    streams = list(evidence.streams("corpus"))
    keys = [each.key for each in streams]
    for earlier in reversed(streams[: keys.index(stream.key)] if stream.key in keys else []):
        try:
            other = run_of(earlier, evidence)
        except BadInput:
            continue
        if other.corpus.digest != run.corpus.digest:
            continue
        mine = run.score.table
        before = score(run.corpus, other.reading.findings, mine.matching, mine.line_tolerance)
        rows = [
            (each.case_id, each.weakness_class, each.first.counts, each.second.counts, each.change)
            for each in differences(before, run.score)
        ]
        rows.sort(key=lambda row: row[-1] == "not comparable")
        listed = table(["Case", "Class", "That run", "This run", "Change"], rows)
        return join(
            heading(f"Compared with {before.table.scanner}"),
            details(f"Differences, as tp/fp/fn ({len(rows):,})", listed)
            if rows
            else note("No case differs."),
        )
    return Html()
