"""When images are decoded in processes of their own."""

import os
import subprocess
import sys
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


KILLED_WHILE_DECODING = """
import os, signal
from unida.extract.inference import decoders
decoders._suits_processes = lambda first, cores: True
decoders.decode_views = lambda requests, parts: "decoded"
with decoders.decoder_for([], 2) as decoder:
    print(decoder([], []), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_no_process_outlives_a_killed_command():
    # Each of them holds the command's output open, so this returns only when all have ended.
    done = subprocess.run([sys.executable, "-c", KILLED_WHILE_DECODING], capture_output=True, text=True, timeout=60)
    assert done.stdout == "decoded\n"
