"""One mesh or cloud of a scene, with its quantities."""

from dataclasses import dataclass
from functools import cached_property

from workbench.view.model.arrays import Floats
from workbench.view.model.frame import Frame
from workbench.view.model.geometry import Geometry
from workbench.view.model.gradient import Gradient
from workbench.view.model.quantity import Quantity, own_colors


@dataclass(frozen=True, eq=False)
class Structure:
    """A geometry, where it is drawn, and what can be drawn on it.

    Attributes:
        verts: The positions (V, 3) that are drawn, which may be smoothed ones, NaN and all.
        frame: The part of space that it needs.
        given: The quantities that came with it, apart from the mesh's own data and the gradient.
        term: The term of the `gradient` that is drawn; None for their sum.
        earlier: Positions (V, 3) from before some became non-finite, if any are known.
        continues: Whether it replaces the same mesh at an earlier time.
        title: What the header calls it, if not "Mesh" or "Point cloud".
        figures: The names and values of what was measured on it as a whole, for the side bar.
    """

    name: str
    geometry: Geometry
    verts: Floats
    frame: Frame
    given: tuple[Quantity, ...] = ()
    gradient: Gradient | None = None
    term: str | None = None
    earlier: Floats | None = None
    continues: bool = False
    title: str = ""
    figures: tuple[tuple[str, str], ...] = ()

    @cached_property
    def featured(self) -> list[Quantity]:
        """The quantities that are drawn unless the user chooses others: the given, and then the gradient."""
        if self.gradient is None:
            return list(self.given)
        term = self.gradient.term(self.term)
        return [*self.given, term.vectors, term.sizes]

    @cached_property
    def colorings(self) -> dict[str, Quantity]:
        """The quantities that can color it, by name."""
        own = own_colors(self.geometry.quantities)
        return self._by_name("scalars", "colors", preferred=[own] if own else [])

    @cached_property
    def vector_fields(self) -> dict[str, Quantity]:
        return self._by_name("vectors", preferred=[])

    @cached_property
    def default_coloring(self) -> Quantity | None:
        featured = (each for each in self.featured if each.kind != "vectors" and each.is_default)
        return next(featured, None) or own_colors(self.geometry.quantities)

    @property
    def default_vectors(self) -> Quantity | None:
        return next((each for each in self.featured if each.kind == "vectors"), None)

    def coloring(self, name: str | None) -> Quantity | None:
        """What colors it while the quantity of this name is chosen: that one, or else its default."""
        return None if name is None else self.colorings.get(name, self.default_coloring)

    def vectors(self, name: str | None) -> Quantity | None:
        """As `coloring`, for the lines."""
        return None if name is None else self.vector_fields.get(name, self.default_vectors)

    def _by_name(self, *kinds: str, preferred: list[Quantity]) -> dict[str, Quantity]:
        found: dict[str, Quantity] = {}
        for quantity in *self.featured, *preferred, *self.geometry.quantities:
            if quantity.kind in kinds:
                found.setdefault(quantity.name, quantity)
        return found
