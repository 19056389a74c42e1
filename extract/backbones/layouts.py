"""From a checkpoint as its trainer laid it out to the tensors of a network."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from torch import Tensor, nn

from ..errors import InputError, some

State = dict[str, Tensor]

# The copies of a network that a trainer does not evaluate:
# MoCo's key encoder, DINO's student, BYOL's target, and averaged weights.
_OTHER_COPY = re.compile(r"encoder_k|momentum|student|target|(?<![a-z])ema(?![a-z])")
_CHUNK = re.compile(r"^blocks\.\d+\.(?=\d+\.)")  # DINOv2 trains its blocks in chunks, and numbers them through.
_REGISTERS = {"register_tokens", "reg_token"}  # A network without these would fit, and give other features.


class Match(NamedTuple):
    """The part of a checkpoint that is taken for a network."""

    tensors: State  # Under the network's own names.
    misfits: list[str]  # The names of the tensors that are missing, of the wrong shape, or spare.


def under_prefixes(state: State, prefixes: Iterable[str]) -> list[State]:
    """The tensors under each prefix, without it. First comes the copy of a network that its trainer would evaluate."""

    def preference(prefix: str) -> tuple[bool, int, str]:
        return bool(_OTHER_COPY.search(prefix)), len(prefix), prefix

    return [_under(state, prefix) for prefix in sorted(set(prefixes), key=preference)]


def _under(state: State, prefix: str) -> State:
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}


def best_match(network: nn.Module, state: State) -> Match:
    """The network's tensors, wherever a checkpoint keeps them, or else the part of it that comes closest.

    Whatever lies outside the network's own modules, such as a classifier or a queue, does not count.
    """
    wanted = {name: value for name, value in network.state_dict().items() if not _is_batch_counter(name)}
    modules = {name.partition(".")[0] for name in wanted} | _REGISTERS
    matches = []
    for candidate in _candidates(network, state, wanted):
        own = {name: value for name, value in candidate.items() if name.partition(".")[0] in modules}
        wrong = [name for name, value in wanted.items() if name not in own or own[name].shape != value.shape]
        spare = [name for name in own if name not in wanted and not _is_batch_counter(name)]
        match = Match(own, wrong + spare)
        if not match.misfits:
            return match
        matches.append(match)
    return min(matches, key=lambda match: len(match.misfits))


def _is_batch_counter(name: str) -> bool:
    return name.endswith("num_batches_tracked")


def load_into(network: nn.Module, state: State, path: Path, backbone: str) -> nn.Module:
    """The network, with its weights from a checkpoint's `state`. `path` and `backbone` are for the message."""
    match = best_match(network, state)
    if match.misfits:
        raise InputError(
            f"{path} does not fit {backbone}: see {some(match.misfits, 3)}. Check that `backbone=` is the network that "
            "it was trained as, and leave out any `image_size=`."
        )
    network.load_state_dict(match.tensors, strict=False)
    return network


def _candidates(network: nn.Module, state: State, wanted: State) -> Iterator[State]:
    """Each part of the checkpoint that could be the network: first under its own names, and then converted."""
    first = next(iter(wanted))
    prefixes = [name.removesuffix(first) for name in state if name == first or name.endswith(f".{first}")]
    yield from under_prefixes(state, prefixes or [""])

    tensors_under = Counter(prefix for name in state for prefix in _prefixes_of(name))
    large_enough = [prefix for prefix, count in tensors_under.items() if 2 * count >= len(wanted)]
    for part in under_prefixes(state, large_enough):
        yield _with_named_layers(network, part)
        yield _converted_by_timm(network, part)


def _prefixes_of(name: str) -> Iterator[str]:
    """For `a.b.c`, they are the empty one, `a.` and `a.b.`."""
    return accumulate(re.findall(r"[^.]*\.", name), initial="")


def _with_named_layers(network: nn.Module, state: State) -> State:
    """A network that was made a Sequential has numbers in place of its layers' names. This puts the names back."""
    names = [name for name, layer in network.named_children() if layer.state_dict()]
    saved_layers = {key.partition(".")[0] for key in state}
    numbers = sorted({int(layer) for layer in saved_layers if layer.isdecimal()})
    name_of = dict(zip(map(str, numbers), names, strict=False))

    renamed = {}
    for key, value in state.items():
        layer, dot, rest = key.partition(".")
        if layer in name_of:
            renamed[name_of[layer] + dot + rest] = value
    return renamed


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
    # timm would even resample another network's patch embedding to fit, so a kernel of a new size is left out.
    sizes = {value.numel() for value in state.values()}
    return {name: value for name, value in converted.items() if value.ndim < 4 or value.numel() in sizes}
