"""Validation of a SOM's input values."""

import numpy as np

from ..errors import UsageError
from .masks import strip_mask

# Squares of larger values could overflow float32.
_MAX_MAGNITUDE = 1e17


def check_finite(rows: np.ndarray, first_row_index: int = 0) -> None:
    """Raise `UsageError` if `rows` has a masked, NaN, infinite or excessively large value.

    The message numbers the rows from `first_row_index`.
    """
    rows = strip_mask(rows)
    if rows.dtype.kind != "f" or not rows.size:
        return
    # NumPy is slow to compare float16, which cannot be too large anyway.
    is_float16 = rows.dtype == np.float16
    if not (
        np.isfinite(rows).all()
        if is_float16
        else -_MAX_MAGNITUDE < rows.min() <= rows.max() < _MAX_MAGNITUDE
    ):
        row, column = np.argwhere(~(np.abs(rows.astype(float)) < _MAX_MAGNITUDE))[0]
        raise UsageError(
            f"row {first_row_index + row}, column {column} is {rows[row, column]}; "
            f"values must not be NaN, infinite or beyond {_MAX_MAGNITUDE:g}, "
            "so remove, fill or scale them"
        )
