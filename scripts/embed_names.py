"""Embed the general vocabulary with SigLIP, and write it into the package, so that no first run has to."""

import argparse
from pathlib import Path

import torch

from unida.backbones.options import ImageOptions
from unida.backbones.text_cache import TextCache
from unida.extract.backbones.backbones import TEXT_BACKBONE
from unida.extract.files.decoding import key_of
from unida.extract.files.vocabulary import in_words
from unida.system.files import write_tensors
from unida.tasks.wording import ANYTHING, NAME


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="app/backbones, from which the earlier file has been deleted")
    folder = parser.parse_args().folder
    extractor = ImageOptions(backbone=TEXT_BACKBONE).extractor()
    text = TextCache(extractor.provenance, extractor.device)
    of_the_names = [NAME.format(in_words(name)) for name in text.general_names()]
    prompts = sorted({*ANYTHING, *of_the_names})
    keys = torch.tensor([key_of(prompt) for prompt in prompts])
    embeddings = text.embed(prompts).half()
    write_tensors(folder / f"{text.folder.name}.safetensors", {"keys": keys, "embeddings": embeddings})


if __name__ == "__main__":
    main()
