"""A finished run's categories, with its catalogue and its fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..numerics.lookup import make_index_finder
from ..settings import Settings
from .catalogue import Catalogue, load_catalogue
from .manifest import Manifest
from .points import Fit
from .records import ResultAttributes, ResultColumns
from .serialisation import decode_result_attributes, decode_result_columns
from .tables import TableStore

# Columns of equal length, by the names that users see.
type OutputTable = dict[str, np.ndarray | list[str]]
_ALL_IMAGES = slice(None)


@dataclass(frozen=True, eq=False)
class Result:
    """Each table is read on first use. An image index is a position in `columns`."""

    store: TableStore
    manifest: Manifest
    # The manifest's catalogue, if the caller has read it already.
    loaded_catalogue: Catalogue | None = None

    @property
    def settings(self) -> Settings:
        return self.manifest.inputs.settings

    @cached_property
    def catalogue(self) -> Catalogue:
        return self.loaded_catalogue or load_catalogue(self.store, self.manifest)

    @cached_property
    def fit(self) -> Fit:
        return Fit(self.store, self.manifest.fit)

    @cached_property
    def columns(self) -> ResultColumns:
        """One value for each image."""
        return decode_result_columns(self.store.read_table(self.manifest.result_key))

    @cached_property
    def attributes(self) -> ResultAttributes:
        stored = self.store.read_attributes(self.manifest.result_key)
        return decode_result_attributes(stored, self.manifest.inputs.user_tables.edits)

    @cached_property
    def point_columns(self) -> ResultColumns:
        """One value for each point."""
        return self.columns.take_rows(np.searchsorted(self.columns.rows, self.fit.point_rows))

    @cached_property
    def point_indices(self) -> np.ndarray:
        """The point of each image."""
        representatives = self.catalogue.representatives[self.columns.rows]
        return make_index_finder(self.fit.point_rows)(representatives)

    @cached_property
    def find_points(self) -> Callable[[np.ndarray], np.ndarray]:
        """A function from the first halves of digests to points, or to -1 for unknown images."""
        return self.catalogue.make_identity_finder(self.fit.point_rows)

    @cached_property
    def category_sizes(self) -> dict[int, int]:
        """The number of images in each category."""
        categories, sizes = np.unique(self.columns.categories, return_counts=True)
        return dict(zip(categories.tolist(), sizes.tolist(), strict=True))

    def load_result_table(self) -> None:
        """Read the one table that an edit replaces, so that later edits cannot affect this."""
        _ = self.columns, self.attributes

    def get_category_names(self, categories: np.ndarray) -> list[str]:
        names = self.attributes.names
        return [names.get(category, "") for category in categories.tolist()]

    def build_export_table(self, image_indices: np.ndarray | slice = _ALL_IMAGES) -> OutputTable:
        """Return the columns of `schema.EXPORT_COLUMNS` for the images at `image_indices`."""
        columns = self.columns
        return {
            "path": self.catalogue.files.format_paths(columns.rows[image_indices]),
            "category": columns.categories[image_indices],
            "name": self.get_category_names(columns.categories[image_indices]),
            "confidence": columns.confidences[image_indices],
            "typicality": columns.typicalities[image_indices],
            "outlier": columns.is_outlier[image_indices],
            "unit": columns.bmus[image_indices],
        }
