"""Semantic recovery on the animal sets, beside its baselines and with each part switched off."""

import random
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from evaluation.data_sets import DataSet, mean_of, parser, print_row

from unida.fitting.scores import evaluate
from unida.tasks.attribute_tables import read_attributes
from unida.tasks.pair import DomainPair
from unida.tasks.splits import Split, find_split

SWITCHED_OFF = {
    "L_A": {"attribute_weight": 0},
    "L_C": {"class_weight": 0},
    "L_D": {"domain_weight": 0},
    "L_R": {"structure_weight": 0},
    "propagation": {"propagation": 0},
    "fusion": {"fusion": False},
}
WITHOUT_THE_GROUP_STEP = {"attribute_pull": 0, "attribute_contrast": 0}  # The attributes stay as they are predicted.
MEAN_COLUMNS = ("recovery_s", "recovery_u", "recovery_h", "recovery_h_ungated", "os")


def with_nine_seen_classes(split: Split, draws: int) -> list[Split]:
    """Other splits, each with a random nine of the split's seen classes."""
    return [Split(source=tuple(random.Random(draw).sample(split.source, 9))) for draw in range(draws)]


def closest_class(data_set: DataSet, pair: DomainPair) -> dict:
    """The default head's decisions, with each image given the attributes of its closest seen class."""
    model, predictions = data_set.fit(pair)
    attributes = model.describer.table[predictions.scores.closest]
    return evaluate(pair, replace(predictions, attributes=attributes))


def stretched_ridge(data_set: DataSet, pair: DomainPair) -> dict:
    """Ridge regression, with the unknowns' deviations from the mean attributes multiplied by 8."""
    model, predictions = data_set.fit(pair, **WITHOUT_THE_GROUP_STEP)
    usual = model.describer.table.mean(0)
    unknown = predictions.prediction < 0
    predictions.attributes[unknown] = (usual + 8 * (predictions.attributes[unknown] - usual)).clamp(0, 1)
    return evaluate(pair, predictions)


def rows(data_set: DataSet) -> dict[str, Callable[[DomainPair], dict]]:
    """For each row of the table, the function that scores a pair."""

    def method(name: str, recipe: str | None = None, **settings: float) -> Callable[[DomainPair], dict]:
        return partial(data_set.scores, method=name, settings=settings, recipe=recipe)

    return {
        "recovery": method("recovery"),
        **{f"  without {part}": method("recovery", **settings) for part, settings in SWITCHED_OFF.items()},
        "  without the group step": method("recovery", **WITHOUT_THE_GROUP_STEP),
        "recovery, paper recipe": method("recovery", "paper"),
        "auto with attributes": method("auto"),
        "ridge": method("auto", **WITHOUT_THE_GROUP_STEP),
        "ridge, stretched": partial(stretched_ridge, data_set),
        "closest class": partial(closest_class, data_set),
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--draws", type=int, default=6, help="other choices of 9 seen classes to try")
    arguments = options.parse_args()
    data_set = DataSet(arguments, "animals")
    split = find_split("animals-recovery")
    table = read_attributes(arguments.data / "animals/attributes.csv")
    pairs = data_set.pairs_of(split, table)
    other_splits = with_nine_seen_classes(split, arguments.draws)

    print(data_set.title)
    print_row("", "H, t → p", "H, p → t", "S", "U", "H", "ungated H", "OS", "H, others")
    for name, score in rows(data_set).items():
        runs = [score(pair) for pair in pairs]
        by_direction = [run["recovery_h"] for run in runs]
        means = [mean_of(runs, metric) for metric in MEAN_COLUMNS]

        other_runs = []
        is_an_ablation = name.startswith(" ")
        if not is_an_ablation and "paper" not in name:  # Those would take too long.
            for other in other_splits:
                other_runs += [score(pair) for pair in data_set.pairs_of(other, table)]
        print_row(name, *by_direction, *means, mean_of(other_runs, "recovery_h") if other_runs else "-")


if __name__ == "__main__":
    main()
