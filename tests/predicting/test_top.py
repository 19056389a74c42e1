"""`predict --top`."""

import pytest
from samples import refusal, rows_of, unida

from unida import adapt


def test_the_likeliest_answers_follow_the_other_columns_and_agree_with_the_confidence(stores):
    run = adapt(*stores, "run", report=False)
    for top in (2, 99):  # The second replaces the first table, and asks for more than there are.
        unida("predict", "run", stores[1], "--out", "top.csv", "--top", top)
    for row, plain in zip(rows_of("top.csv"), run.predictions, strict=True):
        chances = {row[f"class_{place}"]: float(row[f"probability_{place}"]) for place in range(1, 8)}
        assert list(row)[:9] == list(plain)
        assert len(row) == 9 + 14
        assert set(chances) == {*run.classes, "unknown"}
        assert list(chances.values()) == sorted(chances.values(), reverse=True)
        assert sum(chances.values()) == pytest.approx(1, abs=1e-3)
        assert chances[plain["prediction"]] == pytest.approx(plain["confidence"], abs=2e-4)
    assert list(run.predict(stores[1], top=1)[0])[9:] == ["class_1", "probability_1"]
    assert "--top cannot be 0" in refusal("predict", "run", stores[1], "--out", "none.csv", "--top", 0)
