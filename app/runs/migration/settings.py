"""The settings of stored runs, and of the identities by which stored runs, checkpoints and sweeps are recognised."""

from dataclasses import fields
from typing import Any

from ...heads.auto.settings import AutoSettings
from ...heads.core.head import Head, version_of
from ...heads.core.settings import Settings
from ...heads.mlnet.settings import FamilySettings, MLNetSettings, SourceOnlySettings
from ...methods.experiment import Experiment
from ..record import RunRecord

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
    retired = _RETIRED if record.method == "auto" else {}
    return {name: value for name, value in values.items() if name not in retired}


def settings_for_an_update(record: RunRecord, method: type[Head]) -> dict[str, Any]:
    """An earlier version of auto can only predict, so today's takes over, in its own space."""
    values = settings_as_fitted(record, method)
    if auto_version(record) in (1, 2):
        return {name: value for name, value in values.items() if name not in _AUTO_SPACE}
    has_its_parents_head = record.changes and record.changes.same_head  # Which may have been trained end to end.
    may_lack_a_stand_in = record.end_to_end or has_its_parents_head or "stand_in_width" not in record.settings
    if "stand_in_width" in values and may_lack_a_stand_in:
        return values | _without_the_backbone(record, method.Settings, values)
    return values


def _without_the_backbone(record: RunRecord, kind: type[Settings], values: dict[str, Any]) -> dict[str, Any]:
    """The changes for an update of a run that had no stand-in for the backbone (heads/core/stand_in.py).

    An update runs on cached features, where a loss on the features needs something trainable under it. The paper's
    recipe gets its stand-in. Any other run goes without NIL if that would train nothing.
    """
    cached = kind.paper("cached")
    gets_a_stand_in = record.recipe == "paper" and "stand_in_width" in cached
    if not gets_a_stand_in:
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
    """The settings that count for a run's identity. A new setting leaves every stored identity as it was."""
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
    for name, value in wanted.items():
        if held[name] != value:
            return f"its {name} is {held[name]}"
    return None
