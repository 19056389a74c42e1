"""The blind score of each method on one-view stores, and the default head's other figures."""

import itertools
import statistics
import time
from dataclasses import replace

import numpy as np
from evaluation.data_sets import DOMAINS, DataSet, mean_of, parser, print_row

from unida.fitting.scores import evaluate
from unida.tasks.pair import DomainPair

BLIND = {"opda": "h_score", "oda": "h_score", "pda": "known_accuracy", "cda": "known_accuracy"}


def runs_of(images: DataSet, method: str) -> dict[str, list[dict]]:
    return {scenario: [images.scores(pair, method, {}) for pair in images.pairs(scenario)] for scenario in BLIND}


def blind_score(images: DataSet) -> float:
    return statistics.fmean(mean_of(runs, BLIND[scenario]) for scenario, runs in runs_of(images, "auto").items())


def method_row(images: DataSet, method: str) -> None:
    started = time.perf_counter()
    runs = runs_of(images, method)
    seconds = (time.perf_counter() - started) / sum(map(len, runs.values()))
    figures = [mean_of(runs[scenario], metric) for scenario, metric in BLIND.items()]
    print_row(method, *figures, statistics.fmean(figures), mean_of(runs["opda"], "group_nmi"), f"{seconds:.2f}")


def held_out_scores(images: DataSet, pair: DomainPair) -> list[dict]:
    """Adapt on every second target image and score the predictions for the others, both ways round."""

    def half(first: int) -> DomainPair:
        return replace(pair, target=pair.target.only(np.arange(first, len(pair.target), 2)))

    return [
        evaluate(other, images.fit(own)[0].predict(images.field_task(other).target.array()))
        for own, other in itertools.permutations([half(0), half(1)])
    ]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", choices=DOMAINS, default=list(DOMAINS))
    options.add_argument("--methods", nargs="+", default=["auto", "mlnet", "ovanet", "source-only"])
    arguments = options.parse_args()
    for name in arguments.sets:
        images = DataSet(arguments, name)
        print(f"\n{images.title}")
        print_row("", "OPDA H", "ODA H", "PDA known", "CDA known", "blind", "OPDA NMI", "s a task")
        for method in arguments.methods:
            method_row(images, method)
        halves = [scores for pair in images.pairs("opda") for scores in held_out_scores(images, pair)]
        print_row("auto, on a held-out half", mean_of(halves, "h_score"))


if __name__ == "__main__":
    main()
