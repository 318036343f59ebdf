"""Validating the estimator's input arrays, and returning results in the same array type."""

import reprlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import dask
import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from ..errors import UsageError
from .label_alignment import InputLabels, align_columns, read_labels
from .masks import strip_mask
from .model import SomModel
from .partitions import choose_block_row_count, convert_to_dask, unwrap_array
from .value_checks import check_finite

_MAX_RESULT_BLOCK_VALUES = 1 << 24

# Computes one value, or one row of values, for each row of a block.
type RowFunction = Callable[[SomModel, np.ndarray], np.ndarray]


class InputTypeError(UsageError, TypeError):
    """scikit-learn requires a `TypeError` for input of an unsupported type."""


@contextmanager
def _translate_errors(name: str, value: Any) -> Iterator[None]:
    """Re-raise the validation errors of scikit-learn and NumPy with the parameter's name."""
    try:
        yield
    except UsageError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        error_type = InputTypeError if isinstance(error, TypeError) else UsageError
        shape = getattr(value, "shape", None)
        description = f"{type(value).__name__} of shape {shape}" if shape else reprlib.repr(value)
        raise error_type(f"{name} ({description}) is invalid: {error}") from error


def read_rows(
    estimator: BaseEstimator, data: Any, fitted_labels: InputLabels | None = None
) -> tuple[Any, InputLabels]:
    """Return `data` as a 2-D NumPy array, or a Dask array if it is lazy, and its labels.

    Columns are aligned with `fitted_labels`; None starts a new fit. Values are checked later, as
    they are read.
    """
    if hasattr(type(data), "data_vars"):
        raise UsageError("X is an xarray Dataset; pass a 2-D DataArray, as from to_dataarray()")
    if hasattr(type(data), "dims") and data.ndim != 2:
        raise UsageError(f"X has the dimensions {data.dims}; expected two, for rows and columns")
    with _translate_errors("X", data):
        data = data if fitted_labels is None else align_columns(data, fitted_labels)
        return _convert_rows(estimator, data, reset=fitted_labels is None), read_labels(data)


def _convert_rows(estimator: BaseEstimator, data: Any, reset: bool) -> Any:
    array = data.data if hasattr(type(data), "dims") else data
    # scikit-learn reads the feature names and their count from this.
    header = None
    if dask.is_dask_collection(array) and hasattr(array, "to_dask_array"):
        header, array = array._meta, array.astype(_find_frame_dtype(array)).to_dask_array()
    if not (hasattr(type(array), "chunks") and hasattr(array, "shape")):
        return validate_data(
            estimator, strip_mask(array, "X"), reset=reset, ensure_all_finite=False
        )
    if len(array.shape) != 2 or 0 in array.shape or array.dtype.kind not in "biuf":
        raise UsageError(
            f"the data has shape {array.shape} and type {array.dtype}; pass a 2-D array of numbers "
            "with at least one row"
        )
    header = np.empty((1, array.shape[1])) if header is None else header
    validate_data(estimator, header, reset=reset, skip_check_array=True)
    known_row_count = 0 if np.isnan(array.shape[0]) else array.shape[0]
    return strip_mask(
        convert_to_dask(array, choose_block_row_count(known_row_count, array.shape[1])), "X"
    )


def _find_frame_dtype(frame: Any) -> np.dtype:
    """Return the NumPy type that holds every column; mixed or nullable ones would give objects."""
    dtypes = np.atleast_1d(frame.dtypes).tolist()
    if any(dtype.kind not in "biuf" for dtype in dtypes):
        raise UsageError(f"X has columns of types {reprlib.repr(dtypes)}; expected numbers")
    return np.result_type(*(dtype if isinstance(dtype, np.dtype) else float for dtype in dtypes))


def apply_sample_weight(rows: Any, sample_weight: Any) -> tuple[Any, np.ndarray | None]:
    """Return the rows of non-zero weight, and their weights scaled to a mean of 1."""
    rows = unwrap_array(rows)
    if not rows.shape[0]:
        raise UsageError(f"the data has shape {rows.shape}; pass at least one row")
    if sample_weight is None:
        return rows, None
    weights = validate_sample_weight(sample_weight, rows.shape[0])
    if not weights.all():
        rows, weights = rows[np.flatnonzero(weights)], weights[weights > 0]
    return rows, (weights / weights.mean()).astype(np.float32)


def validate_sample_weight(sample_weight: Any, row_count: int) -> np.ndarray:
    """Return `sample_weight` as `row_count` non-negative floats, or raise `UsageError`."""
    with _translate_errors("sample_weight", sample_weight):
        weights = check_array(
            strip_mask(sample_weight, "sample_weight"),
            ensure_2d=False,
            dtype=float,
            input_name="sample_weight",
        )
    if weights.shape != (row_count,) or weights.min() < 0 or not weights.any():
        raise UsageError(
            f"sample_weight has shape {weights.shape} and ranges from {weights.min()} to "
            f"{weights.max()}; pass one weight for each of the {row_count:,} rows, none "
            "negative and not all zero"
        )
    return weights


def get_max_result_rows(output_column_count: int) -> int:
    """Return the maximum number of result rows that one task may compute."""
    return max(1, _MAX_RESULT_BLOCK_VALUES // max(output_column_count, 1))


def map_row_blocks(
    rows: Any, function: RowFunction, model: SomModel, dtype: DTypeLike, output_column_count: int
) -> Any:
    """Apply `function(model, block)` lazily to the row blocks of the Dask array `rows`.

    The result is 1-D if `output_column_count` is 0.
    """
    rows = rows.rechunk({1: -1})
    if output_column_count and max(rows.chunks[0]) > get_max_result_rows(output_column_count):
        rows = rows.rechunk({0: get_max_result_rows(output_column_count)})
    chunk_options = (
        {"chunks": (rows.chunks[0], (output_column_count,))}
        if output_column_count
        else {"drop_axis": 1}
    )
    meta = np.empty((0, 0) if output_column_count else 0, dtype)
    # As a task of its own, the model is sent once to each worker.
    delayed_model = dask.delayed(model, traverse=False)
    return rows.map_blocks(
        _apply_to_block, function, delayed_model, meta=meta, result_type=dtype, **chunk_options
    )


def _apply_to_block(
    block: np.ndarray,
    function: RowFunction,
    model: SomModel,
    result_type: DTypeLike,
    block_info: Any = None,
) -> np.ndarray:
    first_row_index = block_info[0]["array-location"][0][0]
    check_finite(block, 0 if np.isnan(first_row_index) else first_row_index)
    return function(model, block).astype(result_type, copy=False)


def wrap_like_input(data: Any, result: Any) -> Any:
    """Return `result` with the row coordinates of `data` if that is an xarray, else unchanged."""
    if not hasattr(type(data), "coords"):
        return result
    first_column = data.isel({data.dims[1]: 0}, drop=True)
    return type(data)(result, first_column.coords, (first_column.dims[0], "unit")[: result.ndim])
