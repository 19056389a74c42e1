"""A message names the options and the next steps that its reader has."""

import ast
import re

import pytest
from samples import ROOT, refusal, write_images

from unida import InputError, adapt
from unida.commands import main
from unida.extract.backbones.preprocessing import Preprocessing
from unida.extract.stores.provenance import Provenance
from unida.fitting.advice import steps_for_a_run, worded
from unida.heads.core.findings import Advice, Step
from unida.system.notes import as_flags


def texts_in(*folders):
    """Every string in the folders' source, but for the docstrings."""
    for folder in folders:
        for file in (ROOT / folder).rglob("*.py"):
            nodes = list(ast.walk(ast.parse(file.read_text())))
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            for node in nodes:
                if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                    yield node.value


def test_one_fault_is_worded_for_python_and_for_the_command(stores):
    adapt(*stores, "run", report=False)
    with pytest.raises(InputError, match="another `out=`, or add `overwrite=True`"):
        adapt(*stores, "run", seed=1)
    assert "another --out, or add --overwrite." in refusal("adapt", *stores, "--out", "run", "--seed", 1)
    assert as_flags("`precision='bf16'`, `min_precision=0.9`") == "--precision bf16, --min-precision 0.9"


def test_the_lower_layers_name_no_flag():
    assert not [text for text in texts_in("heads", "extract", "retrieval") if re.search(r"(?<![\w-])--[a-z]", text)]


def test_every_option_that_a_message_names_is_a_flag():
    flags = {flag for command in main.commands.values() for option in command.params for flag in option.opts}
    named = {name for text in texts_in("app", "heads", "extract") for name in re.findall(r"`([a-z_]+)=", text)}
    assert len(named) > 20
    assert {as_flags(f"`{name}=`") for name in named} <= flags


def test_a_step_that_was_taken_is_not_advised_again():
    one, other = (Provenance(name, name, Preprocessing(), "fp32") for name in "ab")
    advice = Advice("Far.", Step.STRONGER_FEATURES, Step.REVIEW)
    (plain,) = worded([advice], steps_for_a_run(one, False))
    (joined,) = worded([advice], steps_for_a_run(Provenance.joining([one, other]), False))
    (imported,) = worded([advice], steps_for_a_run(None, True))
    assert plain == "Far. Next, adapt again with --backbone auto, or answer 40 questions with `unida label`."
    assert joined == "Far. Next, answer 40 questions with `unida label`."
    assert imported == "Far. Next, measure the accuracy with the audit of `unida label`."


def test_a_runs_warning_has_its_next_step(folders, backbone, tmp_path):
    few = write_images(tmp_path / "few", ["red", "green"], 3, seed=2)
    run = adapt(folders[0], few, "run", backbone=backbone, report=False)
    assert "add more images, or fix the share of unknowns with --reject" in run.summary()
