"""`unida label` as a process, and its page in a real browser."""

import signal
import subprocess
from pathlib import Path

import pytest
from samples import start

from unida import load

HOSTILE = "<img src=x onerror=alert(1)>'猫"
INTERRUPTIBLE = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"


@pytest.fixture
def label(on_images):
    """Gives a function that starts the command, and returns the process and its address."""
    on_images("first")
    started = []

    def labelling(port=0):
        arguments = "label", "first", "--out", "second", "--no-browser", "--port", port
        started.append(start(*arguments, before=INTERRUPTIBLE, stdout=subprocess.PIPE))
        return started[-1], started[-1].stdout.readline().strip()

    yield labelling
    for process in started:
        process.kill()
        process.communicate()


def settled(page):
    page.wait_for_selector("body[aria-busy=false]")
    return page


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settled(page)


def click(page, selector):
    page.click(selector)
    settled(page)


def answer(page):
    """Types the true class of the image that is shown, and returns its path."""
    path = page.inner_text("#about").partition(" ")[0]
    page.keyboard.type(path.partition("/")[0])
    press(page, "Enter")
    return path


def checked():
    return {row["path"]: row["prediction"] for row in load("second").predictions if row["status"] == "checked"}


def test_a_whole_sitting(label, show):
    process, address = label()
    page = settled(show(address))
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    assert page.evaluate("document.getElementById('picture').naturalWidth") == 40
    asked = [answer(page) for _ in range(6)]
    assert page.inner_text("#count") == "6 of 32 answered" and not page.is_visible("#measured")

    page.keyboard.type("geren")
    press(page, "Enter")
    assert "Did you mean “green”" in page.inner_text("#spelling") and page.inner_text("#count").startswith("6 of")
    press(page, "Escape", "?")
    assert page.inner_text("#taken") == "Saved: 1 image as unknown"
    press(page, "Control+z", "]")

    grid = page.locator("#tiles .tile").evaluate_all("tiles => tiles.map(tile => tile.title)")
    press(page, "ArrowRight", "ArrowRight", " ", "Enter")
    assert "took this one out" in page.inner_text("#ask") and answer(page) == grid[1] and len(grid) > 2

    click(page, "[data-view=classes]")
    page.get_by_label("Name of yellow").fill(HOSTILE)
    press(page, "Enter")
    click(page, "[data-view=answers]")
    click(page, f"#listing .tile[title='{asked[0]}']")
    page.keyboard.type("black")
    press(page, "Enter")
    click(page, "[data-view=history]")
    click(page, "#listing button")
    assert page.locator(".undone").count() == 2

    click(page, "#audit")
    audited = []
    while page.is_visible("#stop-audit"):
        audited.append(page.inner_text("#about"))
        press(page, "Enter")
    page.get_by_text("Measured: 100% right").wait_for()
    settled(page).click("#finish")
    page.get_by_text("Finished.").wait_for()

    assert "By an audit of" in process.communicate(timeout=120)[0] and process.returncode == 0
    wanted = {path: path.partition("/")[0].replace("yellow", HOSTILE) for path in [*asked, *grid, *audited]}
    assert checked() == wanted and Path("second/report.html").exists()
    assert all(request.startswith(address) for request in requests)


def test_a_kill_a_second_tab_and_a_reload_lose_nothing(label, show):
    process, address = label()
    page = settled(show(address, 390, 720))
    asked = [answer(page) for _ in range(3)]
    bottoms = page.locator("#picture, #choices button").evaluate_all(
        "all => all.map(e => e.getBoundingClientRect().bottom)"
    )
    assert max(bottoms) <= 720 and page.evaluate("document.documentElement.scrollWidth") <= 390
    waiting = page.inner_text("#about")
    process.kill()
    process.wait()
    page.keyboard.press("Enter")
    page.get_by_text("unida label has stopped").wait_for()
    assert page.inner_text("#count") == "3 of 32 answered"

    process, _ = label(address.rstrip("/").rpartition(":")[2])
    page.wait_for_selector("#problem", state="hidden")
    assert settled(page).inner_text("#about") == waiting

    other = settled(show(address))
    asked.append(answer(other))
    page.get_by_text("4 of 32 answered").wait_for()
    asked.append(answer(settled(page)))
    other.get_by_text("5 of 32 answered").wait_for()
    settled(other).dblclick("#choices button")
    click(settled(other), "#undo")
    page.reload()
    assert settled(page).inner_text("#count") == "5 of 32 answered"

    process.send_signal(signal.SIGINT)
    assert process.wait(120) == 0 and checked() == {path: path.partition("/")[0] for path in asked}
