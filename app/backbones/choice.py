"""Which features a command will use. Nothing here reads a file, or asks what the machine has.

Each property of the features comes from the first of these that names it:

1. what the user asked for;
2. what the recipe or the mode asks for, through `FeatureOptions.where_silent`;
3. the stored features that the new ones must be like;
4. the usual value.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..extract.backbones.backbones import AUTO, CANDIDATES, DEFAULT_BACKBONE, backbone_names
from ..extract.backbones.building import Backbone
from ..extract.backbones.preprocessing import Preprocessing
from ..extract.errors import InputError
from ..extract.inference.encoder import PRECISIONS
from ..extract.stores.provenance import Provenance

PREPROCESSINGS = ("full", "backbone", "paper", "whole")
_IMAGE_SIZES = range(32, 1025)  # A ResNet shrinks an image 32 times, and the upper limit catches a slip of the finger.
_WHOLE_IMAGE = 224  # Semantic recovery's code squeezes the whole image to this size, and crops nothing.


@dataclass(frozen=True, kw_only=True)
class FeatureOptions:
    """What is asked of the features. None leaves a property to the stored features, or else to its usual value."""

    backbone: str | Path | None = None
    weights: str | Path | None = None
    preprocessing: str | None = None
    image_size: int | None = None
    precision: str | None = None
    refine: bool = False
    usual_preprocessing: str = "full"
    usual_sizes: tuple[tuple[str, int], ...] = ()  # By the backbone's name. Any other backbone has its own size.

    def __post_init__(self) -> None:
        if self.preprocessing not in (None, *PREPROCESSINGS):
            raise InputError(
                f"The preprocessing cannot be '{self.preprocessing}'. Use one of {', '.join(PREPROCESSINGS)}."
            )
        if self.precision not in (None, *PRECISIONS):
            raise InputError(f"The precision cannot be '{self.precision}'. Use one of {', '.join(PRECISIONS)}.")
        if self.image_size is not None and self.image_size not in _IMAGE_SIZES:
            raise InputError(f"The image size cannot be {self.image_size}. Use 32 to {_IMAGE_SIZES[-1]} pixels.")

    @property
    def name_a_backbone(self) -> bool:
        return any((self.backbone, self.weights, self.preprocessing, self.image_size, self.refine))

    @property
    def automatic(self) -> bool:
        """Whether the backbone is `auto`."""
        return str(self.backbone).strip().lower() == AUTO

    def where_silent(self, **values: Any) -> Self:
        """The options with these values for whatever they do not name themselves."""
        lacking = {name: value for name, value in values.items() if not getattr(self, name)}
        return replace(self, **lacking)

    def going_on_from(self, earlier: Provenance | None) -> Self:
        """The options for a store or a run that was begun with the `earlier` features.

        It keeps its crop. If `auto` chose its backbones, it also keeps those as they ran.
        """
        if earlier is None:
            return self
        options = self
        if not earlier.preprocessing.full:
            options = replace(options, usual_preprocessing="backbone")
        sizes = {part.backbone: part.preprocessing.size for part in earlier.plain_parts}
        if self.automatic and set(sizes) >= set(CANDIDATES):
            options = replace(options, backbone="+".join(sizes), usual_sizes=tuple(sizes.items()))
            options = options.where_silent(precision=_lasting_precision(earlier))
        return options


@dataclass(frozen=True, kw_only=True)
class BackboneChoice:
    """One backbone, and how it is to run. `like` is the stored features that its own must match, if there are any."""

    name: str
    weights_file: str | Path | None
    revision: str | None
    precision: str | None  # None is the fastest that the device has.
    like: Provenance | None
    is_inherited: bool  # Whether its name and its weights are both taken from `like`.
    asked: FeatureOptions

    def preprocessing(self, backbone: Backbone) -> Preprocessing:
        """This needs the backbone itself, because the mean, the spread and the usual crop come with its weights."""
        asked = self.asked
        size = asked.image_size
        if asked.preprocessing is None and self.like and self.like.weights == backbone.digest:
            steps = self.like.preprocessing
        else:
            usual = "backbone" if backbone.architecture.get("tuned") else asked.usual_preprocessing
            steps = _preprocessing_named(asked.preprocessing or usual, backbone)
            size = size or dict(asked.usual_sizes).get(self.name)
        return steps.at_size(size) if size else steps


@dataclass(frozen=True)
class FeatureChoice:
    """The features of several backbones are joined."""

    backbones: tuple[BackboneChoice, ...]
    refine: bool


def choose_features(asked: FeatureOptions, like: Provenance | None) -> FeatureChoice:
    """The features that are `asked` for, and otherwise `like` the stored ones. Without those, name what `auto` is."""
    if like and (asked.backbone is None or asked.automatic):
        backbones = [_inherited(asked, part) for part in like.plain_parts]
    else:
        names = backbone_names(str(asked.backbone or DEFAULT_BACKBONE))
        has_a_part_for_each = like is not None and len(like.plain_parts) == len(names)
        parts = like.plain_parts if like and has_a_part_for_each else [like] * len(names)
        backbones = [_named(asked, name, part) for name, part in zip(names, parts, strict=True)]
    if asked.weights and len(backbones) > 1:
        raise InputError("`weights=` serves one backbone. To join local models, name their folders, as ./a+./b.")
    return FeatureChoice(tuple(backbones), refine=asked.refine or bool(like and like.refined))


def chosen_precision(precision: str | None, fast: bool) -> str | None:
    if fast and precision not in (None, "int8"):
        raise InputError(f"`fast=True` means int8, not {precision}. Leave out one of `fast=True` and `precision=`.")
    return "int8" if fast else precision


def _inherited(asked: FeatureOptions, like: Provenance) -> BackboneChoice:
    choice = _named(asked, like.backbone, like)
    if asked.weights:
        return choice
    return replace(choice, weights_file=like.weights_file, is_inherited=True)


def _named(asked: FeatureOptions, name: str, like: Provenance | None) -> BackboneChoice:
    return BackboneChoice(
        name=name,
        weights_file=asked.weights,
        revision=like.revision if like and like.backbone == name else None,
        precision=asked.precision or _lasting_precision(like),
        like=like,
        is_inherited=False,
        asked=asked,
    )


def _lasting_precision(stored: Provenance | None) -> str | None:
    """Half precision suits only some machines, and its features may be mixed with any other floating-point ones."""
    if stored and stored.precision in ("fp32", "int8"):
        return stored.precision
    return None


def _preprocessing_named(kind: str, backbone: Backbone) -> Preprocessing:
    own = backbone.preprocessing
    if kind == "full":
        return own.in_full(tiles=backbone.has_middle)  # The weighing of tiles rests on a ResNet's response.
    if kind == "paper":
        return own.as_in_paper()
    if kind == "whole":
        return replace(own.as_in_paper(), resize=_WHOLE_IMAGE)
    return own
