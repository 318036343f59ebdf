"""A run's representation in a notebook."""

from base64 import b64encode
from html import escape

import numpy as np

from ..storage.result import Result
from ..storage.thumbnails import read_thumbnails
from ..text import format_count

_MAX_CATEGORY_COUNT, _THUMBNAILS_PER_CATEGORY = 12, 8
_THUMBNAIL_STYLE = "display:inline;width:56px;height:56px;object-fit:cover;margin:1px"


def render_summary_html(result: Result) -> str:
    """Return a table of the largest categories, each with its most typical images."""
    sizes, catalogue = result.category_sizes, result.catalogue
    largest = sorted(sizes, key=lambda number: -sizes[number])[:_MAX_CATEGORY_COUNT]
    columns = result.columns.take_rows(np.argsort(-result.columns.typicalities, kind="stable"))
    table_rows = []
    for number in largest:
        rows = columns.rows[columns.categories == number][:_THUMBNAILS_PER_CATEGORY]
        thumbnails = "".join(
            f'<img src="data:image/jpeg;base64,{b64encode(jpeg).decode()}" alt="" '
            f'style="{_THUMBNAIL_STYLE}">'
            for jpeg in read_thumbnails(catalogue.features, catalogue.feature_indices[rows])
            if jpeg
        )
        name = escape(result.attributes.names.get(number, ""))
        cells = f"<b>{number}</b> {name}", format_count(sizes[number], "image"), thumbnails
        table_rows.append("".join(f'<td style="text-align:left">{cell}</td>' for cell in cells))
    title = f"{format_count(len(columns.rows), 'image')} in {format_count(len(sizes), 'category')}"
    omitted_count = len(sizes) - len(largest)
    return (
        f"<p><b>{title}</b> in {escape(result.store.location)}</p>"
        f"<table>{''.join(f'<tr>{row}</tr>' for row in table_rows)}</table>"
        + (f"<p>and {omitted_count:,} more</p>" if omitted_count else "")
    )
