"""The result of `diagnose`, and how it prints."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple, SupportsIndex, overload

from torch import Tensor

from workbench.checkpoints import State, make_state, public_class, read_state
from workbench.checks import counted
from workbench.diagnostics.defects.connectivity import indices
from workbench.diagnostics.defects.fields import Field, bad_fields, bad_vertices
from workbench.diagnostics.defects.kinds import DEFECTS, SEVERITIES, by_severity, first_few, summary, worst
from workbench.diagnostics.snapshots import Aside
from workbench.diagnostics.table import Table
from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.attributes import standalone
from workbench.torch_internals import register_pytree_node

_SHOWN_ITEMS = 10


class Findings(NamedTuple):
    """The defects of one mesh, by report key, its size, and the names of its data that is not finite."""

    indices: dict[str, Tensor]
    num_verts: int
    num_faces: int
    bad_fields: tuple[Field, ...] = ()


@public_class()
class Report:
    """The defects that `diagnose` found. Print it to see what each one breaks and how to fix it.

    The report of one mesh reads like a dict: `report[key]` is a sorted int64 tensor (n,) of vertex or face
    numbers, or (n, 2) of the vertex pairs of edges, on the mesh's device. The report of a batch reads like a
    list: `report[i]` is the report of item `i`, in that item's own numbering.

    Example:
        >>> clouds = torch.zeros(3, 10, 3)
        >>> clouds[1, 7] = torch.inf
        >>> report = wb.diagnose(clouds)
        >>> report.bad_items
        [1]
        >>> report[1]["nonfinite_vertices"]
        tensor([7])
    """

    def __init__(self, content: "Findings | list[Report]", mesh: Mesh | MeshBatch) -> None:
        self._content = content
        self._mesh = mesh  # A snapshot, for viewers.

    @property
    def ok(self) -> bool:
        """Whether no item has an error, a defect that stops an operator. Warnings do not count."""
        return not any(_has_error(findings) for _, findings in self._walk())

    @property
    def bad_items(self) -> list[int | tuple[int, ...]]:
        """A batch's items with errors: an int each for one batch dimension, a tuple each for several."""
        if isinstance(self._content, Findings):
            raise AttributeError("This is the report of one mesh, which has no items. Use report.ok.")
        return [_item_name(item) for item, findings in self._walk() if _has_error(findings)]

    def keys(self) -> list[str]:
        """The names of the kinds of defect that were looked for, found or not."""
        if not isinstance(self._content, Findings):
            raise TypeError("This is the report of a batch. Choose an item first: report[0].keys().")
        return list(self._content.indices)

    def items(self) -> list[tuple[str, Tensor]]:
        """Each key with its indices."""
        return [(key, self[key]) for key in self.keys()]

    @overload
    def __getitem__(self, key: str) -> Tensor: ...
    @overload
    def __getitem__(self, key: SupportsIndex | tuple[int, ...]) -> "Report": ...
    def __getitem__(self, key: str | SupportsIndex | tuple[int, ...]) -> "Tensor | Report":
        if isinstance(key, tuple):
            return self[key[0]][key[1:]] if key else self
        if isinstance(self._content, Findings):
            if key not in self._content.indices:
                raise KeyError(f"The report of one mesh has the keys {', '.join(self.keys())}; got {key!r}.")
            return self._content.indices[str(key)]
        if isinstance(key, str):
            raise KeyError(f"This is the report of a batch. Choose an item first: report[0][{key!r}].")
        item = operator.index(key)
        if not -len(self) <= item < len(self):
            raise IndexError(f"There is no item {item} in a batch of {len(self)}.")
        return self._content[item]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._content.indices if isinstance(self._content, Findings) else self._content)

    def __len__(self) -> int:
        return len(self._content.indices if isinstance(self._content, Findings) else self._content)

    def __bool__(self) -> bool:
        raise TypeError("A report is neither true nor false. Use report.ok.")

    def __getstate__(self) -> State:
        content = self._content
        if not isinstance(content, Findings):
            return make_state(mesh=self._mesh, items=content)
        return make_state(
            mesh=self._mesh,
            # An item's indices are views, which would be stored with those of its whole batch.
            indices={key: standalone(found) for key, found in content.indices.items()},
            num_verts=content.num_verts,
            num_faces=content.num_faces,
            nonfinite_fields=content.bad_fields,
        )

    def __setstate__(self, state: State) -> None:
        state = read_state(Report, state)
        self._mesh = state["mesh"]
        if "items" in state:
            self._content = state["items"]
            return
        keys = "indices", "num_verts", "num_faces", "nonfinite_fields"
        self._content = Findings(*[state[key] for key in keys])
        if "nonfinite_data" not in self._content.indices:
            # The report is older than this key, but its snapshot has the data.
            assert isinstance(self._mesh, Mesh)
            found, fields = self._content.indices, bad_fields(self._mesh)
            bad = indices(bad_vertices(self._mesh, fields))
            found = found | {"nonfinite_data": bad.to(found["nonfinite_vertices"].device)}
            self._content = self._content._replace(indices={k: found[k] for k in DEFECTS}, bad_fields=fields)

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        if isinstance(self._content, Findings):
            return _mesh_table(self._content)
        return _batch_table(dict(self._walk()))

    def _walk(self, item: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Findings]]:
        if isinstance(self._content, Findings):
            yield item, self._content
        else:
            for index, report in enumerate(self._content):
                yield from report._walk((*item, index))


def _item_name(item: tuple[int, ...]) -> int | tuple[int, ...]:
    return item[0] if len(item) == 1 else item


def _present(findings: Findings) -> dict[str, Tensor]:
    return {key: found for key, found in findings.indices.items() if found.numel()}


def _has_error(findings: Findings) -> bool:
    return worst(_present(findings)) == "error"


def _mesh_table(findings: Findings) -> Table:
    size = f"{counted(findings.num_verts, 'vertex', 'vertices')}, {counted(findings.num_faces, 'face')}"
    rows = []
    for key in by_severity(_present(findings)):
        defect, found = DEFECTS[key], findings.indices[key]
        effect = defect.breaks
        if key == "nonfinite_data":
            effect = f"In {', '.join(f'{kind}[{name!r}]' for kind, name in findings.bad_fields)}. {effect}"
        rows.append([defect.severity, key, f"{len(found):,}", first_few(found), effect, defect.fix])
    if not rows:
        return Table(f"OK: no defects found ({size})")
    verdict = "Not OK" if _has_error(findings) else "OK"
    return Table(
        f"{verdict}: {counted(len(rows), 'kind')} of defect ({size})",
        ["Severity", "Defect", "Count", "Indices", "Effect", "Fix"],
        rows,
        footer="See where they are with wb.show(report).",
        prose=2,
    )


def _batch_table(batch: dict[tuple[int, ...], Findings]) -> Table:
    counts = {item: {key: len(ids) for key, ids in _present(found).items()} for item, found in batch.items()}
    grades = {item: grade for item in batch if (grade := worst(counts[item]))}
    size = counted(len(batch), "item")
    if not grades:
        return Table(f"OK: no defects found in {size}")
    listed = sorted(grades, key=lambda item: SEVERITIES.index(grades[item]))
    rows = [[str(_item_name(item)), grades[item], summary(counts[item])] for item in listed[:_SHOWN_ITEMS]]
    bad, hidden = list(grades.values()).count("error"), len(listed) - len(rows)
    more = f"Not shown: {counted(hidden, 'more item')} with defects. " if hidden else ""
    return Table(
        f"Not OK: errors in {bad:,} of {size}" if bad else f"OK: no errors in {size}",
        ["Item", "Severity", "Defects"],
        rows,
        footer=f"{more}Print report[{', '.join(map(str, listed[0]))}] for effects and fixes. "
        "See where they are with wb.show(report).",
    )


_Structure = tuple[tuple[int, int, tuple[Field, ...]] | None, Aside]  # None for a batch.


def _flatten(report: Report) -> tuple[list[Any], _Structure]:
    content = report._content
    if isinstance(content, Findings):
        return [content.indices], (content[1:], Aside(report._mesh))
    return list(content), (None, Aside(report._mesh))


def _unflatten(children: Any, structure: _Structure) -> Report:
    size, aside = structure
    return Report(list(children) if size is None else Findings(next(iter(children)), *size), aside.mesh)


register_pytree_node(Report, _flatten, _unflatten, serialized_type_name="workbench.Report")
