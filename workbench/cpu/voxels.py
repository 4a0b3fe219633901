"""Grouping points by the voxel that they are in, with a hash table, and averaging over the groups.

A cell's key is 64 bits. Near a reference cell, it packs the offsets from that cell, and so is exact. Any
other key is a hash with its top bit set, and two points that share it are compared. No extent is too large.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from workbench.cpu import simd
from workbench.cpu.distances import dims_argument
from workbench.cpu.jit import as_array, as_flat_mask, inline, kernel, signed, unsigned
from workbench.cpu.threads import parallel_for, sequential_ranges

_MULTIPLIER = unsigned(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, which spreads any bit upwards.
_HASHED = unsigned(1 << 63)
_LOOKAHEAD = 64  # A table's slot is prefetched this many points ahead.
_LEAST_BITS = 4
# A small table grows fourfold, which saves rehashing. From this size on it doubles, which saves memory.
_DOUBLING_BITS = 20
_REFERENCE_SAMPLES = 15


class _Grid(NamedTuple):
    size: float
    origin: np.ndarray  # (D,)
    references: np.ndarray  # (N, D) a typical point of each item.


class _Table(NamedTuple):
    """The voxels of the item at hand, by linear probing. It grows through a buffer that fits any item."""

    slots: np.ndarray  # (slots, 2) a key, and its voxel's number plus 1. That is 0 in a free slot.
    voxel_keys: np.ndarray  # (N P,) the key of each voxel so far.
    first_rows: np.ndarray  # (N P,) the first point of each voxel whose key is a hash.
    state: np.ndarray  # The number of voxels so far, the item's first voxel, and log2 of the slots in use.


def voxel_ids(points: Tensor, valid: Tensor | None, size: float, origin: list[float]) -> Tensor:
    """See `portable.voxels.voxel_ids`."""
    items, count, dims = points.shape
    rows, mask = as_array(points).reshape(-1, dims), as_flat_mask(valid)
    grid = _Grid(size, np.array(origin, np.float64), _typical_points(rows.reshape(points.shape)))
    keys = np.empty(len(rows), np.uint64)
    parallel_for(lambda a, b: _make_keys(a, b, rows, grid, dims_argument(dims), keys), len(rows), 32768)

    ids = keys.view(np.int64)  # Each point's number takes the place of its key.
    # Pages that are never touched cost nothing.
    slots = np.empty((1 << max(count.bit_length() + 1, _LEAST_BITS), 2), np.uint64)
    table = _Table(slots, np.empty_like(keys), np.empty(len(rows), np.int64), np.zeros(3, np.int64))
    for start, stop in sequential_ranges(len(rows), 1 << 18):
        _number_voxels(start, stop, rows, mask, grid, keys, table, ids)
    return torch.from_numpy(ids).view(items, count)


def _typical_points(points: np.ndarray) -> np.ndarray:
    """(N, D) the median of a few finite points of each item. A poor one costs only time."""
    samples = np.sort(points[:, :: max(points.shape[1] // _REFERENCE_SAMPLES, 1)], 1)  # NaN goes last.
    middle = (np.isfinite(samples).sum(1, keepdims=True) - 1) // 2
    return np.nan_to_num(np.take_along_axis(samples, middle, 1)[:, 0]).astype(np.float64)


@inline
def _cell(coordinate: float, axis: int, grid: _Grid) -> float:
    return np.floor((coordinate - grid.origin[axis]) / grid.size) + 0.0  # Adding 0 turns -0 into 0.


@kernel
def _make_keys(
    start: int, stop: int, points: np.ndarray, grid: _Grid, runtime_dims: int | None, keys: np.ndarray
) -> None:
    dims = 3 if runtime_dims is None else runtime_dims
    count, bits = len(points) // len(grid.references), min(63 // dims, 32)
    reach = 0.5 * (1 << bits)
    for item in range(start // count, (stop - 1) // count + 1):
        reference = grid.references[item]
        for row in range(unsigned(max(start, item * count)), unsigned(min(stop, (item + 1) * count))):
            key, is_near = unsigned(0), bits > 0
            for axis in range(dims):
                offset = _cell(points[row, axis], axis, grid) - _cell(reference[axis], axis, grid)
                is_near &= abs(offset) < reach
                key = key << unsigned(bits) | unsigned(signed(offset + reach if is_near else 0.0))
            if not is_near:
                key = unsigned(0)
                for axis in range(dims):
                    cell = _cell(points[row, axis], axis, grid)
                    value = np.float64(points[row, axis] if np.isinf(cell) else cell)
                    key ^= unsigned(value.view(np.uint64))
                    key = (key ^ key >> unsigned(32)) * _MULTIPLIER
                key |= _HASHED
            keys[row] = key


@inline
def _home_slot(key: int, bits: int) -> int:
    mixed = key * _MULTIPLIER
    return (mixed ^ mixed >> unsigned(32)) * _MULTIPLIER >> unsigned(64 - bits)


@inline
def _share_cell(points: np.ndarray, row: int, other: int, grid: _Grid) -> bool:
    is_same = True
    for axis in range(points.shape[1]):
        a, b = points[row, axis], points[other, axis]
        cell = _cell(a, axis, grid)
        is_same &= a == b if np.isinf(cell) else cell == _cell(b, axis, grid)
    return is_same


@kernel
def _number_voxels(
    start: int,
    stop: int,
    points: np.ndarray,
    valid: np.ndarray,
    grid: _Grid,
    keys: np.ndarray,
    table: _Table,
    ids: np.ndarray,
) -> None:
    """Look up the points `start:stop`, and give each new cell the next number."""
    slots, voxel_keys, first_rows, state = table
    total, first_voxel, bits = state[0], state[1], state[2]
    count, one = len(points) // len(grid.references), unsigned(1)
    next_item_row = -(-start // count) * count
    for row in range(start, stop):
        starts_item = row == next_item_row
        if starts_item or 2 * (total - first_voxel) > 1 << bits:
            if starts_item:
                first_voxel, bits, next_item_row = total, _LEAST_BITS, row + count
            else:
                bits += 2 if bits < _DOUBLING_BITS and 4 << bits <= len(slots) else 1
            for i in range(1 << bits):
                slots[i, 1] = 0
            for voxel in range(first_voxel, total):
                simd.prefetch(slots, _home_slot(voxel_keys[min(voxel + _LOOKAHEAD, total - 1)], bits))
                key = voxel_keys[voxel]
                slot = _home_slot(key, bits)
                while slots[slot, 1]:
                    slot = (slot + one) & unsigned((1 << bits) - 1)
                slots[slot, 0], slots[slot, 1] = key, voxel + 1
        if len(valid) and not valid[row]:
            ids[row] = -1
            continue
        simd.prefetch(slots, _home_slot(keys[min(row + _LOOKAHEAD, stop - 1)], bits))
        key = keys[row]
        slot = _home_slot(key, bits)
        while True:
            voxel = signed(slots[slot, 1]) - 1
            if voxel < 0:
                voxel, voxel_keys[total] = total, key
                if key >= _HASHED:
                    first_rows[voxel] = row
                total += 1
                slots[slot, 0], slots[slot, 1] = key, total
                break
            if slots[slot, 0] == key and (key < _HASHED or _share_cell(points, row, first_rows[voxel], grid)):
                break
            slot = (slot + one) & unsigned((1 << bits) - 1)
        ids[row] = voxel
    state[0], state[1], state[2] = total, first_voxel, bits


def voxel_means(values: Tensor, ids: Tensor, count: int) -> Tensor:
    """See `portable.voxels.voxel_means`.

    A row of `totals` holds a voxel's count and its sums, in float64. That has digits to spare for float32
    values. For float64, the sums are of the differences to the voxel's first values, which follow them.
    """
    rows, bins, width = as_array(values), as_array(ids), values.shape[1]
    totals = np.zeros((count, 1 + width * (2 if rows.dtype == np.float64 else 1)))
    means, runtime_width = np.empty((count, width), rows.dtype), dims_argument(width)
    for start, stop in sequential_ranges(len(rows), 1 << 18):
        _add_rows(start, stop, rows, bins, runtime_width, totals)
    parallel_for(lambda start, stop: _divide(start, stop, totals, means), count, 32768)
    return torch.from_numpy(means)


@kernel
def _add_rows(
    start: int, stop: int, values: np.ndarray, ids: np.ndarray, runtime_width: int | None, totals: np.ndarray
) -> None:
    width = 3 if runtime_width is None else runtime_width
    has_firsts = totals.shape[1] > 1 + width
    for row in range(start, stop):
        simd.prefetch(totals, ids[min(row + _LOOKAHEAD, stop - 1)])
        if ids[row] >= 0:
            total = totals[unsigned(ids[row])]
            for column in range(width):
                value = np.float64(values[unsigned(row), column])
                if has_firsts:
                    if total[0] == 0 and np.isfinite(value):
                        total[1 + width + column] = value
                    value -= total[1 + width + column]
                total[1 + column] += value
            total[0] += 1


@kernel
def _divide(start: int, stop: int, totals: np.ndarray, means: np.ndarray) -> None:
    width = means.shape[1]
    has_firsts = totals.shape[1] > 1 + width
    for voxel in range(start, stop):
        total = totals[unsigned(voxel)]
        for column in range(width):
            first = total[1 + width + column] if has_firsts else 0.0
            means[unsigned(voxel), column] = first + total[1 + column] / total[0]
