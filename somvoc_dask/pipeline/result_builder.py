"""Building a result: a cut, the edits on top of it, and each image's scores in its category."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..clustering.assignment import (
    compute_centrality,
    compute_confidence,
    compute_outlier_scores,
    compute_outlier_threshold,
    compute_typicality,
)
from ..clustering.edit_replay import CategoryAssignment, EditStep
from ..clustering.name_inheritance import inherit_names
from ..numerics.lookup import make_index_finder
from ..numerics.normalisation import normalise_rows
from ..storage.catalogue import Catalogue
from ..storage.edit_log import read_edit_steps
from ..storage.fingerprints import TableKey, make_table_key
from ..storage.manifest import TableKeys
from ..storage.points import Fit
from ..storage.records import Cut, ResultAttributes, ResultColumns
from ..storage.result import Result
from ..storage.schema import Array, TableKind
from ..storage.serialisation import encode_result_attributes, encode_result_columns
from .stages.neighbour_search import GRAPH_NEIGHBOUR_COUNT


def make_result_key(
    catalogue: Catalogue, fit: Fit, cut_fingerprint: str, edit_keys: TableKeys
) -> TableKey:
    rows, later_keys = catalogue.image_rows, [fit.keys.insertions, edit_keys]
    return make_table_key(
        TableKind.RESULT, cut_fingerprint, later_keys, rows, catalogue.representatives[rows]
    )


@dataclass(eq=False)
class ResultBuilder:
    """Each array has one value for each point of `fit`. Nothing is stored before `write_result`."""

    catalogue: Catalogue
    fit: Fit
    cut: Cut
    bmus: np.ndarray
    bmu_similarities: np.ndarray
    unedited_categories: np.ndarray
    assignment: CategoryAssignment

    @classmethod
    def from_result(cls, result: Result) -> Self:
        columns, attributes = result.point_columns, result.attributes
        assignment = CategoryAssignment(
            columns.categories.copy(),
            attributes.next_number,
            dict(attributes.names),
            dict(attributes.reserved_numbers),
            list(attributes.unapplied_edits),
        )
        point_values = columns.bmus, columns.bmu_similarities, columns.unedited_categories
        return cls(result.catalogue, result.fit, attributes.cut, *point_values, assignment)

    @property
    def point_identities(self) -> np.ndarray:
        """The first half of each point's identity, by which an edit names it."""
        return self.catalogue.identities[self.fit.point_rows, 0]

    def apply_step(self, step_key: str, step: EditStep) -> None:
        self.assignment.apply(step_key, step, self.fit.point_rows, self._find_nearest_groups)

    def replay_edits(self, edit_keys: TableKeys) -> None:
        """Reset the categories to the cut, and apply every edit of `edit_keys` in order."""
        categories = self.unedited_categories.copy()
        self.assignment = replace(
            self.assignment, categories=categories, names={}, unapplied_edits=[]
        )
        boundary = self.cut.inherited_edit_count
        inherited_steps = self._read_steps(edit_keys[:boundary])
        # These steps were made on another cut, so names are assigned once the categories are final.
        for step_key, step in inherited_steps.items():
            if step.kind != "rename":
                self.apply_step(step_key, step)
        self.assignment.names, unapplied_renames = inherit_names(
            list(inherited_steps.values()), self.assignment.categories, self.fit.point_rows
        )
        self.assignment.unapplied_edits += unapplied_renames
        for step_key, step in self._read_steps(edit_keys[boundary:]).items():
            self.apply_step(step_key, step)

    def write_result(self, edit_keys: TableKeys) -> TableKey:
        """Store the result durably, as the outcome of `edit_keys`, and return its key."""
        catalogue, assignment, cut = self.catalogue, self.assignment, self.cut
        categories = assignment.categories
        centralities = compute_centrality(categories, self.bmus, self._unit_weights)
        confidences, outlier_scores = self._score_against_neighbours(centralities)
        threshold = cut.outlier_threshold or compute_outlier_threshold(outlier_scores)
        point_columns = ResultColumns(
            rows=self.fit.point_rows,
            bmus=self.bmus,
            bmu_similarities=self.bmu_similarities,
            unedited_categories=self.unedited_categories,
            categories=categories,
            centralities=centralities,
            confidences=confidences,
            typicalities=compute_typicality(categories, centralities, self.bmu_similarities),
            is_outlier=outlier_scores > threshold,
        )
        image_rows = catalogue.image_rows
        points = make_index_finder(self.fit.point_rows)(catalogue.representatives[image_rows])
        columns = replace(point_columns.take_rows(points), rows=image_rows)
        attributes = ResultAttributes(
            replace(cut, outlier_threshold=threshold),
            assignment.names,
            assignment.next_number,
            assignment.reserved_numbers,
            assignment.unapplied_edits,
            edit_keys,
        )
        key = make_result_key(catalogue, self.fit, cut.fingerprint, edit_keys)
        catalogue.store.write_table(
            key, encode_result_columns(columns), encode_result_attributes(attributes), durable=True
        )
        return key

    @cached_property
    def _unit_weights(self) -> np.ndarray:
        weights = self.fit.store.read_array(self.fit.keys.category_som, Array.SOM_WEIGHTS)
        return weights.reshape(-1, weights.shape[2])

    def _read_steps(self, edit_keys: TableKeys) -> dict[str, EditStep]:
        if not edit_keys:
            return {}
        find_points = self.catalogue.make_identity_finder(self.fit.point_rows)
        return {
            f"{key}:{index}": step
            for key in edit_keys
            for index, step in enumerate(read_edit_steps(self.fit.store, key, find_points))
        }

    def _score_against_neighbours(self, centralities: np.ndarray) -> np.ndarray:
        """Return the confidences and the outlier scores, as two rows."""
        categories, edges = self.assignment.categories, self.fit.neighbours
        scores = np.empty((2, len(categories)), np.float32)
        for block_index, span in enumerate(edges.spans):
            neighbours, similarities = (
                edges.read_block(array, block_index)[:, :GRAPH_NEIGHBOUR_COUNT]
                for array in (Array.NEIGHBOUR, Array.SIMILARITY)
            )
            scores[0, span] = compute_confidence(
                categories[span], centralities[span], categories[neighbours], similarities
            )
            scores[1, span] = compute_outlier_scores(similarities)
        return scores

    def _find_nearest_groups(self, points: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
        """Return, for each of `points`, the index of the group whose centre is nearest its unit."""
        weights = self._unit_weights
        hit_counts = [np.bincount(self.bmus[group], minlength=len(weights)) for group in groups]
        centres = normalise_rows(np.array(hit_counts, np.float32) @ weights)
        return (weights @ centres.T).argmax(axis=1)[self.bmus[points]]
