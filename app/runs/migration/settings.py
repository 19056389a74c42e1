"""The settings of stored runs, and of the identities by which stored runs, checkpoints and sweeps are recognised."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from ...backbones.options import ImageOptions
from ...extract.backbones.backbones import TORCHVISION_BACKBONE
from ...extract.stores.provenance import Provenance
from ...heads.auto.settings import AutoSettings
from ...heads.core.head import Head, version_of
from ...heads.core.settings import Settings
from ...heads.mlnet.settings import FamilySettings, MLNetSettings, SourceOnlySettings
from ...methods.experiment import Experiment
from ...system import run_files
from ..record import RunRecord
from .records import read_record

# What a run had in effect before each setting existed, where that is not its default. Add to this, and never change it.
PAST_VALUES: dict[type[Settings], dict[str, Any]] = {
    AutoSettings: {"middle": 0.0, "group_reach": 0.0},
    SourceOnlySettings: {"project_with_target": True},
    FamilySettings: {"many_classes": 0},
    MLNetSettings: {"sample_neighbours": False, "bank_size": 0},
}
# Settings that auto no longer has, with the values that today's auto stands for.
_RETIRED = {"rule": "relative", "alignment_rounds": 2, "humps": True}
_AUTO_VERSIONS = {"first": 1, "evidence": 2, "relative": 3}
_AUTO_SPACE = ("middle", "width", "whitening", "compaction", "group_reach")  # Each version has its own.

_EVERY = "seed reject groups attribute_pull attribute_contrast search search_backend "
_TRAINED = _EVERY + (
    "steps epoch_steps batch_size learning_rate augment backbone_learning_rate relative_steps frozen_stages "
    "frozen_batch_norm weight_decay "
)
_SOURCE_ONLY = _TRAINED + "width compaction input_scale input_offset adapter_width adapter_rate momentum "
_OVANET = _SOURCE_ONLY + "ova_weight entropy_weight "
_FIRST = {
    "auto": _EVERY
    + "width whitening compaction neighbours smoothing penalty alignment_rounds anchoring humps strictness",
    "source-only": _SOURCE_ONLY,
    "ovanet": _OVANET,
    "mlnet": _OVANET
    + "nil_weight cmm_weight cc_weight temperature epsilon neighbours max_neighbours confidence mixup consistency",
    "recovery": _TRAINED
    + "raw_features start rounds prototype_step embedding_hidden embedding_width embedding_rate attribute_hidden "
    "attribute_rate attribute_feedback propagation affinity gate attribute_weight class_weight domain_weight "
    "structure_weight push prototype_momentum",
}
# Stored identities hash these settings whatever their values, so the lists are closed. Any other setting counts only
# where it differs from its past value.
FIRST_SETTINGS = {method: frozenset(names.split()) for method, names in _FIRST.items()}


def past_values(method: type[Head]) -> dict[str, Any]:
    """For each setting, what a run that does not record it had in effect."""
    values = {field.name: field.default for field in fields(method.Settings)}
    for kind, past in PAST_VALUES.items():
        if issubclass(method.Settings, kind):
            values |= past
    return values


def settings_as_fitted(record: RunRecord, method: type[Head]) -> dict[str, Any]:
    values = past_values(method) | record.settings
    return {name: value for name, value in values.items() if not (record.method == "auto" and name in _RETIRED)}


def settings_for_an_update(record: RunRecord, method: type[Head]) -> dict[str, Any]:
    """An earlier version of auto can only predict, so today's takes over, in its own space."""
    values = settings_as_fitted(record, method)
    if auto_version(record) in (1, 2):
        return {name: value for name, value in values.items() if name not in _AUTO_SPACE}
    as_its_parents = record.changes and record.changes.same_head  # Which may have been trained end to end.
    if "stand_in_width" in values and (record.end_to_end or as_its_parents or "stand_in_width" not in record.settings):
        return values | _without_the_backbone(record, method.Settings, values)
    return values


def _without_the_backbone(record: RunRecord, kind: type[Settings], values: dict[str, Any]) -> dict[str, Any]:
    """An update runs on cached features. These changes keep a run that had no stand-in from having an idle loss."""
    cached = kind.paper("cached")
    if record.recipe != "paper" or "stand_in_width" not in cached:
        nil_is_idle = issubclass(kind, MLNetSettings) and not (values["adapter_width"] or values["stand_in_width"])
        return {"nil_weight": 0} if nil_is_idle else {}
    changes = {"stand_in_width": values["stand_in_width"] or cached["stand_in_width"]}
    for name in ("steps", "epoch_steps", "learning_rate"):
        if values[name] in (kind.paper("whole")[name], kind.paper("top")[name]):  # The user left it to the recipe.
            changes[name] = cached[name]
    return changes


def auto_version(record: RunRecord) -> int | None:
    """While a setting chose among the versions, the record's own number was always the latest."""
    if record.method != "auto":
        return None
    return _AUTO_VERSIONS.get(record.settings.get("rule", ""), int(record.method_version))


def hashed_settings(experiment: Experiment) -> dict[str, Any]:
    """Those that count for a run's identity. A new setting leaves every stored identity as it was."""
    always = FIRST_SETTINGS.get(experiment.name, ())
    past = past_values(experiment.method)
    values = {name: value for name, value in experiment.effective().items() if name in always or value != past[name]}
    return values | _RETIRED if experiment.name == "auto" else values


def difference(experiment: Experiment, record: RunRecord) -> str | None:
    """The first way in which the run with this record is another experiment, in words."""
    if record.method != experiment.name:
        return f"its method is {record.method}"
    version = str(auto_version(record) or record.method_version)
    if version != version_of(experiment.method):
        return f"it was made by version {version} of {experiment.name}, whose code has changed since"
    held = settings_as_fitted(record, experiment.method) | {"end_to_end": record.end_to_end}
    wanted = {"end_to_end": experiment.end_to_end} | experiment.effective()
    return next((f"its {name} is {held[name]}" for name, value in wanted.items() if held[name] != value), None)


def as_it_began(
    run: Path, experiment: Experiment, options: ImageOptions, overwrite: bool
) -> tuple[Experiment, ImageOptions]:
    """An unfinished end-to-end run goes on as it began, whatever the defaults have become since."""
    if not run_files.is_run(run):
        return experiment, options
    record = read_record(run, finished=False)
    options = options if overwrite else options.going_on_from(record.features)
    from_torchvision = record.features and record.features.backbone == TORCHVISION_BACKBONE
    if record.recipe == "paper" and from_torchvision and not overwrite:  # The recipes once fetched their weights there.
        options = replace(options, backbone=options.backbone or TORCHVISION_BACKBONE)
    if not (run / run_files.CHECKPOINT).exists() or record.method != experiment.name:
        return experiment, options
    fitted = settings_as_fitted(record, experiment.method)
    recipe_was_corrected = record.recipe == experiment.recipe == "paper" and not record.settings.get("stand_in_width")
    if recipe_was_corrected and record.features and experiment.method.paper_protocol in (None, "recovery"):
        options = _with_its_own_features(options, record.features)
    kept = vars(experiment.settings).keys() - experiment.given
    if not recipe_was_corrected:
        kept -= record.settings.keys()
    began = replace(experiment, settings=replace(experiment.settings, **{name: fitted[name] for name in kept}))
    return (experiment if difference(began, record) else began), options


def _with_its_own_features(options: ImageOptions, made: Provenance) -> ImageOptions:
    """For recovery and for a network of one's own, the recipe once left an end-to-end run its usual backbone."""
    if made.preprocessing.squash:  # As the papers' are.
        return options
    return replace(
        options,
        backbone=options.backbone or made.backbone,
        preprocessing=options.preprocessing or "backbone",
        precision=options.precision or made.precision,
    )
