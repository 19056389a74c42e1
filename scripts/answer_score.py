"""The answer score on any folder of pairs: the mean class accuracy on the other images, after answers in rounds of 10.

The simulated user names every image's true class, also where the source lacks it, so unknown is never right. A field
that the head was fitted on is scored by the fit that left it out.
"""

import statistics
from pathlib import Path

import numpy as np
from evaluation.answering import Answers, Fitted, whole_tasks
from evaluation.data_sets import DataSet, named_sets_in, pairs_in, parser, print_table
from sklearn.metrics import recall_score

ROUND = 10
ANSWERS = 40
LEAST_LEFT = 100  # With fewer images left, a point of the curve says more of the questions than of the learner.


def score(fitted: Fitted, given: Answers) -> float:
    """The mean class accuracy on the images that have no answer."""
    predicted = np.delete(fitted.predicted_after(given), list(given))
    truth = np.delete(fitted.truth, list(given))
    return 100 * recall_score(truth, predicted, labels=np.unique(truth), average="macro")


def curve_of(fitted: Fitted, counts: list[int]) -> dict[int, float]:
    """The score after each of those numbers of answers for which the target is large enough."""
    possible = [count for count in counts if count == ANSWERS or count + LEAST_LEFT <= len(fitted.truth)]
    answers = list(fitted.review(max(possible), ROUND).items())
    return {count: score(fitted, dict(answers[:count])) for count in possible}


def row_of(data_set: DataSet, counts: list[int], draws: int) -> list[float]:
    """The mean score after each number of answers, and last the answer score with one answer in ten wrong."""
    tasks = [Fitted.of(data_set, task, names=True) for task in whole_tasks(data_set)]
    curves = [curve_of(fitted, counts) for fitted in tasks]
    row = []
    for count in counts:
        scores = [curve[count] for curve in curves if count in curve]
        row.append(np.mean(scores) if scores else np.nan)

    with_slips = []
    for fitted in tasks:
        for draw in range(draws):
            given = fitted.review(ANSWERS, ROUND, slips=np.random.default_rng(draw))
            with_slips.append(score(fitted, given))
    return [*row, statistics.fmean(with_slips)]


def print_scores(title: str, data_sets: list[DataSet], counts: list[int], draws: int) -> None:
    print(*(data_set.title for data_set in data_sets), sep="\n", flush=True)
    rows = {data_set.name: row_of(data_set, counts, draws) for data_set in data_sets}
    print_table(rows, title, *map(str, counts), "1 in 10 wrong")


def main() -> None:
    options = parser(__doc__, "a folder of pairs")
    options.add_argument("--counts", type=int, nargs="+", default=[10, ANSWERS, 100], help="the points of the curve")
    options.add_argument("--draws", type=int, default=3, help="of the wrong answers")
    options.add_argument(
        "--sets", type=Path, metavar="DATA", help="also score the office31/, animals/ and aerial/ there"
    )
    arguments = options.parse_args()
    fields = pairs_in(arguments, arguments.data)
    if not fields:
        options.error(f"{arguments.data} holds no pair. Lay it out as PAIR/DOMAIN/CLASS/IMAGE.")
    larger_sets = named_sets_in(arguments, arguments.sets) if arguments.sets else []

    counts = sorted({*arguments.counts, ANSWERS})
    print_scores("answer score, after", fields, counts, arguments.draws)
    if larger_sets:
        print_scores("larger sets, after", larger_sets, sorted({*counts, 400}), arguments.draws)


if __name__ == "__main__":
    main()
