"""Finding the images that are nearest to a query image."""

from dataclasses import dataclass

import numpy as np

from ..errors import SomvocError
from ..io.file_reading import FileReference
from ..io.paths import Location, format_path, resolve_path
from ..neighbours.top_k_accumulator import MISSING_SIMILARITY
from ..pipeline.inputs.format_selection import get_input_format
from ..pipeline.stages.neighbour_search import find_nearest_points
from ..storage.result import OutputTable, Result
from ..storage.schema import Array
from .image_lookup import ImageFinder
from .prediction import NeighbourFinder


@dataclass(frozen=True, eq=False)
class _Query:
    # Of shape (1, dimensions).
    embedding: np.ndarray
    path: str
    # The run's point for the same image, or -1.
    point: int


def find_similar_images(result: Result, image: Location, count: int) -> OutputTable:
    """Return the `count` images that are nearest to `image`, other than that file itself."""
    query = _build_query(result, image)
    [points], [similarities] = find_nearest_points(result.fit.points, query.embedding, count + 1)
    is_found = similarities > MISSING_SIMILARITY
    point_similarities = np.full(len(result.fit.point_rows), MISSING_SIMILARITY, np.float32)
    point_similarities[points[is_found]] = np.minimum(similarities[is_found], 1)
    if query.point >= 0:
        point_similarities[query.point] = 1
    image_similarities = point_similarities[result.point_indices]
    images = np.flatnonzero(image_similarities > MISSING_SIMILARITY)
    images = images[np.argsort(-image_similarities[images], kind="stable")][: count + 1]
    paths = np.array(result.catalogue.files.format_paths(result.columns.rows[images]))
    images = images[paths != format_path(query.path)][:count]
    return build_image_table(result, images, similarity=image_similarities[images])


def build_image_table(
    result: Result, image_indices: np.ndarray, **columns: np.ndarray
) -> OutputTable:
    """Return the path, category and name of some images, followed by `columns`."""
    table = result.build_export_table(image_indices)
    return {**{name: table[name] for name in ("path", "category", "name")}, **columns}


def _build_query(result: Result, image: Location) -> _Query:
    input_format, path = get_input_format(result.manifest.inputs), resolve_path(image)
    if (digest := input_format.compute_file_digest(path)) is None:
        image_index = ImageFinder.from_result(result).find_image(image)
        path = result.catalogue.files.get_file(result.columns.rows[image_index]).path
        point = int(result.point_indices[image_index])
    else:
        point = int(result.find_points(digest[:1])[0])
    if point >= 0:
        return _Query(
            result.fit.embeddings.take_rows(Array.EMBEDDING, np.array([point])), path, point
        )
    batch = input_format.create_encoder(result).encode_files([FileReference(path)])
    if batch[Array.SKIP_CODE][0]:
        raise SomvocError(f"{image} cannot be used ({batch[Array.SKIP_REASON][0]}); name an image")
    return _Query(NeighbourFinder.from_result(result).embed_batch(batch), path, point)
