"""`unida label` as a process, and its page in a real browser."""

import signal
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from samples import start, unida, write_images

from unida import load

HOSTILE = "<img src=x onerror=alert(1)>'猫"
INTERRUPTIBLE = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"


@pytest.fixture
def label():
    """Gives a function that starts the command, and returns the process and its address."""
    started = []

    def labelling(port=0, run="first", out="second"):
        arguments = "label", run, "--out", out, "--no-browser", "--port", port
        process = start(*arguments, before=INTERRUPTIBLE, stdout=subprocess.PIPE)
        started.append(process)
        return process, process.stdout.readline().strip()

    yield labelling
    for process in started:
        process.kill()
        process.communicate()


def settled(page):
    """Waits until the last step has been saved and shown."""
    page.wait_for_selector("body[aria-busy=false]", state="attached")
    return page


def counted(page):
    """Waits until the counts at the side have caught up too."""
    settled(page).wait_for_selector("#progress[aria-busy=false]")
    return page


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settled(page)


def click(page, selector):
    page.click(selector)
    settled(page)


def shown(page):
    return page.inner_text("#about").partition(" ")[0]


def tiles(page):
    return page.locator("#tiles .tile").evaluate_all("tiles => tiles.map(tile => tile.title)")


def answer(page):
    """Types the true class of the image that is shown, and returns its path."""
    path = shown(page)
    page.keyboard.type(path.partition("/")[0])
    press(page, "Enter")
    return path


def finish(page, process):
    """Returns what the command printed."""
    settled(page).click("#finish")
    page.get_by_text("Finished.").wait_for()
    printed = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return printed


def labels_in(run="second", status="checked"):
    return {row["path"]: row["prediction"] for row in load(run).predictions if row["status"] == status}


@pytest.mark.slow
def test_from_two_folders_to_an_audited_run_that_is_opened_again(folders, backbone, label, show):
    target = write_images(Path("large"), ["red", "green", "blue", "yellow"], 100, seed=3)
    unida("adapt", folders[0], target, "--out", "first", "--backbone", backbone, "--no-report")
    process, address = label()
    page = settled(show(address))
    for _ in range(8):
        answer(page)
    click(page, "#audit")
    for _ in range(90):
        press(page, "Enter")
    assert not counted(page).is_visible("#measured")
    click(page, "#stop-audit")
    measured = counted(page).inner_text("#measured")
    assert "90 of 90 random images" in measured
    assert "Sure: 302 images of the other 302" in measured
    assert "By an audit of 90 random images" in finish(page, process)
    assert "unida export second" in page.inner_text("#message")
    assert len(labels_in(status="sure")) == 302

    process, address = label(run="second", out="third")
    page = counted(show(address))
    assert page.inner_text("#measured") == measured
    click(page, "[data-view=grids]")
    warning = page.inner_text("#cost")
    grid = tiles(page)
    left = int(warning.partition("which then has ")[2].partition(".")[0])
    assert 70 < left < 90
    click(page, "#confirm")
    assert f"{left} of {left} random images" in counted(page).inner_text("#measured")
    assert f"By an audit of {left} random images" in finish(page, process)
    assert len(labels_in("third")) == 98 + len(grid)
    assert len(labels_in("third", "sure")) == 302 - len(grid)


def test_every_view_and_kind_of_step(on_images, label, show):
    on_images("first")
    process, address = label()
    page = settled(show(address))
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    assert page.evaluate("document.getElementById('picture').naturalWidth") == 40
    asked = [answer(page) for _ in range(6)]
    assert page.inner_text("#count") == "6 of 32 answered"

    page.keyboard.type("geren")
    press(page, "Enter")
    assert "Did you mean “green”" in page.inner_text("#spelling")
    press(page, "Escape", "?")
    assert page.inner_text("#taken") == "Saved: 1 image as unknown"
    press(page, "Control+z", "]")

    grid = tiles(page)
    page.locator("#tiles .enlarge").first.click()
    assert page.locator("#enlarged img").bounding_box()["height"] > 600
    press(page, "Enter", "ArrowRight", "+", "Escape")
    assert not page.is_visible("#enlarged")
    for place in [*range(len(grid)), 0, *range(2, len(grid))]:
        page.locator("#tiles .tile").nth(place).click()
        assert page.is_disabled("#confirm") == (page.inner_text("#confirm") == "Confirm 0")
    page.keyboard.type("-5")
    assert page.inner_text("#confirm") == f"Confirm {len(grid) - 1} as “-5”"
    click(page, "#confirm")
    assert "took this one out" in page.inner_text("#ask")
    assert answer(page) == grid[1]

    click(page, "[data-view=classes]")
    page.get_by_label("Name of black").fill("Unknown")
    assert page.locator("form", has_text="Unknown is no class").get_by_role("button").is_disabled()
    for old, new in (("black", "ink"), ("ink", "blue")):
        page.get_by_label(f"Name of {old}").fill(new)
        press(page, "Enter")
    page.get_by_label("Name of blue").focus()
    press(page, "Control+z")
    assert page.get_by_label("Name of ink").is_visible()
    page.get_by_label("Name of yellow").fill(HOSTILE)
    press(page, "Enter")
    click(page, "[data-view=answers]")
    click(page, f"#listing .tile[title='{asked[0]}']")
    page.keyboard.type("ink")
    press(page, "Enter")
    click(page, "[data-view=history]")
    press(page, "Control+z")  # The view's button still has the focus.
    assert page.locator(".undone").count() == 3
    click(page, "#listing button")
    assert page.locator(".undone").count() == 2
    click(page, "#listing button")
    assert page.locator(".undone").count() == 3
    page.go_back()
    page.get_by_label("Which answers to show").wait_for()

    finish(page, process)
    wanted = {path: path.partition("/")[0].replace("yellow", HOSTILE) for path in [*asked, grid[1]]}
    assert labels_in() == dict.fromkeys(grid, "-5") | wanted
    assert "'-5" not in Path("second/predictions.csv").read_text()
    assert Path("second/report.html").exists()
    assert all(request.startswith(address.partition("?")[0]) for request in requests)


def test_typing_a_kill_a_second_tab_and_a_reload_lose_nothing(on_images, label, show):
    on_images("first")
    process, address = label()
    page = settled(show(address, 390, 720))
    given = {path: path.partition("/")[0] for path in (answer(page), answer(page))}
    bottoms = page.locator("#picture, #choices button").evaluate_all(
        "all => all.map(e => e.getBoundingClientRect().bottom)"
    )
    assert max(bottoms) <= 720
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    process.send_signal(signal.SIGSTOP)
    given[shown(page)] = "blue"
    page.keyboard.type("blue\n\nblacx")
    page.keyboard.press("Backspace")
    process.send_signal(signal.SIGCONT)
    assert settled(page).input_value("#search") == "blac"
    assert "You pressed Enter before" in page.inner_text("#problem")
    press(page, "Escape")
    given[shown(page)] = "3d print"
    page.keyboard.type("3d print\n")
    page.get_by_text("Saved: 1 image as 3d print").wait_for()

    waiting = shown(settled(page))
    process.kill()
    process.wait()
    page.keyboard.press("Enter")
    page.get_by_text("unida label has stopped").wait_for()
    process, again = label(urlsplit(address).port)
    assert again == address
    page.wait_for_selector("#problem", state="hidden")
    assert page.inner_text("#count") == "4 of 32 answered"

    other = settled(show(address))
    assert shown(page) == waiting
    assert shown(other) != waiting
    click(page, "[data-view=grids]")
    stray, *kept = tiles(page)
    page.locator("#tiles .tile").first.click()
    path = answer(other)
    page.get_by_text("5 of 32 answered").wait_for()
    assert tiles(page) == [stray, *kept]
    assert page.inner_text("#confirm") == f"Confirm {len(kept)}"
    page.keyboard.type("black")
    press(page, "Enter")
    settled(other).dblclick("#choices button")
    click(settled(other), "#undo")
    page.reload()
    assert shown(settled(page)) == stray

    process.send_signal(signal.SIGINT)
    assert process.wait(120) == 0
    assert labels_in() == given | {path: path.partition("/")[0]} | dict.fromkeys(kept, "black")
