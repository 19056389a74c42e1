"""Folding each batch norm into the convolution before it."""

from collections import Counter

from torch import fx, nn
from torch.nn.utils import fuse_conv_bn_eval


def fold_batch_norm(network: nn.Module) -> list[str]:
    """In place. A module that cannot be traced is folded part by part. Returns why any of it could not be."""
    if not any(type(module) is nn.BatchNorm2d for module in list(network.modules())[1:]):
        return []
    try:
        calls = [node for node in fx.Tracer().trace(network).nodes if node.op == "call_module"]
    except Exception as error:  # Tracing fails in many ways on control flow that depends on the input.
        has_its_own = any(type(part) is nn.BatchNorm2d for part in network.children())
        reasons = [f"{type(network).__name__} cannot be traced ({error})"] * has_its_own
        return reasons + [reason for part in network.children() for reason in fold_batch_norm(part)]
    uses = Counter(node.target for node in calls)
    only_once = {node: network.get_submodule(str(node.target)) for node in calls if uses[node.target] == 1}
    for node, layer in only_once.items():
        if type(layer) is nn.Conv2d and len(node.users) == 1:
            norm = only_once.get(after := next(iter(node.users)))
            if type(norm) is nn.BatchNorm2d and norm.track_running_stats:
                network.set_submodule(str(node.target), fuse_conv_bn_eval(layer, norm))
                network.set_submodule(str(after.target), nn.Identity())
    return []
