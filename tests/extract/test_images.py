import io
import os
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image
from samples import picture, refusal, unida
from torchvision import transforms

from unida import InputError
from unida.domains.opening import find_domain
from unida.extract.backbones.preprocessing import Preprocessing
from unida.extract.files.decoding import UnreadableImage, decode


def solid(mode, colour):
    return Image.new(mode, (20, 10), colour)


@pytest.mark.parametrize(
    ("image", "kind", "wanted"),
    [
        (solid("L", 90), "JPEG", (90, 90, 90)),
        (solid("1", 1), "PNG", (255, 255, 255)),
        (solid("RGB", (204, 0, 51)).convert("P"), "GIF", (204, 0, 51)),
        (solid("CMYK", (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (solid("I;16", 257 * 100), "PNG", (100, 100, 100)),
        (solid("I;16", 257 * 100), "TIFF", (100, 100, 100)),
        (solid("I;16", 1606), "TIFF", (100, 100, 100)),
        (solid("I;16", 401), "PNG", (100, 100, 100)),
        (solid("RGB", (10, 120, 200)), "HEIF", (10, 120, 200)),
        (solid("F", 0.4), "TIFF", (102, 102, 102)),
        (solid("RGBA", (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (solid("LA", (0, 51)), "PNG", (204, 204, 204)),
        (solid("RGB", (10, 120, 200)), "WEBP", (10, 120, 200)),
        (solid("RGB", (10, 120, 200)), "BMP", (10, 120, 200)),
    ],
)
def test_every_kind_of_image_gives_its_colour_whatever_its_suffix(tmp_path, image, kind, wanted):
    if kind == "HEIF":
        pillow_heif.from_pillow(image).save(tmp_path / "image.jpg")
    else:
        image.save(tmp_path / "image.jpg", kind)
    assert decode(tmp_path / "image.jpg", 32).getpixel((5, 5)) == pytest.approx(wanted, abs=3)


def test_a_transparent_palette_entry_is_white(tmp_path):
    solid("P", 0).save(tmp_path / "a.png", transparency=0)
    assert decode(tmp_path / "a.png", 32).getpixel((0, 0)) == (255, 255, 255)


def test_exif_rotation_is_applied(tmp_path):
    image = solid("RGB", "black")
    exif = Image.Exif()
    image.paste("white", (0, 0, 10, 10))
    exif[0x0112] = 6  # Turn clockwise: the left half goes on top.
    image.save(tmp_path / "a.jpg", exif=exif)
    upright = decode(tmp_path / "a.jpg", 32)
    assert upright.size == (10, 20)
    assert upright.getpixel((5, 2))[0] > 200
    assert upright.getpixel((5, 17))[0] < 50


def encoded(kind):
    buffer = io.BytesIO()
    picture((100, 100, 100), size=(90, 90)).save(buffer, kind)
    return buffer.getvalue()


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def rgb_png_start(side, bits):
    """The signature and the header, which are the first 33 bytes of a PNG."""
    return b"\x89PNG\r\n\x1a\n" + png_chunk(b"IHDR", struct.pack(">II5B", side, side, bits, 2, 0, 0, 0))


def claiming(side):
    """A small PNG whose header gives it this side."""
    return rgb_png_start(side, bits=8) + encoded("PNG")[33:]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"<html>", "format"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (encoded("JPEG")[:1200], "cut off"),
        (encoded("PNG")[:1200], "cut off"),
        (claiming(12_500), "pixels"),
        (claiming(100_000), "pixels"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_used_says_why(tmp_path, content, reason):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(UnreadableImage, match=reason):
        decode(tmp_path / "a.jpg", 32)


@pytest.mark.parametrize("squash", [False, True])
@pytest.mark.parametrize("resize", [224, 235, 256])
def test_the_plain_view_is_torchvisions(squash, resize):
    random = np.random.default_rng(0)
    for height, width in [(300, 300), (32, 32), *random.integers(40, 600, (8, 2))]:
        image = Image.fromarray(random.integers(0, 256, (height, width, 3), np.uint8))
        wanted = transforms.CenterCrop(224)(transforms.Resize((resize, resize) if squash else resize)(image))
        found = Preprocessing(resize=resize, squash=squash).view(image, 0, b"")
        assert np.abs(found - np.asarray(wanted).astype(int)).max() <= 2


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("size", [(1600, 1200), (1602, 1200), (1601, 1201)])
def test_a_large_jpeg_is_decoded_at_a_fraction_and_does_not_shift(tmp_path, size, turned):
    exif = Image.Exif()
    steps = Preprocessing(size=64).in_full(tiles=False)
    exif[0x0112] = 6 if turned else 1
    noise = np.random.default_rng(0).integers(0, 256, (20, 20, 3), np.uint8)
    Image.fromarray(noise).resize(size).save(tmp_path / "a.jpg", quality=95, subsampling=0, exif=exif)
    small = decode(tmp_path / "a.jpg", 64)
    whole = decode(tmp_path / "a.jpg", 2000)
    assert max(small.size) <= 201
    assert whole.size == (size[::-1] if turned else size)
    assert np.abs(steps.view(small, 0, b"").astype(int) - steps.view(whole, 0, b"")).mean() < 0.6


def lay_out(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(encoded("PNG"))


def test_folders_as_they_come(tmp_path):
    wanted = {"images/Café au lait/A 1.JPG": "Café au lait", "images/猫/2024/deep/b.PnG": "猫", "images/猫/bare": "猫"}
    litter = [".DS_Store", "images/猫/._b.jpg", "images/猫/Thumbs.db", "__MACOSX/images/b.jpg"]
    lay_out(tmp_path / "set", *wanted, *litter, "images/.ipynb_checkpoints/b.png")
    (tmp_path / "set/README.txt").write_text("notes")
    lay_out(tmp_path, "elsewhere/c.png")
    os.symlink(tmp_path / "elsewhere", tmp_path / "set/images/linked")
    os.symlink(tmp_path / "elsewhere/c.png", tmp_path / "set/images/猫/link.png")
    os.symlink(tmp_path / "set", tmp_path / "set/images/猫/loop")
    listing = find_domain(tmp_path / "set")
    wanted |= {"images/linked/c.png": "linked", "images/猫/link.png": "猫"}
    assert dict(zip(listing.paths, listing.labels, strict=True)) == wanted


def test_a_flat_folder_has_no_classes_and_an_empty_one_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        find_domain(tmp_path)
    lay_out(tmp_path, "a.png", "b.png")
    assert find_domain(tmp_path).labels == ["", ""]


@pytest.mark.parametrize(("low", "high"), [(0, 0.004), (0, 3), (-2, 2), (0, 1e6)])
def test_a_float_image_of_any_range_shows_its_picture(tmp_path, low, high):
    Image.fromarray(np.tile(np.linspace(low, high, 101, dtype=np.float32), (9, 1))).save(tmp_path / "a.tif")
    assert np.asarray(decode(tmp_path / "a.tif", 32))[0, ::50, 0].tolist() == pytest.approx([0, 127, 255], abs=2)


def test_twelve_bit_colour_is_not_black(tmp_path):
    row = zlib.compress(b"\0" + struct.pack(">3H", 3840, 2048, 0))
    (tmp_path / "a.png").write_bytes(rgb_png_start(1, bits=16) + png_chunk(b"IDAT", row) + png_chunk(b"IEND", b""))
    assert decode(tmp_path / "a.png", 32).getpixel((0, 0)) == (240, 128, 0)


def test_archives_and_raw_files_are_named_for_what_they_are(tmp_path, backbone):
    lay_out(tmp_path / "set", "more.zip")
    assert "Unpack" in refusal("extract", "set", "--out", "s.zarr")
    assert "damaged" in refusal("extract", "set/more.zip", "--out", "s.zarr")
    lay_out(tmp_path / "set", "a.png", "a.NEF")
    errors = unida("extract", "set", "--out", "s.zarr", "--backbone", backbone).stderr
    assert "a.NEF (a raw camera file" in errors
    assert "left out 1 archive: more.zip" in errors
