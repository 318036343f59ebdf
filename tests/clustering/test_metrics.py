import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from somvoc_dask.clustering.metrics import compute_scores


def test_sivic_and_accuracy_match_a_worked_example():
    # Each class's best IoU is 2/3: a with category 0, b with category 1 and c with category 3.
    scores = compute_scores(list("aaabbccc"), [0, 0, 1, 1, 1, 2, 3, 3])
    assert scores["sivic"] == pytest.approx(100 * (2 / 3 + 2 / 3 + 2 / 3) / 3)
    assert scores["accuracy"] == pytest.approx(100 * 6 / 8)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 6)), min_size=8, max_size=60))
def test_information_scores_equal_scikit_learn(pairs):
    labels, categories = zip(*pairs, strict=True)
    scores = compute_scores(labels, categories)
    for name, reference_metric in [
        ("nmi", metrics.normalized_mutual_info_score),
        ("ami", metrics.adjusted_mutual_info_score),
        ("ari", metrics.adjusted_rand_score),
    ]:
        assert scores[name] == pytest.approx(100 * reference_metric(labels, categories), abs=1e-6)
