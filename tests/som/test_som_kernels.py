import numpy as np

from somvoc_dask.som.batch_update import accumulate_statistics, update_weights
from somvoc_dask.som.grid import Grid
from somvoc_dask.som.model import SomModel
from somvoc_dask.som.schedule import TrainingStep, build_training_schedule

MODEL = SomModel.from_weights(np.array([[[0.0], [10.0], [20.0]]]))


def test_find_bmus_among_returns_indices_into_candidates():
    indices = MODEL.find_bmus_among(np.array([[9.0], [12.0]]), np.array([2, 0]), 2)
    assert indices.tolist() == [[1, 0], [0, 1]]


def test_zero_radius_update_moves_units_to_their_row_means():
    statistics = accumulate_statistics(MODEL, np.array([[1.0], [3.0], [22.0]]))
    updated, _ = update_weights(MODEL, None, statistics, TrainingStep(0, MODEL.grid, 0, 3))
    assert statistics.mean_distance == 2
    assert updated.weights.ravel().tolist() == [2, 10, 22]


def test_minibatch_schedule_doubles_grid_and_limits_batch_size():
    schedule = build_training_schedule(Grid(16, 16), 500)
    assert list(dict.fromkeys(step.grid.rows for step in schedule)) == [4, 8, 16]
    assert {step.batch_size for step in schedule} == {500}
    assert schedule[-1].radius == 0.5
