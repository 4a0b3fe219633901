"""Exact orientation tests, for any finite float64 coordinates.

A determinant is first computed in floating point, with a bound on its error (Shewchuk, 1997, "Adaptive
precision floating-point arithmetic and fast robust geometric predicates"). If that leaves its sign in doubt,
its terms are added up in one long fixed-point number, which spans every product of three floats. Unlike
Shewchuk's expansions, that can neither overflow nor underflow.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from workbench.cpu.jit import inline, signed, subroutine

# Twice the relative error of a 3 x 3 determinant of differences, as a fraction of its terms' magnitudes.
ROUNDING = 2.0**-49
# More than the absolute error of a product that underflows.
UNDERFLOW = 2.0**-1000

# Four digits hold a mantissa at any alignment. A column of the sum gets at most 24 * 12 products of three
# digits, which fit in an int64 without a carry.
_DIGIT_BITS = 18
_DIGIT_MASK = (1 << _DIGIT_BITS) - 1
_MIN_EXPONENT, _MAX_EXPONENT = -1073, 1024  # As `frexp` gives them.
_PRODUCT_DIGITS = 10
_NUM_COLUMNS = 3 * ((_MAX_EXPONENT - _MIN_EXPONENT) // _DIGIT_BITS) + _PRODUCT_DIGITS

# One thread's space for the orientation tests. It is a record, which kernels pass on as a single pointer.
Scratch: TypeAlias = Any
_SCRATCH_FIELDS = [
    ("points", np.float64, (6, 3)),  # The points that the tests are asked about, by their row.
    ("matrix", np.float64, (4, 3)),  # The rows of a determinant.
    ("digits", np.int64, (4, 3, 5)),  # Each entry's four signed digits from the lowest, and its column.
    ("columns", np.int64, (_NUM_COLUMNS,)),  # The sum's digits from the lowest. All zero between two tests.
]
_SCRATCH_DTYPE = np.dtype(_SCRATCH_FIELDS, align=True)


def new_scratch() -> Scratch:
    return np.zeros(1, _SCRATCH_DTYPE)[0]


@inline
def certain_turn(ux: float, uy: float, vx: float, vy: float) -> int:
    """1 if v certainly points to the left of u, -1 if to the right, and 0 if that is in doubt.

    Each coordinate may be a rounded difference.
    """
    left, right = ux * vy, uy * vx
    error = ROUNDING * (abs(left) + abs(right)) + UNDERFLOW
    return signed(left - right > error) - signed(right - left > error)


@subroutine
def orient2d(scratch: Scratch, a: int, b: int, c: int, x: int, y: int) -> int:
    """1 if three of `scratch.points` run counterclockwise in the axes x and y, -1 if clockwise, or else 0."""
    points, matrix = scratch.points, scratch.matrix
    ux, uy = points[b, x] - points[a, x], points[b, y] - points[a, y]
    vx, vy = points[c, x] - points[a, x], points[c, y] - points[a, y]
    turn = certain_turn(ux, uy, vx, vy)
    if turn != 0 or ((ux == 0 or vy == 0) and (uy == 0 or vx == 0)):
        return turn
    for row, point in enumerate((a, b, c)):
        matrix[row, 0], matrix[row, 1], matrix[row, 2] = points[point, x], points[point, y], 1.0
    return _exact_sign(scratch, signed(3))


@subroutine
def orient3d(scratch: Scratch, a: int, b: int, c: int, d: int) -> int:
    """1 if the point d lies in front of the triangle abc, -1 if behind it, and 0 if in its plane."""
    points, matrix = scratch.points, scratch.matrix
    is_exact = True
    for row, point in enumerate((b, c, d)):
        for axis in range(3):
            head, tail = points[point, axis], points[a, axis]
            matrix[row, axis] = difference = head - tail
            is_exact &= (head - difference == tail) & (difference + tail == head)
    determinant = error = 0.0
    for axis in range(3):
        i, j = (axis + 1) % 3, (axis + 2) % 3
        left, right, height = matrix[0, i] * matrix[1, j], matrix[0, j] * matrix[1, i], matrix[2, axis]
        determinant += (left - right) * height
        error += (ROUNDING * (abs(left) + abs(right)) + UNDERFLOW) * abs(height) + UNDERFLOW
    if error < abs(determinant) < np.inf:
        return 1 if determinant > 0 else -1
    if not is_exact:
        for row, point in enumerate((b, c, d, a)):
            for axis in range(3):
                matrix[row, axis] = points[point, axis]
    return _exact_sign(scratch, 4 - signed(is_exact))


@subroutine
def _exact_sign(scratch: Scratch, num_rows: int) -> int:
    """The sign of the determinant of the first three rows of the matrix, each less the fourth, if given."""
    matrix, digits, columns = scratch.matrix, scratch.digits, scratch.columns
    for row in range(num_rows):
        for axis in range(3):
            fraction, exponent = math.frexp(matrix[row, axis])
            mantissa, sign = signed(abs(fraction) * 2.0**53), -1 if fraction < 0 else 1
            position = signed(exponent) - _MIN_EXPONENT
            digits[row, axis, 4], shift = position // _DIGIT_BITS, position % _DIGIT_BITS
            for i in range(4):
                bits = mantissa >> (i * _DIGIT_BITS - shift) if i else mantissa << shift
                digits[row, axis, i] = sign * (bits & _DIGIT_MASK)

    # A determinant is linear in each row, so the fourth row takes the place of each of the others in turn.
    first, last = _NUM_COLUMNS, 0
    for term in range(24 if num_rows == 4 else 6):
        replaced, is_odd = term // 6 - 1, term // 3 % 2
        u, v, w = 3 if replaced == 0 else 0, 3 if replaced == 1 else 1, 3 if replaced == 2 else 2
        x, y, z = term % 3, (term + 1 + is_odd) % 3, (term + 2 - is_odd) % 3
        if matrix[u, x] == 0 or matrix[v, y] == 0 or matrix[w, z] == 0:
            continue
        sign = -1 if is_odd != (replaced >= 0) else 1
        column = digits[u, x, 4] + digits[v, y, 4] + digits[w, z, 4]
        first, last = min(first, column), max(last, column + _PRODUCT_DIGITS)
        for i in range(4):
            for j in range(4):
                product = sign * digits[u, x, i] * digits[v, y, j]
                for k in range(4):
                    columns[np.uint64(column + i + j + k)] += product * digits[w, z, k]

    carry = remainder = 0
    for column in range(first, last):
        carry += columns[column]
        remainder |= carry & _DIGIT_MASK
        carry >>= _DIGIT_BITS
        columns[column] = 0
    return -1 if carry < 0 else signed(carry > 0 or remainder > 0)
