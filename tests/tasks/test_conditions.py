from collections import Counter

import numpy as np
import pytest

from unida.tasks.conditions import CONDITIONS, under_condition

SOURCE = np.repeat([*"abcdpq"], 50)
TARGET = np.repeat([*"abcdxyz"], 95)


def drawn(name, seed=0):
    return under_condition(name, SOURCE, TARGET, seed)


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
    sizes = Counter(TARGET[drawn(name).target_rows].tolist())
    assert sorted(sizes[label] for label in "abcd") == shared
    assert sorted(sizes[label] for label in "xyz") == new


def test_the_conditions_on_the_source():
    assert set(Counter(drawn("three-shots").source_labels).values()) == {3}
    assert len(set(drawn("two-classes").source_labels)) == 2
    noisy = drawn("wrong-labels")
    is_wrong = noisy.source_labels != SOURCE[noisy.source_rows]
    assert is_wrong.mean() == pytest.approx(0.2 * 5 / 6, abs=0.03)  # One random label in six is right.


@pytest.mark.parametrize("name", CONDITIONS)
def test_a_draw_depends_on_its_seed_alone(name):
    np.testing.assert_equal(drawn(name, seed=1), drawn(name, seed=1))


def test_another_seed_draws_other_images():
    assert drawn("small-target", seed=1).target_rows.tolist() != drawn("small-target", seed=2).target_rows.tolist()
