"""Finding the terms of a loss that train nothing, so that no experiment is run on a weight that cannot matter."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from .errors import MethodError


class IdleLosses:
    """A term is idle if it is not zero, and no path has ever led from it to a parameter that is trained."""

    def __init__(self, optimiser: torch.optim.Optimizer) -> None:
        self._trained: set[Tensor] = set()
        for group in optimiser.param_groups:
            self._trained.update(parameter for parameter in group["params"] if parameter.numel())
        self._working: set[str] = set()

    def watch(self, losses: Mapping[str, Tensor]) -> None:
        """Called with each step's terms. It reads only their graphs, so it never waits for the device."""
        for name, term in losses.items():
            if name in self._working:
                continue
            if any(leaf in self._trained for leaf in _leaves(term)):
                self._working.add(name)

    def error(self, means: Mapping[str, float]) -> MethodError | None:
        """The error that names a run's first idle term, given its mean terms over the last steps."""
        idle = [name for name, mean in means.items() if mean != 0 and name not in self._working]
        if not idle:
            return None
        return MethodError(
            f"The loss '{idle[0]}' has a weight, but its gradient reaches no parameter, so it would change nothing. "
            "A loss on features needs something beneath them that trains. On cached features that is an adapter, or "
            "the stand-in of `recipe='paper'`. End to end, keep frozen_stages below 5. A loss of your own must not "
            "detach all of its inputs. To do without the loss, set its weight to 0."
        )


def never_began(part: str, wait: int) -> str:
    """The warning for a part that waits out a warm-up. A run that is too short for it is still a useful trial."""
    return f"{part} begins after {wait} steps, so it took no part in this run. Raise the setting steps."


def _leaves(term: Tensor) -> Iterator[Tensor]:
    """The tensors in which a backward pass from `term` would leave a gradient."""
    waiting = [term.grad_fn]
    seen = set()
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if hasattr(node, "variable"):
            yield node.variable
        waiting.extend(earlier for earlier, _ in node.next_functions)
