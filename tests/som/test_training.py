from dataclasses import replace

import numpy as np
import pytest
from dask import delayed
from distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st

from somvoc_dask.numerics.sampling import sample_stratified_indices
from somvoc_dask.som import dask_training
from somvoc_dask.som.dask_training import train_som
from somvoc_dask.som.grid import Grid
from somvoc_dask.som.model import SomModel, initialise_model
from somvoc_dask.som.online_update import update_online
from somvoc_dask.som.partitions import RowPartitions
from somvoc_dask.som.schedule import TrainingStep


def train_reference_som(rows, schedule, seed):
    """Apply the batch rule without blocks, separable convolution or Dask."""
    batches = [
        rows[sample_stratified_indices(len(rows), step.batch_size, seed, step.index, 0, len(rows))]
        for step in schedule
    ]
    grid = schedule[0].grid
    weights = (
        initialise_model(grid, batches[0], seed).weights.reshape(grid.unit_count, -1).astype(float)
    )
    sums = counts = 0
    for step, batch in zip(schedule, batches, strict=True):
        if step.grid != grid:
            weights, grid, sums, counts = (
                grid.interpolate_values(weights, step.grid),
                step.grid,
                0,
                0,
            )
        bmus = np.linalg.norm(batch[:, None] - weights, axis=2).argmin(axis=1)
        membership = np.eye(grid.unit_count)[bmus].T
        sums, counts = (
            step.decay_factor * sums + membership @ batch,
            step.decay_factor * counts + membership.sum(1),
        )
        coordinates = grid.compute_coordinates(np.arange(grid.unit_count))
        neighbourhood = np.exp(
            -((coordinates[:, None] - coordinates) ** 2).sum(axis=2) / (2 * step.radius**2)
        )
        weights = neighbourhood @ sums / (neighbourhood @ counts)[:, None]
    return weights


def test_distributed_training_matches_numpy_reference(monkeypatch):
    monkeypatch.setattr(dask_training, "_MAX_LOCAL_MULTIPLICATIONS", 0)
    rows = np.random.default_rng(0).normal(50, 1, (3000, 5)).astype(np.float32)
    steps = [(Grid(3, 2), 2, 0), (Grid(3, 2), 1, 0), (Grid(6, 4), 1, 0), (Grid(6, 4), 0.6, 0.5)]
    schedule = [
        TrainingStep(index, grid, radius, 700, decay_factor)
        for index, (grid, radius, decay_factor) in enumerate(steps)
    ]
    blocks = np.split(rows, [10, 500, 900, 1000, 2000, 2999])
    cluster = LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client:
        data = RowPartitions(list(map(delayed, blocks)), list(map(len, blocks)), 5)
        in_memory, streamed = (
            train_som(partitions, schedule, seed=3, scheduler=client).model.weights.reshape(24, 5)
            for partitions in (data, replace(data, is_in_memory=False))
        )
    np.testing.assert_allclose(in_memory, train_reference_som(rows, schedule, 3), atol=1e-3)
    assert np.array_equal(in_memory, streamed)


@given(st.integers(1, 9), st.integers(1, 9), st.booleans(), st.floats(0.3, 5))
def test_separable_blur_matches_full_gaussian(rows, columns, hexagonal, radius):
    grid = Grid(rows, columns, hexagonal)
    values = np.random.default_rng(0).random((grid.unit_count, 3), np.float32)
    coordinates = grid.compute_coordinates(np.arange(grid.unit_count))
    neighbourhood = np.exp(
        -((coordinates[:, None] - coordinates) ** 2).sum(axis=2) / (2 * radius**2)
    )
    np.testing.assert_allclose(
        grid.apply_gaussian_blur(values, radius), neighbourhood @ values, rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("offset", [0, 1e4])
def test_find_bmus_returns_nearest_units_at_any_offset(offset):
    generator = np.random.default_rng(0)
    weights, rows = generator.normal(offset, 1, (33, 35, 8)), generator.normal(offset, 1, (900, 8))
    expected = np.linalg.norm(rows[:, None] - weights.reshape(-1, 8), axis=2).argmin(axis=1)
    assert np.array_equal(SomModel.from_weights(weights).find_bmus(rows), expected)


def test_online_update_matches_sequential_reference():
    rows = np.random.default_rng(0).random((100, 40), np.float32)
    model = initialise_model(grid := Grid(4, 5), rows, 0)
    expected, coordinates = (
        model.centred_weights.astype(float),
        grid.compute_coordinates(np.arange(grid.unit_count)),
    )
    for row in rows[np.random.default_rng(3).permutation(100)] - model.origin:
        bmu = np.square(row - expected).sum(axis=1).argmin()
        neighbourhood = 0.3 * np.exp(
            -0.5 * np.square(coordinates - coordinates[bmu]).sum(axis=1) / 1.5**2
        )
        expected += neighbourhood[:, None] * (row - expected)
    updated = update_online(model, rows, None, TrainingStep(3, grid, 1.5, 100, learning_rate=0.3))
    np.testing.assert_allclose(updated.centred_weights, expected, atol=1e-4)
