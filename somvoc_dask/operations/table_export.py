"""CSV and Parquet files for other programs."""

import csv
import sys
from collections.abc import Mapping
from typing import TextIO

import numpy as np
from numpy.typing import ArrayLike

from ..io.paths import Location
from ..io.tabular import require_parquet
from ..storage.result import OutputTable
from .atomic_output import create_atomically

# A spreadsheet evaluates a cell that begins with one of these.
_FORMULA_PREFIXES = "=", "+", "-", "@"
_DECIMAL_PLACES = 4


def write_parquet(table: OutputTable, file: Location) -> None:
    require_parquet()
    import pandas

    with create_atomically(file) as temporary_path:
        pandas.DataFrame(table).to_parquet(temporary_path, index=False)


def write_csv(table: Mapping[str, ArrayLike], file: Location) -> None:
    """Write the columns of `table` to `file`, or to standard output if that is "-"."""
    if file == "-":
        _write_rows(table, sys.stdout)
        return
    with create_atomically(file) as path, path.open("w", encoding="utf-8", newline="") as stream:
        _write_rows(table, stream)


def _write_rows(table: Mapping[str, ArrayLike], stream: TextIO) -> None:
    writer = csv.writer(stream)
    writer.writerow(table)
    writer.writerows(zip(*(_format_column(name, table[name]) for name in table), strict=True))


def _format_column(column_name: str, values: ArrayLike) -> list:
    if not isinstance(values, list):
        array = np.asarray(values)
        values = (
            array.astype(float).round(_DECIMAL_PLACES) if array.dtype.kind == "f" else array
        ).tolist()
    assert isinstance(values, list)
    if column_name == "name":
        return [f"'{name}" if name.startswith(_FORMULA_PREFIXES) else name for name in values]
    return values
