import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import checked, make_task
from scipy.stats import binomtest
from torch.nn.functional import normalize

from unida.heads.auto.warnings import FAR_APART
from unida.heads.core.findings import Findings
from unida.heads.core.scores import Scores
from unida.heads.core.training import Monitor
from unida.heads.methods import METHODS
from unida.heads.model.audit import share_interval
from unida.heads.model.choosing import LEAST_DOUBT, NOISE, kernel, most_useful
from unida.heads.model.completing import complete_findings
from unida.heads.model.fitting import fit_model
from unida.heads.model.holding_out import held_out
from unida.heads.model.prior import Prior


@pytest.fixture
def scores():
    random = torch.Generator().manual_seed(0)
    embedding = normalize(torch.randn(30, 4, generator=random), dim=1)
    return Scores(torch.arange(30) % 3, torch.rand(30, generator=random), torch.ones(30), embedding)


@pytest.mark.parametrize("audited", [range(12), range(5, 12)])
def test_an_audited_images_score_does_not_depend_on_its_own_label(scores, audited):
    labels = torch.arange(12) % 4 - 1
    prior = Prior(scores.embedding[:3], 0.5, 0.3)
    before = held_out(scores, prior, checked(30, list(range(12)), labels, 3, audited))
    for place, row in enumerate(audited):
        changed = labels.index_fill(0, torch.tensor(row), (labels[row] + 1) % 3)
        after = held_out(scores, prior, checked(30, list(range(12)), changed, 3, audited))
        assert after.unknown_score[place] == before.unknown_score[place]
        assert not torch.equal(after.unknown_score, before.unknown_score)


def test_an_audit_of_one_image_scores_it_as_the_head_does(scores):
    prior = Prior(scores.embedding[:3], 0.3, 0.3)
    assert held_out(scores, prior, checked(30, [4], [0], 3, [4])).prediction(0.5) == scores[4:5].prediction(0.3)


@pytest.mark.parametrize("name", [name for name in METHODS if not METHODS[name].needs_words])
def test_every_method_learns_a_new_class_an_unknown_and_a_swap_from_a_few_labels(name):
    task, _, classes = make_task()
    meant = {0: 1, 1: 0, 2: -1, 3: 3, 10: 6, 11: -1, 12: 2}
    rows = [row for row in range(175) if row % 25 < 3]
    wanted = np.array([meant[label] for label in classes])
    method = METHODS[name]
    settings = {} if name == "auto" else {"steps": 60}
    head = method(method.Settings(**settings), torch.device("cpu"))
    model, found = fit_model(head, replace(task, checked=checked(175, rows, wanted[rows], 7)), Monitor())
    assert (found.prediction.numpy() == wanted).mean() > 0.95
    assert found.checked.nonzero()[:, 0].tolist() == rows
    assert (model.predict(task.target).prediction.numpy() == wanted).mean() > 0.95


def test_the_choice_equals_a_greedy_search_by_brute_force(scores):
    rows = scores.embedding
    doubts = scores.unknown_score
    done = torch.arange(30) < 3
    scarcities = torch.linspace(0.3, 1, 30)
    whole = kernel(rows, rows)
    weights = (LEAST_DOUBT + doubts) * scarcities * ~done

    def variance(known):
        solved = torch.linalg.solve(whole[known][:, known] + NOISE * torch.eye(len(known)), whole[known])
        return float((whole - whole[known].T @ solved).diagonal() @ weights)

    def gain(row):
        return scarcities[row] * (variance(known) - variance([*known, row]))

    known = [0, 1, 2]
    for _ in range(6):
        known.append(max(set(range(30)) - set(known), key=gain))
    assert list(most_useful(rows, doubts, scarcities, done))[:6] == known[3:]
    assert sorted(most_useful(rows, doubts, scarcities, done)) == list(range(3, 30))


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
    task = replace(make_task()[0], checked=checked(175, [110], [6], 7))
    score = (prediction < 0).float()
    score[:doubted] = 0.4
    complete_findings(findings, task, prediction, score, 0.5, findings.unknown_share)
    # A fifth is surely unknown, give or take 0.03 and one image. The head's range has moved to (0.1, 0.4).
    assert findings.unknown_range == pytest.approx(wanted, abs=1e-4)


def test_naming_a_class_lowers_both_ends_of_autos_range():
    task = make_task()[0]
    method = METHODS["auto"]
    ranges = []
    for given in (None, checked(175, [110], [6], 7)):
        head = method(method.Settings(), torch.device("cpu"))
        _, found = fit_model(head, replace(task, checked=given), Monitor())
        ranges.append(head.findings.unknown_range)
    named = float((found.prediction == 6).float().mean())
    assert named > 0.1
    (low_before, high_before), (low_after, high_after) = ranges
    assert low_after < low_before
    assert high_after < high_before - named / 2


def test_findings_come_back_from_json_with_their_advice():
    findings = Findings(unknown_range=(0.1, 0.3), warnings=[FAR_APART, "plain"])
    back = Findings.from_json(json.loads(json.dumps(findings.to_json())))
    assert back == findings
    assert vars(back.warnings[0]) == vars(FAR_APART)
