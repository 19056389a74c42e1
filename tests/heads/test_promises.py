"""What is promised from an audit holds at the stated rate, however the audit was made."""

import importlib
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import ROOT, make_task

from unida.heads.auto.head import Auto
from unida.heads.core.features import UNCHECKED, Checked
from unida.heads.core.training import Monitor
from unida.heads.model.audit import RISK, least_certainty, least_rows, rows_needed
from unida.heads.model.fitting import fit_model

CASES = ["46% tie at 0", "60 images", "100 images", "150 images", "150 images, 90 audited", "topped up four times"]


@pytest.fixture
def promises(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module("evaluation.promises")


@pytest.mark.parametrize("name", [*CASES, "a group named later"])
def test_a_hard_case_fails_no_more_often_than_stated(promises, name):
    assert promises.simulate(name, 200)[0] <= promises.CASES[name][1]


@pytest.mark.parametrize(("name", "least"), [("an easy target", 0.55), ("46% tie at 0", 0.2)])
def test_much_is_still_sure(promises, name, least):
    assert promises.simulate(name, 100)[1] > least


def test_the_rows_needed_by_hand():
    assert 0.95**45 < 0.1 < 0.95**44 and least_rows(0.95) == 45
    assert 0.95**59 < 0.05 < 0.95**58 and rows_needed(0.95) == 59


@pytest.mark.parametrize("precision", [0.8, 0.95, 0.99])
def test_an_audit_that_is_tested_after_every_image_takes_less_than_the_risk(precision):
    # The exact chance of each number of errors, among the audits that have not yet passed.
    passes_at = {rows_needed(precision, errors): errors for errors in range(25)}
    waiting, passed = np.eye(26)[0], 0.0
    for count in range(1, max(passes_at) + 1):
        waiting = precision * waiting + (1 - precision) * np.r_[0, waiting[:-1]]
        if count in passes_at:
            passed += waiting[: passes_at[count] + 1].sum()
            waiting[: passes_at[count] + 1] = 0
    assert RISK / 2 < passed < RISK


def test_a_finite_target_by_hand():
    # One error among ten others breaks the promise. It is outside an audit of n in 10 of n + 10 targets.
    cuts = [least_certainty(np.ones(count), np.ones(count, bool), np.ones(10), 0.95) for count in (185, 195)]
    assert 10 / 195 > 0.05 > 10 / 205 and cuts == [math.inf, -math.inf]


def test_audited_images_of_a_named_group_leave_the_audit():
    task, truth, classes = make_task(count=40)
    audited, named = np.arange(len(truth)) % 4 == 0, classes == 10
    rows = np.flatnonzero(audited | named)
    labels = np.where(named, 6, np.where(audited, truth, UNCHECKED))
    checked = Checked(*map(torch.from_numpy, (labels, rows, audited[rows])), 7, None)
    checked = replace(checked, rounds=torch.from_numpy(np.where(audited, 1, 2 * named)))
    model, _ = fit_model(Auto(Auto.Settings(), torch.device("cpu")), replace(task, checked=checked), Monitor())
    assert model.head.findings.audit == (60, 60)
