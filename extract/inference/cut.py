"""A network in two parts that run by themselves: the frozen trunk, and the top that is trained.

Every library wires its networks differently, so neither part is rebuilt. The network's own `forward` runs both: it is
stopped where the trunk ends, or hurried to where the top begins.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

from ..errors import InputError
from .plain_blocks import blocks_of

ALL_STAGES = 5
ALL_BUT_THE_LAST_BLOCK = -1


def first_trained(network: nn.Module, frozen_stages: int) -> nn.Module | None:
    """What follows the stem and `frozen_stages` - 1 stages. A plain stack of blocks is cut in quarters."""
    if frozen_stages in (0, ALL_STAGES):
        return None if frozen_stages else network
    if hasattr(network, "layer4"):
        stack = [network.get_submodule(f"layer{stage}") for stage in (1, 2, 3, 4)]
    else:
        stack = list(blocks_of(network) or ())
    if len(stack) < 4:
        raise InputError(f"This backbone has no stages that can be told apart. Set frozen_stages to 0 or {ALL_STAGES}.")
    if frozen_stages == ALL_BUT_THE_LAST_BLOCK:
        return _last_block(stack[-1])
    return stack[(frozen_stages - 1) * len(stack) // 4]


def _last_block(last: nn.Module) -> nn.Module:
    """The `last` of a stack is a block, or a stage that repeats one kind of block."""
    inside = list(last if isinstance(last, nn.Sequential) else blocks_of(last) or ())
    is_a_stage = len(inside) > 1 and len(set(map(type, inside))) == 1
    return inside[-1] if is_a_stage else last


class _Reached(Exception):
    """Carries the trunk's output out of the network."""


class Cut:
    """The top begins at the module `first`, or is empty. `image` is a batch of one, and may show anything."""

    def __init__(self, network: nn.Module, first: nn.Module | None, image: Tensor) -> None:
        end = nn.Identity()
        self._whole = nn.Sequential(network, end)
        self._first = end if first is None else first
        self._image = image
        self._outputs: dict[nn.Module, Any] = {}  # For that image, of the largest modules that make up the trunk.
        parents = [module for module in self._whole.modules() if self._first in module.modules()]
        with ExitStack() as hooks:
            for child in (child for parent in parents for child in parent.children()):
                hooks.enter_context(child.register_forward_hook(self._remember))
            self.trunk(image)

    def _remember(self, module: nn.Module, inputs: Any, output: Any) -> None:
        self._outputs[module] = output

    def trunk(self, images: Tensor) -> Tensor:
        def stop(module: nn.Module, inputs: tuple[Any, ...]) -> None:
            raise _Reached(inputs[0])

        with self._first.register_forward_pre_hook(stop):
            try:
                self._whole(images)
            except _Reached as reached:
                return reached.args[0]
        raise ValueError("the network never reaches the top's first module")

    def top(self, trunk_output: Tensor) -> Tensor:
        def swap(module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            return trunk_output, *inputs[1:]

        with self._trunk_skipped(), self._first.register_forward_pre_hook(swap):
            return self._whole(self._image)

    @contextmanager
    def _trunk_skipped(self) -> Iterator[None]:
        for module, output in self._outputs.items():
            module.forward = lambda *_, output=output, **__: output
        try:
            yield
        finally:
            for module in self._outputs:
                del module.forward
