"""Act as a user would on Office-31 amazon → webcam OPDA: export, name the largest group, and adapt again."""

import tempfile
from collections import Counter
from pathlib import Path

from evaluation.data_sets import parser

import unida
from unida.tasks.splits import find_split


def main() -> None:
    arguments = parser(__doc__).parse_args()
    source, target = (arguments.data / f"office31/{name}/images" for name in ("amazon", "webcam"))
    split = find_split("office31-opda")
    options = {"backbone": arguments.backbone, "precision": arguments.precision, "split": split.name, "report": False}
    with tempfile.TemporaryDirectory() as scratch:
        first = unida.adapt(source, target, Path(scratch, "first"), **options)
        if not first.groups:
            raise SystemExit("The run found no group of unknowns, so there is none to name.")
        first.export(Path(scratch, "sorted"))
        named = Path(scratch, "sorted/unknown-1").rename(Path(scratch, "sorted/my thing"))
        second = unida.adapt(source, target, Path(scratch, "second"), add_source=named, **options)
        group = Counter(Path(row["path"]).parent.name for row in first.predictions if row["group"] == 1)
        ((commonest, members),) = group.most_common(1)
        predictions = [row["prediction"] for row in second.predictions if Path(row["path"]).parent.name == commonest]
    print(f"The largest group has {group.total()} images, {members} of them {commonest}.")
    print(
        f"The new name then goes to {predictions.count(named.name)} of the target's {len(predictions)} "
        f"{commonest} images."
    )


if __name__ == "__main__":
    main()
