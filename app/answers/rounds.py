"""Adding what a person hands over to the table: checked files, and target images among the added sources."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, chain

import numpy as np

from ..domains.class_names import UNKNOWN_NAME
from ..extract.errors import counted, some
from ..extract.images import ImageSet, digest_array, starts_of
from .finding import ImageFinder
from .lineage import Ancestor
from .reading import classes_id, id_of_target
from .spelling import spellings
from .table import BLIND, EARLIER_TARGET, GROUP, RANDOM, Answer, Answers

Round = Sequence[Answer]  # The rows of one file.


def add_files(
    answers: Answers,
    files: Sequence[Round],
    source: ImageSet,
    targets: ImageSet,
    lineage: Sequence[Ancestor] = (),
) -> tuple[Answers, list[str]]:
    """Add a round for each file, and give the new table and warnings.

    The first origin of `targets` is the run's own target. Even without a file, the earlier answers are spelt as the
    source spells its classes.
    """
    finder = ImageFinder(targets, {ancestor.mark for ancestor in lineage})
    rounds = [_with_their_images(rows, finder) for rows in files]
    spelt = spellings(list(chain(*rounds)), sorted(set(source.labels)), answers.classes())
    answers = _respelt(answers, spelt)
    if not rounds:
        return answers, []
    rounds = [[replace(row, label=spelt[row.label]) for row in rows] for rows in rounds]

    own_digests = targets.digests[targets.origin_of == 0]
    target_id = id_of_target(own_digests)
    warnings: list[str] = []
    for rows in _with_their_classes(rounds, answers.classes(), source, lineage):
        warnings.extend(_round_warnings(rows, answers))
        rows = _with_their_audit(rows, own_digests, target_id)
        answers = answers.add([*rows, *_covered_by(rows, answers)])

    found = list(chain(*rounds))
    warnings.extend(_audit_warnings(files, found, answers, target_id))
    warnings.extend(_lost_image_warnings(found, targets))
    return answers, warnings


def add_source(answers: Answers, source: ImageSet, targets: ImageSet) -> Answers:
    """Label each target image that a person has put into an added source, as the images of a named group are."""
    added = source.only(np.flatnonzero(source.origin_of > 0))
    if not len(added):
        return answers
    label_of = dict(zip(map(bytes, added.digests), added.labels, strict=True))
    classes = frozenset({*source.labels, *answers.classes()})
    rows = []
    for image in np.flatnonzero(targets.among(added.digests)).tolist():
        digest = bytes(targets.digests[image])
        path = str(targets.file(image))
        rows.append(Answer(label=label_of[digest], path=path, digest=digest, sample=GROUP, classes=classes))
    return answers.add(rows)


def _with_their_images(rows: Round, finder: ImageFinder) -> list[Answer]:
    """Give each row its image's digest and whole path. Rows without a label, and comments, are left out."""
    found = (finder.find(row) for row in rows if row.label)
    return [row for row in found if row is not None]


def _respelt(answers: Answers, spelt: Mapping[str, str]) -> Answers:
    """An added source may have brought an earlier answer's class, under another spelling. The source's then counts."""
    if all(spelt[name] == name for name in answers.classes()):
        return answers

    def respelt(answer: Answer) -> Answer:
        classes = frozenset(spelt.get(name, name) for name in answer.classes)
        return replace(answer, label=spelt.get(answer.label, answer.label), classes=classes)

    return answers.changed(respelt)


def _with_their_classes(
    rounds: Sequence[Round], earlier: set[str], source: ImageSet, lineage: Sequence[Ancestor]
) -> Iterator[list[Answer]]:
    """Give each row the classes that its author could choose from, which include those named in its own file.

    A review records their id. Any other table knows the source, though not an added one, and all the answers up to
    itself. `earlier` are the classes of the answers that came before these rounds.
    """
    first_source = frozenset(source.only(np.flatnonzero(source.origin_of == 0)).labels)
    named = [{row.label for row in rows} - {UNKNOWN_NAME} for rows in rounds]
    named_so_far = list(accumulate(named, operator.or_, initial=earlier))

    # An id is a hash, so it is looked up among all the sets of classes that a reviewed run can have had.
    possible = [frozenset(ancestor.classes) for ancestor in lineage]
    for source_classes in (first_source, frozenset(source.labels)):
        possible += [source_classes | names for names in named_so_far]
    by_id = {classes_id(classes): classes for classes in possible}

    for rows, in_the_file, before in zip(rounds, named, named_so_far, strict=False):
        choices = {"": first_source | before | in_the_file}
        for asked in {row.asked_classes for row in rows if row.asked_classes}:
            # A review of a run that is not among these is only taken to know the source.
            choices[asked] = by_id.get(asked, first_source) | in_the_file
        yield [replace(row, classes=choices[row.asked_classes]) for row in rows]


def _with_their_audit(rows: Round, own_digests: np.ndarray, target_id: str) -> list[Answer]:
    """Give each random row the id of the target that it was drawn from.

    A review records that. Any other audit is taken to be of the run's own target, if that has all of its images.
    """
    drawn = digest_array(row.digest for row in rows if row.sample == RANDOM)
    all_are_own = np.isin(starts_of(drawn), starts_of(own_digests)).all()
    presumed = target_id if all_are_own else EARLIER_TARGET
    return [replace(row, audit=row.asked_target or presumed) if row.sample == RANDOM else row for row in rows]


def _covered_by(rows: Round, answers: Answers) -> list[Answer]:
    """Give the audit's answers that a review chose along with these rows, changed so that they leave the audit."""
    covered = {digest for row in rows for digest in row.covers} - {row.digest for row in rows}
    return [replace(answer, sample=BLIND) for answer in answers if answer.digest in covered]


def _round_warnings(rows: Round, answers: Answers) -> Iterator[str]:
    """Warn of the rows that will change nothing when they are added to the `answers`."""
    earlier = answers.by_digest
    answered_again = [(row, earlier[row.digest]) for row in rows if row.digest in earlier]

    if late := [row.where for row, before in answered_again if row.predates(before)]:
        yield (
            f"{counted(len(late), 'answer')} came from before the class that the image has since been given, "
            f"which stands: {some(late, 3)}. To change it, hand in a table with only the columns path and label."
        )
    if spared := [row.where for row, before in answered_again if _is_an_overruled_group_label(row, before)]:
        yield (
            f"A group's label was not given to {counted(len(spared), 'image')} with an answer of its own: "
            f"{some(spared, 3)}. To change that, save the table from the review's page, or empty the cell `sample`."
        )
    repeats = sum(row.label == before.label for row, before in answered_again)
    if rows and repeats == len(rows):
        file, _, _ = rows[0].where.rpartition(",")
        yield (
            f"Every label of {file} had been given before. Is it an earlier round's "
            "table? A browser gives a later download of the same name a number, as in 'check-labelled (1).csv'."
        )


def _is_an_overruled_group_label(row: Answer, before: Answer) -> bool:
    """A row that came too late does not count here, since it has a warning of its own."""
    if row.sample != GROUP or row.label == before.label:
        return False
    return not row.predates(before) and not row.overrules(before)


def _audit_warnings(files: Sequence[Round], found: Sequence[Answer], answers: Answers, target_id: str) -> Iterator[str]:
    """`files` have every row as it was read, and `found` are those with a label and an image."""
    drawn = {row.path for row in chain(*files) if row.sample == RANDOM}
    labelled = {row.path for row in chain(*files) if row.label}
    blank = drawn - labelled
    has_an_audit = any(answer.audit == target_id for answer in answers)
    if blank and has_an_audit:
        yield blank_audit_warning(len(blank))
    if not has_an_audit and any(row.sample == RANDOM and row.asked_target for row in found):
        yield (
            "The audit was drawn from another target, so its labels are used, but it measures no accuracy here. "
            "Draw one from this run with `unida review --random 150`."
        )


def blank_audit_warning(images: int) -> str:
    return (
        f"The audit sample has {counted(images, 'image')} without a label. If those were the hard ones, the "
        "audit flatters the run."
    )


def _lost_image_warnings(found: Sequence[Answer], targets: ImageSet) -> Iterator[str]:
    digests = digest_array(row.digest for row in found)
    at_hand = np.isin(starts_of(digests), starts_of(targets.digests))
    if gone := [row.path for row, is_at_hand in zip(found, at_hand, strict=True) if not is_at_hand]:
        yield (
            f"The run cannot learn from {counted(len(gone), 'image')} of an earlier target, being neither in the cache "
            f"nor where they were: {some(gone, 3)}. Their labels are kept, and count if they come again."
        )
