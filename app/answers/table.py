"""The one table of a person's labels. Checked files, named groups and added sources all add to it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, takewhile
from typing import Any

import numpy as np
import torch

from ..domains.class_names import UNKNOWN_NAME
from ..extract.errors import InputError
from ..extract.images import digest_array, starts_of
from ..heads.core.features import UNCHECKED, Checked
from ..heads.core.metrics import UNKNOWN
from ..heads.model.audit import least_rows, rows_needed

CHOSEN, RANDOM, GROUP = "chosen", "random", "group"  # The column `sample` says how a row's image was picked.
BLIND = "blind"  # Chosen as if there were no audit, so that the audit stays a random sample.
_ON_PURPOSE = (CHOSEN, BLIND, GROUP)


@dataclass(frozen=True, kw_only=True)
class Answer:
    """A class, or unknown, for one image. A file's row may have no digest until its image is found."""

    label: str
    path: str
    digest: bytes = b""
    sample: str = ""
    round: int = 0  # Each file, and each added source, is one.
    classes: frozenset[str] = frozenset()  # Those that its author could choose from.
    asked_target: str = ""  # If a review asked for it: the mark of that run's target,
    asked_classes: str = ""  # and the mark of its classes.
    audit: str = ""  # The mark of the target from which the image was drawn at random, if it ever was.
    yielded: bool = False  # It says unknown, but a class that came later is now the image's closest.
    foreseen: bool = False  # It is what the run had predicted.
    where: str = ""  # Its file and line, for messages.
    covers: tuple[bytes, ...] = ()  # In a file, the audited images that leave the audit with it.

    def predates(self, other: "Answer") -> bool:
        """Whether it was asked before the other's class existed. A review that is handed in again corrects itself."""
        same_review = (self.asked_target, self.asked_classes) == (other.asked_target, other.asked_classes)
        return other.label not in {*self.classes, UNKNOWN_NAME} and not same_review

    def overrules(self, before: "Answer") -> bool:
        """A label for one image outlasts one for its group, unless it was unknown for lack of that class."""
        if self.sample == GROUP and before.sample != GROUP:
            return before.label == UNKNOWN_NAME and self.label not in before.classes
        return not self.predates(before)

    def followed_by(self, later: "Answer") -> "Answer":
        """The one that counts, which also remembers how else its image was picked."""
        counts = later if later.overrules(self) else self
        sample = counts.sample or self.sample
        both = {self.sample, later.sample}
        if counts.sample not in _ON_PURPOSE and both.intersection(_ON_PURPOSE):
            sample = BLIND if BLIND in both else CHOSEN
        return replace(counts, sample=sample, audit=later.audit or self.audit)


@dataclass(frozen=True)
class Answers:
    """The answer that counts for each image. `corrected` are the images whose answer has changed since it was read."""

    by_digest: Mapping[bytes, Answer] = field(default_factory=dict)
    corrected: frozenset[bytes] = frozenset()

    def __len__(self) -> int:
        return len(self.by_digest)

    def __iter__(self) -> Iterator[Answer]:
        return iter(self.by_digest.values())

    def add(self, answers: Iterable[Answer]) -> "Answers":
        """With one more round."""
        table = dict(self.by_digest)
        corrected = set(self.corrected)
        round = self.next_round
        for answer in answers:
            if answer.round != round:
                answer = replace(answer, round=round)
            before = table.get(answer.digest)
            table[answer.digest] = _merged(before, answer) if before else answer
            if before and table[answer.digest].label != before.label and before.round != round:
                corrected.add(answer.digest)
        return Answers(table, frozenset(corrected))

    @cached_property
    def next_round(self) -> int:
        return 1 + max((answer.round for answer in self), default=0)

    def changed(self, change: Callable[[Answer], Answer]) -> "Answers":
        return replace(self, by_digest={answer.digest: change(answer) for answer in self})

    def standing(self) -> "Answers":
        return Answers({answer.digest: answer for answer in self if not answer.yielded})

    def classes(self) -> set[str]:
        return {answer.label for answer in self} - {UNKNOWN_NAME}

    def labels_of(self, digests: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        """For each digest: its number among the `classes`, UNKNOWN or UNCHECKED."""
        number = {name: place for place, name in enumerate(classes)} | {UNKNOWN_NAME: UNKNOWN}
        labels = np.full(len(digests), UNCHECKED)
        for row in np.flatnonzero(np.isin(starts_of(digests), self._starts)).tolist():
            if answer := self.by_digest.get(bytes(digests[row])):
                labels[row] = number[answer.label]
        return labels

    @cached_property
    def _starts(self) -> np.ndarray:
        return starts_of(digest_array(self.by_digest))

    def audit(self, target: str, precision: float | None) -> tuple[set[bytes], bool]:
        """The images of the audit, and whether it was drawn from the target with this mark.

        An audit of other images is only used for a precision that no audit of these can show, and promises nothing.
        """
        drawn, covers = self.drawn(target, precision)
        require_audit(len(drawn), precision)
        # An image that was also picked in another way is no longer like the unchecked ones.
        return {answer.digest for answer in drawn if answer.sample not in _ON_PURPOSE}, covers

    def drawn(self, target: str, precision: float | None) -> tuple[list[Answer], bool]:
        """As `audit`, with the answers that have left it since."""
        drawn = [answer for answer in self if answer.audit and answer.audit == target]
        if drawn or precision is None:
            return drawn, True
        return [answer for answer in self if answer.audit], False

    def for_head(
        self, digests: np.ndarray, classes: Sequence[str], audit: Collection[bytes], precision: float | None
    ) -> Checked | None:
        """What a model learns from, for a target with these digests. Answers that had yielded are weighed again."""
        labels = self.labels_of(digests, classes)
        answers = {row: self.by_digest[bytes(digests[row])] for row in np.flatnonzero(labels != UNCHECKED).tolist()}
        if not answers:
            return None
        first_copies = sorted({answer.digest: row for row, answer in reversed(answers.items())}.values())
        audited = torch.tensor([answers[row].digest in audit for row in first_copies])
        checked = Checked(torch.from_numpy(labels), torch.tensor(first_copies), audited, len(classes), precision)
        if audit:
            rounds = torch.zeros_like(checked.labels)
            rounds[list(answers)] = torch.tensor([_round_that_matters(answer, audit) for answer in answers.values()])
            checked = replace(checked, rounds=rounds)
            foreseen = self._latest_foreseen(audit, precision)
            if rows := [row for row, answer in answers.items() if answer.digest in foreseen]:
                checked = replace(checked, foreseen=torch.tensor(rows))
        open_to = {
            row: [name not in answer.classes for name in classes]
            for row, answer in answers.items()
            if answer.label == UNKNOWN_NAME and not answer.classes.issuperset(classes)
        }
        if not open_to:
            return checked
        return replace(checked, outdated=torch.tensor(list(open_to)), open_to=torch.tensor(list(open_to.values())))

    def _latest_foreseen(self, audit: Collection[bytes], precision: float | None) -> set[bytes]:
        """As in `Checked.foreseen`. An audit that is too small for anything to be sure has no marks to keep."""
        if precision is None:
            return set()
        latest = takewhile(lambda answer: answer.foreseen and answer.digest in audit, reversed(list(self)))
        return {answer.digest for answer in islice(latest, max(0, len(audit) - least_rows(precision)))}

    def to_json(self) -> dict[str, Any]:
        """Each set of classes is written once."""
        sets = {classes: place for place, classes in enumerate(dict.fromkeys(answer.classes for answer in self))}
        rows = [vars(answer) | {"digest": answer.digest.hex(), "classes": sets[answer.classes]} for answer in self]
        for row in rows:
            del row["where"], row["covers"]
        return {"classes": list(map(sorted, sets)), "answers": rows}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Answers":
        sets = list(map(frozenset, saved["classes"]))
        rows = [row | {"digest": bytes.fromhex(row["digest"])} for row in saved["answers"]]
        return cls({row["digest"]: Answer(**row | {"classes": sets[row["classes"]]}) for row in rows})


def _round_that_matters(answer: Answer, audit: Collection[bytes]) -> int:
    """As in `Checked.rounds`. Stored runs of the earlier formats have no rounds, so their audit comes first."""
    if answer.digest in audit:
        return answer.round
    return 0 if answer.sample in (BLIND, RANDOM) else max(1, answer.round)


def _merged(before: Answer, answer: Answer) -> Answer:
    same_kind = (before.sample == GROUP) == (answer.sample == GROUP)
    if before.label != answer.label and before.round == answer.round and same_kind:
        raise InputError(
            f"One image has two labels: '{before.label}' ({before.where}) and '{answer.label}' ({answer.where}). Keep "
            "the right one, or put it in a later file, which overrules an earlier one."
        )
    return before.followed_by(answer)


def require_audit(audited: int, precision: float | None) -> None:
    if precision is not None and not 0 < precision < 1:
        raise InputError(f"`min_precision=` cannot be {precision:g}. Give a share between 0 and 1, such as 0.95.")
    if precision is not None and audited < least_rows(precision):
        raise InputError(
            f"`min_precision={precision:g}` needs at least {rows_needed(precision)} images checked at random, and "
            f"there are {audited}. Draw more into a new file with `unida review RUN --random "
            f"{rows_needed(precision, 3) - audited}`, which leaves room for a few errors, and give that to `checked=` "
            "too."
        )
