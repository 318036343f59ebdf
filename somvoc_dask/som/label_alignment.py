"""Aligning labelled input (pandas, Dask DataFrame, xarray) with the labels seen in `fit`."""

import re
import reprlib
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ..errors import UsageError

type Label = str | float


@dataclass(frozen=True)
class InputLabels:
    """JSON-serialisable labels of a 2-D input; None where the input has none."""

    columns: list[Label] | None = None
    # xarray's names for the row and column dimensions.
    dimensions: list[str] | None = None


def read_labels(data: Any) -> InputLabels:
    """Return the column labels and dimension names of `data`, where it has them."""
    if not _is_xarray(data):
        is_frame = hasattr(data, "iloc") and hasattr(data, "columns")
        return InputLabels(_normalise_labels(data.columns) if is_frame else None)
    index = _get_coordinate_index(data, data.dims[1])
    columns = None if index is None else _normalise_labels(index)
    return InputLabels(columns, list(map(str, data.dims)))


def transpose_to_fitted(data: Any, fitted_labels: InputLabels) -> Any:
    """Return `data` transposed if its dimension names show that its rows come second."""
    if not (fitted_labels.dimensions and _is_xarray(data) and len(data.dims) == 2):
        return data
    first, second = map(str, data.dims)
    return (
        data.T
        if first == fitted_labels.dimensions[1] or second == fitted_labels.dimensions[0]
        else data
    )


def align_columns(data: Any, fitted_labels: InputLabels) -> Any:
    """Return `data` with its columns in the fitted order. Unlabelled columns match by position."""
    labels = read_labels(data)
    if labels.columns is None or fitted_labels.columns is None:
        if labels.dimensions and fitted_labels.dimensions:
            _check_dimension_name("X", labels.dimensions[1], fitted_labels.dimensions[1])
        return data
    if labels.columns == fitted_labels.columns:
        return data
    order = _find_label_order(
        labels.columns, fitted_labels.columns, "the columns of X", "those in fit"
    )
    return data[:, order] if _is_xarray(data) else data.iloc[:, order]


def align_sample_weight(sample_weight: Any, data: Any) -> Any:
    """Return `sample_weight` in the row order of `data`, if both have row labels."""
    if hasattr(type(sample_weight), "compute"):
        sample_weight = sample_weight.compute()
    if getattr(sample_weight, "ndim", None) != 1:
        return sample_weight
    index = _get_row_index(sample_weight)
    if index is None or (expected := _get_row_index(data)) is None:
        if _is_xarray(sample_weight) and _is_xarray(data):
            _check_dimension_name("sample_weight", sample_weight.dims[0], data.dims[0])
        return sample_weight
    if index.equals(expected):
        return sample_weight
    names = "the labels of sample_weight", "the row labels of X"
    return np.asarray(sample_weight)[_find_label_order(list(index), list(expected), *names)]


def _find_label_order(labels: list, expected: list, name: str, expected_name: str) -> list[int]:
    indices, expected_set = {label: index for index, label in enumerate(labels)}, set(expected)
    if indices.keys() != expected_set:
        missing = [label for label in expected if label not in indices]
        unexpected = [label for label in labels if label not in expected_set]
        raise UsageError(
            f"{name} differ from {expected_name}: missing {reprlib.repr(missing)}, "
            f"unexpected {reprlib.repr(unexpected)}; pass the same labels, in any order"
        )
    if not len(labels) == len(expected) == len(indices):
        raise UsageError(
            f"{name}, {reprlib.repr(labels)}, cannot be aligned with {expected_name}, "
            f"{reprlib.repr(expected)}, because of duplicates; pass them in the same order"
        )
    return [indices[label] for label in expected]


def _check_dimension_name(parameter: str, name: object, expected: object) -> None:
    is_default = any(re.fullmatch(r"dim_\d+", str(dimension)) for dimension in (name, expected))
    if name != expected and not is_default:
        raise UsageError(f"{parameter} has the dimension {name!r}; expected {expected!r}")


def _is_xarray(data: Any) -> bool:
    return hasattr(type(data), "dims")


def _get_row_index(data: Any) -> Any:
    if _is_xarray(data):
        return _get_coordinate_index(data, data.dims[0])
    if not hasattr(data, "loc"):
        return None
    return data.index.compute() if hasattr(type(data), "compute") else data.index


def _get_coordinate_index(data: Any, dimension: object) -> Any:
    """Return the index of `dimension`, else its only 1-D coordinate, else None."""
    coordinates = getattr(data, "coords", {})
    if dimension in coordinates:
        return coordinates[dimension].to_index()
    candidates = [
        coordinate for coordinate in coordinates.values() if coordinate.dims == (dimension,)
    ]
    return candidates[0].to_index() if len(candidates) == 1 else None


def _normalise_labels(index: Any) -> list[Label]:
    # NaN becomes a string, since it does not equal itself.
    return [
        np.asarray(label).item() if isinstance(label, Real) and label == label else str(label)
        for label in index.tolist()
    ]
