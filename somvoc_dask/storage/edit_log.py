"""The log of a user's edits. Each edit is one table, which names images by their identities."""

import time
import uuid
from collections.abc import Callable, Sequence

import numpy as np

from ..clustering.edit_replay import EditStep
from .fingerprints import TableKey, make_table_key
from .records import EditAttributes, ReportRecord, StepRecord
from .schema import Array, TableKind
from .serialisation import decode_edit_attributes, encode_edit_attributes
from .tables import TableStore


def write_edit(
    store: TableStore,
    steps: Sequence[EditStep],
    point_identities: np.ndarray,
    report: ReportRecord | None,
) -> TableKey:
    """Store an edit durably, and return its key. The groups of `steps` hold point indices."""
    key = make_table_key(TableKind.EDIT, uuid.uuid4().hex)
    records = [StepRecord(s.kind, s.name, s.text, list(map(len, s.groups))) for s in steps]
    attributes = EditAttributes(records, steps[0].row_count, time.time(), report)
    points = np.concatenate([group for step in steps for group in step.groups])
    arrays = {Array.EDITED_IDENTITY: point_identities[points]}
    store.write_table(key, arrays, encode_edit_attributes(attributes), durable=True)
    return key


def read_edit_attributes(store: TableStore, key: TableKey) -> EditAttributes:
    return decode_edit_attributes(store.read_attributes(key))


def read_edit_steps(
    store: TableStore, key: TableKey, find_points: Callable[[np.ndarray], np.ndarray]
) -> list[EditStep]:
    """Return an edit's steps. `find_points` maps identities to points, or to -1 if absent."""
    points = find_points(store.read_array(key, Array.EDITED_IDENTITY))
    attributes, steps = read_edit_attributes(store, key), []
    for record in attributes.steps:
        *groups, points = np.split(points, np.cumsum(record.group_sizes))
        groups = [group[group >= 0] for group in groups]
        steps.append(
            EditStep(record.kind, groups, record.name, record.description, attributes.row_count)
        )
    return steps
