"""How many actions it takes to label a whole target to 98% right on the page of `unida label`, on any folder of pairs.

The user answers some questions, and then confirms grids. An answer is one action, and so are taking an image out of a
grid and confirming the rest. Each image that is taken out is then asked about. Labelling by hand is 1 for each image.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import torch
from evaluation.answering import Fitted, Given, whole_tasks
from evaluation.data_sets import pairs_in, parser, print_table

from unida.heads.model.asking import Beliefs, Target

GOAL = 0.98


def believing(task: Fitted, target: Target, given: Given) -> tuple[Beliefs, np.ndarray]:
    """What the page believes after these answers, and the label that each image then has."""
    checked, outcomes = task.checked(given)
    beliefs = target.learn(checked.labels, checked.classes)
    every = torch.arange(len(task.truth), device=outcomes.device)
    labels = outcomes[beliefs.about(every).prediction].cpu().numpy()
    labels[list(given)] = list(given.values())
    return beliefs, labels


def sitting(task: Fitted, questions: int) -> Iterator[tuple[int, float]]:
    """After each step: the actions so far, and the share of the target that is right."""
    nothing = torch.zeros_like(task.scores.closest, dtype=torch.bool)
    target = task.target()
    given: Given = {}
    actions = 0
    taken_out = list[int]()
    while True:
        beliefs, labels = believing(task, target, given)
        yield actions, float((labels == task.truth).mean())
        if taken_out:
            rows = [taken_out.pop(0)]
        elif len(given) < questions:
            rows = offer.rows if (offer := beliefs.question(nothing)) else []
        else:
            shown = next((grid.rows for grid in beliefs.grids(nothing)), [])
            commonest = Counter(task.truth[shown].tolist()).most_common(1)
            rows = [row for row in shown if task.truth[row] == commonest[0][0]]
            taken_out = [row for row in shown if row not in rows]
            actions += len(taken_out)
        if not rows:
            return
        given |= task.rightly(rows)
        actions += 1


def slips_shown(task: Fitted, seed: int) -> list[float]:
    """With one answer in ten wrong: the percent of the wrong ones, and of the right ones, that look like slips."""
    given = task.review(40, 10, np.random.default_rng(seed))
    shown = np.isin(list(given), list(believing(task, task.target(), given)[0].slips))
    wrong = task.truth[list(given)] != list(given.values())
    return [100 * shown[wrong].mean(), 100 * shown[~wrong].mean()]


def main() -> None:
    options = parser(__doc__, "a folder of pairs")
    options.add_argument("--questions", type=int, default=40, help="before the first grid")
    arguments = options.parse_args()
    rows = {}
    for images in pairs_in(arguments, arguments.data):
        figures = []
        for task in (Fitted.of(images, task, names=True) for task in whole_tasks(images)):
            steps = list(sitting(task, arguments.questions))
            size = len(task.truth)
            to_the_goal = next((actions for actions, right in steps if right >= GOAL), np.nan)
            slips = np.mean([slips_shown(task, seed) for seed in range(3)], axis=0)
            figures.append([100 * to_the_goal / size, 100 * steps[-1][0] / size, 100 * steps[-1][1], *slips])
        rows[images.name] = np.mean(figures, axis=0).tolist()
    print_table(rows, "actions for 100 images", "to 98%", "to the end", "right then", "slips shown", "others shown")


if __name__ == "__main__":
    main()
