from pathlib import Path

import pytest
import torch
from samples import contents, refusal, unida, write_text_model

from unida import InputError, adapt, load, sweep
from unida.backbones import text_cache
from unida.backbones.options import ImageOptions
from unida.extract.backbones import text
from unida.extract.backbones.backbones import REVISIONS, TEXT_BACKBONE
from unida.extract.backbones.weights import hub_file
from unida.extract.files import vocabulary
from unida.extract.files.decoding import key_of
from unida.system.files import read_tensors, write_tensors
from unida.tasks.wording import NAME

transformers = pytest.importorskip("transformers")


@pytest.fixture
def reader():
    Path("names.txt").write_text("=lemon\n=lemon tart/<b>\n")
    return write_text_model(Path("tiny-clip"), "clip")


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_text_and_images_meet_as_in_the_model_itself(kind):
    folder = write_text_model(Path("model"), kind)
    extractor, model = ImageOptions(backbone=folder).extractor(), transformers.AutoModel.from_pretrained(folder)
    cache, images = text_cache.TextCache(extractor.provenance, torch.device("cpu")), torch.randn(3, 3, 32, 32)
    features, projection = extractor.backbone.build()(images), cache.image_projection()
    ours = torch.cosine_similarity(
        (features @ projection if kind == "clip" else features)[:, None], cache.embed(["ab", "cab"]), dim=2
    )
    end = model.config.text_config.eos_token_id
    theirs = model(torch.tensor([[1, 2] + [end] * 38, [3, 1, 2] + [end] * 37]), images)
    torch.testing.assert_close(ours, theirs.image_embeds @ theirs.text_embeds.T, atol=2e-3, rtol=0)


def test_names_reach_every_output_and_text_is_embedded_once(folders, reader, monkeypatch):
    options = ["--backbone", reader, "--vocabulary", "names.txt", "--reject", 0.25, "--set", "groups=1"]
    assert "'=lemon" in unida("adapt", *folders, "--out", "run", *options).stdout
    run = load("run")
    (name,) = {row["group_name"] for row in run.predictions if row["group"]}
    assert name == run.groups[0]["words"][0]
    assert ",'=lemon" in Path("run/predictions.csv").read_text()
    assert [row["group_name"] for row in run.predict(folders[1])] == [row["group_name"] for row in run.predictions]
    assert any(folder.startswith("unknown-1 (=lemon") for folder in run.export("sorted"))
    run.review("check.csv", random=32)
    assert all(
        "=lemon" in page and "/<b>" not in page
        for page in map(Path.read_text, map(Path, ["run/report.html", "check.html"]))
    )
    monkeypatch.setattr(text.TextTower, "embed", None)
    unida("adapt", *folders, "--out", "again", "--no-report", *options)


def test_shipped_names_need_no_embedding(reader, monkeypatch):
    made = ImageOptions(backbone=reader).extractor().provenance
    monkeypatch.setattr(text_cache, "SHIPPED", Path.cwd())
    shipped = {"keys": torch.tensor([key_of("a mug")]), "embeddings": torch.tensor([[3.0, -4.0]]).half()}
    write_tensors(Path(f"{made.weights[:16]}.safetensors"), shipped)
    monkeypatch.setattr(text.TextTower, "embed", None)
    assert text_cache.TextCache(made, torch.device("cpu")).embed(["a mug"]).tolist() == [pytest.approx([0.6, -0.8])]


def test_the_package_ships_all_of_siglips_general_names():
    from tokenizers import Tokenizer

    try:
        tokeniser = Tokenizer.from_file(str(hub_file(TEXT_BACKBONE, REVISIONS[TEXT_BACKBONE], "tokenizer.json")))
    except InputError:
        pytest.skip("needs SigLIP's tokeniser")
    tokeniser.no_padding()
    names = vocabulary.general_names(lambda word: tokeniser.encode(word, add_special_tokens=False).ids)
    (file,) = text_cache.SHIPPED.glob("*.safetensors")
    keys = set(read_tensors(file)["keys"].tolist())
    assert {key_of(NAME.format(vocabulary.in_words(name))) for name in names} <= keys


def test_any_run_can_be_named_afterwards(folders, backbone, reader):
    before = adapt(*folders, "run", backbone=backbone, reject=0.25, settings={"groups": 1}).predictions
    assert (
        "group 1, 8 images: '=lemon" in unida("name", "run", "--backbone", reader, "--vocabulary", "names.txt").stdout
    )
    run = load("run")
    assert [row | {"group_name": None} for row in run.predictions] == before
    assert "damaged" not in run.summary()
    assert sum(bool(row["group_name"]) for row in run.predictions) == 8
    assert "=lemon" in Path("run/report.html").read_text()
    Path("run/predictions.csv").write_text(Path("run/predictions.csv").read_text().replace(",red,", ",blue,"))
    kept = contents(Path("run"))
    assert "has changed" in refusal("name", "run", "--backbone", reader)
    assert contents(Path("run")) == kept


def test_a_bare_list_of_attributes(folders, backbone, reader):
    Path("traits.txt").write_text("striped\nshiny\nround\n")
    given = {"attributes": "traits.txt", "method": "recovery", "settings": {"steps": 9}, "report": False}
    run = adapt(*folders, "run", backbone=reader, vocabulary="names.txt", **given)
    assert Path("run/attributes.csv").read_text().startswith("path,striped,shiny,round\n")
    assert "recovery_h" not in run.metrics
    with pytest.raises(InputError, match="bare list of attributes needs"):
        adapt(*folders, "other", backbone=backbone, **given)


def test_what_needs_text_is_refused_before_extraction(folders, backbone, reader):
    for option in (["--vocabulary", "names.txt"], ["--method", "zero-shot"]):
        assert "siglip" in refusal("adapt", *folders, "--out", "run", "--backbone", backbone, *option)
    assert not Path("cache").exists()


def test_stores_work_without_their_backbone(folders, reader, monkeypatch):
    for name, folder in zip("ab", folders, strict=True):
        unida("extract", folder, "--out", name, "--backbone", reader)
    (reader / "model.safetensors").unlink()
    assert "goes without text" in unida("adapt", "a", "b", "--out", "run", "--no-report").stderr


def test_a_grid_of_backbones_skips_methods_that_cannot_use_one(folders, backbone, reader, monkeypatch):
    monkeypatch.setattr(text_cache, "general_names", lambda pieces: {"lemon": 9, "lime": 9})
    Path("plan.toml").write_text(
        f'tasks = [["source", "target"]]\n[variants.a]\n[variants.z]\nmethod = "zero-shot"\n'
        f'[grid]\nbackbone = ["{backbone}", "tiny-clip"]'
    )
    done = sweep("plan.toml", "out")
    assert [(row["variant"], row["backbone"]) for row in done.results] == [
        ("a", str(backbone)),
        ("a", "tiny-clip"),
        ("z", "tiny-clip"),
    ]
    assert "by backbone" in done.summary()


@pytest.mark.parametrize(
    "typed",
    ["sea lion\nzebra", "\ufeffName\r\n sea lion \r\n\r\nzebra\r\nZebra", "My list\nname\n1. sea lion;;\n- zebra;;\n"],
)
def test_a_vocabulary_as_people_type_it(typed):
    Path("names.csv").write_text(typed)
    assert vocabulary.read_names(Path("names.csv")) == ["sea lion", "zebra"]


def test_the_general_vocabulary_is_bounded_and_has_no_kinds_of_people():
    names = vocabulary.general_names(lambda word: list(word.encode())[::4])
    assert len(set(names)) == vocabulary.DEFAULT_NAMES
    assert {"zebra", "person"} <= set(names)
    assert "groom" not in names


@pytest.mark.parametrize("folder", ["grizzly+bear", "n02132136_Grizzly_bear", "GrizzlyBear", "012.Grizzly_Bear"])
def test_a_folders_name_in_words(folder):
    assert vocabulary.in_words(folder) == "grizzly bear"


@pytest.mark.parametrize("method", ["auto", "zero-shot", "distill"])
def test_the_targets_folders_change_no_prediction(folders, reader, method):
    def predictions(out):
        run = adapt(*folders, out, method=method, backbone=reader, vocabulary="names.txt", report=False)
        return sorted((row["unknown_score"], row["prediction"], row["group_name"] or "") for row in run.predictions)

    before = predictions("first")
    (folders[1] / "red").rename(folders[1] / "black")
    assert predictions("second") == before
