"""How many actions it takes to label a whole target to 98% right on the page of `unida label`, on any folder of pairs.

The user answers some questions, and then confirms grids. An answer is one action, and so are taking an image out of a
grid and confirming the rest. Each image that is taken out is then asked about. Labelling by hand is 1 for each image.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from evaluation.answering import Answers, Fitted, whole_tasks
from evaluation.data_sets import pairs_in, parser, print_table

from unida.heads.model.asking import Beliefs, Target

GOAL = 0.98


class Progress(NamedTuple):
    actions: int
    right_share: float  # Of the whole target.


def beliefs_after(fitted: Fitted, target: Target, given: Answers) -> tuple[Beliefs, np.ndarray]:
    """What the page believes after these answers, and the label that each image then has."""
    checked, to_truth = fitted.checked(given)
    beliefs = target.learn(checked.labels, checked.classes)
    every_row = torch.arange(len(fitted.truth), device=to_truth.device)
    labels = to_truth[beliefs.about(every_row).prediction].cpu().numpy()
    labels[list(given)] = list(given.values())
    return beliefs, labels


def sort_out_grid(fitted: Fitted, rows: list[int]) -> tuple[list[int], list[int]]:
    """The rows of a grid's commonest class, which the user confirms, and the others, which the user takes out."""
    ((commonest, _),) = Counter(fitted.truth[rows].tolist()).most_common(1)
    confirmed = [row for row in rows if fitted.truth[row] == commonest]
    taken_out = [row for row in rows if fitted.truth[row] != commonest]
    return confirmed, taken_out


def label_everything(fitted: Fitted, questions: int) -> Iterator[Progress]:
    """The user's progress before the first step and after each, until the page has nothing more to ask."""
    none_skipped = torch.zeros_like(fitted.scores.closest, dtype=torch.bool)
    target = fitted.target()
    given: Answers = {}
    actions = 0
    taken_out: list[int] = []
    while True:
        beliefs, labels = beliefs_after(fitted, target, given)
        yield Progress(actions, float((labels == fitted.truth).mean()))
        if taken_out:
            rows = [taken_out.pop(0)]
        elif len(given) < questions:
            question = beliefs.question(none_skipped)
            if not question:
                return
            rows = question.rows
        else:
            grids = beliefs.grids(none_skipped)
            if not grids:
                return
            rows, taken_out = sort_out_grid(fitted, grids[0].rows)
            actions += len(taken_out)
        given |= fitted.right_answers(rows)
        actions += 1


def slips_shown(fitted: Fitted, seed: int) -> list[float]:
    """With one answer in ten wrong: the percent of the wrong ones, and of the right ones, that look like slips."""
    given = fitted.review(count=40, at_a_time=10, slips=np.random.default_rng(seed))
    beliefs, _ = beliefs_after(fitted, fitted.target(), given)
    shown = np.isin(list(given), list(beliefs.slips))
    wrong = fitted.truth[list(given)] != list(given.values())
    return [100 * shown[wrong].mean(), 100 * shown[~wrong].mean()]


def figures_of(fitted: Fitted, questions: int) -> list[float]:
    """The table's columns for one task."""
    steps = list(label_everything(fitted, questions))
    to_the_goal = next((step.actions for step in steps if step.right_share >= GOAL), np.nan)
    end = steps[-1]
    images = len(fitted.truth)
    slips = np.mean([slips_shown(fitted, seed) for seed in range(3)], axis=0)
    return [100 * to_the_goal / images, 100 * end.actions / images, 100 * end.right_share, *slips]


def main() -> None:
    options = parser(__doc__, "a folder of pairs")
    options.add_argument("--questions", type=int, default=40, help="before the first grid")
    arguments = options.parse_args()
    rows = {}
    for data_set in pairs_in(arguments, arguments.data):
        figures = []
        for task in whole_tasks(data_set):
            fitted = Fitted.of(data_set, task, names=True)
            figures.append(figures_of(fitted, arguments.questions))
        rows[data_set.name] = np.mean(figures, axis=0).tolist()
    print_table(rows, "actions for 100 images", "to 98%", "to the end", "right then", "slips shown", "others shown")


if __name__ == "__main__":
    main()
