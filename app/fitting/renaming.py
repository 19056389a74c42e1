"""Renaming and merging a run's classes in an update."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..answers.spelling import require_a_name
from ..answers.table import Answer, Answers
from ..domains.class_names import Names
from ..extract.errors import InputError
from ..extract.images import ImageSet
from ..tasks.attribute_tables import AttributeTable


@dataclass(frozen=True)
class Renaming:
    """Some classes' new names. Classes that end up with one name are merged."""

    names: Mapping[str, str]

    @classmethod
    def of(cls, typed: Mapping[str, str], classes: Sequence[str]) -> "Renaming":
        known = Names(classes, "the run")
        wanted = {}
        for old, new in typed.items():
            name = known.find(old)
            if not name:
                raise InputError(f"The run has no class '{old}' to rename.{known.hint(old)} Check `rename=`.")
            wanted[name] = new if new in classes else require_a_name(new)
        kept = Names(set(classes) - wanted.keys(), "the run")
        return cls({old: kept.find(new) or new for old, new in wanted.items()})

    def __call__(self, name: str) -> str:
        return self.names.get(name, name)

    def images(self, images: ImageSet) -> ImageSet:
        """The images with their classes' new names. Their labels may be spelt as a target's folders are."""
        if not self.names:
            return images
        old = Names(self.names, "the run")
        labels = {label: self.names.get(old.find(label) or "", label) for label in set(images.labels)}
        return images.relabelled([labels[label] for label in images.labels])

    def answers(self, answers: Answers) -> Answers:
        def renamed(answer: Answer) -> Answer:
            return replace(answer, label=self(answer.label), classes=frozenset(map(self, answer.classes)))

        return answers.changed(renamed) if self.names else answers

    def table(self, table: AttributeTable | None, classes: Sequence[str]) -> AttributeTable | None:
        """A class keeps its attributes. Merged ones take those of the one that kept its name, or of the first."""
        if not (table and table.classes and self.names):
            return table
        rows: dict[str, int] = {}
        unchanged_first = sorted(classes, key=lambda name: name in self.names)
        for name in unchanged_first:
            rows.setdefault(self(name), table.source_rows([name])[0])
        taken = set(table.source_rows(classes))
        present = Names(rows, "the run")
        spare = {name: row for row, name in enumerate(table.classes) if row not in taken}
        rows |= {name: row for name, row in spare.items() if not present.find(name)}
        return replace(table, classes=list(rows), values=table.values[list(rows.values())])
