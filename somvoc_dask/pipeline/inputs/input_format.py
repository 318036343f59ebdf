"""The interface that image files and precomputed vectors both implement."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ...execution.executor import TaskExecutor
from ...storage.manifest import RunInputs
from ...storage.result import Result
from ...storage.schema import Array
from ..request import RunHistory, RunRequest
from ..stage_outputs import Codebook, EncodedImages, FeatureSpace, StoredDescriptors
from ..stages.histogram_encoding import HistogramEncoder

# Items in the form of a table of the encode stage.
type EncodedBatch = Mapping[Array, np.ndarray]


@dataclass(frozen=True)
class QueryOutputs[T]:
    """The outputs for items outside a run, and the names of those items in the same order."""

    batch_outputs: list[T]
    paths: list[str]
    # Each path relative to its source.
    relative_paths: list[str]
    # The reason for each path that could not be listed.
    unreachable: dict[str, str]


class IndexedInput(Protocol):
    """Sources whose items all have a row in the stored file table."""

    @property
    def inputs(self) -> RunInputs:
        """The run's inputs, with the key of that table."""

    def extract_descriptors(self, executor: TaskExecutor) -> StoredDescriptors:
        """Store the local descriptors that the codebook is trained on."""

    def encode_histograms(
        self, executor: TaskExecutor, descriptors: StoredDescriptors, codebook: Codebook
    ) -> EncodedImages:
        """Store the features of every item."""


class InputFormat(Protocol):
    """Everything that depends on what kind of items a run's sources hold."""

    @property
    def feature_space(self) -> FeatureSpace: ...

    def index_sources(
        self,
        executor: TaskExecutor,
        request: RunRequest,
        history: RunHistory,
        claim_store: Callable[[], None],
    ) -> IndexedInput:
        """Update the file table. `claim_store` must be called before any table is written."""

    def append_sources(
        self, executor: TaskExecutor, result: Result, sources: list[str]
    ) -> IndexedInput | None:
        """Index the items of `sources` that `result` lacks. Return None if there are none."""

    def map_queries[T](
        self,
        executor: TaskExecutor,
        result: Result,
        sources: object,
        function: Callable[[EncodedBatch], T],
    ) -> QueryOutputs[T]:
        """Encode the items of `sources` as `result` encoded its own, and apply `function`."""

    def create_encoder(self, result: Result) -> HistogramEncoder:
        """Return the encoder of image files for `result`, or raise if there is none."""

    def compute_file_digest(self, path: str) -> np.ndarray | None:
        """Return the digest that identifies the item at `path`, or None if it has none."""

    def has_changed(self, result: Result) -> bool:
        """Return whether the sources differ from those of `result`, without reading an item."""

    def get_row_version(self) -> str:
        """Return a text that changes whenever a row number may come to mean another item."""
