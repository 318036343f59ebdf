"""Reading CSV, text and Parquet tables that name images."""

import codecs
import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

from ..errors import SomvocError, require_extra
from .paths import escape_path, is_url, normalise_text, resolve_path, unescape_path

# Formats other than UTF-8 text, by their first bytes. UTF-32 shares UTF-16's prefix.
_FORMATS_BY_SIGNATURE = {
    b"PK\x03\x04": "a spreadsheet workbook (.xlsx, .ods) or another zip file",
    b"\xd0\xcf\x11\xe0": "an Excel workbook (.xls) or another Office file",
    codecs.BOM_UTF32_LE: "UTF-32 text",
    codecs.BOM_UTF32_BE: "UTF-32 text",
    codecs.BOM_UTF16_LE: "UTF-16 text",
    codecs.BOM_UTF16_BE: "UTF-16 text",
}


def read_columns(table_path: str, content: bytes, column_names: tuple[str, ...]) -> list[list[str]]:
    """Return the cells in `column_names` of each row in which the first of them is not empty.

    `content` is the file's bytes; `table_path` is used only in error messages.
    """
    rows = _try_read_columns(table_path, content, column_names)
    if rows is None:
        raise SomvocError(f"{table_path} needs a header with: {', '.join(column_names)}")
    return rows


def read_path_list(table_path: str, content: bytes) -> list[str]:
    """Return the resolved paths in a `path` column, or on the lines of a text file.

    A relative path starts at the directory of `table_path`.
    """
    rows = _try_read_columns(table_path, content, ("path",))
    if rows is None and table_path.lower().endswith(".txt") and not _is_parquet(content):
        rows = [[line.rstrip("\r\n")] for line in _decode_text(table_path, content) if line.strip()]
    if rows is None:
        raise SomvocError(f"{table_path} needs a header with a column named path")
    index_directory = cache(_index_directory)
    paths = (_resolve_listed_path(path, os.path.dirname(table_path)) for [path] in rows)
    return [_match_local_spelling(path, index_directory) for path in paths]


def _index_directory(directory: str) -> dict[str, list[str]]:
    """Return the entries of `directory` by normalised name."""
    entries = defaultdict(list)
    with suppress(OSError, ValueError):
        for name in map(escape_path, os.listdir(unescape_path(directory))):
            entries[normalise_text(name)].append(name)
    return entries


def _match_local_spelling(path: str, index_directory: Callable[[str], dict[str, list[str]]]) -> str:
    """Return the one existing path that differs from `path` only in Unicode form or spaces."""
    is_unambiguous = path.isascii() and " " not in path
    if is_unambiguous or is_url(path) or os.path.lexists(unescape_path(path)):
        return path
    parent, name = os.path.split(path)
    parent = _match_local_spelling(parent, index_directory)
    # The part of `ARCHIVE!/member` that is on the disk ends before the "!".
    for stem in (name, name.removesuffix("!")):
        if len(matches := index_directory(parent).get(normalise_text(stem), [])) == 1:
            return os.path.join(parent, matches[0] + name.removeprefix(stem))
    return os.path.join(parent, name)


def _resolve_listed_path(path: str, base_directory: str) -> str:
    """Resolve `path`; unless it exists, strip outer spaces and convert Windows separators."""
    literal_path, normalised = resolve_path(path, base_directory), path.strip().replace("\\", "/")
    if normalised == path or os.path.exists(literal_path):
        return literal_path
    if re.match("[A-Za-z]:/", normalised):
        raise SomvocError(
            f"{path} is on a Windows drive; list paths on this machine, "
            f"or relative to {base_directory}"
        )
    return resolve_path(normalised, base_directory)


def _try_read_columns(
    table_path: str, content: bytes, column_names: tuple[str, ...]
) -> list[list[str]] | None:
    """Return the rows as `read_columns` does, or None if no header has `column_names`.

    The separator is inferred from the header line, and lines above the header are ignored.
    """
    if _is_parquet(content):
        return _read_parquet_columns(table_path, content, column_names)
    lines = _decode_text(table_path, content)
    for line in lines:
        if column_names[0] not in line.lower() or len(line) > csv.field_size_limit():
            continue
        for separator in sorted(",;\t|", key=line.count, reverse=True):
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            header = [normalise_text(cell).lower() for cell in header]
            if _has_columns(table_path, header, column_names):
                rows = _iterate_rows(table_path, lines, separator, len(header))
                selected = (
                    [cells[header.index(name)].strip() for name in column_names] for cells in rows
                )
                return [row for row in selected if row[0] and row[0].lower() != column_names[0]]
    return None


def _has_columns(table_path: str, header: list[str], column_names: tuple[str, ...]) -> bool:
    if not set(column_names) <= set(header):
        return False
    if repeated := [name for name in column_names if header.count(name) > 1]:
        raise SomvocError(f"{table_path} has two columns named {repeated[0]}; keep one")
    return True


def _iterate_rows(
    table_path: str, lines: io.StringIO, separator: str, column_count: int
) -> Iterator[list[str]]:
    try:
        for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True):
            if any(cell.strip() for cell in cells[column_count:]):
                raise SomvocError(
                    f"{table_path} has more cells than columns in the row {cells}; "
                    f"put quotes around any text that holds {separator!r}"
                )
            yield cells + [""] * column_count
    except csv.Error as error:
        raise SomvocError(f"{table_path} cannot be read ({error}); check its quotes") from None


def _decode_text(table_path: str, content: bytes) -> io.StringIO:
    for signature, file_format in _FORMATS_BY_SIGNATURE.items():
        if content.startswith(signature):
            raise SomvocError(f"{table_path} is {file_format}; save it as CSV UTF-8")
    if b"\0" in content:
        raise SomvocError(
            f"{table_path} has NUL bytes, so is UTF-16 or binary; save it as CSV UTF-8"
        )
    try:
        return io.StringIO(content.decode("utf-8-sig"), newline="")
    except UnicodeDecodeError:
        raise SomvocError(f"{table_path} is not UTF-8 text; save it as CSV UTF-8") from None


def _is_parquet(content: bytes) -> bool:
    return content.startswith(b"PAR1")


def _read_parquet_columns(
    table_path: str, content: bytes, column_names: tuple[str, ...]
) -> list[list[str]] | None:
    """Decode only `column_names`, since another column may hold the images' bytes."""
    require_parquet()
    import pyarrow.parquet

    try:
        parquet_file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
        stored_names = parquet_file.schema_arrow.names
        header = [normalise_text(name).lower() for name in stored_names]
        if not _has_columns(table_path, header, column_names):
            return None
        selected = [stored_names[header.index(name)] for name in column_names]
        columns = parquet_file.read(selected).select(selected).to_pydict()
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise SomvocError(f"{table_path} cannot be read ({error}); write it again") from None
    cells = (
        [_format_cell(table_path, name, value) for value in columns[name]] for name in selected
    )
    return [list(row) for row in zip(*cells, strict=True) if row[0]]


def _format_cell(table_path: str, column_name: str, value: object) -> str:
    if isinstance(value, bytes) and b"\0" not in value:
        value = escape_path(os.fsdecode(value))
    if isinstance(value, bytes | list | dict) or "\0" in str(value):
        raise SomvocError(
            f"{table_path} has the {type(value).__name__} value {value!r:.40} in the column "
            f"{column_name}; expected text"
        )
    is_missing = value is None or value != value
    return "" if is_missing else str(value).strip()


def require_parquet() -> None:
    require_extra("pyarrow", "Parquet", "parquet")
