import io
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from samples import picture, refusal, serving, start

from unida import load
from unida.extract.files.decoding import decode_bytes, pixels_to_decode
from unida.pages import guard
from unida.runs.predictions import COLUMNS
from unida.shipping import keeping
from unida.shipping.service import Prediction
from unida.shipping.uploads import MOST_IMAGES

EXIF_ORIENTATION = 274
EXIF_GPS = 0x8825


def uploads(*files):
    return [("images", (file.name, file.read_bytes())) for file in files]


def encoded(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def assert_answers_as_the_table(client, rows, files):
    """Each file is sent twice: alone among other requests, and then with all the others."""

    def answer_alone(file):
        (answer,) = client.post("/predict", files=uploads(file)).json()
        return answer

    wanted = [pytest.approx(row | {"path": file.name}, abs=2e-3) for row, file in zip(rows, files, strict=True)]
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(answer_alone, files)) == wanted
    assert client.post("/predict", files=uploads(*files)).json() == wanted


def assert_refuses_what_it_cannot_read(client, file):
    bad = client.post("/predict", files=[*uploads(file), ("images", ("../notes.png", b"text"))])
    assert bad.status_code == 422
    assert "The file '../notes.png' cannot be used" in bad.json()["detail"]
    assert client.post("/predict", files={"other": b""}).status_code == 422


def assert_refuses_what_is_too_large(client, file):
    assert client.post("/predict", files=uploads(file) * (MOST_IMAGES + 1)).status_code == 413
    assert client.post("/predict", files={"images": bytes(guard.MOST_BYTES + 1)}).status_code == 413

    opening = b'--b\r\nContent-Disposition: form-data; name="images"; filename="a"\r\n\r\n'
    of_untold_length = iter([opening, *[bytes(1 << 20)] * 65])
    multipart = {"content-type": "multipart/form-data; boundary=b"}
    assert client.post("/predict", content=of_untold_length, headers=multipart).status_code == 413

    huge = client.post("/predict", files={"images": ("huge.png", encoded(Image.new("1", (12000, 12000)), "PNG"))})
    assert huge.status_code == 413
    assert "'huge.png' has over" in huge.json()["detail"]
    many = [("images", encoded(Image.new("1", (7000, 7000)), "PNG"))] * 11
    assert "500,000,000 pixels" in client.post("/predict", files=many).json()["detail"]


def assert_serves_only_the_allowed_site(client, file):
    for foreign in ({"host": "other.example"}, {"origin": "http://other.example"}):
        assert client.post("/predict", files=uploads(file), headers=foreign).status_code == 403
    for origin, may_read in (("https://app.example:8443", True), ("https://app.example.org", False)):
        preflight = client.options("/predict", headers={"origin": origin, "access-control-request-method": "POST"})
        answer = client.post("/predict", headers={"origin": origin})
        for reply in (preflight, answer):
            assert (reply.headers.get("access-control-allow-origin") == origin) == may_read


def metrics_of(client):
    text = client.get("/metrics").text
    return {name: float(value) for name, value in re.findall(r"(?m)^unida_(\w+) (\S+)", text)}


def test_a_served_run_answers_as_predict_does_and_keeps_its_unknowns(on_images, folders):
    """It is one test because a service takes seconds to start."""
    rows = on_images("run", reject=0.25).predictions
    files = [folders[1] / row["path"] for row in rows]
    with (
        serving("run", "--keep", "kept", "--allow-host", "app.example") as address,
        httpx.Client(base_url=address, trust_env=False, timeout=60) as client,
    ):
        assert address.startswith("http://127.0.0.1:")
        assert client.get("/health").json()["status"] == "ok"
        assert_answers_as_the_table(client, rows, files)
        assert_refuses_what_it_cannot_read(client, files[0])
        assert_refuses_what_is_too_large(client, files[0])
        assert_serves_only_the_allowed_site(client, files[0])

        metrics = metrics_of(client)
        assert metrics["unknown_share"] == 0.25
        assert metrics["run_unknown_share"] == 0.25
        assert metrics["refused_images_total"] == 1
        assert metrics["batch_images_sum"] == 64
        assert metrics["batch_images_count"] < 64
        assert "/predict" in client.get("/openapi.json").json()["paths"]
        assert "Cannot listen" in refusal("serve", "run", "--port", address.rpartition(":")[2])

    doubted = {
        file.read_bytes()
        for row, file in zip(rows, files, strict=True)
        if row["group"] is not None or row["confidence"] < 0.5
    }
    assert sorted(file.read_bytes() for file in Path("kept").iterdir()) == sorted(doubted)
    summary = load("run").update("kept", "next", report=False).summary()
    assert "shares are not compared" in summary
    assert "went from" not in summary


@pytest.mark.parametrize(
    ("package", "arguments"), [("prometheus-client", ["serve", "run"]), ("onnx", ["export", "run", "--onnx", "a.onnx"])]
)
def test_a_missing_extra_gives_the_command_that_installs_it(on_images, monkeypatch, package, arguments):
    on_images("run")
    monkeypatch.setitem(sys.modules, package.replace("-", "_"), None)
    assert re.search(f"Run: pip install .*{package}", refusal(*arguments))


@pytest.mark.parametrize(
    ("listening", "host", "origin", "served"),
    [
        ("127.0.0.1", "localhost:8000", None, True),
        ("127.0.0.1", "[::1]:8000", "http://[::1]:8000", True),
        ("127.0.0.1", "127.0.0.1:8000", "https://proxy.example", True),
        ("127.0.0.1", "proxy.example", "https://proxy.example", True),
        ("0.0.0.0", "192.0.2.7:8000", "http://192.0.2.7:8000", True),
        ("0.0.0.0", f"{socket.gethostname().lower()}:8000", None, True),
        ("127.0.0.1", "192.0.2.7:8000", None, False),
        ("127.0.0.1", "localhost.other.example", None, False),
        ("127.0.0.1", "localhost:8000", "http://localhost:3000", False),
        ("127.0.0.1", "localhost:8000", "null", False),
        ("127.0.0.1", "", None, False),
        ("0.0.0.0", "other.example:8000", "http://other.example:8000", False),
    ],
)
def test_only_the_services_own_names_and_pages_are_served(listening, host, origin, served):
    assert (guard.Guard(None, listening, ["Proxy.example:443"], "").refusal(host, origin) is None) == served


def test_a_jpeg_counts_at_the_size_at_which_it_is_decoded():
    image = Image.new("RGB", (1600, 800))
    files = encoded(image, "JPEG"), encoded(image, "JPEG", progressive=True), encoded(image, "PNG"), b"text"
    assert [pixels_to_decode(file, 100) for file in files] == [400 * 200, 1600 * 800, 1600 * 800, 0]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_what_is_kept_has_the_picture_and_no_place(kind):
    exif = Image.Exif()
    exif[EXIF_ORIENTATION] = 6  # A quarter turn.
    exif[EXIF_GPS] = {1: "N", 2: (52.0, 31.0, 7.0), 18: "a secret place"}
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Location", "a secret place")
    more = {"xmp": b"<x>a secret place</x>", "comment": b"a secret place", "pnginfo": notes}
    sent = encoded(picture((200, 90, 30)), kind, exif=exif.tobytes(), **more)
    if kind == "JPEG":  # Phones append to a JPEG.
        sent += b"a secret place"

    keeper = keeping.Keeper(Path("kept"))
    keeper.save(sent)
    keeper.save(sent)

    (file,) = Path("kept").iterdir()
    assert b"secret" in sent
    assert b"secret" not in file.read_bytes()
    assert EXIF_GPS not in Image.open(file).getexif()
    before, after = (np.asarray(decode_bytes(content, 99), int) for content in (sent, file.read_bytes()))
    assert before.shape == (40, 36, 3)
    tolerance = 4 if kind == "AVIF" else 0  # It is kept as a JPEG.
    assert np.abs(after - before).mean() <= tolerance


def test_a_person_drops_photos_on_a_page_and_an_open_request_does_not_hold_up_the_stop(on_images, folders, show):
    on_images("run", reject=0.25)
    Path("<b>notes.png").write_text("text")
    with start("serve", "run", "--port", 0, stderr=subprocess.PIPE) as process:
        try:
            address = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+\d", line)))
            page = show(address)
            asked = []
            page.on("request", lambda request: asked.append(request.url))
            Image.open(folders[1] / "red/000.png").save("red.tiff")
            page.set_input_files("#files", ["red.tiff", folders[1] / "yellow/000.png", "<b>notes.png"])
            page.wait_for_selector(".bad")
            assert page.locator("#answers b").all_inner_texts() == ["red", "unknown", "No answer"]
            page.wait_for_function("() => [0, 1].every(place => document.images[place].naturalWidth == 40)")
            page.get_by_text("ask too").click()
            assert "POST /predict" in page.inner_text("body")
            assert "unknown_score" in page.inner_text("table")
            assert all(url.removeprefix("blob:").startswith(address) for url in asked)
            with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as stalled:
                head = "Host: localhost\r\nContent-Length: 999\r\nContent-Type: multipart/form-data; boundary=b"
                stalled.sendall(f"POST /predict HTTP/1.1\r\n{head}\r\nExpect: 100-continue\r\n\r\n".encode())
                assert b"100" in stalled.recv(99)
                process.send_signal(signal.SIGTERM)
                assert "Traceback" not in process.communicate(timeout=60)[1]
                assert b"503" in stalled.recv(99)
        finally:
            process.kill()


def test_a_reply_has_every_column_of_the_table():
    assert tuple(Prediction.model_fields) == COLUMNS
