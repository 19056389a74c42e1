"""A plain transformer's blocks, rebuilt to do less: one product for queries, keys and values, and in the last
block only the class token.

Every library names a block's layers differently, so they are recognised by the order in which they run, and a rebuilt
block is used only if it gives what the library's own does.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from ..errors import log

_AS_THEY_ARE = "The backbone's blocks are not those of a plain transformer, so they stay as they are, a little slower."


def blocks_of(network: nn.Module) -> nn.Sequential | nn.ModuleList | None:
    """The stack that holds most of the network's weights."""
    stacks = [part for part in list(network.modules())[1:] if isinstance(part, nn.Sequential | nn.ModuleList)]
    return max(stacks, key=lambda stack: sum(weight.numel() for weight in stack.parameters()), default=None)


class Block(nn.Module):
    """From a `block`'s `layers` in the order in which they ran. Raises ValueError unless that is a plain block's."""

    def __init__(self, block: nn.Module, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.heads = _heads(block)
        self.first_norm, self.second_norm = (layer for layer in layers if isinstance(layer, nn.LayerNorm))
        *inputs, attended, self.up, down = (layer for layer in layers if isinstance(layer, nn.Linear))
        self.activation = nn.Sequential(*layers[layers.index(self.up) + 1 : layers.index(down)])
        initials = {layer: name.rpartition(".")[2][:1] for name, layer in block.named_modules()}
        inputs.sort(key=lambda layer: "qkv".find(initials[layer]))  # Some versions of a library run the queries last.
        self.inputs = _joined(inputs, [])
        self.attended = _joined([attended], layers[layers.index(attended) + 1 : layers.index(self.second_norm)])
        self.down = _joined([down], layers[layers.index(down) + 1 :])

    def forward(self, tokens: Tensor, class_token_only: bool) -> Tensor:
        inputs = self.inputs(self.first_norm(tokens))
        queries, keys, values = inputs.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if class_token_only:
            queries = queries[:, :, :1]
            tokens = tokens[:, :1]
        attended = scaled_dot_product_attention(queries, keys, values)
        tokens = tokens + self.attended(attended.transpose(1, 2).flatten(2))
        return tokens + self.down(self.activation(self.up(self.second_norm(tokens))))


def _joined(layers: Sequence[Any], scalings: Sequence[nn.Module]) -> nn.Linear:
    """One layer with the outputs of all, and with the channel scales that follow them."""
    weight = torch.cat([layer.weight for layer in layers])
    bias = torch.cat([weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias for layer in layers])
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
            tokens = block(tokens, self.class_token and block is self.blocks[-1])
        return (tokens,) if self.as_tuple else tokens


@torch.no_grad()
def rebuild(network: nn.Module, image: Tensor) -> bool:
    """Put a `Stack` in the place of the network's blocks, unless it gives other features for the `image`."""
    blocks = blocks_of(network)
    if not blocks or not any(isinstance(layer, nn.LayerNorm) for layer in blocks.modules()):
        return False
    ran: dict[nn.Module, list[nn.Module]] = {block: [] for block in blocks}
    owners = {layer: block for block in blocks for layer in block.modules() if not any(True for _ in layer.children())}
    outputs: list[Any] = []
    hooks = [layer.register_forward_pre_hook(lambda layer, _: ran[owners[layer]].append(layer)) for layer in owners]
    hooks.append(blocks[0].register_forward_hook(lambda _, __, output: outputs.append(output)))
    wanted = network(image)
    for hook in hooks:
        hook.remove()
    try:
        stack = Stack([Block(block, layers) for block, layers in ran.items()], isinstance(outputs[0], tuple))
    except (ValueError, RuntimeError, TypeError, IndexError):
        log.info(_AS_THEY_ARE)
        return False
    del blocks[:]
    blocks.append(stack)

    for class_token in (True, False):
        stack.class_token = class_token
        with suppress(ValueError, RuntimeError, IndexError):
            if (network(image) - wanted).norm() <= 1e-4 * wanted.norm():
                return True
    del blocks[:]
    blocks.extend(ran)
    log.info(_AS_THEY_ARE)
    return False


def _heads(block: nn.Module) -> int:
    names = "num_heads", "num_attention_heads"
    return next((getattr(part, name) for part in block.modules() for name in names if hasattr(part, name)), 1)
