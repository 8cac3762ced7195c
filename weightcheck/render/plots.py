"""Small plots as inline SVG. They hold only numbers and fixed words; the page styles them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from math import ceil, floor, log10, sqrt
from typing import Any

from markupsafe import Markup

from weightcheck.oracles.formats import FORMATS
from weightcheck.report.ranges import Range

LEFT, RIGHT, TOP, BOTTOM = 38, 286, 10, 126  # the frame, in a picture of 300×146
LOWEST, HIGHEST = -1, 6  # powers of ten on the axis of errors; beyond them a point is pinned

Scale = Callable[[float], int]
Ticks = Iterable[tuple[int, str]]

SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def errors(points: Sequence[Sequence[float]]) -> Markup:
    """Error and budget against a length or a magnitude, on logarithmic axes."""
    xs, observed, budgets = ([_log(value) for value in part] for part in zip(*points, strict=True))
    top = min(ceil(max(*budgets, 1) + 0.3), HIGHEST)
    x, y = _scale(xs[0], xs[-1], LEFT, RIGHT), _scale(LOWEST, top, BOTTOM, TOP)
    over = (f"M{x(at)} {y(e)}h0" for at, e, b in zip(xs, observed, budgets, strict=True) if e > b)
    return _svg(
        "Error and its budget",
        ((x(k), _power(k)) for k in _decades(xs[0], xs[-1])),
        ((y(k), _power(k)) for k in _decades(LOWEST, top)),
        budget=_line(map(x, xs), map(y, budgets)),
        line=_line(map(x, xs), map(y, observed)),
        over="".join(over),
    )


def ulps(data: Mapping[str, Any]) -> Markup:
    counts, edges = data["counts"], data["edges"]
    labels = [f"≤{edge:g}".replace("0.5", "½") for edge in edges] + ["more"]
    x, y = _scale(0, len(counts), LEFT, RIGHT), _scale(0, sum(counts), BOTTOM, TOP)
    bars = (
        f"M{x(k + 0.1)} {BOTTOM}V{min(y(n), BOTTOM - 1)}H{x(k + 0.9)}V{BOTTOM}"
        for k, n in enumerate(counts)
        if n
    )
    return _svg(
        "Histogram of errors in ulps",
        ((x(k + 0.5), label) for k, label in enumerate(labels)),
        ((y(share * sum(counts)), f"{share:.0%}") for share in (0, 0.5, 1)),
        bars="".join(bars),
    )


def histogram(data: Mapping[str, Any]) -> Markup:
    """Heights are roots of densities, so that tails show and noise is alike in every bin."""
    edges = data["edges"]
    drawn, exact = (
        [sqrt(n / (b - a)) for n, (a, b) in zip(data[key], pairwise(edges), strict=True)]
        for key in ("counts", "expected")
    )
    x = _scale(edges[0], edges[-1], 2 * TOP, 300 - 2 * TOP)
    y = _scale(0, min(max(*drawn, *exact), 2 * max(exact)), BOTTOM, TOP)

    def steps(heights: Sequence[float]) -> str:
        tops = (f"V{y(height)}H{x(edge)}" for height, edge in zip(heights, edges[1:], strict=True))
        return f"M{x(edges[0])} {BOTTOM}{''.join(tops)}V{BOTTOM}"

    step = 10.0 ** floor(log10((edges[-1] - edges[0]) / 2))
    step *= next(k for k in (1, 2, 5, 10) if edges[-1] - edges[0] < 6 * k * step)
    ticks = (k * step for k in range(ceil(edges[0] / step), floor(edges[-1] / step) + 1))
    return _svg(
        "Histogram of the values drawn, and the exact law",
        ((x(tick), f"{tick:g}") for tick in ticks),
        (),
        bars=steps(drawn),
        law=steps(exact),
    )


def departs(data: Mapping[str, Any]) -> bool:
    """Whether a histogram is visibly off its law. The root of a count has a deviation of ½."""
    pairs = zip(data["counts"], data["expected"], strict=True)
    return any(abs(sqrt(drawn) - sqrt(exact)) > 3 for drawn, exact in pairs)


def span(safe: Range, dtype: str) -> Markup:
    """The safe magnitudes, as a part of all the dtype's normal numbers."""
    format = FORMATS[dtype]
    x = _scale(log10(format.smallest_normal), log10(format.largest), 0, 100)
    low = x(log10(safe.low)) if safe.fails_below else 0
    high = x(log10(safe.high)) if safe.fails_above else 100
    return Markup(f'<span class=span><i style="left:{low}%;right:{100 - high}%"></i></span>')


def _log(value: float) -> float:
    return log10(max(float(value), 5e-324))


def _scale(low: float, high: float, start: int, end: int) -> Scale:
    def place(value: float) -> int:
        share = (value - low) / (high - low) if high > low else 0.5
        return round(start + (end - start) * min(max(share, 0), 1))

    return place


def _decades(low: float, high: float) -> list[int]:
    step = next(step for step in (1, 2, 5, 10, 20, 50, 100, 200) if high - low <= 5.5 * step)
    return [k for k in range(ceil(low), floor(high) + 1) if k % step == 0]


def _power(k: int) -> str:
    return f"{10.0**k:g}" if -1 <= k <= 2 else f"10{str(k).translate(SUPERSCRIPTS)}"


def _line(xs: Iterable[int], ys: Iterable[int]) -> str:
    """Without the inner points of level stretches."""
    points = list(zip(xs, ys, strict=True))
    corners = (
        f"{x} {y}"
        for k, (x, y) in enumerate(points)
        if k in (0, len(points) - 1) or not points[k - 1][1] == y == points[k + 1][1]
    )
    return f"M{' '.join(corners)}"


def _svg(label: str, xs: Ticks, ys: Ticks, **paths: str) -> Markup:
    levels = list(ys)
    grid = "".join(f"M{LEFT} {y}H{RIGHT}" for y, _ in levels)
    parts = [f'<path class="{name}" d="{d}"/>' for name, d in {"grid": grid, **paths}.items() if d]
    parts += [f"<text x={x} y={BOTTOM + 15}>{text}</text>" for x, text in xs]
    parts += [f"<text class=y x={LEFT - 5} y={y + 4}>{text}</text>" for y, text in levels]
    return Markup(
        f'<svg viewBox="0 0 300 146" role=img aria-label="{label}">{"".join(parts)}</svg>'
    )
