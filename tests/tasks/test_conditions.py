from collections import Counter

import numpy as np
import pytest

from unida.tasks.conditions import CONDITIONS, under_condition

SOURCE, TARGET = np.repeat([*"abcdpq"], 50), np.repeat([*"abcdxyz"], 95)


def sizes(name, seed=0):
    _, labels, rows = under_condition(name, SOURCE, TARGET, seed)
    return Counter(labels.tolist()), Counter(TARGET[rows].tolist())


@pytest.mark.parametrize(
    ("name", "shared", "new"),
    [
        ("balanced", [95] * 4, [95] * 3),
        ("rare-unknowns", [95] * 4, [7] * 3),  # 21 of 401 is 5%.
        ("mostly-unknown", [8] * 4, [95] * 3),  # 32 of 317 is 10%.
        ("long-tail", [5, 13, 35, 95], [5, 21, 95]),
        ("one-big-class", [8, 8, 8, 95], [8] * 3),
        ("one-big-new-class", [7] * 4, [7, 7, 95]),  # 95 of 137 is 69%.
        ("small-target", [9] * 4, [9] * 3),
        ("two-classes", [0, 0, 95, 95], [0, 95, 95]),
        ("nothing-known", [0] * 4, [95] * 3),
    ],
)
def test_the_targets_sizes_by_hand(name, shared, new):
    target = sizes(name)[1]
    assert [sorted(target[label] for label in labels) for labels in ("abcd", "xyz")] == [shared, new]


def test_the_conditions_on_the_source():
    assert set(sizes("three-shots")[0].values()) == {3}
    assert len(sizes("two-classes")[0]) == 2
    kept, labels, _ = under_condition("wrong-labels", SOURCE, TARGET, 0)
    assert (labels != SOURCE[kept]).mean() == pytest.approx(0.2 * 5 / 6, abs=0.03)


@pytest.mark.parametrize("name", CONDITIONS)
def test_a_draw_depends_on_its_seed_alone(name):
    assert sizes(name, 1) == sizes(name, 1)
