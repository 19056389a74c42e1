"""Rewrite a frozen convolutional network for speed: folded batch norm, and on the CPU fused, prepacked layers."""

import functools
import operator
from collections.abc import Callable

import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.optimization import fuse
from torch.fx.passes.shape_prop import ShapeProp

from . import winograd

# Given a convolution, whether a ReLU follows, and the shape of its input: a module of (input, residual or None).
Replacement = Callable[[nn.Conv2d, bool, list[int]], nn.Module]


def fold_batch_norm(network: nn.Module) -> nn.Module:
    """The network as a graph without batch norm, or unchanged if it has none or cannot be traced."""
    if not any(type(module) is nn.BatchNorm2d for module in network.modules()):
        return network
    try:
        return fuse(network, inplace=True)
    except Exception:  # Tracing fails in many ways on control flow that depends on the input.
        return network


class PackedConv(nn.Module):
    """Convolution, residual sum and ReLU in one oneDNN call, with the weights already in its layout."""

    def __init__(self, conv: nn.Conv2d, relu: bool, shape: list[int], dtype: torch.dtype) -> None:
        super().__init__()
        self.relu = relu
        self.geometry = (list(conv.padding), list(conv.stride), list(conv.dilation), conv.groups)
        weight = conv.weight.detach().to(dtype).contiguous()
        self.weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *self.geometry, shape)
        self.bias = None if conv.bias is None else conv.bias.detach().to(dtype)
        self.overwrites = False

    def forward(self, images: Tensor, residual: Tensor | None = None) -> Tensor:
        layer = (self.weight, self.bias, *self.geometry)
        if residual is None:
            return torch.ops.mkldnn._convolution_pointwise(images, *layer, "relu" if self.relu else "none", [], "")
        then: tuple = ("add", 1.0, "relu" if self.relu else None, [], None)
        if self.overwrites:
            return torch.ops.mkldnn._convolution_pointwise_.binary(residual, images, *layer, *then)
        return torch.ops.mkldnn._convolution_pointwise.binary(images, residual, *layer, *then)


@functools.cache
def packing_works(dtype: torch.dtype) -> bool:
    """`PackedConv` calls private operators, which a release may drop or change, and not every processor has bf16."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        conv, images = nn.Conv2d(8, 8, 1), torch.rand(1, 8, 4, 4).contiguous(memory_format=torch.channels_last)
        wanted, images = conv(images), images.to(dtype)
        try:
            packed = PackedConv(conv, False, list(images.shape), dtype)
            found = [packed(images), packed(images, 0 * images)]
            packed.overwrites = True
            found.append(packed(images, 0 * images))
        except (AttributeError, RuntimeError, TypeError):
            return False
    return all(torch.allclose(output.float(), wanted, atol=0.05) for output in found)


def for_cpu(network: fx.GraphModule, example: Tensor, dtype: torch.dtype) -> nn.Module:
    """Replace every convolution by its fastest form for batches shaped like `example`."""

    def fastest(conv: nn.Conv2d, relu: bool, shape: list[int]) -> nn.Module:
        # Winograd trades multiplications for passes over memory. That is only known to pay with AVX2.
        if dtype == torch.float32 and winograd.suits(conv) and torch.backends.cpu.get_cpu_capability() == "AVX2":
            return winograd.WinogradConv(conv, relu)
        return PackedConv(conv, relu, shape, dtype)

    return replace_convolutions(network, example, fastest).to(dtype)


def replace_convolutions(network: fx.GraphModule, example: Tensor, replacement: Replacement) -> fx.GraphModule:
    """Swap each convolution, with the residual sum and ReLU that follow it, for one module."""
    graph = network.graph

    def module_of(node: fx.Node | None) -> nn.Module | None:
        return network.get_submodule(str(node.target)) if node and node.op == "call_module" else None

    def only_user(node: fx.Node) -> fx.Node | None:
        return next(iter(node.users)) if len(node.users) == 1 else None

    def shape_of(node: object) -> list[int] | None:
        return (
            list(node.meta["tensor_meta"].shape) if isinstance(node, fx.Node) and "tensor_meta" in node.meta else None
        )

    for node in list(graph.nodes):
        if type(module_of(node)) is nn.Identity:
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
    with torch.no_grad():
        ShapeProp(network).propagate(example[:1])
    for node in list(graph.nodes):
        conv = module_of(node)
        if type(conv) is not nn.Conv2d or conv.padding_mode != "zeros" or isinstance(conv.padding, str):
            continue
        chain, residual = [node], None
        user = only_user(node)
        if user and user.target is operator.add and user.args[0] is node and shape_of(user.args[1]) == shape_of(node):
            chain, residual = [node, user], user.args[1]
            user = only_user(user)
        relu = type(module_of(user)) is nn.ReLU
        if user and relu:
            chain.append(user)
        network.add_module(
            f"fused_{node.name}", replacement(conv, relu, [len(example), *(shape_of(node.args[0]) or [])[1:]])
        )
        with graph.inserting_after(chain[-1]):
            fused = graph.call_module(f"fused_{node.name}", (node.args[0], residual))
        fused.meta = node.meta | {"fused": True}
        chain[-1].replace_all_uses_with(fused)
        for old in reversed(chain):
            graph.erase_node(old)
    for node in graph.nodes:
        layer = module_of(node)
        if isinstance(layer, PackedConv):
            layer.overwrites = may_overwrite(node)
    network.delete_all_unused_submodules()
    network.recompile()
    return network


def may_overwrite(node: fx.Node) -> bool:
    """Whether a fused convolution may write over its residual: only such layers made and read it, and none later."""
    images, residual = node.args
    if not isinstance(residual, fx.Node) or residual is images:
        return False
    return all(other.meta.get("fused", False) and other <= node for other in (residual, *residual.users))
