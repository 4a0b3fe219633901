"""Which frames an exported page holds: one for each term of a loss, or for some of a replay's steps."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from workbench.view.model.transitions import State
from workbench.view.render.page import PageFrame
from workbench.view.render.presenter import Presenter, Snapshot
from workbench.view.scene.layers import Lines

# An exported replay leaves out evenly spaced steps to stay near this many bytes.
_REPLAY_BYTES = 25e6
# What a step adds for each drawn position (its coordinates, gradient and color), and for its lines and text.
_BYTES_PER_POSITION, _BYTES_PER_STEP = 40, 1e5


def page_frames(
    current: Snapshot[State], presenter: Presenter, evaluate: Callable[[State], Snapshot[State]]
) -> Iterator[PageFrame]:
    """The current view, and then the others that the page can go to. `evaluate` draws any state."""
    state, replay, described = current.state, current.computed.replay, current.described
    if replay is not None and state.step is not None:
        layers = current.content.scene.layers
        num_positions = sum(len(layer.positions) for layer in layers if not isinstance(layer, Lines))
        limit = max(2, int(_REPLAY_BYTES / (_BYTES_PER_POSITION * num_positions + _BYTES_PER_STEP)))
        steps = replay.fewer_steps(limit, state.step)
        for step in dict.fromkeys([state.step, *steps]):
            snapshot = evaluate(replace(state, step=step, selected=None, defect=None))
            content = replace(snapshot.content, timeline=presenter.timeline(replay, steps, step))
            yield ["seek", steps.index(step)], content, presenter.tables(snapshot)
        return
    terms = [] if described is None or described.gradient is None else list(described.gradient.terms)
    for term in dict.fromkeys([state.term, *([None, *terms] if len(terms) > 1 else [])]):
        snapshot = evaluate(replace(state, term=term))
        yield ["term", term], snapshot.content, presenter.tables(snapshot)
