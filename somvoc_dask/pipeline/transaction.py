"""Changing a store: one writer holds the lease, and one write of the root publishes its work."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from ..storage.lease import Lease
from ..storage.manifest import Root, RunInputs
from ..storage.result import Result
from ..storage.root import load_root, save_root
from ..storage.schema import EXPORT_COLUMNS
from ..storage.serialisation import list_table_keys
from ..storage.tables import TableStore

_logger = logging.getLogger(__name__)


class Transaction:
    """The only writer of a store's root. Use `open_transaction` to get one."""

    def __init__(self, store: TableStore, lease: Lease) -> None:
        self.store, self._lease = store, lease
        stored_root = load_root(store)
        self.root, self._is_root_saved = stored_root or Root(), stored_root is not None

    def claim_store(self) -> None:
        """Mark a new store's directory as a run's. Call it before the first table is written."""
        if not self._is_root_saved:
            self._save_root(self.root)

    def set_pending(self, inputs: RunInputs | None) -> None:
        """Record the run that the next command resumes if this one does not finish."""
        self._save_root(replace(self.root, pending=inputs))

    def publish(self, result: Result) -> None:
        """Make `result` the store's result, and delete every table that it does not name."""
        # A result that cannot be read back must not be published.
        result.load_result_table()
        self._lease.check_held()
        root, manifest = self.root, result.manifest
        if root.pending or manifest != root.published:
            previous_key = root.published.inputs.file_table_key if root.published else None
            has_same_rows = previous_key == manifest.inputs.file_table_key
            column_metadata = root.column_metadata if has_same_rows else {}
            self._save_root(
                Root(root.run_id, manifest, None, column_metadata, False, root.revision + 1)
            )
        self.update_export_columns(result)
        unused_keys = self.store.list_tables() - list_table_keys(manifest)
        _logger.info(
            "published revision %d; deleting %d tables", self.root.revision, len(unused_keys)
        )
        self.store.map_concurrently(self.store.delete_table, unused_keys)
        self.store.delete_partial_files()

    def invalidate_export_columns(self) -> None:
        self.root = replace(self.root, are_columns_current=False)

    def update_export_columns(self, result: Result) -> None:
        """Copy the published `result` to the root's arrays, unless they show it already."""
        if self.root.are_columns_current:
            return
        metadata = self.store.map_concurrently(
            self.store.replace_root_array,
            EXPORT_COLUMNS,
            EXPORT_COLUMNS.values(),
            map(result.build_export_table().get, EXPORT_COLUMNS),
        )
        column_metadata = dict(zip(EXPORT_COLUMNS, metadata, strict=True))
        self._save_root(
            replace(self.root, column_metadata=column_metadata, are_columns_current=True)
        )

    def _save_root(self, root: Root) -> None:
        save_root(self.store, root)
        self.root, self._is_root_saved = root, True


@contextmanager
def open_transaction(store: TableStore) -> Iterator[Transaction]:
    """Hold the store's lease. A directory that this creates and leaves empty is removed."""
    # Loaded before the lease is taken, so that nothing is written to a user's own directory.
    is_new = load_root(store) is None and not store.is_remote and not store.exists()
    try:
        with Lease(store) as lease:
            yield Transaction(store, lease)
    finally:
        if is_new:
            with suppress(OSError):
                os.rmdir(store.location)
