from itertools import pairwise

import dask
import dask.array
import numpy as np
import pytest
import xarray
import zarr
from helpers import categorise_dense, start_cluster
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.utils.estimator_checks import check_estimator

import somvoc_dask as sv
from somvoc_dask.som.quality_measures import measure_exact_share

UNIT_SQUARE_ROWS = np.random.default_rng(0).random((3000, 2))


def test_estimator_passes_scikit_learn_checks():
    reason = "batches and initial weights are sampled by row, so weight 2 differs from a repeat"
    expected_failures = {"check_sample_weight_equivalence_on_dense_data": reason}
    check_estimator(sv.SOM((2, 2)), expected_failed_checks=expected_failures, on_skip=None)


@pytest.mark.parametrize("rule", ["minibatch", "batch", "online"])
@pytest.mark.parametrize(("topology", "init"), [("rectangular", "random"), ("hexagonal", "pca")])
def test_every_rule_fits_unit_square_with_low_errors(rule, topology, init):
    som = sv.SOM((8, 7), topology=topology, rule=rule, init=init, random_state=0).fit(
        UNIT_SQUARE_ROWS
    )
    assert som.weights_.shape == (8, 7, 2)
    assert som.quantisation_error(UNIT_SQUARE_ROWS) < 0.06
    assert som.topographic_error(UNIT_SQUARE_ROWS) < 0.1


@pytest.mark.parametrize("shape", [(1, 30), (30, 1), (1, 1000)])
def test_one_dimensional_map_has_monotonic_weights(shape):
    differences = np.diff(
        sv.SOM(shape, random_state=0).fit(UNIT_SQUARE_ROWS[:, :1]).weights_.ravel()
    )
    assert abs(np.sign(differences).mean()) > 0.9


def test_quality_measures_match_their_definitions():
    som = sv.SOM((4, 5), random_state=0).fit(rows := np.random.default_rng(0).normal(size=(400, 6)))
    distances = np.linalg.norm(rows[:, None] - som.weights_.reshape(20, 6), axis=2)
    bmu_positions, second_positions = (
        np.array(np.divmod(units, 5)) for units in distances.argsort(axis=1).T[:2]
    )
    np.testing.assert_allclose(som.transform(rows), distances, atol=1e-6)
    assert som.score(rows) == pytest.approx(-distances.min(axis=1).mean())
    assert som.topographic_error(rows) == pytest.approx(
        (abs(bmu_positions - second_positions).max(axis=0) > 1).mean()
    )
    assert np.array_equal(
        som.hits(rows).ravel(), np.bincount(distances.argmin(axis=1), minlength=20)
    )
    expected_corner = np.linalg.norm(som.weights_[:2, 3:] - som.weights_[0, 4], axis=2).sum() / 3
    assert som.u_matrix()[0, 4] == pytest.approx(expected_corner, rel=1e-5)


@settings(max_examples=15)
@given(st.sampled_from([5, 300, 9000]), st.sampled_from(["uint8", "float32", "float64"]), st.data())
def test_chunked_input_matches_eager_input(row_count, dtype, data):
    rows = (np.random.default_rng(row_count).random((row_count, 3)) * 200).astype(dtype)
    boundaries = sorted(data.draw(st.lists(st.integers(0, row_count), max_size=4)))
    lazy_rows = dask.array.from_array(
        rows, (tuple(stop - start for start, stop in pairwise([0, *boundaries, row_count])), (2, 1))
    )
    weights = data.draw(st.sampled_from([None, np.arange(row_count) % 3]))
    eager, chunked = (
        sv.SOM((3, 4), random_state=1).fit(array, None, weights) for array in (rows, lazy_rows)
    )
    assert np.array_equal(eager.weights_, chunked.weights_)
    assert np.array_equal(eager.predict(rows), chunked.predict(lazy_rows).compute())
    np.testing.assert_allclose(eager.transform(rows), chunked.transform(lazy_rows), atol=1e-3)


def test_lazy_input_returns_lazy_output(tmp_path):
    stored = zarr.create_array(tmp_path / "x", data=UNIT_SQUARE_ROWS, chunks=(700, 2))
    som = sv.SOM((3, 3), random_state=0).fit(stored)
    labelled = xarray.DataArray(
        UNIT_SQUARE_ROWS, {"cell": np.arange(3000) * 2}, ("cell", "band")
    ).chunk(500)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        results = (
            som.predict(stored),
            som.predict(labelled),
            som.transform(labelled),
            som.hits(stored),
        )
    assert all(map(dask.is_dask_collection, results))
    assert results[2].dims == ("cell", "unit")
    assert results[1].sel(cell=10).values == som.predict(UNIT_SQUARE_ROWS)[5]
    assert results[3].sum().compute() == 3000


def test_streaming_on_worker_processes_equals_eager(tmp_path, monkeypatch):
    monkeypatch.setattr("somvoc_dask.som.estimator._MAX_PERSISTED_BYTES", 0)
    rows = np.random.default_rng(0).random((12_000, 16), np.float32)
    stored = zarr.create_array(tmp_path / "x", data=rows, chunks=(7000, 16))
    with start_cluster(tmp_path) as client, dask.config.set(scheduler=client):
        streamed = sv.SOM((64, 64), random_state=0).fit(stored)
        bmus = streamed.predict(stored).compute()
    eager = sv.SOM((64, 64), random_state=0).fit(rows)
    np.testing.assert_allclose(streamed.weights_, eager.weights_, atol=1e-5)
    assert np.mean(bmus == eager.predict(rows)) > 0.999


@pytest.mark.parametrize("shape", [(70, 65), (1, 4200)])
def test_pruned_search_finds_nearly_every_bmu(shape):
    rows = np.random.default_rng(0).random((20_000, 3))
    som = sv.SOM(shape, random_state=0).fit(rows)
    assert som._model.pruned
    assert som.exact_share_ > 0.97
    assert measure_exact_share(som._model, rows[:3000]) > 0.97


def test_zero_radius_matches_k_means_and_keeps_dead_unit_weights():
    rows = UNIT_SQUARE_ROWS + 1e6
    som = sv.SOM((4, 4), radius=0, rule="batch", random_state=0).fit(rows)
    inertia = np.square(som.transform(rows).min(axis=1)).sum()
    assert inertia < 1.1 * KMeans(16, random_state=0).fit(rows).inertia_
    oversized_som = sv.SOM((20, 20), radius=0, random_state=0).fit(rows[:5])
    assert oversized_som.weights_.min() > 1e6 - 1
    assert oversized_som.quantisation_error(rows[:5]) < 1e-3


def test_sample_weight_biases_fit_and_partial_fit_adapts():
    weights = np.where(UNIT_SQUARE_ROWS[:, 0] < 0.5, 1, 1e-6)
    som = sv.SOM((4, 4), random_state=0).fit(UNIT_SQUARE_ROWS, sample_weight=weights)
    initial_error = som.quantisation_error(UNIT_SQUARE_ROWS)
    assert som.weights_[..., 0].max() < 0.5
    for batch in np.split(UNIT_SQUARE_ROWS, 30):
        som.partial_fit(batch)
    assert som.quantisation_error(UNIT_SQUARE_ROWS) < 0.8 * initial_error


def test_loaded_estimator_continues_training_identically(tmp_path):
    som = sv.SOM((3, 5), topology="hexagonal", random_state=0).fit(UNIT_SQUARE_ROWS)
    som.save(tmp_path / "som")
    loaded = sv.SOM.load(tmp_path / "som")
    assert loaded.get_params() == som.get_params()
    assert np.array_equal(
        *(estimator.partial_fit(UNIT_SQUARE_ROWS[:99]).weights_ for estimator in (som, loaded))
    )
    with pytest.raises(sv.SomvocError, match="exists"):
        som.save(tmp_path / "som")
    (tmp_path / "som/centred/c/0/0").unlink()
    with pytest.raises(sv.SomvocError, match="missing"):
        sv.SOM.load(tmp_path / "som")


@pytest.mark.parametrize("convert", [np.asarray, dask.array.asarray])
def test_invalid_input_error_names_the_value(convert):
    invalid_rows = np.random.default_rng(0).random((50_000, 2))
    invalid_rows[43_210, 1] = np.inf
    with pytest.raises(ValueError, match="row 43210, column 1 is inf"):
        sv.SOM().fit(convert(invalid_rows))
    with pytest.raises(ValueError, match=r"\(0, 2\)"):
        sv.SOM().fit(convert(invalid_rows[:0]))
    with pytest.raises(ValueError, match="smaller shape"):
        sv.SOM((100_000, 100_000)).fit(convert(UNIT_SQUARE_ROWS))
    som = sv.SOM().fit(UNIT_SQUARE_ROWS)
    with pytest.raises(ValueError, match=r"3 features.*2 features"):
        som.predict(convert(np.ones((4, 3))))
    with pytest.raises(ValueError, match="row 43210"):
        np.asarray(som.predict(convert(invalid_rows)))


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
def test_saved_plots_render_offline(page, tmp_path, topology):
    som = sv.SOM((5, 6), topology=topology).fit(UNIT_SQUARE_ROWS)
    for index, plot in enumerate(
        [som.plot_hits(UNIT_SQUARE_ROWS), som.plot_u_matrix(), som.plot_components()]
    ):
        sv.save_plot(plot, tmp_path / f"{index}.html")
        page.goto((tmp_path / f"{index}.html").as_uri())
        assert page.locator("canvas").first.bounding_box()["width"] > 200


def test_k_means_codebook_categorises_all_images_correctly(small_collection, output_directory):
    assert (
        categorise_dense(
            small_collection, output_directory, codebook="kmeans", categories=4
        ).evaluate()["accuracy"]
        == 100
    )
