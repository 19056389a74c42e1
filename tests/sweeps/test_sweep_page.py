"""A sweep's page, in a real browser."""

import itertools
import shutil
from pathlib import Path

from samples import sweep_row, unida, write_backbone

from unida.sweeps import folder


def page_of(scores, domains=("amazon", "dslr", "webcam", "clipart"), tasks=12):
    """`scores` gives each variant's H from the number of a task."""
    runs = [
        sweep_row(
            variant,
            dict.fromkeys(("h_score", "h3_score"), score(number) + seed),
            source=source,
            target=target,
            seed=seed,
        )
        for variant, score in scores.items()
        for number, (source, target) in enumerate(itertools.islice(itertools.permutations(domains, 2), tasks))
        for seed in range(2)
    ]
    folder.claim(Path("sweep"))
    return folder.conclude(Path("sweep"), runs, [], []).report()


def test_the_best_row_is_marked(show):
    page = show(page_of({"ovanet": lambda n: 13.6, "default": lambda n: 81.9, "mlnet": lambda n: 9}))
    assert set(page.locator("tr:has(.best) td:first-child").all_inner_texts()) == {"default"}


def test_twelve_tasks_and_their_mean_are_in_view_on_a_screen_and_on_paper(show):
    file = page_of({"a variant with a name of some length": lambda n: 50 + n, "default": lambda n: 80})
    edges = "[...document.querySelectorAll('th')].map(cell => [cell.textContent, cell.getBoundingClientRect().right])"
    for width, media in ((1920, "screen"), (718, "print"), (390, "screen")):
        page = show(file, width)
        page.emulate_media(media=media)
        seen = {name for name, right in page.evaluate(edges) if right <= width}
        assert "Avg" in seen
        if width > 390:  # A phone has to scroll to the tasks.
            assert sum("→" in name for name in seen) == 12
    assert "A is amazon" in page.inner_text("body")
    assert "± is the standard deviation" in page.inner_text("body")


def test_two_tasks_give_no_absurd_interval():
    page = page_of({"a": lambda n: 10, "b": lambda n: 10 + 80 * n}, tasks=2).read_text()
    assert "too few tasks or seeds to tell" in page


def test_the_terminals_warnings_are_on_the_page(stores):
    Path("plan.toml").write_text(f"domains = ['{stores[0]}', 'copy.zarr']\n[variants.default]\nmethod = 'auto'\n")
    shutil.copytree(stores[0], "copy.zarr")
    assert "also in the source" in unida("sweep", "plan.toml", "--out", "sweep").stderr
    Path("sweep/report.html").unlink()
    unida("report", "sweep")
    assert "also in the source" in Path("sweep/report.html").read_text()


def test_the_page_and_the_tables_have_no_whole_paths(folders, backbone):
    models = [str(shutil.copytree(backbone, Path.cwd() / "my models" / name / "net")) for name in "ab"]
    write_backbone(Path("other"), seed=1).joinpath("model.safetensors").replace(f"{models[1]}/model.safetensors")
    shutil.copytree(folders[0] / "red", folders[1] / "red", dirs_exist_ok=True)
    Path("plan.toml").write_text(f"tasks = [{list(map(str, folders))}]\n[variants.auto]\n[grid]\nbackbone = {models}\n")
    unida("sweep", "plan.toml", "--out", "sweep")
    for name in ("report.html", "tables.md", "tables.tex"):
        text = Path("sweep", name).read_text()
        assert "a/net" in text
        assert "b/net" in text
        assert "my models" not in text
        assert Path.cwd().parent.name not in text
    assert "also in the source" in Path("sweep/report.html").read_text()
