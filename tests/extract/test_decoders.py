"""When images are decoded in processes of their own."""

import os
from pathlib import Path

import pytest

from unida import InputError
from unida.extract.inference import decoders
from unida.extract.inference.views import Request, decode_views


def requests_for(name, count):
    Path("image.png").touch()
    return [Request(Path(name), None, [[0]])] * count


@pytest.mark.parametrize(
    ("name", "count", "cores"), [("image.png", 999, 16), ("image.png", 1000, 4), ("photos.zip/image.png", 1000, 16)]
)
def test_few_images_few_cores_and_archives_stay_in_this_process(name, count, cores):
    with decoders.decoder_for(requests_for(name, count), cores) as decoder:
        assert decoder is decode_views


def test_a_killed_process_gives_a_message(monkeypatch):
    monkeypatch.setattr(decoders, "decode_views", lambda requests, parts: os._exit(1))
    with pytest.raises(InputError, match="was killed"), decoders.decoder_for(requests_for("image.png", 1000), 5) as run:
        run([], [])
