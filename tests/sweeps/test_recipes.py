"""Each baseline's recipe against the settings in its authors' configuration files and training scripts."""

import pytest

from unida.methods.experiment import Experiment
from unida.tasks.splits import find_split

BENCHMARKS = ("office31", "officehome", "visda", "domainnet")
# One value for all four benchmarks, or one for each. None is a value that the authors' scripts do not give.
AUTHORS = {
    "uniot": {
        "clusters": (50, 150, 500, 1000),
        "queue": (2000, 4000, 5000, 5000),
        "prior_momentum": (0.7, 1.0, 0.7, 1.0),
        **{"gamma": 0.7, "temperature": 0.1, "target_weight": 0.1, "steps": 10_000, "batch_size": 36},
        **{"learning_rate": 0.01, "backbone_learning_rate": 0.001, "weight_decay": 5e-4},
    },
    "glc": {
        "learning_rate": (0.01, 0.01, 0.001, None),
        "rate_on_the_target": (0.001, 0.001, 0.0001, 0.0001),
        "global_weight": (0.3, 1.5, 0.3, 1.5),
        **{"backbone_share": 0.1, "balanced": False, "batch_size": 64, "rho": 0.75, "neighbours": 4},
    },
    "lead": {
        "learning_rate": (0.01, 0.01, 0.001, 0.01),
        "rate_on_the_target": (0.001, 0.001, 0.0001, 0.0001),
        "global_weight": (0.3, 2.0, 1.0, 2.0),
        "embedding_width": (256, 256, 256, 1024),
        **{"backbone_share": 0.1, "batch_size": 64, "neighbours": 4, "most_entropy": 0.55, "weight_decay": 1e-3},
    },
    "dance": {"temperature": 0.05, "target_weight": 0.05, "margin": 0.5, "steps": 10_000, "batch_size": 36},
    "mlnet": {"steps": (10_000, 10_000, 25_000, None), "cc_weight": (0.16, 0.16, 0.32, None), "cmm_weight": 0.1},
}


@pytest.mark.parametrize("method", AUTHORS)
@pytest.mark.parametrize("data_set", BENCHMARKS)
def test_the_recipe_has_the_authors_settings(method, data_set):
    ours = dict(vars(Experiment.build(method, {}, "paper", True).for_split(find_split(f"{data_set}-opda")).settings))
    ours["rate_on_the_target"] = ours["learning_rate"] * ours.get("target_rate", 1)
    ours["backbone_share"] = ours["backbone_learning_rate"] / ours["learning_rate"]
    for name, values in AUTHORS[method].items():
        wanted = values[BENCHMARKS.index(data_set)] if isinstance(values, tuple) else values
        if wanted is not None:
            assert ours[name] == pytest.approx(wanted), name
