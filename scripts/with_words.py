"""What text adds to the default head and to recovery, what wrong names cost, and how well the groups are named."""

import random
import statistics
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from evaluation.data_sets import DOMAINS, DataSet, mean_of, parser, print_row
from evaluation.field_tasks import FieldTask

from unida.backbones.text_cache import TextCache
from unida.extract.backbones.backbones import TEXT_BACKBONE
from unida.extract.files.tables import name_key
from unida.heads.core.metrics import UNKNOWN, overall_score
from unida.heads.core.words import Words
from unida.heads.model.naming import name_groups
from unida.tasks.attribute_tables import read_attributes
from unida.tasks.conditions import CONDITIONS
from unida.tasks.pair import DomainPair
from unida.tasks.splits import Split, find_split
from unida.tasks.wording import embedded

ACCEPTED = tomllib.loads(Path(__file__).with_name("accepted_names.toml").read_text())
Renaming = Callable[[Words], Words | None]


def mean_score(images: DataSet, tasks: Sequence[FieldTask], renamed: Renaming) -> float:
    tasks = [replace(task, words=task.words and renamed(task.words)) for task in tasks]
    return statistics.fmean(overall_score(t.truth(), images.fit(t)[1].prediction.cpu().numpy()) for t in tasks)


def print_decisions(images: DataSet, draws: int) -> None:
    text = TextCache(images.domains[0].origin.provenance, images.options.torch_device)
    by_scenario = [[images.field_task(pair) for pair in images.pairs(s)] for s in ("opda", "oda", "pda", "cda")]

    def numbered(words: Words) -> Words:
        return replace(words, classes=embedded(text, list(map(str, range(len(words.classes)))), None).words.classes)

    def shuffled(words: Words) -> Words:
        order = torch.randperm(len(words.classes), generator=torch.Generator().manual_seed(0))
        return replace(words, classes=words.classes[order])

    print_row("", "blind", "field")
    ways = {
        "without text": lambda words: None,
        "with text": lambda words: words,
        "numbers": numbered,
        "shuffled": shuffled,
    }
    for name, renamed in ways.items():
        blind = statistics.fmean(mean_score(images, tasks, renamed) for tasks in by_scenario)
        drawn = (
            [task.under(condition, d) for task in by_scenario[0] for d in range(draws)] for condition in CONDITIONS
        )
        print_row(
            name,
            blind,
            statistics.fmean(mean_score(images, tasks, renamed) for tasks in drawn) if "text" in name else "-",
        )


def rightly_named(images: DataSet, pair: DomainPair) -> tuple[int, int, int]:
    """Of the truly unknown images: those whose group's first name is accepted, those that get a name, and all."""
    accepted = ACCEPTED[images.name]
    task = pair.cached_task(1, images.options.torch_device)
    group = images.fit(pair)[1].group
    first = {
        number: pair.wording.vocabulary[named.places[0]]
        for number, named in name_groups(task.words, task.target, group).items()
    }
    given = [(first.get(int(group[row])), pair.target.labels[row]) for row in np.flatnonzero(pair.truth == UNKNOWN)]
    right = [name_key(name) in map(name_key, [label, *accepted.get(label, [])]) for name, label in given if name]
    return sum(right), len(right), len(given)


def print_names(images: DataSet) -> None:
    right, named, total = np.sum([rightly_named(images, pair) for pair in images.pairs("opda")], axis=0)
    print_row("first names, model-labelled", "right", "named")
    print_row("of the unknown images", 100 * right / total, 100 * named / total)


def print_recovery(images: DataSet, data: Path) -> None:
    split = find_split("animals-recovery")
    table = read_attributes(data / "animals/attributes.csv")
    others = [Split(None, tuple(random.Random(draw).sample(split.source, 9)), None) for draw in range(6)]
    pairs = [[pair for one in splits for pair in images.pairs_of(one, table)] for splits in ([split], others)]
    print_row("recovery H", "13 seen", "9 seen")
    for name, text in (("without text", False), ("with text", True)):
        runs = ([images.scores(pair, "recovery", {"text": text}) for pair in part] for part in pairs)
        print_row(name, *(mean_of(part, "recovery_h") for part in runs))


def main() -> None:
    options = parser(__doc__)
    options.set_defaults(backbone=TEXT_BACKBONE)
    options.add_argument("--sets", nargs="+", default=list(DOMAINS), help="or the names of pairs under fields/")
    options.add_argument("--parts", nargs="+", default=["decisions", "names", "recovery"])
    options.add_argument("--draws", type=int, default=3)
    arguments = options.parse_args()
    for name in arguments.sets:
        images = DataSet(arguments, name, folder=None if name in DOMAINS else arguments.data / "fields" / name)
        print(f"\n{images.title}")
        if "decisions" in arguments.parts:
            print_decisions(images, arguments.draws)
        if "names" in arguments.parts and name in ACCEPTED:
            print_names(images)
        if "recovery" in arguments.parts and name == "animals":
            print_recovery(images, arguments.data)


if __name__ == "__main__":
    main()
