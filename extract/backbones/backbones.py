"""From a backbone's name to its weights, its preprocessing and a network that maps images to features."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError
from .building import RESNETS, Backbone, headless
from .layouts import best_match
from .preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preprocessing
from .weights import WEIGHTS_FILES, folder_file, hub_file, read_weights, revision_of, url_file

DEFAULT_BACKBONE = "timm/resnet50.a1_in1k"
# The papers' weights, torchvision's IMAGENET1K_V1: as the hub has them, and as torchvision names them.
# The download by torchvision's name has not been tried.
PAPER_BACKBONE = "timm/resnet50.tv_in1k"
TORCHVISION_BACKBONE = "torchvision/resnet50"
TEXT_BACKBONE = "google/siglip-base-patch16-224"
AUTO = "auto"
# The backbones that `auto` stands for, the quickest first, and the size of the images that each then sees.
CANDIDATES = {DEFAULT_BACKBONE: 160, TEXT_BACKBONE: 160}
# So that no later push to the hub changes what these names give.
REVISIONS = {
    DEFAULT_BACKBONE: "767268603ca0cb0bfe326fa87277f19c419566ef",
    PAPER_BACKBONE: "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    TEXT_BACKBONE: "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
}
_WEIGHTS_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar", ".pkl")
# In the order of Pillow's numbers for them, which transformers saves as `resample`.
_PIL_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
_TIMM_CROP_SHARE = 0.875  # timm's default for `crop_pct`.
_CONVNEXT_SQUASHES_FROM = 384  # Pixels, as in transformers' ConvNextImageProcessor.


def backbone_names(backbone: str) -> list[str]:
    """The backbones that `A+B` or `auto` stands for. A path that exists may have a plus in it."""
    if backbone.strip().lower() == AUTO:
        return list(CANDIDATES)
    if "+" not in backbone or Path(backbone).expanduser().exists():
        return [backbone]
    names = [name.strip() for name in backbone.split("+")]
    if not all(names) or AUTO in map(str.lower, names):
        raise InputError(f"The backbone cannot be '{backbone}'. Join names as A+B, or give auto by itself.")
    return names


def find_backbone(name: str, weights: Path | None = None, revision: str | None = None) -> Backbone:
    """Resolve a timm, torchvision or transformers id, a model's folder or a weights file.

    A model on the hub is taken at the `revision`, or else at its pinned one, or else as it is now.
    """
    if weights is not None and not weights.is_file():
        raise InputError(f"The weights file {weights} does not exist. Check the path.")

    local = Path(name).expanduser()
    if local.is_file():
        return _from_file(local.resolve())
    if (local / "config.json").is_file():
        folder = local.resolve()
        return _from_config(str(folder), partial(folder_file, folder), weights)
    looks_like_a_path = name.lower().endswith(_WEIGHTS_SUFFIXES) or name.startswith((".", "/", "~"))
    if looks_like_a_path:
        raise InputError(f"{name} is neither a weights file nor a model's folder with a config.json. Check the path.")

    if name.startswith("torchvision/"):
        return _from_torchvision(name, weights)
    # Only with the tag of its weights, as in `timm/resnet50.a1_in1k`, is timm's name also that of a model on the hub.
    is_timms_on_the_hub = "." in name and not weights
    if "/" not in name or (name.startswith("timm/") and not is_timms_on_the_hub):
        return _from_timm_name(name.removeprefix("timm/"), weights, revision)
    return _from_hub(name, weights, revision)


def read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise InputError(f"{path} is damaged. Copy it again from where the model came from.") from None


def _from_hub(name: str, weights: Path | None, revision: str | None) -> Backbone:
    revision = revision or REVISIONS.get(name)
    if not revision:
        revision = revision_of(hub_file(name, None, "config.json"))
    backbone = _from_config(name, partial(hub_file, name, revision), weights)
    return replace(backbone, revision=revision)


def _from_config(name: str, fetch: Callable[..., Path], weights: Path | None) -> Backbone:
    """`fetch` takes names of files, and gives the first of them that the model has."""
    config = read_config(fetch("config.json"))
    if "pretrained_cfg" in config:
        arguments = _timm_size(config["pretrained_cfg"]) | config.get("model_args", {})
        architecture = {"library": "timm", "model": config["architecture"], "arguments": arguments}
        preprocessing = _timm_preprocessing(config["pretrained_cfg"], arguments)
    elif "model_type" in config:
        architecture = {"library": "transformers", "config": config}
        processor = read_config(fetch("preprocessor_config.json"))
        preprocessing = _transformers_preprocessing(processor)
    else:
        raise InputError(f"The config.json of {name} is neither timm's nor transformers'. Give one of their models.")
    return Backbone(name, architecture, weights or fetch(*WEIGHTS_FILES), preprocessing)


def _from_timm_name(name: str, weights: Path | None, revision: str | None) -> Backbone:
    import timm

    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:
        config = None
    if config is None or not (weights or config.hf_hub_id):
        raise InputError(f"timm has no pretrained model called '{name}'. Use an id such as {DEFAULT_BACKBONE}.")

    arguments = _timm_size(config.to_dict())
    architecture = {"library": "timm", "model": name.split(".")[0], "arguments": arguments}
    hub_id = config.hf_hub_id or f"timm/{name}"
    file = weights or hub_file(hub_id, revision or REVISIONS.get(hub_id), *WEIGHTS_FILES)
    preprocessing = _timm_preprocessing(config.to_dict(), arguments)
    return Backbone(hub_id, architecture, file, preprocessing, None if weights else revision_of(file))


def _from_torchvision(name: str, weights: Path | None) -> Backbone:
    from torchvision import models

    model, _, version = name.removeprefix("torchvision/").partition(".")
    try:
        published = models.get_model_weights(model)[version.upper() or "IMAGENET1K_V1"]
    except (ValueError, KeyError):
        raise InputError(
            f"torchvision has no weights called '{name}'. Use an id such as {TORCHVISION_BACKBONE}."
        ) from None

    transforms = published.transforms()
    preprocessing = Preprocessing(
        size=transforms.crop_size[0],
        resize=transforms.resize_size[0],
        interpolation=transforms.interpolation.value,
        mean=tuple(transforms.mean),
        std=tuple(transforms.std),
    )
    architecture = {"library": "torchvision", "model": model}
    return Backbone(name, architecture, weights or url_file(published.url, name), preprocessing)


def _from_file(path: Path) -> Backbone:
    """The ResNet that the weights fit."""
    state = read_weights(path)
    for model in RESNETS:
        with torch.device("meta"):
            match = best_match(headless(model), state)
        if not match.misfits:
            backbone = _from_torchvision(f"torchvision/{model}", path)
            return replace(backbone, name=str(path))
    raise InputError(
        f"{path} is not a plain ResNet. Name its network with `backbone=` and give the file as `weights=`."
    )


def _timm_side(size: int | Sequence[int]) -> int:
    """timm gives a size as one number, or as a shape."""
    return size if isinstance(size, int) else size[-1]


def _timm_size(config: dict[str, Any]) -> dict[str, Any]:
    """The argument that builds a network of a fixed size at that of its weights, which may not be the default."""
    if not config.get("fixed_input_size"):
        return {}
    return {"img_size": _timm_side(config["input_size"])}


def _timm_preprocessing(config: dict[str, Any], arguments: dict[str, Any]) -> Preprocessing:
    size = _timm_side(arguments.get("img_size") or config["input_size"])
    resize = int(size / config.get("crop_pct", _TIMM_CROP_SHARE))
    return Preprocessing(
        size=size,
        resize=max(size, resize),
        squash=config.get("crop_mode") == "squash",
        interpolation=config["interpolation"],
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
    )


def _transformers_side(size: int | dict[str, int]) -> int:
    """transformers gives a size as one number, as the shorter side, or as a height and a width."""
    if isinstance(size, int):
        return size
    return size.get("shortest_edge") or size["height"]


def _transformers_preprocessing(config: dict[str, Any]) -> Preprocessing:
    stated = config.get("size", 224)
    size = resize = _transformers_side(stated)
    is_one_number = isinstance(stated, int)
    has_both_sides = not is_one_number and "height" in stated

    if config.get("crop_pct"):  # Only ConvNeXt's processor has this.
        squash = size >= _CONVNEXT_SQUASHES_FROM
        if not squash:
            resize = int(size / config["crop_pct"])
    elif config.get("do_center_crop"):
        size = _transformers_side(config["crop_size"])
        squash = has_both_sides
    else:
        squash = is_one_number or has_both_sides

    return Preprocessing(
        size=size,
        resize=max(size, resize),
        squash=squash,
        interpolation=_PIL_FILTERS[config.get("resample", _PIL_FILTERS.index("bilinear"))],
        mean=tuple(config.get("image_mean", IMAGENET_MEAN)),
        std=tuple(config.get("image_std", IMAGENET_STD)),
    )
