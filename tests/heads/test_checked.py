from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import make_task
from scipy.stats import binomtest
from sklearn.kernel_ridge import KernelRidge
from torch.nn.functional import normalize, one_hot

from unida.heads.core.features import UNCHECKED, Checked
from unida.heads.core.findings import Findings
from unida.heads.core.scores import Scores
from unida.heads.core.training import Monitor
from unida.heads.methods import METHODS
from unida.heads.model.audit import share_interval
from unida.heads.model.choosing import LEAST_DOUBT, NOISE, kernel, most_useful
from unida.heads.model.completing import complete_findings
from unida.heads.model.correction import Corrector
from unida.heads.model.fitting import fit_model
from unida.heads.model.holding_out import held_out
from unida.heads.model.tuning import TUNING


def checked(count, rows, labels, classes, audited=()):
    every = torch.full((count,), UNCHECKED)
    every[rows] = torch.as_tensor(labels)
    return Checked(every, torch.as_tensor(rows), torch.tensor([row in audited for row in rows]), classes)


@pytest.fixture
def scores():
    random = torch.Generator().manual_seed(0)
    embedding = normalize(torch.randn(30, 4, generator=random), dim=1)
    return Scores(torch.arange(30) % 3, torch.rand(30, generator=random), torch.ones(30), embedding)


PLAIN = replace(TUNING, votes=0.0, repeats=0.0, unclaimed=1e9, unknown_bonus=0.0, sharpness=1.0, firmness=1e9)
PLAIN = replace(PLAIN, temperature=1.0, for_doubt=0.0, for_trust=0.0, for_outcomes=0.0)


def test_without_votes_the_corrector_is_kernel_ridge_regression_on_what_the_prior_leaves(scores):
    labels = torch.arange(12) % 4 - 1
    corrector, left_out = Corrector.fit(scores, 0.5, checked(30, list(range(12)), labels, 3), PLAIN)
    prior = PLAIN.trust * corrector._prior(scores, scores.embedding @ corrector.centres.T).numpy()
    cosines = (scores.embedding @ scores.embedding.T).numpy()
    gram = cosines + PLAIN.peak * np.exp((cosines - 1) / PLAIN.peak_width)

    def predicted(known):
        ridge = KernelRidge(alpha=PLAIN.noise, kernel="precomputed")
        ridge.fit(gram[np.ix_(known, known)], one_hot(labels % 4).numpy()[known] - prior[known])
        return prior + ridge.predict(gram[:, known])

    apart = cosines[:, :12].max(1) < 0.99
    np.testing.assert_allclose(corrector.logits(scores)[apart], predicted(np.arange(12))[apart], atol=1e-4)
    for row in range(12):
        np.testing.assert_allclose(left_out[row], predicted(np.delete(np.arange(12), row))[row], atol=1e-4)


@pytest.mark.parametrize("audited", [range(12), range(5, 12)])
def test_an_audited_images_score_does_not_depend_on_its_own_label(scores, audited):
    labels = torch.arange(12) % 4 - 1
    before = held_out(scores, 0.5, checked(30, list(range(12)), labels, 3, audited))
    for place, row in enumerate(audited):
        changed = labels.index_fill(0, torch.tensor(row), (labels[row] + 1) % 3)
        after = held_out(scores, 0.5, checked(30, list(range(12)), changed, 3, audited))
        assert after.unknown_score[place] == before.unknown_score[place]
        assert not torch.equal(after.unknown_score, before.unknown_score)


def test_an_audit_of_one_image_scores_it_as_the_head_does(scores):
    assert held_out(scores, 0.3, checked(30, [4], [0], 3, [4])).prediction(0.5) == scores[4:5].prediction(0.3)


def clusters(classes, each, spread, seed=0):
    random = torch.Generator().manual_seed(seed)
    truth = torch.arange(classes * each) % classes
    rows = torch.randn(classes, 24, generator=random)[truth] + spread * torch.randn(len(truth), 24, generator=random)
    return truth, normalize(rows - rows.mean(0), dim=1)


def believing(closest, embedding):
    return Scores(closest, torch.linspace(0, 0.1, len(closest)), torch.full((len(closest),), 0.9), embedding)


def test_the_answers_say_how_far_the_head_is_trusted():
    truth, embedding = clusters(8, 30, 2.0)
    given = checked(240, list(range(32)), truth[:32], 8)
    guesses = torch.randint(8, (240,), generator=torch.Generator().manual_seed(1))
    good, poor = (Corrector.fit(believing(closest, embedding), 0.5, given)[0] for closest in (truth, guesses))
    assert good.trust > 3 * poor.trust
    assert (good.correct(believing(truth, embedding)).closest == truth).float().mean() > 0.97
    alone = Corrector.fit(believing(guesses, embedding), 0.5, given, replace(TUNING, trust=0.0, firmness=1e9))[0]
    right = [(one.correct(believing(guesses, embedding)).closest == truth).float().mean() for one in (poor, alone)]
    assert right[0] > right[1] - 0.05 > 0.5


def test_naming_one_group_leaves_the_other_classes_alone():
    truth, embedding = clusters(6, 40, 1.0)
    scores = believing(truth.clamp_max(4), embedding)
    rows = (truth == 5).nonzero()[:25, 0].tolist()
    predicted = Corrector.fit(scores, 0.5, checked(240, rows, truth[rows], 6))[0].correct(scores).prediction(0.5)
    assert (predicted == truth).float().mean() > 0.98


def test_a_rare_new_class_of_a_large_target_is_learnt_among_hundreds_of_other_answers():
    truth, embedding = clusters(6, 2000, 0.7)
    kept = (truth < 5) | (torch.arange(len(truth)) < 180)
    truth, embedding = truth[kept], embedding[kept]
    scores = replace(believing(truth.clamp_max(4), embedding), unknown_score=(truth == 5).float())
    rows = [*range(30), *range(200, 600)]
    predicted = Corrector.fit(scores, 0.5, checked(len(truth), rows, truth[rows], 6))[0].correct(scores).prediction(0.5)
    assert (predicted[truth == 5] == 5).float().mean() > 0.85 and (predicted == truth).float().mean() > 0.99


def test_the_other_frames_of_an_answered_image_take_its_label_against_all_else():
    truth, embedding = clusters(4, 30, 0.5)
    embedding[-4] = embedding[0]
    scores, labels = believing(truth, embedding), truth[:20].index_fill(0, torch.tensor(0), 2)
    predicted = Corrector.fit(scores, 0.5, checked(120, list(range(20)), labels, 4))[0].correct(scores).closest
    assert (predicted != truth).nonzero()[:, 0].tolist() == [0, 116] and predicted[116] == 2


def test_a_lone_correction_is_not_thinned_away_among_thousands_of_answers():
    truth, embedding = clusters(3, 1000, 0.5)
    labels = truth[:2800].index_fill(0, torch.tensor(2799), 3)
    corrector, _ = Corrector.fit(believing(truth, embedding), 0.5, checked(3000, list(range(2800)), labels, 4))
    assert len(corrector.centres) == 1500 and 3 in corrector.labels


@pytest.mark.parametrize("name", [name for name in METHODS if not METHODS[name].needs_words])
def test_every_method_learns_a_new_class_an_unknown_and_a_swap_from_a_few_labels(name):
    task, _, classes = make_task()
    meant = {0: 1, 1: 0, 2: -1, 3: 3, 10: 6, 11: -1, 12: 2}
    rows = [row for row in range(175) if row % 25 < 3]
    wanted = np.array([meant[label] for label in classes])
    method = METHODS[name]
    head = method(method.Settings(**({} if name == "auto" else {"steps": 60})), torch.device("cpu"))
    model, found = fit_model(head, replace(task, checked=checked(175, rows, wanted[rows], 7)), Monitor())
    assert (found.prediction.numpy() == wanted).mean() > 0.95 and found.checked.nonzero()[:, 0].tolist() == rows
    assert (model.predict(task.target).prediction.numpy() == wanted).mean() > 0.95


def test_the_choice_equals_a_greedy_search_by_brute_force(scores):
    rows, doubts, done = scores.embedding, scores.unknown_score, torch.arange(30) < 3
    whole, weights = kernel(rows, rows), (LEAST_DOUBT + doubts) * ~done

    def variance(known):
        solved = torch.linalg.solve(whole[known][:, known] + NOISE * torch.eye(len(known)), whole[known])
        return float((whole - whole[known].T @ solved).diagonal() @ weights)

    known = [0, 1, 2]
    for _ in range(6):
        known.append(min(set(range(30)) - set(known), key=lambda row: variance([*known, row])))
    assert most_useful(rows, doubts, done, 6) == known[3:]
    assert sorted(most_useful(rows, doubts, done, 99)) == list(range(3, 30))


@pytest.mark.parametrize("count", [0, 7, 20])
def test_the_interval_is_scipys_exact_one(count):
    assert share_interval(count, 20, 100_000) == pytest.approx(tuple(binomtest(count, 20).proportion_ci()), abs=1e-3)


def test_the_interval_holds_for_a_few_other_images():
    counts = np.random.default_rng(0).binomial([150, 100], 0.97, (300, 2))
    intervals = np.array([share_interval(count, 150, 100) for count in counts[:, 0]])
    assert ((intervals[:, 0] <= counts[:, 1] / 100) & (counts[:, 1] / 100 <= intervals[:, 1])).mean() > 0.95


@pytest.mark.parametrize(("doubted", "wanted"), [(105, (0.1643, 0.4)), (0, (0.1643, 0.2357))])
def test_the_range_of_unknowns_falls_by_the_share_of_a_new_class_and_never_widens(doubted, wanted):
    findings = Findings(unknown_share=0.4, unknown_range=(0.3, 0.6))
    prediction = torch.tensor([0] * 105 + [6] * 35 + [-1] * 35)
    task, score = replace(make_task()[0], checked=checked(175, [110], [6], 7)), (prediction < 0).float()
    score[:doubted] = 0.4
    complete_findings(findings, task, prediction, score, 0.5, findings.unknown_share)
    # A fifth is surely unknown, give or take 0.03 and one image. The head's range has moved to (0.1, 0.4).
    assert findings.unknown_range == pytest.approx(wanted, abs=1e-4)


def test_naming_a_class_lowers_both_ends_of_autos_range():
    task, method = make_task()[0], METHODS["auto"]
    ranges = []
    for given in (None, checked(175, [110], [6], 7)):
        head = method(method.Settings(), torch.device("cpu"))
        _, found = fit_model(head, replace(task, checked=given), Monitor())
        ranges.append(head.findings.unknown_range)
    named = float((found.prediction == 6).float().mean())
    assert named > 0.1 and ranges[1][0] < ranges[0][0] and ranges[1][1] < ranges[0][1] - named / 2
