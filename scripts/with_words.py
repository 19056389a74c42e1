"""What text adds to the default head and to recovery, what wrong names cost, and how well the groups are named."""

import itertools
import statistics
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from evaluation.data_sets import DOMAINS, SCENARIOS, DataSet, mean_of, parser, print_row
from evaluation.field_tasks import FieldTask
from recovery_table import with_nine_seen_classes

from unida.backbones.text_cache import TextCache
from unida.extract.backbones.backbones import TEXT_BACKBONE
from unida.extract.files.tables import name_key
from unida.heads.core.metrics import UNKNOWN, overall_score
from unida.heads.core.words import Words
from unida.heads.model.naming import name_groups
from unida.tasks.attribute_tables import read_attributes
from unida.tasks.conditions import CONDITIONS
from unida.tasks.pair import DomainPair
from unida.tasks.splits import find_split
from unida.tasks.wording import embed_words

ACCEPTED = tomllib.loads(Path(__file__).with_name("accepted_names.toml").read_text())
Renaming = Callable[[Words], Words | None]


class Naming(NamedTuple):
    """Counts of a target's truly unknown images."""

    right: int  # The first name of their group is an accepted one.
    named: int  # Their group has a name.
    total: int


def mean_score(data_set: DataSet, tasks: Sequence[FieldTask], renamed: Renaming) -> float:
    scores = []
    for task in tasks:
        words = renamed(task.words) if task.words else None
        predictions = data_set.predictions(replace(task, words=words))
        scores.append(overall_score(task.truth(), predictions.prediction.cpu().numpy()))
    return statistics.fmean(scores)


def print_decisions(data_set: DataSet, draws: int) -> None:
    text = TextCache(data_set.domains[0].origin.provenance, data_set.options.torch_device)
    by_scenario = {scenario: data_set.field_tasks(scenario) for scenario in SCENARIOS}

    def numbered(words: Words) -> Words:
        numbers = [str(number) for number in range(len(words.classes))]
        return replace(words, classes=embed_words(text, numbers, None).words.classes)

    def shuffled(words: Words) -> Words:
        order = torch.randperm(len(words.classes), generator=torch.Generator().manual_seed(0))
        return replace(words, classes=words.classes[order])

    def blind_score(renamed: Renaming) -> float:
        return statistics.fmean(mean_score(data_set, tasks, renamed) for tasks in by_scenario.values())

    def field_score(renamed: Renaming) -> float:
        scores = []
        for condition in CONDITIONS:
            tasks = [task.under(condition, draw) for task, draw in itertools.product(by_scenario["opda"], range(draws))]
            scores.append(mean_score(data_set, tasks, renamed))
        return statistics.fmean(scores)

    print_row("", "blind", "field")
    for name, renamed in (("without text", lambda words: None), ("with text", lambda words: words)):
        print_row(name, blind_score(renamed), field_score(renamed))
    for name, renamed in (("numbers", numbered), ("shuffled", shuffled)):
        print_row(name, blind_score(renamed), "-")


def naming_of(data_set: DataSet, pair: DomainPair) -> Naming:
    task = pair.cached_task(1, data_set.options.torch_device)
    group = data_set.predictions(pair).group
    first_names = {
        number: pair.wording.vocabulary[named.places[0]]
        for number, named in name_groups(task.words, task.target, group).items()
    }

    unknown_rows = np.flatnonzero(pair.truth == UNKNOWN)
    right = 0
    named = 0
    for row in unknown_rows:
        name = first_names.get(int(group[row]))
        if name:
            label = pair.target.labels[row]
            accepted = [label, *ACCEPTED[data_set.name].get(label, [])]
            named += 1
            right += name_key(name) in map(name_key, accepted)
    return Naming(right, named, len(unknown_rows))


def print_names(data_set: DataSet) -> None:
    right, named, total = np.sum([naming_of(data_set, pair) for pair in data_set.pairs("opda")], axis=0)
    print_row("first names, model-labelled", "right", "named")
    print_row("of the unknown images", 100 * right / total, 100 * named / total)


def print_recovery(data_set: DataSet, data: Path) -> None:
    split = find_split("animals-recovery")
    table = read_attributes(data / "animals/attributes.csv")
    with_13_seen = data_set.pairs_of(split, table)
    with_9_seen = []
    for other in with_nine_seen_classes(split, draws=6):
        with_9_seen += data_set.pairs_of(other, table)

    def recovery_h(pairs: Sequence[DomainPair], text: bool) -> float:
        runs = [data_set.scores(pair, "recovery", {"text": text}) for pair in pairs]
        return mean_of(runs, "recovery_h")

    print_row("recovery H", "13 seen", "9 seen")
    for name, text in (("without text", False), ("with text", True)):
        print_row(name, recovery_h(with_13_seen, text), recovery_h(with_9_seen, text))


def main() -> None:
    options = parser(__doc__)
    options.set_defaults(backbone=TEXT_BACKBONE)
    options.add_argument("--sets", nargs="+", default=list(DOMAINS), help="or the names of pairs under fields/")
    options.add_argument("--parts", nargs="+", default=["decisions", "names", "recovery"])
    options.add_argument("--draws", type=int, default=3)
    arguments = options.parse_args()
    for name in arguments.sets:
        folder = None if name in DOMAINS else arguments.data / "fields" / name
        data_set = DataSet(arguments, name, folder=folder)
        print(f"\n{data_set.title}")
        if "decisions" in arguments.parts:
            print_decisions(data_set, arguments.draws)
        if "names" in arguments.parts and name in ACCEPTED:
            print_names(data_set)
        if "recovery" in arguments.parts and name == "animals":
            print_recovery(data_set, arguments.data)


if __name__ == "__main__":
    main()
