"""The chart of what a smoothing filter does, and what to make of it."""

import numpy as np

from workbench.view.panels.panel import PanelOutput
from workbench.view.panels.smoother import Smoother
from workbench.view.render import markup
from workbench.view.render.charts import Band, Curve, line_chart
from workbench.view.scene import palette

_FREQUENCIES = np.linspace(0, 2, 201)
_DEGREES = np.linspace(0, 90, 181)
# A pass band that swells its waves by more than this does visible harm.
_MAX_HARMLESS_GAIN = 1.5
# A neighbor with less than this weight hardly turns a face's normal.
_LEAST_WEIGHT = 0.02


def response(smoother: Smoother) -> PanelOutput:
    output = _by_angle(smoother.sigma) if smoother.method == "bilateral" else _by_frequency(smoother)
    if smoother.changes_nothing:
        zeros = "λ = μ = 0" if smoother.method == "taubin" else "λ = 0"
        output.summary = markup.note(f"With {zeros if smoother.steps else 'no steps'}, nothing changes.")
    return output


def _by_frequency(smoother: Smoother) -> PanelOutput:
    gain, edge = smoother.gain(_FREQUENCIES), smoother.pass_band
    peak = float(np.nan_to_num(np.abs(gain), nan=np.inf, posinf=np.inf).max())
    bands = [] if edge is None else [Band(0, edge, "pass", "pass")]
    verdict = markup.note("No pass band: every shape shrinks.")
    if smoother.method == "implicit":
        verdict = markup.note("Stable at any λ, but every shape shrinks.")
    elif smoother.is_unstable and smoother.steps:
        bands.append(Band(float(_FREQUENCIES[np.abs(gain) <= 1].max(initial=0)), 2, "fault", "unstable"))
        verdict = markup.message(
            "error", "Unstable.", f"The finest noise grows {_format_gain(abs(gain[-1]))} times."
        )
    elif edge is not None and peak > _MAX_HARMLESS_GAIN:
        verdict = markup.message(
            "warning", "Swelling.", f"The pass band, up to {edge:.3g}, gains {_format_gain(peak)} times."
        )
    elif edge is not None:
        verdict = markup.note(f"Pass band up to {edge:.3g}, with a gain of at most {peak:.3g}.")
    y_range = -1 if (gain < -0.02).any() else 0, 1.15 if peak <= 1.1 else 2
    curve = Curve(_FREQUENCIES, gain, palette.CURVES[0])
    chart = line_chart(
        [curve], x_name="smooth → rough", y_name="gain", x_range=(0, 2), y_range=y_range, bands=bands
    )
    return PanelOutput(html=markup.title("Gain at each frequency"), chart=chart, summary=verdict)


def _by_angle(sigma: float) -> PanelOutput:
    """How much a neighboring face counts in the bilateral filter, by the angle between the normals."""
    with np.errstate(all="ignore"):
        weights = np.exp(-np.square(2 * np.sin(np.radians(_DEGREES) / 2) / sigma) / 2)
    kept = _DEGREES[weights < _LEAST_WEIGHT]
    bands = [Band(kept[0], 90, "pass", "kept")] if len(kept) else []
    verdict = f"Creases of over {kept[0]:.0f}° stay." if len(kept) else "Even right angles are rounded."
    curve = Curve(_DEGREES, weights, palette.CURVES[0])
    chart = line_chart(
        [curve], x_name="degrees between normals", y_name="weight", y_range=(0, 1.15), bands=bands
    )
    return PanelOutput(
        html=markup.title("Weight of a neighboring face"), chart=chart, summary=markup.note(verdict)
    )


def _format_gain(gain: float) -> str:
    return f"{gain:,.0f}" if 100 <= gain < 1e6 else f"{gain:.3g}"
