import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from samples import refusal, serving

from unida import load
from unida.shipping import service


def uploads(*files):
    return [("images", (file.name, file.read_bytes())) for file in files]


def test_a_served_run_answers_as_predict_does_and_keeps_its_unknowns(on_images, folders):
    rows = on_images("run", reject=0.25).predictions
    files = [folders[1] / row["path"] for row in rows]
    with (
        serving("run", "--keep", "kept") as address,
        httpx.Client(base_url=address, trust_env=False, timeout=60) as client,
    ):
        assert address.startswith("http://127.0.0.1:") and client.get("/health").json()["status"] == "ok"
        with ThreadPoolExecutor(16) as pool:
            alone = [
                reply.json()[0] for reply in pool.map(lambda file: client.post("/predict", files=uploads(file)), files)
            ]
        wanted = [pytest.approx(row | {"path": file.name}, abs=2e-3) for row, file in zip(rows, files, strict=True)]
        assert alone == wanted and client.post("/predict", files=uploads(*files)).json() == wanted

        bad = client.post("/predict", files=[*uploads(files[0]), ("images", ("../notes.png", b"text"))])
        assert bad.status_code == 422 and "Image 1, '../notes.png', cannot be used" in bad.json()["detail"]
        assert client.post("/predict", files={"other": b""}).status_code == 422
        assert client.post("/predict", files=uploads(files[0]) * (service.MOST_IMAGES + 1)).status_code == 413
        assert client.post("/predict", files={"images": bytes(service.MOST_BYTES + 1)}).status_code == 413
        start = b'--b\r\nContent-Disposition: form-data; name="images"; filename="a"\r\n\r\n'
        endless, kind = iter([start, *[bytes(1 << 20)] * 65]), {"content-type": "multipart/form-data; boundary=b"}
        assert client.post("/predict", content=endless, headers=kind).status_code == 413

        metrics = {
            name: float(value) for name, value in re.findall(r"(?m)^unida_(\w+) (\S+)", client.get("/metrics").text)
        }
        assert metrics["unknown_share"] == metrics["run_unknown_share"] == 0.25 and metrics["refused_images_total"] == 1
        assert metrics["batch_images_count"] < metrics["batch_images_sum"] == 64
        assert "/predict" in client.get("/openapi.json").json()["paths"]
        assert "Cannot listen" in refusal("serve", "run", "--port", address.rpartition(":")[2])
    doubted = {
        file.read_bytes()
        for row, file in zip(rows, files, strict=True)
        if row["group"] is not None or row["confidence"] < 0.5
    }
    assert sorted(file.read_bytes() for file in Path("kept").iterdir()) == sorted(doubted)
    summary = load("run").update("kept", "next", report=False).summary()
    assert "shares are not compared" in summary and "went from" not in summary


@pytest.mark.parametrize(
    ("package", "arguments"), [("uvicorn", ["serve", "run"]), ("onnx", ["export", "run", "--onnx", "a.onnx"])]
)
def test_a_missing_extra_gives_the_command_that_installs_it(on_images, monkeypatch, package, arguments):
    on_images("run")
    monkeypatch.setitem(sys.modules, package, None)
    assert re.search(f"Run: pip install .*{package}", refusal(*arguments))
