"""From a checkpoint as its trainer laid it out to the tensors of a network."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path

from torch import Tensor, nn

from ..errors import InputError, some

State = dict[str, Tensor]

# MoCo's key encoder, DINO's student, BYOL's target, and averaged weights.
_OTHER_COPY = re.compile(r"encoder_k|momentum|student|target|(?<![a-z])ema(?![a-z])")
_CHUNK = re.compile(r"^blocks\.\d+\.(?=\d+\.)")  # DINOv2 trains its blocks in chunks, and numbers them through.
_REGISTERS = {"register_tokens", "reg_token"}  # A network without these would fit, and give other features.


def under_prefix(state: State, prefixes: Iterable[str]) -> list[State]:
    """The tensors under each prefix, without it. First comes the copy of a network that its trainer would evaluate."""
    ordered = sorted(set(prefixes), key=lambda prefix: (bool(_OTHER_COPY.search(prefix)), len(prefix), prefix))
    return [{name[len(p) :]: value for name, value in state.items() if name.startswith(p)} for p in ordered]


def fitted_to(network: nn.Module, state: State) -> tuple[State, list[str]]:
    """The network's tensors, wherever a checkpoint keeps them, and those that are missing, spare or of the wrong shape.

    Whatever lies outside the network's own modules, such as a classifier or a queue, does not count.
    """
    wanted = {name: value for name, value in network.state_dict().items() if not name.endswith("num_batches_tracked")}
    modules = {name.partition(".")[0] for name in wanted} | _REGISTERS
    tried = []
    for copy in _copies(network, state, wanted):
        own = {name: value for name, value in copy.items() if name.partition(".")[0] in modules}
        wrong = [name for name, value in wanted.items() if name not in own or own[name].shape != value.shape]
        spare = [name for name in own if name not in wanted and not name.endswith("num_batches_tracked")]
        if not wrong + spare:
            return own, []
        tried.append((own, wrong + spare))
    return min(tried, key=lambda copy: len(copy[1]))


def load_into(network: nn.Module, state: State, path: Path, backbone: str) -> nn.Module:
    state, wrong = fitted_to(network, state)
    if wrong:
        raise InputError(
            f"{path} does not fit {backbone}: see {some(wrong, 3)}. Check that `backbone=` is the network that it was "
            "trained as, and leave out any `image_size=`."
        )
    network.load_state_dict(state, strict=False)
    return network


def _copies(network: nn.Module, state: State, wanted: State) -> Iterator[State]:
    """Each part of the checkpoint that could be the network: first under its own names, and then converted."""
    first = next(iter(wanted))
    prefixes = [name.removesuffix(first) for name in state if f".{name}".endswith(f".{first}")]
    yield from under_prefix(state, prefixes or [""])

    sizes = Counter(prefix for name in state for prefix in accumulate(re.findall(r"[^.]*\.", name), initial=""))
    for part in under_prefix(state, (prefix for prefix, size in sizes.items() if 2 * size >= len(wanted))):
        yield _with_named_layers(network, part)
        yield _converted_by_timm(network, part)


def _with_named_layers(network: nn.Module, state: State) -> State:
    """A network that was made a Sequential has numbers in place of its layers' names."""
    names = [name for name, layer in network.named_children() if layer.state_dict()]
    numbers = sorted({int(layer) for key in state if (layer := key.partition(".")[0]).isdecimal()})
    name_of = dict(zip(map(str, numbers), names, strict=False))
    split = ((*key.partition("."), value) for key, value in state.items())
    return {name_of[layer] + dot + rest: value for layer, dot, rest, value in split if layer in name_of}


def _converted_by_timm(network: nn.Module, state: State) -> State:
    """timm knows the layouts of open_clip, DINOv2 and others. It also fits the positions to the network's size."""
    convert = getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None)
    if convert is None:
        return {}
    unchunked = {_CHUNK.sub("blocks.", name): value for name, value in state.items()}
    try:
        converted = convert(unchunked, network)
    except Exception:  # On a part that is no such network, it fails in many ways.
        return {}
    # It would even resample the patches of another network to fit.
    sizes = {value.numel() for value in state.values()}
    return {name: value for name, value in converted.items() if value.ndim < 4 or value.numel() in sizes}
