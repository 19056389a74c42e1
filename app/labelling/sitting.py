"""A sitting: it takes a person's steps, keeps them, and learns from them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..answers.reading import NEW
from ..answers.spelling import require_a_name
from ..domains.class_names import UNKNOWN_NAME, Names
from ..extract.errors import InputError
from ..heads.core.features import UNCHECKED
from ..heads.core.metrics import UNKNOWN
from ..heads.model.asking import Beliefs
from ..runs.stored import StoredRun
from .images import Images
from .journal import ADD, ANSWER, AUDIT, REDO, RENAME, SKIP, UNDO, Journal, Step
from .standing import Standing

AUDIT_SIZE = 150


class Sitting:
    """Its methods name classes as the user sees them. `standing` and `beliefs` are as of the last step."""

    def __init__(self, run: StoredRun, images: Images, journal: Journal) -> None:
        self.run, self.images, self.journal = run, images, journal
        number = {name: place for place, name in enumerate(run.record.class_names)} | {UNKNOWN_NAME: UNKNOWN}
        self._earlier = {answer.digest.hex(): number[answer.label] for answer in run.answers.standing()}
        self._askable = list(filter(images.is_askable, images.rows))
        self._unanswered_at_first = sum(image not in self._earlier for image in self._askable)

    @cached_property
    def standing(self) -> Standing:
        classes = self.run.record.class_names
        return Standing.after(self.journal.steps, classes, self._earlier, self._unanswered_at_first)

    @cached_property
    def outcomes(self) -> list[str]:
        """The names of the learner's classes, and unknown last. A class that was added needs an answer to be one."""
        standing = self.standing
        taught = {*range(len(self.run.record.classes)), *standing.answers().values()} - {UNKNOWN}
        return [*sorted({standing.names[number] for number in taught}), UNKNOWN_NAME]

    @cached_property
    def beliefs(self) -> Beliefs:
        target, standing = self.images.target, self.standing
        place = {name: number for number, name in enumerate(self.outcomes[:-1])}
        renumbered = [*(place.get(name, UNCHECKED) for name in standing.names), UNKNOWN]
        labels = np.full(len(target.askable), UNCHECKED)
        for image, label in standing.answers().items():
            for row in self.images.rows.get(image, ()):
                labels[row] = renumbered[label]
        device = target.askable.device
        numbers = torch.tensor(renumbered[: len(self.run.record.classes)], device=device)
        return target.learn(torch.from_numpy(labels).to(device), len(place), numbers)

    def marks(self, images: Sequence[str] | set[str]) -> Tensor:
        """For each row of the target, whether it is one of these images."""
        marks = torch.zeros_like(self.images.target.askable)
        marks[[row for image in images for row in self.images.rows.get(image, ())]] = True
        return marks

    def answer(self, images: Sequence[str], name: str, taken_out: Sequence[str] = (), is_new: bool = False) -> None:
        """A grid leaves alone an image that another tab has answered meanwhile."""
        self._require_images([*images, *taken_out])
        if len(images) + len(taken_out) > 1:
            images = [image for image in images if not self.standing.has(image)]
        label = self._number_of(name)
        step = Step(ANSWER, list(images), label, list(taken_out))
        if label is None:
            if not is_new:
                raise InputError(f"There is no class '{name}' any more. Choose again.")
            step = replace(step, label=len(self.standing.names), added=require_a_name(name))
        self._take(step)

    def skip(self, images: Sequence[str]) -> None:
        self._require_images(images)
        self._take(Step(SKIP, list(images)))

    def add(self, name: str) -> None:
        if (same := self._number_of(name)) is not None:
            raise InputError(f"There is a class '{self.standing.name_of(same)}' already. Choose another name.")
        self._take(Step(ADD, added=require_a_name(name)))

    def rename(self, old: str, name: str) -> None:
        """To give a class the name of another is to merge the two."""
        standing = self.standing
        if old not in standing.classes():
            raise InputError(f"There is no class '{old}' any more. Choose again.")
        name, same = require_a_name(name), self._number_of(name)
        if same is not None and standing.names[same] != old:
            name = standing.names[same]
        classes = [number for number, other in enumerate(standing.names) if other == old]
        self._take(Step(RENAME, classes=classes, name=name))

    def start_audit(self) -> None:
        """At most half of the images that are left, so that there are others for it to speak of."""
        if self.audit_left():
            return
        left = [image for image in self._askable if not self.standing.has(image)]
        if len(left) < 2:
            raise InputError("Hardly an image is left without an answer, so there is nothing to measure.")
        copies = np.array([len(self.images.rows[image]) for image in left])
        random = np.random.default_rng(len(self.journal.steps))
        drawn = random.choice(len(left), min(AUDIT_SIZE, len(left) // 2), replace=False, p=copies / copies.sum())
        self._take(Step(AUDIT, [left[place] for place in drawn]))

    def audit_left(self) -> list[str]:
        """The images that the latest audit has still to ask about."""
        standing = self.standing
        if not standing.draws or standing.draws[-1].lapsed:
            return []
        drawn = standing.draws[-1].step
        later = (self.journal.steps[number] for number in standing.live if number > drawn)
        skipped = {image for step in later if step.kind == SKIP for image in step.images}
        return [image for image in self.journal.steps[drawn].images if not (standing.has(image) or image in skipped)]

    def undo(self, step: int, redo: bool = False) -> None:
        steps = self.journal.steps
        if not 0 <= step < len(steps) or steps[step].kind in (UNDO, REDO):
            raise InputError(f"There is no step {step}.")
        self._take(Step(REDO if redo else UNDO, step=step))

    def written(self, name: str) -> str:
        """A name as a table of checked labels has it, where a new class is marked as meant."""
        of_the_source = self.standing.names[: len(self.run.record.classes)]
        return name if name == UNKNOWN_NAME or name in of_the_source else NEW + name

    def _number_of(self, name: str) -> int | None:
        numbers = self.standing.classes() | {UNKNOWN_NAME: UNKNOWN}
        return numbers.get(Names(numbers, "the classes").find(name.strip()) or "")

    def _require_images(self, images: Sequence[str]) -> None:
        if not images or not all(map(self.images.is_askable, images)):
            raise InputError("That image is not of this run. Reload the page.")

    def _take(self, step: Step) -> None:
        step = replace(step, expected=round(self.beliefs.expected_accuracy(), 4))
        after = Standing.after(
            [*self.journal.steps, step], self.run.record.class_names, self._earlier, self._unanswered_at_first
        )
        if len(set(after.names[: len(self.run.record.classes)])) < 2:
            raise InputError("That would leave the source with one class, and it needs two.")
        self.journal.append(step)
        self.standing = after
        del self.outcomes, self.beliefs
