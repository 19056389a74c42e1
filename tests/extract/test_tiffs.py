import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from samples import unida

from unida.extract.files.decoding import decode

PICTURE = np.random.default_rng(0).integers(0, 256, (12, 20, 3)).astype(np.uint8)
DEEP = PICTURE.astype(np.uint16) * 257
# Numbers of tags, and a value of the first.
ORIENTATION = 274
GDAL_NO_DATA = 42113
UPSIDE_DOWN = 3


def decoded(values, **options):
    tifffile.imwrite("a.tif", values, **options)
    return np.asarray(decode(Path("a.tif"), 99))


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize(
    ("values", "options"),
    [
        (DEEP, {"photometric": "rgb"}),
        (DEEP, {"photometric": "rgb", "byteorder": ">", "bigtiff": True}),
        (DEEP.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}),
        (PICTURE.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}),
        (PICTURE.transpose(2, 0, 1), {"photometric": "minisblack"}),
        (np.dstack([DEEP, DEEP]), {"photometric": "minisblack", "planarconfig": "contig"}),
        ((PICTURE / 255).astype(np.float32), {"photometric": "rgb"}),
        (DEEP[::-1, ::-1], {"photometric": "rgb", "extratags": [(ORIENTATION, "H", 1, UPSIDE_DOWN)]}),
    ],
)
def test_every_layout_gives_the_picture(values, options, compression):
    np.testing.assert_array_equal(decoded(values, compression=compression, **options), PICTURE)


@pytest.mark.parametrize(
    ("gap", "declared"), [(-5000, True), (7000, True), (-9999, False), (np.nan, False), (-3.4e38, False)]
)
def test_pixels_without_data_are_black_and_do_not_set_the_scale(gap, declared):
    values = (PICTURE[..., 0] / 255).astype(np.float32)
    wanted = PICTURE[..., 0].copy()
    values[:2] = gap
    wanted[:2] = 0
    tags = [(GDAL_NO_DATA, "s", 0, str(gap))] if declared else []
    np.testing.assert_array_equal(decoded(values, extratags=tags)[..., 0], wanted)


def test_pages_that_are_left_out_are_named_and_earlier_features_of_tiffs_are_not_trusted(backbone):
    Path("scans").mkdir()
    tifffile.imwrite("scans/stack.tif", np.zeros((5, 12, 20), np.uint8), photometric="minisblack")
    tifffile.imwrite("scans/plain.tif", PICTURE)
    command = "extract", "scans", "--out", "s", "--backbone", backbone
    assert "is read of 1 TIFF with more: stack.tif" in unida(*command).stderr
    saved = json.loads(Path("s/zarr.json").read_text())
    saved["attributes"]["unida"]["format_version"] = 2
    Path("s/zarr.json").write_text(json.dumps(saved))
    assert "2 extracted now" in unida(*command).stderr
    assert " 0 extracted now" in unida(*command).stderr
