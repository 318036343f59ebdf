"""What a store and a copied report must not reveal."""

import shutil
from base64 import b64encode

import numpy as np
import pytest
import xarray
from helpers import categorise_dense, get_column_by_path

import somvoc_dask as sv
from somvoc_dask.features.dense_sift import DenseSiftExtractor
from somvoc_dask.images.decoding import decode_image
from somvoc_dask.images.generate import render_jpeg
from somvoc_dask.images.resizing import encode_thumbnail
from somvoc_dask.storage.tables import TableStore


def read_store_bytes(directory):
    """Return every file's bytes and every array's decompressed values, concatenated."""
    store = TableStore.from_location(directory)
    arrays = [values for key in store.list_tables() for values in store.read_table(key).values()]
    texts = [values for values in arrays if values.dtype.kind == "T"]
    return b"".join(
        [file.read_bytes() for file in directory.rglob("*") if file.is_file()]
        + [
            str(values.tolist()).encode()
            for values in (*texts, xarray.open_zarr(directory).path.values)
        ]
    )


@pytest.mark.parametrize("change", ["delete", "delete and restart", "replace", "delete source"])
def test_removed_image_leaves_no_data_in_store(image_directory, output_directory, tmp_path, change):
    file = (tmp_path if change == "delete source" else image_directory) / "secret.jpg"
    file.write_bytes(render_jpeg(0, 1, seed=7))
    pixels = decode_image(file.read_bytes(), DenseSiftExtractor.profile.input_side)[0]
    private_values = [
        encode_thumbnail(pixels),
        b64encode(encode_thumbnail(pixels)),
        DenseSiftExtractor().extract_image(pixels).descriptors.tobytes(),
    ]
    private_values += [] if change == "replace" else [b"secret"]
    categorise_dense(
        [image_directory, file] if change == "delete source" else image_directory, output_directory
    ).rename(0, "first")
    store_bytes = read_store_bytes(output_directory)
    assert all(value in store_bytes for value in private_values)
    file.write_bytes(render_jpeg(100, 4)) if change == "replace" else file.unlink()
    run = categorise_dense([], output_directory, fresh=change == "delete and restart", categories=4)
    store_bytes = read_store_bytes(output_directory)
    assert not any(value in store_bytes for value in private_values)
    assert run.evaluate()["accuracy"] > 98


def test_purging_leaves_other_images_unchanged(image_directory, output_directory, extraction_count):
    (image_directory / "kind0000/broken.jpg").write_bytes(b"")
    dataset = categorise_dense(image_directory, output_directory, categories=4).dataset.load()
    for number in (0, 4, 76):
        (image_directory / f"kind0000/{number:07}.jpg").unlink()
        run = sv.categorise([], output_directory)
    is_kept = np.isin(dataset.path.values, list(get_column_by_path(run)))
    assert np.array_equal(run.dataset.histogram, dataset.histogram[is_kept])
    assert np.array_equal(run.dataset.codebook, dataset.codebook)
    assert sv.categorise([], output_directory, words=225).evaluate()["accuracy"] == 100
    assert extraction_count() == 80


@pytest.mark.parametrize("source_type", ["list", "vectors"])
def test_copied_report_contains_no_absolute_path(
    small_collection, output_directory, tmp_path, source_type, page
):
    image_directory = shutil.copytree(small_collection, tmp_path / "home/alice/photos")
    paths = [
        *sorted(image_directory.rglob("*.jpg")),
        tmp_path / "home/alice/a.jpg",
        tmp_path / "home/bob/b.jpg",
    ]
    paths[-2].write_bytes(render_jpeg(100, 4))
    (tmp_path / "list.txt").write_text("\n".join(map(str, paths)))
    if source_type == "list":
        run = categorise_dense(tmp_path / "list.txt", output_directory)
    else:
        run = sv.categorise(np.random.default_rng(0).random((82, 8)), output_directory, paths=paths)
    page.goto(run.report(tmp_path / "copy").as_uri())
    script_bytes = b"".join(
        file.read_bytes() for file in (tmp_path / "copy").glob("[nr]*.js")
    ).decode()
    assert not any(secret in script_bytes for secret in (tmp_path.name, "alice", "bob", "home"))
    page.fill("#search", "kind0001/")
    page.get_by_text("20 images").first.wait_for()
