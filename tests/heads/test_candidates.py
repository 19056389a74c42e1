"""The learner's parts, each against an independent version."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from torch.nn.functional import normalize, one_hot, pad

from unida.heads.core.linear import find_rows
from unida.heads.core.scores import Scores
from unida.heads.model.answered import varied
from unida.heads.model.candidates import NOISE, PENALTY, REACH, USUAL_FOR_CLASSES, Candidates
from unida.heads.model.prior import Prior
from unida.heads.model.weighing import weigh

HEAD, MEANS, RIDGE, SELF_TRAINED, NEARBY = range(5)


@pytest.fixture
def scores():
    random = torch.Generator().manual_seed(0)
    embedding = normalize(torch.randn(30, 4, generator=random), dim=1)
    return Scores(torch.arange(30) % 2, torch.rand(30, generator=random), torch.ones(30), embedding)


PRIOR = Prior(torch.tensor([[0.5, 0, 0, 0], [0, 0.5, 0, 0]]), threshold=0.5, spread=0.3)
LABELS = torch.tensor([2, 2, 2, 3, 2, 3])  # A new class, and unknown. The source's classes have none, and stay put.


def opinions(scores):
    return Candidates.fit(PRIOR, scores[:6], LABELS, 4, scores[6:]).opinions(scores).on_classes.numpy()


def ridge_of(rows, targets, weights):
    inputs = pad(rows, (0, 1), value=1.0)
    fitted = Ridge(alpha=PENALTY, fit_intercept=False).fit(inputs, targets, sample_weight=weights)
    return lambda rows: fitted.predict(pad(rows, (0, 1), value=1.0))


def test_in_the_ridge_regression_each_outcome_weighs_one(scores):
    rows = torch.cat([PRIOR.means, scores.embedding[:6]])
    labels = torch.tensor([0, 1, *LABELS])
    predict = ridge_of(rows, one_hot(labels), [1, 1, 1 / 4, 1 / 4, 1 / 4, 1 / 2, 1 / 4, 1 / 2])
    np.testing.assert_allclose(opinions(scores)[:, :, RIDGE], predict(scores.embedding), atol=1e-4)


def test_a_mean_moves_with_its_answers_and_the_others_with_the_common_shift():
    answered = Scores(torch.tensor([0, 0, 0]), torch.zeros(3), torch.ones(3), torch.tensor([[0.0, 0, 1, 0]] * 3))
    means = Candidates.fit(PRIOR, answered, torch.tensor([0, 0, 0]), 3, answered[:0]).means[:-1].T
    # Class 0 is off by (-0.5, 0, 1, 0), and its three answers are half of its evidence. Both classes hold back by 0.2.
    shift = 0.5 / (0.5 + 2 * 0.2) * torch.tensor([-0.5, 0, 1, 0])
    torch.testing.assert_close(means[1], PRIOR.means[1] + shift)
    torch.testing.assert_close(means[0], (PRIOR.means[0] + shift + answered.embedding[0]) / 2)


def test_the_nearby_opinion_is_kernel_ridge_regression_on_what_the_ridge_leaves(scores):
    given = opinions(scores)
    kernel = KernelRidge(alpha=NOISE, kernel="rbf", gamma=1 / (2 * REACH))
    kernel.fit(scores.embedding[:6], one_hot(LABELS).numpy() - given[:6, :, RIDGE])
    np.testing.assert_allclose(given[:, :, NEARBY], kernel.predict(scores.embedding), atol=1e-4)


def test_no_image_learns_from_its_own_guess_in_the_self_training(scores):
    given = opinions(scores)
    guesses = torch.from_numpy(given[6:, :, :3] @ list(USUAL_FOR_CLASSES.values())[:3]).float().softmax(1)
    shares = normalize(torch.cat([one_hot(LABELS), guesses]), p=1, dim=0)
    weights = shares.sum(1)
    for row in range(6, 30):
        rest = torch.arange(30) != row
        predict = ridge_of(scores.embedding[rest], (shares / weights[:, None])[rest], weights[rest])
        np.testing.assert_allclose(given[row, :, SELF_TRAINED], predict(scores.embedding[[row]])[0], atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_the_weights_are_the_optimum_that_scipy_finds(seed):
    random = torch.Generator().manual_seed(seed)
    given = torch.randn(60, 4, 3, generator=random)
    worth = torch.rand(60, generator=random)
    barred = torch.zeros(60, 4, dtype=torch.bool).index_fill_(1, torch.tensor(3), True)
    right = given[:, :3, 1].argmax(1)
    usual = torch.tensor([6.0, 1, 2])

    def loss(weights):
        chances = log_softmax(given[:, :3].numpy() @ weights, 1)[np.arange(60), right]
        return ((weights / usual.numpy() - 1) ** 2).sum() / 2 - worth.numpy() @ chances

    np.testing.assert_allclose(weigh(given, barred, right, worth, usual), minimize(loss, usual.double()).x, atol=2e-3)


def test_a_lone_correction_is_not_thinned_away_among_thousands_of_answers():
    closest = torch.arange(3000) % 3
    kept = varied(closest.index_fill(0, torch.tensor(2999), 0), closest, 10)
    assert kept.tolist() == [*range(9), 2999]


def test_rows_are_found_again_in_spite_of_rounding():
    among = torch.randn(500, 8, generator=torch.Generator().manual_seed(0))
    rows = torch.cat([among[[7, 499, 0]] + 1e-7, among[:2] + 0.01])
    assert find_rows(rows, among).tolist() == [7, 499, 0, -1, -1]
