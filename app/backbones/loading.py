"""From a choice of features to the backbones on this machine that compute them."""

from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import torch

from ..extract.backbones.backbones import CANDIDATES, find_backbone
from ..extract.backbones.building import Backbone, require_library
from ..extract.backbones.preprocessing import Preprocessing
from ..extract.errors import InputError, log
from ..extract.extraction.extractor import Extractor
from ..extract.stores.provenance import Provenance
from ..system.devices import fastest_precision
from ..system.places import cache_folder
from ..system.run_files import BACKBONE, is_run, read_saved
from .carried import carried_backbone
from .choice import BackboneChoice, FeatureChoice, FeatureOptions

Options = TypeVar("Options", bound=FeatureOptions)


def load_extractor(choice: FeatureChoice, device: torch.device, run: Path | None) -> Extractor:
    """Weights are downloaded if they must be. A backbone that the `run` carries in its folder is taken from there."""
    parts = [_load_one(backbone, device, run) for backbone in choice.backbones]
    return Extractor.joining(parts, choice.refine)


def _load_one(choice: BackboneChoice, device: torch.device, run: Path | None) -> Extractor:
    weights = Path(choice.weights_file).expanduser().resolve() if choice.weights_file else None
    backbone = None
    if choice.like and choice.is_inherited:
        backbone = carried_backbone(run, choice.like)
    if backbone:  # Its features keep the name of the original, and not that of the run's folder.
        name = choice.name
        revision = choice.revision
    else:
        folder = Path(choice.name).expanduser()
        backbone = tuned_backbone(folder) if is_run(folder) else find_backbone(choice.name, weights, choice.revision)
        name = backbone.name
        revision = backbone.revision
    preprocessing = choice.preprocessing(backbone)
    provenance = Provenance(
        backbone=name,
        weights=backbone.digest,
        preprocessing=preprocessing,
        precision=choice.precision or fastest_precision(device),
        weights_file=str(weights) if weights else None,
        revision=revision,
    )
    backbone = replace(backbone, preprocessing=preprocessing)
    return Extractor(backbone, provenance, device, cache=cache_folder() / "compiled")


def tuned_backbone(run: Path) -> Backbone:
    """The backbone that an end-to-end run has trained."""
    saved = read_saved(run)
    if not saved["end_to_end"]:
        raise InputError(
            f"{run} was trained on cached features, so it has no backbone of its own. Use `end_to_end=True`."
        )
    if not (run / BACKBONE).is_file():
        raise InputError(f"{run} has lost its {BACKBONE}. Restore that file, or train it again with `overwrite=True`.")
    architecture = saved["architecture"] | {"tuned": True}
    preprocessing = Preprocessing.from_json(saved["features"]["preprocessing"])
    return Backbone(str(run.resolve()), architecture, run / BACKBONE, preprocessing)


def available_backbones(options: Options) -> tuple[Options, list[str]]:
    """The options with those backbones of `auto` that can be had here, and a message about each one that cannot."""
    names = []
    missing = []
    for name in CANDIDATES:
        try:
            require_library(find_backbone(name))
            names.append(name)
        except InputError as error:
            missing.append(f"`backbone='auto'` goes without {name}. {error}")
    if not names:
        raise InputError(missing[0])
    options = replace(options, backbone="+".join(names))
    if len(names) > 1:  # Several run on smaller images, while one alone has the time to run in full.
        options = replace(options, usual_sizes=tuple(CANDIDATES.items()))
    return options, missing


def with_available_backbones(options: Options) -> Options:
    """The options with names in place of `auto`, for a command that has no pair of domains to choose by."""
    if not options.automatic:
        return options
    options, missing = available_backbones(options)
    for message in missing:
        log.warning("%s", message)
    return options
