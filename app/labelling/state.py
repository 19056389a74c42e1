"""The state of the labelling, and the steps that change it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from ..answers.drawing import draw_audit
from ..answers.spelling import require_a_name
from ..answers.table import BLIND, RANDOM, Answer, Answers
from ..domains.class_names import UNKNOWN_NAME, Names
from ..extract.errors import InputError, counted, log
from ..fitting.parent import Parent
from ..heads.core.metrics import UNKNOWN
from ..heads.model.asking import Beliefs
from ..heads.model.audit import LARGEST_SHARE
from .draft import Draft, Scored
from .images import Images
from .journal import ADD, ANSWER, AUDIT, MERGE, REDO, RENAME, SKIP, STOP, UNDO, Journal, Step
from .replay import Replay

AUDIT_SIZE = 150  # A larger audit proves more, and takes longer. docs/accuracy.md has what this size achieves.


class LabellingState:
    """Takes a person's steps, keeps them in the `journal`, and has the `replay` and the `draft` as of the last one.

    Its methods name classes as the user sees them. A step that cannot be taken raises an InputError, and changes
    nothing. `last_written` are the answers of the run that was last written from this journal.
    """

    def __init__(self, parent: Parent, journal: Journal, last_written: Answers) -> None:
        self.run = parent.run
        self.journal = journal
        answering = (step for step in journal.steps if step.kind == ANSWER)
        answered = {image for step in answering for image in step.images}
        self.images = Images.of(parent, answered)
        self.warnings = _logged(self.images.check_pictures()) + _logged(self._check_answered_images(answered))

        # If the parent has been made again without its own answers, only the run that was last written still has them.
        pair = self.images.pair
        not_the_parents = [row for row in last_written if row.digest not in pair.answers.by_digest]
        lost = [row for row in not_the_parents if row.digest.hex() not in answered]
        # The scores under the classes' names as the run has them, before the journal renames any.
        self._with_the_runs_names = Scored.of(parent, pair.with_answers(pair.answers.add(lost), pair.precision))
        self._scored = self._with_the_runs_names

        # It may also have classes that the journal has no number for.
        replay = self._replay(journal.steps)
        for name in replay.run_classes:
            if name not in replay.run_class_numbers:
                journal.append(Step(ADD, added=name))
        self._move_to(self._replay(journal.steps))

    def _check_answered_images(self, answered: set[str]) -> list[str]:
        """Give a warning if the run lacks some of the images that the journal has answers for. Refuse it if all."""
        lost = answered - self.images.rows.keys()
        if not lost:
            return []
        if lost == answered:
            raise InputError(
                f"{self.journal.file} holds answers about other images than those of {self.run.path}. Give a run of "
                "those images, or choose another `out=`."
            )
        return [f"{self.run.path} lacks the images of {counted(len(lost), 'answer')}. They count if those come again."]

    # How every step is taken.

    def _take(self, step: Step) -> None:
        step = replace(step, expected=round(self.draft.beliefs.expected_accuracy(), 4))
        after = self._replay([*self.journal.steps, step])
        source_classes = set(map(after.renaming, self.run.record.classes))
        if len(source_classes) < 2:
            raise InputError("That would leave the source with one class, and it needs two.")
        self.journal.append(step)
        self._move_to(after)

    def _replay(self, steps: Sequence[Step]) -> Replay:
        pair = self._with_the_runs_names.pair
        return Replay(tuple(steps), self.journal.classes, [*pair.classes, *pair.new_classes])

    def _move_to(self, replay: Replay) -> None:
        if replay.renaming != self._scored.kept.parent.renamed:
            self._scored = self._with_the_runs_names.renamed(replay.renaming)
        self.replay = replay
        new_answers = replay.round_after(self._scored.pair.answers, self.images.whole_path)
        self.draft = Draft(self._scored, new_answers)
        for cached in ("answers", "blind_beliefs"):
            vars(self).pop(cached, None)

    # What holds after the last step.

    @cached_property
    def answers(self) -> dict[str, Answer]:
        """The answers about the run's own target, by image and the latest last, without those that are reopened."""
        reopened = set(self.reopened())
        answers = {}
        for answer in sorted(self.draft.pair.answers, key=lambda answer: answer.round):
            image = answer.digest.hex()
            if image in self.images.rows and image not in reopened:
                answers[image] = answer
        return answers

    def reopened(self) -> list[str]:
        """List the images whose answer of unknown no longer counts, since they resemble a class that came later."""
        return [image for image in self.images.at(self.draft.reopened_rows) if image in self.images.rows]

    @cached_property
    def blind_beliefs(self) -> Beliefs:
        """The beliefs that choose what to ask. They ignore the audit, so that it stays a random sample of the rest."""
        return self.draft.blind_beliefs(self.images.mask(self.draft.audited))

    def _was_answered(self, image: str) -> bool:
        """Whether the image has an answer, even one that is reopened."""
        return bytes.fromhex(image) in self.draft.pair.answers.by_digest

    # Answering.

    def answer(self, asked: Step, name: str, is_new: bool, replaces: str | None) -> str:
        """Give the class `name` to the images that were `asked` about, and say if some were left alone.

        An answer that is there already is only changed if the user has seen it, as the one that this `replaces`.
        """
        self._require_images(asked.images, [*asked.taken_out, *asked.covers])
        label = self._number_of(name)
        if label is not None:
            step = replace(asked, label=label)
            name = self.replay.classes.name(label)
        elif is_new:
            name = require_a_name(name)
            step = replace(asked, label=len(self.replay.classes.names), added=name)
        else:
            raise InputError(f"There is no class '{name}' any more. Choose again.")

        # This tab knows of the answer that it `replaces`. Any other has come from another tab meanwhile, and stays.
        given = {image: self.answers[image].label for image in asked.images if image in self.answers}
        from_other_tabs = {image: other for image, other in given.items() if other != replaces}
        conflicts = [other for other in from_other_tabs.values() if other != name]
        if conflicts and len(asked.images) == 1:
            raise InputError(
                f"Another tab has just answered '{conflicts[0]}' for this image. Answer again to change that."
            )
        if images := [image for image in asked.images if image not in from_other_tabs]:
            self._take(self._with_its_sample(replace(step, images=images), name))
        return f"Another tab had just answered {len(conflicts)} of those otherwise, which stands." if conflicts else ""

    def _with_its_sample(self, step: Step, name: str) -> Step:
        """Record how the images of an answer were picked, which decides whether it is part of the audit."""
        if all(map(self._was_answered, step.images)):
            return replace(step, sample="")  # To change an answer neither adds it to the audit nor takes it out.
        if step.sample == RANDOM:
            return replace(step, target=self.draft.pair.target_id, foreseen=self._prediction(step.images[0]) == name)
        return replace(step, sample=BLIND)

    def _prediction(self, image: str) -> str:
        beliefs = self.draft.beliefs
        row = beliefs.labels.new_tensor([self.images.first_row(image)])
        return self.draft.outcomes[int(beliefs.about(row).prediction)]

    def skip(self, asked: Step) -> None:
        self._require_images(asked.images)
        self._take(Step(SKIP, asked.images, sample=asked.sample, tab=asked.tab))

    def _require_images(self, images: Sequence[str], also_named: Sequence[str] = ()) -> None:
        if not images:
            raise InputError("Every image is taken out. Put one back, or go on to another grid.")
        if not all(image in self.images.rows for image in [*images, *also_named]):
            raise InputError("That image is not of this run. Reload the page.")

    # Changing the classes.

    def add_class(self, name: str, tab: str) -> None:
        existing = self._number_of(name)
        if existing is not None:
            raise InputError(f"There is a class '{self.replay.classes.name(existing)}' already. Choose another name.")
        self._take(Step(ADD, added=require_a_name(name), tab=tab))

    def rename_class(self, old: str, typed: str, tab: str) -> None:
        """To give a class the name of another is to merge the two."""
        if old not in self.replay.names:
            raise InputError(f"There is no class '{old}' any more. Choose again.")
        name = require_a_name(typed)
        existing = self._number_of(typed)
        numbers = self.replay.classes.called(old)
        if existing is None or existing in numbers:
            self._take(Step(RENAME, classes=numbers, name=name, tab=tab))
        else:
            self._take(Step(MERGE, classes=numbers, label=existing, name=old, tab=tab))

    def _number_of(self, typed: str) -> int | None:
        """Give the number of the class that is spelt like this, UNKNOWN, or None if there is no such class."""
        name = Names([*self.replay.names, UNKNOWN_NAME], "the classes").find(typed.strip())
        if name is None:
            return None
        return UNKNOWN if name == UNKNOWN_NAME else self.replay.classes.called(name)[0]

    # Auditing.

    def start_audit(self, tab: str) -> None:
        """Draw a further audit, unless one is under way."""
        if self.audit_left():
            return
        size = self.next_audit_size()
        if not size:
            raise InputError("Too few images are left without an answer for a further audit. Label those, or finish.")
        digests = self.draft.pair.target.digests
        drawn = draw_audit(digests, ~self.draft.pair.answered, size)
        self._take(Step(AUDIT, [bytes(digest).hex() for digest in digests[drawn]], tab=tab))

    def stop_audit(self, tab: str) -> None:
        if self.audit_left():
            self._take(Step(STOP, tab=tab))

    def next_audit_size(self) -> int:
        """Give how many images a further audit would draw. It leaves enough without an answer for it to speak of."""
        unanswered = int((~self.draft.pair.answered).sum())
        audited = len(self.draft.audited)
        most_in_all = int(LARGEST_SHARE * (unanswered + audited))
        return max(0, min(AUDIT_SIZE, unanswered // 2, most_in_all - audited))

    def audit_left(self) -> list[str]:
        """List the images that the latest audit has still to ask about."""
        audit = self.replay.audit
        unanswered = (image for image in audit.drawn if not self._was_answered(image))
        return [image for image in unanswered if image in self.images.rows and image not in audit.skipped]

    def audit_skipped(self) -> int:
        """Count the images that were skipped in an audit, and still have no answer."""
        return len(self.replay.skipped_in_audits - self.answers.keys())

    # Changing one's mind.

    def undo(self, step: int, tab: str, redo: bool = False) -> None:
        steps = self.journal.steps
        if not 0 <= step < len(steps) or steps[step].kind in (UNDO, REDO):
            raise InputError(f"There is no step {step}.")
        self._take(Step(REDO if redo else UNDO, step=step, tab=tab))


def _logged(warnings: list[str]) -> list[str]:
    for warning in warnings:
        log.warning("%s", warning)
    return warnings
