"""Naming tables after their inputs, which is what makes a run resumable."""

import hashlib
import json
import re

import numpy as np

from .schema import TableKind

type TableKey = str

_FINGERPRINT_LENGTH = 20
# Any other name among the tables belongs to the user, and is never deleted.
TABLE_KEY_PATTERN = re.compile(rf"({'|'.join(TableKind)})-[0-9a-f]{{{_FINGERPRINT_LENGTH}}}")


def make_table_key(kind: TableKind, *inputs: object) -> TableKey:
    """Return the key of the table of this `kind` that is computed from `inputs`."""
    return f"{kind}-{compute_fingerprint(*inputs)}"


def get_table_kind(key: TableKey) -> TableKind:
    return TableKind(key.partition("-")[0])


def compute_fingerprint(*inputs: object) -> str:
    """Hash arrays and JSON values. The result is part of the format, and must never change."""
    digest = hashlib.sha256()
    for value in inputs:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            digest.update(np.ascontiguousarray(value).data)
        else:
            digest.update(json.dumps(value, default=np.ndarray.tolist).encode())
        digest.update(b"\0")
    return digest.hexdigest()[:_FINGERPRINT_LENGTH]
