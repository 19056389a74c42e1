"""The names of splits, domains and paths, as a table shows them."""

import os
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

from .rows import RunRow

SOURCES_JOINED_BY = " + "
SCENARIOS = ("cda", "oda", "opda", "pda")  # In the order of the MLNet paper's Table 3.
_BENCHMARKS = {
    "office31": "Office-31",
    "officehome": "Office-Home",
    "visda": "VisDA-2017",
    "domainnet": "DomainNet",
    "d2awa": "D2AwA",
    "i2awa": "I2AwA",
}


def benchmark_of(split: str) -> str:
    """Such as `office31` for `office31-opda`. A split without a scenario is a benchmark of its own."""
    return split.rpartition("-")[0] if scenario_of(split) else split


def scenario_of(split: str) -> str:
    """Such as `opda` for `office31-opda`. It is empty if the split's name does not end in a scenario."""
    benchmark, _, scenario = split.rpartition("-")
    return scenario if benchmark and scenario in SCENARIOS else ""


def printed_name(split: str) -> str:
    """The split as a paper writes it, such as `Office-31 (OPDA)`."""
    benchmark = benchmark_of(split)
    scenario = scenario_of(split)
    name = _BENCHMARKS.get(benchmark.removesuffix("-recovery"), benchmark) or "all classes"
    return f"{name} ({scenario.upper()})" if scenario else name


def domain_name(domain: str) -> str:
    """Such as `amazon` for `office31/amazon/images`, `amazon.zarr` or `source_amazon.txt`."""
    parts = PurePath(domain).with_suffix("").parts if domain.strip("./") else ()
    telling_parts = [part for part in parts if part.lower() != "images"]
    name = telling_parts[-1] if telling_parts else domain
    return name.removeprefix("source_").removeprefix("target_")


def absolute_paths(runs: Sequence[RunRow]) -> set[str]:
    """Those of the runs' domains and backbones that were given as absolute paths."""
    names = set()
    for run in runs:
        backbones = run["backbone"].removeprefix("refined ").split("+")
        names.update([*run["sources"], run["target"], *backbones])
    return {name for name in names if os.path.isabs(name)}


def without_folders(runs: Sequence[RunRow]) -> list[RunRow]:
    """Tables get passed around, so an absolute path keeps only as much of its end as tells it from the others."""
    endings = _shortest_endings(absolute_paths(runs))
    longest_first = sorted(endings, key=len, reverse=True)  # One path may be the start of another.

    def shortened(value: Any) -> Any:
        if isinstance(value, str):
            for path in longest_first:
                value = value.replace(path, endings[path])
        return value

    return [
        {
            **run,
            "point": {name: shortened(value) for name, value in run["point"].items()},
            "source": shortened(run["source"]),
            "sources": [shortened(source) for source in run["sources"]],
            "target": shortened(run["target"]),
            "backbone": shortened(run["backbone"]),
        }
        for run in runs
    ]


def _shortest_endings(paths: Iterable[str]) -> dict[str, str]:
    """For each path, the fewest of its last parts in which no other path ends."""
    parts_of = {path: PurePath(path).parts for path in paths}
    endings = {}
    for path, parts in parts_of.items():
        others = [other for other in parts_of.values() if other != parts]
        length = 1
        while any(other[-length:] == parts[-length:] for other in others):
            length += 1
        endings[path] = "/".join(parts[-length:])
    return endings
