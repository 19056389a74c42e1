"""Time and peak memory of every stage on this machine's CPU, each beside a baseline from the same run. Linux only."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

USUAL = ["extraction", "step", "top", "retrieval", "search", "exact", "heads", "growth", "waiting", "sweep"]
SIZES = {"visda": (152_000, 55_000, 12), "domainnet": (175_000, 175_000, 345)}


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    stages = [*USUAL, "backbones", "settings", "joining", "onnx", "service", "label", "listing", "streaming"]
    stages += [*SIZES, "size"]
    options.add_argument("stages", nargs="*", metavar="STAGE", help=f"of {', '.join(stages)}; default: up to sweep")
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
    options.add_argument("--files", type=int, default=500_000, help="for listing")
    options.add_argument("--requests", type=int, default=5000, help="for the service")
    options.add_argument(
        "--targets", type=int, nargs="+", default=[500_000, 2_000_000], help="for streaming; 8 kB each"
    )
    options.add_argument(
        "--released",
        type=Path,
        help="for streaming, joining and listing: a folder with an earlier release's unida package",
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
    if wrong := set(arguments.stages) - set(stages):
        options.error(f"there is no stage {min(wrong)}")

    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # scripts/gpu_checks.py measures the GPU.
    from benchmarks import (
        backbones,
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

    with tempfile.TemporaryDirectory() as temporary:
        scratch = (arguments.scratch or Path(temporary)).resolve()
        table = measuring.Table()
        scratch.mkdir(parents=True, exist_ok=True)
        for stage in arguments.stages or USUAL:
            match stage:
                case "extraction":
                    images = arguments.images or synthetic.images(scratch / "images", 1000)
                    extraction.extraction_rows(table, images, scratch)
                    backbones.backbone_rows(scratch)
                case "backbones":
                    backbones.backbone_rows(scratch)
                case "settings":
                    backbones.setting_rows(scratch)
                case "onnx":
                    exported.exported_rows(arguments)
                case "service":
                    serving.service_rows(scratch, arguments.requests)
                case "label":
                    labelling.labelling_rows(table, scratch, *arguments.label, arguments.dimension)
                case "listing":
                    listing.listing_rows(table, scratch, arguments.files, arguments.released)
                case "streaming":
                    scale.streaming_rows(table, scratch, arguments.targets, arguments.released)
                case "joining":
                    joining.joining_rows(table, scratch, arguments.pairs[0], arguments.released, arguments.precision)
                case "exact":
                    retrieval.exact_rows(table, SIZES["visda"][1])
                case "waiting":
                    for rows in (waiting.startup_rows, waiting.shard_rows, waiting.serving_rows):
                        rows(table, scratch)
                case "step":
                    extraction.step_rows(table)
                case "top":
                    top.top_rows(table, scratch)
                case "retrieval":
                    retrieval.retrieval_rows(table, arguments.rows)
                case "search":
                    retrieval.search_rows(table, [2500, 5000, 10_000, 20_000, 50_000])
                case "heads":
                    heads.head_rows(table, scratch, arguments.rows)
                case "growth":
                    scale.growth_rows(table, scratch)
                case "sweep":
                    sweeps.sweep_rows(table, scratch, arguments.office)
                case _:
                    size = SIZES.get(stage, arguments.size)
                    scale.size_rows(table, scratch, size, arguments.methods, arguments.dimension)


if __name__ == "__main__":
    main()
