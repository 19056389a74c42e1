"""What a few checked labels gain, and whether audits keep their promises. The target's labels play the user."""

import functools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from evaluation.data_sets import DOMAINS, DataSet, parser, print_row
from evaluation.field_tasks import FieldTask

from unida.heads.core.features import UNCHECKED, Checked, Task
from unida.heads.core.metrics import UNKNOWN, overall_score
from unida.heads.core.scores import Scores
from unida.heads.model.audit import share_interval
from unida.heads.model.choosing import most_useful
from unida.heads.model.correction import doubt
from unida.heads.model.fitting import complete
from unida.heads.model.model import Model, Predictions

COUNTS = (0, 10, 20, 40, 80, 160)
ROUND = 40


@dataclass(frozen=True)
class Fitted:
    """A task and its head, which checked labels do not change, so it is fitted once."""

    images: DataSet
    task: FieldTask
    model: Model
    scores: Scores

    @classmethod
    def of(cls, images: DataSet, task: FieldTask) -> "Fitted":
        model, predictions = images.fit(task)
        return cls(images, task, model, predictions.scores)

    @functools.cached_property
    def seen(self) -> Task:
        return self.task.task_for(middle=True)

    def learn(self, rows: Sequence[int], audited: int = 0, precision: float | None = None) -> tuple[Model, Predictions]:
        """As `unida adapt --checked`. The last `audited` of the rows were drawn at random."""
        task, device, checked = self.seen, self.scores.closest.device, None
        if len(rows):
            picked, truth = torch.tensor(rows, device=device), torch.from_numpy(self.task.truth()).to(device)
            labels = torch.full_like(truth, UNCHECKED).index_copy(0, picked, truth[picked])
            drawn = torch.arange(len(rows), device=device) >= len(rows) - audited
            checked = Checked(labels, picked, drawn, task.classes, precision)
        task = replace(task, checked=checked)
        return complete(self.model.head, self.scores, task, task)

    def review(self, count: int) -> list[int]:
        """As `unida review`, in rounds of ROUND."""
        rows: list[int] = []
        for _ in range(0, count, ROUND):
            model, predictions = self.learn(rows)
            done = predictions.group < -1 if predictions.checked is None else predictions.checked
            rows += most_useful(self.scores.embedding, doubt(predictions.scores, model.threshold), done, ROUND)
        return rows[:count]

    def at_random(self, seed: int) -> list[int]:
        return np.random.default_rng(seed).permutation(len(self.scores.closest)).tolist()

    def on_others(self, rows: Sequence[int], predicted: torch.Tensor) -> float:
        return overall_score(np.delete(self.task.truth(), rows), np.delete(predicted.cpu().numpy(), rows))

    def as_checked(self, rows: Sequence[int]) -> float:
        return self.on_others(rows, self.learn(rows)[1].prediction)

    def as_source(self, rows: Sequence[int]) -> float:
        """As --add-source, which cannot take the images that are unknown."""
        known = self.task.target[np.array([row for row in rows if self.task.truth()[row] != UNKNOWN], dtype=int)]
        larger = FieldTask(self.task.source + known, self.task.target)
        return self.on_others(rows, self.images.fit(larger)[1].prediction)


def print_curves(tasks: Sequence[Fitted], counts: Sequence[int], draws: int) -> None:
    chosen = [(task, task.review(max(counts))) for task in tasks]
    drawn = [(task, task.at_random(draw)) for task in tasks for draw in range(draws)]
    curves: dict[str, tuple[list, Callable]] = {
        "review, --checked": (chosen, Fitted.as_checked),
        "random, --checked": (drawn, Fitted.as_checked),
        "review, --add-source": (chosen, Fitted.as_source),
    }
    print_row("H on the other images, after", *map(str, counts), width=8)
    for name, (orders, used) in curves.items():
        print_row(name, *(statistics.fmean(used(task, rows[:n]) for task, rows in orders) for n in counts), width=8)


def audit(task: Fitted, chosen: list[int], size: int, precision: float, seed: int) -> tuple[bool, bool, float]:
    """Whether the interval holds the other images' accuracy, whether the precision is met, and the sure share."""
    rows = chosen + [row for row in task.at_random(seed) if row not in chosen][:size]
    model, predictions = task.learn(rows, size, precision)
    right = np.delete(predictions.prediction.cpu().numpy() == task.task.truth(), rows)
    sure = np.delete(predictions.sure.cpu().numpy(), rows)
    low, high = share_interval(*model.head.findings.audit, len(right))
    return low <= right.mean() <= high, right[sure].sum() >= precision * sure.sum(), sure.mean()


def print_audits(tasks: Sequence[Fitted], count: int, size: int, precision: float) -> None:
    tasks = [task for task in tasks if len(task.scores.closest) >= 2 * size]
    if not tasks:
        print(f"No target has {2 * size} images, so there are no audits of {size}.")
        return
    chosen = [task.review(ROUND) for task in tasks]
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
