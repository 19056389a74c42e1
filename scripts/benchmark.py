"""Time and peak memory of every stage on this machine's CPU, each beside a baseline from the same run. Linux only."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

# The images of the source and of the target, and the classes, of the two large benchmarks.
SIZES = {"visda": (152_000, 55_000, 12), "domainnet": (175_000, 175_000, 345)}
USUAL_STAGES = ["extraction", "step", "top", "retrieval", "search", "exact", "heads", "growth", "waiting", "sweep"]
OTHER_STAGES = ["commands", "backbones", "settings", "joining", "onnx", "service", "label", "listing", "streaming"]
STAGES = [*USUAL_STAGES, *OTHER_STAGES, *SIZES, "size"]


def parse_arguments() -> argparse.Namespace:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("stages", nargs="*", metavar="STAGE", help=f"of {', '.join(STAGES)}; default: up to sweep")
    options.add_argument(
        "--rows", type=int, default=20_000, help="for retrieval and heads; dense baselines need 16 N² bytes"
    )
    options.add_argument("--size", type=int, nargs=3, default=[5000, 5000, 12], metavar=("SOURCE", "TARGET", "CLASSES"))
    options.add_argument("--dimension", type=int, default=2048, help="of the stores for a size")
    options.add_argument("--methods", nargs="+", default=["auto", "mlnet"], help="to run at a size")
    options.add_argument("--images", type=Path, help="a folder to extract; default: 1000 generated JPEG files")
    options.add_argument("--pairs", nargs="+", type=Path, help="for onnx and joining: folders that hold two domains")
    options.add_argument("--precision", help="for joining and onnx, as for unida adapt")
    options.add_argument("--label", type=int, nargs=2, default=[100_000, 500], metavar=("IMAGES", "ANSWERS"))
    options.add_argument(
        "--small", type=int, nargs=2, default=[10_000, 60], metavar=("ROWS", "IMAGES"), help="for commands"
    )
    options.add_argument("--files", type=int, default=500_000, help="for listing")
    options.add_argument("--requests", type=int, default=5000, help="for the service")
    options.add_argument(
        "--targets", type=int, nargs="+", default=[500_000, 2_000_000], help="for streaming; 8 kB each"
    )
    options.add_argument("--office", type=Path, help="Office-31's folder, to time the whole of Table 3")
    options.add_argument("--scratch", type=Path, help="keep the generated data here")

    onnx = options.add_argument_group("for onnx")
    onnx.add_argument("--python", default=sys.executable, help="the interpreter that runs the file")
    onnx.add_argument("--backbone", help="as for unida adapt")
    onnx.add_argument("--refine", action="store_true", help="as for unida adapt")
    onnx.add_argument("--answers", type=int, default=0, help="checked labels to give first")
    onnx.add_argument("--every", type=int, default=1, help="compare only every so many images")

    arguments = options.parse_args()
    if {"onnx", "joining"} & set(arguments.stages) and not arguments.pairs:
        options.error("the stages onnx and joining need --pairs")
    if unknown := set(arguments.stages) - set(STAGES):
        options.error(f"there is no stage {min(unknown)}")
    return arguments


def prepare_stages(arguments: argparse.Namespace, scratch: Path) -> dict[str, Callable[[], None]]:
    """Print the head of the table, and give the function that measures each stage."""
    # These import torch, which must wait until the GPU is hidden.
    from benchmarks import (
        backbones,
        commands,
        exported,
        extraction,
        heads,
        joining,
        labelling,
        listing,
        measuring,
        retrieval,
        scale,
        serving,
        sweeps,
        synthetic,
        top,
        waiting,
    )

    table = measuring.Table()
    _, visda_target, _ = SIZES["visda"]

    def extraction_stage() -> None:
        images = arguments.images or synthetic.images(scratch / "images", 1000)
        extraction.extraction_rows(table, images, scratch)
        backbones.backbone_rows(scratch)

    def at_size(size: tuple[int, int, int]) -> None:
        scale.size_rows(table, scratch, size, arguments.methods, arguments.dimension)

    return {
        "extraction": extraction_stage,
        "step": lambda: extraction.step_rows(table),
        "top": lambda: top.top_rows(table, scratch),
        "retrieval": lambda: retrieval.retrieval_rows(table, arguments.rows),
        "search": lambda: retrieval.search_rows(table, [2500, 5000, 10_000, 20_000, 50_000]),
        "exact": lambda: retrieval.exact_rows(table, visda_target),
        "heads": lambda: heads.head_rows(table, scratch, arguments.rows),
        "growth": lambda: scale.growth_rows(table, scratch),
        "waiting": lambda: waiting.waiting_rows(table, scratch),
        "sweep": lambda: sweeps.sweep_rows(table, scratch, arguments.office),
        "commands": lambda: commands.commands_rows(scratch, *arguments.small),
        "backbones": lambda: backbones.backbone_rows(scratch),
        "settings": lambda: backbones.setting_rows(scratch),
        "joining": lambda: joining.joining_rows(table, scratch, arguments.pairs[0], arguments.precision),
        "onnx": lambda: exported.exported_rows(arguments),
        "service": lambda: serving.service_rows(scratch, arguments.requests),
        "label": lambda: labelling.labelling_rows(table, scratch, *arguments.label, arguments.dimension),
        "listing": lambda: listing.listing_rows(table, scratch, arguments.files),
        "streaming": lambda: scale.streaming_rows(table, scratch, arguments.targets),
        "visda": lambda: at_size(SIZES["visda"]),
        "domainnet": lambda: at_size(SIZES["domainnet"]),
        "size": lambda: at_size(arguments.size),
    }


def main() -> None:
    arguments = parse_arguments()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # scripts/gpu_checks.py measures the GPU.
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (arguments.scratch or Path(temporary)).resolve()
        scratch.mkdir(parents=True, exist_ok=True)
        stages = prepare_stages(arguments, scratch)
        for name in arguments.stages or USUAL_STAGES:
            stages[name]()


if __name__ == "__main__":
    main()
