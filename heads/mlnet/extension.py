"""Training a subclass: the built-in learner unchanged, and around it whatever the subclass adds."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import Tensor, nn

from ..core.errors import MethodError
from ..core.features import Task
from ..core.training import Learner, as_one_state, under
from ..gradient.additions import additions_of, optimise_too
from ..gradient.learner import Batch, stacked_terms
from .learners import SourceOnlyLearner

if TYPE_CHECKING:
    from .heads import Family


class ExtendedLearner(Learner):
    """`task` has the whole target, and `rows` are those of it that `built_in` trains on."""

    def __init__(self, built_in: SourceOnlyLearner, heads: Sequence["Family"], task: Task, rows: Tensor) -> None:
        self.built_in, self.heads, self.task, self.rows = built_in, heads, task, rows
        self.network, self.optimiser = built_in.network, built_in.optimiser
        self.additions = nn.ModuleList(map(additions_of, heads))
        optimise_too(self.optimiser, self.additions, built_in.shared.learning_rate)

    def start_epoch(self, step: int) -> None:
        self.built_in.start_epoch(step)
        for head in self.heads:
            head.start_epoch(self.task, step)

    def rate(self, step: int) -> float:
        return self.built_in.rate(step)

    def losses(self, step: int) -> dict[str, Tensor]:
        terms, stack = self.built_in.losses(step), self.built_in.batch
        if stack is None:
            return terms
        runs = zip(self.heads, stack.source, stack.labels, stack.target, self.rows[stack.target_rows], strict=True)
        extra = stacked_terms(
            [
                head.extra_losses(Batch(step, head.standardised(source), labels, head.standardised(target), rows))
                for head, source, labels, target, rows in runs
            ]
        )
        if twice := sorted(extra.keys() & terms.keys()):
            raise MethodError(f"MLNet already has a loss called '{twice[0]}'. Give yours another name.")
        return terms | extra

    def state(self) -> dict[str, Tensor]:
        memories = {f"memory{run}": head.memory for run, head in enumerate(self.heads)}
        return self.built_in.state() | as_one_state(**memories)

    def load_state(self, state: dict[str, Tensor]) -> None:
        self.built_in.load_state({name: value for name, value in state.items() if not name.startswith("memory")})
        for run, head in enumerate(self.heads):
            head.memory = under(f"memory{run}", state)
