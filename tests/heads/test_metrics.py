import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from unida.heads.core.metrics import open_set_scores, os_scores, recovery_scores


def test_open_set_scores_by_hand():
    scores = open_set_scores(
        truth=np.array([0, 0, 0, 1, -1, -1]),
        predicted=np.array([0, 0, -1, 0, -1, 1]),
        closest=np.array([0, 0, 0, 0, 1, 1]),
        unknown_score=np.array([0.1, 0.2, 0.6, 0.3, 0.9, 0.4]),
    )
    wanted = {
        "known_accuracy": 100 / 3,
        "unknown_accuracy": 50,
        "h_score": 40,
        "closed_set_accuracy": 50,
        "closed_set_image_accuracy": 75,
        "auroc": 87.5,
        "ucr": 62.5,
    }
    assert scores == pytest.approx(wanted)


def test_a_target_without_unknowns_has_no_h_score():
    truth = np.array([0, 1])
    scores = open_set_scores(truth, predicted=np.array([0, -1]), closest=truth, unknown_score=np.array([0.1, 0.9]))
    assert scores["h_score"] is None
    assert scores["known_accuracy"] == 50
    assert scores["closed_set_accuracy"] == 100


@pytest.mark.parametrize("seed", range(5))
def test_auroc_equals_scikit_learns(seed):
    random = np.random.default_rng(seed)
    truth = random.integers(-1, 3, 80)
    tied_scores = random.integers(0, 9, 80)
    ours = open_set_scores(truth, truth, truth, tied_scores)["auroc"]
    assert ours == pytest.approx(100 * roc_auc_score(truth == -1, tied_scores))


def test_os_diamond_is_a_mean_over_the_unseen_classes():
    scores = os_scores(
        truth=np.array([0, 0, -1, -1, -1, -1]),
        predicted=np.array([0, -1, -1, -1, -1, 0]),
        classes=np.array([0, 0, 1, 1, 1, 2]),
    )
    assert scores == {"os_star": 50, "os_diamond": 50, "os": 50}


def test_recovery_by_hand():
    scores = recovery_scores(
        truth=np.array([0, 0, 1, 2]),
        rejected=np.array([False, True, True, True]),
        attributes=np.array([[1, 0, 0], [1, 0, 0], [0.9, 0.5, 0.1], [0.9, 0.5, 0.1]]),
        table=np.eye(3),
        seen=np.array([True, False, False]),
    )
    gated = {"recovery_s": 50, "recovery_u": 50, "recovery_h": 50}
    ungated = {"recovery_s_ungated": 100, "recovery_u_ungated": 0, "recovery_h_ungated": 0}
    assert scores == gated | ungated
