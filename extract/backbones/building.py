"""Building a network from its architecture and weights, with torchvision, timm or transformers."""

import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from .preprocessing import Preprocessing
from .weights import load_into, read_weights, under_prefix


@dataclass(frozen=True)
class Blueprint:
    """`architecture` is enough to rebuild the network from `weights`."""

    name: str
    architecture: dict[str, Any]
    weights: Path
    preprocessing: Preprocessing


def headless(model: str) -> nn.Module:
    from torchvision import models

    network = models.get_model(model)
    name, head = list(network.named_children())[-1]
    if isinstance(head, nn.Sequential):
        head[-1] = nn.Identity()
    else:
        setattr(network, name, nn.Identity())
    return network


def _build_torchvision(backbone: Blueprint) -> nn.Module:
    network = headless(backbone.architecture["model"])
    return load_into(network, read_weights(backbone.weights), backbone.weights, backbone.name)


def _build_timm(backbone: Blueprint) -> nn.Module:
    import timm

    model, arguments = backbone.architecture["model"], backbone.architecture["arguments"]
    network = timm.create_model(model, **{**arguments, "num_classes": 0})
    config: Any = network.pretrained_cfg
    if config.get("fixed_input_size") and backbone.preprocessing.size != config["input_size"][-1]:
        raise InputError(f"{backbone.name} only takes images of {config['input_size'][-1]} pixels. Use that size.")
    return load_into(network, read_weights(backbone.weights), backbone.weights, backbone.name)


class _Pooled(nn.Module):
    """A transformers vision model that returns one vector per image."""

    def __init__(self, model: nn.Module, class_token: bool) -> None:
        super().__init__()
        self.model, self.class_token = model, class_token

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images)
        pooled = None if self.class_token else getattr(output, "pooler_output", None)
        return output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)


def require_library(backbone: Blueprint) -> None:
    if backbone.architecture["library"] == "transformers" and not find_spec("transformers"):
        raise InputError(f"{backbone.name} needs the transformers library. Run: pip install transformers")


def transformers_model(backbone: Blueprint) -> tuple[Any, bool]:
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
    state = under_prefix(
        state, [match[1] for name in state if (match := start.match(name)) and "text_model" not in name] or [""]
    )[0]
    model, loading = kind.from_pretrained(
        None, config=config, state_dict=state, output_loading_info=True, dtype=torch.float32
    )
    missing = [name for name in loading["missing_keys"] if "pooler" not in name]
    if missing:
        raise InputError(f"{backbone.weights} does not fit {backbone.name}: it lacks {missing[0]}. Check `weights=`.")
    return model, bool(loading["missing_keys"])


def _build_transformers(backbone: Blueprint) -> nn.Module:
    model, class_token = transformers_model(backbone)
    if class_token:  # A classifier's checkpoint has no trained pooling layer; its class token is the feature.
        model.pooler = None
    return _Pooled(getattr(model, "vision_model", model), class_token)


BUILDERS = {"timm": _build_timm, "torchvision": _build_torchvision, "transformers": _build_transformers}
