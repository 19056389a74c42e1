"""Frames count as one only while nothing speaks against it."""

import pytest
import torch
from torch.nn.functional import normalize

from unida.heads.auto.head import Auto
from unida.heads.core.features import UNCHECKED, ArrayFeatures, Task
from unida.heads.core.training import Monitor
from unida.heads.model.asking import Target
from unida.heads.model.fitting import fit_model

GOOD = 0
FLAWED = 1
ALONE = 120  # Images of three classes that have no other frames. The burst comes after them.


def filmed(frames, flawed=0, flaw=0.0):
    """A target with one burst of the first class, whose first frames differ a little towards the second."""
    random = torch.Generator().manual_seed(0)
    centres = torch.randn(3, 32, generator=random)
    labels = torch.arange(ALONE) // 40
    source, alone = (centres[labels] + 0.7 * torch.randn(ALONE, 32, generator=random) for _ in range(2))
    burst = centres[GOOD] + 0.7 * torch.randn(32, generator=random) + 0.05 * torch.randn(frames, 32, generator=random)
    burst[:flawed] += flaw * normalize(centres[FLAWED] - centres[GOOD], dim=0)
    task = Task(ArrayFeatures(source), labels, 3, ArrayFeatures(torch.cat([alone, burst])))
    model, found = fit_model(Auto(Auto.Settings(), torch.device("cpu")), task, Monitor())
    target = Target(model, found.scores, model.prior(task), torch.ones(ALONE + frames, dtype=torch.bool))
    assert (target.frames[ALONE:] == frames).all()
    assert (found.prediction[ALONE:] == GOOD).all()
    return target


def answered(target, answers):
    """The beliefs after these answers about the burst's frames, and what they say of its other frames."""
    labels = torch.full((len(target.askable),), UNCHECKED)
    labels[ALONE:][list(answers)] = torch.tensor(list(answers.values()))
    beliefs = target.learn(labels, 3)
    others = ALONE + (labels[ALONE:] == UNCHECKED).nonzero()[:, 0]
    return beliefs, beliefs.about(others).prediction


def next_question(beliefs):
    offer = beliefs.question(torch.zeros_like(beliefs.target.askable))
    return offer and offer.rows[0]


def test_a_short_burst_follows_one_answer_against_the_head():
    beliefs, others = answered(filmed(8), {3: 2})
    assert (others == 2).all()
    assert next_question(beliefs) < ALONE


def test_a_long_burst_follows_only_enough_answers_and_is_asked_about_until_then():
    target = filmed(48)
    beliefs, others = answered(target, dict.fromkeys(range(3), 2))
    assert (others == GOOD).all()
    assert next_question(beliefs) >= ALONE
    beliefs, others = answered(target, dict.fromkeys(range(4), 2))
    assert (others == 2).all()
    assert next_question(beliefs) < ALONE


@pytest.mark.parametrize("flaw", [0.0, 1.0])
@pytest.mark.parametrize("count", [1, 5])
def test_right_answers_about_a_few_flawed_frames_do_not_turn_the_good_ones(flaw, count):
    beliefs, others = answered(filmed(165, flawed=5, flaw=flaw), dict.fromkeys(range(count), FLAWED))
    assert (others[-160:] == GOOD).all()
    assert beliefs.expected_accuracy() < 0.85


def test_an_odd_frame_does_not_speak_even_for_a_short_burst():
    assert (answered(filmed(8, flawed=1, flaw=1.0), {0: FLAWED})[1] == GOOD).all()


def test_an_answer_that_agrees_with_the_head_does_not_make_the_other_frames_certain():
    beliefs, others = answered(filmed(165), {7: GOOD})
    assert (others == GOOD).all()
    assert beliefs.expected_accuracy() < 0.97


def test_frames_with_different_answers_are_told_apart_by_their_detail():
    answers = dict.fromkeys(range(10), FLAWED) | dict.fromkeys(range(100, 110), GOOD)
    others = answered(filmed(200, flawed=40, flaw=1.0), answers)[1]
    assert (others[:30] == FLAWED).float().mean() > 0.9
    assert (others[30:] == GOOD).float().mean() > 0.9
