"""The transfer score of the default head on any folder of pairs, beside its baselines.

A pair is a folder with two domains, and a domain is a folder with one subfolder per class. Classes of one name are the
shared ones. A field that the default head was fitted on is scored by the fit that left it out.
"""

import itertools
import statistics
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from blind_score import blind_score
from evaluation.data_sets import GOOD, POOR, DataSet, named_sets_in, pairs_in, parser, print_table, with_changes
from evaluation.field_tasks import FieldTask
from field_score import field_score
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from unida.fitting.backbone_trials import already_near
from unida.heads.core.metrics import UNKNOWN, overall_score

BASELINES = ("source-only", "ovanet", "mlnet")
SHOTS = (1, 2, 5)  # The source images of each class in a catalogue.


@dataclass(frozen=True)
class Outcome:
    score: float
    accuracy: float  # With nothing rejected.
    known_rejected: float
    warned: bool

    @classmethod
    def of(cls, data_set: DataSet, task: FieldTask, method: str = "auto") -> "Outcome":
        model, predictions = data_set.fit(task, method)
        truth = task.truth()
        predicted = predictions.prediction.cpu().numpy()
        return cls(
            score=overall_score(truth, predicted),
            accuracy=accuracy(task, predictions.scores.closest.cpu().numpy()),
            known_rejected=100 * float((predicted[truth != UNKNOWN] == UNKNOWN).mean()),
            warned=bool(model.head.findings.warnings),
        )


def accuracy(task: FieldTask, closest: np.ndarray) -> float:
    """The mean class accuracy on the target's known images."""
    truth = task.truth()
    known = truth != UNKNOWN
    return overall_score(truth[known], closest[known])


def plain_rows(task: FieldTask) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The source's final features, its labels and the target's final features, as anyone's own script has them."""
    plain = task.task_for(middle=False)
    source = plain.source.take(torch.arange(plain.source.rows))
    target = plain.target.take(torch.arange(plain.target.rows))
    return source.cpu().numpy(), plain.labels.cpu().numpy(), target.cpu().numpy()


def by_regression(task: FieldTask) -> float:
    source, labels, target = plain_rows(task)
    classifier = LogisticRegression(max_iter=1000).fit(source, labels)
    return accuracy(task, classifier.predict(target))


def by_nearest_picture(task: FieldTask) -> float:
    def centred(rows: np.ndarray) -> np.ndarray:
        rows = normalize(rows)
        return normalize(rows - rows.mean(0))

    source, labels, target = plain_rows(task)
    cosines = centred(target) @ centred(source).T
    return accuracy(task, labels[cosines.argmax(1)])


def tasks_of(data_set: DataSet, arguments: Namespace) -> list[FieldTask]:
    tasks = [data_set.field_task(pair) for pair in data_set.distinct_pairs()]
    if arguments.refine:  # As in unida adapt, a pair that is already near keeps its plain features.
        plain_set = DataSet(with_changes(arguments, refine=False), data_set.name, folder=arguments.data / data_set.name)
        for number, pair in enumerate(plain_set.distinct_pairs()):
            plain = plain_set.field_task(pair)
            if already_near(plain.task_for(middle=True)):
                tasks[number] = plain
    if arguments.no_text:
        tasks = [replace(task, words=None) for task in tasks]
    return tasks


def print_transfer_scores(fields: Sequence[DataSet], arguments: Namespace) -> None:
    rows = {}
    runs_of_auto = []
    for data_set in fields:
        print(data_set.title, flush=True)
        tasks = tasks_of(data_set, arguments)
        runs = [Outcome.of(data_set, task) for task in tasks]
        runs_of_auto += runs

        row = [statistics.fmean(run.score for run in runs)]
        for method in arguments.baselines:
            row.append(statistics.fmean(Outcome.of(data_set, task, method).score for task in tasks))
        row.append(statistics.fmean(run.known_rejected for run in runs))
        row.append(statistics.fmean(run.accuracy for run in runs))
        row.append(statistics.fmean(map(by_regression, tasks)))
        rows[data_set.name] = row
    print_table(rows, "transfer score", "auto", *arguments.baselines, "known lost", "never reject", "logistic")

    poor = [run.warned for run in runs_of_auto if run.score < POOR]
    good = [run.warned for run in runs_of_auto if run.score > GOOD]
    print(f"Warnings: on {sum(poor)} of {len(poor)} runs under {POOR}, and {sum(good)} of {len(good)} over {GOOD}.")


def as_a_catalogue(task: FieldTask, shots: int, draw: int) -> FieldTask:
    """The task with only so many random source images of each class."""
    order = np.random.default_rng(draw).permutation(len(task.source.labels))
    return FieldTask(task.source[order].at_most(shots), task.target)


def catalogue_row(data_set: DataSet, draws: int) -> list[float]:
    """For each number of source images a class: the accuracy with nothing rejected, and the nearest picture's."""
    row = []
    whole = data_set.field_tasks("opda")
    for shots in SHOTS:
        tasks = [as_a_catalogue(task, shots, draw) for task, draw in itertools.product(whole, range(draws))]
        row.append(statistics.fmean(Outcome.of(data_set, task).accuracy for task in tasks))
        row.append(statistics.fmean(map(by_nearest_picture, tasks)))
    return row


def print_catalogues(fields: Sequence[DataSet], draws: int) -> None:
    titles = []
    for shots in SHOTS:
        titles += [f"auto, {shots}", f"nearest, {shots}"]
    rows = {data_set.name: catalogue_row(data_set, draws) for data_set in fields}
    print_table(rows, "images a class", *titles)


def main() -> None:
    options = parser(__doc__, "a folder of pairs")
    options.add_argument("--baselines", nargs="*", default=BASELINES)
    options.add_argument(
        "--sets", type=Path, metavar="DATA", help="also score the office31/, animals/ and aerial/ there"
    )
    options.add_argument("--draws", type=int, default=3, help="of the catalogues and the field conditions; 0 for none")
    options.add_argument("--no-text", action="store_true", help="leave out the classes' names")
    arguments = options.parse_args()
    fields = pairs_in(arguments, arguments.data)
    if not fields:
        options.error(f"{arguments.data} holds no pair. Lay it out as PAIR/DOMAIN/CLASS/IMAGE.")

    print_transfer_scores(fields, arguments)
    if arguments.draws:
        print_catalogues(fields, arguments.draws)
    if arguments.sets:
        sets = named_sets_in(arguments, arguments.sets)
        scores = {data_set.name: [blind_score(data_set), field_score(data_set, arguments.draws)] for data_set in sets}
        print_table(scores, "auto", "blind score", "field score")


if __name__ == "__main__":
    main()
