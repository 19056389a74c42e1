"""Learning curves on any folder of pairs: the mean class accuracy after more and more right answers.

The answers are about the first images of a random order, and each point is scored on the same other images. The user
names every image's class, so unknown is never right. The baseline is logistic regression on the answers and the source.
"""

import argparse
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from evaluation.answering import Fitted, whole_tasks
from evaluation.data_sets import DataSet, named_sets_in, pairs_in, parser, print_row
from evaluation.made_up import SHAPES
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from unida.heads.core.features import Features

COUNTS = (0, 10, 40, 80, 160, 400, 750, 1500, 5000)
MOST_ANSWERED = 2 / 3  # Of a target. The others are scored.
SOURCE_WEIGHT = 0.1  # Of an image in the baseline.
ROUNDS = 20  # In which the product's own questions are asked.


class Trial(NamedTuple):
    fitted: Fitted
    seed: int  # It gives the order of the answers.


@dataclass(frozen=True)
class Curves:
    """Means over some trials. `asked` is the learner's curve with its own questions."""

    counts: Sequence[int]
    ours: np.ndarray
    baseline: np.ndarray
    asked: np.ndarray | None

    @property
    def fall(self) -> float:
        """The most by which a point lies below an earlier one."""
        return float((np.maximum.accumulate(self.ours) - self.ours).max())

    @property
    def leads(self) -> np.ndarray:
        """How far each point lies above the baseline, from the first answers on."""
        return (self.ours - self.baseline)[1:]


def mean_class_accuracy(fitted: Fitted, predicted: np.ndarray, scored: Sequence[int]) -> float:
    truth = fitted.truth[scored]
    return 100 * recall_score(truth, predicted[scored], labels=np.unique(truth), average="macro")


def by_the_learner(fitted: Fitted, answered: Sequence[int]) -> np.ndarray:
    return fitted.predicted_after(fitted.right_answers(answered))


def by_the_baseline(fitted: Fitted, answered: Sequence[int]) -> np.ndarray:
    task = fitted.task.task_for(middle=False)
    source = centred_rows(task.source)
    target = centred_rows(task.target)
    rows = np.concatenate([source, target[answered]])
    labels = np.concatenate([task.labels.cpu().numpy(), fitted.truth[answered]])
    weights = np.concatenate([np.full(len(source), SOURCE_WEIGHT), np.ones(len(answered))])
    classifier = LogisticRegression(C=10, class_weight="balanced", max_iter=1000)
    with threadpool_limits(1):  # Its small products are slower on several threads.
        return classifier.fit(rows, labels, sample_weight=weights).predict(target)


def centred_rows(domain: Features) -> np.ndarray:
    """The plain view of each image, less the domain's mean, at unit length."""
    rows = domain.reduce(lambda block: block)[:, 0].cpu().numpy()
    return normalize(rows - rows.mean(0))


def curves_of(trials: Sequence[Trial], questions: bool = False) -> Curves:
    """The product's own `questions` are about the same images as the random order's answers, and never a scored one."""
    smallest = min(len(trial.fitted.truth) for trial in trials)
    counts = [count for count in COUNTS if count <= MOST_ANSWERED * smallest]
    ours = []
    baseline = []
    asked = []
    for fitted, seed in trials:
        order = fitted.at_random(seed)
        pool = order[: counts[-1]]
        scored = order[counts[-1] :]
        ours.append([mean_class_accuracy(fitted, by_the_learner(fitted, pool[:n]), scored) for n in counts])
        baseline.append([mean_class_accuracy(fitted, by_the_baseline(fitted, pool[:n]), scored) for n in counts])
        if questions:  # At the last count, the questions would be the whole pool too.
            chosen = own_questions(fitted, counts[:-1], pool)
            asked.append([mean_class_accuracy(fitted, by_the_learner(fitted, chosen[:n]), scored) for n in counts[:-1]])
    return Curves(counts, np.mean(ours, 0), np.mean(baseline, 0), np.mean(asked, 0) if questions else None)


def own_questions(fitted: Fitted, counts: Sequence[int], pool: Sequence[int]) -> list[int]:
    """The rows of `pool` that the product asks about, in their order."""
    given: dict[int, int] = {}
    for count in counts:
        given = fitted.review(count, max(10, count // ROUNDS), among=pool, given=given)
    return list(given)


def each_direction(data_set: DataSet, seeds: Sequence[int]) -> Iterator[tuple[str, Curves]]:
    for task, source in zip(whole_tasks(data_set), data_set.domains, strict=True):
        fitted = Fitted.of(data_set, task, names=True)
        trials = [Trial(fitted, seed) for seed in seeds]
        yield f"{data_set.name}, from {source.origin.path.name}", curves_of(trials, questions=True)


def whole_and_with_a_long_tail(data_set: DataSet, seeds: Sequence[int]) -> Iterator[tuple[str, Curves]]:
    tasks = whole_tasks(data_set)
    whole = [Fitted.of(data_set, task, names=True) for task in tasks]
    yield data_set.name, curves_of([Trial(fitted, seed) for fitted, seed in itertools.product(whole, seeds)])

    trials = []
    for task, seed in itertools.product(tasks, seeds):
        fitted = Fitted.of(data_set, task.under("long-tail", seed), names=True)
        trials.append(Trial(fitted, seed))
    yield f"{data_set.name}, long tail", curves_of(trials)


def every_case(arguments: argparse.Namespace) -> Iterator[tuple[str, Curves]]:
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for folder in arguments.pair:
        yield from each_direction(DataSet(arguments, folder.name, folder=folder), seeds)

    fields = pairs_in(arguments, arguments.data)
    if arguments.sets:
        fields += named_sets_in(arguments, arguments.sets)
    for data_set in fields:
        yield from whole_and_with_a_long_tail(data_set, seeds)

    if arguments.made_up:
        for name, shape in SHAPES.items():
            trials = [Trial(Fitted.of(None, shape.task(seed), names=True), seed) for seed in seeds]
            yield name, curves_of(trials)


def print_summary(cases: dict[str, Curves]) -> None:
    print()
    print_row("", "worst fall", "least lead", "mean lead", width=12)
    for name, curves in cases.items():
        print_row(name, curves.fall, curves.leads.min(), curves.leads.mean(), width=12)
    worst_fall = max(curves.fall for curves in cases.values())
    least_lead = min(curves.leads.min() for curves in cases.values())
    mean_lead = np.mean([curves.leads.mean() for curves in cases.values()])
    print_row("all", worst_fall, least_lead, mean_lead, width=12)


def draw(cases: dict[str, Curves], out: Path) -> None:
    columns = min(len(cases), 5)
    rows = math.ceil(len(cases) / columns)
    figure = Figure(figsize=(2.3 * columns, 1.7 * rows + 0.6), layout="constrained")
    for place, (name, curves) in enumerate(cases.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.plot(curves.ours, "o-", color="#1f5fa8", markersize=3, label="unida, random answers")
        if curves.asked is not None:
            axes.plot(curves.asked, "s-", color="#d9730d", markersize=3, label="unida, its own questions")
        axes.plot(curves.baseline, "--", color="#777777", label="logistic regression, random answers")
        axes.set_xticks(range(len(curves.counts)), map(str, curves.counts))
        axes.tick_params(labelsize=6)
        axes.tick_params("x", labelrotation=45)
        axes.set_title(name, fontsize=9, parse_math=False)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.supxlabel("answers", fontsize=10)
    figure.supylabel("mean class accuracy, %", fontsize=10)
    figure.savefig(out, dpi=110)


def main() -> None:
    options = parser(__doc__, "a folder of pairs")
    options.add_argument(
        "--pair", type=Path, nargs="+", default=[], help="also each direction of these, with questions"
    )
    options.add_argument("--sets", type=Path, metavar="DATA", help="also the office31/, animals/ and aerial/ there")
    options.add_argument("--made-up", action="store_true", help="also Gaussian classes in hard shapes")
    options.add_argument("--seeds", type=int, default=5)
    options.add_argument("--first-seed", type=int, default=0)
    options.add_argument("--picture", type=Path, help="a PNG file to draw the curves in")
    arguments = options.parse_args()

    cases = {}
    print_row("answers", *map(str, COUNTS), width=7)
    for name, curves in every_case(arguments):
        cases[name] = curves
        print_row(name, *curves.ours, width=7)
        print_row("  the baseline", *curves.baseline, width=7)
        if curves.asked is not None:
            print_row("  with its own questions", *curves.asked, width=7)
    if not cases:
        options.error(f"{arguments.data} holds no pair. Lay it out as PAIR/DOMAIN/CLASS/IMAGE.")

    print_summary(cases)
    if arguments.picture:
        draw(cases, arguments.picture)


if __name__ == "__main__":
    main()
