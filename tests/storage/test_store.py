import json
import threading
import warnings

import dask
import numpy as np
import pytest
import xarray
from helpers import categorise_dense, get_column_by_path, run_somvoc

import somvoc_dask as sv
from somvoc_dask.storage import lease
from somvoc_dask.storage.tables import TableStore
from somvoc_dask.storage.thumbnails import read_thumbnails


def test_xarray_opens_result_without_warnings(completed_run):
    with warnings.catch_warnings(action="error"):
        dataset = xarray.open_zarr(completed_run.location).load()
    assert dataset.sizes == {"image": 80}
    assert dataset.category.dtype == np.int32
    for name in ("path", "unit", "category"):
        assert dataset[name].values.tolist() == completed_run.dataset[name].values.tolist()


def test_dataset_is_lazy(completed_run):
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        dataset = sv.open_run(completed_run.location).dataset
    assert all(dask.is_dask_collection(dataset[name]) for name in ("histogram", "codebook", "map"))
    assert dataset.codebook.values.shape == (256, 128)
    np.testing.assert_allclose(dataset.histogram.sum("bin"), 1, rtol=1e-4)


def flip_bit(chunk):
    content = bytearray(chunk.read_bytes())
    content[len(content) // 2] ^= 1
    chunk.write_bytes(content)


@pytest.mark.parametrize(
    "corrupt_chunk", [flip_bit, lambda file: file.unlink(), lambda file: file.write_bytes(b"")]
)
def test_corrupt_chunk_is_reported_then_repaired(small_collection, output_directory, corrupt_chunk):
    histograms = categorise_dense(
        small_collection, output_directory, categories=4
    ).dataset.histogram.values
    corrupt_chunk(next(output_directory.glob("tables/encode-*/histogram_root/c.*")))
    with pytest.raises(sv.SomvocError, match="--repair"):
        sv.open_run(output_directory).dataset.histogram.compute()
    assert np.array_equal(
        sv.categorise([], output_directory, repair=True).dataset.histogram, histograms
    )


@pytest.mark.parametrize(
    "array_pattern", ["index-*/name", "catalogue-*/digest", "result-*/category"]
)
def test_rerun_rebuilds_corrupt_tables_that_it_reads(
    small_collection, output_directory, array_pattern
):
    expected = get_column_by_path(
        categorise_dense(small_collection, output_directory, categories=4)
    )
    flip_bit(next(output_directory.glob(f"tables/{array_pattern}/c.*")))
    assert get_column_by_path(sv.categorise([], output_directory)) == expected


def test_newer_store_format_is_rejected(small_collection, output_directory):
    categorise_dense(small_collection, output_directory)
    root = json.loads((output_directory / "zarr.json").read_text())
    root["attributes"]["somvoc_format"] += 1
    (output_directory / "zarr.json").write_text(json.dumps(root))
    assert "upgrade" in run_somvoc("info", output_directory, status=1).stderr


def test_lease_of_another_host_blocks_until_it_expires(output_directory, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 1)
    store, holder = (
        TableStore.from_location(output_directory),
        {"host": "elsewhere", "pid": 1, "token": "theirs"},
    )

    def renew_lease(heartbeat):
        store.write_file(lease.LEASE_FILE, json.dumps({**holder, "beat": heartbeat}).encode())

    renew_lease(0)
    threading.Timer(0.2, renew_lease, [1]).start()
    with pytest.raises(sv.SomvocError, match="on elsewhere is writing"), lease.Lease(store):
        pass
    with lease.Lease(store) as acquired_lease:
        acquired_lease.check_held()
        renew_lease(2)
        with pytest.raises(sv.SomvocError, match="took over"):
            acquired_lease.check_held()


def test_unchecked_thumbnail_read_matches_checked_read(completed_run):
    feature_tables, feature_indices = completed_run._result.catalogue.features, np.array([3])
    [thumbnail] = read_thumbnails(feature_tables, feature_indices, verify=False)
    assert thumbnail.startswith(b"\xff\xd8")
    assert [thumbnail] == read_thumbnails(feature_tables, feature_indices)
