"""A sitting: it takes a person's steps, keeps them in its journal, and has the run that they would make."""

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

AUDIT_SIZE = 150


class Sitting:
    """Its methods name classes as the user sees them. `replay` and `draft` are as of the last step.

    `finished` are the answers of the run that it last wrote.
    """

    def __init__(self, parent: Parent, journal: Journal, finished: Answers) -> None:
        self.run = parent.run
        self.journal = journal
        answered = {image for step in journal.steps if step.kind == ANSWER for image in step.images}
        self.images = Images.of(parent, answered)
        self.warnings = self.images.warnings + self._lost_images(answered)

        # If the run has been made again without its own answers, only the finished one still has them.
        pair = self.images.pair
        lost = [
            row for row in finished if row.digest not in pair.answers.by_digest and row.digest.hex() not in answered
        ]
        self._as_named_by_the_run = Scored.of(parent, pair.with_answers(pair.answers.add(lost), pair.precision))
        self._scored = self._as_named_by_the_run

        self.replay = self._replay(journal.steps)
        for name in self.replay.of_the_run:
            if name not in self.replay.numbers_of_the_run:
                journal.append(Step(ADD, added=name))
        self._arrive(self._replay(journal.steps))

    def _lost_images(self, answered: set[str]) -> list[str]:
        lost = answered - self.images.rows.keys()
        if lost and lost == answered:
            raise InputError(
                f"{self.journal.file} holds answers about other images than those of {self.run.path}. Give a run of "
                "those images, or choose another `out=`."
            )
        if not lost:
            return []
        warning = f"{self.run.path} lacks the images of {counted(len(lost), 'answer')}. They count if those come again."
        log.warning("%s", warning)
        return [warning]

    def _replay(self, steps: Sequence[Step]) -> Replay:
        pair = self._as_named_by_the_run.pair
        return Replay(tuple(steps), self.journal.classes, [*pair.classes, *pair.new_classes])

    def _arrive(self, replay: Replay) -> None:
        if replay.renaming != self._scored.kept.parent.renamed:
            self._scored = self._as_named_by_the_run.renamed(replay.renaming)
        self.replay = replay
        self.draft = Draft(self._scored, replay.round_after(self._scored.pair.answers, self.images.whole_path))
        for name in ("answers", "blind_beliefs"):
            vars(self).pop(name, None)

    @cached_property
    def answers(self) -> dict[str, Answer]:
        """Those that stand and are about the run's own target, the latest last."""
        yielded = set(self.yielded())
        by_image = {row.digest.hex(): row for row in sorted(self.draft.pair.answers, key=lambda row: row.round)}
        return {image: row for image, row in by_image.items() if image in self.images.rows and image not in yielded}

    def yielded(self) -> list[str]:
        """The images whose answer of unknown has given way to a later class."""
        images = dict.fromkeys(self.images.digests[row] for row in self.draft.yielded)
        return [image for image in images if image in self.images.rows]

    @cached_property
    def blind_beliefs(self) -> Beliefs:
        return self.draft.blind_beliefs(self.images.marks(self.draft.audited))

    def answer(self, asked: Step, name: str, is_new: bool = False, replaces: str | None = None) -> str:
        """Label the images that were `asked` about, and say what was left alone.

        An answer that is there already is only changed if the user has seen it, as the one that this `replaces`.
        """
        self._require_images([*asked.images, *asked.taken_out, *asked.covers], asked.images)
        label = self._number_of(name)
        if label is None and not is_new:
            raise InputError(f"There is no class '{name}' any more. Choose again.")
        name = require_a_name(name) if label is None else self.replay.classes.name(label)

        unseen = {image: self.answers[image].label for image in asked.images if image in self.answers}
        unseen = {image: other for image, other in unseen.items() if other != replaces}
        others = [other for other in unseen.values() if other != name]
        if others and len(asked.images) == 1:
            raise InputError(
                f"Another tab has just answered '{others[0]}' for this image. Answer again to change that."
            )
        if images := [image for image in asked.images if image not in unseen]:
            step = replace(self._as_picked(replace(asked, images=images), name), kind=ANSWER, label=label)
            self._take(step if label is not None else replace(step, label=len(self.replay.classes.names), added=name))
        return f"Another tab had just answered {len(others)} of those otherwise, which stands." if others else ""

    def _as_picked(self, asked: Step, name: str) -> Step:
        if all(bytes.fromhex(image) in self.draft.pair.answers.by_digest for image in asked.images):
            return replace(asked, sample="")  # To change an answer neither adds it to the audit nor takes it out.
        if asked.sample == RANDOM:
            beliefs = self.draft.beliefs
            predicted = beliefs.about(beliefs.labels.new_tensor(self.images.rows[asked.images[0]][:1])).prediction
            return replace(asked, target=self.draft.pair.mark, foreseen=self.draft.outcomes[int(predicted)] == name)
        return replace(asked, sample=BLIND)

    def skip(self, asked: Step) -> None:
        self._require_images(asked.images, asked.images)
        self._take(Step(SKIP, asked.images, sample=asked.sample, tab=asked.tab))

    def add(self, name: str, tab: str) -> None:
        if (same := self._number_of(name)) is not None:
            raise InputError(f"There is a class '{self.replay.classes.name(same)}' already. Choose another name.")
        self._take(Step(ADD, added=require_a_name(name), tab=tab))

    def rename(self, old: str, name: str, tab: str) -> None:
        """To give a class the name of another is to merge the two."""
        if old not in self.replay.names:
            raise InputError(f"There is no class '{old}' any more. Choose again.")
        name, other = require_a_name(name), self._number_of(name)
        numbers = self.replay.classes.called(old)
        if other is None or other in numbers:
            self._take(Step(RENAME, classes=numbers, name=name, tab=tab))
        else:
            self._take(Step(MERGE, classes=numbers, label=other, name=old, tab=tab))

    def audit_size(self) -> int:
        """Of a further audit. It leaves enough images for it to speak of."""
        left = int((~self.draft.pair.answered).sum())
        audited = len(self.draft.audited)
        return max(0, min(AUDIT_SIZE, left // 2, int(LARGEST_SHARE * (left + audited)) - audited))

    def start_audit(self, tab: str) -> None:
        if self.audit_left():
            return
        if not (size := self.audit_size()):
            raise InputError("Too few images are left without an answer for a further audit. Label those, or finish.")
        digests = self.draft.pair.target.digests
        drawn = draw_audit(digests, ~self.draft.pair.answered, size)
        self._take(Step(AUDIT, [bytes(digest).hex() for digest in digests[drawn]], tab=tab))

    def audit_left(self) -> list[str]:
        """The images that the latest audit has still to ask about."""
        drawn, skipped = self.replay.audit
        answered = self.draft.pair.answers.by_digest
        left = (image for image in drawn if bytes.fromhex(image) not in answered)
        return [image for image in left if image in self.images.rows and image not in skipped]

    def audit_skipped(self) -> int:
        return len(self.replay.skipped_in_audits - self.answers.keys())

    def stop_audit(self, tab: str) -> None:
        if self.audit_left():
            self._take(Step(STOP, tab=tab))

    def undo(self, step: int, tab: str, redo: bool = False) -> None:
        steps = self.journal.steps
        if not 0 <= step < len(steps) or steps[step].kind in (UNDO, REDO):
            raise InputError(f"There is no step {step}.")
        self._take(Step(REDO if redo else UNDO, step=step, tab=tab))

    def _number_of(self, typed: str) -> int | None:
        name = Names([*self.replay.names, UNKNOWN_NAME], "the classes").find(typed.strip())
        if name is None:
            return None
        return UNKNOWN if name == UNKNOWN_NAME else self.replay.classes.called(name)[0]

    def _require_images(self, named: Sequence[str], needed: Sequence[str]) -> None:
        if not needed:
            raise InputError("Every image is taken out. Put one back, or go on to another grid.")
        if not all(image in self.images.rows for image in named):
            raise InputError("That image is not of this run. Reload the page.")

    def _take(self, step: Step) -> None:
        step = replace(step, expected=round(self.draft.beliefs.expected_accuracy(), 4))
        after = self._replay([*self.journal.steps, step])
        if len(set(map(after.renaming, self.run.record.classes))) < 2:
            raise InputError("That would leave the source with one class, and it needs two.")
        self.journal.append(step)
        self._arrive(after)
