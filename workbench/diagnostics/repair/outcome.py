"""What a repair did and what it left, in words."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from workbench.checks import counted
from workbench.diagnostics.defects.kinds import DEFECTS, first_few, summary
from workbench.diagnostics.repair.draft import Actions
from workbench.diagnostics.repair.fixes import FIXES
from workbench.diagnostics.table import Table

_SHOWN_ITEMS = 10


def done_in_words(actions: Mapping[str, Actions]) -> str:
    """Such as "2 slivers collapsed, 1 duplicate face dropped"."""
    return ", ".join(
        f"{counted(len(ids), *DEFECTS[key].label)} {action}"
        for key, done in actions.items()
        for action, ids in done.items()
    )


def left_in_words(remaining: Mapping[str, Tensor], opened: int) -> list[str]:
    """A line for each kind of defect that is left, with the reason, and one for edges that have opened."""
    lines = [f"Left: {summary({key: len(ids)})}. {FIXES[key].why_left}" for key, ids in remaining.items()]
    return lines + _opened(opened)


def mesh_table(
    actions: Mapping[str, Actions], remaining: Mapping[str, Tensor], opened: int, size: tuple[int, int]
) -> Table:
    rows = [
        [key, f"{len(ids):,}", action, first_few(ids)]
        for key, done in actions.items()
        for action, ids in done.items()
    ]
    subject = f"{counted(len(actions), 'kind')} of defect"
    return Table(
        _title(subject, size, changed=bool(actions), left=bool(remaining)),
        ["Defect", "Count", "Change", "Indices before"],
        rows,
        "\n".join(left_in_words(remaining, opened)),
    )


def batch_table(
    actions: Sequence[Mapping[str, Actions]],
    remaining: Sequence[Mapping[str, Tensor]],
    opened: int,
    size: tuple[int, int],
) -> Table:
    listed = [item for item in range(len(actions)) if actions[item] or remaining[item]]
    rows = [
        [str(item), done_in_words(actions[item]), summary({k: len(x) for k, x in remaining[item].items()})]
        for item in listed[:_SHOWN_ITEMS]
    ]
    lines = []
    if hidden := len(listed) - len(rows):
        lines.append(f"Not shown: {counted(hidden, 'more item')}. See .actions and .remaining.")
    for key, fix in FIXES.items():
        if count := sum(len(left[key]) for left in remaining if key in left):
            lines.append(f"Left: {summary({key: count})}. {fix.why_left}")
    subject = f"{sum(map(bool, actions)):,} of {counted(len(actions), 'item')}"
    title = _title(subject, size, changed=any(actions), left=any(remaining))
    return Table(title, ["Item", "Done", "Left"], rows, "\n".join(lines + _opened(opened)))


def _title(subject: str, size: tuple[int, int], *, changed: bool, left: bool) -> str:
    elements = f"{counted(size[0], 'vertex', 'vertices')}, {counted(size[1], 'face')}"
    if changed:
        return f"{'Partly repaired' if left else 'Repaired'} {subject} (now {elements})"
    return f"{'Nothing could be repaired safely' if left else 'Nothing to repair'} ({elements})"


def _opened(count: int) -> list[str]:
    return [f"The surface has {counted(count, 'more boundary edge')} than before."] if count else []
