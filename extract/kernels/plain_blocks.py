"""A plain transformer's blocks, rebuilt to do less: one product for queries, keys and values, and fewer tokens.

Every library names a block's layers differently, so they are recognised by the order in which they run, and a rebuilt
block is used only if it gives what the library's own does.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from .token_merging import merge_tokens

_MERGING_FROM = 1 / 3  # Of the depth. Earlier merges cost several times the error.
# The share of its tokens that a block merges away. int8 gains less where layers are narrow, so more must go there.
_NARROW, _NARROW_SHARE, _WIDE_SHARE = 512, 0.15, 0.06
_LEAST_WORTH = 0.2  # Of a patch that the class token ignores, where the usual patch adds 1 to this.


def blocks_of(network: nn.Module) -> nn.Sequential | nn.ModuleList | None:
    """The stack that holds most of the network's weights."""
    stacks = [part for part in list(network.modules())[1:] if isinstance(part, nn.Sequential | nn.ModuleList)]
    return max(stacks, key=lambda stack: sum(weight.numel() for weight in stack.parameters()), default=None)


class Block(nn.Module):
    """From `layers` in the order in which they ran. Raises ValueError unless that is a plain block's."""

    def __init__(self, layers: Sequence[nn.Module], heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.first_norm, self.second_norm = (layer for layer in layers if isinstance(layer, nn.LayerNorm))
        *inputs, attended, self.up, down = (layer for layer in layers if isinstance(layer, nn.Linear))
        self.activation = nn.Sequential(*layers[layers.index(self.up) + 1 : layers.index(down)])
        self.inputs = _joined(inputs, [])
        self.attended = _joined([attended], layers[layers.index(attended) + 1 : layers.index(self.second_norm)])
        self.down = _joined([down], layers[layers.index(down) + 1 :])

    def forward(
        self, tokens: Tensor, sizes: Tensor, share: float, class_token: bool, last: bool
    ) -> tuple[Tensor, Tensor]:
        """A token is attended to as much as the `sizes` patches that it stands for would be."""
        queries, keys, values = (
            self.inputs(self.first_norm(tokens)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        if class_token and last:
            queries, tokens = queries[:, :, :1], tokens[:, :1]
        bias = sizes.log()[:, None, None]
        attended = scaled_dot_product_attention(queries, keys, values, bias if bias.any() else None)
        tokens = self.attended(attended.transpose(1, 2).flatten(2)).add_(tokens)
        if share and not last:
            worth = sizes
            if class_token:
                attention = (queries[:, :, :1] @ keys.mT / keys.shape[3] ** 0.5 + bias).softmax(3).mean((1, 2))
                worth = attention * sizes.sum(1, keepdim=True) + _LEAST_WORTH * sizes
            tokens, sizes = merge_tokens(tokens, sizes, self.second_norm(tokens), worth, share)
        return self.down(self.activation(self.up(self.second_norm(tokens)))).add_(tokens), sizes


def _joined(layers: Sequence[Any], scalings: Sequence[nn.Module]) -> nn.Linear:
    """One layer with the outputs of all, and with the channel scales that follow them."""
    weight = torch.cat([layer.weight for layer in layers])
    bias = torch.cat([weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias for layer in layers])
    scale = nn.Sequential(*scalings)(torch.ones_like(bias))
    joined = nn.Linear(weight.shape[1], len(weight), device="meta")
    joined.weight, joined.bias = nn.Parameter(weight * scale[:, None]), nn.Parameter(bias * scale)
    return joined


class Stack(nn.Module):
    """All the blocks, in the place of one. With `class_token`, nothing reads the other tokens after the last."""

    def __init__(self, blocks: Sequence[Block], as_tuple: bool) -> None:
        super().__init__()
        self.blocks, self.as_tuple, self.class_token, self.share = nn.ModuleList(blocks), as_tuple, False, 0.0

    def forward(self, tokens: Tensor, *_: Any, **__: Any) -> Tensor | tuple[Tensor]:
        sizes, depth = torch.ones_like(tokens[..., 0]), len(self.blocks)
        for number, block in enumerate(self.blocks):
            share = self.share if number >= _MERGING_FROM * depth else 0
            tokens, sizes = block(tokens, sizes, share, self.class_token, number == depth - 1)
        return (tokens,) if self.as_tuple else tokens


@torch.no_grad()
def rebuild(network: nn.Module, blocks: nn.Sequential | nn.ModuleList, image: Tensor) -> bool:
    """Put a `Stack` in the place of the network's `blocks`, unless it gives other features for the `image`."""
    ran: dict[nn.Module, list[nn.Module]] = {block: [] for block in blocks}
    owners = {layer: block for block in blocks for layer in block.modules() if not any(True for _ in layer.children())}
    outputs: list[Any] = []
    hooks = [layer.register_forward_pre_hook(lambda layer, _: ran[owners[layer]].append(layer)) for layer in owners]
    hooks.append(blocks[0].register_forward_hook(lambda _, __, output: outputs.append(output)))
    wanted = network(image)
    for hook in hooks:
        hook.remove()
    try:
        stack = Stack([Block(layers, _heads(block)) for block, layers in ran.items()], isinstance(outputs[0], tuple))
    except (ValueError, RuntimeError, TypeError):
        return False
    del blocks[:]
    blocks.append(stack)

    def agrees(class_token: bool, share: float, tolerance: float) -> bool:
        stack.class_token, stack.share = class_token, share
        try:
            return bool((network(image) - wanted).norm() <= tolerance * wanted.norm())
        except (ValueError, RuntimeError, IndexError):
            return False

    if agrees(True, 0, 1e-4) or agrees(False, 0, 1e-4):
        narrow = next(stack.parameters()).shape[-1] < _NARROW
        # Some networks lay their tokens out as a picture again, and so need them all.
        if not agrees(stack.class_token, _NARROW_SHARE if narrow else _WIDE_SHARE, 1):
            stack.share = 0
        return True
    del blocks[:]
    blocks.extend(ran)
    return False


def _heads(block: nn.Module) -> int:
    names = "num_heads", "num_attention_heads"
    return next((getattr(part, name) for part in block.modules() for name in names if hasattr(part, name)), 1)
