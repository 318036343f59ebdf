import tarfile
from pathlib import Path

import numpy as np
import pytest

from benchmarks.scale import scaling, tar_shards
from benchmarks.support.datasets import parse_named_directory, sample_class_indices


def test_named_directory_label_defaults_to_its_name(tmp_path):
    assert parse_named_directory("clip art=data/clips") == ("clip art", Path("data/clips"))
    assert parse_named_directory("data/clips") == ("clips", Path("data/clips"))
    (tmp_path / "split=test").mkdir()
    assert parse_named_directory(str(tmp_path / "split=test")).label == "split=test"


def test_sample_class_indices_takes_the_first_images_of_each_class():
    labels = np.array(list("aaabbb"))
    assert sample_class_indices(labels, [2, 2], seed=0).tolist() == [0, 1, 3, 4]
    assert sample_class_indices(labels, [None], seed=0).tolist() in ([0, 1, 2], [3, 4, 5])


def test_shards_hold_every_member_in_order(tmp_path):
    tar_shards._write_shards(tmp_path, [(str(index), b"x") for index in range(7)])
    names = []
    for file in sorted(tmp_path.iterdir()):
        with tarfile.open(file) as shard:
            names.append(shard.getnames())
    assert names == [["0", "1"], ["2", "3"], ["4", "5"], ["6"]]


def test_stage_columns_sum_their_stages():
    stages = {"group": 1.0, "candidates": 2.0, "copies": 4.0, "duplicates": 8.0, "report": 3.0}
    seconds = scaling.sum_stage_seconds({"stages": stages, "seconds": 20.0})
    assert (seconds["group"], seconds["start, cut, report"]) == (15.0, 5.0)


def test_stage_without_a_column_warns():
    with pytest.warns(UserWarning, match=r"\['unknown'\] have no column"):
        scaling.sum_stage_seconds({"stages": {"unknown": 1.0}, "seconds": 2.0})
