"""What earlier releases stored of a sweep, turned into today's as it is read."""

from typing import Any

from ..heads.auto.gates import fitted_weights
from ..heads.auto.head import Auto
from ..heads.auto.text import fitted_slopes
from ..heads.core.metrics import h3_score
from ..heads.mlnet.heads import Family
from ..methods.experiment import Experiment
from ..system.files import fingerprint

# What a run is taken to have if its record lacks the key.
_DEFAULTS: dict[str, Any] = {
    "quoted": False,
    "guided": False,
    "latex_name": None,
    "set": {},
    "against_recipe": {},
    "is_ablation": False,
    "image_sizes": [],
    "selection": "agreement",
    "predictions": None,
    "kept": None,
}


def migrated_sweep(saved: dict[str, Any]) -> dict[str, Any]:
    """A sweep that does not say how it sees images took the backbone's own crop."""
    defaults = {"preprocessing": "backbone", "warnings": []}
    runs = [_migrated_row(run) for run in saved["runs"]]
    return defaults | saved | {"runs": runs}


def _migrated_row(run: dict[str, Any]) -> dict[str, Any]:
    """A run without a role is a method of its own."""
    defaults = _DEFAULTS | {"full_variant": run["variant"], "sources": [run["source"]]}
    return defaults | run | {"scores": migrated_scores(run["scores"])}


def migrated_scores(saved: dict[str, Any]) -> dict[str, Any]:
    """H³ follows from the other scores."""
    if "h3_score" in saved:
        return saved
    h3 = h3_score(saved)
    if h3 is None:
        return saved
    return saved | {"h3_score": round(h3, 4)}


def identity_in_a_sweep(identity: str, experiment: Experiment) -> str:
    """Where the same settings once trained in another way, a stored result is not reused."""
    if issubclass(experiment.method, Auto):  # Its weights are sometimes fitted again.
        identity = fingerprint([identity, fitted_weights(), fitted_slopes()])
    is_subclass = issubclass(experiment.method, Family) and not experiment.method.is_built_in()
    if is_subclass and not experiment.end_to_end:  # It had another bank than MLNet, and no parameters of its own.
        identity = fingerprint([identity, 2])
    if getattr(experiment.settings, "consistency", None) in ("js", "kl-closed", "kl-open"):  # They were sums.
        identity = fingerprint([identity, "mean over classes"])
    if getattr(experiment.settings, "raw_features", False):  # Recovery found its groups without a centre.
        identity = fingerprint([identity, "centred"])
    return identity
