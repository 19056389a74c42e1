import os
from pathlib import Path

import pytest

from unida import InputError
from unida.domains.opening import find_domain
from unida.tasks.selection import source_labels, target_labels
from unida.tasks.splits import Split, find_split, presets

# Shared, source-only and target-only classes, from the papers' tables.
SIZES = {
    "office31": {"cda": (31, 0, 0), "pda": (10, 21, 0), "oda": (10, 0, 11), "opda": (10, 10, 11)},
    "officehome": {"cda": (65, 0, 0), "pda": (25, 40, 0), "oda": (25, 0, 40), "opda": (10, 5, 50)},
    "visda": {"cda": (12, 0, 0), "pda": (6, 6, 0), "oda": (6, 0, 6), "opda": (6, 3, 3)},
    "domainnet": {"opda": (150, 50, 145)},
    "animals": {"cda": (13, 0, 0), "pda": (7, 6, 0), "oda": (7, 0, 6), "opda": (6, 3, 4)},
    "i2awa": {"recovery": (40, 0, 10)},
    "d2awa": {"recovery": (10, 0, 7)},
}


@pytest.mark.parametrize(("name", "sizes"), [(f"{b}-{kind}", sizes) for b in SIZES for kind, sizes in SIZES[b].items()])
def test_presets_have_the_published_sizes(name, sizes):
    source = set(presets()[name].source)
    target = set(presets()[name].target)
    assert (len(source & target), len(source - target), len(target - source)) == sizes


def test_private_classes_by_name():
    visda = find_split("VisDA_OPDA")
    office = find_split("office31-oda")
    assert set(visda.target) - set(visda.source) == {"skateboard", "train", "truck"}
    assert (office.target[9], office.target[10], office.target[-1]) == ("projector", "pen", "trash_can")
    assert len(find_split("animals-recovery").source) == 13
    assert find_split("animals-recovery").target is None


@pytest.mark.skipif("UNIDA_TEST_DATA" not in os.environ, reason="UNIDA_TEST_DATA names no folder with Office-31")
@pytest.mark.parametrize("setting", ["CDA", "PDA", "ODA", "OPDA"])
@pytest.mark.parametrize("domain", ["amazon", "dslr", "webcam"])
def test_presets_select_the_images_of_the_authors_lists(setting, domain):
    data = Path(os.environ["UNIDA_TEST_DATA"])
    split = find_split(f"office31-{setting}")
    root = data / "office31" / domain
    images = find_domain(root)
    kept = {
        "source": source_labels([(root, images.labels)], split)[0],
        "target": target_labels(root, images.labels, split, unlabelled=False),
    }
    for role, labels in kept.items():
        theirs = find_domain(data / f"lists/Office/{setting}/{role}_{domain}_{setting.lower()}.txt", root)
        ours = {path: label for path, label in zip(images.paths, labels, strict=True) if label}
        assert ours == dict(zip(theirs.paths, theirs.labels, strict=True))


def labels_of_the_added(split, added):
    return source_labels([(Path("first"), ["cat", "dog", "fox"]), (Path("lamp"), added)], split)[1]


def test_a_named_split_holds_for_an_added_source():
    split = Split("pets", ("cat", "dog"), ("cat", "fox"), aliases=(("hound", "dog"),))
    assert labels_of_the_added(split, ["Cat", "fox", "owl", "hound", ""]) == ["cat", None, None, "dog", None]


def test_chosen_classes_hold_for_an_added_source_which_may_bring_new_ones():
    assert labels_of_the_added(Split(None, ("cat", "dog")), ["cat", "Fox", "owl"]) == ["cat", None, "owl"]


def test_a_renamed_group_is_added_under_any_split():
    assert labels_of_the_added(Split("pets", ("cat", "dog")), ["", ""]) == ["lamp"] * 2


def test_an_added_source_of_which_the_split_keeps_nothing_is_refused():
    with pytest.raises(InputError, match="only classes that pets leaves out"):
        labels_of_the_added(Split("pets", ("cat", "dog")), ["fox"])
