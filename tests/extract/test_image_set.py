"""A set of images is held to a plain list of records, through random joins, selections and orders."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from unida.extract.images import ImageSet, Origin, digest_array


class Record(NamedTuple):
    file: Path
    label: str
    digest: bytes


def drawn(random, name):
    """A random domain, as a set and as records."""
    count = random.integers(1, 9)
    paths = [f"{name}{row}.png" for row in range(count)]
    labels = random.choice(["", "a", "b"], count).tolist()
    digests = random.integers(1, 256, (count, 16), np.uint8)
    digests[:, 0] = random.integers(126, 130, count)  # Ties, on both sides of a signed byte's end.
    records = [Record(Path(name, paths[row]), labels[row], bytes(digests[row])) for row in range(count)]
    return ImageSet.of(Origin(Path(name), Path(name)), paths, labels, digests), records


def records_of(images):
    return [Record(images.file(row), images.labels[row], bytes(images.digests[row])) for row in range(len(images))]


@pytest.mark.parametrize("seed", range(20))
def test_an_image_keeps_its_file_label_and_digest(seed):
    random = np.random.default_rng(seed)
    first, of_first = drawn(random, "x")
    second, of_second = drawn(random, "y")
    third, of_third = drawn(random, "z")
    images = ImageSet.join([first, ImageSet.join([second, third])])
    listed = of_first + of_second + of_third
    assert records_of(images) == listed

    kept = random.permutation(len(listed))[: random.integers(2, len(listed) + 1)]
    some = images.only(kept)
    records = [listed[image] for image in kept]
    assert records_of(some) == records
    assert records_of(images.named(some.paths)) == records
    digests = digest_array(record.digest for record in records)
    assert images.among(digests).tolist() == [record in records for record in listed]

    assert records_of(some.only(some.listed_order)) == [record for record in listed if record in records]
    assert records_of(some.by_content()) == sorted(records, key=lambda record: record.digest)
    by_class = sorted(records, key=lambda record: (record.label, record.digest))
    assert records_of(some.by_content(classes_first=True)) == by_class

    new_label = {"a": "c", "b": None, "": ""}
    renamed = some.relabelled([new_label[label] for label in some.labels])
    left = [record for record in records if record.label != "b"]
    assert records_of(renamed) == [record._replace(label=new_label[record.label]) for record in left]

    assert some.checksum == images.only(kept).checksum
    assert some.checksum != images.only(kept[::-1]).checksum
