"""Validating the estimator's parameters. Each error names the parameter and its value."""

import os
import reprlib
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ..errors import UsageError
from ..settings import RULES, parse_argument, parse_shape
from .grid import Grid
from .label_alignment import Label

_CHOICES = {
    "topology": ("rectangular", "hexagonal"),
    "rule": RULES,
    "init": ("random", "pca"),
    "search": ("auto", "exact"),
}
# Larger values overflow the kernel's width, or schedule more steps than fit in memory.
_MAX_RADIUS = _MAX_EPOCHS = 1_000_000
_DEFAULT_PLANE_COUNT = 12


def validate_parameters(parameters: dict[str, Any]) -> Grid:
    """Check the result of `SOM.get_params`, and return the grid that it describes."""
    for name, choices in _CHOICES.items():
        if not (isinstance(value := parameters[name], str) and value in choices):
            raise _make_error(name, " or ".join(choices), value)
    radius, epochs, progress = (parameters[name] for name in ("radius", "epochs", "progress"))
    if not (isinstance(radius, Real) and 0 <= float(radius) <= _MAX_RADIUS):
        raise _make_error("radius", f"zero or more, up to {_MAX_RADIUS:,}", radius)
    if not (epochs is None or (isinstance(epochs, Real) and 0 < float(epochs) <= _MAX_EPOCHS)):
        raise _make_error("epochs", f"above zero, up to {_MAX_EPOCHS:,}, or None", epochs)
    if not (progress is None or isinstance(progress, Integral | np.bool_)):
        raise _make_error("progress", "True, False or None", progress)
    rows, columns = parse_argument("shape", parameters["shape"], parse_shape)
    return Grid(rows, columns, parameters["topology"] == "hexagonal")


def resolve_thread_count(n_jobs: object, cpu_count: int) -> int:
    """Return the thread count for `n_jobs`: None or -1 is every core, and -2 is all but one."""
    if n_jobs is None:
        return cpu_count
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise _make_error("n_jobs", "a non-zero integer or None", n_jobs)
    return int(n_jobs) if int(n_jobs) > 0 else max(1, cpu_count + 1 + int(n_jobs))


def draw_seed(random_state: Any) -> int:
    """Return an integer seed drawn from a scikit-learn `random_state` or a NumPy Generator."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    try:
        return int(check_random_state(random_state).randint(2**31))
    except ValueError:
        expected = "an integer from 0 to 2**32 - 1, a RandomState, a Generator or None"
        raise _make_error("random_state", expected, random_state) from None


def resolve_column_indices(
    columns: Any, labels: list[Label] | None, column_count: int
) -> list[int]:
    """Return the indices of `columns`. An integer is an index if in range, else a label."""
    if columns is None:
        return list(range(min(_DEFAULT_PLANE_COUNT, column_count)))
    columns = columns.tolist() if isinstance(columns, np.ndarray) else columns
    is_scalar = isinstance(columns, str) or not isinstance(columns, Iterable)
    expected = f"one or more indices below {column_count}"
    expected += f" or labels from {reprlib.repr(labels)}" if labels else " (fit saw no labels)"
    indices = []
    for column in [columns] if is_scalar else columns:
        label = column if isinstance(column, Real) else str(column)
        if isinstance(column, bool | np.bool_):
            raise _make_error("columns", expected, columns)
        if isinstance(column, Integral) and -column_count <= int(column) < column_count:
            indices.append(int(column) % column_count)
        elif labels and label in labels:
            indices.append(labels.index(label))  # type: ignore[arg-type]
        else:
            raise _make_error("columns", expected, column)
    if not indices:
        raise _make_error("columns", expected, columns)
    return indices


def validate_location(location: object) -> str:
    """Return the path or URL `location` as a string, or raise `UsageError`."""
    if not (isinstance(location, str | os.PathLike) and os.fspath(location)):
        raise _make_error("location", "a path or URL", location)
    return os.fsdecode(location)


def _make_error(name: str, expected: str, value: object) -> UsageError:
    description = reprlib.repr(value)
    if isinstance(value, np.ndarray):
        description = f"an array of shape {value.shape}"
    return UsageError(f"{name} must be {expected}, not {description}")
