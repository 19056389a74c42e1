"""Building a network from its architecture and weights, with torchvision, timm or transformers."""

import inspect
import re
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import InputError
from .layouts import State, load_into, under_prefixes
from .middle import WithMiddle
from .positions import ResizedEmbeddings
from .preprocessing import Preprocessing
from .weights import file_digest, folder_file, hub_file, read_weights

RESNETS = ("resnet50", "resnet18", "resnet34", "resnet101", "resnet152")
# The start of the name of a tensor of transformers' own model. What comes before it was added by a trainer.
_MODEL_START = re.compile(r"(?P<prefix>.*?)(?<![^.])(vision_model|embeddings|embedder)\.")


@dataclass(frozen=True)
class Backbone:
    """A network that has been found but not built. `architecture` is enough to rebuild it from `weights`."""

    name: str
    architecture: dict[str, Any]
    weights: Path
    preprocessing: Preprocessing
    revision: str | None = None  # The commit, for a model from the hub.

    @cached_property
    def digest(self) -> str:
        return file_digest(self.weights)

    def file(self, name: str) -> Path:
        """Another file of the model, from its folder or from the hub."""
        folder = Path(self.name)
        if folder.is_dir():
            return folder_file(folder, name)
        return hub_file(self.name, self.revision, name)

    @property
    def has_middle(self) -> bool:
        return self.architecture.get("model") in RESNETS

    def build(self, middle: bool = False) -> nn.Module:
        """The network in evaluation mode: (batch, 3, size, size) to (batch, dimension), and any `middle` features."""
        builder = _BUILDERS[self.architecture["library"]]
        with torch.random.fork_rng(devices=[]):  # Drawing the initial weights must not change the run's draws.
            network = builder(self)
        if middle and self.has_middle:
            network = WithMiddle(network, self.preprocessing.full)
        return network.eval()


def headless(model: str) -> nn.Module:
    """One of torchvision's networks, with random weights and without its classifier."""
    from torchvision import models

    network = models.get_model(model)
    name, head = list(network.named_children())[-1]
    if isinstance(head, nn.Sequential):
        head[-1] = nn.Identity()
    else:
        setattr(network, name, nn.Identity())
    return network


def _build_torchvision(backbone: Backbone) -> nn.Module:
    network = headless(backbone.architecture["model"])
    return load_into(network, read_weights(backbone.weights), backbone.weights, backbone.name)


def _build_timm(backbone: Backbone) -> nn.Module:
    """A network of a fixed size is built at the one that is asked for, and timm fits its positions to that."""
    import timm

    model = backbone.architecture["model"]
    size = backbone.preprocessing.size
    arguments = backbone.architecture["arguments"] | {"num_classes": 0}
    if arguments.get("in_chans", 3) != 3:
        raise InputError(f"{backbone.name} does not take images of three channels. Use a backbone for RGB images.")
    if "img_size" in arguments:
        arguments["img_size"] = size
    try:
        network = timm.create_model(model, **arguments)
    except (AssertionError, ValueError, RuntimeError) as error:
        raise InputError(f"timm cannot build {backbone.name} for images of {size} pixels: {error}") from None
    return load_into(network, read_weights(backbone.weights), backbone.weights, backbone.name)


class _Pooled(nn.Module):
    """A transformers vision model that returns one vector per image."""

    def __init__(self, model: Any, class_token: bool, size: int) -> None:
        super().__init__()
        self.model = model
        self.class_token = class_token
        self.arguments = {}
        trained_size = getattr(model.config, "image_size", size)
        if size == trained_size:
            return
        if model.config.model_type == "siglip_vision_model":
            model.embeddings = ResizedEmbeddings(model.embeddings, size)
        elif "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
            self.arguments = {"interpolate_pos_encoding": True}

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images, **self.arguments)
        pooled = getattr(output, "pooler_output", None)
        if self.class_token or pooled is None:
            return output.last_hidden_state[:, 0]
        return pooled.flatten(1)


def require_library(backbone: Backbone) -> None:
    if backbone.architecture["library"] == "transformers" and not find_spec("transformers"):
        raise InputError(f"{backbone.name} needs the transformers library. Run: pip install transformers")


class TransformersModel(NamedTuple):
    model: Any
    lacks_pooler: bool  # A classifier's checkpoint has no trained pooling layer.


def load_transformers_model(backbone: Backbone) -> TransformersModel:
    """The whole model, with any text tower. One that was tuned end to end has only its vision tower."""
    require_library(backbone)
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    saved = dict(backbone.architecture["config"])
    config = transformers.AutoConfig.for_model(saved.pop("model_type"), **saved)
    if backbone.architecture.get("tuned"):
        config = getattr(config, "vision_config", config)
    if hasattr(config, "mask_ratio"):  # A masked autoencoder would hide most of each image.
        config.mask_ratio = 0.0

    model_class: Any = transformers.MODEL_MAPPING[type(config)]
    state = _without_trainers_prefix(read_weights(backbone.weights))
    model, loading = model_class.from_pretrained(
        None, config=config, state_dict=state, output_loading_info=True, dtype=torch.float32
    )
    missing = [name for name in loading["missing_keys"] if "pooler" not in name]
    if missing:
        raise InputError(
            f"{backbone.weights} does not fit {backbone.name}: it lacks {missing[0]}. Check `weights=`. For a "
            "checkpoint from open_clip's or DINOv2's own code, name timm's model, as in "
            "`backbone='vit_small_patch14_dinov2'`."
        )
    return TransformersModel(model, lacks_pooler=bool(loading["missing_keys"]))


def _without_trainers_prefix(state: State) -> State:
    matches = (_MODEL_START.match(name) for name in state if "text_model" not in name)
    prefixes = [match["prefix"] for match in matches if match]
    return under_prefixes(state, prefixes or [""])[0]


def _build_transformers(backbone: Backbone) -> nn.Module:
    model, lacks_pooler = load_transformers_model(backbone)
    if lacks_pooler:
        model.pooler = None
    vision_model = getattr(model, "vision_model", model)
    return _Pooled(vision_model, class_token=lacks_pooler, size=backbone.preprocessing.size)


_BUILDERS = {"timm": _build_timm, "torchvision": _build_torchvision, "transformers": _build_transformers}
