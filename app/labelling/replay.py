"""What a journal's steps add up to, without those that were undone: names for the classes, and a round of answers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..answers.table import BLIND, RANDOM, Answer, Answers
from ..domains.class_names import UNKNOWN_NAME, Names
from ..fitting.renaming import Renaming
from ..heads.core.metrics import UNKNOWN
from .journal import ANSWER, AUDIT, MERGE, REDO, RENAME, SKIP, STOP, UNDO, Step


@dataclass
class Classes:
    """By their numbers. A class that was merged goes by the name of the one that it joined."""

    first_names: list[str]
    names: list[str]
    joined: dict[int, int] = field(default_factory=dict)

    def lead(self, number: int) -> int:
        while number in self.joined:
            number = self.joined[number]
        return number

    def name(self, number: int) -> str:
        return UNKNOWN_NAME if number == UNKNOWN else self.names[self.lead(number)]

    def called(self, name: str) -> list[int]:
        """Those that have this name of their own. One that always had it comes first."""
        numbers = [number for number, own in enumerate(self.names) if own == name and number not in self.joined]
        return sorted(numbers, key=lambda number: self.first_names[number] != name)

    def merge(self, numbers: Sequence[int], into: int) -> None:
        for number in map(self.lead, numbers):
            if number != self.lead(into):
                self.joined[number] = self.lead(into)


@dataclass(frozen=True)
class Replay:
    """`first_classes` are the journal's. `of_the_run` are the run's, which are others if that was made again."""

    steps: Sequence[Step]
    first_classes: Sequence[str]
    of_the_run: Sequence[str]

    @cached_property
    def undone(self) -> set[int]:
        last_words = {step.step: step.kind for step in self.steps if step.step is not None}
        return {number for number, kind in last_words.items() if kind == UNDO}

    @cached_property
    def live(self) -> dict[int, Step]:
        """The steps that count, by their numbers."""
        numbered = enumerate(self.steps)
        return {n: step for n, step in numbered if n not in self.undone and step.kind not in (UNDO, REDO)}

    def of_kind(self, *kinds: str) -> Iterator[Step]:
        return (step for step in self.live.values() if step.kind in kinds)

    @cached_property
    def classes(self) -> Classes:
        names = [*self.first_classes, *(step.added for step in self.steps if step.added is not None)]
        classes = Classes(names, list(names))
        for step in self.of_kind(RENAME, MERGE):
            if step.label is not None:
                classes.merge(step.classes, step.label)
            elif step.name is not None:
                for number in step.classes:
                    classes.names[number] = step.name
        return classes

    @cached_property
    def numbers_of_the_run(self) -> dict[str, int]:
        """Of those of its classes that the journal knows."""
        first_names = self.classes.first_names
        known = Names(first_names, "the journal")
        numbers = {name: number for number, name in reversed(list(enumerate(first_names)))}
        return {name: numbers[spelt] for name in self.of_the_run if (spelt := known.find(name))}

    @cached_property
    def renaming(self) -> Renaming:
        names = {old: self.classes.name(number) for old, number in self.numbers_of_the_run.items()}
        return Renaming({old: new for old, new in names.items() if old != new})

    @cached_property
    def added_names(self) -> list[str]:
        """The classes that the sitting has brought, the earliest first."""
        numbers = {step.label for step in self.of_kind(ANSWER) if step.label is not None} - {UNKNOWN}
        adding = (number for number, step in enumerate(self.steps) if step.added is not None)
        numbers |= {label for label, number in enumerate(adding, len(self.first_classes)) if number in self.live}
        of_the_run = set(map(self.renaming, self.of_the_run))
        return [name for name in dict.fromkeys(map(self.classes.name, sorted(numbers))) if name not in of_the_run]

    @cached_property
    def names(self) -> list[str]:
        """Of the classes that an answer can choose from."""
        return [*dict.fromkeys(map(self.renaming, self.of_the_run)), *self.added_names]

    def round_after(self, earlier: Answers, path_of: Callable[[str], str]) -> list[Answer]:
        """The sitting's answers, the latest last. As in a checked file, each knows all the classes named in it."""
        classes = frozenset(self.names)
        round = earlier.next_round
        rows: dict[bytes, Answer] = {}
        for step in self.of_kind(ANSWER):
            assert step.label is not None
            label = self.classes.name(step.label)
            for digest in map(bytes.fromhex, step.covers):
                if audited := rows.get(digest) or earlier.by_digest.get(digest):
                    rows[digest] = replace(audited, sample=BLIND)
            for image in step.images:
                row = Answer(
                    label=label,
                    path=path_of(image),
                    digest=bytes.fromhex(image),
                    sample=step.sample,
                    round=round,
                    classes=classes,
                    audit=step.target,
                    foreseen=step.foreseen,
                )
                before = rows.pop(row.digest, None)
                rows[row.digest] = before.followed_by(row) if before else row
        return list(rows.values())

    @cached_property
    def skipped(self) -> set[str]:
        return {image for step in self.of_kind(SKIP) for image in step.images}

    @cached_property
    def skipped_in_audits(self) -> set[str]:
        return {image for step in self.of_kind(SKIP) if step.sample == RANDOM for image in step.images}

    @cached_property
    def taken_out(self) -> dict[str, Step]:
        """Images, with the step of their grid."""
        return {image: step for step in self.of_kind(ANSWER) for image in step.taken_out}

    @cached_property
    def audit(self) -> tuple[list[str], set[str]]:
        """The images of the latest audit unless it was stopped, and those that have been skipped since it began."""
        images = list[str]()
        skipped = set[str]()
        for step in self.of_kind(AUDIT, STOP, SKIP):
            if step.kind == SKIP:
                skipped.update(step.images)
            else:
                images = step.images
                skipped = set()
        return images, skipped
