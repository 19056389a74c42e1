"""How often an audit's precision and range are false, for simulated users who also label on and audit again.

Without data, the cases are made up to be hard. With it, the real learner is audited on every pair of domains.
"""

from collections.abc import Sequence

import numpy as np
from evaluation.answering import Fitted, whole_tasks
from evaluation.auditing import USERS, Auditor
from evaluation.data_sets import every_field, parser, print_row
from evaluation.promises import CASES, NOT_BLIND, Outcome, simulate

_LEAST_IMAGES = 200  # In a smaller target, hardly anything can be sure.


def print_outcome(name: str, outcome: Sequence[float]) -> None:
    print_row(name, *("" if np.isnan(share) else 100 * share for share in outcome), width=17)


def main() -> None:
    options = parser(__doc__, optional=True)
    options.add_argument("--draws", type=int, help="of each case, or on each task. Default: 1000, or 5")
    options.add_argument("--first-seed", type=int, default=0, help="with data")
    options.add_argument("--users", nargs="+", choices=USERS, default=list(USERS), help="with data")
    arguments = options.parse_args()
    print_row("in percent", *(name.replace("_", " ") for name in Outcome._fields), width=17)
    if not arguments.data:
        for name, case in (CASES | {"grids that are not blind": NOT_BLIND}).items():
            print_outcome(name, simulate(case, arguments.draws or 1000))
        return
    every_task = ((images, task) for images in every_field(arguments) for task in whole_tasks(images))
    tasks = [Fitted.of(images, task, names=True) for images, task in every_task if len(task.truth()) >= _LEAST_IMAGES]
    seeds = range(arguments.first_seed, arguments.first_seed + (arguments.draws or 5))
    for name in arguments.users:
        print_outcome(name, np.mean([USERS[name](Auditor(task, seed)) for task in tasks for seed in seeds], axis=0))
    print(f"Each row has {len(seeds)} users on each of {len(tasks)} tasks.")


if __name__ == "__main__":
    main()
