"""A run that an earlier release began goes on as it began, whatever the defaults have become since."""

from dataclasses import replace
from pathlib import Path

from ...backbones.options import ImageOptions
from ...extract.backbones.backbones import TORCHVISION_BACKBONE
from ...methods.experiment import Experiment
from ...system import run_files
from ..record import RunRecord
from .records import read_record
from .settings import difference, settings_as_fitted


def as_it_began(
    run: Path, experiment: Experiment, options: ImageOptions, overwrite: bool
) -> tuple[Experiment, ImageOptions]:
    """The experiment and the options, with what the `run` in that folder had wherever the user is silent."""
    if not run_files.is_run(run):
        return experiment, options
    record = read_record(run, finished=False)
    if not overwrite:
        options = _with_its_backbone(options, record)
    can_resume = (run / run_files.CHECKPOINT).exists() and record.method == experiment.name
    if not can_resume:
        return experiment, options

    left_to_defaults = vars(experiment.settings).keys() - experiment.given
    recipe_was_corrected = record.recipe == experiment.recipe == "paper" and not record.settings.get("stand_in_width")
    if not recipe_was_corrected:
        left_to_defaults -= record.settings.keys()
    elif experiment.method.paper_protocol in (None, "recovery"):
        options = _with_its_own_features(options, record)
    fitted = settings_as_fitted(record, experiment.method)
    settings = replace(experiment.settings, **{name: fitted[name] for name in left_to_defaults})
    began = replace(experiment, settings=settings)
    if difference(began, record):
        return experiment, options
    return began, options


def _with_its_backbone(options: ImageOptions, record: RunRecord) -> ImageOptions:
    options = options.going_on_from(record.features)
    from_torchvision = record.features and record.features.backbone == TORCHVISION_BACKBONE
    if record.recipe == "paper" and from_torchvision:  # The recipes once fetched their weights there.
        return options.where_silent(backbone=TORCHVISION_BACKBONE)
    return options


def _with_its_own_features(options: ImageOptions, record: RunRecord) -> ImageOptions:
    """For recovery and for a network of one's own, the recipe once left an end-to-end run its usual backbone."""
    made = record.features
    if made is None or made.preprocessing.squash:  # The papers' preprocessing squashes.
        return options
    return options.where_silent(backbone=made.backbone, preprocessing="backbone", precision=made.precision)
