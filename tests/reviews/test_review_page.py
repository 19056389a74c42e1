"""The review page, in a real browser."""

from pathlib import Path

import pytest
from samples import rows_of, unida

HOSTILE = "=<img src=x onerror=alert(1)>\"é猫'<script>"


@pytest.fixture
def asked(on_images):
    return on_images("run").review("check.csv", random=12)


def saved(page):
    """Saves the table, and gives its labels."""
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(download.value.suggested_filename)
    return [row["label"] for row in rows_of(download.value.suggested_filename)]


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_from_the_first_key_to_checked(folders, on_images, show):
    for domain in folders:
        (domain / "red").rename(domain / HOSTILE)
    asked = on_images("run").review("check.csv", random=32)
    page = show("check.html")
    page.wait_for_load_state("networkidle")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [40] * (1 + 4 * 3)
    press(page, "Enter", "?", "ArrowRight", "2")
    page.reload()
    assert page.inner_text("#progress") == "3 of 32 labelled"
    assert page.inner_text("#path") == asked[4]["path"]
    page.get_by_role("button", name=HOSTILE).click()
    page.keyboard.type('+lemon, "ripe"\n')
    saved(page)
    assert not any(cell.startswith(("=", "+")) for row in rows_of("check-labelled.csv") for cell in row.values())
    labels = [asked[0]["prediction"], "unknown", None, asked[3]["runner_up"], HOSTILE, '+lemon, "ripe"']
    run = on_images("again", checked="check-labelled.csv")
    wanted = {row["path"]: label for row, label in zip(asked, labels, strict=False) if label}
    assert {row["path"]: row["prediction"] for row in run.predictions if row["status"]} == wanted
    assert "audit of 5 random images" in run.summary()
    assert "27 images without a label" in run.summary()


def test_a_second_tab_loses_nothing(asked, show):
    first = show("check.html")
    second = show("check.html")
    press(first, *"???")
    second.get_by_text("3 of 12 labelled").wait_for()
    press(second, *["ArrowRight"] * 3, "1")
    first.get_by_text("4 of 12 labelled").wait_for()
    first.reload()
    assert saved(first)[:5] == ["unknown"] * 3 + [asked[3]["closest"], ""]


def test_another_run_starts_blank_and_a_replaced_page_is_kept(asked, on_images, show):
    press(show("check.html"), *"???")
    shown = unida("review", "run", "--count", 5, "--out", "check.csv")
    assert "is now check.earlier-1.html" in shown.stderr
    assert show("check.earlier-1.html").inner_text("#progress") == "3 of 12 labelled"
    assert on_images("twin").review("check.csv", random=12) == asked
    assert show("check.html").inner_text("#progress") == "0 of 12 labelled"


def test_an_image_that_is_left_out_of_a_group_does_not_end_in_its_class(on_images, show):
    members = on_images("run", reject=0.25).review("lemon.csv", group=1, label="lemon")
    page = show("lemon.html")
    assert page.locator(".tile").count() == len(members)
    assert page.inner_text("#ask") == "Are all of these “lemon”?"
    for place in (0, 1, 1):
        page.locator(".tile").nth(place).click()
    assert saved(page)[:2] == ["unknown", "lemon"]
    assert page.title().startswith("run: group 1 as lemon")
    again = on_images("again", checked="lemon-labelled.csv")
    named = {row["path"] for row in again.predictions if row["prediction"] == "lemon"}
    assert named == {row["path"] for row in members[1:]}


def test_letters_only_type_and_half_a_name_is_never_an_answer(asked, show):
    page = show("check.html")
    page.keyboard.type("sun 1")
    assert page.input_value("#search") == "sun 1"
    assert page.inner_text("#progress") == "0 of 12 labelled"
    press(page, "Escape")
    page.keyboard.type("lim")
    page.reload()
    page.keyboard.type("plu")
    page.click("#next")
    page.keyboard.type("RED\n")
    page.keyboard.type("gre")
    assert saved(page)[:3] == ["", "red", ""]


def test_a_misspelt_class_is_caught_as_it_is_typed_and_can_still_be_meant(asked, on_images, show):
    page = show("check.html")
    page.keyboard.type("geren\n")
    assert "Did you mean “green”" in page.inner_text("#spelling")
    assert page.inner_text("#progress").startswith("0 of")
    press(page, "ArrowDown", "Enter")
    page.keyboard.type("greens")
    page.get_by_role("button", name="Add the class").click()
    assert saved(page)[:2] == ["green", "new:greens"]
    assert on_images("again", checked="check-labelled.csv").new_classes == ["greens"]


def test_a_class_of_ones_own_keeps_its_key(asked, show):
    page = show("check.html")
    press(page, "ArrowRight", "ArrowRight")
    page.keyboard.type("plum\n")
    page.locator("#jumps button").first.click()
    page.keyboard.type("apricot\n")
    press(page, "6", "ArrowRight", "7")
    assert saved(page)[:4] == ["new:apricot", "new:plum", "new:plum", "new:apricot"]


def test_digits_are_typed_where_they_name_classes(folders, on_images, show):
    (folders[0] / "red").rename(folders[0] / "2")
    (folders[0] / "blue").rename(folders[0] / "21")
    on_images("run").review("check.csv", count=3)
    page = show("check.html")
    page.keyboard.type("2\n21\n")
    assert saved(page) == ["2", "21", ""]


def test_a_picture_that_is_there_twice_is_shown_once(folders, on_images, show):
    for file in list(folders[1].glob("*/*.png")):
        file.with_name(f"copy-{file.name}").write_bytes(file.read_bytes())
    run = on_images("run", reject=0.25)
    for name, options in (("chosen", {"count": 64}), ("random", {"random": 64})):
        asked = [row["fingerprint"] for row in run.review(f"{name}.csv", **options)]
        assert len(asked) > 8
        assert len(asked) == len(set(asked))
    members = run.review("lemon.csv", group=1, label="lemon")
    page = show("lemon.html")
    page.locator(".tile").first.click()
    assert 2 * page.locator(".tile").count() == len(members)
    assert saved(page).count("unknown") == 2


def test_a_double_click_or_a_held_key_labels_one_image_and_enter_keeps_a_correction(asked, show):
    page = show("check.html")
    page.dblclick("#choices button")
    for _ in range(5):
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    assert page.inner_text("#progress") == "2 of 12 labelled"
    press(page, "2", "ArrowLeft", "Enter")
    assert saved(page)[2:4] == [asked[2]["runner_up"], ""]


def test_a_phone_shows_the_picture_and_every_choice_together(asked, show):
    page = show("check.html", 390, 720)
    bottoms = page.evaluate(
        "[...document.querySelectorAll('#picture, section button')].map(e => e.getBoundingClientRect().bottom)"
    )
    assert len(bottoms) > 8
    assert max(bottoms) <= 720
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_skipped_image_can_be_reached_and_the_end_is_announced(asked, show):
    page = show("check.html")
    assert page.title().startswith("run: a random audit")
    press(page, "?", "ArrowRight", *"?" * 10)
    assert page.inner_text("#path") == asked[1]["path"]
    assert not page.is_visible("#hint")
    press(page, "?")
    page.locator("#jumps button").nth(6).click()
    assert "Finished" in page.inner_text("#hint")
    assert page.inner_text("#ask").startswith("Image 7 of 12")


@pytest.mark.parametrize("name", ["lemon", "black"])
def test_an_image_that_was_called_unknown_takes_its_groups_label_once_it_is_seen_in_it(on_images, show, name):
    Path("earlier.csv").write_text("path,label\nyellow/000.png,unknown\n")
    run = on_images("run", reject=0.25, checked="earlier.csv")
    members = run.review("group.csv", group=1, label=name)
    page = show("group.html")
    assert page.inner_text(".tile[title='yellow/000.png'] span") == "was unknown"
    saved(page)
    labelled = run.update(out="seen", checked="group-labelled.csv", report=False).predictions
    assert {row["path"] for row in labelled if row["prediction"] == name} >= {row["path"] for row in members}
    unseen = run.update(out="unseen", checked="group.csv", report=False)
    assert ("not given to 1 image with an answer of its own" in unseen.summary()) == (name == "black")


def test_a_new_class_may_start_with_a_digit_and_a_misspelt_one_can_be_removed(asked, show):
    page = show("check.html")
    page.keyboard.type("lmeon\n1red\n3d print\n")
    page.click("#added summary")
    page.get_by_role("button", name="Remove “lmeon”").click()
    assert "lmeon" not in page.inner_text("#choices")
    assert saved(page)[:5] == ["", asked[1]["closest"], "red", "new:3d print", ""]
