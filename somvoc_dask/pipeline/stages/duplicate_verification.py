"""The duplicates stage: verify candidate pairs on the original files, and rank the copies."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse
import tlz
from scipy.sparse.csgraph import connected_components

from ...diagnostics.events import Stage
from ...duplicates.grouping import Component, Member, group_components
from ...errors import DamagedStoreError
from ...execution.executor import TaskExecutor, TaskSpec
from ...io.file_reading import FileReference
from ...storage.catalogue import Catalogue
from ...storage.fingerprints import TableKey, compute_fingerprint, make_table_key
from ...storage.manifest import TableKeys
from ...storage.points import Fit
from ...storage.schema import Array, TableKind, cast_to_stored_type
from ...storage.serialisation import DUPLICATE_VERIFICATION_VERSION
from ...storage.tables import TableStore

_MAX_FILES_PER_IMAGE = 4
_MAX_TASK_IMAGES, _MAX_TASK_BYTES = 48, 32 << 20


def verify_components(
    executor: TaskExecutor, components: list[Component], previous_key: TableKey | None
) -> TableKey:
    """Store the verified groups of `components`, reusing those in the table `previous_key`."""
    store = executor.store
    previous = tlz.groupby(lambda member: member.token, _read_members(store, previous_key))
    batches = _batch_components([c for c in components if c.token not in previous])
    tasks = [TaskSpec(batch, sum(len(component.rows) for component in batch)) for batch in batches]
    members = list(tlz.concat(executor.map_tasks(Stage.DUPLICATES, group_components, tasks)))
    members += tlz.concat(previous.get(component.token, []) for component in components)
    arrays = tabulate_members(sorted(members, key=lambda member: member.best_row))
    # Keyed by its content, because the outcome also depends on which files were available.
    key = make_table_key(TableKind.DUPLICATES, DUPLICATE_VERIFICATION_VERSION, *arrays.values())
    if not store.has_table(key):
        store.write_table(key, arrays)
    return key


def get_file_representatives(catalogue: Catalogue) -> np.ndarray:
    """Return, for each row, the one row that represents all whose files are known to equal it."""
    if catalogue.files.has_unhashed_files:
        return np.arange(len(catalogue.files.table))
    return catalogue.representatives


def build_components(
    catalogue: Catalogue, fit: Fit, candidate_keys: TableKeys, generation: int
) -> list[Component]:
    """Return the connected components of the candidate pairs in `candidate_keys`."""
    pairs = _read_candidate_rows(catalogue, fit, candidate_keys)
    if not len(pairs):
        return []
    rows, indices = np.unique(pairs, return_inverse=True)
    graph = scipy.sparse.coo_array((np.ones(len(pairs)), tuple(indices.T)), (len(rows),) * 2)
    labels = connected_components(graph, directed=False)[1]

    representatives, has_digests = (
        get_file_representatives(catalogue),
        not catalogue.files.has_unhashed_files,
    )
    file_rows = catalogue.image_rows[np.isin(representatives[catalogue.image_rows], rows)]
    files_by_row: dict[int, list[tuple[FileReference, bytes | None]]] = {}
    for row, file in zip(file_rows.tolist(), catalogue.files.get_files(file_rows), strict=True):
        digest = catalogue.file_digests[row].tobytes() if has_digests else None
        files_by_row.setdefault(int(representatives[row]), []).append((file, digest))

    def build_component(component_pairs: np.ndarray) -> Component:
        sorted_rows = np.unique(component_pairs)
        fingerprint = compute_fingerprint(
            DUPLICATE_VERIFICATION_VERSION,
            generation,
            component_pairs,
            catalogue.identities[sorted_rows],
            catalogue.outcomes.pixel_counts[sorted_rows],
            # A vector's identity does not cover the file that its path names.
            [] if has_digests else [files_by_row[row][0][0] for row in sorted_rows.tolist()],
        )
        times = catalogue.files.table.version_tags[sorted_rows]
        oldest_first = sorted_rows[np.argsort(times, kind="stable")].tolist()
        row_indices = {row: index for index, row in enumerate(oldest_first)}
        return Component(
            int(fingerprint[:15], 16) + 1,
            oldest_first,
            [files_by_row[row][:_MAX_FILES_PER_IMAGE] for row in oldest_first],
            [
                (row_indices[first], row_indices[second])
                for first, second in component_pairs.tolist()
            ],
        )

    pair_labels = labels[indices[:, 0]].tolist()
    pair_groups = tlz.groupby(pair_labels.__getitem__, range(len(pairs))).values()
    return [build_component(pairs[pair_indices]) for pair_indices in pair_groups]


def tabulate_members(members: Sequence[Member]) -> dict[Array, np.ndarray]:
    columns = {
        Array.CANDIDATE_ROW: [member.row for member in members],
        Array.BEST_ROW: [member.best_row for member in members],
        Array.CANDIDATE_TOKEN: [member.token for member in members],
    }
    digests = np.frombuffer(b"".join(member.digest for member in members), "<u8").reshape(-1, 2)
    arrays = {array: cast_to_stored_type(array, values) for array, values in columns.items()}
    return arrays | {Array.CANDIDATE_DIGEST: digests}


def _read_members(store: TableStore, key: TableKey | None) -> list[Member]:
    if not key:
        return []
    try:
        *columns, digests = store.read_arrays(key, list(tabulate_members([])))
    except DamagedStoreError:
        store.delete_table(key)
        return []
    values = (column.tolist() for column in columns)
    return list(map(Member, *values, map(np.ndarray.tobytes, digests), strict=True))


def _read_candidate_rows(catalogue: Catalogue, fit: Fit, candidate_keys: TableKeys) -> np.ndarray:
    point_pairs = np.vstack(
        [fit.store.read_array(key, Array.CANDIDATE_PAIR) for key in candidate_keys]
    )
    pairs = catalogue.representatives[fit.point_rows[point_pairs]]
    if catalogue.files.has_unhashed_files:
        # Equal vectors are one point, but their files are only candidates.
        rows = catalogue.image_rows[
            np.argsort(catalogue.representatives[catalogue.image_rows], kind="stable")
        ]
        representatives = catalogue.representatives[rows]
        consecutive = np.column_stack([rows[:-1], rows[1:]])[
            representatives[:-1] == representatives[1:]
        ]
        pairs = np.vstack([pairs, consecutive, np.column_stack([representatives, rows])])
    return np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)


def _batch_components(components: list[Component]) -> Iterator[list[Component]]:
    batch: list[Component] = []
    image_count = byte_count = 0
    for component in components:
        batch.append(component)
        image_count += len(component.rows)
        byte_count += sum(files[0][0].size for files in component.files)
        if image_count >= _MAX_TASK_IMAGES or byte_count >= _MAX_TASK_BYTES:
            yield batch
            batch, image_count, byte_count = [], 0, 0
    if batch:
        yield batch
