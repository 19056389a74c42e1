"""Building a network from its architecture and weights, with torchvision, timm or transformers."""

import inspect
import re
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from .layouts import load_into, under_prefix
from .positions import ResizedEmbeddings
from .preprocessing import Preprocessing
from .weights import file_digest, folder_file, hub_file, read_weights

RESNETS = ("resnet50", "resnet18", "resnet34", "resnet101", "resnet152")
GRID = 3  # The centre is the middle cell of a grid with this many cells a side.
_FOCUS = 1.5 / 7  # Of the image's side: the spread of the weight that a full view gives to its centre.


class WithMiddle(nn.Module):
    """A ResNet of timm's or torchvision's that returns its final features, and after them `middle` more.

    Those carry further between far domains. They are the output of the third of its four stages, averaged over the
    subject, since the background and the padding differ more between domains than between classes. In a `full` view,
    the subject is where the last stage responds, and more likely near the centre. In a crop, it is the centre.
    """

    def __init__(self, resnet: nn.Module, full: bool) -> None:
        super().__init__()
        names, layers = zip(*resnet.named_children(), strict=True)
        last = names.index("layer4")
        self.early = nn.Sequential(*layers[:last])
        self.last = layers[last]
        self.pool = nn.Sequential(*layers[last + 1 :])
        self.middle: int = layers[last][0].conv1.in_channels
        self.full = full

    def forward(self, images: Tensor) -> Tensor:
        maps = self.early(images)
        last = self.last(maps)
        middle = _over_the_subject(maps, last) if self.full else _over_the_centre(maps)
        return torch.cat([self.pool(last).flatten(1), middle], 1)


def _over_the_centre(maps: Tensor) -> Tensor:
    down, across = (slice(maps.shape[axis] // GRID, maps.shape[axis] - maps.shape[axis] // GRID) for axis in (2, 3))
    return maps[:, :, down, across].mean((2, 3))


def _over_the_subject(maps: Tensor, last: Tensor) -> Tensor:
    response = last.mean(1, keepdim=True) + 1e-6
    ones = torch.ones_like(response)
    down, across = ((ones.cumsum(axis) - 0.5) / ones.sum(axis, keepdim=True) - 0.5 for axis in (2, 3))
    weights = response * (-(down.square() + across.square()) / (2 * _FOCUS**2)).exp()
    weights = nn.functional.interpolate(weights, maps.shape[2:])
    return (maps * (weights / weights.mean((2, 3), keepdim=True)).to(maps.dtype)).mean((2, 3))


@dataclass(frozen=True)
class Backbone:
    """A network that has been found but not built. `architecture` is enough to rebuild it from `weights`."""

    name: str
    architecture: dict[str, Any]
    weights: Path
    preprocessing: Preprocessing
    revision: str | None = None  # Of a model from the hub.

    @cached_property
    def digest(self) -> str:
        return file_digest(self.weights)

    def file(self, name: str) -> Path:
        """Another file of the model, from its folder or from the hub."""
        return (
            folder_file(Path(self.name), name) if Path(self.name).is_dir() else hub_file(self.name, self.revision, name)
        )

    @property
    def has_middle(self) -> bool:
        return self.architecture.get("model") in RESNETS

    def build(self, middle: bool = False) -> nn.Module:
        """The network in evaluation mode: (batch, 3, size, size) to (batch, dimension), and any `middle` features."""
        with torch.random.fork_rng(devices=[]):
            network = _BUILDERS[self.architecture["library"]](self)
        return (WithMiddle(network, self.preprocessing.full) if middle and self.has_middle else network).eval()


def headless(model: str) -> nn.Module:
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
    arguments = backbone.architecture["arguments"] | {"num_classes": 0}
    if arguments.get("in_chans", 3) != 3:
        raise InputError(f"{backbone.name} does not take images of three channels. Use a backbone for RGB images.")
    if "img_size" in arguments:
        arguments["img_size"] = backbone.preprocessing.size
    try:
        network = timm.create_model(model, **arguments)
    except (AssertionError, ValueError, RuntimeError) as error:
        size = backbone.preprocessing.size
        raise InputError(f"timm cannot build {backbone.name} for images of {size} pixels: {error}") from None
    return load_into(network, read_weights(backbone.weights), backbone.weights, backbone.name)


class _Pooled(nn.Module):
    """A transformers vision model that returns one vector per image."""

    def __init__(self, model: Any, class_token: bool, size: int) -> None:
        super().__init__()
        self.model = model
        self.class_token = class_token
        self.arguments = {}
        if size == getattr(model.config, "image_size", size):
            return
        if model.config.model_type == "siglip_vision_model":
            model.embeddings = ResizedEmbeddings(model.embeddings, size)
        elif "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
            self.arguments = {"interpolate_pos_encoding": True}

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images, **self.arguments)
        pooled = None if self.class_token else getattr(output, "pooler_output", None)
        return output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)


def require_library(backbone: Backbone) -> None:
    if backbone.architecture["library"] == "transformers" and not find_spec("transformers"):
        raise InputError(f"{backbone.name} needs the transformers library. Run: pip install transformers")


def transformers_model(backbone: Backbone) -> tuple[Any, bool]:
    """The whole model, and whether it lacks a trained pooling layer. A tuned one is the vision tower alone."""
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
    kind: Any = transformers.MODEL_MAPPING[type(config)]
    state = read_weights(backbone.weights)
    start = re.compile(r"(.*?)(?<![^.])(vision_model|embeddings|embedder)\.")  # Where the model itself begins.
    prefixes = [match[1] for name in state if (match := start.match(name)) and "text_model" not in name]
    state = under_prefix(state, prefixes or [""])[0]
    model, loading = kind.from_pretrained(
        None, config=config, state_dict=state, output_loading_info=True, dtype=torch.float32
    )
    missing = [name for name in loading["missing_keys"] if "pooler" not in name]
    if missing:
        raise InputError(
            f"{backbone.weights} does not fit {backbone.name}: it lacks {missing[0]}. Check `weights=`. For a "
            "checkpoint from open_clip's or DINOv2's own code, name timm's model, as in "
            "`backbone='vit_small_patch14_dinov2'`."
        )
    return model, bool(loading["missing_keys"])


def _build_transformers(backbone: Backbone) -> nn.Module:
    model, class_token = transformers_model(backbone)
    if class_token:  # A classifier's checkpoint has no trained pooling layer; its class token is the feature.
        model.pooler = None
    return _Pooled(getattr(model, "vision_model", model), class_token, backbone.preprocessing.size)


_BUILDERS = {"timm": _build_timm, "torchvision": _build_torchvision, "transformers": _build_transformers}
