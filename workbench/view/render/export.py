"""What leaves a viewer: its figure, its picture, and the frames of its exported page."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import plotly.graph_objects as go

from workbench.view.model.transitions import State
from workbench.view.render.figure import plotly_figure
from workbench.view.render.image import scene_png
from workbench.view.render.page import PageFrame
from workbench.view.render.presenter import Presenter, Snapshot
from workbench.view.scene.layers import Lines
from workbench.view.scene.reduction import Budget

# plotly takes seconds to draw more.
_FIGURE_BUDGET = Budget(faces=200_000, points=100_000)
# An exported replay leaves out evenly spaced steps to stay near this many bytes.
_REPLAY_BYTES = 25e6
# What a step adds for each drawn position (its coordinates, gradient and color), and for its lines and text.
_BYTES_PER_POSITION, _BYTES_PER_STEP = 40, 1e5


def figure_of(snapshot: Snapshot[State], budget: Budget) -> go.Figure:
    """The scene, built again within both the viewer's budget and plotly's."""
    smaller = Budget(min(budget.faces, _FIGURE_BUDGET.faces), min(budget.points, _FIGURE_BUDGET.points))
    return plotly_figure(Presenter(smaller).scene(snapshot.state, snapshot.computed, snapshot.arrangement))


def png_of(snapshot: Snapshot[State], error: Exception | None, height: int) -> bytes:
    """It also says what the page would have said around the view."""
    details, replay, step = list(snapshot.details), snapshot.computed.replay, snapshot.state.step
    if error is not None:
        details.append(f"{type(error).__name__}: {error}")
    if replay is not None and step is not None and (fault := replay[step].fault):
        details.append(f"Fault: {fault}")
    return scene_png(snapshot.content.scene, snapshot.title, details, height=height)


def page_frames(
    current: Snapshot[State], presenter: Presenter, evaluate: Callable[[State], Snapshot[State]]
) -> Iterator[PageFrame]:
    """The current view, and then the other terms or some other steps. `evaluate` draws any state."""
    state, replay, described = current.state, current.computed.replay, current.described
    if replay is not None and state.step is not None:
        layers = current.content.scene.layers
        num_positions = sum(len(layer.positions) for layer in layers if not isinstance(layer, Lines))
        limit = max(2, int(_REPLAY_BYTES / (_BYTES_PER_POSITION * num_positions + _BYTES_PER_STEP)))
        steps = replay.fewer_steps(limit, state.step, state.item)
        for step in dict.fromkeys([state.step, *steps]):
            snapshot = evaluate(replace(state, step=step, selected=None, defect=None))
            content = replace(snapshot.content, timeline=presenter.timeline(replay, steps, step, state.item))
            yield ["seek", steps.index(step)], content, presenter.tables(snapshot)
        return
    terms = [] if described is None or described.gradient is None else list(described.gradient.terms)
    for term in dict.fromkeys([state.term, *([None, *terms] if len(terms) > 1 else [])]):
        snapshot = evaluate(replace(state, term=term))
        yield ["term", term], snapshot.content, presenter.tables(snapshot)
