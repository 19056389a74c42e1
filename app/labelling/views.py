"""What the page shows, as plain values for JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..domains.class_names import UNKNOWN_NAME
from ..extract.errors import counted
from ..heads.model.asking import GRID, Offer
from ..system.notes import as_flags
from . import progress
from .journal import ADD, ANSWER, AUDIT, MERGE, REDO, RENAME, SKIP, STOP, UNDO
from .sitting import Sitting
from .tabs import Tabs

PAGE = 60  # Answers or steps.
SLIPS = "\0slips"  # In place of a class, to list the answers that look like slips.
_LIKELY = 5
_EXAMPLES = 3

Json = dict[str, Any]


@dataclass(frozen=True)
class Views:
    """For one `tab`."""

    sitting: Sitting
    tabs: Tabs
    tab: str

    def overview(self) -> Json:
        """What every view has beside it."""
        sitting = self.sitting
        draft = self.sitting.draft
        expected = draft.beliefs.expected_accuracy()
        curve = progress.curve(sitting, expected)
        left = len(sitting.audit_left())
        earlier_unknowns = [image for image, row in sitting.answers.items() if row.label == UNKNOWN_NAME]
        of_the_sitting = {row.digest.hex() for row in draft.rows}
        earlier_unknowns = [image for image in earlier_unknowns if image not in of_the_sitting]
        return {
            "steps": len(sitting.journal.steps),
            "images": sitting.run.record.target.images,
            "answered": sum(len(sitting.images.rows[image]) for image in sitting.answers),
            "classes": self._classes(),
            "expected": expected,
            "curve": curve,
            "advice": progress.advice(sitting, curve),
            "slips": len(self._slips()),
            "undo": self._own_last_step(),
            "audit": {"size": len(sitting.replay.audit[0]), "left": left} if left else None,
            "audited": len(draft.audited.intersection(sitting.answers)),
            "audit_size": sitting.audit_size(),
            "audit_skipped": sitting.audit_skipped(),
            "may_yield": [len(earlier_unknowns), len(draft.audited.intersection(earlier_unknowns))],
            "yielded": len(sitting.yielded()),
            "other_tabs": len(self.tabs.beside(self.tab)),
            "warnings": list(map(as_flags, sitting.warnings)),
        }

    def _own_last_step(self) -> Json | None:
        """A tab that has taken none may undo anyone's, if it is alone."""
        live = self.sitting.replay.live
        own = [number for number, step in live.items() if step.tab == self.tab]
        numbers = own if own or self.tabs.beside(self.tab) else list(live)
        return self._step(numbers[-1]) if numbers else None

    def _classes(self) -> list[Json]:
        """A class's examples are its first answer and the run's, and then further answers."""
        sitting = self.sitting
        replay = self.sitting.replay
        answered: dict[str, list[str]] = {}
        for image, answer in sitting.answers.items():
            answered.setdefault(answer.label, []).append(image)
        of_the_run: dict[str, list[str]] = {}
        for key, (name, _) in sitting.images.examples.items():
            if name in sitting.run.record.classes or replay.renaming(name) not in answered:
                of_the_run.setdefault(replay.renaming(name), []).append(key)
        added = {name: place for place, name in enumerate(replay.added_names)}
        classes = []
        for name in [*replay.names, UNKNOWN_NAME]:
            own = answered.get(name, [])
            examples = [*own[:1], *of_the_run.get(name, [])[:2], *own[1:_EXAMPLES]]
            examples = [] if name == UNKNOWN_NAME else examples[:_EXAMPLES]
            classes.append({"name": name, "answers": len(own), "added": added.get(name), "examples": examples})
        return classes

    def audit(self) -> Json:
        """The audit's next image, or else a question."""
        left = self.sitting.audit_left()
        held = self.tabs.held_beside(self.tab)
        if not left:
            return self.task(grids=False) | {"name": "questions"}
        image = next((image for image in left if image not in held), None)
        return self.question(image) | {"in_audit": True} if image else {"kind": "waiting"}

    def task(self, grids: bool, of_class: str | None = None, turn: int = 0) -> Json:
        """What to ask next. Images that were taken out of a grid come first, and then answers that have yielded."""
        sitting = self.sitting
        replay = self.sitting.replay
        held = self.tabs.held_beside(self.tab)
        passed = replay.skipped | held
        taken_out = {image: grid for image, grid in replay.taken_out.items() if image in sitting.images.rows}
        for image, grid in taken_out.items():
            if image not in sitting.answers and image not in passed and grid.tab not in self.tabs.beside(self.tab):
                assert grid.label is not None
                question = self.question(image)
                others = [(name, None) for name, _ in question["likely"] if name != replay.classes.name(grid.label)]
                return question | {"likely": others, "taken_out": True}
        if not turn and (again := [image for image in sitting.yielded() if image not in passed]):
            return self._asked_again(again)

        beliefs = sitting.blind_beliefs
        marks = sitting.images.marks([*passed, *taken_out]).to(beliefs.labels.device)
        if not grids and (offer := beliefs.question(marks)):
            return self.question(sitting.images.digests[offer.rows[0]]) | self._covers(offer)
        offered = beliefs.grids(marks)
        if of_class:
            offered = [grid for grid in offered if self._likely(grid.rows)[0][0] == of_class] or offered
        if offered:
            return self._grid(offered[turn % len(offered)])
        return {"kind": "waiting" if held - sitting.answers.keys() else "done"}

    def question(self, image: str) -> Json:
        likely = self._likely(self.sitting.images.rows[image][:1])
        question: Json = {"kind": "question", "images": [self._image(image)], "likely": likely}
        if answer := self.sitting.answers.get(image):
            # The learner only repeats an image's answer, so its chances would say nothing.
            names = [answer.label, self._slips().get(image, answer.label), *(name for name, _ in likely)]
            question |= {"given": answer.label, "likely": [(name, None) for name in dict.fromkeys(names)][:_LIKELY]}
        return question

    def _grid(self, grid: Offer) -> Json:
        """Its images were chosen blind to the audit, but all the answers have a say in what they are."""
        digests = self.sitting.images.digests
        images = [self._image(image) for image in dict.fromkeys(digests[row] for row in grid.rows)]
        return {"kind": "grid", "images": images, "likely": self._likely(grid.rows)} | self._covers(grid)

    def _asked_again(self, yielded: Sequence[str]) -> Json:
        """Those of the images that resemble the same class as the first."""
        beliefs = self.sitting.draft.beliefs
        rows = torch.tensor([self.sitting.images.rows[image][0] for image in yielded], device=beliefs.labels.device)
        predicted = beliefs.about(rows).prediction
        alike = rows[predicted == predicted[0]][:GRID].tolist()
        view = self._grid(Offer(alike, [])) if len(alike) > 1 else self.question(yielded[0])
        return view | {"yielded": True}

    def _covers(self, offer: Offer) -> Json:
        return {"covers": list(dict.fromkeys(self.sitting.images.digests[row] for row in offer.covers))}

    def _image(self, image: str) -> Json:
        images = self.sitting.images
        frames = self.sitting.draft.scored.target.frames
        return {"id": image, "path": images.path(image), "frames": int(frames[images.rows[image][0]])}

    def _likely(self, rows: Sequence[int]) -> list[tuple[str, float | None]]:
        """What the run would predict for most of them comes first."""
        beliefs = self.sitting.draft.beliefs
        predictions = beliefs.about(torch.tensor(rows, device=beliefs.labels.device))
        chances = predictions.scores.chances(beliefs.classes).mean(0)
        ranked = chances.topk(min(_LIKELY, len(chances))).indices.tolist()
        predicted = int(predictions.prediction.cpu().mode().values) % len(chances)
        outcomes = list(dict.fromkeys([predicted, *ranked]))[:_LIKELY]
        return [(self.sitting.draft.outcomes[outcome], round(float(chances[outcome]), 3)) for outcome in outcomes]

    def _slips(self) -> dict[str, str]:
        """An audit's answers are not queried, since changing only those that the learner disputes would flatter it."""
        images = self.sitting.images
        draft = self.sitting.draft
        slips = {images.digests[row]: draft.outcomes[label] for row, label in draft.beliefs.slips.items()}
        return {image: name for image, name in slips.items() if image in images.rows and image not in draft.audited}

    def answers(self, of_class: str | None, page: int) -> Json:
        answers = self.sitting.answers
        slips = self._slips()
        latest_first = (image for image in reversed(answers) if of_class in (None, answers[image].label))
        listed = list(slips if of_class == SLIPS else latest_first)
        shown = listed[page * PAGE : (page + 1) * PAGE]
        tiles = [self._image(image) | {"label": answers[image].label, "instead": slips.get(image)} for image in shown]
        return {"kind": "answers", "images": tiles, "pages": -(-len(listed) // PAGE)}

    def history(self, page: int) -> Json:
        steps = self.sitting.journal.steps
        listed = [number for number in reversed(range(len(steps))) if steps[number].kind not in (UNDO, REDO)]
        shown = list(map(self._step, listed[page * PAGE : (page + 1) * PAGE]))
        return {"kind": "history", "steps": shown, "pages": -(-len(listed) // PAGE)}

    def _step(self, number: int) -> Json:
        replay = self.sitting.replay
        step = self.sitting.journal.steps[number]
        images = counted(len(step.images), "image")
        label = "" if step.label is None else replay.classes.name(step.label)
        words = {
            ANSWER: f"{images} as {label}",
            SKIP: f"Skipped {images}",
            ADD: f"Added the class {step.added}",
            RENAME: f"Renamed a class to {step.name}",
            MERGE: f"Merged {step.name} into {label}",
            AUDIT: f"Started an audit of {images}",
            STOP: "Stopped the audit",
        }
        shown = [] if step.kind == AUDIT else step.images[:_LIKELY]
        return {"step": number, "words": words[step.kind], "images": shown, "undone": number in replay.undone}
