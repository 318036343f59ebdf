import dask.array
import numpy as np
import pytest
import xarray
import zarr
from helpers import get_column_by_path, get_table_times, get_written_stages, run_somvoc

import somvoc_dask as sv
from somvoc_dask.clustering.metrics import compute_scores
from somvoc_dask.numerics.pca import shrink_outliers
from somvoc_dask.storage.schema import Array


def make_blobs(class_sizes, spread=0.5, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(class_sizes)), class_sizes))
    centres = rng.normal(0, 1, (len(class_sizes), 48))
    return centres[labels] + rng.normal(0, spread, (len(labels), 48)), labels


def get_categories(run):
    return run.dataset.category.values


def test_every_array_type_gives_same_categories(tmp_path):
    vectors, labels = make_blobs([40] * 5)
    np.save(tmp_path / "x.npy", vectors)
    zarr_array = zarr.create_array(tmp_path / "x.zarr", data=vectors, chunks=(33, 7))
    dask_array = dask.array.from_array(vectors, (70, 10))
    sources = [
        vectors,
        tmp_path / "x.npy",
        tmp_path / "x.zarr",
        zarr_array,
        dask_array,
        xarray.DataArray(dask_array),
    ]
    results = [
        get_categories(sv.categorise(source, tmp_path / str(index)))
        for index, source in enumerate(sources)
    ]
    assert compute_scores(labels, results[0])["accuracy"] == 100
    assert all(np.array_equal(result, results[0]) for result in results)


def test_streamed_vectors_give_same_map_as_in_memory_vectors(tmp_path, monkeypatch):
    vectors, _ = make_blobs([500] * 10)
    expected = sv.categorise(vectors, tmp_path / "in-memory").dataset["map"].values
    monkeypatch.setattr(
        "somvoc_dask.pipeline.stages.som_training._MAX_PERSISTED_VALUES_PER_WORKER", 0
    )
    assert np.array_equal(
        sv.categorise(vectors, tmp_path / "streamed").dataset["map"].values, expected
    )


@pytest.mark.parametrize(
    ("class_sizes", "min_category_count"),
    [([60, 60], 2), ([800, 4, 300, 9, 4, 40, 15, 120], 7), ([12] * 1000, 800)],
    ids=["two", "uneven", "1000"],
)
def test_automatic_category_count_follows_class_count(
    output_directory, class_sizes, min_category_count
):
    vectors, labels = make_blobs(class_sizes)
    run = sv.categorise(vectors + 1000, output_directory)
    assert min_category_count <= run.info()["categories"] <= 1.2 * len(class_sizes)
    assert compute_scores(labels, get_categories(run))["accuracy"] > 95
    assert (
        compute_scores(
            labels, get_categories(sv.categorise([], output_directory, categories=len(class_sizes)))
        )["sivic"]
        > 95
    )


@pytest.mark.parametrize(
    "class_sizes", [[60, 60], [800, 4, 300, 9, 4, 40, 15, 120]], ids=["two", "uneven"]
)
def test_category_count_is_within_20_percent_of_class_count(output_directory, class_sizes):
    run = sv.categorise(make_blobs(class_sizes)[0] + 1000, output_directory)
    assert run.info()["categories"] == pytest.approx(len(class_sizes), rel=0.2)


@pytest.mark.parametrize(
    ("offset", "factor", "outlier_count"),
    [(0, 1e5, 1), (0, 1e5, 8), (0, 100, 3), (1000, 1e5, 1), (1000, 1e-9, 1), (1000, 2, 1)],
)
def test_rescaled_rows_do_not_collapse_classes(output_directory, offset, factor, outlier_count):
    vectors, labels = make_blobs([50] * 4)
    vectors += offset
    vectors[:outlier_count] *= factor
    run = sv.categorise(vectors, output_directory)
    assert (
        compute_scores(labels[outlier_count:], get_categories(run)[outlier_count:])["accuracy"]
        == 100
    )
    assert run.info()["categories"] <= 5


@pytest.mark.parametrize("class_sizes", [[50] * 4, [800, 4, 300, 9], [990, 10], [1, 1]])
@pytest.mark.parametrize("spread", [0.01, 0.5])
def test_shrink_outliers_leaves_ordinary_vectors_unchanged(class_sizes, spread):
    vectors, _ = make_blobs(class_sizes, spread)
    assert np.array_equal(shrink_outliers(vectors), vectors)


def test_run_rejects_masked_vectors(tmp_path):
    vectors, _ = make_blobs([20, 20])
    masked = np.ma.masked_equal(vectors, vectors[27, 5])
    dask_array = dask.array.from_array(masked, (10, 7))
    run = sv.categorise(np.ma.masked_invalid(vectors), tmp_path / "unmasked")
    # xarray replaces masked values with NaN.
    expected = r"masked value at index \(27, 5\)|row 27, column 5 is nan"
    for index, array in enumerate([masked, dask_array, xarray.DataArray(dask_array)]):
        with pytest.raises(sv.SomvocError, match=expected):
            sv.categorise(array, tmp_path / str(index))
        with pytest.raises(sv.SomvocError, match=expected):
            run.predict(array)


def test_neighbour_index_matches_brute_force(output_directory):
    rng = np.random.default_rng(0)
    run = sv.categorise(rng.normal(size=(17_000, 6)), output_directory, map="8x8", categories=4)
    fit = run._result.fit
    assert np.count_nonzero(fit.store.read_array(fit.keys.point_layout, Array.CELL_SIZE)) > 32
    vectors = fit.embeddings.read_all(Array.EMBEDDING).astype(np.float32)
    neighbours = fit.neighbours
    query_indices = rng.choice(len(vectors), 1000, replace=False)
    similarities = vectors[query_indices] @ vectors.T
    similarities[np.arange(1000), query_indices] = -np.inf
    indices = neighbours.read_all(Array.NEIGHBOUR)[query_indices]
    expected = np.argpartition(-similarities, 15, axis=1)[:, :15]
    assert (indices[:, :, None] == expected[:, None]).any(axis=1).mean() > 0.99
    np.testing.assert_allclose(
        neighbours.read_all(Array.SIMILARITY)[query_indices],
        np.take_along_axis(similarities, indices, axis=1),
        atol=1e-3,
    )


def test_coarser_and_finer_counts_follow_hierarchy(output_directory):
    rng = np.random.default_rng(0)
    class_centres = rng.normal(0, 1, (4, 48)).repeat(5, axis=0) + rng.normal(0, 0.5, (20, 48))
    vectors = class_centres.repeat(30, axis=0) + rng.normal(0, 0.15, (600, 48))
    assert sv.categorise(vectors, output_directory, categories=20).info()["coarser"] == 4
    run = sv.categorise([], output_directory, categories=4)
    assert run.info()["finer"] == 20
    assert compute_scores(np.arange(600) // 150, get_categories(run))["accuracy"] == 100


def test_low_confidence_predicts_errors_and_outliers_are_flagged(output_directory, tmp_path):
    vectors, labels = make_blobs([100] * 10, spread=2.0)
    dataset = sv.categorise(vectors, output_directory, categories=10).dataset
    predicted_categories = dataset.category.values
    is_misclassified = (
        labels
        != np.array(
            [
                np.bincount(labels[predicted_categories == category]).argmax()
                for category in range(10)
            ]
        )[predicted_categories]
    )
    has_low_confidence = dataset.confidence.values < np.median(dataset.confidence)
    assert (
        is_misclassified[has_low_confidence].sum() > 4 * is_misclassified[~has_low_confidence].sum()
    )

    vectors, _ = make_blobs([100] * 10, spread=0.2)
    vectors[:3] = np.random.default_rng(1).normal(0, 1, (3, 48))
    dataset = sv.categorise(vectors, tmp_path / "outliers").dataset
    assert dataset.outlier[:3].all()
    assert dataset.outlier.sum() < 10
    assert dataset.category.min() == 0


def test_paths_label_rows_and_changed_vector_file_is_detected(
    small_collection, output_directory, tmp_path
):
    paths = sorted(map(str, small_collection.rglob("*.jpg")))
    vectors = np.eye(4).repeat(20, axis=0) + np.random.default_rng(0).normal(0, 0.05, (80, 4))
    np.save(tmp_path / "x.npy", vectors)
    (tmp_path / "list.txt").write_text("\n".join(paths))
    run_somvoc("run", "x.npy", "--paths", "list.txt", "-o", output_directory, cwd=tmp_path)
    assert list(get_column_by_path(output_directory)) == paths
    assert sv.open_run(output_directory).evaluate()["accuracy"] == 100
    previous_times = get_table_times(output_directory)
    run_somvoc("run", "-o", output_directory, "--categories", 2)
    assert get_written_stages(output_directory, previous_times) == {"result"}
    np.save(tmp_path / "x.npy", np.roll(vectors, 10, axis=0))
    assert sv.open_run(output_directory).stale()
    assert sv.categorise([], output_directory, categories=4).evaluate()["accuracy"] == 50


@pytest.mark.parametrize(
    ("vectors", "paths", "message"),
    [
        (np.array([[1, 2], [3, np.nan]]), None, "row 1, column 1 is nan"),
        (np.ones((3, 2)), ["a", "b"], "3 vectors and 2 paths"),
        (np.ones(3), None, r"shape \(3,\)"),
        (np.ones((0, 3)), None, r"shape \(0, 3\)"),
    ],
)
def test_run_rejects_invalid_vectors(output_directory, vectors, paths, message):
    with pytest.raises(sv.SomvocError, match=message):
        sv.categorise(vectors, output_directory, paths=paths)


def test_pickled_array_is_never_loaded(output_directory, tmp_path):
    np.save(tmp_path / "x.npy", np.array([[{}]]), allow_pickle=True)
    process = run_somvoc("run", tmp_path / "x.npy", "-o", output_directory, status=1)
    assert "of numbers" in process.stderr
