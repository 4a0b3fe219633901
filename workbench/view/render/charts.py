"""Small line charts as inline SVG. They stretch to their box, follow the theme, and cost plotly nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.view.render import markup
from workbench.view.model.arrays import Floats, subsample

_FEW_POINTS = 30


@dataclass(frozen=True)
class Curve:
    """Points (N,) in order of x. The line breaks wherever y is not finite."""

    x: Floats
    y: Floats
    color: str


@dataclass(frozen=True)
class Band:
    """A shaded range of x. Its `kind` is a class of the style sheet."""

    start: float
    end: float
    kind: str
    label: str = ""


@dataclass(frozen=True)
class Axis:
    """A range, with the values that get a label. On a log axis all three are powers of ten."""

    low: float
    high: float
    ticks: Sequence[float]
    log: bool = False

    @classmethod
    def holding(cls, values: Floats) -> "Axis":
        """A log axis if no finite value is negative and they span more than a decade; else a linear one."""
        values = values[np.isfinite(values)].clip(-1e300, 1e300)
        positive = values[values > 0]
        if len(positive) and values.min() >= 0 and positive.max() / 10 > positive.min():
            low, high = math.floor(np.log10(positive.min())), math.ceil(np.log10(positive.max()))
            stride = math.ceil((high - low) / 3)
            return cls(low, high, range(high, low - 1, -stride), log=True)
        low, high = (float(values.min()), float(values.max())) if len(values) else (0, 0)
        low = min(low, 0)
        return cls(low, high, sorted({low, high}))

    def shares(self, values: Floats) -> Floats:
        """Where values lie along it, from 0 to 1. Those beyond lie just outside, and NaN nowhere."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            places = np.log10(values) if self.log else values
            shares = (
                (places - self.low) / (self.high - self.low) if self.high > self.low else 0.5 + 0 * places
            )
        return np.where(np.isfinite(values), np.clip(shares, -0.02, 1.02), np.nan)

    def labels(self, form: str) -> list[tuple[float, str]]:
        """The place, in per cent, and the text of each tick."""
        values = np.array([10.0**tick if self.log else tick for tick in self.ticks], dtype=np.float64)
        return [(100 * place, format(x, form)) for place, x in zip(self.shares(values), values, strict=True)]


def chart(curves: Sequence[Curve], x: Axis, y: Axis, bands: Sequence[Band] = (), x_name: str = "") -> str:
    parts = []
    for band in bands:
        start, end = 100 * x.shares(np.array([band.start, band.end], dtype=np.float64)).clip(0, 1)
        style = f"left:{start:.2f}%;width:{end - start:.2f}%"
        tag = markup.span("tag", band.label)
        parts.append(f'<div class="wb-band wb-{band.kind}" style="{style}">{tag}</div>')
    for place, text in y.labels(".3g"):
        parts.append(f'<div class="wb-level" style="bottom:{place:.2f}%"><span>{text}</span></div>')
    parts += [_stop(place, text) for place, text in x.labels(",.10g")]
    paths = "".join(_path(curve, x, y) for curve in curves)
    drawing = f'<svg viewBox="0 0 1000 1000" preserveAspectRatio="none">{paths}</svg>'
    return markup.block("chart", *parts, drawing, markup.span("x-name", x_name))


def _stop(place: float, text: str) -> str:
    return f'<span class="wb-stop" style="left:{place:.2f}%">{text}</span>'


def _path(curve: Curve, x: Axis, y: Axis) -> str:
    across, down = 1000 * x.shares(curve.x), 1000 * (1 - y.shares(curve.y))
    drawn = ~np.isnan(down)
    starts = ~np.append(False, drawn[:-1])[drawn]
    points = [f"{a:.1f} {b:.1f}" for a, b in zip(across[drawn].tolist(), down[drawn].tolist(), strict=True)]
    # A move followed by a line of no length draws a dot, so a point between two gaps still shows.
    line = "".join(
        f"M{point}h0" if start else f"L{point}" for point, start in zip(points, starts, strict=True)
    )
    dots = "".join(f"M{point}h0" for point in points) if len(curve.x) <= _FEW_POINTS else ""
    return f'<g stroke="{curve.color}"><path d="{line}"/><path d="{dots}" class="wb-dots"/></g>'


def spread(title: str, lengths: Floats) -> str:
    """The histogram and the range of the finite ones among some lengths; nothing if there are none."""
    lengths = lengths[np.isfinite(lengths)]
    if len(lengths) == 0:
        return ""
    figures = {"Least": lengths.min(), "Median": np.median(lengths), "Greatest": lengths.max()}
    facts = markup.facts((name, f"{figure:.3g}") for name, figure in figures.items())
    return markup.title(title) + _histogram(subsample(lengths, 50_000)) + facts


def _histogram(values: Floats) -> str:
    """It runs from 0 to just past all but the largest hundredth."""
    top = float(f"{1.15 * float(np.quantile(values, 0.99)):.2g}")
    if not 0 < top < math.inf:
        return ""
    counts = np.histogram(values / top, 40, (0, 1))[0] * 100 / len(values)
    bars = "".join(f'<i style="height:{100 * count / counts.max():.1f}%"></i>' for count in counts)
    stops = "".join(_stop(50 * i, f"{top * i / 2:.3g}") for i in range(3))
    return markup.block("chart wb-histogram", bars, stops)
