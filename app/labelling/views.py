"""What the page shows, as plain values for JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from ..domains.class_names import UNKNOWN_NAME
from ..extract.errors import counted
from ..extract.images import Picture
from ..heads.core.metrics import UNKNOWN
from ..heads.model.asking import Grid
from . import progress
from .journal import ADD, ANSWER, AUDIT, REDO, RENAME, SKIP, UNDO
from .saving import SittingFolder
from .sitting import Sitting

PAGE = 60  # Answers or steps.
SLIPS = "\0slips"  # In place of a class, to list the answers that look like slips.
_LIKELY, _EXAMPLES = 5, 3

Json = dict[str, Any]


@dataclass(frozen=True)
class Views:
    sitting: Sitting
    folder: SittingFolder

    @cached_property
    def _examples(self) -> dict[str, list[Picture]]:
        return self.sitting.run.examples()

    @cached_property
    def _example_keys(self) -> dict[str, Picture]:
        numbered = enumerate(self._examples.get(name, []) for name in self.sitting.run.record.class_names)
        return {f"{number}-{place}": one for number, some in numbered for place, one in enumerate(some)}

    def picture(self, key: str) -> Picture | None:
        """The page can only name an image of the run's target, or one of its examples."""
        images = self.sitting.images
        return images.picture(key) if images.is_askable(key) else self._example_keys.get(key)

    def overview(self) -> Json:
        """What every view has beside it."""
        sitting, standing = self.sitting, self.sitting.standing
        answers = self._answers()
        expected = sitting.beliefs.expected_accuracy()
        curve = progress.curve(sitting, expected)
        left = sitting.audit_left()
        return {
            "steps": len(sitting.journal.steps),
            "images": sitting.run.record.target.images,
            "answered": sum(len(sitting.images.rows[image]) for image in answers),
            "classes": self._classes(answers),
            "expected": expected,
            "curve": curve,
            "advice": progress.advice(sitting, curve),
            "slips": len(self._slips()),
            "undo": self._step(standing.live[-1]) if standing.live else None,
            "audit": {"step": standing.draws[-1].step, "size": len(standing.draws[-1].images), "left": len(left)}
            if left
            else None,
            "measured": progress.measured(sitting, self.folder),
        }

    def _answers(self) -> dict[str, str]:
        """Those about the run's own target, the latest last."""
        standing, images = self.sitting.standing, self.sitting.images
        answers = standing.answers().items()
        return {image: standing.name_of(label) for image, label in answers if images.is_askable(image)}

    def _classes(self, answers: dict[str, str]) -> list[Json]:
        """A class's examples are its first answer and the run's, and then further answers."""
        standing = self.sitting.standing
        in_view = self.sitting.beliefs.sizes()
        of_all = in_view * self.sitting.run.record.target.images / in_view.sum()
        sizes = dict(zip(self.sitting.outcomes, of_all.round().int().tolist(), strict=True))
        answered: dict[str, list[str]] = {}
        for image, name in answers.items():
            answered.setdefault(name, []).append(image)
        of_the_run: dict[str, list[str]] = {}
        for key in self._example_keys:
            of_the_run.setdefault(standing.names[int(key.partition("-")[0])], []).append(key)
        classes = []
        for name, number in [*standing.classes().items(), (UNKNOWN_NAME, UNKNOWN)]:
            own = answered.get(name, [])
            examples = list(dict.fromkeys([*own[:1], *of_the_run.get(name, [])[:2], *own[1:_EXAMPLES]]))
            classes.append(
                {
                    "name": name,
                    "images": sizes.get(name, 0),
                    "answers": len(own),
                    "added": number - standing.of_the_run if number >= standing.of_the_run else None,
                    "examples": [] if number == UNKNOWN else examples[:_EXAMPLES],
                }
            )
        return classes

    def task(self, grids: bool, of_class: str | None, turn: int) -> Json:
        """What to ask next. An audit comes first, and then the images that were taken out of a grid."""
        sitting, standing = self.sitting, self.sitting.standing
        if left := sitting.audit_left():
            return self.question(left[0])
        if progress.audit_has_just_ended(sitting) and self.folder.steps_saved() < len(sitting.journal.steps):
            return {"kind": "measure"}
        for image, label in standing.taken_out.items():
            if not (standing.has(image) or image in standing.skipped):
                question = self.question(image)
                others = [(name, None) for name, _ in question["likely"] if name != standing.name_of(label)]
                return question | {"likely": others, "taken_out": True}
        passed = sitting.marks(standing.skipped)
        if not grids and (row := sitting.beliefs.question(passed)) is not None:
            return self.question(sitting.images.digests[row])
        offered = sitting.beliefs.grids(passed)
        offered = [grid for grid in offered if sitting.outcomes[grid.label] == of_class] or offered
        return self._grid(offered[turn % len(offered)]) if offered else {"kind": "done"}

    def question(self, image: str) -> Json:
        row = self.sitting.images.rows[image][0]
        question: Json = {"kind": "question", "images": [self._image(image)], "likely": self._likely([row])}
        if self.sitting.standing.has(image):
            question["given"] = given = self.sitting.standing.name_of(self.sitting.standing.answers()[image])
            # The learner only repeats an image's answer, so its chances would say nothing.
            names = [given, self._slips().get(image, given), *(name for name, _ in self._likely([row]))]
            question["likely"] = [(name, None) for name in dict.fromkeys(names)][:_LIKELY]
        return question

    def _grid(self, grid: Grid) -> Json:
        digests, name = self.sitting.images.digests, self.sitting.outcomes[grid.label]
        images = [self._image(image) for image in dict.fromkeys(digests[row] for row in grid.rows)]
        likely = sorted(self._likely(grid.rows), key=lambda choice: choice[0] != name)
        return {"kind": "grid", "images": images, "likely": likely}

    def _image(self, image: str) -> Json:
        images = self.sitting.images
        return {"id": image, "path": images.path(image), "frames": int(images.target.frames[images.rows[image][0]])}

    def _likely(self, rows: Sequence[int]) -> list[tuple[str, float]]:
        beliefs = self.sitting.beliefs
        scores = beliefs.about(torch.tensor(rows, device=beliefs.labels.device))
        chances = scores.chances(beliefs.classes).mean(0)
        best = chances.topk(min(_LIKELY, len(chances)))
        ranked = zip(best.indices.tolist(), best.values.tolist(), strict=True)
        return [(self.sitting.outcomes[outcome], round(chance, 3)) for outcome, chance in ranked]

    def _slips(self) -> dict[str, str]:
        """An audit's answers are not queried, since changing only those that the learner disputes would flatter it."""
        images, audited = self.sitting.images, self.sitting.standing.audited()
        slips = {images.digests[row]: self.sitting.outcomes[label] for row, label in self.sitting.beliefs.slips.items()}
        return {image: name for image, name in slips.items() if images.is_askable(image) and image not in audited}

    def answers(self, of_class: str | None, page: int) -> Json:
        answers, slips = self._answers(), self._slips()
        latest_first = (image for image in reversed(answers) if of_class in (None, answers[image]))
        listed = list(slips if of_class == SLIPS else latest_first)
        shown = listed[page * PAGE : (page + 1) * PAGE]
        tiles = [self._image(image) | {"label": answers[image], "instead": slips.get(image)} for image in shown]
        return {"kind": "answers", "images": tiles, "pages": -(-len(listed) // PAGE)}

    def history(self, page: int) -> Json:
        steps = self.sitting.journal.steps
        listed = [number for number in reversed(range(len(steps))) if steps[number].kind not in (UNDO, REDO)]
        shown = list(map(self._step, listed[page * PAGE : (page + 1) * PAGE]))
        return {"kind": "history", "steps": shown, "pages": -(-len(listed) // PAGE)}

    def _step(self, number: int) -> Json:
        standing, step = self.sitting.standing, self.sitting.journal.steps[number]
        images = counted(len(step.images), "image")
        words = {
            ANSWER: f"{images} as {standing.name_of(step.label if step.label is not None else UNKNOWN)}",
            SKIP: f"Skipped {images}",
            ADD: f"Added the class {step.added}",
            RENAME: f"Renamed or merged a class, as {step.name}",
            AUDIT: f"Started an audit of {images}",
        }
        shown = [] if step.kind == AUDIT else step.images[:_LIKELY]
        return {"step": number, "words": words[step.kind], "images": shown, "undone": number in standing.undone}
