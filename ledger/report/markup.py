"""HTML in which recorded text stays text.

Every helper escapes each argument that is not `Html`, and returns `Html`. The page forbids
`style` attributes and scripts, so use these helpers and the classes of `report.css`.
"""

from collections.abc import Iterable, Sequence
from html import escape as _escape
from itertools import islice
from typing import Literal

from ...verify.names import printable

LONGEST_TEXT = 2000
MOST_ROWS = 200


class Html(str):
    """Markup that is already safe. `+` and f-strings give a plain `str`: use `join`."""

    __slots__ = ()


def escape(value: object, longest: int = LONGEST_TEXT) -> Html:
    """One line, safe in an element or a quoted attribute. None is empty."""
    if isinstance(value, Html):
        return value
    return Html(_escape(printable(clip("" if value is None else str(value), longest))))


def clip(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def join(*parts: object) -> Html:
    return Html("".join(map(escape, parts)))


def element(name: str, *children: object, **attributes: object) -> Html:
    """`element("p", "text", class_="note")`. Names are the caller's own, never recorded text."""
    pairs = "".join(f' {key.rstrip("_")}="{escape(str(v))}"' for key, v in attributes.items())
    return Html(f"<{name}{pairs}>{join(*children)}</{name}>")


def heading(text: object) -> Html:
    return element("h4", text)


def paragraph(*parts: object) -> Html:
    return element("p", *parts)


def note(*parts: object) -> Html:
    return element("p", *parts, class_="note")


def code(text: object) -> Html:
    return Html(f"<code>{escape(text)}</code>")


def badge(text: object, tone: Literal["good", "bad", "warn", "plain"] = "plain") -> Html:
    return Html(f'<span class="badge {tone}">{escape(text)}</span>')


def block(text: str, longest: int = 20_000) -> Html:
    """Lines as they were written. Control and direction characters are spelled out."""
    lines = clip(text, longest).replace("\r\n", "\n").expandtabs().split("\n")
    return Html("<pre>\n" + _escape("\n".join(map(printable, lines))) + "</pre>")


def details(summary: object, *children: object) -> Html:
    return element("details", element("summary", summary), *children)


def more(number: int, noun: str = "more") -> Html:
    return note(f"{number:,} {noun} not shown.") if number > 0 else Html()


def items(values: Sequence[object], most: int = MOST_ROWS) -> Html:
    shown = "".join(f"<li>{escape(value)}</li>" for value in values[:most])
    return Html(f"<ul>{shown}</ul>{more(len(values) - most)}" if values else "")


def facts(pairs: Iterable[tuple[object, object]]) -> Html:
    """Names with their values, leaving out those that are None or empty."""
    shown = (f"<dt>{escape(k)}</dt><dd>{escape(v)}</dd>" for k, v in pairs if v not in (None, ""))
    return Html(f"<dl>{''.join(shown)}</dl>")


def table(
    headers: Sequence[object],
    rows: Iterable[Sequence[object]],
    most: int = MOST_ROWS,
    total: int | None = None,
) -> Html:
    """The first `most` rows and a count of the rest, which `total` saves working out."""
    rows = iter(rows)
    shown = ["".join(f"<td>{escape(cell)}</td>" for cell in row) for row in islice(rows, most)]
    rest = sum(1 for _ in rows) if total is None else total - len(shown)
    if not shown:
        return more(rest)
    head = "".join(f"<th>{escape(header)}</th>" for header in headers)
    body = "".join(f"<tr>{row}</tr>" for row in shown)
    return Html(
        f'<div class="scroll"><table><thead><tr>{head}</tr></thead>'
        f"<tbody>{body}</tbody></table></div>{more(rest)}"
    )
