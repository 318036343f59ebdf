"""Print the benchmarks' tables as Markdown, and write them between their markers in docs/."""

import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
# The body stops at the next marker of either type, so a missing end cannot swallow another table.
_MARKED_TABLE = re.compile(
    r"<!-- table: (?P<name>\S+) -->(?P<body>(?:(?!<!-- table: ).)*?)<!-- end -->", re.DOTALL
)

type Row = Sequence[object]
# What a benchmark yields: tables, and lines of text that are only printed.
type Results = Generator[Table | str]


@dataclass(frozen=True)
class Table:
    """A table of results.

    `page` is the file in docs/ that has the markers for `name`, or None if the table is not
    published. `rows` may be a generator, so that each row is printed as soon as it is measured.
    """

    name: str
    columns: Sequence[str]
    page: str | None = "benchmarks.md"
    rows: Iterable[Row] = ()

    def with_rows(self, rows: Iterable[Row], **column_fields: object) -> Self:
        """Return a copy that has `rows`, with `column_fields` formatted into the column names."""
        columns = [column.format(**column_fields) for column in self.columns]
        return replace(self, columns=columns, rows=rows)


def format_row(cells: Row) -> str:
    """Return a Markdown row. A float gets one decimal place and thousands separators."""
    texts = (f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
    return "|" + "".join(f" {text} |" if text else " |" for text in texts)


def format_table(table: Table) -> Iterator[str]:
    """Yield the Markdown lines of `table`. Raise ValueError for a row of the wrong length."""
    yield format_row(table.columns)
    yield "|" + "---|" * len(table.columns)
    for row in table.rows:
        if len(row) != len(table.columns):
            raise ValueError(
                f"table {table.name!r} has {len(table.columns)} columns, "
                f"but the row {row!r} has {len(row)} cells"
            )
        yield format_row(row)


def find_table_span(page_text: str, name: str) -> slice:
    """Return the span between the markers of the table `name`, which must occur exactly once."""
    matches = [match for match in _MARKED_TABLE.finditer(page_text) if match["name"] == name]
    if len(matches) != 1:
        raise ValueError(
            f"expected one pair of markers `<!-- table: {name} -->` and `<!-- end -->`; "
            f"found {len(matches)}"
        )
    return slice(*matches[0].span("body"))


def write_table(page_file: Path, name: str, lines: Iterable[str]) -> None:
    """Replace the text between the markers of the table `name` in `page_file` with `lines`."""
    text = page_file.read_text(encoding="utf-8")
    span, body = find_table_span(text, name), "\n".join(lines)
    page_file.write_text(f"{text[: span.start]}\n\n{body}\n\n{text[span.stop :]}", encoding="utf-8")


def report_results(
    results: Iterable[Table | str], write: bool = False, docs_directory: Path = DOCS_DIRECTORY
) -> None:
    """Print `results`. If `write` is set, also write each published table once it is complete."""
    for result in results:
        lines = []
        for line in [result] if isinstance(result, str) else format_table(result):
            print(line, flush=True)
            lines.append(line)
        print(flush=True)
        if write and isinstance(result, Table) and result.page:
            write_table(docs_directory / result.page, result.name, lines)
