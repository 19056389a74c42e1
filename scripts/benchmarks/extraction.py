"""Extraction, and an end-to-end step, against plain fp32 PyTorch with the same weights and input size."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision import transforms

from unida.backbones.options import ImageOptions
from unida.domains.feature_store import FeatureStore
from unida.extract.extraction.updating import update_store
from unida.extract.inference.encoder import DTYPES
from unida.extract.inference.live import LiveBackbone
from unida.extract.inputs.label_choice import LabelChoice
from unida.extract.inputs.reading import list_images
from unida.system.devices import fastest_precision

from .measuring import Table, Work, count_multiply_adds, measure

_BATCH = 36  # Of each domain, as in the MLNet paper.


def plain_network(options: ImageOptions) -> nn.Module:
    network = torchvision.models.resnet50()
    network.load_state_dict(load_file(options.extractor().backbone.weights))
    network.fc = nn.Identity()
    return network.to(options.torch_device)


class _Files(torch.utils.data.Dataset):
    def __init__(self, folder: Path, options: ImageOptions) -> None:
        listing = list_images(folder, None, LabelChoice())
        steps = options.extractor().provenance.preprocessing
        self.files = [listing.file(row) for row in range(len(listing))]
        sides = (steps.resize, steps.resize) if steps.squash else steps.resize
        resize = transforms.Resize(sides, transforms.InterpolationMode(steps.interpolation))
        self.transform = transforms.Compose(
            [
                resize,
                transforms.CenterCrop(steps.size),
                transforms.ToTensor(),
                transforms.Normalize(steps.mean, steps.std),
            ]
        )

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, number: int) -> Tensor:
        return self.transform(Image.open(self.files[number]).convert("RGB"))


def plain_extraction(folder: Path, options: ImageOptions, out: Path) -> Work:
    """On a GPU the loader gets its usual workers. On a CPU they would only take cores from the network."""
    device = options.torch_device
    files = _Files(folder, options)

    def work() -> None:
        network = plain_network(options).eval()
        batches = torch.utils.data.DataLoader(files, 32, num_workers=4 if device.type == "cuda" else 0)
        with torch.no_grad():
            features = [network(batch.to(device)).cpu() for batch in batches]
        np.save(out, torch.cat(features).numpy())

    return work


def our_extraction(folder: Path, options: ImageOptions, out: Path) -> Work:
    """From listing the folder to a finished store, with the network's start-up. Imports and compiling are left out."""
    options.extractor().new_encoder()

    def work() -> None:
        with tempfile.TemporaryDirectory() as scratch:
            listing = list_images(folder, None, LabelChoice())
            store, _ = update_store(Path(scratch, "store.zarr"), listing, options.extractor(), 1)
            np.save(out, FeatureStore(store.path).features[:, 0])

    return work


def cosines(first: Path, second: Path) -> Tensor:
    """The cosine between the rows of two saved arrays of features."""
    return torch.cosine_similarity(torch.from_numpy(np.load(first)), torch.from_numpy(np.load(second)))


def plain_step(options: ImageOptions) -> Work:
    """A source and a target batch, forwards and backwards. Its images are ready, so it pays for no augmentation."""
    network = plain_network(options).train()
    images = torch.randn(2, _BATCH, 3, 224, 224, device=options.torch_device)
    return _step(network, lambda: [network(batch) for batch in images])


def our_step(options: ImageOptions) -> Work:
    start = options.extractor()
    device = options.torch_device
    steps = start.provenance.preprocessing
    network = LiveBackbone(start.backbone.build(), steps, start.provenance.precision, 0, False).to(device).train()
    side = steps.size_with_margin
    images = torch.randint(256, (2, _BATCH, side, side, 3), dtype=torch.uint8, device=device)
    draws = torch.randint(1 << 30, (_BATCH,), device=device)
    torch.backends.cudnn.benchmark = True
    return _step(network, lambda: [network(batch, draws) for batch in images])


def _step(network: nn.Module, forward: Callable[[], list[Tensor]]) -> Work:
    optimiser = torch.optim.SGD(network.parameters(), 1e-3, momentum=0.9, nesterov=True)

    def work() -> None:
        optimiser.zero_grad()
        torch.cat(forward()).square().mean().backward()
        optimiser.step()

    work()  # The first step also allocates memory and picks the kernels.
    return work


def _multiply_adds_an_image() -> float:
    """What one forward pass of ResNet-50 takes. Batch normalisation needs two images."""
    with torch.device("meta"):
        return count_multiply_adds(lambda: torchvision.models.resnet50()(torch.zeros(2, 3, 224, 224))) / 2


def extraction_rows(table: Table, folder: Path, scratch: Path) -> None:
    count = len(list_images(folder, None, LabelChoice()).paths)
    fastest = fastest_precision(torch.device("cpu"))
    plain = measure(plain_extraction, folder, ImageOptions(device="cpu"), scratch / "plain.npy")
    measured = {}
    for precision in dict.fromkeys([fastest, "fp32", "int8"]):
        options = ImageOptions(device="cpu", precision=precision)
        ours = measure(our_extraction, folder, options, scratch / "ours.npy")
        measured[precision] = ours

        title = f"extraction, {count} images, {precision}"
        if precision == "int8":  # The table has no peak for it.
            table.row(title, ours, (f"unida in {fastest}", measured[fastest]))
        else:
            table.row(title, ours, ("torchvision loop", plain), count * _multiply_adds_an_image(), DTYPES[precision])
        alike = cosines(scratch / "plain.npy", scratch / "ours.npy")
        rate = count / ours.seconds
        print(f"    {rate:.0f} images/s; cosine to the loop's: mean {alike.mean():.4f}, least {alike.min():.4f}")


def step_rows(table: Table) -> None:
    options = ImageOptions(device="cpu")
    precision = fastest_precision(torch.device("cpu"))
    baseline = "fp32 PyTorch", measure(plain_step, options)
    ours = measure(our_step, options)
    images = 2 * _BATCH
    multiply_adds = 3 * images * _multiply_adds_an_image()  # The backward pass takes twice the forward one's.
    table.row(f"end-to-end step, ResNet-50, {precision}", ours, baseline, multiply_adds, DTYPES[precision])
