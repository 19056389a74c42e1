"""What the page shows, as plain values for JSON."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..domains.class_names import UNKNOWN_NAME
from ..extract.errors import counted
from ..heads.model.asking import GRID, Offer
from ..system.notes import as_flags
from . import progress
from .journal import ADD, ANSWER, AUDIT, MERGE, REDO, RENAME, SKIP, STOP, UNDO
from .state import LabellingState
from .tabs import Tabs

SLIPS = "\0slips"  # In place of a class, this lists the answers that look like slips. No class can have this name.
_LIKELY = 5  # The classes that a question offers, one for each of the keys 1 to 5.

# So many fit on the page.
_ITEMS_A_PAGE = 60
_EXAMPLES_A_CLASS = 3
_IMAGES_A_STEP = 5

Json = dict[str, Any]


class Likely(NamedTuple):
    """A class that is offered as the answer. Its chance is None where that would mislead."""

    name: str
    chance: float | None = None


@dataclass(frozen=True)
class Views:
    """What one `tab` is shown. Each view has a `kind`, by which page.js draws it."""

    state: LabellingState
    tabs: Tabs
    tab: str

    # What every view has beside it.

    def overview(self) -> Json:
        state = self.state
        draft = state.draft
        expected = draft.beliefs.expected_accuracy()
        curve = progress.curve(state, expected)
        audit_left = len(state.audit_left())
        return {
            "steps": len(state.journal.steps),
            "images": state.run.record.target.images,
            "answered": sum(len(state.images.rows[image]) for image in state.answers),
            "classes": self._classes(),
            "expected": expected,
            "curve": curve,
            "advice": progress.advice(state, curve),
            "slips": len(self._slips()),
            "undo": self._step_to_undo(),
            "audit": {"size": len(state.replay.audit.drawn), "left": audit_left} if audit_left else None,
            "audited": len(draft.audited.intersection(state.answers)),
            "audit_size": state.next_audit_size(),
            "audit_skipped": state.audit_skipped(),
            "may_reopen": self._may_reopen(),
            "reopened": len(state.reopened()),
            "other_tabs": len(self.tabs.others(self.tab)),
            "warnings": [as_flags(warning) for warning in state.warnings],
        }

    def _may_reopen(self) -> Json:
        """Count the answers of unknown that a new class could reopen: those from before this journal."""
        draft = self.state.draft
        unknown = {image for image, answer in self.state.answers.items() if answer.label == UNKNOWN_NAME}
        earlier = unknown - {answer.digest.hex() for answer in draft.new_answers}
        return {"answers": len(earlier), "audited": len(earlier & draft.audited)}

    def _step_to_undo(self) -> Json | None:
        """Give the tab's own last step. A tab that has taken none may undo anyone's, if it is alone."""
        live = self.state.replay.live
        numbers = [number for number, step in live.items() if step.tab == self.tab]
        if not numbers and not self.tabs.others(self.tab):
            numbers = list(live)
        return self._step(numbers[-1]) if numbers else None

    def _classes(self) -> list[Json]:
        """Describe each class, and unknown. Its examples are its first answer, then the run's, then further answers."""
        replay = self.state.replay
        answered = defaultdict(list)
        for image, answer in self.state.answers.items():
            answered[answer.label].append(image)
        run_examples = self._run_examples(answered.keys())
        place_among_added = {name: place for place, name in enumerate(replay.added_names)}

        classes = []
        for name in [*replay.names, UNKNOWN_NAME]:
            own = answered.get(name, [])
            examples = own[:1] + run_examples.get(name, [])[: _EXAMPLES_A_CLASS - 1] + own[1:_EXAMPLES_A_CLASS]
            examples = [] if name == UNKNOWN_NAME else examples[:_EXAMPLES_A_CLASS]
            added = place_among_added.get(name)
            classes.append({"name": name, "answers": len(own), "added": added, "examples": examples})
        return classes

    def _run_examples(self, with_answers: Collection[str]) -> dict[str, list[str]]:
        """Give the keys of the run's examples, by their classes' present names.

        The examples of a class that answers brought are answers themselves, so a class `with_answers` gets none.
        """
        keys = defaultdict(list)
        for key, example in self.state.images.examples.items():
            name = self.state.replay.renaming(example.label)
            if example.label in self.state.run.record.classes or name not in with_answers:
                keys[name].append(key)
        return keys

    # The views that ask.

    def audit(self) -> Json:
        """Ask about the audit's next image. Once it has none, move the tab on to the view of questions."""
        left = self.state.audit_left()
        if not left:
            return self.next_to_ask(grids=False) | {"name": "questions"}
        held = self.tabs.held_by_others(self.tab)
        for image in left:
            if image not in held:
                return self.question(image) | {"in_audit": True}
        return {"kind": "waiting"}

    def next_to_ask(self, grids: bool, of_class: str | None = None, turn: int = 0) -> Json:
        """Ask about an image that was taken out of a grid, or else a reopened one, or else what the learner chooses.

        `turn` is how many grids the user has passed over.
        """
        state = self.state
        held = self.tabs.held_by_others(self.tab)
        passed = state.replay.skipped | held
        if question := self._about_one_taken_out(passed):
            return question
        reopened = [image for image in state.reopened() if image not in passed]
        if reopened and turn == 0:
            return self._about_the_reopened(reopened)

        beliefs = state.blind_beliefs
        left_out = state.images.mask([*passed, *state.replay.taken_out]).to(beliefs.labels.device)
        if not grids and (offer := beliefs.question(left_out)):
            return self.question(state.images.digests[offer.rows[0]]) | {"covers": state.images.at(offer.covers)}
        offers = beliefs.grids(left_out)
        if of_class:
            offers = [offer for offer in offers if self._likely(offer.rows)[0].name == of_class] or offers
        if offers:
            return self._grid(offers[turn % len(offers)])
        others_have_some = bool(held - state.answers.keys())
        return {"kind": "waiting" if others_have_some else "done"}

    def question(self, image: str) -> Json:
        likely = self._likely([self.state.images.first_row(image)])
        question: Json = {"kind": "question", "images": [self._image(image)], "likely": likely}
        if answer := self.state.answers.get(image):
            # The learner only repeats an image's answer, so its chances would say nothing.
            instead = self._slips().get(image, answer.label)
            names = dict.fromkeys([answer.label, instead, *(other.name for other in likely)])
            question["given"] = answer.label
            question["likely"] = [Likely(name) for name in names][:_LIKELY]
        return question

    def _about_one_taken_out(self, passed: Collection[str]) -> Json | None:
        """Ask without offering the grid's class. What another open tab took out is left to that tab."""
        state = self.state
        other_tabs = self.tabs.others(self.tab)
        for image, grid in state.replay.taken_out.items():
            needs_an_answer = image in state.images.rows and image not in state.answers
            if needs_an_answer and image not in passed and grid.tab not in other_tabs:
                assert grid.label is not None
                ruled_out = state.replay.classes.name(grid.label)
                question = self.question(image)
                likely = [Likely(other.name) for other in question["likely"] if other.name != ruled_out]
                return question | {"likely": likely, "taken_out": True}
        return None

    def _about_the_reopened(self, images: Sequence[str]) -> Json:
        """Ask about the first image, in a grid with any others that resemble the same class."""
        beliefs = self.state.draft.beliefs
        rows = torch.tensor([self.state.images.first_row(image) for image in images], device=beliefs.labels.device)
        predicted = beliefs.about(rows).prediction
        alike = rows[predicted == predicted[0]][:GRID].tolist()
        view = self._grid(Offer(alike, [])) if len(alike) > 1 else self.question(images[0])
        return view | {"reopened": True}

    def _grid(self, offer: Offer) -> Json:
        """Its images were chosen blind to the audit, but all the answers have a say in what they are likely to be."""
        images = self.state.images
        return {
            "kind": "grid",
            "images": [self._image(image) for image in images.at(offer.rows)],
            "likely": self._likely(offer.rows),
            "covers": images.at(offer.covers),
        }

    def _image(self, image: str) -> Json:
        """`frames` is how many images are nearly identical to it, itself included."""
        images = self.state.images
        frames = self.state.draft.scored.target.frames[images.first_row(image)]
        return {"id": image, "path": images.path(image), "frames": int(frames)}

    def _likely(self, rows: Sequence[int]) -> list[Likely]:
        """List what the run would predict for most of the rows, and then the other outcomes by their mean chance."""
        draft = self.state.draft
        beliefs = draft.beliefs
        predictions = beliefs.about(torch.tensor(rows, device=beliefs.labels.device))
        chances = predictions.scores.chances(beliefs.classes).mean(0)
        ranked = chances.topk(min(_LIKELY, len(chances))).indices.tolist()
        commonest = int(predictions.prediction.cpu().mode().values)
        predicted = commonest % len(chances)  # Unknown is -1, and so comes last.
        outcomes = list(dict.fromkeys([predicted, *ranked]))[:_LIKELY]
        return [Likely(draft.outcomes[outcome], round(float(chances[outcome]), 3)) for outcome in outcomes]

    # The views that list.

    def answers(self, of_class: str | None, page: int) -> Json:
        answers = self.state.answers
        slips = self._slips()
        if of_class == SLIPS:
            listed = list(slips)
        else:
            listed = [image for image in reversed(answers) if of_class in (None, answers[image].label)]
        tiles = []
        for image in listed[_on_page(page)]:
            tiles.append(self._image(image) | {"label": answers[image].label, "instead": slips.get(image)})
        return {"kind": "answers", "images": tiles, "pages": _pages(listed)}

    def _slips(self) -> dict[str, str]:
        """Give the images whose answer the other answers speak against, with the class that those suggest.

        An audit's answers are left out, since changing only those that the learner disputes would flatter it.
        """
        images = self.state.images
        draft = self.state.draft
        slips = {images.digests[row]: draft.outcomes[label] for row, label in draft.beliefs.slips.items()}
        return {image: name for image, name in slips.items() if image in images.rows and image not in draft.audited}

    def history(self, page: int) -> Json:
        steps = self.state.journal.steps
        listed = [number for number in reversed(range(len(steps))) if steps[number].kind not in (UNDO, REDO)]
        shown = [self._step(number) for number in listed[_on_page(page)]]
        return {"kind": "history", "steps": shown, "pages": _pages(listed)}

    def _step(self, number: int) -> Json:
        replay = self.state.replay
        step = self.state.journal.steps[number]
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
        shown = [] if step.kind == AUDIT else step.images[:_IMAGES_A_STEP]
        return {"step": number, "words": words[step.kind], "images": shown, "undone": number in replay.undone}


def _on_page(page: int) -> slice:
    return slice(page * _ITEMS_A_PAGE, (page + 1) * _ITEMS_A_PAGE)


def _pages(items: Sequence[object]) -> int:
    return math.ceil(len(items) / _ITEMS_A_PAGE)
