"""A set of images is held to a plain list of records, through random joins, selections and orders."""

from pathlib import Path

import numpy as np
import pytest

from unida.extract.images import ImageSet, Origin, digest_array


def drawn(random, name):
    count = random.integers(1, 9)
    paths = [f"{name}{row}.png" for row in range(count)]
    labels = random.choice(["", "a", "b"], count).tolist()
    digests = random.integers(1, 256, (count, 16), np.uint8)
    digests[:, 0] = random.integers(126, 130, count)  # Ties, on both sides of a signed byte's end.
    records = [(Path(name, path), *rest) for path, *rest in zip(paths, labels, map(bytes, digests), strict=True)]
    return ImageSet.of(Origin(Path(name), Path(name)), paths, labels, digests), records


def records_of(images):
    return [(images.file(image), images.labels[image], bytes(images.digests[image])) for image in range(len(images))]


@pytest.mark.parametrize("seed", range(20))
def test_an_image_keeps_its_file_label_and_digest(seed):
    random = np.random.default_rng(seed)
    (first, a), (second, b), (third, c) = (drawn(random, name) for name in "xyz")
    images, listed = ImageSet.join([first, ImageSet.join([second, third])]), a + b + c
    assert records_of(images) == listed

    kept = random.permutation(len(listed))[: random.integers(2, len(listed) + 1)]
    some, records = images.only(kept), [listed[image] for image in kept]
    assert records_of(some) == records == records_of(images.named(some.paths))
    assert records_of(some.only(some.listed_order)) == [record for record in listed if record in records]
    assert records_of(some.by_content()) == sorted(records, key=lambda record: record[2])
    assert records_of(some.by_content(classes_first=True)) == sorted(records, key=lambda record: record[1:])
    assert images.among(digest_array(digest for *_, digest in records)).tolist() == [one in records for one in listed]

    renamed = some.relabelled([{"a": "c", "b": None, "": ""}[label] for label in some.labels])
    assert records_of(renamed) == [(file, label and "c", digest) for file, label, digest in records if label != "b"]
    assert some.checksum == images.only(kept).checksum != images.only(kept[::-1]).checksum
