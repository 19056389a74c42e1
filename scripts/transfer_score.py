"""The transfer score of the default head on any folder of pairs, beside its baselines.

A pair is a folder with two domains, and a domain is a folder with one subfolder per class. Classes of one name are the
shared ones. A field that the default head was fitted on is scored by the fit that left it out.
"""

import statistics
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from blind_score import blind_score
from evaluation.data_sets import DOMAINS, GOOD, POOR, DataSet, pairs_in, parser, print_table
from evaluation.field_tasks import FieldTask
from field_score import field_score
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from unida.fitting.frozen_backbone import already_near
from unida.heads.core.metrics import UNKNOWN, overall_score

BASELINES = ("source-only", "ovanet", "mlnet")
SHOTS = (1, 2, 5)


@dataclass(frozen=True)
class Outcome:
    score: float
    accuracy: float  # With nothing rejected.
    known_rejected: float
    warned: bool

    @classmethod
    def of(cls, images: DataSet, task: FieldTask, method: str = "auto") -> "Outcome":
        model, predictions = images.fit(task, method)
        truth = task.truth()
        predicted = predictions.prediction.cpu().numpy()
        return cls(
            overall_score(truth, predicted),
            accuracy(task, predictions.scores.closest.cpu().numpy()),
            100 * float((predicted[truth != UNKNOWN] == UNKNOWN).mean()),
            bool(model.head.findings.warnings),
        )


def accuracy(task: FieldTask, closest: np.ndarray) -> float:
    truth = task.truth()
    return overall_score(truth[truth != UNKNOWN], closest[truth != UNKNOWN])


def plain_rows(task: FieldTask) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The source's final features, its labels and the target's final features, as anyone's own script has them."""
    plain = task.task_for(middle=False)
    source, target = (part.take(torch.arange(part.rows)).cpu().numpy() for part in (plain.source, plain.target))
    return source, plain.labels.cpu().numpy(), target


def by_regression(task: FieldTask) -> float:
    source, labels, target = plain_rows(task)
    return accuracy(task, LogisticRegression(max_iter=1000).fit(source, labels).predict(target))


def by_nearest_picture(task: FieldTask) -> float:
    source, labels, target = plain_rows(task)
    source, target = (normalize(rows - rows.mean(0)) for rows in (normalize(source), normalize(target)))
    return accuracy(task, labels[(target @ source.T).argmax(1)])


def means(outcomes: Sequence[Outcome], *names: str) -> list[float]:
    return [statistics.fmean(getattr(outcome, name) for outcome in outcomes) for name in names]


def catalogue_row(images: DataSet, draws: int) -> list[float]:
    """For each number of source images a class: the accuracy with nothing rejected, and the nearest picture's."""
    row = []
    whole = [images.field_task(pair) for pair in images.pairs("opda")]
    for shots in SHOTS:
        tasks = [
            FieldTask(
                task.source[np.random.default_rng(draw).permutation(len(task.source.labels))].at_most(shots),
                task.target,
            )
            for task in whole
            for draw in range(draws)
        ]
        row += means([Outcome.of(images, task) for task in tasks], "accuracy")
        row.append(statistics.fmean(map(by_nearest_picture, tasks)))
    return row


def main() -> None:
    options = parser(__doc__, "a folder of pairs")
    options.add_argument("--baselines", nargs="*", default=BASELINES)
    options.add_argument(
        "--sets", type=Path, metavar="DATA", help="also score the office31/, animals/ and aerial/ there"
    )
    options.add_argument("--draws", type=int, default=3, help="of the catalogues and the field conditions; 0 for none")
    options.add_argument("--no-text", action="store_true", help="leave out the classes' names")
    arguments = options.parse_args()
    if not (fields := pairs_in(arguments, arguments.data)):
        options.error(f"{arguments.data} holds no pair. Lay it out as PAIR/DOMAIN/CLASS/IMAGE.")
    rows = {}
    runs = []
    for images in fields:
        print(images.title, flush=True)
        tasks = [images.field_task(pair) for pair in images.distinct_pairs()]
        if arguments.refine:  # As in unida adapt, a pair that is already near keeps its plain features.
            plain = DataSet(
                Namespace(**vars(arguments) | {"refine": False}), images.name, folder=arguments.data / images.name
            )
            both = zip(map(plain.field_task, plain.distinct_pairs()), tasks, strict=True)
            tasks = [first if already_near(first.task_for(middle=True)) else second for first, second in both]
        tasks = [replace(task, words=None) for task in tasks] if arguments.no_text else tasks
        own, *others = (
            [Outcome.of(images, task, method) for task in tasks] for method in ("auto", *arguments.baselines)
        )
        rows[images.name] = [means(outcomes, "score")[0] for outcomes in (own, *others)]
        rows[images.name] += [*means(own, "known_rejected", "accuracy"), statistics.fmean(map(by_regression, tasks))]
        runs += own
    print_table(rows, "transfer score", "auto", *arguments.baselines, "known lost", "never reject", "logistic")
    poor = [run.warned for run in runs if run.score < POOR]
    good = [run.warned for run in runs if run.score > GOOD]
    print(f"Warnings: on {sum(poor)} of {len(poor)} runs under {POOR}, and {sum(good)} of {len(good)} over {GOOD}.")
    titles = (title for shots in SHOTS for title in (f"auto, {shots}", f"nearest, {shots}"))
    if arguments.draws:
        print_table({one.name: catalogue_row(one, arguments.draws) for one in fields}, "images a class", *titles)
    if arguments.sets:
        arguments.data = arguments.sets
        sets = (DataSet(arguments, name) for name in DOMAINS)
        scores = {images.name: [blind_score(images), field_score(images, arguments.draws)] for images in sets}
        print_table(scores, "auto", "blind score", "field score")


if __name__ == "__main__":
    main()
