"""Where a sitting stands: what its steps add up to, without those that were undone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..domains.class_names import UNKNOWN_NAME
from ..heads.core.metrics import UNKNOWN
from .journal import ANSWER, AUDIT, REDO, RENAME, SKIP, UNDO, Step

# An audit stands for the images that had no answer when it was drawn. It lapses once this share of them has one.
_LAPSE = 0.05


@dataclass
class Draw:
    """The images of an audit, which were drawn `among` so many. So many `others` have been answered since."""

    step: int
    images: set[str]
    among: int
    others: int = 0

    @property
    def lapsed(self) -> bool:
        return self.others > _LAPSE * self.among


@dataclass
class Standing:
    """`names` has each class's name by its number. Classes that have been merged share one."""

    names: list[str]
    of_the_run: int  # How many of the classes are the run's.
    earlier: Mapping[str, int]  # The run's own answers.
    given: dict[str, int] = field(default_factory=dict)  # This sitting's, the latest last.
    skipped: set[str] = field(default_factory=set)
    taken_out: dict[str, int] = field(default_factory=dict)  # With the class of the grid.
    draws: list[Draw] = field(default_factory=list)
    undone: set[int] = field(default_factory=set)
    live: list[int] = field(default_factory=list)  # The steps that count.
    _added: set[int] = field(default_factory=set)
    _renamed_at: dict[int, int] = field(default_factory=dict)

    @classmethod
    def after(
        cls, steps: Sequence[Step], classes: Sequence[str], earlier: Mapping[str, int], images: int
    ) -> "Standing":
        """`images` is how many had no answer at the start."""
        standing = cls(list(classes), len(classes), earlier)
        for step in steps:
            if step.step is not None:
                (standing.undone.add if step.kind == UNDO else standing.undone.discard)(step.step)
        for number, step in enumerate(steps):
            if step.added is not None:
                standing.names.append(step.added)
            if number not in standing.undone and step.kind not in (UNDO, REDO):
                standing._take(number, step, images)
        return standing

    def _take(self, number: int, step: Step, images: int) -> None:
        self.live.append(number)
        if step.added is not None:
            self._added.add(len(self.names) - 1)
        if step.kind == ANSWER:
            assert step.label is not None
            for draw in self.draws:
                draw.others += sum(not (image in draw.images or self.has(image)) for image in step.images)
            for image in step.images:
                self.given.pop(image, None)
                self.given[image] = step.label
            self.taken_out |= dict.fromkeys(step.taken_out, step.label)
        elif step.kind == SKIP:
            self.skipped.update(step.images)
        elif step.kind == RENAME:
            assert step.name is not None
            for renamed in step.classes:
                self.names[renamed], self._renamed_at[renamed] = step.name, number + 1
        elif step.kind == AUDIT:
            self.draws.append(Draw(number, set(step.images), images - len(self.given.keys() - self.earlier.keys())))

    def has(self, image: str) -> bool:
        return image in self.given or image in self.earlier

    def answers(self) -> dict[str, int]:
        """The latest last."""
        return {image: label for image, label in self.earlier.items() if image not in self.given} | self.given

    def classes(self) -> dict[str, int]:
        """Each name, with the number that a new answer takes: that of the class which has had the name longest."""
        present = sorted({*range(self.of_the_run), *self._added, *self.given.values()} - {UNKNOWN})
        oldest_last = sorted(present, key=lambda number: (-self._renamed_at.get(number, 0), -number))
        numbers = {self.names[number]: number for number in oldest_last}
        return {self.names[number]: numbers[self.names[number]] for number in present}

    def name_of(self, label: int) -> str:
        return UNKNOWN_NAME if label == UNKNOWN else self.names[label]

    def audited(self) -> set[str]:
        """The images of the audits that still stand, whether or not they have been answered."""
        return {image for draw in self.draws if not draw.lapsed for image in draw.images}
