"""What a store's root records: the inputs of a run, and the keys of the tables that it made."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ..settings import Options, Settings
from .fingerprints import TableKey
from .tables import JsonObject

type TableKeys = tuple[TableKey, ...]


@dataclass(frozen=True)
class UserTables:
    """The tables that no run can compute again."""

    edits: TableKeys = ()
    # Edits that `redo` can restore, the next one last.
    undone_edits: TableKeys = ()
    aliases: TableKey | None = None


@dataclass(frozen=True)
class RunInputs:
    sources: tuple[str, ...]
    # Only the options that the user gave, so that the others can follow the data.
    options: Options
    # Incremented by --fresh, to give every table a new key.
    generation: int = 0
    # The hashes of the extractor's weights and configuration; empty if it has no model.
    model_hash: str = ""
    config_hash: str = ""
    # The sources that `add` brought. None if the store did not record them.
    added_sources: tuple[str, ...] | None = ()
    user_tables: UserTables = UserTables()
    # Empty until the sources are indexed.
    file_table_key: TableKey = ""
    # The number of the previous run's images whose deletion this run accepted.
    removed_count: int = 0

    @cached_property
    def settings(self) -> Settings:
        return Settings.from_options(self.options)


@dataclass(frozen=True)
class FeatureKeys:
    extraction: TableKeys
    codebook: TableKey | None
    encoding: TableKeys
    catalogue: TableKey


@dataclass(frozen=True)
class FitKeys:
    projection: TableKey | None
    embeddings: TableKeys
    # None and empty where the neighbour index has one cell.
    cell_som: TableKey | None
    cell_assignments: TableKeys
    sorted_embeddings: TableKeys
    point_layout: TableKey
    neighbours: TableKeys
    # The tables of each smoothing pass.
    smoothing: tuple[TableKeys, ...]
    category_som: TableKey
    bmus: TableKeys
    dendrogram: TableKey
    # The points that `add` inserted after the fit.
    insertions: TableKeys = ()


@dataclass(frozen=True)
class DuplicateKeys:
    candidates: TableKeys
    # None if the store predates the present verification.
    verified: TableKey | None


@dataclass(frozen=True)
class Manifest:
    """A finished run."""

    inputs: RunInputs
    features: FeatureKeys
    fit: FitKeys
    result_key: TableKey
    duplicates: DuplicateKeys
    stage_seconds: Mapping[str, float] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Root:
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    published: Manifest | None = None
    # A run that has started and not finished.
    pending: RunInputs | None = None
    # The Zarr metadata of the export columns at the root; empty while their rows are replaced.
    column_metadata: JsonObject = field(default_factory=dict)
    # Whether those columns show the published result.
    are_columns_current: bool = False
    # Incremented by each publication, so that a reader can tell that it was superseded.
    revision: int = 0

    @property
    def latest_inputs(self) -> RunInputs | None:
        return self.pending or (self.published.inputs if self.published else None)
