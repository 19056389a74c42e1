"""Act as a user would on Office-31 amazon → webcam OPDA: export, name the largest group, and adapt again."""

import tempfile
from collections import Counter
from pathlib import Path

from evaluation.data_sets import parser

import unida


def true_class(row: dict) -> str:
    return Path(row["path"]).parent.name


def main() -> None:
    arguments = parser(__doc__).parse_args()
    source = arguments.data / "office31/amazon/images"
    target = arguments.data / "office31/webcam/images"
    options = {
        "backbone": arguments.backbone,
        "precision": arguments.precision,
        "split": "office31-opda",
        "report": False,
    }
    with tempfile.TemporaryDirectory() as scratch:
        first = unida.adapt(source, target, Path(scratch, "first"), **options)
        if not first.groups:
            raise SystemExit("The run found no group of unknowns, so there is none to name.")
        first.export(Path(scratch, "sorted"))
        named = Path(scratch, "sorted/unknown-1").rename(Path(scratch, "sorted/my thing"))
        second = unida.adapt(source, target, Path(scratch, "second"), add_source=named, **options)

        group = Counter(true_class(row) for row in first.predictions if row["group"] == 1)
        ((commonest, members),) = group.most_common(1)
        predictions = [row["prediction"] for row in second.predictions if true_class(row) == commonest]
    print(f"The largest group has {group.total()} images, {members} of them {commonest}.")
    renamed = predictions.count(named.name)
    print(f"The new name then goes to {renamed} of the target's {len(predictions)} {commonest} images.")


if __name__ == "__main__":
    main()
