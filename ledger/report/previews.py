"""Figures, tables and short texts. A figure is only ever an image, in which nothing runs."""

import csv
import io
from collections.abc import Iterator
from itertools import chain, islice

from ...verify.digests import b64
from ...verify.wording import human_size
from .markup import Html, block, element, escape, join, note, table
from .presentation import Page, digest_tag

_IMAGES = {"svg": "svg+xml", "jpg": "jpeg"} | {e: e for e in ("png", "jpeg", "gif", "webp")}
_TABLES = {"csv": ",", "tsv": "\t"}
_TEXTS = ("txt", "md", "json", "toml", "yaml", "yml")
_MOST, _BUDGET, _LARGEST_IMAGE = 24, 8 << 20, 3 << 20
_ROWS, _COLUMNS, _TEXT = 10, 12, 3000
_LOOKED_AT = 5000


def previews(page: Page) -> Html:
    shown: list[Html] = []
    seen: set[str] = set()
    room = _BUDGET
    for path, digest, is_subject in islice(_candidates(page), _LOOKED_AT):
        ending = path.rpartition(".")[2].lower()
        known = ending in _IMAGES or ending in _TABLES or (is_subject and ending in _TEXTS)
        if not known or digest in seen or not (size := page.shown.size(digest)):
            continue
        if len(shown) == _MOST:
            return join(element("div", *shown, class_="cards"), note("Other files are not shown."))
        seen.add(digest)
        content = _preview(page, ending, digest, size, room)
        room -= len(content)
        about = element("small", digest_tag(digest), " · ", human_size(size))
        caption = element("figcaption", element("b", escape(path, 200)), " ", about)
        shown.append(element("figure", caption, content, class_="card"))
    return element("div", *shown, class_="cards") if shown else Html()


def _candidates(page: Page) -> Iterator[tuple[str, str, bool]]:
    """The subjects, and then the files of the latest steps."""
    subjects = ((s.artifact, True) for s in page.shown.subjects if s.artifact)
    others = ((a, False) for s in reversed(page.listed) for a in chain(s.outputs, s.inputs))
    for artifact, is_subject in chain(subjects, others):
        for path, digest, _ in islice(page.evidence.files(artifact), _LOOKED_AT // 5):
            yield path, digest, is_subject


def _preview(page: Page, ending: str, digest: str, size: int, room: int) -> Html:
    if ending in _IMAGES and size > min(_LARGEST_IMAGE, room * 3 // 4):
        return note("Too large to show here.")
    if (data := page.start_of(digest, size if ending in _IMAGES else 1 << 16)) is None:
        return note("Not shown here.")
    if ending in _IMAGES:
        source = f"data:image/{_IMAGES[ending]};base64,{b64(data)}"
        return Html(f'<img alt="A preview of this file" src="{source}">')
    if b"\0" in data:
        return note("Not shown, since it has NUL bytes, as UTF-16 and binary files do.")
    text = data.decode("utf-8-sig", "replace")
    if ending in _TABLES:
        return _table(text, _TABLES[ending], is_whole=len(data) == size)
    return block(text, _TEXT)


def _table(text: str, delimiter: str, *, is_whole: bool) -> Html:
    try:
        rows = [row for row in csv.reader(io.StringIO(text, ""), delimiter=delimiter) if row]
    except csv.Error:
        rows = []
    # Of a file that was cut, the last row may be half of one.
    rows = rows if is_whole else rows[:-1]
    # Uneven rows mean another delimiter, a title or row names, which columns would misplace.
    if len(rows) < 2 or len({len(row) for row in rows[: _ROWS + 1]}) > 1:
        return block(text, _TEXT)
    header, *body = ([escape(cell, 80) for cell in row[:_COLUMNS]] for row in rows[: _ROWS + 1])
    columns = len(rows[0])
    return join(
        table(header, body, total=len(rows) - 1 if is_whole else None),
        "" if is_whole else note("Only the first rows are shown."),
        note(f"{_COLUMNS} of {columns:,} columns are shown.") if columns > _COLUMNS else "",
    )
