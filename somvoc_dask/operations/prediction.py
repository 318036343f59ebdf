"""Assigning items outside a run to its categories, by a vote of their nearest stored points."""

from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Self

import numpy as np

from ..clustering.assignment import (
    compute_confidence,
    compute_outlier_scores,
    find_majority_neighbours,
)
from ..errors import SomvocError
from ..execution.executor import TaskExecutor
from ..pipeline.inputs.format_selection import get_input_format
from ..pipeline.inputs.input_format import EncodedBatch
from ..pipeline.stages.neighbour_search import GRAPH_NEIGHBOUR_COUNT, find_nearest_points
from ..pipeline.stages.projection import Projector
from ..storage.points import StoredPoints
from ..storage.records import ReadOutcomes
from ..storage.result import OutputTable, Result
from ..storage.schema import Array
from ..storage.serialisation import decode_read_outcomes


@dataclass(frozen=True, eq=False)
class Neighbourhoods:
    """Some items' embeddings, and their nearest points in a run."""

    embeddings: np.ndarray
    neighbours: np.ndarray
    similarities: np.ndarray


@dataclass(frozen=True)
class NeighbourFinder:
    """Embeds encoded items as a run embedded its own. It can be sent to workers."""

    projector: Projector
    points: StoredPoints

    @classmethod
    def from_result(cls, result: Result) -> Self:
        feature_space = get_input_format(result.manifest.inputs).feature_space
        return cls(
            Projector(result.store, result.fit.keys.projection, feature_space), result.fit.points
        )

    def embed_batch(self, batch: EncodedBatch) -> np.ndarray:
        """Return the embeddings of `batch`, rounded as stored embeddings are."""
        features = batch[Array.HISTOGRAM_ROOT], batch[Array.GLOBAL_DESCRIPTOR].astype(np.float32)
        return self.projector.embed_batches([features]).astype(np.float16)

    def find_neighbourhoods(self, batch: EncodedBatch) -> Neighbourhoods:
        embeddings = self.embed_batch(batch)
        return Neighbourhoods(
            embeddings, *find_nearest_points(self.points, embeddings, GRAPH_NEIGHBOUR_COUNT)
        )


@dataclass(frozen=True)
class Prediction:
    table: OutputTable
    # Each predicted item's path relative to its source.
    relative_paths: list[str]
    skip_reasons: dict[str, str]


def predict_categories(executor: TaskExecutor, result: Result, sources: object) -> Prediction:
    """Predict the category of each item of `sources`. The store is not changed."""
    # Only a run without smoothing needs the embeddings on the client.
    search = partial(
        _search_batch, NeighbourFinder.from_result(result), not result.settings.neighbours
    )
    queries = get_input_format(result.manifest.inputs).map_queries(
        executor, result, sources, search
    )
    reasons = [
        reason for outcomes, _ in queries.batch_outputs for reason in outcomes.skip_reasons.tolist()
    ]
    is_image = np.concatenate([outcomes.is_image for outcomes, _ in queries.batch_outputs])
    skip_reasons = queries.unreachable | dict(
        compress(zip(queries.paths, reasons, strict=True), ~is_image)
    )
    if not is_image.any():
        path, reason = next(iter(skip_reasons.items()))
        raise SomvocError(f"no image could be used ({path}: {reason}); name one that can be read")
    batches = [
        _predict_batch(result, neighbourhoods, outcomes.digests[outcomes.is_image])
        for outcomes, neighbourhoods in queries.batch_outputs
        if neighbourhoods
    ]
    categories, confidences, is_outlier, bmus = map(np.concatenate, zip(*batches, strict=True))
    table: OutputTable = {
        "path": list(compress(queries.paths, is_image)),
        "category": categories,
        "name": result.get_category_names(categories),
        "confidence": confidences,
        "outlier": is_outlier,
        "unit": bmus,
    }
    return Prediction(table, list(compress(queries.relative_paths, is_image)), skip_reasons)


def select_reference_points(
    result: Result, items: Neighbourhoods, categories: np.ndarray
) -> np.ndarray:
    """Return, for each item, the point whose unit and whose entry in `categories` it takes."""
    if result.settings.neighbours:
        ranks = find_majority_neighbours(categories[items.neighbours], items.similarities)
        return items.neighbours[np.arange(len(ranks)), ranks]
    # Without smoothing, an item has its own best-matching unit among the occupied ones, as in the
    # paper, and takes that unit's commonest category.
    bmus = result.point_columns.bmus
    unit_category_pairs = bmus.astype(np.int64) * (categories.max() + 1) + categories
    _, examples, counts = np.unique(unit_category_pairs, return_index=True, return_counts=True)
    examples = examples[np.argsort(-counts, kind="stable")]
    occupied_units, commonest = np.unique(bmus[examples], return_index=True)
    nearest_units = result.fit.som.find_bmus_among(items.embeddings, occupied_units, 1)[:, 0]
    unit_examples = examples[commonest]
    return unit_examples[nearest_units]


def _search_batch(
    finder: NeighbourFinder, keep_embeddings: bool, batch: EncodedBatch
) -> tuple[ReadOutcomes, Neighbourhoods | None]:
    outcomes = decode_read_outcomes(batch)
    if not outcomes.is_image.any():
        return outcomes, None
    items = finder.find_neighbourhoods(batch)
    embeddings = items.embeddings if keep_embeddings else np.empty(0)
    return outcomes, Neighbourhoods(embeddings, items.neighbours, items.similarities)


def _predict_batch(result: Result, items: Neighbourhoods, digests: np.ndarray) -> list[np.ndarray]:
    """Return the categories, confidences, outlier flags and units of `items`."""
    points = result.point_columns
    references = select_reference_points(result, items, points.categories)
    categories = points.categories[references]
    predicted = [
        categories,
        compute_confidence(
            categories,
            points.centralities[references],
            points.categories[items.neighbours],
            items.similarities,
        ),
        compute_outlier_scores(items.similarities)
        > (result.attributes.cut.outlier_threshold or np.inf),
        points.bmus[references],
    ]
    # An item that the run holds gets its stored values.
    own_points = result.find_points(digests[:, 0])
    stored = points.categories, points.confidences, points.is_outlier, points.bmus
    is_stored = own_points >= 0
    stored_points = own_points[is_stored]
    for values, stored_values in zip(predicted, stored, strict=True):
        values[is_stored] = stored_values[stored_points]
    return predicted
