"""Tracing what a run does to one image into an ONNX graph."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

from .one_image import Outputs
from .onnx_graph import OPSET
from .onnx_rewriting import SplitModel, portable

Decision = Callable[[Tensor], Outputs]  # It takes one image's (1, dimension) features.


def traced(features: nn.Module, decision: Decision, inputs: tuple[Tensor, ...]) -> SplitModel:
    """The graph of `decision(features(*inputs))`, for an image of any number of squares."""
    whole = _FeaturesThenDecision(features, _recorded(decision, features(*inputs))).eval()
    squares = torch.export.Dim("squares")  # Only a long image has more than one.
    shapes = tuple({0: squares} if len(tensor) > 1 else {} for tensor in inputs)
    program = torch.onnx.export(
        whole, inputs, dynamic_shapes=(shapes,), opset_version=OPSET, dynamo=True, verbose=False
    )
    return portable(program)


def _recorded(decision: Decision, example: Tensor) -> GraphModule:
    """A head reads numbers out of its fitted tensors, which torch.export cannot follow. A record of a real run can."""
    module = make_fx(lambda rows: tuple(decision(rows)), _error_on_data_dependent_ops=False)(example)
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.clamp.default):
        if any(isinstance(bound, float) for bound in node.args):  # The exporter refuses an integer bound beside it.
            node.args = tuple(float(bound) if isinstance(bound, int) else bound for bound in node.args)
    module.graph.eliminate_dead_code()
    module.recompile()
    return module


class _FeaturesThenDecision(nn.Module):
    def __init__(self, features: nn.Module, decision: nn.Module) -> None:
        super().__init__()
        self.features = features
        self.decision = decision

    def forward(self, *views: Tensor) -> Any:
        return self.decision(self.features(*views))


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hide the exporter's many warnings, which a user can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
