"""The traits that every viewer has, and what each may hold."""

import difflib
from typing import Any

import traitlets

from workbench.diagnostics.defects import DEFECTS
from workbench.view import defects, inspector
from workbench.view.model.camera import UPS
from workbench.view.items import Items, public
from workbench.view.subject import Subject
from workbench.view.widgets.traits import Checked, Choice, as_integer, report_keys


class Settings(traitlets.HasTraits):
    """The traits tagged `setting` decide the picture. They are checked against the mesh that is on show."""

    item = Checked(None).tag(setting=True)
    marks = Checked(tuple(DEFECTS)).tag(setting=True)
    defect = Checked(None).tag(setting=True)
    selected = Checked(None).tag(setting=True)
    up = Choice(UPS, "z").tag(setting=True)
    color = traitlets.Bool(True).tag(setting=True)
    lines = traitlets.Bool(True).tag(setting=True)
    term = traitlets.Unicode(None, allow_none=True).tag(setting=True)
    error = traitlets.Instance(Exception, allow_none=True, read_only=True)

    _items: Items
    _subject: Subject

    def __setattr__(self, name: str, value: Any) -> None:
        """Refuses an unknown name, since `lab.color = False` would otherwise do nothing, silently."""
        if not name.startswith("_") and not hasattr(type(self), name):
            names = sorted(trait for trait in self.trait_names() if trait != "error")
            near = difflib.get_close_matches(name.lower(), names, 1)
            advice = f"Did you mean {near[0]!r}?" if near else f"Its settings are {', '.join(names)}."
            raise AttributeError(f"{type(self).__name__} has no setting {name!r}. {advice}")
        super().__setattr__(name, value)

    def _terms(self) -> list[str] | None:
        """The names of the loss's terms; None while they are not known."""
        raise NotImplementedError

    @traitlets.validate("item")
    def _check_item(self, proposal: traitlets.Bunch) -> Any:
        try:
            return public(self._items.place(proposal.value))
        except (IndexError, TypeError):
            shape = self._items.shape
            problem = (
                f"must index a batch of shape {shape}" if shape else "must be None, for this is no batch"
            )
            raise traitlets.TraitError(f"item {problem}; got {proposal.value!r}.") from None

    @traitlets.validate("marks")
    def _check_marks(self, proposal: traitlets.Bunch) -> tuple[str, ...]:
        return report_keys("marks", proposal.value, DEFECTS)

    @traitlets.validate("defect")
    def _check_defect(self, proposal: traitlets.Bunch) -> defects.Defect | None:
        if proposal.value is None:
            return None
        found = self._subject.found
        try:
            key, place = (proposal.value, 0) if isinstance(proposal.value, str) else proposal.value
            return key, range(len(found[key]))[as_integer(place)]
        except (IndexError, KeyError, TypeError, ValueError):
            have = ", ".join(f"{len(ids):,} {key}" for key, ids in found.items()) or "no defects"
            raise traitlets.TraitError(
                f"defect must be None, a report key or (key, position), not {proposal.value!r}. "
                f"This mesh has {have}."
            ) from None

    @traitlets.validate("selected")
    def _check_selected(self, proposal: traitlets.Bunch) -> inspector.Selected | None:
        if proposal.value is None:
            return None
        try:
            selected = inspector.as_selected(proposal.value)
        except (TypeError, ValueError):
            raise traitlets.TraitError(
                'selected must be None, a vertex\'s index, ("vertex", i), ("face", i), ("edge", (i, j)) or '
                f'("sample", i), not {proposal.value!r}.'
            ) from None
        if not inspector.exists(self._subject, selected):
            raise traitlets.TraitError(
                f"selected: there is no {selected[0]} {selected[1]} in {self._subject.size}."
            )
        return selected

    @traitlets.validate("term")
    def _check_term(self, proposal: traitlets.Bunch) -> str | None:
        terms = self._terms()
        if proposal.value is not None and terms is not None and proposal.value not in terms:
            raise traitlets.TraitError(f"term must be None or one of {terms}, not {proposal.value!r}.")
        return proposal.value
