"""A plain transformer's blocks, rebuilt to do less: one product for queries, keys and values, and in the last
block only the class token.

Every library names a block's layers differently, so they are recognised by the order in which they run, and a rebuilt
block is used only if it gives what the library's own does.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from ..errors import log

_AS_THEY_ARE = "The backbone's blocks are not those of a plain transformer, so they stay as they are, a little slower."
_TOLERANCE = 1e-4  # Of the features' length. It allows for fp32 sums in another order, and for no other difference.


def blocks_of(network: nn.Module) -> nn.Sequential | nn.ModuleList | None:
    """The stack within the network that holds most of its weights."""

    def weights_in(stack: nn.Module) -> int:
        return sum(weight.numel() for weight in stack.parameters())

    parts = (part for part in network.modules() if part is not network)
    stacks = [part for part in parts if isinstance(part, nn.Sequential | nn.ModuleList)]
    return max(stacks, key=weights_in, default=None)


class Block(nn.Module):
    """Attention and then an MLP, each after a layer norm and with a residual connection.

    It is made of a `block`'s `layers`, in the order in which they ran. If those are not a plain block's, that raises
    ValueError.
    """

    def __init__(self, block: nn.Module, layers: Sequence[nn.Module]) -> None:
        super().__init__()

        def between(first: nn.Module, last: nn.Module | None) -> Sequence[nn.Module]:
            stop = len(layers) if last is None else layers.index(last)
            return layers[layers.index(first) + 1 : stop]

        first_norm, second_norm = (layer for layer in layers if isinstance(layer, nn.LayerNorm))
        *qkv, projection, up, down = (layer for layer in layers if isinstance(layer, nn.Linear))
        initials = {layer: name.rpartition(".")[2][:1] for name, layer in block.named_modules()}
        qkv.sort(key=lambda layer: "qkv".find(initials[layer]))  # Some versions of a library run the queries last.

        self.heads = _heads(block)
        self.first_norm = first_norm
        self.qkv = _joined(qkv, scalings=[])
        self.projection = _joined([projection], scalings=between(projection, second_norm))
        self.second_norm = second_norm
        self.up = up
        self.activation = nn.Sequential(*between(up, down))
        self.down = _joined([down], scalings=between(down, None))

    def forward(self, tokens: Tensor, class_token_only: bool) -> Tensor:
        """`tokens` is (batch, tokens, width). So is the result, or it has the class token only."""
        qkv = self.qkv(self.first_norm(tokens)).unflatten(2, (3, self.heads, -1))
        queries, keys, values = qkv.permute(2, 0, 3, 1, 4)  # Each is (batch, heads, tokens, width of a head).
        if class_token_only:
            queries = queries[:, :, :1]
            tokens = tokens[:, :1]
        attended = scaled_dot_product_attention(queries, keys, values)
        tokens = tokens + self.projection(attended.transpose(1, 2).flatten(2))

        hidden = self.activation(self.up(self.second_norm(tokens)))
        return tokens + self.down(hidden)


def _joined(layers: Sequence[Any], scalings: Sequence[nn.Module]) -> nn.Linear:
    """One layer with the outputs of all, and with the channel scales that follow them."""
    weight = torch.cat([layer.weight for layer in layers])
    biases = [weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias for layer in layers]
    bias = torch.cat(biases)
    scale = nn.Sequential(*scalings)(torch.ones_like(bias))
    joined = nn.Linear(weight.shape[1], len(weight), device="meta")
    joined.weight = nn.Parameter(weight * scale[:, None])
    joined.bias = nn.Parameter(bias * scale)
    return joined


class Stack(nn.Module):
    """All the blocks, in the place of one. With `class_token`, nothing reads the other tokens after the last."""

    def __init__(self, blocks: Sequence[Block], as_tuple: bool) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.as_tuple = as_tuple
        self.class_token = False

    def forward(self, tokens: Tensor, *_: Any, **__: Any) -> Tensor | tuple[Tensor]:
        for block in self.blocks:
            is_last = block is self.blocks[-1]
            tokens = block(tokens, self.class_token and is_last)
        return (tokens,) if self.as_tuple else tokens


class _Trace(NamedTuple):
    """What one pass through a network showed."""

    features: Tensor
    layers: dict[nn.Module, list[nn.Module]]  # For each block, its innermost modules in the order in which they ran.
    block_outputs: list[Any]  # What the first block returned.


@torch.no_grad()
def rebuild(network: nn.Module, image: Tensor) -> bool:
    """Put a `Stack` in the place of the network's blocks, unless it gives other features for the `image`."""
    blocks = blocks_of(network)
    if not blocks or not any(isinstance(layer, nn.LayerNorm) for layer in blocks.modules()):
        return False
    trace = _traced(network, blocks, image)
    try:
        rebuilt = [Block(block, layers) for block, layers in trace.layers.items()]
        stack = Stack(rebuilt, as_tuple=isinstance(trace.block_outputs[0], tuple))
    except (ValueError, RuntimeError, TypeError, IndexError):
        log.info(_AS_THEY_ARE)
        return False

    del blocks[:]
    blocks.append(stack)
    for class_token in (True, False):
        stack.class_token = class_token
        with suppress(ValueError, RuntimeError, IndexError):
            error = (network(image) - trace.features).norm()
            if error <= _TOLERANCE * trace.features.norm():
                return True

    del blocks[:]
    blocks.extend(trace.layers.keys())
    log.info(_AS_THEY_ARE)
    return False


def _traced(network: nn.Module, blocks: nn.Sequential | nn.ModuleList, image: Tensor) -> _Trace:
    block_of = {}
    for block in blocks:
        for layer in block.modules():
            if not list(layer.children()):
                block_of[layer] = block
    layers: dict[nn.Module, list[nn.Module]] = {block: [] for block in blocks}
    block_outputs = []

    def note_layer(layer: nn.Module, inputs: Any) -> None:
        layers[block_of[layer]].append(layer)

    def note_output(block: nn.Module, inputs: Any, output: Any) -> None:
        block_outputs.append(output)

    hooks = [layer.register_forward_pre_hook(note_layer) for layer in block_of]
    hooks.append(blocks[0].register_forward_hook(note_output))
    features = network(image)
    for hook in hooks:
        hook.remove()
    return _Trace(features, layers, block_outputs)


def _heads(block: nn.Module) -> int:
    """The number of attention heads, under timm's name for it or transformers'."""
    for part in block.modules():
        for name in ("num_heads", "num_attention_heads"):
            if hasattr(part, name):
                return getattr(part, name)
    return 1
