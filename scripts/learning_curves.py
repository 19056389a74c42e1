"""Learning curves on any folder of pairs: the mean class accuracy after more and more right answers.

The answers are about the first images of a random order, and each point is scored on the same other images. The user
names every image's class, so unknown is never right. The baseline is logistic regression on the answers and the source.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from evaluation.answering import Fitted, whole_tasks
from evaluation.data_sets import DOMAINS, DataSet, pairs_in, parser, print_row
from evaluation.made_up import SHAPES
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

COUNTS = (0, 10, 40, 80, 160, 400, 750, 1500, 5000)
MOST_ANSWERED = 2 / 3  # Of a target. The others are scored.
SOURCE_WEIGHT = 0.1  # Of an image in the baseline.
ROUNDS = 20  # In which the product's own questions are asked.
Trial = tuple[Fitted, int]  # With the seed of its order.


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
        """Over the baseline, from the first answers on."""
        return (self.ours - self.baseline)[1:]


def mean_class_accuracy(task: Fitted, predicted: np.ndarray, scored: Sequence[int]) -> float:
    truth = task.truth[scored]
    return 100 * recall_score(truth, predicted[scored], labels=np.unique(truth), average="macro")


def of_the_learner(task: Fitted, answered: Sequence[int]) -> np.ndarray:
    return task.learn(task.rightly(answered))[1].prediction.cpu().numpy()


def of_the_baseline(task: Fitted, answered: Sequence[int]) -> np.ndarray:
    plain = task.task.task_for(middle=False)
    source, target = (domain.reduce(lambda block: block)[:, 0].cpu().numpy() for domain in (plain.source, plain.target))
    source = normalize(source - source.mean(0))
    target = normalize(target - target.mean(0))
    rows = np.concatenate([source, target[answered]])
    labels = np.concatenate([plain.labels.cpu().numpy(), task.truth[answered]])
    weights = np.concatenate([np.full(len(source), SOURCE_WEIGHT), np.ones(len(answered))])
    classifier = LogisticRegression(C=10, class_weight="balanced", max_iter=1000)
    with threadpool_limits(1):  # Its small products are slower on several threads.
        return classifier.fit(rows, labels, sample_weight=weights).predict(target)


def curves_of(trials: Sequence[Trial], questions: bool = False) -> Curves:
    """The product's own `questions` are about the same images as the random order's answers, and never a scored one."""
    smallest = min(len(task.truth) for task, _ in trials)
    counts = [count for count in COUNTS if count <= MOST_ANSWERED * smallest]
    ours = []
    baseline = []
    asked = []
    for task, seed in trials:
        order = task.at_random(seed)
        pool = order[: counts[-1]]
        scored = order[counts[-1] :]
        ours.append([mean_class_accuracy(task, of_the_learner(task, pool[:n]), scored) for n in counts])
        baseline.append([mean_class_accuracy(task, of_the_baseline(task, pool[:n]), scored) for n in counts])
        if questions:
            chosen = own_questions(task, counts[:-1], pool)
            asked.append([mean_class_accuracy(task, of_the_learner(task, chosen[:n]), scored) for n in counts[:-1]])
    return Curves(counts, np.mean(ours, 0), np.mean(baseline, 0), np.mean(asked, 0) if questions else None)


def own_questions(task: Fitted, counts: Sequence[int], pool: Sequence[int]) -> list[int]:
    given: dict[int, int] = {}
    for count in counts:
        given = task.review(count, max(10, count // ROUNDS), among=pool, given=given)
    return list(given)


def every_case(arguments: argparse.Namespace) -> Iterator[tuple[str, Curves]]:
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for folder in arguments.pair:
        images = DataSet(arguments, folder.name, folder=folder)
        for task, domain in zip(whole_tasks(images), images.domains, strict=True):
            fitted = Fitted.of(images, task, names=True)
            name = f"{folder.name}, from {domain.origin.path.name}"
            yield name, curves_of([(fitted, seed) for seed in seeds], questions=True)
    fields = pairs_in(arguments, arguments.data)
    if arguments.sets:
        fields += [DataSet(argparse.Namespace(**vars(arguments) | {"data": arguments.sets}), name) for name in DOMAINS]
    for images in fields:
        tasks = whole_tasks(images)
        whole = [Fitted.of(images, task, names=True) for task in tasks]
        yield images.name, curves_of([(task, seed) for task in whole for seed in seeds])
        cut = [(task.under("long-tail", seed), seed) for task in tasks for seed in seeds]
        yield f"{images.name}, long tail", curves_of([(Fitted.of(images, task, True), seed) for task, seed in cut])
    for name, shape in SHAPES.items() if arguments.made_up else ():
        yield name, curves_of([(Fitted.of(None, shape.task(seed), names=True), seed) for seed in seeds])


def draw(cases: dict[str, Curves], out: Path) -> None:
    columns = min(len(cases), 5)
    rows = -(-len(cases) // columns)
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

    print()
    print_row("", "worst fall", "least lead", "mean lead", width=12)
    for name, curves in cases.items():
        print_row(name, curves.fall, curves.leads.min(), curves.leads.mean(), width=12)
    every = cases.values()
    worst_fall = max(curves.fall for curves in every)
    least_lead = min(curves.leads.min() for curves in every)
    print_row("all", worst_fall, least_lead, np.mean([curves.leads.mean() for curves in every]), width=12)
    if arguments.picture:
        draw(cases, arguments.picture)


if __name__ == "__main__":
    main()
