"""The run that Finish would write now. It is made by the steps of an update, from scores that are worked out once."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from ..answers.rounds import add_files
from ..answers.table import Answer, Answers
from ..domains.class_names import UNKNOWN_NAME
from ..extract.errors import log, silenced
from ..fitting.kept_head import KeptHead
from ..fitting.parent import Parent
from ..fitting.renaming import Renaming
from ..fitting.results import after_weighing, checked_record, of_the_target
from ..fitting.update import go_on
from ..heads.core.features import UNCHECKED, Task
from ..heads.core.scores import Scores
from ..heads.model.asking import Beliefs, Target
from ..heads.model.audit import rows_needed
from ..heads.model.holding_out import still_standing
from ..runs.folder import RunFolder
from ..runs.migration.runs import open_run
from ..runs.record import CheckedRecord
from ..tasks.pair import DomainPair
from ..tasks.selection import select_source
from ..tasks.splits import Split

PRECISION = 0.95  # Of the sure predictions, unless the run has one of its own.
_MANY = 10_000


@dataclass(frozen=True)
class Scored:
    """The head, the pair and its task under one naming of the classes."""

    kept: KeptHead
    pair: DomainPair
    task: Task
    scores: Scores

    @classmethod
    def of(cls, parent: Parent, pair: DomainPair) -> "Scored":
        kept = KeptHead.of(parent, new_answers=False) or _fitted_again(parent)
        if len(pair.target) > _MANY:
            log.info("Scoring %d images, which takes a moment.", len(pair.target))
        pair = replace(pair, table=None)  # The page shows no attributes.
        task = kept.task(pair)
        return cls(kept, pair, task, kept.model.score_all(task.target))

    def renamed(self, renaming: Renaming) -> "Scored":
        """From the run's own names."""
        kept = replace(self.kept, parent=self.kept.parent.renaming(renaming))
        with silenced():
            source = select_source([kept.parent.source()], Split())
        pair = replace(self.pair, source=source, answers=renaming.answers(self.pair.answers))
        return Scored(kept, pair, kept.task(pair), kept.renumbered_scores(self.scores, pair))

    @cached_property
    def target(self) -> Target:
        model = self.kept.renumbered(self.pair)
        askable = torch.from_numpy(self.pair.targets.origin_of == 0).to(model.head.device)
        return Target(model, self.scores, model.prior(self.task), askable)


def _fitted_again(parent: Parent) -> KeptHead:
    """As an update would, for a run whose head can only predict. The page and its run then share the new head."""
    log.info("%s is from an earlier release, so its method is fitted again.", parent.run.path)
    with tempfile.TemporaryDirectory() as scratch, silenced():
        folder = RunFolder(Path(scratch, "run"))
        go_on(parent, parent.rules(), folder, kept=None)
        kept = KeptHead.of(replace(parent, run=open_run(folder.path)), new_answers=True)
    assert kept is not None
    return replace(kept, parent=parent)


@dataclass(frozen=True)
class Counts:
    """How many images each class has, and the unknown ones. `checked` is as in the run's record."""

    sizes: Counter[str]
    checked: CheckedRecord | None


@dataclass(frozen=True)
class Draft:
    """`rows` are the sitting's round of answers, which comes after those of the scored pair."""

    scored: Scored
    rows: Sequence[Answer]

    @cached_property
    def pair(self) -> DomainPair:
        pair = self.scored.pair
        answers = add_files(pair.answers.add(self.rows), [], pair.source, pair.targets)[0]
        return pair.with_answers(answers, self._precision(answers))

    def _precision(self, answers: Answers) -> float | None:
        """The run's own or else the usual one, once an audit is large enough to show it."""
        pair = self.scored.pair
        drawn = len(answers.drawn(pair.mark, None)[0])
        if drawn == len(pair.answers.drawn(pair.mark, None)[0]) and pair.precision:
            return pair.precision
        wanted = filter(None, (pair.precision, PRECISION))
        return next((precision for precision in wanted if drawn >= rows_needed(precision)), None)

    @cached_property
    def kept(self) -> KeptHead:
        kept = self.scored.kept
        as_stored = not self.rows and self.pair.answers.by_digest.keys() == kept.parent.run.answers.by_digest.keys()
        return kept if as_stored and not kept.parent.edits else replace(kept, new_answers=True)

    @cached_property
    def outcomes(self) -> list[str]:
        """The names of the run's classes, and unknown last. A class that was added needs an answer to be one."""
        return [*self.pair.classes, *self.pair.new_classes, UNKNOWN_NAME]

    @cached_property
    def _task(self) -> Task:
        task = self.scored.task
        checked = self.pair.checked
        return replace(task, checked=checked and checked.to(task.target.device))

    @cached_property
    def labels(self) -> Tensor:
        """Each row's answer, unless it has none or that has yielded to a later class."""
        target = self.scored.target
        checked = self._task.checked
        standing = checked and still_standing(checked, target.scores, target.prior)
        return standing.labels if standing else torch.full_like(target.scores.closest, UNCHECKED)

    @cached_property
    def yielded(self) -> list[int]:
        """Rows."""
        checked = self._task.checked
        if not checked or checked.outdated is None:
            return []
        return checked.outdated[self.labels[checked.outdated] == UNCHECKED].tolist()

    @cached_property
    def audited(self) -> set[str]:
        """The images whose answers are in this target's audit."""
        return {digest.hex() for digest in self.pair.answers.audit(self.pair.mark, None)[0]}

    @cached_property
    def beliefs(self) -> Beliefs:
        """From the answers that the run learns."""
        checked = self._task.checked
        labels = self.labels
        if checked and checked.foreseen is not None:
            labels = labels.index_fill(0, checked.foreseen, UNCHECKED)
        return self.scored.target.learn(labels, len(self.outcomes) - 1)

    def blind_beliefs(self, audited: Tensor) -> Beliefs:
        """Those that choose what to ask. `audited` marks the audit's rows."""
        if not self.audited:
            return self.beliefs
        audited = audited.to(self.labels.device) & (self.labels != UNCHECKED)
        return self.scored.target.learn(self.labels, len(self.outcomes) - 1, audited)

    @cached_property
    def counts(self) -> Counts:
        """This takes the whole target, so it is slower than the `beliefs`."""
        pair = self.pair
        model, predictions = self.kept.fit(pair, self._task, self.scored.scores)
        answers = after_weighing(pair, predictions)
        predictions = of_the_target(pair, predictions)
        sizes = torch.bincount(predictions.prediction % len(self.outcomes), minlength=len(self.outcomes))
        checked = checked_record(pair, answers, model.head.findings, predictions) if answers else None
        return Counts(Counter(dict(zip(self.outcomes, sizes.tolist(), strict=True))), checked)
