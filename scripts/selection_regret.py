"""How far the setting that each label-free criterion chooses falls below the oracle's, in H under OPDA."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from evaluation.data_sets import DataSet, every_field, parser, print_row, print_table

import unida
from unida.heads.core.features import Task
from unida.heads.core.training import Monitor
from unida.sweeps import criteria

CRITERIA = (criteria.SND, criteria.SOURCE_ACCURACY, criteria.AGREEMENT)
TITLES = ("SND", "source", "agreement", "default", "random")
# The setting that each method's paper varies. The default is in the middle.
GRIDS = {
    "mlnet": ("cmm_weight", [0.01, 0.03, 0.1, 0.3, 1.0]),
    "ovanet": ("entropy_weight", [0.01, 0.03, 0.1, 0.3, 1.0]),
    "dance": ("target_weight", [0.02, 0.06, 0.2, 0.6, 2.0]),
    "uniot": ("target_weight", [0.05, 0.15, 0.5, 1.5, 5.0]),
}
RATES = [0.003, 0.01, 0.03]


def swept(data_set: DataSet, method: str, out: Path) -> list[dict[str, Any]]:
    """The rows of one method's grid. All criteria judge the same runs, which hold out a fifth of the source."""
    name, values = GRIDS[method]
    options = {key: getattr(data_set.options, key) for key in ("backbone", "precision", "preprocessing", "refine")}
    plan = options | {
        "domains": [domain.origin.path for domain in data_set.domains],
        "splits": [f"{data_set.name}-opda"] if data_set.has_preset else None,
        "views": 1,
        "selection": criteria.SOURCE_ACCURACY,
        "variants": {method: {"method": method}},
        "grid": {name: values, "learning_rate": RATES},
    }

    def left_out_reference(task: Task) -> np.ndarray:
        head = data_set.head()
        scores = head.fit(task, Monitor())
        return scores.prediction(head.threshold).cpu().numpy()

    # The shipped auto was fitted on these fields, which would flatter the agreement with it.
    with mock.patch.object(criteria, "reference_predictions", left_out_reference):
        sweep = unida.sweep(plan, out, report=False)
    if sweep.failures:
        raise SystemExit(f"A setting has no score, so the regrets would be wrong. {sweep.failures[0]}")
    return [row for row in sweep.results if row["h_score"] is not None]  # A task without unknown classes has none.


def regrets(rows: Sequence[Mapping[str, Any]], method: str) -> list[float]:
    """How far each criterion's choice, the default and a random choice fall below the best setting.

    As in a sweep, one setting serves all tasks.
    """
    name, values = GRIDS[method]
    by_setting = defaultdict(list)
    for row in rows:
        by_setting[row[name], row["learning_rate"]].append(row)

    def means(column: str) -> dict[tuple[float, float], float]:
        return {setting: statistics.fmean(row[column] for row in runs) for setting, runs in by_setting.items()}

    h_scores = means("h_score")
    reached = []
    for criterion in CRITERIA:
        by_the_criterion = means(criterion)
        chosen = max(by_the_criterion, key=by_the_criterion.get)
        reached.append(h_scores[chosen])
    default = statistics.median(values), statistics.median(RATES)
    reached.append(h_scores[default])
    reached.append(statistics.fmean(h_scores.values()))

    oracle = max(h_scores.values())
    return [oracle - h_score for h_score in reached]


def regrets_by_method(data_set: DataSet, methods: Sequence[str], out: Path) -> list[list[float]]:
    return [regrets(swept(data_set, method, out / data_set.name / method), method) for method in methods]


def left_out_regret(by_field: np.ndarray) -> float:
    """Each field is judged by the criterion that is best on the others. `by_field` is (fields, criteria)."""
    on_the_others = by_field.sum(0) - by_field
    chosen = on_the_others.argmin(1)
    return float(by_field[np.arange(len(by_field)), chosen].mean())


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--out", type=Path, required=True, help="a folder for the sweeps, which go on if stopped")
    options.add_argument("--methods", nargs="+", choices=GRIDS, default=list(GRIDS))
    arguments = options.parse_args()
    fields = every_field(arguments)
    methods = arguments.methods
    table = np.array([regrets_by_method(data_set, methods, arguments.out) for data_set in fields])
    by_field = table.mean(1)
    by_method = table.mean(0)
    print_table({data_set.name: row for data_set, row in zip(fields, by_field, strict=True)}, "field", *TITLES)
    print_table(dict(zip(methods, by_method, strict=True)), "method", *TITLES)
    print()
    print_row("chosen on the other fields", left_out_regret(by_field[:, : len(CRITERIA)]))


if __name__ == "__main__":
    main()
