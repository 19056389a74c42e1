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
    "L_A": "attribute_weight",
    "L_C": "class_weight",
    "L_D": "domain_weight",
    "L_R": "structure_weight",
    "propagation": "propagation",
    "fusion": "fusion",
}
AS_PREDICTED = {"attribute_pull": 0, "attribute_contrast": 0}


def closest_class(images: DataSet, pair: DomainPair) -> dict:
    """The default head's decisions, with each image given the attributes of its closest seen class."""
    model, predictions = images.fit(pair)
    return evaluate(pair, replace(predictions, attributes=model.describer.table[predictions.scores.closest]))


def stretched_ridge(images: DataSet, pair: DomainPair) -> dict:
    """Ridge regression, with the unknowns' deviations from the mean attributes multiplied by 8."""
    model, predictions = images.fit(pair, **AS_PREDICTED)
    usual = model.describer.table.mean(0)
    unknown = predictions.prediction < 0
    predictions.attributes[unknown] = (usual + 8 * (predictions.attributes[unknown] - usual)).clamp(0, 1)
    return evaluate(pair, predictions)


def rows(images: DataSet) -> dict[str, Callable[[DomainPair], dict]]:
    def method(name: str, recipe: str | None = None, **settings: float) -> Callable[[DomainPair], dict]:
        return partial(images.scores, method=name, settings=settings, recipe=recipe)

    return {
        "recovery": method("recovery"),
        **{
            f"  without {part}": method("recovery", **{name: False if name == "fusion" else 0})
            for part, name in SWITCHED_OFF.items()
        },
        "  without the group step": method("recovery", **AS_PREDICTED),
        "recovery, paper recipe": method("recovery", "paper"),
        "auto with attributes": method("auto"),
        "ridge": method("auto", **AS_PREDICTED),
        "ridge, stretched": partial(stretched_ridge, images),
        "closest class": partial(closest_class, images),
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--draws", type=int, default=6, help="other choices of 9 seen classes to try")
    arguments = options.parse_args()
    images = DataSet(arguments, "animals")
    split = find_split("animals-recovery")
    table = read_attributes(arguments.data / "animals/attributes.csv")
    others = [Split(None, tuple(random.Random(draw).sample(split.source, 9)), None) for draw in range(arguments.draws)]
    print(images.title)
    print_row("", "H, t → p", "H, p → t", "S", "U", "H", "ungated H", "OS", "H, others")
    for name, score in rows(images).items():
        runs = [score(pair) for pair in images.pairs_of(split, table)]
        means = [mean_of(runs, key) for key in ("recovery_s", "recovery_u", "recovery_h", "recovery_h_ungated", "os")]
        slow = name.startswith(" ") or "paper" in name
        more = [] if slow else [score(pair) for other in others for pair in images.pairs_of(other, table)]
        print_row(name, *(run["recovery_h"] for run in runs), *means, mean_of(more, "recovery_h") if more else "-")


if __name__ == "__main__":
    main()
