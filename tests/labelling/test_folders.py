"""Who gets in, and what becomes of the answers when their run, its pictures or their folder change."""

import io
import json
import shutil
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
from label_server import TOKEN
from PIL import Image
from samples import refusal, rows_of, write_images

from unida import adapt, load
from unida.extract.files.tables import write_csv
from unida.labelling.access import Access
from unida.pages.serving import listening


def checked(run):
    return {row["path"]: row["prediction"] for row in run.predictions if row["status"] == "checked"}


def test_nothing_is_served_without_the_token(on_images, open_page):
    page = open_page(on_images("first"))
    image = page.view["images"][0]["id"]
    client = page.server.client
    step = {"tab": "x", "step": {"kind": "skip", "images": [image]}}
    for query in ("", "?token=", "?token=ab", "?token=%C3%A9", f"?ticket={TOKEN}", "?ticket="):
        for path in ("/", "/counts", f"/pictures/large/{image}", "/pictures/small/example-0", "/openapi.json"):
            assert client.get(path + query).status_code == 403
        assert client.post(f"/step{query}", json=step).status_code == 403
    assert not Path("second").exists()
    ticket = f"/?ticket={page.server.access.ticket}"
    assert client.get(ticket).url.query.decode() == f"token={TOKEN}"
    assert client.get(ticket).status_code == 403
    assert not client.cookies


def test_the_token_is_kept_out_of_the_programs_traces(on_images, open_page, monkeypatch):
    pytest.importorskip("fastapi.telemetry")
    from opentelemetry import trace

    tracer = mock.Mock(wraps=trace.NoOpTracer())
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: mock.Mock(get_tracer=lambda *_, **__: tracer))
    client = open_page(on_images("first")).server.client
    assert client.get("/", params={"token": TOKEN}).status_code == 200
    assert TOKEN not in str(tracer.mock_calls)


def test_the_token_is_kept_for_its_owner_alone(monkeypatch):
    token = Access.kept_in(Path("token")).token
    assert Access.kept_in(Path("token")).token == token
    assert Access.kept_in(Path("other")).token != token
    assert Path("token").stat().st_mode & 0o777 == 0o600
    monkeypatch.setattr("os.getuid", lambda: Path("token").stat().st_uid + 1)
    assert Access.kept_in(Path("token")).token != token


def test_only_the_page_is_answered_and_only_with_the_runs_pictures(on_images, open_page):
    page = open_page(on_images("first"))
    image = page.view["images"][0]["id"]
    client = page.server.client
    client.params = {"token": TOKEN}
    for name in (image, "example-0"):
        assert Image.open(io.BytesIO(client.get(f"/pictures/large/{name}").content)).size == (40, 36)
    for path in (f"/pictures/large/{'0' * 32}", "/first/run.json", "/pictures/large/%2e%2e", "/docs"):
        assert client.get(path).status_code == 404
    step = {"tab": "x", "step": {"kind": "skip", "images": [image]}}
    foreign = [{"Host": "example.test"}, {"Host": "localhost.example.test"}, {"Origin": "http://example.test"}]
    for headers in (*foreign, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        assert client.post("/step", json=step, headers=headers).status_code == 403
    assert client.post("/step", content=b"[1", headers={"Content-Type": "application/json"}).status_code == 422
    assert page.post({"kind": "skip", "images": ["0" * 32]}).status_code == 409
    assert not Path("second").exists()
    assert client.post("/step", json=step, headers={"Origin": "http://127.0.0.1:8640"}).is_success


def test_the_command_refuses_what_would_lose_work_or_cannot_be_shown(on_images, folders, backbone, stores, open_page):
    page = open_page(on_images("first"))
    other = on_images("other", reject="never")
    page.answer_rightly(1)
    label = partial(refusal, "label", "--no-browser", "--port", 0)
    assert "Another `unida label`" in label("first", "--out", "second")
    assert "never changes" in label("first", "--out", "first/inside")
    assert "would be lost" in label("first", "--out", other.path)
    assert "would be lost" in label("first", "--out", "source")
    assert "not a run folder" in refusal("update", "first", "--out", "second", "--rename", "red", "warm")
    with listening("127.0.0.1", 0) as taken:
        assert "Choose another --port" in label("first", "--out", "third", "--port", taken.getsockname()[1])
    shutil.copytree("second", "copied")
    elsewhere = write_images(Path("elsewhere"), ["red", "green"], 8, seed=5)
    adapt(folders[0], elsewhere, "of-others", backbone=backbone, precision="fp32", report=False)
    assert "about other images" in label("of-others", "--out", "copied")
    adapt(*stores, "imported", report=False)
    assert "--root" in label("imported", "--out", "third")
    folders[1].rename("moved")
    assert "--root" in label("first", "--out", "third")
    assert not Path("third").exists()


@pytest.mark.parametrize("finished", [False, True])
def test_answers_outlive_their_run(on_images, folders, open_page, finished):
    Path("typed.csv").write_text("path,label\nyellow/007.png,yellow\n")
    page = open_page(on_images("first", checked="typed.csv"))
    given = page.answer_rightly(5) | page.audit(4)
    page.see({"kind": "rename", "old": "red", "name": "warm"})
    if finished:
        page.server.saved()
        given["yellow/007.png"] = "yellow"
    page.server.close()

    shutil.rmtree(folders[0] / "blue")
    write_images(folders[0], ["cyan"], 8)
    page = open_page(on_images("first", overwrite=True, reject="never"))
    page.see({"kind": "rename", "old": "cyan", "name": "teal"})
    second = page.server.saved()
    assert checked(second) == {path: name.replace("red", "warm") for path, name in given.items()}
    assert second.classes == ["black", "green", "teal", "warm"]
    assert second.stored.record.checked.audited == 4


def test_answers_can_be_handed_to_any_command_without_finishing(on_images, open_page):
    page = open_page(on_images("first"))
    given = page.answer_rightly(5)
    page.counts()
    shutil.rmtree("first")
    assert checked(on_images("again", checked="second/labelling/checked.csv")) == given


def test_an_answer_whose_image_has_gone_is_kept_and_an_audit_of_another_target_measures_nothing(
    on_images, folders, open_page
):
    page = open_page(on_images("first"))
    gone, *others = page.audit(5)
    page.server.close()
    (folders[1] / gone).unlink()
    page = open_page(on_images("first", overwrite=True))
    assert "lacks the images of 1 answer" in page.overview["warnings"][0]
    assert page.measured() is None
    second = page.server.saved()
    assert set(checked(second)) == set(others)
    assert second.stored.record.checked.remembered == 1


def test_a_released_journal_goes_on_with_its_run_or_with_a_later_one(on_images, open_page, caplog):
    run = on_images("first")
    digests = {path: bytes(run.stored.images([path]).digests[0]).hex() for path in ["red/000.png", "yellow/000.png"]}
    lines = [
        {"format_version": 1, "run": run.stored.record.identity},
        {"kind": "answer", "images": [digests["red/000.png"]], "label": 3},
        {"kind": "answer", "images": [digests["yellow/000.png"]], "label": 4, "added": "lemon"},
    ]
    for out, reject in (("second", "auto"), ("third", "never")):
        Path(out, "labelling").mkdir(parents=True)
        Path(out, "labelling/steps.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        page = open_page(on_images("first", reject=reject, overwrite=True), out)
        assert checked(page.server.saved()) == {"red/000.png": "red", "yellow/000.png": "lemon"}
        assert ("given on another run" in caplog.text) == (reject == "never")


@pytest.mark.parametrize("keeps_its_predictions", [True, False])
def test_predictions_that_were_edited_become_answers(on_images, open_page, monkeypatch, keeps_its_predictions):
    run = on_images("first", reject=0.25)
    if not keeps_its_predictions:
        read = type(run.stored).tensors

        def without_predictions(*given):
            return {key: value for key, value in read(*given).items() if key != "prediction"}

        monkeypatch.setattr(type(run.stored), "tensors", without_predictions)
    edits = {"red/000.png": "black", "green/001.png": "unknown", "yellow/002.png": "blue"}
    rows = [row | {"prediction": edits.get(row["path"], row["prediction"])} for row in rows_of("first/predictions.csv")]
    write_csv(Path("first/predictions.csv"), list(rows[0]), [list(row.values()) for row in reversed(rows)])
    page = open_page(run)
    assert page.overview["answered"] == 3
    assert checked(page.server.saved()) == edits
    renamed = load("first").update(out="third", rename={"black": "ink"}, report=False)
    assert checked(renamed) == edits | {"red/000.png": "ink"}


def test_pictures_that_have_moved_are_pointed_out_and_their_new_folder_is_remembered(on_images, folders, open_page):
    run = on_images("first", report=True)
    folders[0].rename("old-source")
    folders[1].rename("moved")
    shutil.rmtree("moved/red")
    page = open_page(run, root="moved")
    of_the_target, of_the_source = page.overview["warnings"]
    assert "About 25% of the images have moved" in of_the_target
    assert "source's examples" in of_the_source
    assert page.server.client.get(f"/pictures/small/example-3?token={TOKEN}").is_success
    page.answer_rightly(2)
    assert open_page(page.server.saved(), "third").overview["answered"] == 2


def test_a_run_that_is_replaced_meanwhile_loses_no_answer(on_images, open_page):
    page = open_page(on_images("first"))
    given = page.answer_rightly(3)
    on_images("first", overwrite=True, reject="never")
    assert "every answer is kept" in page.refusal({"kind": "finish"})
    page.server.close()
    assert checked(open_page("first").server.saved()) == given


def test_going_on_from_a_run_whose_journal_went_further_is_warned_of(on_images, open_page, monkeypatch, caplog):
    monkeypatch.setattr("unida.labelling.label.serve", lambda *_: None)
    page = open_page(on_images("first"))
    page.answer_rightly()
    second = page.server.saved()
    assert second.label("third", port=0) is second
    assert "never finished" not in caplog.text

    page.answer_rightly()
    assert second.label("third", port=0) is second
    assert "never finished" in caplog.text
