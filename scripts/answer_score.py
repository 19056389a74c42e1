"""The answer score on any folder of pairs: the mean class accuracy on the other images, after answers in rounds of 10.

The simulated user names every image's true class, also where the source lacks it, so unknown is never right. A field
that the head was fitted on is scored by the fit that left it out.
"""

import statistics
from pathlib import Path

import numpy as np
from evaluation.answering import Fitted, Given, whole_tasks
from evaluation.data_sets import DOMAINS, DataSet, pairs_in, parser, print_table
from sklearn.metrics import recall_score

ROUND = 10
ANSWERS = 40
LEAST_LEFT = 100  # With fewer images left, a point of the curve says more of the questions than of the learner.


def score(task: Fitted, given: Given) -> float:
    predicted = np.delete(task.learn(given)[1].prediction.cpu().numpy(), list(given))
    truth = np.delete(task.truth, list(given))
    return 100 * recall_score(truth, predicted, labels=np.unique(truth), average="macro")


def row_of(images: DataSet, counts: list[int], draws: int) -> list[float]:
    tasks = [Fitted.of(images, task, names=True) for task in whole_tasks(images)]
    curves = []
    for task in tasks:
        possible = [count for count in counts if count == ANSWERS or count + LEAST_LEFT <= len(task.truth)]
        answers = list(task.review(max(possible), ROUND).items())
        curves.append({count: score(task, dict(answers[:count])) for count in possible})
    row = [np.mean([curve[count] for curve in curves if count in curve] or np.nan) for count in counts]
    careless = ((task, np.random.default_rng(draw)) for task in tasks for draw in range(draws))
    return [*row, statistics.fmean(score(task, task.review(ANSWERS, ROUND, slips)) for task, slips in careless)]


def main() -> None:
    options = parser(__doc__, "a folder of pairs")
    options.add_argument("--counts", type=int, nargs="+", default=[10, ANSWERS, 100], help="the points of the curve")
    options.add_argument("--draws", type=int, default=3, help="of the wrong answers")
    options.add_argument(
        "--sets", type=Path, metavar="DATA", help="also score the office31/, animals/ and aerial/ there"
    )
    arguments = options.parse_args()
    if not (fields := pairs_in(arguments, arguments.data)):
        options.error(f"{arguments.data} holds no pair. Lay it out as PAIR/DOMAIN/CLASS/IMAGE.")
    counts = sorted({*arguments.counts, ANSWERS})
    tables = {"answer score, after": (fields, counts)}
    if arguments.sets:
        arguments.data = arguments.sets
        tables["larger sets, after"] = [DataSet(arguments, name) for name in DOMAINS], sorted({*counts, 400})
    for title, (sets, points) in tables.items():
        print(*(images.title for images in sets), sep="\n", flush=True)
        rows = {images.name: row_of(images, points, arguments.draws) for images in sets}
        print_table(rows, title, *map(str, points), "1 in 10 wrong")


if __name__ == "__main__":
    main()
