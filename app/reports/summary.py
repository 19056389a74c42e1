"""What a run found, in plain words, for the terminal and the report."""

import math
from collections.abc import Mapping

from ..extract.errors import counted, some
from ..heads.model.audit import INTERVAL, RISK, rows_needed
from ..heads.model.completing import WIDEST_RANGE
from ..runs import integrity
from ..runs.groups import group_line, is_described
from ..runs.record import CheckedRecord, RunRecord
from ..runs.score_names import SCORE_NAMES
from ..runs.stored import StoredRun
from ..system.notes import as_flags
from ..system.run_files import PREDICTIONS, REPORT
from .changes import change_lines

NO_CLASS_MATCHES = "No target class has a source class's name. If its folders are not classes, add --unlabelled."
_MOST_GROUPS_SHOWN = 20  # So that the summary about fits a terminal. The report has more.


def run_summary(run: StoredRun) -> str:
    """What a command prints of a finished run."""
    record = run.record
    metrics = run.metrics()
    groups = [group_line(note) for note in record.groups if is_described(note)]
    lines = [
        method_line(record),
        *_count_lines(record),
        *_indented(groups[:_MOST_GROUPS_SHOWN]),
        *_detail_lines(record),
    ]
    if record.changes:
        lines.append(f"Since {record.changes.parent}:")
        lines += _indented(change_lines(record.changes))

    lines += map(as_flags, [*record.source.account, *record.target.account])
    lines += [f"Warning: {warning}" for warning in record.warnings]
    if damage := run.damage():
        lines.append(
            f"Warning: this run is damaged: {integrity.damage_in_words(damage)}. Restore that, or adapt again."
        )

    if metrics is not None:
        lines += _score_lines(metrics)
    if record.oracle_curve:
        best = max(record.oracle_curve, key=lambda point: point["score"])
        lines.append(
            f"Oracle: by the target's labels, training was best at step {best['step']}, with {best['score']:.1f}. "
            "The run is the last step."
        )

    lines.append(f"Predictions: {run.path / PREDICTIONS}")
    if (run.path / REPORT).exists():
        lines.append(f"Report: {run.path / REPORT}")
    return "\n".join(lines)


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def method_line(record: RunRecord) -> str:
    features = record.features
    if record.end_to_end:
        mode = "end to end from"
    elif features and not features.refined:
        mode = "on frozen"
    else:
        mode = "on"
    backbone = features.title if features else "imported features"
    recipe = " (paper recipe)" if record.recipe == "paper" else ""
    split = f", split {record.split}" if record.split else ""
    search = ", ".join(record.search) or "none"
    return (
        f"{record.method}{recipe} {mode} {backbone}{split}, seed {record.settings['seed']}. "
        f"Device: {record.device}. Search: {search}."
    )


def findings(record: RunRecord) -> list[str]:
    """What the run found, a sentence or two to a line."""
    return [*_count_lines(record), *_detail_lines(record)]


def _count_lines(record: RunRecord) -> list[str]:
    total = record.target.images
    unknown = record.unknown_images
    new = record.checked.in_new_classes if record.checked else 0
    to_new_classes = f", {new} to the new {some(record.new_classes, 10)}," if new else ""
    return [
        f"The source's classes: {some(record.classes, 40)}.",
        f"Of {total} target images, {total - unknown - new} belong to the source's {len(record.classes)} classes"
        f"{to_new_classes} and {unknown} are unknown{_in_groups(record)}.",
    ]


def _in_groups(record: RunRecord) -> str:
    """The end of a sentence about the unknown images."""
    groups = counted(len(record.groups), "group")
    grouped = sum(note["images"] for note in record.groups)
    strays = record.unknown_images - grouped
    if grouped and strays:
        return f": {grouped} in {groups}, and {strays} in no group"
    if grouped:
        return f", in {groups}"
    return ", and form no group" if strays else ""


def _detail_lines(record: RunRecord) -> list[str]:
    absent = some(record.absent_classes, 25) or "none"
    lines = [_unknown_share_line(record), f"Source classes that seem absent from the target: {absent}."]
    if record.checked:
        lines += _answer_lines(record.checked, record.target.images)
    if record.backbone_choice:
        lines.append(record.backbone_choice)
    if skipped := len(record.source.skipped) + len(record.target.skipped):
        lines.append(f"{counted(skipped, 'file')} could not be used.")
    return lines


def _unknown_share_line(record: RunRecord) -> str:
    estimate = f"The estimated share of unknowns is {record.unknown_share:.0%}"
    if record.unknown_range is not None:
        low, high = record.unknown_range
        if high - low <= WIDEST_RANGE:
            return f"{estimate}, and the true share is likely to be {percent_range(low, high)}."
    return f"{estimate}. The true share may be far from that, and it takes an audit to narrow it down."


def percent_range(low: float, high: float) -> str:
    """A range of shares in whole percent, rounded outwards."""
    return f"{math.floor(100 * low)}% to {math.ceil(100 * high)}%"


def _answer_lines(checked: CheckedRecord, target_images: int) -> list[str]:
    """What became of a person's answers, and what their audit shows."""
    earlier = f", and for {checked.remembered} of earlier targets" if checked.remembered else ""
    lines = [f"Checked labels were used for {counted(checked.images, 'image')}, which no score counts{earlier}."]
    if checked.corrected:
        lines.append(f"Later answers corrected {counted(checked.corrected, 'earlier one')}.")
    if checked.yielded:
        lines.append(
            f"{counted(checked.yielded, 'answer')} of unknown gave way to a class that came later. `unida label` and "
            "`unida review` ask again about those that are in this target."
        )
    if checked.interval:
        lines.append(
            f"By an audit of {counted(checked.audited, 'random image')}, each predicted without its own label, "
            f"{checked.right / checked.audited:.0%} of the other predictions are right "
            f"({INTERVAL:.0%} interval: {percent_range(*checked.interval)})."
        )
    if checked.left_audit:
        lines.append(
            f"{counted(checked.left_audit, 'answer')} left the audit, along with the images like them that have been "
            "labelled since. They still count as labels."
        )
    if promise := _precision_line(checked, unchecked=target_images - checked.images):
        lines.append(promise)
    return lines


def _precision_line(checked: CheckedRecord, unchecked: int) -> str | None:
    """How many predictions are sure, if a precision was asked for."""
    precision = checked.precision
    if not precision:
        return None
    if not checked.covers:
        return (
            f"No prediction is sure, because the audit was of an earlier target. {checked.sure} of the other "
            f"{unchecked} are as certain as its sure ones and are marked unaudited, which promises nothing."
        )
    if checked.sure:
        return (
            f"{checked.sure} of the other {unchecked} predictions are sure: with {1 - RISK:.0%} confidence, at least "
            f"{100 * precision:g}% of those are right."
        )
    if unchecked:
        return (
            f"No prediction is sure: the audit is too small, or has too many errors, to show {100 * precision:g}%. "
            f"With three errors that takes {rows_needed(precision, 3)} random images. Check more, or lower "
            "--min-precision."
        )
    return None


def _score_lines(metrics: Mapping[str, float | None]) -> list[str]:
    lines = ["Against the target's labels, in percent:"]
    lines += _indented([f"{name:<32}{value:5.1f}" for name, value in named_scores(metrics)])
    if metrics["known_accuracy"] is None:
        lines.append(NO_CLASS_MATCHES)
    return lines


def named_scores(metrics: Mapping[str, float | None] | None) -> list[tuple[str, float]]:
    """The name and value of each score that the run has, in the order in which they are shown."""
    if not metrics:
        return []
    values = {name: metrics.get(key) for key, name in SCORE_NAMES.items()}
    return [(name, value) for name, value in values.items() if value is not None]
