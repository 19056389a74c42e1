"""The default rule on domains that are far apart, on small catalogues, and with what the user expects."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import clusters, refusal, unida
from sklearn.preprocessing import normalize

from unida import Auto, MethodError, load
from unida.heads.auto import head
from unida.heads.auto.expectation import canonical_share, expected_threshold, share_bounds
from unida.heads.auto.gates import Evidence, Gates
from unida.heads.core.features import ArrayFeatures, Task
from unida.heads.core.metrics import overall_score
from unida.heads.core.training import Monitor
from unida.heads.model.fitting import fit_model


def far_apart(seed, kept, target=(0, 1, 2, 3, 4, 5, 10, 11), shots=30, noise=0.6):
    """Six source classes with their labels, and a target with its truth.

    In the target each class keeps a cosine of `kept` to where it was.
    """
    random = np.random.default_rng(seed)
    centres, moved = random.normal(size=(2, 16, 200))
    moved = kept * centres + (1 - kept**2) ** 0.5 * moved + random.normal(size=200)
    y = np.repeat(range(6), shots)
    classes = np.repeat(target, 30)
    X = centres[y] + random.normal(0, noise, (len(y), 200))
    rows = moved[classes] + random.normal(0, noise, (len(classes), 200))
    return X, y, rows, np.where(classes < 6, classes, -1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("target", [range(6), [*range(6), 10, 11]], ids=["closed", "open"])
def test_classes_that_the_shift_has_moved_far_stay_known(seed, target):
    X, y, rows, truth = far_apart(seed, 0.5, list(target))
    assert overall_score(truth, Auto().fit(X, y, rows).predict(rows)) > 85


def test_a_warning_comes_with_the_distance_and_gives_an_estimator_no_command():
    near, far = (Auto().fit(*far_apart(0, kept)[:3]).warnings_ for kept in (0.9, 0.15))
    assert not near
    assert far[0].endswith("too far apart for these features.")


def unknown_range_and_true_share(kept, new_classes):
    X, y, rows, truth = far_apart(new_classes, kept, [*range(6), *range(10, 10 + new_classes)], noise=1.2)
    source = ArrayFeatures(torch.from_numpy(X).float())
    target = ArrayFeatures(torch.from_numpy(rows).float())
    fitted = head.Auto(head.Auto.Settings(), torch.device("cpu"))
    fit_model(fitted, Task(source, torch.from_numpy(y), 6, target), Monitor())
    return fitted.findings.unknown_range, (truth == -1).mean()


@pytest.mark.parametrize("new_classes", range(4))
def test_near_domains_get_a_narrow_range_that_holds_the_true_share(new_classes):
    (low, high), true_share = unknown_range_and_true_share(0.9, new_classes)
    assert low <= true_share <= high
    assert high <= low + 0.25


@pytest.mark.parametrize("new_classes", range(4))
def test_far_domains_get_no_range(new_classes):
    unknown_range, _ = unknown_range_and_true_share(0.2, new_classes)
    assert unknown_range is None


def test_a_target_of_nine_tenths_unknowns_is_mostly_rejected():
    X, y, rows, truth = far_apart(0, 0.9, [0, 1, 2, 3, *range(8, 14)])
    kept = (truth == -1) | (np.arange(len(truth)) % 6 == 0)
    assert overall_score(truth[kept], Auto().fit(X, y, rows[kept]).predict(rows[kept])) > 80


@pytest.mark.parametrize("shots", [1, 2, 5])
def test_a_catalogue_never_loses_to_its_nearest_picture(shots):
    gains = []
    for seed in range(4):
        X, y, rows, truth = far_apart(seed, 0.7, range(6), shots, noise=1.6)
        ours, theirs = (normalize(part - part.mean(0)) for part in (normalize(X), normalize(rows)))
        model = Auto(reject="never").fit(X, y, rows)
        by_nearest_picture = y[(theirs @ ours.T).argmax(1)]
        gains.append((model.predict(rows) == truth).mean() - (by_nearest_picture == truth).mean())
        assert not len(model.absent_classes_)
    assert min(gains) >= 0
    assert max(gains) > 0


def test_the_gates_by_hand():
    gates = Gates(
        relative=torch.tensor([2.0, 0, -1]),
        absolute=torch.tensor([1.0, 0, 0, 0, 0, 0, np.log(3)]).float(),
        near=torch.zeros(4),
    )
    evidence = dict.fromkeys(Evidence._fields, 9.0) | {"relative_score": 0.5, "plain_score": 0.0}
    # The odds against are 1, a third and 1, so the odds for are three sevenths.
    assert gates(torch.tensor([Evidence(**evidence)])).exp().item() == pytest.approx(3 / 7)


def test_middle_features_decide_where_the_final_ones_do_not_carry():
    source_middle, y, target_middle, truth = far_apart(0, 0.9, range(6))
    source_final, _, target_final, _ = far_apart(1, 0.0, range(6))
    source = torch.from_numpy(np.hstack([source_final, source_middle])).float()
    target = torch.from_numpy(np.hstack([target_final, target_middle])).float()

    def accuracy(middle):
        task = Task(ArrayFeatures(source, 200), torch.from_numpy(y), 6, ArrayFeatures(target, 200))
        if not middle:
            task = replace(task, source=ArrayFeatures(source[:, :200]), target=ArrayFeatures(target[:, :200]))
        fitted = head.Auto(head.Auto.Settings(), torch.device("cpu"))
        return (fit_model(fitted, task, Monitor())[1].scores.closest.numpy() == truth).mean()

    assert accuracy(middle=False) < 0.5
    assert accuracy(middle=True) > 0.95


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("0.05", "0.05"),
        (" 5 %", "0.05"),
        (".02 - .2", "0.02-0.2"),
        ("2–20%", "0.02-0.2"),
        (str((0.02, 0.2)), "0.02-0.2"),
        (str([0, 1e-3]), "0-0.001"),
        ("None", "any"),
    ],
)
def test_an_expected_share_as_people_write_it(given, wanted):
    assert canonical_share(given) == wanted


@pytest.mark.parametrize("given", ["5", "0.2-0.02", "-0.1", "few", "0.1-0.2-0.3", "nan", ""])
def test_an_impossible_share_is_refused(given):
    with pytest.raises(MethodError, match="such as 0.05"):
        canonical_share(given)


def test_the_expected_threshold_by_hand():
    scores = torch.tensor([0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9, 0.98, 0.99])
    assert share_bounds("0.5") == pytest.approx((4 / 9, 5 / 9))
    assert expected_threshold(scores, 0.5, "0.5-0.7") == (0.5, True)
    assert expected_threshold(scores, 0.5, "0.1-0.3") == (pytest.approx(0.85), True)
    assert expected_threshold(scores, 0.5, "0.8-1") == (pytest.approx(0.25), True)
    # The last two images are too clear to be talked out of being unknown.
    limited, agrees = expected_threshold(scores, 0.5, "0.1")
    assert 0.9 < limited < 0.98
    assert not agrees


def test_a_right_expectation_helps_on_a_hard_target():
    X, y, rows, truth = far_apart(0, 0.3, [*range(6), 10], noise=1.5)
    plain, told = (Auto(expect_unknown=share).fit(X, y, rows).predict(rows) for share in ("any", (0.1, 0.2)))
    assert not 0.1 <= (plain == -1).mean() <= 0.2
    assert 0.1 <= (told == -1).mean() <= 0.2
    assert (told == truth).mean() > (plain == truth).mean()


def test_clear_images_overrule_a_wrong_expectation_with_a_warning():
    X, y = clusters(range(6), 25, 1)
    rows, _ = clusters(range(6), 25, 2, 0.4)
    model = Auto(expect_unknown=0.6).fit(X, y, rows)
    assert (model.predict(rows) == -1).mean() < 0.1
    assert "You expected" in model.warnings_[0]


def test_the_flag_is_recorded_and_other_methods_say_what_they_take(stores):
    unida("adapt", *stores, "--out", "run", "--expect-unknown", "30-50%", "--no-report")
    assert load("run").settings["expect_unknown"] == "0.3-0.5"
    assert "--reject" in refusal("adapt", *stores, "--out", "other", "--expect-unknown", 0.1, "--method", "mlnet")
