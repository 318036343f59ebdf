"""Selection of the category count, on synthetic scores, on vectors and on images."""

import numpy as np
import pytest
from helpers import categorise_dense

import somvoc_dask as sv
from somvoc_dask.clustering.cut_scoring import CutScores
from somvoc_dask.clustering.cut_selection import select_alternative_counts, select_count
from somvoc_dask.clustering.dendrogram import Dendrogram
from somvoc_dask.clustering.metrics import compute_scores
from somvoc_dask.clustering.units import OccupiedUnits
from somvoc_dask.images.generate import generate


def test_single_class_gives_one_category(tmp_path, output_directory):
    generate(tmp_path / "images", 60, 1, 0)
    assert categorise_dense(tmp_path / "images", output_directory).info()["categories"] == 1


def test_many_small_classes_do_not_collapse_into_one_category(shared_data, output_directory):
    class_directories = sorted((shared_data / "caltech101").iterdir())
    run = categorise_dense(
        [photo for directory in class_directories for photo in sorted(directory.iterdir())[:4]],
        output_directory,
    )
    assert np.median(list(run.info()["sizes"].values())) < 100


def select_from_scores(scores, recalls=None, is_homogeneous=False):
    """Select among the counts from 2, for 40 leaves that are too scattered to be views."""
    merges = np.column_stack([np.zeros(39, int), np.arange(1, 40)])
    units = OccupiedUnits(np.arange(40), np.ones(40, np.float32), np.eye(40, dtype=np.float32))
    recalls = recalls or [0.9] * len(scores)
    cuts = CutScores(np.arange(len(scores)) + 2, np.array(scores), np.array(recalls))
    return select_count(Dendrogram(merges, np.arange(39.0)), units, cuts, is_homogeneous)


PEAKED_SCORES = [0.2, 0.4, 0.6, 0.9, 0.6, 0.5, 0.4, 0.3, 0.3, 0.2]


def test_selected_count_is_at_the_peak_of_the_scores():
    assert select_from_scores(PEAKED_SCORES) == 5


def test_chance_maximum_at_the_edge_of_a_plateau_is_not_selected():
    assert 5 <= select_from_scores([0.51] + [0.5] * 17) <= 8


def test_only_homogeneous_features_give_a_single_category():
    assert select_from_scores([0.1] * 10, is_homogeneous=True) == 1
    assert select_from_scores([0.1] * 10, is_homogeneous=False) > 1


def test_clusters_that_share_no_neighbours_are_not_merged():
    scores = [0.9, 0.5, 0.4, 0.4, 0.4, 0.3, 0.3, 0.3, 0.2, 0.2]
    assert select_from_scores(scores) == 2
    assert select_from_scores(scores, recalls=[1] * 4 + [0.7] * 6) == 5


def test_peak_is_the_alternative_to_another_count():
    counts, scores = np.arange(2, 12), np.array(PEAKED_SCORES)
    assert select_alternative_counts(counts, scores, 2) == (None, 5)
    assert select_alternative_counts(counts, scores, 11) == (5, None)


@pytest.mark.parametrize(("object_spread", "expected_count"), [(0.7, 6), (10, 36)])
def test_views_count_once_if_their_objects_form_kinds(
    output_directory, object_spread, expected_count
):
    rng = np.random.default_rng(0)
    objects = rng.normal(size=(6, 96)).repeat(6, axis=0) + rng.normal(0, object_spread, (36, 96))
    views = objects.repeat(12, axis=0) + rng.normal(0, 0.1 * object_spread, (432, 96))
    assert sv.categorise(views, output_directory).info()["categories"] == expected_count


def test_video_frames_give_one_category_for_each_scene(output_directory):
    rng = np.random.default_rng(0)
    scenes = rng.normal(size=(3, 1, 64)) + rng.normal(0, 0.02, (3, 500, 64)).cumsum(axis=1)
    run = sv.categorise(scenes.reshape(-1, 64), output_directory)
    assert compute_scores(np.arange(1500) // 500, run.dataset.category.values)["accuracy"] == 100
