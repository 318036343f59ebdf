"""The report's large files, which the page loads on demand."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..neighbours.top_k_accumulator import MISSING_SIMILARITY
from ..storage.backend import StorageBackend
from ..storage.fingerprints import TableKey, compute_fingerprint
from ..storage.partitioned_table import PartitionedTable
from ..storage.result import Result
from ..storage.schema import Array
from ..storage.tables import TableStore
from ..storage.thumbnails import read_thumbnails
from .data_scripts import encode_data_script
from .mosaic import UNITS_PER_TILE_SIDE, render_mosaic, select_unit_images
from .path_redaction import PathRedactor

THUMBNAILS_PER_FILE = 32
ROWS_PER_FILE = 8192
SIMILAR_IMAGE_COUNT = 8
# Any other name in the report's directory belongs to the user, and is never deleted.
PART_FILE_NAME = re.compile(r"[imnst]-[0-9a-f]{20}-\d+\.(js|jpg)")


@dataclass(frozen=True)
class ReportPart:
    """Files that one function makes. Their names hold a fingerprint of its inputs."""

    file_names: list[str]
    # Returns a JPEG file's bytes, or a script's value, for each of `file_names`.
    build_contents: Callable[[], Sequence[object]]
    # Whether the client holds the part's data already, so that no worker is needed.
    is_local: bool

    def write_files(self, directory: StorageBackend) -> None:
        directory.write_files(
            {
                name: value if isinstance(value, bytes) else encode_data_script(name, value)
                for name, value in zip(self.file_names, self.build_contents(), strict=True)
            }
        )


class ReportParts:
    """All parts of one result's report. `stems` tells the page how their file names begin."""

    def __init__(self, result: Result, redactor: PathRedactor | None = None) -> None:
        self.all: list[ReportPart] = []
        self._result, unit_images = result, select_unit_images(result)
        self.stems = {
            "thumbnails": self._add_thumbnail_parts(),
            "similar": self._add_neighbour_parts(),
            "names": self._add_name_parts(redactor),
            "images": self._add_image_part(unit_images),
            "mosaic": self._add_mosaic_part(unit_images),
        }
        self.file_names = {name for part in self.all for name in part.file_names}

    def _add_thumbnail_parts(self) -> list[tuple[str, int]]:
        catalogue, stems = self._result.catalogue, []
        # A store that predates purging holds deleted images until its next run.
        is_live = np.zeros(len(catalogue.features), bool)
        is_live[catalogue.feature_indices[self._result.columns.rows]] = True
        for key, span in zip(catalogue.features.keys, catalogue.features.spans, strict=True):
            build = partial(_group_thumbnails, catalogue.store, key, is_live[span])
            file_count = math.ceil(len(is_live[span]) / THUMBNAILS_PER_FILE)
            stems.append((self._add_part("t", [key, is_live[span]], build, file_count), span.start))
        return stems

    def _add_neighbour_parts(self) -> list[tuple[str, int]]:
        edges, stems = self._result.fit.neighbours, []
        for key, size, span in zip(edges.keys, edges.sizes, edges.spans, strict=True):
            build = partial(_group_neighbours, edges.store, key)
            stems.append(
                (self._add_part("s", [key], build, math.ceil(size / ROWS_PER_FILE)), span.start)
            )
        return stems

    def _add_name_parts(self, redactor: PathRedactor | None) -> list[str]:
        table, stems = self._result.catalogue.files.table, []
        for start in range(0, len(table), ROWS_PER_FILE):
            span = slice(start, start + ROWS_PER_FILE)
            names = np.where(table.is_live[span], table.names[span], "").tolist()
            names = list(map(redactor.redact_name, names)) if redactor else names
            contents = {"names": names, "sources": table.source_indices[span]}
            build = [contents].copy
            stems.append(self._add_part("n", list(contents.values()), build, is_local=True))
        return stems

    def _add_image_part(self, unit_images: np.ndarray) -> str:
        result = self._result
        inputs = [
            result.manifest.result_key,
            result.columns.categories,
            result.catalogue.feature_indices,
        ]
        return self._add_part(
            "i", inputs, lambda: [_tabulate_images(result, unit_images)], is_local=True
        )

    def _add_mosaic_part(self, unit_images: np.ndarray) -> str:
        keys, build = (
            self._result.fit.keys,
            partial(render_mosaic, self._result.catalogue.features, unit_images),
        )
        tile_count = math.prod(
            math.ceil(length / UNITS_PER_TILE_SIDE) for length in unit_images.shape
        )
        inputs = [keys.category_som, keys.point_layout, unit_images]
        return self._add_part("m", inputs, build, 1 + tile_count, suffix="jpg")

    def _add_part(
        self,
        prefix: str,
        inputs: Sequence[object],
        build_contents: Callable[[], Sequence[object]],
        file_count: int = 1,
        suffix: str = "js",
        is_local: bool = False,
    ) -> str:
        stem = f"{prefix}-{compute_fingerprint(*inputs)}"
        file_names = [f"{stem}-{index}.{suffix}" for index in range(file_count)]
        self.all.append(ReportPart(file_names, build_contents, is_local))
        return stem


def _group_thumbnails(store: TableStore, key: TableKey, is_live: np.ndarray) -> list[list[bytes]]:
    jpegs = read_thumbnails(
        PartitionedTable(store, (key,), (len(is_live),)), np.arange(len(is_live))
    )
    jpegs = [jpeg if is_shown else b"" for jpeg, is_shown in zip(jpegs, is_live, strict=True)]
    return [
        jpegs[start : start + THUMBNAILS_PER_FILE]
        for start in range(0, len(jpegs), THUMBNAILS_PER_FILE)
    ]


def _group_neighbours(store: TableStore, key: TableKey) -> list[dict[str, np.ndarray]]:
    neighbours, similarities = store.read_arrays(key, [Array.NEIGHBOUR, Array.SIMILARITY])
    neighbours = np.where(similarities > MISSING_SIMILARITY, neighbours, -1)[
        :, :SIMILAR_IMAGE_COUNT
    ]
    starts = range(0, len(neighbours), ROWS_PER_FILE)
    return [{"points": neighbours[start : start + ROWS_PER_FILE]} for start in starts]


def _tabulate_images(result: Result, unit_images: np.ndarray) -> dict[str, np.ndarray]:
    columns = result.columns
    return {
        "row": columns.rows.astype(np.int32),
        "slot": result.catalogue.feature_indices[columns.rows].astype(np.int32),
        "point": result.point_indices.astype(np.int32),
        "faces": unit_images.astype(np.int32),
        "category": columns.categories,
        "unit": columns.bmus.astype(np.uint16),
        "typicality": (columns.typicalities * 65535).astype(np.uint16),
        "confidence": np.rint(columns.confidences * 100).astype(np.uint8),
        "outlier": columns.is_outlier.astype(np.uint8),
    }
