"""An unfinished end-to-end run goes on as it began, whatever the defaults have become since."""

from dataclasses import replace
from pathlib import Path

from ..backbones.options import ImageOptions
from ..extract.backbones.backbones import TORCHVISION_BACKBONE
from ..formats import run_files
from ..methods.experiment import Experiment
from .records import read_record
from .settings import difference, settings_as_fitted


def as_it_began(
    run: Path, experiment: Experiment, options: ImageOptions, overwrite: bool
) -> tuple[Experiment, ImageOptions]:
    if not run_files.is_run(run):
        return experiment, options
    record = read_record(run, finished=False)
    from_torchvision = record.features and record.features.backbone == TORCHVISION_BACKBONE
    if record.recipe == "paper" and from_torchvision and not overwrite:  # The recipes once fetched their weights there.
        options = replace(options, backbone=options.backbone or TORCHVISION_BACKBONE)
    if not (run / run_files.CHECKPOINT).exists() or record.method != experiment.name:
        return experiment, options
    fitted = settings_as_fitted(record, experiment.method)
    recipe_was_corrected = record.format_version < 4 and record.recipe == experiment.recipe == "paper"
    kept = vars(experiment.settings).keys() - experiment.given
    if not recipe_was_corrected:
        kept -= record.settings.keys()
    began = replace(experiment, settings=replace(experiment.settings, **{name: fitted[name] for name in kept}))
    return (experiment if difference(began, record) else began), options
