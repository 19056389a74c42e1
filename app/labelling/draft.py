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
from ..heads.model.holding_out import still_in_force
from ..runs.folder import RunFolder
from ..runs.record import CheckedRecord
from ..runs.stored import open_run
from ..tasks.pair import DomainPair
from ..tasks.selection import select_source
from ..tasks.splits import Split

PRECISION = 0.95  # How often a sure prediction must be right, unless the run has a precision of its own.
_MANY_IMAGES = 10_000  # With more, the user is told why the page takes a moment to open.


@dataclass(frozen=True)
class Scored:
    """A run's head with its scores of the target, under one naming of the classes. No answer changes these."""

    kept: KeptHead
    pair: DomainPair
    task: Task
    scores: Scores

    @classmethod
    def of(cls, parent: Parent, pair: DomainPair) -> "Scored":
        kept = KeptHead.of(parent, new_answers=False) or _fitted_again(parent)
        if len(pair.target) > _MANY_IMAGES:
            log.info("Scoring %d images, which takes a moment.", len(pair.target))
        pair = replace(pair, table=None)  # The page shows no attributes.
        task = kept.task(pair)
        return cls(kept, pair, task, kept.model.score_all(task.target))

    def renamed(self, renaming: Renaming) -> "Scored":
        """Give the same scores under other names. The `renaming` starts from the run's own, so this must too."""
        kept = replace(self.kept, parent=self.kept.parent.renaming(renaming))
        with silenced():
            source = select_source([kept.parent.source()], Split())
        pair = replace(self.pair, source=source, answers=renaming.answers(self.pair.answers))
        return Scored(kept, pair, kept.task(pair), kept.renumbered_scores(self.scores, pair))

    @cached_property
    def target(self) -> Target:
        """The target as the learner takes it."""
        model = self.kept.renumbered(self.pair)
        askable = torch.from_numpy(self.pair.targets.origin_of == 0).to(model.head.device)
        return Target(model, self.scores, model.prior(self.task), askable)


def _fitted_again(parent: Parent) -> KeptHead:
    """Fit a head that can only predict again, as an update would. The page and its run then share the new head."""
    log.info("%s is from an earlier release, so its method is fitted again.", parent.run.path)
    with tempfile.TemporaryDirectory() as scratch, silenced():
        folder = RunFolder(Path(scratch, "run"))
        go_on(parent, parent.rules(), folder, kept=None)
        kept = KeptHead.of(replace(parent, run=open_run(folder.path)), new_answers=True)
    assert kept is not None
    return replace(kept, parent=parent)


@dataclass(frozen=True)
class Counts:
    """What the page shows of the run's results."""

    sizes: Counter[str]  # How many images each class has, and unknown.
    checked: CheckedRecord | None  # What the run's record would say of the answers.


@dataclass(frozen=True)
class Draft:
    """The run that the answers so far would make. Each step gives a new draft, whose parts are worked out if needed."""

    scored: Scored
    new_answers: Sequence[Answer]  # The journal's, which are one round after those of the scored pair.

    @cached_property
    def pair(self) -> DomainPair:
        pair = self.scored.pair
        answers = pair.answers.add(self.new_answers)
        answers, _ = add_files(answers, [], pair.source, pair.targets)  # This spells them as an update would.
        return pair.with_answers(answers, self._precision(answers))

    def _precision(self, answers: Answers) -> float | None:
        """Give the run's own precision or else the usual one, once an audit is large enough to show it."""
        pair = self.scored.pair
        drawn = len(answers.drawn(pair.target_id, None).answers)
        drawn_before = len(pair.answers.drawn(pair.target_id, None).answers)
        if pair.precision and drawn == drawn_before:
            return pair.precision
        for precision in (pair.precision, PRECISION):
            if precision and drawn >= rows_needed(precision):
                return precision
        return None

    @cached_property
    def kept(self) -> KeptHead:
        """The head, which is told whether there are answers that it has not learnt."""
        kept = self.scored.kept
        has_other_images = self.pair.answers.by_digest.keys() != kept.parent.run.answers.by_digest.keys()
        if self.new_answers or has_other_images or kept.parent.edits:
            return replace(kept, new_answers=True)
        return kept

    @cached_property
    def outcomes(self) -> list[str]:
        """The names of the run's classes, and unknown last. A class that was added needs an answer to be one."""
        return [*self.pair.classes, *self.pair.new_classes, UNKNOWN_NAME]

    @cached_property
    def _task(self) -> Task:
        task = self.scored.task
        checked = self.pair.checked
        return replace(task, checked=checked.to(task.target.device) if checked else None)

    @cached_property
    def labels(self) -> Tensor:
        """Each row's answer, (rows,). It is UNCHECKED if there is none, or if a later class has reopened it."""
        target = self.scored.target
        checked = self._task.checked
        in_force = still_in_force(checked, target.scores, target.prior) if checked else None
        return in_force.labels if in_force else torch.full_like(target.scores.closest, UNCHECKED)

    @cached_property
    def reopened_rows(self) -> list[int]:
        """The rows that were called unknown before a class that is now their closest."""
        checked = self._task.checked
        if not checked or checked.outdated is None:
            return []
        is_reopened = self.labels[checked.outdated] == UNCHECKED
        return checked.outdated[is_reopened].tolist()

    @cached_property
    def audited(self) -> set[str]:
        """The images whose answers are in this target's audit."""
        audit = self.pair.answers.audit(self.pair.target_id, None)
        return {digest.hex() for digest in audit.digests}

    @cached_property
    def beliefs(self) -> Beliefs:
        """What the learner believes, from the answers that the run would learn."""
        checked = self._task.checked
        labels = self.labels
        if checked and checked.foreseen is not None:
            labels = labels.index_fill(0, checked.foreseen, UNCHECKED)
        return self.scored.target.learn(labels, len(self.outcomes) - 1)

    def blind_beliefs(self, audited: Tensor) -> Beliefs:
        """Give what the learner believes without the answers where the mask `audited`, (rows,), is true."""
        if not self.audited:
            return self.beliefs
        audited = audited.to(self.labels.device) & (self.labels != UNCHECKED)
        return self.scored.target.learn(self.labels, len(self.outcomes) - 1, audited)

    @cached_property
    def counts(self) -> Counts:
        """This fits on the whole target, so it is slower than the `beliefs`, which take a sample."""
        pair = self.pair
        model, predictions = self.kept.fit(pair, self._task, self.scored.scores)
        answers = after_weighing(pair, predictions)
        predictions = of_the_target(pair, predictions)
        checked = checked_record(pair, answers, model.head.findings, predictions) if answers else None

        outcome = predictions.prediction % len(self.outcomes)  # Unknown is -1, and so comes last.
        sizes = torch.bincount(outcome, minlength=len(self.outcomes)).tolist()
        return Counts(Counter(dict(zip(self.outcomes, sizes, strict=True))), checked)
