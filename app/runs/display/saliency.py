"""A picture of Grad-CAM maps, as in Figure 1 of the MLNet paper."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from ...extract.errors import InputError
from ...extract.files.decoding import UnreadableImage, decode
from ...extract.networks.gradcam import grad_cam
from ...extract.networks.preprocessing import Normalise
from ...extract.stores.extractor import Extractor
from ...heads.core.metrics import UNKNOWN
from ...heads.fitted.model import Model
from ...report.pages import figure_style, rendered, short
from ...storage.files import write_whole

MAX_IMAGES = 32


def draw_saliency(
    model: Model, classes: Sequence[str], extractor: Extractor, images: Sequence[Path], out: Path
) -> Path:
    if not 1 <= len(images) <= MAX_IMAGES:
        raise InputError(f"One picture shows 1 to {MAX_IMAGES} images, not {len(images)}. Give fewer at a time.")
    if out.suffix.lower() != ".png" or out.exists():
        raise InputError(f"{out} must be a new file whose name ends in .png. Choose another `out=`.")
    preprocessing, device = extractor.provenance.preprocessing, extractor.device
    network, normalise = extractor.backbone.build().to(device), Normalise(preprocessing).to(device)
    columns = []
    for path in images:
        try:
            pixels = np.array(preprocessing.view(decode(path, preprocessing.resize), 0, b""))
        except UnreadableImage as problem:
            raise InputError(f"{path} cannot be read: {problem}. Give image files.") from None
        image = normalise(torch.from_numpy(pixels)[None].to(device))
        heats = grad_cam(network, image, model.head.decisions)
        with torch.no_grad():
            predictions = model.decide(model.head.score(network(image)))
        closest = short(classes[int(predictions.scores.closest)], 16)
        title = f"unknown\n(closest: {closest})" if int(predictions.prediction) == UNKNOWN else closest
        columns.append((pixels, title, heats))
    with figure_style():
        rows = 1 + len(columns[0][2])
        figure = Figure((1.9 * len(columns) + 0.3, 1.9 * rows + 0.4))
        for axes, (pixels, title, heats) in zip(
            figure.subplots(rows, len(columns), squeeze=False).T, columns, strict=True
        ):
            axes[0].set_title(title)
            for cell in axes:
                cell.imshow(pixels)
                cell.set(xticks=[], yticks=[], frame_on=False)
            for cell, (name, heat) in zip(axes[1:], heats.items(), strict=True):
                cell.imshow(heat.cpu().numpy(), cmap="turbo", alpha=0.5, vmin=0, vmax=1)
                cell.set_ylabel(name if cell.get_subplotspec().is_first_col() else "")
        out.parent.mkdir(parents=True, exist_ok=True)
        write_whole(out, rendered(figure, "png"))
    return out
