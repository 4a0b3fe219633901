"""How the cells of a scene are arranged."""

import math


def grid_shape(num_cells: int) -> tuple[int, int]:
    """The number of rows and of columns. Up to three cells share one row."""
    columns = max(num_cells, 1) if num_cells <= 3 else math.ceil(math.sqrt(num_cells))
    return max(math.ceil(num_cells / columns), 1), columns
