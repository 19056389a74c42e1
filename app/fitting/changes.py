"""What an update has changed since its parent."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np

from ..domains.class_names import STRAYS, UNKNOWN_NAME
from ..extract.files.tables import write_csv
from ..extract.images import ImageSet
from ..heads.model.model import Model, Predictions
from ..runs import integrity
from ..runs.record import Changes
from ..system import run_files
from ..tasks.features import features_of
from ..tasks.pair import DomainPair
from .parent import Parent

ANSWER, PREDICTION, MERGE = "answer", "prediction", "merge"  # Why an image's label has changed.
_MOST_FLIPS = 120  # Kept for the report.


@dataclass(frozen=True)
class Comparison:
    """An update beside its parent. `predictions` are those of the pair's `targets`."""

    parent: Parent
    pair: DomainPair
    model: Model
    predictions: Predictions

    @cached_property
    def _names(self) -> np.ndarray:
        return np.array([*self.pair.classes, *self.pair.new_classes, UNKNOWN_NAME], object)

    @cached_property
    def _predicted(self) -> np.ndarray:
        return self._names[self.predictions.prediction.cpu().numpy()]

    @cached_property
    def _unaided(self) -> dict[bytes, str]:
        """What the model says of each remembered image, where it does not look up an answer."""
        past = self.parent.memory.past
        model = self.model
        features = features_of(past, 1, model.head.device, self.pair.has_middle and model.reads_middle)
        labels = self._names[model.predict(features).prediction.cpu().numpy()]
        return dict(zip(map(bytes, past.digests), labels, strict=True))

    @cached_property
    def _earlier_answers(self) -> dict[bytes, str]:
        return {answer.digest: answer.label for answer in self.parent.run.answers.in_force()}

    @cached_property
    def _earlier(self) -> tuple[ImageSet, list[str]]:
        """The images that both runs know, labelled as the parent had them, and their labels now.

        Those are the whole target if it has stayed, and the remembered images.
        """
        memory = self.parent.memory
        targets = self.pair.targets
        answered = self.pair.checked.rows.tolist() if self.pair.checked else []
        now = self._unaided | {bytes(targets.digests[row]): self._predicted[row] for row in answered}
        if self.parent.new_images:
            return memory.past, [now[bytes(digest)] for digest in memory.past.digests]

        table = self.parent.run.table
        then = np.array([*table.names, UNKNOWN_NAME], object)[table.prediction]
        rows = table.rows_of(integrity.path_keys(self.pair.target.paths))
        target = self.pair.target.relabelled(then[rows].tolist())
        older = memory.past.only(np.flatnonzero(~memory.latest))
        labels = self._predicted[targets.origin_of == 0].tolist()
        labels += [now[bytes(digest)] for digest in older.digests]
        return ImageSet.join([target, older]), labels

    @cached_property
    def flips(self) -> list[dict[str, str]]:
        """The images whose label has changed. A class that is only renamed is the same."""
        renamed = self.parent.renamed
        images, labels = self._earlier
        classes_with_the_name = Counter(map(renamed, self.parent.run.record.class_names))
        flips = []
        for image, (then, now) in enumerate(zip(images.labels, labels, strict=True)):
            digest = bytes(images.digests[image])
            if renamed(then) != now:
                why = ANSWER if digest in self._earlier_answers else PREDICTION
            elif then != now and classes_with_the_name[now] != 1:
                why = MERGE
            else:
                continue
            file = str(images.file(image))
            flips.append({"file": file, "digest": digest.hex(), "then": then, "now": now, "why": why})
        return flips

    def write_flips(self, run: Path) -> None:
        if self.flips:
            rows = ([flip[name] for name in ("file", "then", "now", "why")] for flip in self.flips)
            write_csv(run / run_files.FLIPPED, ("path", "then", "now", "why"), rows)

    def changes(self, same_head: bool) -> Changes:
        parent = self.parent
        table = parent.run.table
        latest = self.pair.targets.origin_of == 0
        parents_names = [parent.renamed(name) for name in table.names]
        then = Counter(np.array([*parents_names, UNKNOWN_NAME], object)[table.prediction])
        now = Counter(self._predicted[latest])

        groups = self.predictions.group.cpu().numpy() + 1
        continued = parent.groups_then(self.pair, groups)
        new_groups = set(groups[latest].tolist()) - {STRAYS} - continued.keys()

        earlier_images, _ = self._earlier
        answers = {digest: label for digest, label in self._earlier_answers.items() if digest in self._unaided}
        return Changes(
            parent=str(parent.run.path),
            same_images=not parent.new_images,
            new_classes=[name for name in self._names[:-1] if name not in parents_names],
            shares={name: [round(counts[name] / counts.total(), 4) for counts in (then, now)] for name in self._names},
            new_groups=sorted(new_groups),
            earlier=sum(bytes(digest) not in self._earlier_answers for digest in earlier_images.digests),
            flipped=sum(flip["why"] == PREDICTION for flip in self.flips),
            answers=len(answers),
            contradicted=sum(self._unaided[digest] != parent.renamed(label) for digest, label in answers.items()),
            same_head=same_head,
            kept_by_serve=_named_by_content(self.pair.target),
            flips=self._flips_for_the_report(),
            relabelled=len(self.flips),
            images=[then.total(), now.total()],
        )

    def _flips_for_the_report(self) -> list[dict[str, str]]:
        """The kinds are taken in turn, so that a common one does not hide the others."""
        by_kind = [[flip for flip in self.flips if flip["why"] == why] for why in (ANSWER, PREDICTION, MERGE)]
        in_turn = [flip for flip in chain(*zip_longest(*by_kind)) if flip]
        return sorted(in_turn[:_MOST_FLIPS], key=lambda flip: flip["why"])


def _named_by_content(images: ImageSet) -> bool:
    """Whether each file is named by its digest, as those that `unida serve` keeps are."""
    named = zip(images.paths, images.digests, strict=True)
    return all(Path(path).stem == bytes(digest).hex() for path, digest in named)
