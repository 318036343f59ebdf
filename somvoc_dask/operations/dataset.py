"""A run as an xarray dataset."""

import dask.array
import numpy as np
import xarray
from dask import delayed

from ..errors import DamagedStoreError, SomvocError
from ..storage.fingerprints import TableKey
from ..storage.partitioned_table import PartitionedTable
from ..storage.result import Result
from ..storage.root import load_root
from ..storage.schema import Array
from ..storage.serialisation import list_table_keys
from ..storage.tables import TableStore


class _SnapshotStore(TableStore):
    """Tells a table that a later run has deleted from a damaged one."""

    def read_array(
        self, key: TableKey, array: Array, rows: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        try:
            return super().read_array(key, array, rows)
        except DamagedStoreError:
            root = load_root(self)
            if root and root.published and key not in list_table_keys(root.published):
                raise SomvocError(
                    f"{self.location} was refitted after this dataset was made; open the run again"
                ) from None
            raise


def build_dataset(result: Result) -> xarray.Dataset:
    """Return the export columns, and the SOM, the codebook and the histograms as Dask arrays."""
    store, catalogue = _SnapshotStore(result.store.location), result.catalogue
    variables: dict[str, tuple] = {
        name: ("image", values) for name, values in result.build_export_table().items()
    }
    variables["map"] = (
        ("map_row", "map_column", "component"),
        _open_weights(store, result.fit.keys.category_som),
    )
    if catalogue.keys.codebook:
        codebook = _open_weights(store, catalogue.keys.codebook)
        variables["codebook"] = ("word", "descriptor"), codebook.reshape(-1, codebook.shape[2])
        features = PartitionedTable(store, catalogue.features.keys, catalogue.features.sizes)
        roots = features.to_dask_array(
            Array.HISTOGRAM_ROOT, catalogue.feature_indices[result.columns.rows]
        )
        variables["histogram"] = (
            ("image", "bin"),
            roots.map_blocks(_convert_to_frequencies, dtype=np.float32),
        )
    return xarray.Dataset(variables, attrs={"sources": list(result.manifest.inputs.sources)})


def _open_weights(store: TableStore, key: TableKey) -> dask.array.Array:
    weights = delayed(store.read_array)(key, Array.SOM_WEIGHTS)
    return dask.array.from_delayed(weights, store.read_shape(key, Array.SOM_WEIGHTS), np.float32)


def _convert_to_frequencies(histogram_roots: np.ndarray) -> np.ndarray:
    counts = np.square(histogram_roots, dtype=np.float32)
    return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
