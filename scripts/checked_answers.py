"""What a few checked labels gain, and whether audits keep their promises. The target's labels play the user."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from evaluation.answering import Fitted
from evaluation.data_sets import DOMAINS, DataSet, parser, print_row
from evaluation.field_tasks import FieldTask

from unida.heads.core.metrics import UNKNOWN, overall_score
from unida.heads.model.audit import share_interval

COUNTS = (0, 10, 20, 40, 80, 160)
ROUND = 40


class Audit(NamedTuple):
    interval_holds: bool  # Whether it holds the accuracy on the other images.
    precision_is_met: bool
    sure_share: float


def score_on_others(fitted: Fitted, answered: Sequence[int], predicted: np.ndarray) -> float:
    return overall_score(np.delete(fitted.truth, answered), np.delete(predicted, answered))


def as_checked(fitted: Fitted, rows: Sequence[int]) -> float:
    """The score after these rows' labels are given with --checked."""
    predicted = fitted.predicted_after(fitted.right_answers(rows))
    return score_on_others(fitted, rows, predicted)


def as_source(fitted: Fitted, rows: Sequence[int]) -> float:
    """The score after these rows are given with --add-source, which cannot take the images that are unknown."""
    task = fitted.task
    known = np.array([row for row in rows if fitted.truth[row] != UNKNOWN], dtype=int)
    larger = FieldTask(task.source + task.target[known], task.target)
    predicted = fitted.data_set.predictions(larger).prediction.cpu().numpy()
    return score_on_others(fitted, rows, predicted)


def print_curves(tasks: Sequence[Fitted], counts: Sequence[int], draws: int) -> None:
    chosen = [(fitted, list(fitted.review(max(counts), ROUND))) for fitted in tasks]
    drawn = [(fitted, fitted.at_random(draw)) for fitted in tasks for draw in range(draws)]
    curves = {
        "review, --checked": (chosen, as_checked),
        "random, --checked": (drawn, as_checked),
        "review, --add-source": (chosen, as_source),
    }
    print_row("H on the other images, after", *map(str, counts), width=8)
    for name, (orders, score) in curves.items():
        means = [statistics.fmean(score(fitted, rows[:count]) for fitted, rows in orders) for count in counts]
        print_row(name, *means, width=8)


def audit(fitted: Fitted, chosen: list[int], size: int, precision: float, seed: int) -> Audit:
    """Answer the `chosen` rows and a random sample of `size` others, and check what the run then states."""
    audited = [row for row in fitted.at_random(seed) if row not in chosen][:size]
    answered = chosen + audited
    model, predictions = fitted.learn(fitted.right_answers(answered), audited, precision)

    right = np.delete(predictions.prediction.cpu().numpy() == fitted.truth, answered)
    sure = np.delete(predictions.sure.cpu().numpy(), answered)
    low, high = share_interval(*model.head.findings.audit, len(right))
    return Audit(
        interval_holds=low <= right.mean() <= high,
        precision_is_met=right[sure].sum() >= precision * sure.sum(),
        sure_share=sure.mean(),
    )


def print_audits(tasks: Sequence[Fitted], count: int, size: int, precision: float) -> None:
    tasks = [fitted for fitted in tasks if len(fitted.truth) >= 2 * size]
    if not tasks:
        print(f"No target has {2 * size} images, so there are no audits of {size}.")
        return
    chosen = [list(fitted.review(ROUND, ROUND)) for fitted in tasks]
    audits = []
    for seed in range(count):
        turn = seed % len(tasks)
        audits.append(audit(tasks[turn], chosen[turn], size, precision, seed))
    print_row(f"{count} audits of {size}, in percent", "interval holds", f"{precision:g} is met", "sure", width=16)
    print_row("audits", *(100 * np.mean(audits, axis=0)), width=16)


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
        data_set = DataSet(arguments, name)
        tasks = [Fitted.of(data_set, task) for task in data_set.field_tasks("opda")]
        print(f"\n{data_set.title}")
        print_curves(tasks, arguments.counts, arguments.draws)
        print_audits(tasks, arguments.audits, arguments.audit_size, arguments.min_precision)


if __name__ == "__main__":
    main()
