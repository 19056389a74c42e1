"""Adding what a person hands over to the table: checked files, and target images among the added sources."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from ..domains.class_names import UNKNOWN_NAME
from ..extract.errors import counted, some
from ..extract.images import ImageSet, digest_array, starts_of
from .finding import ImageFinder
from .lineage import Ancestor
from .reading import classes_mark, target_mark
from .spelling import spellings
from .table import BLIND, GROUP, RANDOM, Answer, Answers

_EARLIER = "earlier"  # In place of a mark, for an audit that does not say which earlier target it was drawn from.


def add_files(
    answers: Answers,
    files: Sequence[Sequence[Answer]],
    source: ImageSet,
    targets: ImageSet,
    lineage: Sequence[Ancestor] = (),
) -> tuple[Answers, list[str]]:
    """One round for each file, and warnings. The first origin of `targets` is the run's own target."""
    finder = ImageFinder(targets, {ancestor.mark for ancestor in lineage})
    rounds = [[answer for row in rows if row.label and (answer := finder.find(row))] for rows in files]
    spelt = spellings([row for rows in rounds for row in rows], sorted(set(source.labels)), answers.classes())
    rounds = [[replace(row, label=spelt[row.label]) for row in rows] for rows in rounds]

    def respelt(answer: Answer) -> Answer:
        """An added source may have brought an earlier answer's class, under another spelling."""
        classes = frozenset(spelt.get(name, name) for name in answer.classes)
        return replace(answer, label=spelt.get(answer.label, answer.label), classes=classes)

    if any(spelt[name] != name for name in answers.classes()):
        answers = answers.changed(respelt)
    if not rounds:
        return answers, []

    latest = targets.digests[targets.origin_of == 0]
    mark = target_mark(latest)
    warnings = []
    for rows in _with_their_classes(rounds, answers.classes(), source, lineage):
        drawn = digest_array(row.digest for row in rows if row.sample == RANDOM)
        audit = mark if np.isin(starts_of(drawn), starts_of(latest)).all() else _EARLIER
        late = [row.where for row in rows if row.predates(answers.by_digest.get(row.digest, row))]
        if late:
            warnings.append(
                f"{counted(len(late), 'answer')} came from before the class that the image has since been given, "
                f"which stands: {some(late, 3)}. To change it, hand in a table with only the columns path and label."
            )
        known = answers.by_digest
        if spared := [row.where for row in rows if row.sample == GROUP and _stays(known.get(row.digest), row)]:
            warnings.append(
                f"A group's label was not given to {counted(len(spared), 'image')} with an answer of its own: "
                f"{some(spared, 3)}. To change that, save the table from the review's page, or empty the cell `sample`."
            )
        if rows and all(row.digest in known and known[row.digest].label == row.label for row in rows):
            warnings.append(
                f"Every label of {rows[0].where.rpartition(',')[0]} had been given before. Is it an earlier round's "
                "table? A browser gives a later download of the same name a number, as in 'check-labelled (1).csv'."
            )
        rows = [replace(row, audit=row.asked_target or audit) if row.sample == RANDOM else row for row in rows]
        answers = answers.add([*rows, *_covered_by(rows, answers)])
    return answers, [*warnings, *_warnings(files, rounds, answers, targets, mark)]


def _covered_by(rows: Sequence[Answer], answers: Answers) -> list[Answer]:
    """The audit's answers that a review chose along with these rows."""
    covered = {digest for row in rows for digest in row.covers} - {row.digest for row in rows}
    return [replace(answer, sample=BLIND) for answer in answers if answer.digest in covered]


def _stays(before: Answer | None, row: Answer) -> bool:
    return before is not None and before.label != row.label and not (row.predates(before) or row.overrules(before))


def add_source(answers: Answers, source: ImageSet, targets: ImageSet) -> Answers:
    """A target image that a person has put into an added source is labelled, as the images of a named group are."""
    added = source.only(np.flatnonzero(source.origin_of > 0))
    if not len(added):
        return answers
    label_of = dict(zip(map(bytes, added.digests), added.labels, strict=True))
    classes = frozenset({*source.labels, *answers.classes()})
    digests = {image: bytes(targets.digests[image]) for image in np.flatnonzero(targets.among(added.digests)).tolist()}
    return answers.add(
        Answer(label=label_of[digest], path=str(targets.file(image)), digest=digest, sample=GROUP, classes=classes)
        for image, digest in digests.items()
    )


def _with_their_classes(
    rounds: Sequence[Sequence[Answer]], earlier: set[str], source: ImageSet, lineage: Sequence[Ancestor]
) -> Iterator[list[Answer]]:
    """Give each row the classes that its author could choose from, which include those named in its own file.

    A review marks them. Any other table knows the source, though not an added one, and all the answers up to itself.
    """
    first_source = frozenset(source.only(np.flatnonzero(source.origin_of == 0)).labels)
    named = [{row.label for row in rows} - {UNKNOWN_NAME} for rows in rounds]
    named_so_far = list(accumulate(named, operator.or_, initial=earlier))
    possible = [frozenset(ancestor.classes) for ancestor in lineage]
    possible += [classes | names for classes in (first_source, frozenset(source.labels)) for names in named_so_far]
    by_mark = {classes_mark(classes): classes for classes in possible}
    for rows, in_the_file, before in zip(rounds, named, named_so_far, strict=False):
        then = {"": first_source | before}
        # A review of a run that is not among these is only taken to know the source.
        then |= {mark: by_mark.get(mark, first_source) for mark in {row.asked_classes for row in rows} - {""}}
        then = {mark: classes | in_the_file for mark, classes in then.items()}
        yield [replace(row, classes=then[row.asked_classes]) for row in rows]


def _warnings(
    files: Sequence[Sequence[Answer]],
    rounds: Sequence[Sequence[Answer]],
    answers: Answers,
    targets: ImageSet,
    mark: str,
) -> Iterator[str]:
    labelled = [row for rows in rounds for row in rows]
    blank = {row.path for rows in files for row in rows if row.sample == RANDOM}
    blank -= {row.path for rows in files for row in rows if row.label}
    audited = any(answer.audit == mark for answer in answers)
    if blank and audited:
        yield (
            f"The audit sample has {counted(len(blank), 'image')} without a label. If those were the hard ones, the "
            "audit flatters the run."
        )
    if not audited and any(row.sample == RANDOM and row.asked_target for row in labelled):
        yield (
            "The audit was drawn from another target, so its labels are used, but it measures no accuracy here. "
            "Draw one from this run with `unida review --random 150`."
        )
    seen = np.isin(starts_of(digest_array(row.digest for row in labelled)), starts_of(targets.digests))
    if gone := [row.path for row, is_seen in zip(labelled, seen, strict=True) if not is_seen]:
        yield (
            f"The run cannot learn from {counted(len(gone), 'image')} of an earlier target, being neither in the cache "
            f"nor where they were: {some(gone, 3)}. Their labels are kept, and count if they come again."
        )
