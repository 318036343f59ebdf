import json
import tarfile
from pathlib import Path

import numpy as np

from somvoc_dask.errors import SkipCode
from somvoc_dask.storage.schema import Array
from somvoc_dask.storage.serialisation import (
    decode_read_outcomes,
    decode_root,
    encode_read_outcomes,
    encode_root,
    list_table_keys,
)

REASONS = ["", "cannot be read: Input/output error", "HEIC, which needs an extra", "truncated"]


def test_released_root_survives_round_trip_and_names_all_its_tables():
    with tarfile.open(Path(__file__).with_name("stores") / "format-1.tar.xz") as archive:
        members = {Path(member.name): member for member in archive}
        content = archive.extractfile(members[Path("run/zarr.json")]).read()
    root = decode_root(content)
    assert decode_root(encode_root(root)) == root
    stored_keys = {path.name for path in members if path.parent == Path("run/tables")}
    assert list_table_keys(root.published) == stored_keys - {"zarr.json"}
    released, actual = (
        json.loads(json.loads(text)["attributes"]["somvoc"])["published"]["tables"]
        for text in (content, encode_root(root))
    )
    assert {name: keys for name, keys in released.items() if keys}.items() <= actual.items()


def test_skip_codes_are_derived_from_reasons_in_tables_without_codes():
    outcomes = decode_read_outcomes({Array.DIGEST: np.zeros((4, 2)), Array.SKIP_REASON: REASONS})
    expected = [SkipCode.NONE, SkipCode.UNREADABLE, SkipCode.NEEDS_HEIC, SkipCode.OTHER]
    assert outcomes.skip_codes.tolist() == expected


def test_stored_skip_codes_do_not_depend_on_reasons():
    expected = [SkipCode.NONE, SkipCode.DAMAGED, SkipCode.EMPTY, SkipCode.UNREADABLE]
    arrays = {Array.DIGEST: np.zeros((4, 2)), Array.SKIP_REASON: REASONS, Array.SKIP_CODE: expected}
    stored_arrays = encode_read_outcomes(decode_read_outcomes(arrays))
    assert decode_read_outcomes(stored_arrays).skip_codes.tolist() == expected
