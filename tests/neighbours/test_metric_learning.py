import numpy as np

from somvoc_dask.neighbours.metric_learning import learn_metric
from somvoc_dask.numerics.normalisation import normalise_rows


def compute_precision(embeddings, labels):
    similarities = embeddings @ embeddings.T
    np.fill_diagonal(similarities, -2)
    return (labels[np.argsort(-similarities)[:, :10]] == labels[:, None]).mean()


def test_metric_improves_neighbours_of_unseen_points():
    rng = np.random.default_rng(0)
    labels = np.arange(2000) % 40
    signal = rng.normal(size=(40, 12))[labels] + rng.normal(0, 0.3, (2000, 12))
    points = normalise_rows(np.hstack([signal, rng.normal(0, 0.9, (2000, 60))]))
    axes = learn_metric(points[:1000], np.arange(0, 1000, 2), 32, min_top_correlation=0)
    assert axes.shape == (72, 32)
    assert compute_precision(points[1000:], labels[1000:]) < 0.8
    assert compute_precision(normalise_rows(points[1000:] @ axes), labels[1000:]) > 0.9


def test_noise_gives_no_metric():
    points = normalise_rows(np.random.default_rng(0).normal(size=(300, 48)))
    assert learn_metric(points, np.arange(300), 16, min_top_correlation=0.8) is None


def test_too_few_points_keep_their_first_axes():
    points = np.eye(5, dtype=np.float32)
    assert np.array_equal(learn_metric(points, np.arange(5), 3, 0.8), np.eye(5)[:, :3])


def test_identical_neighbours_give_finite_axes():
    points = np.eye(3, dtype=np.float32).repeat(10, axis=0)
    assert np.isfinite(learn_metric(points, np.arange(30), 3, 0)).all()
