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

_STAGES = 4  # A ResNet's, after its stem.
# Two values of `frozen_stages`, which counts the stem as one.
ALL_STAGES = _STAGES + 1
ALL_BUT_THE_LAST_BLOCK = -1


def first_trained(network: nn.Module, frozen_stages: int) -> nn.Module | None:
    """The module that follows the stem and `frozen_stages` - 1 stages, or None if nothing is trained.

    A plain stack of blocks has no stages, and is cut in quarters.
    """
    if frozen_stages == 0:
        return network
    if frozen_stages == ALL_STAGES:
        return None
    if hasattr(network, "layer4"):
        stack = [network.get_submodule(f"layer{stage}") for stage in (1, 2, 3, 4)]
    else:
        stack = list(blocks_of(network) or ())
    if len(stack) < _STAGES:
        raise InputError(f"This backbone has no stages that can be told apart. Set frozen_stages to 0 or {ALL_STAGES}.")
    if frozen_stages == ALL_BUT_THE_LAST_BLOCK:
        return _last_block(stack[-1])
    return stack[(frozen_stages - 1) * len(stack) // _STAGES]


def _last_block(last: nn.Module) -> nn.Module:
    """The `last` of a stack is a block, or a stage that repeats one kind of block."""
    stack = last if isinstance(last, nn.Sequential) else blocks_of(last)
    inside = list(stack or ())
    kinds = {type(module) for module in inside}
    is_a_stage = len(inside) > 1 and len(kinds) == 1
    return inside[-1] if is_a_stage else last


class _Reached(Exception):
    """Carries the trunk's output out of the network."""

    def __init__(self, output: Tensor) -> None:
        self.output = output


class Cut:
    """The top begins at the module `first`, or is empty. `image` is a batch of one, and may show anything."""

    def __init__(self, network: nn.Module, first: nn.Module | None, image: Tensor) -> None:
        end = nn.Identity()
        self._whole = nn.Sequential(network, end)
        self._first = end if first is None else first
        self._image = image
        self._outputs: dict[nn.Module, Any] = {}  # What the largest modules of the trunk give for that image.

        # Of the modules beside `first` and beside its ancestors, only the trunk's finish before the network is stopped.
        ancestors = [module for module in self._whole.modules() if self._first in module.modules()]
        with ExitStack() as hooks:
            for ancestor in ancestors:
                for child in ancestor.children():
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
                return reached.output
        raise ValueError("the network never reaches the top's first module")

    def top(self, trunk_output: Tensor) -> Tensor:
        def swap(module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            return trunk_output, *inputs[1:]

        with self._trunk_skipped(), self._first.register_forward_pre_hook(swap):
            return self._whole(self._image)

    @contextmanager
    def _trunk_skipped(self) -> Iterator[None]:
        """Have the trunk's modules give their remembered outputs, without computing anything."""
        for module, output in self._outputs.items():
            module.forward = lambda *_, output=output, **__: output
        try:
            yield
        finally:
            for module in self._outputs:
                del module.forward
