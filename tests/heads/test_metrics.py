import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from unida.heads.core.metrics import open_set_scores, recovery_scores


def test_open_set_scores_by_hand():
    truth, predicted = np.array([0, 0, 0, 1, -1, -1]), np.array([0, 0, -1, 0, -1, 1])
    scores = open_set_scores(truth, predicted, np.array([0, 0, 0, 0, 1, 1]), np.array([0.1, 0.2, 0.6, 0.3, 0.9, 0.4]))
    wanted = {"known_accuracy": 100 / 3, "unknown_accuracy": 50, "h_score": 40, "closed_set_accuracy": 50}
    assert scores == pytest.approx(wanted | {"closed_set_image_accuracy": 75, "auroc": 87.5, "ucr": 62.5})


def test_a_target_without_unknowns_has_no_h_score():
    scores = open_set_scores(np.array([0, 1]), np.array([0, -1]), np.array([0, 1]), np.array([0.1, 0.9]))
    assert (scores["h_score"], scores["known_accuracy"], scores["closed_set_accuracy"]) == (None, 50, 100)


@pytest.mark.parametrize("seed", range(5))
def test_auroc_equals_scikit_learns(seed):
    random = np.random.default_rng(seed)
    truth, tied = random.integers(-1, 3, 80), random.integers(0, 9, 80)
    assert open_set_scores(truth, truth, truth, tied)["auroc"] == pytest.approx(100 * roc_auc_score(truth == -1, tied))


def test_recovery_by_hand():
    guesses = np.array([[1, 0, 0], [1, 0, 0], [0.9, 0.5, 0.1], [0.9, 0.5, 0.1]])
    rejected, seen = np.array([False, True, True, True]), np.array([True, False, False])
    scores = recovery_scores(np.array([0, 0, 1, 2]), rejected, guesses, np.eye(3), seen)
    assert [scores[f"recovery_{part}"] for part in "suh"] == [50, 50, 50]
    assert [scores[f"recovery_{part}_ungated"] for part in "suh"] == [100, 0, 0]
