"""SOMs and dendrograms as stored tables."""

from ..clustering.category_tree import CategoryTree
from ..clustering.dendrogram import Dendrogram
from ..som.model import SomModel
from .fingerprints import TableKey
from .schema import Array
from .serialisation import decode_som_attributes, encode_som_attributes
from .tables import Arrays, TableStore

_DENDROGRAM_ARRAYS = Array.MERGE, Array.MERGE_HEIGHT
_CUT_ARRAYS = Array.CUT_COUNT, Array.CUT_SCORE, Array.INFERRED_COUNT


def save_som(store: TableStore, key: TableKey, model: SomModel) -> None:
    store.write_table(key, {Array.SOM_WEIGHTS: model.weights}, encode_som_attributes(model.pruned))


def load_som(store: TableStore, key: TableKey) -> SomModel:
    is_pruned = decode_som_attributes(store.read_attributes(key))
    return SomModel.from_weights(store.read_array(key, Array.SOM_WEIGHTS), pruned=is_pruned)


def encode_category_tree(tree: CategoryTree) -> Arrays:
    return {
        Array.MERGE: tree.dendrogram.merges,
        Array.MERGE_HEIGHT: tree.dendrogram.heights,
        Array.CUT_COUNT: tree.cut_counts,
        Array.CUT_SCORE: tree.cut_scores,
        Array.INFERRED_COUNT: [tree.inferred_count],
    }


def load_category_tree(store: TableStore, key: TableKey) -> CategoryTree:
    counts, scores, [inferred_count] = store.read_arrays(key, _CUT_ARRAYS)
    return CategoryTree(load_dendrogram(store, key), counts, scores, int(inferred_count))


def load_dendrogram(store: TableStore, key: TableKey) -> Dendrogram:
    return Dendrogram(*store.read_arrays(key, _DENDROGRAM_ARRAYS))
