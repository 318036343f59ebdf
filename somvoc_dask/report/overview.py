"""The data that the page loads first. It grows with the SOM, and not with the images."""

import math
from contextlib import suppress
from pathlib import PurePosixPath

import numpy as np

from ..clustering.metrics import compute_scores
from ..errors import SomvocError
from ..io.paths import Location
from ..operations.duplicate_listing import list_duplicates
from ..operations.labelling import get_labels
from ..operations.report_edits import make_edit_token
from ..storage.result import Result
from .mosaic import UNITS_PER_TILE_SIDE
from .parts import ROWS_PER_FILE, SIMILAR_IMAGE_COUNT, THUMBNAILS_PER_FILE, ReportParts
from .path_redaction import PathRedactor

# Directories are scored as labels by default only if the contingency table is at most this large.
_MAX_CONTINGENCY_CELLS = 1_000_000


def build_overview(
    result: Result,
    parts: ReportParts,
    run_id: str,
    label_file: Location | None,
    redactor: PathRedactor | None,
) -> dict[str, object]:
    """Return the value of run.js. With a `redactor`, it holds no absolute path."""
    columns, attributes = result.columns, result.attributes
    unit_count = math.prod(result.fit.som_shape)
    unit_categories = np.full(unit_count, -1, np.int32)
    unit_categories[columns.bmus] = columns.categories
    is_most_typical = columns.typicalities == 1
    cover_units = dict(
        zip(
            columns.categories[is_most_typical].tolist(),
            columns.bmus[is_most_typical].tolist(),
            strict=True,
        )
    )
    duplicates = list_duplicates(result, check_contents=False)
    return {
        "title": PurePosixPath(result.store.location).stem,
        "sources": redactor.source_names if redactor else result.manifest.inputs.sources,
        "linked": not redactor,
        "token": make_edit_token(run_id, result),
        "count": len(columns.rows),
        "shape": result.fit.som_shape,
        "owners": unit_categories,
        "hits": np.bincount(columns.bmus, minlength=unit_count).astype(np.int32),
        "merges": result.fit.dendrogram.merges,
        "categories": [
            [number, size, attributes.names.get(number, ""), cover_units[number]]
            for number, size in result.category_sizes.items()
        ],
        "next": attributes.next_number,
        "offered": {"coarser": attributes.cut.coarser_count, "finer": attributes.cut.finer_count},
        "outliers": int(columns.is_outlier.sum()),
        "copies": duplicates.images.astype(np.int32),
        "groups": duplicates.groups.astype(np.int32),
        "skipped": [
            [redactor.redact_path(path) if redactor else path, reason]
            for path, reason in result.catalogue.get_skip_reasons().items()
        ],
        "unplaced": attributes.unapplied_edits,
        "scores": _compute_page_scores(result, label_file),
        "files": parts.stems,
        "sizes": {
            "pack": THUMBNAILS_PER_FILE,
            "chunk": ROWS_PER_FILE,
            "similar": SIMILAR_IMAGE_COUNT,
            "tile": UNITS_PER_TILE_SIDE,
        },
    }


def _compute_page_scores(result: Result, label_file: Location | None) -> dict[str, object] | None:
    categories = result.columns.categories
    if label_file is not None:
        return {
            "against": "the labels",
            **compute_scores(get_labels(result, label_file), categories),
        }
    with suppress(SomvocError):
        codes: dict[str, int] = {}
        labels = [
            codes.setdefault(label, len(codes)) for label in get_labels(result, None).tolist()
        ]
        if len(codes) * len(result.category_sizes) <= _MAX_CONTINGENCY_CELLS:
            return {"against": "their directories", **compute_scores(labels, categories)}
    return None
