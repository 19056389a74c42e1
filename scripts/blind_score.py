"""The blind score of each method on one-view stores, and the default head's other figures."""

import itertools
import statistics
import time
from dataclasses import replace

import numpy as np
from evaluation.data_sets import DOMAINS, DataSet, mean_of, parser, print_row

from unida.fitting.scores import evaluate
from unida.tasks.pair import DomainPair

# The blind score is the mean of these. Rejection is on in all four, as it must be when the scenario is not known.
BLIND = {"opda": "h_score", "oda": "h_score", "pda": "known_accuracy", "cda": "known_accuracy"}


def runs_of(data_set: DataSet, method: str) -> dict[str, list[dict]]:
    """The scores of each scenario's runs."""
    return {scenario: [data_set.scores(pair, method, {}) for pair in data_set.pairs(scenario)] for scenario in BLIND}


def scenario_means(runs: dict[str, list[dict]]) -> list[float]:
    return [mean_of(runs[scenario], metric) for scenario, metric in BLIND.items()]


def blind_score(data_set: DataSet) -> float:
    runs = runs_of(data_set, "auto")
    return statistics.fmean(scenario_means(runs))


def print_method(data_set: DataSet, method: str) -> None:
    started = time.perf_counter()
    runs = runs_of(data_set, method)
    seconds = (time.perf_counter() - started) / sum(map(len, runs.values()))
    means = scenario_means(runs)
    print_row(method, *means, statistics.fmean(means), mean_of(runs["opda"], "group_nmi"), f"{seconds:.2f}")


def held_out_scores(data_set: DataSet, pair: DomainPair) -> list[dict]:
    """Adapt on every second target image and score the predictions for the others, both ways round."""

    def half(first: int) -> DomainPair:
        return replace(pair, target=pair.target.only(np.arange(first, len(pair.target), 2)))

    scores = []
    for adapted_on, held_out in itertools.permutations([half(0), half(1)]):
        model, _ = data_set.fit(adapted_on)
        features = data_set.field_task(held_out).target.array()
        scores.append(evaluate(held_out, model.predict(features)))
    return scores


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", choices=DOMAINS, default=list(DOMAINS))
    options.add_argument("--methods", nargs="+", default=["auto", "mlnet", "ovanet", "source-only"])
    arguments = options.parse_args()
    for name in arguments.sets:
        data_set = DataSet(arguments, name)
        print(f"\n{data_set.title}")
        print_row("", "OPDA H", "ODA H", "PDA known", "CDA known", "blind", "OPDA NMI", "s a task")
        for method in arguments.methods:
            print_method(data_set, method)
        halves = []
        for pair in data_set.pairs("opda"):
            halves += held_out_scores(data_set, pair)
        print_row("auto, on a held-out half", mean_of(halves, "h_score"))


if __name__ == "__main__":
    main()
