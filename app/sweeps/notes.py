"""What a reader of a sweep's table must be told: how its runs were made, and where they do not compare."""

import statistics
from collections.abc import Sequence

from ..extract.errors import counted, some
from .criteria import SOURCE_ACCURACY
from .rows import OWN, Row, grouped, line_of, twins

QUOTED = "Quoted rows are from Lu et al. (2024), with ResNet-50 trained end to end. They were not run here."
_ORACLE = (
    "These scores use the target's labels, so a setting picked from them is an oracle choice, not a label-free one."
)
_DIFFERS = "† The paper trains torchvision's V1 ResNet-50 end to end; these runs differ from it in: {}."
_OTHER_HEADS = (
    "The default heads are not the paper's, and hide most of what its losses do. For an ablation that follows the "
    "paper's, add --recipe paper."
)
MEANINGS = {
    OWN: "A task without a new class counts with its known accuracy, and one without a shared class with its unknown "
    "accuracy. Rejection stays on.",
    "h3_score": "H³ is the harmonic mean of the known accuracy, the unknown accuracy and the groups' NMI.",
}
_NOTABLY_REJECTED = 1  # In percent.
_MOST_NAMED = 8


def protocol(runs: Sequence[Row]) -> list[str]:
    modes = dict.fromkeys(map(_mode, runs))
    seeds = len({run["seed"] for run in runs})
    spread = " A figure after ± is the standard deviation over the seeds." if seeds > 1 else ""
    notes = [f"Run on {'; '.join(modes)}. Last step, {counted(seeds, 'seed')}.{spread}"]
    if given := list(dict.fromkeys(f"{name}={value}" for run in runs for name, value in run["set"].items())):
        notes.append(f"Set for every variant that has it: {', '.join(given)}.")
    changes = dict.fromkeys(
        f"{run['variant']} has {name}={ours} (paper: {theirs})"
        for run in runs
        for name, (ours, theirs) in run["against_recipe"].items()
    )
    if changes:
        notes.append(f"These runs depart from the paper's recipe: {some(list(changes), _MOST_NAMED)}.")
    if runs[0]["selection"] == SOURCE_ACCURACY:
        notes.append("A fifth of the source was held out of training.")
    return notes + identical_lines(runs)


def _mode(run: Row) -> str:
    sizes = " and ".join(map(str, dict.fromkeys(run["image_sizes"])))
    pixels = f" at {sizes} pixels" if sizes else ""
    return f"{run['backbone']}{pixels}, {'end to end' if run['end_to_end'] else 'cached'}"


def identical_lines(runs: Sequence[Row]) -> list[str]:
    notes = []
    for *others, last in twins(runs):
        named = some([f"'{line}'" for line in others], _MOST_NAMED)
        notes.append(f"{named} and '{last}' gave identical predictions, so what differs between them did nothing.")
    if len(notes) > _MOST_NAMED:
        notes[_MOST_NAMED:] = [f"So did {counted(len(notes) - _MOST_NAMED, 'more set')} of rows."]
    return notes


def table_notes(runs: Sequence[Row], metric: str | None = None) -> list[str]:
    notes = [MEANINGS[metric]] if metric in MEANINGS else []
    if metric == "closed_set_accuracy":
        notes += hidden_rejections(runs)
    notes += protocol(runs)
    if differs := sorted({what for run in runs if run["published"] for what in run["published"]["differs"]}):
        notes.append(_DIFFERS.format(", ".join(differs)))
    if any(_ablates_other_heads(run) for run in runs):
        notes.append(_OTHER_HEADS)
    several = metric != "unknown_share" and len(set(map(line_of, runs))) > 1
    return [*notes, _ORACLE] if several else notes


def _ablates_other_heads(run: Row) -> bool:
    paper = run["published"]
    return bool(paper) and paper["name"].startswith(("w/", "CC")) and {"mode", "recipe"} <= set(paper["differs"])


def hidden_rejections(runs: Sequence[Row]) -> list[str]:
    """Closed-set accuracy does not show what a variant rejects in the tasks that have no unknowns."""
    closed = [
        run for run in runs if run["scores"].get("unknown_accuracy") is None and "rejected_share" in run["scores"]
    ]
    lines = grouped((run for run in closed if run["scores"].get("known_accuracy") is not None), line_of)
    shares = {line: statistics.fmean(run["scores"]["rejected_share"] for run in mine) for line, mine in lines.items()}
    worst_first = sorted(shares.items(), key=lambda item: -item[1])
    notable = [f"{line} rejects {share:.0f}%" for line, share in worst_first if share >= _NOTABLY_REJECTED]
    named = f" With it on, {some(notable, _MOST_NAMED)} of the images, though none is unknown." if notable else ""
    return [f"Closed-set accuracy switches rejection off.{named}"]
