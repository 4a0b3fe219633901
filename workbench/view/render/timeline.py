"""A replay's loss curves with its count of tangled faces, and the line of text about one step."""

import numpy as np

from workbench.diagnostics.defects import DEFECTS
from workbench.view.model.replay import Replay
from workbench.view.model.tangles import Tangles
from workbench.view.render import markup
from workbench.view.render.charts import Band, Curve, line_chart, with_counts
from workbench.view.render.content import Spec
from workbench.view.scene import palette

_TANGLES_NAME = DEFECTS["self_intersecting_faces"].label[1]


def loss_chart(replay: Replay, tangles: Tangles) -> Spec:
    first, last = replay.steps[0], replay.steps[-1]
    curves = []
    for name, (steps, values) in replay.curves.items():
        x, y = np.array(steps, dtype=np.float64), np.array(values)
        curves.append(Curve(x[x >= first], y[x >= first], _color(replay, name), str(name)))
    bands = [Band(start, end, "spike") for start, end in replay.spikes]
    if replay.first_bad is not None:
        bands.append(Band(replay.first_bad, last, "fault"))
    # What comes after the fault may be huge, and must not flatten what led up to it.
    lead_up = np.concatenate([np.empty(0), *(curve.y[curve.x <= replay.first_shown] for curve in curves)])
    x_name = "step" if curves else "step (no losses were logged)"
    chart = line_chart(curves, x_name=x_name, x_range=(first, last), fit_y_to=lead_up, bands=bands)
    if tangles.first is None:
        return chart
    x, y = np.array(list(tangles.counts.items()), dtype=np.float64).T
    return with_counts(chart, Curve(x, y, palette.TANGLE, _TANGLES_NAME))


def step_status(replay: Replay, step: int, tangles: Tangles) -> str:
    """A step's number, its losses, its tangles and its fault. It doubles as the legend of the curves."""
    kept = replay[step]
    parts = [f"<b>Step {kept.step:,}</b> "]
    for name, value in kept.losses.items():
        parts.append(markup.key(palette.Swatch(_color(replay, name), "line"), name, f"{value:.3g}"))
    if tangles.first is not None:
        count = f"{tangles.counts.get(kept.step, 0):,}"
        if len(tangles.counts) < tangles.num_steps:
            count = f"at {len(tangles.counts):,} of {tangles.num_steps:,} steps"
        parts.append(markup.key(palette.Swatch(palette.TANGLE, "patch"), _TANGLES_NAME, count))
    if kept.skipped:
        parts.append(markup.badge("warning", "skipped by the gradient scaler"))
    elif kept.fault and any(start <= kept.step <= end for start, end in replay.spikes):
        parts.append(markup.badge("warning", f"a spike that passed: {kept.fault}"))
    elif kept.fault:
        parts.append(markup.badge("error", kept.fault))
    return "".join(parts)


def _color(replay: Replay, name: str) -> str:
    return palette.CURVES[list(replay.curves).index(name) % len(palette.CURVES)]
