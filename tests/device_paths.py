"""Every way in which a command uses its device, on tiny networks and drawn pictures.

scripts/gpu_checks.py takes each on a GPU and on the CPU, and compares the answers. The tests take each on a stand-in.
"""

import pickle
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from samples import clusters, fill, write_backbone, write_images, write_text_model

import unida
from unida.backbones.options import ImageOptions
from unida.fitting.parent import Parent
from unida.labelling.controller import Action, Controller, Request, View
from unida.labelling.saving import OutputFolder
from unida.labelling.state import LabellingState
from unida.runs.stored import open_run

PATHS = {}
NEED_TRANSFORMERS = ("siglip_joined_and_refined", "text")
SHORT = {"steps": 4, "epoch_steps": 2, "batch_size": 4}


def path(function):
    """Register a function that takes a `Scene`, and gives some answers that no device should change."""
    PATHS[function.__name__] = function
    return function


@dataclass
class Scene:
    """A folder to work in, and the images and backbones that are made there when a path first needs them."""

    folder: Path
    device: str

    @cached_property
    def domains(self):
        source = write_images(self.folder / "source", ["red", "green", "blue", "black"], 6)
        return source, write_images(self.folder / "target", ["red", "green", "blue", "yellow"], 6, seed=1)

    @cached_property
    def resnet(self):
        return write_backbone(self.folder / "resnet")

    @cached_property
    def siglip(self):
        return write_text_model(self.folder / "siglip", "siglip")

    def adapt(self, **options):
        options = {"backbone": self.resnet, "report": False, "device": self.device} | options
        return unida.adapt(*self.domains, self.folder / "run", **options)


def truth(path):
    return path.partition("/")[0]


def closest(rows):
    """Give the rows' closest classes. The yellow images are of no source class, so theirs are too close to call."""
    return [row["closest"] for row in rows if "yellow" not in row["path"]]


@path
def extraction_and_report(scene):
    return closest(scene.adapt(report=True).predictions)


@path
def int8(scene):
    return closest(scene.adapt(fast=True).predictions)


@path
def siglip_joined_and_refined(scene):
    options = {"backbone": f"{scene.resnet}+{scene.siglip}", "image_size": 48, "refine": True}
    stores = [
        unida.extract_features(domain, f"{domain}.zarr", device=scene.device, **options) for domain in scene.domains
    ]
    given = {"settings": {"text": False}, "device": scene.device, "report": False}
    run = unida.adapt(*(store.path for store in stores), scene.folder / "run", **given)
    return closest(run.predictions)


@path
def text(scene):
    words = scene.folder / "words.txt"
    words.write_text("lemon\nsky\ngrass\n")
    run = scene.adapt(backbone=f"{scene.resnet}+{scene.siglip}", vocabulary=words, precision="fp32")
    names = run.name(vocabulary=words, backbone=scene.siglip, device=scene.device)
    return [*closest(run.predictions), *(own[0] for own in names.values() if own)]


@path
def end_to_end(scene):
    return closest(scene.adapt(end_to_end=True, settings=SHORT, oracle_every=2, precision="fp32").predictions)


@path
def cache_of_frozen_stages(scene):
    settings = SHORT | {"frozen_stages": -1}
    return closest(scene.adapt(end_to_end=True, settings=settings, precision="fp32").predictions)


@path
def new_images(scene):
    """Take new images as `predict`, the predictor, the service and `explain` do."""
    run = scene.adapt()
    files = sorted(scene.domains[1].glob("*/000.png"))
    run.explain(files[:1], scene.folder / "why.png", device=scene.device)
    predicted = run.predict(scene.domains[1], device=scene.device)
    predictor = run.predictor(device=scene.device)
    return closest([*predicted, *predictor(files)])


@path
def learner_and_update(scene):
    run = scene.adapt()
    files = [scene.folder / "questions.csv", scene.folder / "audit.csv"]
    run.review(files[0], count=4)
    run.review(files[1], random=8, seed=0)
    for file in files:
        fill(file, lambda path: f"new:{truth(path)}")
    options = {"device": scene.device, "report": False}
    taught = run.update(out=scene.folder / "taught", checked=files, rename={"red": "crimson"}, **options)
    later = write_images(scene.folder / "later", ["green", "yellow"], 4, seed=2)
    updated = taught.update(later, scene.folder / "next", **options)
    return closest([*taught.predictions, *updated.predictions])


@path
def labelling(scene):
    run = open_run(scene.adapt().path)
    folder = OutputFolder(scene.folder / "labelled")
    with folder.claimed(run) as journal:
        parent = Parent(run, ImageOptions(device=scene.device), None, new_images=False)
        controller = Controller(LabellingState(parent, journal, folder.answers()), folder)
        for name in ("questions", "questions", "audit", "questions", "grids"):
            start = Action(kind="audit") if name == "audit" else None
            view = controller.reply(Request(tab="one", step=start, view=View(name=name)))["view"]
            image = view["images"][0]
            handed_back = {key: view[key] for key in ("covers", "in_audit") if key in view}
            answer = Action(kind="answer", images=[image["id"]], name=truth(image["path"]), is_new=True, **handed_back)
            controller.reply(Request(tab="one", step=answer))
            controller.counts()
        controller.close()
    return closest(unida.load(folder.out).predictions)


class TwoViews(unida.MLNetHead):
    second_view = True

    def extra_losses(self, batch):
        return {"views": (batch.target - batch.second_target).square().mean()}


@path
def sweep(scene):
    mlnet = SHORT | {"method": "mlnet"}
    tuned = mlnet | {"end_to_end": True}
    adamw = tuned | {"method": TwoViews, "optimiser": "adamw"}
    plan = {
        "tasks": [list(map(str, scene.domains))],
        "backbone": str(scene.resnet),
        "precision": "fp32",
        "variants": {"auto": {}, "cached": mlnet, "tuned": tuned, "adamw": adamw},
        "selection": "source_accuracy",
    }
    swept = unida.sweep(plan, scene.folder / "sweep", keep="runs", device=scene.device, report=False)
    assert not swept.failures, swept.failures
    # Training differs a little between devices, so only quarters are compared.
    return [round(row["closed_set_accuracy"] / 25) for row in swept.results]


@path
def pickled_estimator(scene):
    source, labels = clusters([0, 1, 2], 12, 1)
    target, _ = clusters([0, 1, 9], 12, 2)
    fitted = unida.Auto(device=scene.device).fit(source, labels, target)
    copy = pickle.loads(pickle.dumps(fitted))
    assert copy._model.head.device.type == "cpu"
    return [*fitted.predict(target), *copy.predict(target)]
