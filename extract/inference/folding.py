"""Folding each batch norm into the convolution before it."""

from collections import Counter
from collections.abc import Iterable

from torch import fx, nn
from torch.nn.utils import fuse_conv_bn_eval


def fold_batch_norm(network: nn.Module) -> list[str]:
    """Fold the network in place, and return the reasons why any of it could not be.

    A module that cannot be traced is folded part by part.
    """
    if not _any_batch_norm(module for module in network.modules() if module is not network):
        return []
    try:
        graph = fx.Tracer().trace(network)
    except Exception as error:  # Tracing fails in many ways on control flow that depends on the input.
        reasons = []
        if _any_batch_norm(network.children()):
            reasons.append(f"{type(network).__name__} cannot be traced ({error})")
        for child in network.children():
            reasons += fold_batch_norm(child)
        return reasons
    _fold_along(graph, network)
    return []


def _any_batch_norm(modules: Iterable[nn.Module]) -> bool:
    return any(type(module) is nn.BatchNorm2d for module in modules)


def _fold_along(graph: fx.Graph, network: nn.Module) -> None:
    """A pair can be folded if each of the two runs only once, and nothing but the norm reads the convolution."""
    calls = [node for node in graph.nodes if node.op == "call_module"]
    uses = Counter(node.target for node in calls)
    used_once = {node: network.get_submodule(str(node.target)) for node in calls if uses[node.target] == 1}
    for node, layer in used_once.items():
        if type(layer) is not nn.Conv2d or len(node.users) != 1:
            continue
        (reader,) = node.users
        norm = used_once.get(reader)
        if type(norm) is nn.BatchNorm2d and norm.track_running_stats:
            network.set_submodule(str(node.target), fuse_conv_bn_eval(layer, norm))
            network.set_submodule(str(reader.target), nn.Identity())
