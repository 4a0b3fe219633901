"""HTML with buttons in it."""

from collections.abc import Callable

import traitlets

from workbench.view.widgets.bundle import BundledWidget


class Text(BundledWidget):
    """Shows the HTML in `value`. A button made by `markup.button` calls `act` with its action.

    Unlike with `ipywidgets.HTML`, a press counts even if `value` changes while the button is down.
    """

    kind = "text"

    value = traitlets.Unicode().tag(sync=True)

    def __init__(self, act: Callable[..., None]) -> None:
        super().__init__()
        self.on_msg(lambda _widget, action, _buffers: act(*action))
