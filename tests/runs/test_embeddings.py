"""A run's embeddings, and how it prints."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import silhouette_score

from unida import adapt, load


@pytest.mark.parametrize("settings", [None, {"steps": 2, "batch_size": 4}], ids=["cached", "end to end"])
def test_the_embeddings_are_in_the_order_of_the_predictions(on_images, settings):
    run = on_images("run", settings=settings, end_to_end=bool(settings))
    colours = [row["path"].partition("/")[0] for row in run.predictions]
    assert silhouette_score(run.embeddings, colours) > 0.5
    np.testing.assert_allclose(np.linalg.norm(run.embeddings, axis=1), 1, atol=1e-2)


def test_a_run_that_did_not_store_its_embeddings_works_them_out(on_images):
    stored = on_images("run").embeddings
    record = json.loads(Path("run/run.json").read_text())
    del record["files"]["embeddings.safetensors"]
    Path("run/run.json").write_text(json.dumps(record))
    Path("run/embeddings.safetensors").unlink()
    np.testing.assert_allclose(load("run").embeddings, stored, atol=1e-2)


def test_a_run_prints_what_it_found(stores):
    run = adapt(*stores, "run", report=False)
    assert repr(run) == "<Run run: auto, 175 images, 75 unknown, H-score 100.0>"
    assert str(run) == run.summary()
