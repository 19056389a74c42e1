"""The review page, in a real browser."""

import pytest
from samples import rows_of, unida

HOSTILE = "=<img src=x onerror=alert(1)>\"é猫'<script>"


@pytest.fixture
def asked(on_images):
    return on_images("run").review("check.csv", random=12)


def saved(page):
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
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [40] * (1 + 4 * 3)
    press(page, "Enter", "u", "ArrowRight", "2")
    page.reload()
    assert page.inner_text("#progress") == "3 of 32 labelled" and page.inner_text("#path") == asked[4]["path"]
    page.get_by_role("button", name=HOSTILE).click()
    press(page, "/")
    page.keyboard.type('+lemon, "ripe"\n')
    saved(page)
    assert not any(cell.startswith(("=", "+")) for row in rows_of("check-labelled.csv") for cell in row.values())
    labels = [asked[0]["prediction"], "unknown", None, asked[3]["runner_up"], HOSTILE, '+lemon, "ripe"']
    run = on_images("again", checked="check-labelled.csv")
    wanted = {row["path"]: label for row, label in zip(asked, labels, strict=False) if label}
    assert {row["path"]: row["prediction"] for row in run.predictions if row["status"]} == wanted
    assert "audit of 5 random images" in run.summary() and "27 images without a label" in run.summary()


def test_a_second_tab_loses_nothing(asked, show):
    first, second = show("check.html"), show("check.html")
    press(first, *"uuu")
    second.get_by_text("3 of 12 labelled").wait_for()
    press(second, "ArrowRight", "n", "1")
    first.get_by_text("4 of 12 labelled").wait_for()
    first.reload()
    assert saved(first)[:5] == ["unknown"] * 3 + [asked[3]["closest"], ""]


def test_another_run_starts_blank_and_a_replaced_page_is_kept(asked, on_images, show):
    press(show("check.html"), *"uuu")
    shown = unida("review", "run", "--count", 5, "--out", "check.csv")
    assert "is now check.earlier-1.html" in shown.stderr
    assert show("check.earlier-1.html").inner_text("#progress") == "3 of 12 labelled"
    assert on_images("twin").review("check.csv", random=12) == asked
    assert show("check.html").inner_text("#progress") == "0 of 12 labelled"


def test_an_image_that_is_left_out_of_a_group_does_not_end_in_its_class(on_images, show):
    members = on_images("run", reject=0.25).review("lemon.csv", group=1, label="lemon")
    page = show("lemon.html")
    assert "Every image here becomes lemon" in page.inner_text("body") and "Skip" not in page.inner_text("nav")
    page.get_by_role("button", name="Leave out").click()
    assert saved(page)[:2] == ["unknown", "lemon"] and page.title().startswith("run: group 1 as lemon")
    named = {
        row["path"]
        for row in on_images("again", checked="lemon-labelled.csv").predictions
        if row["prediction"] == "lemon"
    }
    assert named == {row["path"] for row in members[1:]}


def test_a_typed_class_is_kept_by_ok_skip_and_save(asked, show):
    page = show("check.html")
    for typed, button in (("lime", "#ok"), ("RED", "#next")):
        page.fill("#other", typed)
        page.click(button)
    page.fill("#other", "plum")
    assert saved(page)[:4] == ["lime", "red", "plum", ""]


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
    assert len(bottoms) > 8 and max(bottoms) <= 720 and page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_skipped_image_can_be_reached_and_the_end_is_announced(asked, show):
    page = show("check.html")
    assert page.title().startswith("run: a random audit")
    press(page, "u", "ArrowRight", *"u" * 10)
    assert page.inner_text("#path") == asked[1]["path"] and not page.is_visible("#finished")
    press(page, "u")
    page.locator("#jumps button").nth(6).click()
    assert page.is_visible("#finished") and page.inner_text("#place") == "Image 7 of 12"
