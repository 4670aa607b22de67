"""report.html: one offline page about some evidence. It holds no script and loads nothing."""

import os
from hashlib import sha256

from ...verify.digests import b64
from ...verify.events import Stream
from ...verify.wording import count
from .graph import lineage
from .markup import Html, badge, element, escape, join, note
from .metrics import metrics
from .opening import opening
from .presentation import FAULTY, MOST_RECORDS, Page, Presentation, panel, within
from .previews import previews
from .sections import render_stream
from .steps import environments, steps

__all__ = ["BEGINNING", "Presentation", "render_report"]

BEGINNING = '<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="Stepseal">'  # noqa: E501
_RECORDS_BUDGET = 4 << 20


def render_report(shown: Presentation) -> bytes:
    page = Page(shown)
    parts = {
        "Lineage": lineage(page),
        "Previews": previews(page),
        "Metrics": metrics(page),
        "Steps": steps(page),
        "Records": _records(page),
        "Environments": environments(page),
    }
    parts = {title: part for title, part in parts.items() if part}
    names = [subject.name for subject in shown.subjects]
    about = ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if names[3:] else "")
    title = escape(about or "no subject", 140)
    links = (element("a", name, href=f"#{name.lower()}") for name in ["Summary", *parts])
    sections = (element("section", element("h2", t), p, id=t.lower()) for t, p in parts.items())
    header = element(
        "header",
        element("p", "Stepseal evidence report · ", count(len(page.steps), "step")),
        element("h1", title),
    )
    main = element("main", header, element("section", opening(page), id="summary"), *sections)
    with open(os.path.join(os.path.dirname(__file__), "report.css"), encoding="utf-8") as file:
        style = file.read()
    policy = (
        f"default-src 'none'; style-src 'sha256-{b64(sha256(style.encode()).digest())}'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    return (
        f'{BEGINNING}<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>Evidence: {title}</title><style>{style}</style></head>\n"
        f"<body>{element('nav', *links)}{main}</body></html>\n"
    ).encode()


def _records(page: Page) -> Html:
    parts = (_record(page, stream) for stream in page.records[:MOST_RECORDS])
    return within(_RECORDS_BUDGET, parts, len(page.records), "more records")


def _record(page: Page, stream: Stream) -> Html:
    body = render_stream(stream, page.evidence)
    if len(body) > _RECORDS_BUDGET:
        body = note("This record is too large to show.")
    tags = join(badge(stream.kind), badge(FAULTY, "bad") if stream.key in page.faults else "")
    return panel(page, stream, tags, body, is_open=stream.key in page.named)
