"""End-to-end MLNet at a size that suits a CPU, on Office-31 amazon → webcam OPDA, beside two ablations of it."""

import time
from pathlib import Path

from evaluation.data_sets import mean_of, parser, print_row

import unida

SETTINGS = {"width": 0, "adapter_width": 0, "steps": 400, "epoch_steps": 25, "frozen_stages": 3}  # The paper's heads.
VARIANTS = {"end to end": {}, "backbone frozen": {"frozen_stages": 5}, "without NIL": {"nil_weight": 0}}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--out", type=Path, default=Path("runs/fine-tuning"), help="finished runs here are kept")
    options.add_argument("--image-size", type=int, default=96)
    options.add_argument("--seeds", type=int, nargs="+", default=[0])
    options.set_defaults(backbone="timm/resnet18.a1_in1k", preprocessing="backbone")
    arguments = options.parse_args()
    domains = [arguments.data / f"office31/{name}/images" for name in ("amazon", "webcam")]
    shared = {name: getattr(arguments, name) for name in ("backbone", "preprocessing", "precision", "image_size")}
    shared |= {"split": "office31-opda", "end_to_end": True, "report": False}
    print_row("", *(f"H, seed {seed}" for seed in arguments.seeds), "known", "unknown", "H", "s a run")
    for name, changes in VARIANTS.items():
        started, runs = time.perf_counter(), []
        for seed in arguments.seeds:
            out = arguments.out / f"{name.replace(' ', '-')}-{seed}"
            runs.append(unida.adapt(*domains, out, settings=SETTINGS | changes, seed=seed, **shared).metrics)
        means = [mean_of(runs, metric) for metric in ("known_accuracy", "unknown_accuracy", "h_score")]
        print_row(name, *(run["h_score"] for run in runs), *means, (time.perf_counter() - started) / len(runs))


if __name__ == "__main__":
    main()
