"""What is promised from an audit holds at the stated rate, however the audit was made."""

import importlib
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import ROOT, make_task

from unida.heads.auto.head import Auto
from unida.heads.core.features import UNCHECKED, Checked, Task
from unida.heads.core.findings import Findings
from unida.heads.core.metrics import UNKNOWN
from unida.heads.core.training import Monitor
from unida.heads.model.audit import RISK, least_certainty, least_rows, rows_needed
from unida.heads.model.completing import complete_findings
from unida.heads.model.fitting import fit_model

FALSE_CASES = [
    "46% tie at 0",
    "200 images, 6 errors",
    "topped up three times",
    "a group named later",
    "audited twice",
    "grids in between",
    "questions in between",
    "both, just short",
]


@pytest.fixture
def promises(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module("evaluation.promises")


@pytest.mark.parametrize("name", FALSE_CASES)
def test_what_is_stated_is_false_at_most_one_time_in_ten(promises, name):
    outcome = promises.simulate(promises.CASES[name], 60)
    assert np.nanmax([outcome.false_precision, outcome.false_range]) <= 0.1


def test_grids_that_went_round_the_audit_would_make_it_false(promises):
    assert promises.simulate(promises.NOT_BLIND, 30).false_range > 0.25


@pytest.mark.parametrize("images", [215, 400, 1200])
def test_more_right_answers_never_leave_fewer_images_sure(promises, images):
    outcome = promises.simulate(promises.CASES[f"right answers, {images} images"], 15)
    assert outcome.fewer_sure == 0
    assert outcome.sure > 0.2


def test_with_the_real_learner_too(promises):
    answering = importlib.import_module("evaluation.answering")
    auditing = importlib.import_module("evaluation.auditing")
    made_up = importlib.import_module("evaluation.made_up")
    shape = made_up.Shape([30] * 6, [100] * 8, dimension=32, noise=1.3, shift=0.5)
    user = auditing.Auditor(answering.Fitted.of(None, shape.task(0), names=True), 0)
    user.questions(10).audit().look().grids(0.2).review(10).look()
    assert 90 < len(user.audited) < 135
    assert user.outcome()[:2] == (False, 0)
    right, before, _ = user.run()
    after = user.audit(only=right).run()[1]
    assert before.any()
    assert (after | ~user.left)[before].all()


@pytest.mark.parametrize(("name", "least"), [("an easy target", 0.65), ("46% tie at 0", 0.3)])
def test_much_is_still_sure(promises, name, least):
    assert promises.simulate(promises.CASES[name], 60).sure > least


def test_the_rows_needed_by_hand():
    assert least_rows(0.95) == 45  # The first power of 0.95 under 0.1.
    assert rows_needed(0.95) == 59  # The first under 0.05.


@pytest.mark.parametrize("precision", [0.8, 0.95, 0.99])
def test_an_audit_that_is_tested_after_every_image_takes_less_than_the_risk(precision):
    # The exact chance of each number of errors, among the audits that have not yet passed.
    passes_at = {rows_needed(precision, errors): errors for errors in range(25)}
    waiting = np.eye(26)[0]
    passed = 0.0
    for count in range(1, max(passes_at) + 1):
        waiting = precision * waiting + (1 - precision) * np.r_[0, waiting[:-1]]
        if count in passes_at:
            passed += waiting[: passes_at[count] + 1].sum()
            waiting[: passes_at[count] + 1] = 0
    assert RISK / 2 < passed < RISK


def test_a_finite_target_by_hand():
    # One error among ten others breaks the promise. It is outside an audit of n in 10 of n + 10 targets.
    # That is above the level of 0.05 for an audit of 185, and below it for one of 195.
    cuts = [least_certainty(np.ones(count), np.ones(count, bool), np.ones(10), 0.95) for count in (185, 195)]
    assert cuts == [math.inf, -math.inf]


def test_audited_images_of_a_named_group_leave_the_audit():
    task, truth, classes = make_task(count=40)
    audited = np.arange(len(truth)) % 4 == 0
    named = classes == 10
    rows = np.flatnonzero(audited | named)
    labels = np.where(named, 6, np.where(audited, truth, UNCHECKED))
    checked = Checked(*map(torch.from_numpy, (labels, rows, audited[rows])), 7, None)
    checked = replace(checked, rounds=torch.from_numpy(np.where(audited, 1, 2 * named)))
    model, _ = fit_model(Auto(Auto.Settings(), torch.device("cpu")), replace(task, checked=checked), Monitor())
    assert model.head.findings.audit == (60, 60)


def test_the_share_of_unknowns_counts_the_answered_images_and_leaves_the_rest_to_the_audit():
    # 500 known images were confirmed. The audit finds half of the other 500 unknown, which is a quarter of them all.
    labels = torch.tensor([0] * 500 + [0, UNKNOWN] * 100 + [UNCHECKED] * 300)
    rows = torch.arange(700)
    task = Task(None, None, 2, None, checked=Checked(labels, rows, rows >= 500, 2))
    prediction = torch.tensor([0] * 500 + [0, UNKNOWN] * 250)
    findings = Findings()
    complete_findings(findings, task, prediction, (prediction == UNKNOWN).float(), 0.5, 0.25)
    assert findings.unknown_range == pytest.approx((0.222, 0.278), abs=0.002)  # 0.3 * 1.96 * sqrt(1/800 + 1/1200)
