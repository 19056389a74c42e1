"""What a journal's steps add up to, without those that were undone: names for the classes, and a round of answers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from ..answers.table import BLIND, RANDOM, Answer, Answers
from ..domains.class_names import UNKNOWN_NAME, Names
from ..fitting.renaming import Renaming
from ..heads.core.metrics import UNKNOWN
from .journal import ANSWER, AUDIT, MERGE, REDO, RENAME, SKIP, STOP, UNDO, Step


@dataclass
class Classes:
    """The journal's classes, by their numbers. A class that was merged goes by the name of the one that it joined."""

    first_names: list[str]
    names: list[str]  # As they have been renamed since.
    merged_into: dict[int, int] = field(default_factory=dict)

    def name(self, number: int) -> str:
        return UNKNOWN_NAME if number == UNKNOWN else self.names[self._after_merges(number)]

    def called(self, name: str) -> list[int]:
        """List the classes that have this name, but not by a merge. One that had it from the start comes first.

        There can be several, since undoing a rename gives a class back a name that another may have taken.
        """
        numbers = [number for number, own in enumerate(self.names) if own == name and number not in self.merged_into]
        return sorted(numbers, key=lambda number: self.first_names[number] != name)

    def merge(self, numbers: Sequence[int], into: int) -> None:
        kept = self._after_merges(into)
        for number in map(self._after_merges, numbers):
            if number != kept:
                self.merged_into[number] = kept

    def _after_merges(self, number: int) -> int:
        while number in self.merged_into:
            number = self.merged_into[number]
        return number


class LatestAudit(NamedTuple):
    drawn: list[str]  # This is empty once the audit has been stopped.
    skipped: set[str]  # The images that have been skipped since it began.


@dataclass(frozen=True)
class Replay:
    """The meaning of some steps. Each new step gets a new replay of them all, so that an undo needs no special case."""

    steps: Sequence[Step]
    first_classes: Sequence[str]  # The journal's, before its first step.
    run_classes: Sequence[str]  # These differ from the journal's if the run has been made again.

    @cached_property
    def undone(self) -> set[int]:
        last_undo_or_redo = {step.step: step.kind for step in self.steps if step.step is not None}
        return {number for number, kind in last_undo_or_redo.items() if kind == UNDO}

    @cached_property
    def live(self) -> dict[int, Step]:
        """The steps that count, by their numbers."""
        return {
            number: step
            for number, step in enumerate(self.steps)
            if number not in self.undone and step.kind not in (UNDO, REDO)
        }

    def of_kind(self, *kinds: str) -> Iterator[Step]:
        return (step for step in self.live.values() if step.kind in kinds)

    @cached_property
    def classes(self) -> Classes:
        """Every class that there has been. One whose step was undone keeps its number, since later ones count on."""
        added = [step.added for step in self.steps if step.added is not None]
        first_names = [*self.first_classes, *added]
        classes = Classes(first_names, names=list(first_names))
        for step in self.of_kind(RENAME, MERGE):
            if step.label is not None:
                classes.merge(step.classes, into=step.label)
            elif step.name is not None:
                for number in step.classes:
                    classes.names[number] = step.name
        return classes

    @cached_property
    def run_class_numbers(self) -> dict[str, int]:
        """The number of each of the run's classes that the journal knows."""
        first_names = self.classes.first_names
        known = Names(first_names, "the journal")
        earliest: dict[str, int] = {}
        for number, name in enumerate(first_names):
            earliest.setdefault(name, number)

        numbers = {}
        for name in self.run_classes:
            if spelt := known.find(name):
                numbers[name] = earliest[spelt]
        return numbers

    @cached_property
    def renaming(self) -> Renaming:
        """What the run's classes are called now."""
        names = {old: self.classes.name(number) for old, number in self.run_class_numbers.items()}
        return Renaming({old: new for old, new in names.items() if old != new})

    @cached_property
    def added_names(self) -> list[str]:
        """The classes that the run lacks, and that a step which counts has added or answered with, earliest first."""
        numbers = {step.label for step in self.of_kind(ANSWER) if step.label is not None} - {UNKNOWN}
        adding_steps = [number for number, step in enumerate(self.steps) if step.added is not None]
        for class_number, step_number in enumerate(adding_steps, start=len(self.first_classes)):
            if step_number in self.live:
                numbers.add(class_number)

        names = dict.fromkeys(self.classes.name(number) for number in sorted(numbers))
        run_names = set(map(self.renaming, self.run_classes))
        return [name for name in names if name not in run_names]

    @cached_property
    def names(self) -> list[str]:
        """The classes that an answer can choose from."""
        run_names = dict.fromkeys(map(self.renaming, self.run_classes))
        return [*run_names, *self.added_names]

    def round_after(self, earlier: Answers, path_of: Callable[[str], str]) -> list[Answer]:
        """Give the journal's answers as one round after the `earlier` ones, the latest last.

        As in a checked file, each is taken to know all the classes of its round.
        """
        classes = frozenset(self.names)
        answers: dict[bytes, Answer] = {}
        for step in self.of_kind(ANSWER):
            assert step.label is not None
            label = self.classes.name(step.label)
            for digest in map(bytes.fromhex, step.covers):
                if audited := answers.get(digest) or earlier.by_digest.get(digest):
                    answers[digest] = replace(audited, sample=BLIND)  # This takes it out of the audit.
            for image in step.images:
                answer = Answer(
                    label=label,
                    path=path_of(image),
                    digest=bytes.fromhex(image),
                    sample=step.sample,
                    round=earlier.next_round,
                    classes=classes,
                    audit=step.target,
                    foreseen=step.foreseen,
                )
                before = answers.pop(answer.digest, None)  # So that a changed answer moves to the end.
                answers[answer.digest] = before.followed_by(answer) if before else answer
        return list(answers.values())

    @cached_property
    def skipped(self) -> set[str]:
        return {image for step in self.of_kind(SKIP) for image in step.images}

    @cached_property
    def skipped_in_audits(self) -> set[str]:
        skips = (step for step in self.of_kind(SKIP) if step.sample == RANDOM)
        return {image for step in skips for image in step.images}

    @cached_property
    def taken_out(self) -> dict[str, Step]:
        """The images that were taken out of a grid, each with the step that answered the rest of it."""
        return {image: step for step in self.of_kind(ANSWER) for image in step.taken_out}

    @cached_property
    def audit(self) -> LatestAudit:
        audit = LatestAudit(drawn=[], skipped=set())
        for step in self.of_kind(AUDIT, STOP, SKIP):
            if step.kind == SKIP:
                audit.skipped.update(step.images)
            else:
                audit = LatestAudit(drawn=step.images, skipped=set())
        return audit
