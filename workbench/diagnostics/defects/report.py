"""The result of `diagnose`, and how it prints."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple, SupportsIndex, overload

from torch import Tensor

from workbench.checkpoints import State, make_state, public_class, read_state
from workbench.checks import counted
from workbench.diagnostics.defects.catalog import (
    DEFECTS,
    SEVERITIES,
    describe_counts,
    preview_indices,
    sort_by_severity,
    worst_severity,
)
from workbench.diagnostics.defects.connectivity import Connectivity
from workbench.diagnostics.defects.finder import DefectFinder
from workbench.diagnostics.defects.nonfinite_data import DataField, has_nonfinite_data, nonfinite_fields
from workbench.diagnostics.defects.open_seams import without_open_seams
from workbench.diagnostics.snapshots import SnapshotContext
from workbench.diagnostics.table import SummaryTable
from workbench.mesh import Mesh, MeshBatch
from workbench.mesh.attributes import with_own_storage
from workbench.torch_internals import register_pytree_node

_MAX_SHOWN_ITEMS = 10


class Findings(NamedTuple):
    """What `diagnose` found in one unbatched mesh.

    Attributes:
        indices: The sorted indices under every report key, whether there are any or not.
        num_verts, num_faces: The size of the mesh.
        nonfinite_fields: The data fields that contain NaN or infinity.
    """

    indices: dict[str, Tensor]
    num_verts: int
    num_faces: int
    nonfinite_fields: tuple[DataField, ...] = ()

    @property
    def counts(self) -> dict[str, int]:
        """The number of elements under each report key that has any."""
        return {key: len(indices) for key, indices in self.indices.items() if indices.numel()}

    @property
    def has_error(self) -> bool:
        return worst_severity(self.counts) == "error"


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
        self._content = content  # For a batch, the reports of its items.
        self._mesh = mesh  # A snapshot. Viewers get it from `report_snapshot`.

    @property
    def ok(self) -> bool:
        """Whether no item has an error, a defect that stops an operator. Warnings do not count."""
        return not any(findings.has_error for _, findings in iter_findings(self))

    @property
    def bad_items(self) -> list[int | tuple[int, ...]]:
        """A batch's items with errors: an int each for one batch dimension, a tuple each for several."""
        if isinstance(self._content, Findings):
            raise AttributeError("This is the report of one mesh, which has no items. Use report.ok.")
        return [_as_item_index(item) for item, findings in iter_findings(self) if findings.has_error]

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
            indices={key: with_own_storage(indices) for key, indices in content.indices.items()},
            num_verts=content.num_verts,
            num_faces=content.num_faces,
            nonfinite_fields=content.nonfinite_fields,
        )

    def __setstate__(self, state: State) -> None:
        state = read_state(Report, state)
        self._mesh = state["mesh"]
        if "items" in state:
            self._content = state["items"]
            return
        keys = "indices", "num_verts", "num_faces", "nonfinite_fields"
        self._content = Findings(*[state[key] for key in keys])
        if DEFECTS.keys() - self._content.indices.keys():
            assert isinstance(self._mesh, Mesh)
            self._content = _with_missing_keys(self._content, self._mesh)

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> SummaryTable:
        if isinstance(self._content, Findings):
            return _mesh_table(self._content)
        return _batch_table(dict(iter_findings(self)))


def iter_findings(report: Report) -> Iterator[tuple[tuple[int, ...], Findings]]:
    """The findings for each unbatched mesh of a report, with its index in the batch: () for a single mesh."""
    if isinstance(report._content, Findings):
        yield (), report._content
        return
    for i, item_report in enumerate(report._content):
        for item, findings in iter_findings(item_report):
            yield (i, *item), findings


def report_snapshot(report: Report) -> Mesh | MeshBatch:
    """The copy on the CPU of the mesh that was diagnosed, for viewers."""
    return report._mesh


def _with_missing_keys(findings: Findings, mesh: Mesh) -> Findings:
    """The findings of an earlier release, with the keys that it did not have computed from the mesh."""
    mesh = without_open_seams(mesh)
    fields, device = nonfinite_fields(mesh), findings.indices["nonfinite_vertices"].device
    finder = DefectFinder(mesh.verts, Connectivity.of(mesh), has_nonfinite_data(mesh, fields))
    indices = {
        key: findings.indices[key] if key in findings.indices else kind.find(finder).to(device)
        for key, kind in DEFECTS.items()
    }
    return findings._replace(indices=indices, nonfinite_fields=fields)


def _as_item_index(item: tuple[int, ...]) -> int | tuple[int, ...]:
    """An int for one batch dimension, and a tuple for several."""
    return item[0] if len(item) == 1 else item


def _mesh_table(findings: Findings) -> SummaryTable:
    size_text = f"{counted(findings.num_verts, 'vertex', 'vertices')}, {counted(findings.num_faces, 'face')}"
    rows = []
    for key in sort_by_severity(findings.counts):
        kind, indices = DEFECTS[key], findings.indices[key]
        effect = kind.effect
        if key == "nonfinite_data":
            fields = ", ".join(f"{attribute}[{name!r}]" for attribute, name in findings.nonfinite_fields)
            effect = f"In {fields}. {effect}"
        rows.append([kind.severity, key, f"{len(indices):,}", preview_indices(indices), effect, kind.advice])
    if not rows:
        return SummaryTable(f"OK: no defects found ({size_text})")
    status = "Not OK" if findings.has_error else "OK"
    return SummaryTable(
        f"{status}: {counted(len(rows), 'kind')} of defect ({size_text})",
        ["Severity", "Defect", "Count", "Indices", "Effect", "Fix"],
        rows,
        footer="See where they are with wb.show(report).",
        num_sentence_columns=2,
    )


def _batch_table(findings_by_item: dict[tuple[int, ...], Findings]) -> SummaryTable:
    counts = {item: findings.counts for item, findings in findings_by_item.items()}
    severities = {item: severity for item in counts if (severity := worst_severity(counts[item]))}
    size_text = counted(len(counts), "item")
    if not severities:
        return SummaryTable(f"OK: no defects found in {size_text}")
    worst_first = sorted(severities, key=lambda item: SEVERITIES.index(severities[item]))
    rows = [
        [str(_as_item_index(item)), severities[item], describe_counts(counts[item])]
        for item in worst_first[:_MAX_SHOWN_ITEMS]
    ]
    footer = (
        f"Print report[{', '.join(map(str, worst_first[0]))}] for effects and fixes. "
        "See where they are with wb.show(report)."
    )
    if num_hidden := len(worst_first) - len(rows):
        footer = f"Not shown: {counted(num_hidden, 'more item')} with defects. {footer}"
    num_bad = list(severities.values()).count("error")
    title = f"Not OK: errors in {num_bad:,} of {size_text}" if num_bad else f"OK: no errors in {size_text}"
    return SummaryTable(title, ["Item", "Severity", "Defects"], rows, footer=footer)


# The fields of `Findings` other than the indices, or None for a batch; and the mesh.
_PytreeContext = tuple[tuple[int, int, tuple[DataField, ...]] | None, SnapshotContext]


def _flatten(report: Report) -> tuple[list[Any], _PytreeContext]:
    content = report._content
    if isinstance(content, Findings):
        return [content.indices], (content[1:], SnapshotContext(report._mesh))
    return list(content), (None, SnapshotContext(report._mesh))


def _unflatten(children: Any, context: _PytreeContext) -> Report:
    other_fields, snapshot = context
    if other_fields is None:
        return Report(list(children), snapshot.mesh)
    (indices,) = children
    return Report(Findings(indices, *other_fields), snapshot.mesh)


register_pytree_node(Report, _flatten, _unflatten, serialized_type_name="workbench.Report")
