"""How often an audit's precision and range are false, for simulated users who also label on and audit again.

Without data, the cases are made up to be hard. With it, the real learner is audited on every pair of domains.
"""

import argparse
import itertools
from collections.abc import Sequence

import numpy as np
from evaluation.answering import Fitted, whole_tasks
from evaluation.auditing import USERS, Auditor
from evaluation.data_sets import every_field, parser, print_row
from evaluation.promises import CASES, NOT_BLIND, Outcome, simulate

_LEAST_IMAGES = 200  # In a smaller target, hardly anything can be sure.


def print_outcome(name: str, outcome: Sequence[float]) -> None:
    cells = ["" if np.isnan(share) else 100 * share for share in outcome]
    print_row(name, *cells, width=17)


def print_made_up_cases(draws: int) -> None:
    cases = CASES | {"grids that are not blind": NOT_BLIND}
    for name, case in cases.items():
        print_outcome(name, simulate(case, draws))


def print_real_users(arguments: argparse.Namespace, draws: int) -> None:
    tasks = []
    for data_set in every_field(arguments):
        large_enough = [task for task in whole_tasks(data_set) if len(task.truth()) >= _LEAST_IMAGES]
        tasks += [Fitted.of(data_set, task, names=True) for task in large_enough]

    seeds = range(arguments.first_seed, arguments.first_seed + draws)
    for name in arguments.users:
        act = USERS[name]
        outcomes = [act(Auditor(fitted, seed)) for fitted, seed in itertools.product(tasks, seeds)]
        print_outcome(name, np.mean(outcomes, axis=0))
    print(f"Each row has {len(seeds)} users on each of {len(tasks)} tasks.")


def main() -> None:
    options = parser(__doc__, optional=True)
    options.add_argument("--draws", type=int, help="of each case, or on each task. Default: 1000, or 5")
    options.add_argument("--first-seed", type=int, default=0, help="with data")
    options.add_argument("--users", nargs="+", choices=USERS, default=list(USERS), help="with data")
    arguments = options.parse_args()
    print_row("in percent", *(name.replace("_", " ") for name in Outcome._fields), width=17)
    if arguments.data:
        print_real_users(arguments, arguments.draws or 5)
    else:
        print_made_up_cases(arguments.draws or 1000)


if __name__ == "__main__":
    main()
