import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import COLOURS, fill, picture, refusal, rows_of, unida, write_backbone, write_images, write_store
from sklearn.metrics import confusion_matrix, roc_auc_score

from unida import adapt, load
from unida.extract.images import Picture
from unida.extract.inputs.importing import write_features
from unida.heads.core.metrics import ccr_curve
from unida.pages import thumbnails
from unida.reports import finder
from unida.reports.figures import RunFigures

HOSTILE = '<img src=x onerror=alert(1)> $\\frac$ & "é猫"'
LONG = "PXL_20240612_100001237.PORTRAIT.png"
SECTIONS = ["What to do next", "What was found", "Known classes", "Groups of unknowns", "t-SNE", "Skipped"]
WITH_LABELS = ["Accuracy per class", "confusion matrix", "CCR-FPR", "Closed-set against open-set"]


@pytest.fixture(scope="module")
def made(tmp_path_factory, backbone):
    """One run for the tests that only read it. Its target lacks the class black."""
    folder = tmp_path_factory.mktemp("made")
    source = write_images(folder / "source", ["red", "green", "blue", "black"], 8)
    target = write_images(folder / "target", ["red", "green", "blue", "yellow"], 12, seed=1)
    for domain in (source, target):
        (domain / "red").rename(domain / HOSTILE)
    (target / "blue/<b>.png").write_bytes(b"")
    (target / "green/003.png").rename(target / "green" / LONG)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNIDA_CACHE", str(folder / "cache"))
        return adapt(
            source, target, folder / "run", backbone=backbone, method="ovanet", settings={"steps": 200}, reject=0.25
        )


def text_of(run):
    return (run.path / "report.html").read_text()


def test_it_leads_with_the_verdict_and_explains_each_score_and_has_the_terminals_warnings(made, show):
    page = show(made.path / "report.html")
    shown = page.inner_text("body")
    for section in [*SECTIONS, *WITH_LABELS, "Training curves", HOSTILE]:
        assert section in shown
    places = [shown.index(words) for words in ("This run", "What to do next", "H-score\t")]
    places.append(shown.rindex("What was found"))  # The first is a link to it.
    assert places == sorted(places)
    assert page.locator("#verdict code").count()
    assert "<code>" not in shown
    assert all(len(cell) > 20 for cell in page.locator(".scores .note").all_inner_texts())
    assert "skipped blue/<b>.png (empty file)" in page.locator(".warning").all_inner_texts()[-1]
    assert page.evaluate("[...document.querySelectorAll('nav a')].every(a => document.querySelector(a.hash))")
    assert page.evaluate("document.images.length") > 60
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")


def test_an_image_is_found_by_name_and_explained_by_its_nearest_source_images(made, show):
    page = show(made.path / "report.html")
    (row,) = (row for row in made.predictions if LONG in row["path"])
    assert page.locator("figure", has_text=LONG).first.text_content().strip() == LONG
    page.fill("#name", "100001237.portrait")
    assert page.inner_text("#count") == "1 of 48 images match."
    page.click("#results button")
    facts = dict(line.split("\t") for line in page.locator("#detail tr").all_inner_texts())
    assert facts["Prediction"] == row["prediction"]
    assert facts["Runner-up"] == row["runner_up"]
    assert float(facts["Unknown score"].split()[0]) == pytest.approx(row["unknown_score"], rel=0.01)
    assert page.locator("#detail figure b").all_inner_texts() == ["green"] * 3
    assert page.locator("#detail img").count() == 4
    page.keyboard.press("Escape")
    page.locator("figure[data-row]").first.click()
    assert "unknown, group 1" in page.inner_text("#detail")


def test_the_filters_agree_with_the_table(made, show):
    page = show(made.path / "report.html")
    rows = made.predictions
    middle = float(np.median([row["unknown_score"] for row in rows]))
    for control, value, fits in (
        ("#class", "green", lambda row: row["prediction"] == "green"),
        ("#group", "1", lambda row: row["group"] == 1),
        ("#status", "none", lambda row: row["status"] is None),
        ("#least", str(middle), lambda row: row["unknown_score"] >= middle),
    ):
        page.click("#filters [type=reset]")
        if control == "#least":
            page.fill(control, value)
        else:
            page.select_option(control, value)
        page.get_by_text(f"{sum(map(fits, rows))} of 48 images match.").wait_for()


def test_results_come_a_few_at_a_time(made, show):
    page = show(made.path / "report.html")
    page.fill("#name", ".png")
    assert page.locator("#results button").count() == 24
    page.click("#more")
    assert page.locator("#results button").count() == 48
    assert page.locator("#more").is_hidden()


def test_only_right_answers_lie_on_the_diagonal_though_the_target_lacks_a_class(made, show):
    page = show(made.path / "report.html")
    header, *body = page.evaluate("[...confusion.rows].map(row => [...row.cells].map(cell => cell.textContent))")
    names = [*made.classes, "unknown"]
    assert header[1:] == names
    assert [row[0] for row in body] == names

    answers = {row["path"]: row["answer"] for row in rows_of(made.path / "labels.csv")}
    truth = [answers[row["path"]] for row in made.predictions]
    predicted = [row["prediction"] for row in made.predictions]
    counts = [[int(cell or 0) for cell in row[1:]] for row in body]
    assert counts == confusion_matrix(truth, predicted, labels=names).tolist()


def test_a_phone_a_dark_theme_and_print(made, show):
    page = show(made.path / "report.html", 390, 720)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 24, 31)"
    visible = "[...document.querySelectorAll('details img')].map(image => image.checkVisibility())"
    assert set(page.evaluate(visible)) == {False}
    page.emulate_media(media="print")
    assert set(page.evaluate(visible)) == {True}
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"


def test_it_outlives_the_images_and_says_so_if_it_has_no_pictures(on_images, folders):
    run = on_images("run", report=True)
    page = text_of(run)
    folders[1].rename("moved")
    shutil.rmtree(folders[0])
    assert run.report().read_text() == page
    (run.path / "thumbnails.json").unlink()
    assert "no picture of 32 images" in unida("report", "run").stderr
    assert "no picture of 32 images" in text_of(run)
    assert not unida("report", "run", "--root", "moved").stderr
    assert text_of(run).count("data:image/jpeg") >= 32


def test_an_edited_table_is_counted_again(stores):
    run = adapt(*stores, "run", report=False)
    table = run.path / "predictions.csv"
    table.write_text(table.read_text().replace(",c0,c0,", ",unknown,c0,"))
    page = load("run").report().read_text()
    assert "75 belong to the source" in page
    assert "H-score is 85.7" in page
    assert "has changed since the run wrote it" in page


def test_the_chart_the_table_and_the_csv_agree_after_a_class_is_added(stores):
    Path("one.csv").write_text("path,label\n100,zebra\n")
    run = adapt(*stores, "run", checked="one.csv")
    scores = {row["path"]: row["unknown_score"] for row in run.predictions}
    labelled = rows_of("run/labels.csv")
    is_unknown = [row["answer"] == "unknown" for row in labelled]
    wanted = 100 * roc_auc_score(is_unknown, [scores[row["path"]] for row in labelled])
    across, up = ccr_curve(*RunFigures(run.stored, run.stored.table).open_set_columns())
    assert run.metrics["auroc"] == pytest.approx(wanted, abs=1e-3)
    assert f"<b>{wanted:.1f}</b>" in text_of(run)
    assert run.metrics["ucr"] == pytest.approx(100 * np.trapezoid(up, across), abs=1e-3)


def test_date_folders_give_the_hint_and_no_accuracies_and_a_large_target_says_what_is_listed(stores, monkeypatch):
    monkeypatch.setattr(finder, "MOST_LISTED", 50)
    dated = write_store(Path("dated"), [0, 1, 10], 2, 0.4, rename=lambda labels: [f"2024-0{n % 2}" for n in range(75)])
    page = text_of(adapt(stores[0], dated, "run"))
    assert "add --unlabelled" in page
    assert not any(section in page for section in WITH_LABELS)
    assert "holds 50 of the 75 images" in page
    assert len(json.loads(re.search(r'json">(.*)</script>', page)[1])["file"]) == 50


def test_a_large_target_with_many_classes_stays_small_and_names_its_classes(tmp_path):
    random = np.random.default_rng(0)
    centres = random.normal(size=(700, 24))
    for name, classes in (("a", np.arange(1200) % 600), ("b", np.arange(12_000) % 700)):
        rows = centres[classes, None] + random.normal(0, 0.1, (len(classes), 1, 24))
        write_features(tmp_path / name, rows, [f"{number} {'x' * 60}" for number in classes], None, tmp_path / "made")
    page = text_of(adapt("a", "b", "run"))
    picture(COLOURS["red"], size=(80, 80)).point(lambda value: 255 * (value % 2)).save("noise.png")
    made = thumbnails.thumbnails(tmp_path / "kept.json", {}, {"noise": Picture(tmp_path / "noise.png")})
    heaviest = len(made["noise"])
    assert 500 < page.count("<figure title") <= thumbnails.MOST_THUMBNAILS
    assert page.count("<th><span>") == 250
    assert len(page) + thumbnails.MOST_THUMBNAILS * (heaviest + 200) < 10_000_000


@pytest.mark.parametrize("joined", [False, True])
def test_explain_serves_the_default_method_and_any_backbone(on_images, backbone, joined):
    on_images("run", backbone=f"{backbone}+{write_backbone(Path('other').resolve(), 1)}" if joined else backbone)
    said = unida("explain", "run", "green/002.png", "target/yellow/001.png", "--out", "why.png").stderr.splitlines()
    assert said[0].startswith("green/002.png: green; confidence 0.9")
    assert said[0].count(".png (green)") == 3
    assert "runner-up" in said[1]
    assert Path("why.png").stat().st_size > 10_000
    assert "missing.png cannot be used" in refusal("explain", "run", "missing.png", "--out", "other.png")


@pytest.fixture
def taught(folders, on_images):
    """An update whose answers make yellow a class. They also call five green images yellow."""
    answers = [f"yellow/00{n}.png,yellow" for n in range(3)] + [f"green/00{n}.png,yellow" for n in range(5)]
    Path("answers.csv").write_text("path,label\n" + "\n".join(answers))
    return on_images("first").update(out="second", checked="answers.csv")


def test_a_class_that_answers_made_is_a_class_in_every_score_and_has_its_own_examples(taught, show):
    scored = [row for row in taught.predictions if row["status"] != "checked"]
    truth = [row["path"].partition("/")[0] for row in scored]
    predicted = [row["prediction"] for row in scored]
    shares = confusion_matrix(truth, predicted, labels=sorted(set(truth)), normalize="true").diagonal()
    assert taught.metrics["known_accuracy"] == pytest.approx(100 * shares.mean(), abs=0.01)
    assert shares.mean() < 1
    assert taught.metrics["unknown_accuracy"] is None
    page = show(taught.path / "report.html")
    assert "yellow" in page.locator("#confusion thead th").all_inner_texts()
    assert "yellow\t100.0\t5\tits name" in page.inner_text("#accuracies")
    page.fill("#name", "yellow/007")
    page.click("#results button")
    assert "Images that you called yellow" in page.inner_text("#detail")
    assert page.locator("#detail .source img").count()
    shown = unida("explain", "second", "yellow/007.png", "--out", "why.png").stderr
    assert "Your answers about its class" in shown
    assert "source images" not in shown


def test_the_images_that_flipped_are_shown_and_stay_after_an_edit(taught, show):
    before = {row["path"]: row["prediction"] for row in load("first").predictions}
    flips = sorted(
        f"{before[row['path']]} → {row['prediction']}"
        for row in taught.predictions
        if row["prediction"] != before[row["path"]]
    )
    table = taught.path / "predictions.csv"
    table.write_text(table.read_text().replace(",red,", ",blue,", 1))
    page = show(load("second").report())
    page.click("#flips summary")
    assert sorted(page.locator("#flips figure").all_inner_texts()) == flips
    assert len(flips) >= 8
    assert page.locator("#flips img").count() == len(flips)
    assert "No group of unknowns is new." in page.inner_text("body")


def test_changed_answers_and_merges_are_listed_in_full_and_keep_their_pictures(on_images, folders, show, monkeypatch):
    monkeypatch.setattr("unida.fitting.changes._MOST_FLIPS", 5)
    Path("first.csv").write_text("path,label\nred/000.png,blue\n")
    Path("second.csv").write_text("path,label\nred/000.png,red\n")
    first = on_images("first", checked="first.csv", report=True)
    second = first.update(out="second", checked="second.csv", rename={"green": "black", "blue": "navy"})
    listed = {(row["then"], row["now"], row["why"]) for row in rows_of("second/flipped.csv")}
    assert listed >= {("blue", "red", "answer"), ("green", "black", "merge")}
    assert not any(now == "navy" and why != "prediction" for _, now, why in listed)
    page = show("second/report.html")
    page.click("#flips summary")
    assert f"All {len(rows_of('second/flipped.csv'))} are in flipped.csv" in page.inner_text("#flips")
    page.get_by_text("blue → red (your answer changed)").click()
    assert "red/000.png" in page.inner_text("#detail")

    shutil.rmtree(folders[1])
    second.update(write_images(Path("later"), ["red", "blue"], 8, seed=4), "third", rename={"red": "navy"})
    page = show("third/report.html")
    assert page.locator("#flips figure").count() == 5
    assert page.locator("#flips img").count() == 5


def test_the_next_step_names_the_run_and_knows_how_much_has_been_answered(stores):
    def advice(run):
        return text_of(run).partition("What to do next")[2].partition("</ul>")[0]

    first = adapt(*stores, "runs/first", unlabelled=True)
    assert "40 questions with <code>unida label runs/first --out runs/first-labelled" in advice(first)
    first.review("check.csv", count=60)
    fill("check.csv", lambda path: "c0")
    second = adapt(*stores, "runs/second", checked="check.csv")
    assert "Label more of it with the grids of <code>unida label runs/second " in advice(second)


def test_a_few_labelled_images_give_no_verdict_of_their_own(folders, backbone):
    files = sorted(folders[1].glob("*/*.png"))
    labels = (file.parent.name if place in (0, 8, 16) else "" for place, file in enumerate(files))
    Path("few.csv").write_text("path,label\n" + "".join(map("{},{}\n".format, files, labels)))
    text = text_of(adapt(folders[0], "few.csv", "run", backbone=backbone))
    assert 'id="verdict" class="warning mixed"' in text
    assert "Nothing has measured" in text


def test_a_report_names_no_folder_above_its_images(tmp_path, backbone):
    private = tmp_path / "a secret client"
    source, target = (write_images(private / name, ["red", "green"], 6, len(name)) for name in ("old", "fresh"))
    (target / "red/empty.png").write_bytes(b"")
    listed = private / "listed.txt"
    listed.write_text("".join(f"{file}\n" for file in target.glob("*/*.png")))
    Path("answer.csv").write_text(f"path,label\n{target}/red/000.png,green\n")
    first = adapt(source, listed, private / "first", backbone=backbone)
    for run in (first, first.update(out=private / "second", checked=tmp_path / "answer.csv")):
        text = re.sub(r"base64,[\w+/=]+", "", text_of(run))
        assert "secret" not in text
        assert str(tmp_path.parent) not in text
        assert "empty.png" in text


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "GIF", "BMP"])
def test_a_picture_of_any_format_becomes_a_jpeg(kind):
    Image.new("RGB", (40, 30), "red").save("picture", kind)
    content = thumbnails.jpeg(Picture(Path("picture")), side=80)
    assert Image.open(io.BytesIO(content)).size == (40, 30)
