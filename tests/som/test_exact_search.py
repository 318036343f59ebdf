import dask.array
import numpy as np
import pytest

import somvoc_dask as sv
from somvoc_dask.som.batch_update import accumulate_statistics
from somvoc_dask.som.grid import Grid
from somvoc_dask.som.model import SomModel

CITIES = np.array([[51.5, -0.12], [40.7, -74.0]])


def make_rows(dataset_name, row_count=1500):
    noise = np.random.default_rng(0).normal(size=(row_count, 2))
    centres = CITIES[np.arange(row_count) % 2]
    outlier = np.zeros_like(noise)
    outlier[7] = 1e12
    return {
        "ordinary": noise,
        "cities": centres + 0.02 * noise,
        "cities_float32": (centres + 0.02 * noise).astype(np.float32),
        "distant": 1e9 * centres + 0.02 * noise,
        "outlier": noise + outlier,
        "tiny": 1e-30 * noise,
        "float64_underflow": 1e-200 * noise,
        "integers": (1e12 * centres + 100 * noise).astype(np.int64),
    }[dataset_name]


def compute_distances(rows, weights):
    differences = rows.astype(float)[:, None] - weights.reshape(-1, rows.shape[1])
    return np.hypot.reduce(differences, axis=2)


@pytest.mark.parametrize("shape", [(1, 1), (9, 10), (33, 32)])
@pytest.mark.parametrize(
    "dataset_name",
    [
        "ordinary",
        "cities",
        "cities_float32",
        "distant",
        "outlier",
        "tiny",
        "float64_underflow",
        "integers",
    ],
)
def test_every_measure_equals_float64_brute_force(dataset_name, shape):
    rows = make_rows(dataset_name)
    som = sv.SOM(shape, search="exact", random_state=0).fit(rows)
    distances = compute_distances(rows, som.weights_)
    ranking = distances.argsort(axis=1, kind="stable")[:, :2]
    assert np.array_equal(som.predict(rows), ranking[:, 0])
    assert np.array_equal(som.predict(dask.array.from_array(rows, 700)).compute(), ranking[:, 0])
    expected_hits = np.bincount(ranking[:, 0], minlength=distances.shape[1])
    assert np.array_equal(som.hits(rows).ravel(), expected_hits)
    np.testing.assert_allclose(som.transform(rows), distances, rtol=1e-7)
    np.testing.assert_allclose(som.quantisation_error(rows), distances.min(axis=1).mean(), 1e-12)
    is_adjacent = Grid(*shape).are_adjacent(ranking[:, 0], ranking[:, -1])
    assert som.topographic_error(rows) == np.mean(~is_adjacent)


@pytest.mark.parametrize("unit_count", [2, 97, 1025])
@pytest.mark.parametrize("column_count", [2, 200])
def test_float32_map_resolves_near_ties_in_training(unit_count, column_count):
    generator = np.random.default_rng(0)
    centred = generator.normal(size=(unit_count, column_count)).astype(np.float32)
    model = SomModel(Grid(1, unit_count), np.zeros(column_count), centred, refined=True)
    midpoints = centred[generator.integers(unit_count, size=(2, 100))].mean(axis=0, dtype=float)
    rows = midpoints + generator.normal(0, 1e-9, midpoints.shape)
    expected = compute_distances(rows, centred).argmin(axis=1)
    assert np.array_equal(model.find_bmus(rows), expected)
    assert np.array_equal(
        accumulate_statistics(model, rows).sums[:, -1], np.unique_counts(expected).counts
    )


@pytest.mark.parametrize("rule", ["minibatch", "batch", "online"])
@pytest.mark.parametrize(("dataset_name", "search"), [("cities", "auto"), ("distant", "exact")])
def test_training_resolves_structure_within_distant_clusters(dataset_name, search, rule, tmp_path):
    rows = make_rows(dataset_name)
    som = sv.SOM((8, 8), radius=0, rule=rule, search=search, random_state=0).fit(rows)
    # One unit for each cluster would give 0.025.
    assert som.quantisation_error(rows) < 0.008
    som.save(tmp_path / "som")
    assert np.array_equal(sv.SOM.load(tmp_path / "som").transform(rows), som.transform(rows))
