"""What a run found, in plain words, for the terminal and the report."""

import math
from collections.abc import Mapping
from pathlib import Path

from ...extract.errors import counted, some
from ...heads.fitted.audit import INTERVAL, RISK, rows_needed
from ...storage.run_format import PREDICTIONS, REPORT
from ...storage.run_record import CheckedRecord, RunRecord
from ..contents import integrity
from ..contents.group_notes import group_line, is_described

SCORE_NAMES = {
    "h_score": "H-score",
    "known_accuracy": "known accuracy",
    "unknown_accuracy": "unknown accuracy",
    "closed_set_accuracy": "closed-set accuracy",
    "closed_set_image_accuracy": "closed-set accuracy over images",
    "auroc": "AUROC",
    "ucr": "UCR",
    "group_nmi": "NMI of the groups",
    "os_star": "OS*",
    "os_diamond": "OS◇",
    "os": "OS",
    "recovery_s": "recovery S",
    "recovery_u": "recovery U",
    "recovery_h": "recovery H",
    "recovery_h_ungated": "recovery H, ungated",
}
_GROUPS_SHOWN = 20


def method_line(record: RunRecord) -> str:
    made = record.features
    features = made.title if made else "imported features"
    mode = "end to end from" if record.end_to_end else "on frozen" if made and not made.refined else "on"
    recipe = " (paper recipe)" if record.recipe == "paper" else ""
    split = f", split {record.split}" if record.split else ""
    ran = f"Device: {record.device}. Search: {', '.join(record.search) or 'none'}."
    return f"{record.method}{recipe} {mode} {features}{split}, seed {record.settings['seed']}. {ran}"


def findings(record: RunRecord) -> list[str]:
    total, unknown, checked = record.target.images, record.unknown_images, record.checked
    new = checked.in_new_classes if checked else 0
    in_new = f", {new} to the new {some(record.new_classes, 10)}," if new else ""
    absent, skipped = record.absent_classes, len(record.source.skipped) + len(record.target.skipped)
    return [
        f"The source's classes: {some(record.classes, 40)}.",
        f"Of {total} target images, {total - unknown - new} belong to the source's {len(record.classes)} classes"
        f"{in_new} and {unknown} are unknown{_grouped(record)}.",
        _share(record),
        f"Source classes that seem absent from the target: {some(absent, 25) or 'none'}.",
        *(_trust(checked, total) if checked else []),
        *([record.backbone_choice] if record.backbone_choice else []),
        *([f"{counted(skipped, 'file')} could not be used."] if skipped else []),
    ]


def _grouped(record: RunRecord) -> str:
    groups = counted(len(record.groups), "group")
    grouped = sum(note["images"] for note in record.groups)
    if strays := record.unknown_images - grouped:
        return f": {grouped} in {groups}, and {strays} in no group" if grouped else ", and form no group"
    return f", in {groups}" if grouped else ""


def _share(record: RunRecord) -> str:
    estimate = f"The estimated share of unknowns is {record.unknown_share:.0%}"
    if record.unknown_range is None:
        return f"{estimate}, which counts only those that this method can see."
    return f"{estimate}, and the true share is likely to be {_span(*record.unknown_range)}."


def _span(low: float, high: float) -> str:
    return f"{math.floor(100 * low)}% to {math.ceil(100 * high)}%"


def _trust(checked: CheckedRecord, total: int) -> list[str]:
    others, audited, precision = total - checked.images, checked.audited, checked.precision
    lines = [f"Checked labels were used for {counted(checked.images, 'image')}, which no score counts."]
    if checked.interval:
        lines.append(
            f"By an audit of {counted(audited, 'random image')}, each predicted without its own label, "
            f"{checked.right / audited:.0%} of the other predictions are right "
            f"({INTERVAL:.0%} interval: {_span(*checked.interval)})."
        )
    if checked.sure and precision:
        lines.append(
            f"{checked.sure} of the other {others} predictions are sure: with {1 - RISK:.0%} confidence, at least "
            f"{100 * precision:g}% of those are right."
        )
    elif precision and others:
        lines.append(
            f"No prediction is sure: the audit is too small, or has too many errors, to show {100 * precision:g}%. "
            f"With three errors that takes {rows_needed(precision, 3)} random images. Check more, or lower "
            "--min-precision."
        )
    return lines


def named_scores(metrics: Mapping[str, float | None] | None) -> list[tuple[str, float]]:
    return [(name, value) for key, name in SCORE_NAMES.items() if (value := (metrics or {}).get(key)) is not None]


def run_summary(path: Path, record: RunRecord, metrics: Mapping[str, float | None] | None) -> str:
    lines = [method_line(record), *findings(record)]
    lines[3:3] = [f"  {group_line(note)}" for note in record.groups if is_described(note)][:_GROUPS_SHOWN]
    lines += [f"Warning: {warning}" for warning in record.warnings]
    if damage := integrity.damage(path, record):
        lines.append(
            f"Warning: this run is damaged: {integrity.damage_in_words(damage)}. Restore that, or adapt again."
        )
    if metrics is not None:
        lines.append("Against the target's labels, in percent:")
        lines += [f"  {name:<32}{value:5.1f}" for name, value in named_scores(metrics)]
        if metrics["known_accuracy"] is None:
            lines.append("No target class has a source class's name. If its folders are not classes, add --unlabelled.")
    if record.oracle_curve:
        best = max(record.oracle_curve, key=lambda point: point["score"])
        lines.append(
            f"Oracle: by the target's labels, training was best at step {best['step']}, with {best['score']:.1f}. "
            "The run is the last step."
        )
    lines.append(f"Predictions: {path / PREDICTIONS}")
    return "\n".join(lines + ([f"Report: {path / REPORT}"] if (path / REPORT).exists() else []))
