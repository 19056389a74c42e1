"""What a few checked labels gain, and whether audits keep their promises. The target's labels play the user."""

import statistics
from collections.abc import Callable, Sequence

import numpy as np
import torch
from evaluation.answering import Fitted
from evaluation.data_sets import DOMAINS, DataSet, parser, print_row
from evaluation.field_tasks import FieldTask

from unida.heads.core.metrics import UNKNOWN, overall_score
from unida.heads.model.audit import share_interval

COUNTS = (0, 10, 20, 40, 80, 160)
ROUND = 40


def on_others(task: Fitted, rows: Sequence[int], predicted: torch.Tensor) -> float:
    return overall_score(np.delete(task.truth, rows), np.delete(predicted.cpu().numpy(), rows))


def as_checked(task: Fitted, rows: Sequence[int]) -> float:
    return on_others(task, rows, task.learn(task.rightly(rows))[1].prediction)


def as_source(task: Fitted, rows: Sequence[int]) -> float:
    """As --add-source, which cannot take the images that are unknown."""
    known = task.task.target[np.array([row for row in rows if task.truth[row] != UNKNOWN], dtype=int)]
    larger = FieldTask(task.task.source + known, task.task.target)
    return on_others(task, rows, task.images.fit(larger)[1].prediction)


def print_curves(tasks: Sequence[Fitted], counts: Sequence[int], draws: int) -> None:
    chosen = [(task, list(task.review(max(counts), ROUND))) for task in tasks]
    drawn = [(task, task.at_random(draw)) for task in tasks for draw in range(draws)]
    curves: dict[str, tuple[list, Callable]] = {
        "review, --checked": (chosen, as_checked),
        "random, --checked": (drawn, as_checked),
        "review, --add-source": (chosen, as_source),
    }
    print_row("H on the other images, after", *map(str, counts), width=8)
    for name, (orders, used) in curves.items():
        print_row(name, *(statistics.fmean(used(task, rows[:n]) for task, rows in orders) for n in counts), width=8)


def audit(task: Fitted, chosen: list[int], size: int, precision: float, seed: int) -> tuple[bool, bool, float]:
    """Whether the interval holds the other images' accuracy, whether the precision is met, and the sure share."""
    rows = chosen + [row for row in task.at_random(seed) if row not in chosen][:size]
    model, predictions = task.learn(task.rightly(rows), rows[len(chosen) :], precision)
    right = np.delete(predictions.prediction.cpu().numpy() == task.truth, rows)
    sure = np.delete(predictions.sure.cpu().numpy(), rows)
    low, high = share_interval(*model.head.findings.audit, len(right))
    return low <= right.mean() <= high, right[sure].sum() >= precision * sure.sum(), sure.mean()


def print_audits(tasks: Sequence[Fitted], count: int, size: int, precision: float) -> None:
    tasks = [task for task in tasks if len(task.scores.closest) >= 2 * size]
    if not tasks:
        print(f"No target has {2 * size} images, so there are no audits of {size}.")
        return
    chosen = [list(task.review(ROUND, ROUND)) for task in tasks]
    found = [audit(tasks[n % len(tasks)], chosen[n % len(tasks)], size, precision, n) for n in range(count)]
    print_row(f"{count} audits of {size}, in percent", "interval holds", f"{precision:g} is met", "sure", width=16)
    print_row("audits", *(100 * np.mean(found, axis=0)), width=16)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", choices=DOMAINS, default=list(DOMAINS))
    options.add_argument("--counts", nargs="+", type=int, default=COUNTS)
    options.add_argument("--draws", type=int, default=3, help="of the random choice")
    options.add_argument("--audits", type=int, default=200)
    options.add_argument("--audit-size", type=int, default=150)
    options.add_argument("--min-precision", type=float, default=0.95)
    arguments = options.parse_args()
    for name in arguments.sets:
        images = DataSet(arguments, name)
        tasks = [Fitted.of(images, images.field_task(pair)) for pair in images.pairs("opda")]
        print(f"\n{images.title}")
        print_curves(tasks, arguments.counts, arguments.draws)
        print_audits(tasks, arguments.audits, arguments.audit_size, arguments.min_precision)


if __name__ == "__main__":
    main()
