"""The one table of a person's labels. Checked files, named groups and added sources all add to it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, takewhile
from typing import Any, NamedTuple

import numpy as np
import torch

from ..domains.class_names import UNKNOWN_NAME
from ..extract.errors import InputError
from ..extract.images import digest_array, starts_of
from ..heads.core.features import UNCHECKED, Checked
from ..heads.core.metrics import UNKNOWN
from ..heads.model.audit import least_rows, rows_needed

# How an answer's image was picked, as the column `sample` says it. Only a random pick can serve an audit.
RANDOM = "random"  # Drawn for an audit.
CHOSEN = "chosen"  # Chosen for being useful.
BLIND = "blind"  # Chosen as if there were no audit, so that the audit stays a random sample.
GROUP = "group"  # Labelled along with its whole group.
_ON_PURPOSE = (CHOSEN, BLIND, GROUP)

EARLIER_TARGET = "earlier"  # In place of a target's id, for an audit of some earlier target that cannot be told.


@dataclass(frozen=True, kw_only=True)
class Answer:
    """A class, or unknown, for one image. The names of the fields are keys in a run's stored table."""

    label: str
    path: str
    digest: bytes = b""  # A file's row may have none until its image is found.
    sample: str = ""  # How the image was picked.
    round: int = 0  # Each file, and each added source, is one round.
    classes: frozenset[str] = frozenset()  # The classes that its author could choose from.
    asked_target: str = ""  # If a review asked for it, the id of that run's target.
    asked_classes: str = ""  # If a review asked for it, the id of that run's classes.
    audit: str = ""  # The id of the target from which the image was drawn at random, if it ever was.
    yielded: bool = False  # It says unknown, but does not count, since a later class is now the image's closest.
    foreseen: bool = False  # It is what the run had predicted.
    where: str = ""  # Its file and line, for messages.
    covers: tuple[bytes, ...] = ()  # In a file, the audited images that leave the audit with it.

    def predates(self, other: "Answer") -> bool:
        """Whether it was asked before the other's class existed. A review that is handed in again corrects itself."""
        knew_the_class = other.label in self.classes or other.label == UNKNOWN_NAME
        same_review = (self.asked_target, self.asked_classes) == (other.asked_target, other.asked_classes)
        return not knew_the_class and not same_review

    def overrules(self, before: "Answer") -> bool:
        """Whether it replaces an earlier answer for its image.

        A label for one image outlasts one for its group, unless it was unknown for lack of the group's class.
        """
        if self.sample == GROUP and before.sample != GROUP:
            return before.label == UNKNOWN_NAME and self.label not in before.classes
        return not self.predates(before)

    def followed_by(self, later: "Answer") -> "Answer":
        """Give whichever of the two counts. It remembers if either was picked on purpose, or drawn for an audit."""
        winner = later if later.overrules(self) else self
        samples = {self.sample, later.sample}
        if winner.sample in _ON_PURPOSE or samples.isdisjoint(_ON_PURPOSE):
            sample = winner.sample or self.sample
        elif BLIND in samples:
            sample = BLIND
        else:
            sample = CHOSEN
        return replace(winner, sample=sample, audit=later.audit or self.audit)


class Drawn(NamedTuple):
    """The answers whose images were drawn at random, including any that have left the audit since."""

    answers: list[Answer]
    is_of_this_target: bool


class Audit(NamedTuple):
    """The images whose answers are still a random sample."""

    digests: set[bytes]
    is_of_this_target: bool


@dataclass(frozen=True)
class Answers:
    """The answer that counts for each image."""

    by_digest: Mapping[bytes, Answer] = field(default_factory=dict)
    corrected: frozenset[bytes] = frozenset()  # The images whose label has changed since the table was read.

    def __len__(self) -> int:
        return len(self.by_digest)

    def __iter__(self) -> Iterator[Answer]:
        return iter(self.by_digest.values())

    def add(self, answers: Iterable[Answer]) -> "Answers":
        """Give the table with these answers as one more round."""
        table = dict(self.by_digest)
        corrected = set(self.corrected)
        this_round = self.next_round
        for answer in answers:
            if answer.round != this_round:
                answer = replace(answer, round=this_round)
            if before := table.get(answer.digest):
                _refuse_two_labels_in_a_round(before, answer)
                answer = before.followed_by(answer)
                if answer.label != before.label and before.round != this_round:
                    corrected.add(answer.digest)
            table[answer.digest] = answer
        return Answers(table, frozenset(corrected))

    @cached_property
    def next_round(self) -> int:
        return 1 + max((answer.round for answer in self), default=0)

    def changed(self, change: Callable[[Answer], Answer]) -> "Answers":
        return replace(self, by_digest={answer.digest: change(answer) for answer in self})

    def in_force(self) -> "Answers":
        """Give the table without the answers of unknown that a later class has reopened."""
        return Answers({answer.digest: answer for answer in self if not answer.yielded})

    def classes(self) -> set[str]:
        return {answer.label for answer in self} - {UNKNOWN_NAME}

    def labels_of(self, digests: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        """For each of the `digests`, (images, 16), give its answer's place among `classes`, UNKNOWN or UNCHECKED."""
        number = {name: place for place, name in enumerate(classes)} | {UNKNOWN_NAME: UNKNOWN}
        labels = np.full(len(digests), UNCHECKED)
        may_be_answered = np.isin(starts_of(digests), self._starts)  # This spares a look-up for each of the others.
        for row in np.flatnonzero(may_be_answered).tolist():
            if answer := self.by_digest.get(bytes(digests[row])):
                labels[row] = number[answer.label]
        return labels

    @cached_property
    def _starts(self) -> np.ndarray:
        return starts_of(digest_array(self.by_digest))

    def drawn(self, target_id: str, precision: float | None) -> Drawn:
        """Give the answers that were drawn at random from this target.

        If it has none and a `precision` is asked for, those of other targets stand in, though they promise nothing.
        """
        own = [answer for answer in self if answer.audit and answer.audit == target_id]
        if own or precision is None:
            return Drawn(own, is_of_this_target=True)
        return Drawn([answer for answer in self if answer.audit], is_of_this_target=False)

    def audit(self, target_id: str, precision: float | None) -> Audit:
        """Give the audit of this target, and refuse a `precision` that it is too small to show."""
        drawn = self.drawn(target_id, precision)
        require_audit(len(drawn.answers), precision)
        # An image that was also picked in another way is no longer like the unchecked ones.
        digests = {answer.digest for answer in drawn.answers if answer.sample not in _ON_PURPOSE}
        return Audit(digests, drawn.is_of_this_target)

    def for_head(
        self, digests: np.ndarray, classes: Sequence[str], audit: Collection[bytes], precision: float | None
    ) -> Checked | None:
        """Give what a model learns from, for a target with these `digests`, or None if no image has an answer.

        Answers that a later class had reopened are included, so that the model weighs them again.
        """
        labels = self.labels_of(digests, classes)
        answered_rows = np.flatnonzero(labels != UNCHECKED).tolist()
        by_row = {row: self.by_digest[bytes(digests[row])] for row in answered_rows}
        if not by_row:
            return None

        first_copy = {answer.digest: row for row, answer in reversed(by_row.items())}
        rows = sorted(first_copy.values())
        audited = torch.tensor([by_row[row].digest in audit for row in rows])
        checked = Checked(torch.from_numpy(labels), torch.tensor(rows), audited, len(classes), precision)
        if audit:
            checked = _with_rounds(checked, by_row, audit)
            checked = _with_foreseen(checked, by_row, self._latest_foreseen(audit, precision))
        return _with_outdated(checked, by_row, classes)

    def _latest_foreseen(self, audit: Collection[bytes], precision: float | None) -> set[bytes]:
        """Give the images of the latest answers, as far back as those are the audit's and confirm a prediction.

        They are counted but not learnt, to keep the sure predictions steady. The audit's first answers are always
        learnt, since nothing can be sure before there are enough of them.
        """
        if precision is None:
            return set()
        latest_first = reversed(list(self))
        confirming = takewhile(lambda answer: answer.foreseen and answer.digest in audit, latest_first)
        most = max(0, len(audit) - least_rows(precision))
        return {answer.digest for answer in islice(confirming, most)}

    def to_json(self) -> dict[str, Any]:
        """Give the table as it is stored. Each set of classes is written once, and an answer has its set's place."""
        class_sets = dict.fromkeys(answer.classes for answer in self)
        place_of = {classes: place for place, classes in enumerate(class_sets)}
        rows = []
        for answer in self:
            row = vars(answer) | {"digest": answer.digest.hex(), "classes": place_of[answer.classes]}
            del row["where"], row["covers"]
            rows.append(row)
        return {"classes": [sorted(classes) for classes in class_sets], "answers": rows}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Answers":
        class_sets = [frozenset(classes) for classes in saved["classes"]]
        by_digest = {}
        for row in saved["answers"]:
            digest = bytes.fromhex(row["digest"])
            fields = row | {"digest": digest, "classes": class_sets[row["classes"]]}
            by_digest[digest] = Answer(**fields)
        return cls(by_digest)


def _with_rounds(checked: Checked, by_row: Mapping[int, Answer], audit: Collection[bytes]) -> Checked:
    rounds = torch.zeros_like(checked.labels)
    rounds[list(by_row)] = torch.tensor([_round_for_the_audit(answer, audit) for answer in by_row.values()])
    return replace(checked, rounds=rounds)


def _round_for_the_audit(answer: Answer, audit: Collection[bytes]) -> int:
    """Give the answer's round if it is the audit's or may have been chosen around the audit, and otherwise 0."""
    if answer.digest in audit:
        return answer.round
    if answer.sample in (BLIND, RANDOM):
        return 0
    return max(1, answer.round)  # In the earlier formats every round is 0, and the audit is taken to come first.


def _with_foreseen(checked: Checked, by_row: Mapping[int, Answer], foreseen: Collection[bytes]) -> Checked:
    rows = [row for row, answer in by_row.items() if answer.digest in foreseen]
    return replace(checked, foreseen=torch.tensor(rows)) if rows else checked


def _with_outdated(checked: Checked, by_row: Mapping[int, Answer], classes: Sequence[str]) -> Checked:
    """Add the images that were called unknown before some of the `classes` existed, and which classes those are."""
    outdated = []
    open_to = []
    for row, answer in by_row.items():
        if answer.label == UNKNOWN_NAME and not answer.classes.issuperset(classes):
            outdated.append(row)
            open_to.append([name not in answer.classes for name in classes])
    if not outdated:
        return checked
    return replace(checked, outdated=torch.tensor(outdated), open_to=torch.tensor(open_to))


def _refuse_two_labels_in_a_round(before: Answer, answer: Answer) -> None:
    """An image's own label and its group's may differ, since it is clear which of those counts."""
    same_kind = (before.sample == GROUP) == (answer.sample == GROUP)
    if before.label != answer.label and before.round == answer.round and same_kind:
        raise InputError(
            f"One image has two labels: '{before.label}' ({before.where}) and '{answer.label}' ({answer.where}). Keep "
            "the right one, or put it in a later file, which overrules an earlier one."
        )


def require_audit(audited: int, precision: float | None) -> None:
    """Refuse a `precision` that an audit of so many images cannot show."""
    if precision is None:
        return
    if not 0 < precision < 1:
        raise InputError(f"`min_precision=` cannot be {precision:g}. Give a share between 0 and 1, such as 0.95.")
    if audited < least_rows(precision):
        more = rows_needed(precision, errors=3) - audited
        raise InputError(
            f"`min_precision={precision:g}` needs at least {rows_needed(precision)} images checked at random, and "
            f"there are {audited}. Draw more into a new file with `unida review RUN --random {more}`, which leaves "
            "room for a few errors, and give that to `checked=` too."
        )
