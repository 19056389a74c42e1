"""From a command's options, or the provenance of earlier features, to the backbone that will run."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ..extract.backbones.backbones import AUTO, CANDIDATES, DEFAULT_BACKBONE, backbone_names, find_backbone
from ..extract.backbones.building import Backbone, require_library
from ..extract.backbones.preprocessing import Preprocessing
from ..extract.errors import InputError, log
from ..extract.extraction.extractor import Extractor
from ..extract.inference.encoder import PRECISIONS
from ..extract.inference.negatives import Negatives
from ..extract.inputs.label_choice import LabelChoice, Use
from ..extract.stores.provenance import Provenance
from ..system.devices import choose_device, fastest_precision, for_heads
from ..system.places import cache_folder
from ..system.run_files import BACKBONE, is_run, read_saved
from .carried import carried_backbone

PREPROCESSINGS = ("full", "backbone", "paper", "whole")
_IMAGE_SIZES = range(32, 1025)


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """How images are found and turned into features. None means the default, or as in the features they will meet."""

    backbone: str | Path | None = None
    weights: str | Path | None = None
    preprocessing: str | None = None
    image_size: int | None = None
    precision: str | None = None
    refine: bool = False
    views: int | None = None
    root: str | Path | None = None
    label_column: str | None = None
    label_level: int | None = None
    strict: bool = False
    device: str | None = None
    carried: Path | None = None  # The folder in which a run may carry its backbones.
    usual_preprocessing: str = "full"  # Where neither the user nor earlier features settle it.
    usual_sizes: tuple[tuple[str, int], ...] = ()  # Likewise, for the backbones with these names.
    negatives: Negatives | None = None

    def __post_init__(self) -> None:
        if self.preprocessing not in (None, *PREPROCESSINGS):
            raise InputError(
                f"The preprocessing cannot be '{self.preprocessing}'. Use one of {', '.join(PREPROCESSINGS)}."
            )
        if self.precision not in (None, *PRECISIONS):
            raise InputError(f"The precision cannot be '{self.precision}'. Use one of {', '.join(PRECISIONS)}.")
        if self.image_size is not None and self.image_size not in _IMAGE_SIZES:
            raise InputError(f"The image size cannot be {self.image_size}. Use 32 to {_IMAGE_SIZES[-1]} pixels.")

    def labels(self, use: Use) -> LabelChoice:
        return LabelChoice(use, self.label_column, self.label_level)

    @property
    def torch_device(self) -> torch.device:
        """Where the heads run."""
        return for_heads(choose_device(self.device))

    def extractor(self, like: Provenance | None = None) -> Extractor:
        """What the options ask for. Where they are silent, what made the features with the provenance `like`."""
        named: list[tuple[ImageOptions, Provenance | None]]
        if like and (self.backbone is None or self.automatic):
            named = [(replace(self, backbone=None), part) for part in like.plain_parts]
        else:
            options = with_available_backbones(self)
            names = backbone_names(str(options.backbone or DEFAULT_BACKBONE))
            parts = like.plain_parts if like and len(like.plain_parts) == len(names) else [like] * len(names)
            named = [(replace(options, backbone=name), part) for name, part in zip(names, parts, strict=True)]
        if self.weights and len(named) > 1:
            raise InputError("`weights=` serves one backbone. To join local models, name their folders, as ./a+./b.")
        refine = self.refine or bool(like and like.refined)
        extractor = Extractor.joining([one._one_extractor(part) for one, part in named], refine)
        return replace(extractor, negatives=self.negatives)

    def going_on_from(self, earlier: Provenance | None) -> "ImageOptions":
        """A store or a run keeps the crop that it was begun with, and one of `auto` its backbones as they ran."""
        if earlier is None:
            return self
        options = self if earlier.preprocessing.full else replace(self, usual_preprocessing="backbone")
        sizes = {part.backbone: part.preprocessing.size for part in earlier.plain_parts}
        if not (self.automatic and set(sizes) >= set(CANDIDATES)):
            return options
        precision = self.precision or _lasting_precision(earlier)
        return replace(options, backbone="+".join(sizes), usual_sizes=tuple(sizes.items()), precision=precision)

    @property
    def name_a_backbone(self) -> bool:
        return any((self.backbone, self.weights, self.preprocessing, self.image_size, self.refine))

    @property
    def automatic(self) -> bool:
        return str(self.backbone).strip().lower() == AUTO

    def _one_extractor(self, like: Provenance | None) -> Extractor:
        inherits = like is not None and self.backbone is None
        name = like.backbone if like and inherits else str(self.backbone)
        weights_file = self.weights or (like.weights_file if like and inherits else None)
        weights = Path(weights_file).expanduser().resolve() if weights_file else None
        folder = Path(name).expanduser()
        carried = carried_backbone(self.carried, like) if like and inherits and not self.weights else None
        revision = like.revision if like and name == like.backbone else None
        backbone = carried or (tuned_backbone(folder) if is_run(folder) else find_backbone(name, weights, revision))
        preprocessing = self._preprocessing(backbone, like)
        device = choose_device(self.device)
        precision = self.precision or (like and _lasting_precision(like)) or fastest_precision(device)
        name = name if carried else backbone.name
        provenance = Provenance(name, backbone.digest, preprocessing, precision, str(weights) if weights else None)
        provenance = replace(provenance, revision=revision if carried else backbone.revision)
        backbone = replace(backbone, preprocessing=preprocessing)
        return Extractor(backbone, provenance, device, cache=cache_folder() / "compiled")

    def _preprocessing(self, backbone: Backbone, like: Provenance | None) -> Preprocessing:
        steps = backbone.preprocessing
        kind = self.preprocessing or ("backbone" if backbone.architecture.get("tuned") else self.usual_preprocessing)
        size = self.image_size or dict(self.usual_sizes).get(str(self.backbone))
        if self.preprocessing is None and like and like.weights == backbone.digest:
            steps = like.preprocessing
            size = self.image_size
        elif kind == "full":  # The weighing of tiles rests on a ResNet's response.
            steps = steps.in_full(tiles=backbone.has_middle)
        elif kind == "paper":
            steps = steps.as_in_paper()
        elif kind == "whole":
            steps = replace(steps.as_in_paper(), resize=224)
        return steps.at_size(size) if size else steps


def _lasting_precision(made: Provenance) -> str | None:
    """Half precision suits only some machines, and its features may be mixed with any other floating-point ones."""
    return made.precision if made.precision in ("fp32", "int8") else None


def automatic_choice(options: ImageOptions) -> tuple[ImageOptions, list[str]]:
    """The options with those backbones of `auto` that can be had here, and what is missing for each other one."""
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
    chosen = replace(options, backbone="+".join(names))
    if len(names) == 1:  # One alone has the time to run in full.
        return chosen, missing
    return replace(chosen, usual_sizes=tuple(CANDIDATES.items())), missing


def with_available_backbones(options: ImageOptions) -> ImageOptions:
    """With names in place of `auto`, where there is no pair of domains to choose by."""
    if not options.automatic:
        return options
    chosen, missing = automatic_choice(options)
    for message in missing:
        log.warning("%s", message)
    return chosen


def chosen_precision(precision: str | None, fast: bool) -> str | None:
    if fast and precision not in (None, "int8"):
        raise InputError(f"`fast=True` means int8, not {precision}. Leave out one of `fast=True` and `precision=`.")
    return "int8" if fast else precision


def tuned_backbone(run: Path) -> Backbone:
    saved = read_saved(run)
    if not saved["end_to_end"]:
        raise InputError(
            f"{run} was trained on cached features, so it has no backbone of its own. Use `end_to_end=True`."
        )
    if not (run / BACKBONE).is_file():
        raise InputError(f"{run} has lost its {BACKBONE}. Restore that file, or train it again with `overwrite=True`.")
    preprocessing = Preprocessing.from_json(saved["features"]["preprocessing"])
    return Backbone(str(run.resolve()), saved["architecture"] | {"tuned": True}, run / BACKBONE, preprocessing)
