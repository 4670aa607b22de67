"""Logged values: a plot of each series, and a table of where each ended."""

from itertools import islice

from ...verify import values
from ...verify.claims.steps import Metric, Step
from ...verify.wording import count
from .markup import Html, clip, element, escape, join, more, note, table
from .presentation import Page

Point = tuple[float, float]
_MOST_PLOTS, _BUCKETS = 48, 200
_LEFT, _RIGHT, _TOP, _BOTTOM = 100, 470, 12, 172


def metrics(page: Page) -> Html:
    series: list[tuple[Step, list[Metric]]] = []
    for step in reversed(page.steps):
        named: dict[str, list[Metric]] = {}
        for metric in step.stream.all(Metric):
            named.setdefault(metric.name, []).append(metric)
        series += ((step, logged) for logged in named.values())
    curves = ((step, logged, _points(logged)) for step, logged in series if len(logged) > 1)
    drawable = (curve for curve in curves if len(curve[2]) > 1)
    plots = [_figure(page, *curve) for curve in islice(drawable, _MOST_PLOTS)]
    rows = (
        (page.link(step.stream), logged[0].name, _text(logged[-1].value), f"{len(logged):,}")
        for step, logged in series
    )
    return join(
        element("div", *plots, class_="cards") if plots else "",
        more(sum(1 for _ in drawable), "more plots"),
        table(["Step", "Metric", "Last value", "Values logged"], rows, total=len(series)),
    )


def _text(value: object) -> str:
    match value:
        case {"$float": str(text)} | {"$int": str(text)}:
            return clip(text, 200)
        case _:
            return clip(values.encode(value).decode(), 200)


def _points(logged: list[Metric]) -> list[Point]:
    """The plain numbers, each at the position it was logged for, or else in order."""
    placed = all(metric.at is not None for metric in logged)
    points = (((m.at or 0) if placed else n, m.value) for n, m in enumerate(logged))
    # NaN and the infinities are tagged, so are no numbers. The bound keeps every difference finite.
    numbers = ((x, y) for x, y in points if type(y) in (int, float))
    return [(float(x), float(y)) for x, y in numbers if max(abs(y), abs(x)) < 1e300]


def _figure(page: Page, step: Step, logged: list[Metric], points: list[Point]) -> Html:
    name = element("b", escape(logged[0].name, 200))
    skipped = len(logged) - len(points)
    return element(
        "figure",
        element("figcaption", name, " in ", page.link(step.stream)),
        _plot(points),
        note(f"Not drawn: {count(skipped, 'value')}, such as NaN or text.") if skipped else "",
        class_="card",
    )


def _thinned(points: list[Point]) -> list[Point]:
    """The ends, and the lowest and highest of each stretch, so that no spike is lost."""
    width = -(-len(points) // _BUCKETS)
    kept = {0, len(points) - 1}
    for start in range(0, len(points), width):
        ys = [y for _, y in points[start : start + width]]
        kept |= {start + ys.index(min(ys)), start + ys.index(max(ys))}
    return [points[index] for index in sorted(kept)]


def _plot(points: list[Point]) -> Html:
    xs, ys = zip(*points, strict=True)
    first, last, low, high = min(xs), max(xs), min(ys), max(ys)

    def across(x: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * ((x - first) / (last - first) if last > first else 0.5)

    def down(y: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * ((y - low) / (high - low) if high > low else 0.5)

    digits = 5 if high - low > 1e-3 * abs(high) else 8
    marks = [
        f'<path class="rule" d="M{_LEFT} {down(y):.1f}H{_RIGHT}"/>'
        f'<text x="{_LEFT - 6}" y="{down(y) + 4:.1f}" text-anchor="end">{y:z.{digits}g}</text>'
        for y in dict.fromkeys([low, (low + high) / 2, high])
    ]
    marks += (
        f'<text x="{across(x):.1f}" y="{_BOTTOM + 18}" text-anchor="{side}">{x:,.12g}</text>'
        for x, side in ((first, "start"), (last, "end"))
    )
    line = " ".join(f"{across(x):.1f},{down(y):.1f}" for x, y in _thinned(points))
    return Html(
        f'<svg class="plot" role="img" aria-label="{len(points)} values" viewBox="0 0 480 196">'
        f'{"".join(marks)}<polyline points="{line}"/></svg>'
    )
