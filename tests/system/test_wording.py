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
    for file in (file for folder in folders for file in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(tree := ast.parse(file.read_text())):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = ""  # A docstring.
        yield from (n.value for n in ast.walk(tree) if isinstance(n, ast.Constant) and isinstance(n.value, str))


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
    plain, joined, imported = (
        worded([advice], steps_for_a_run(made, checked))[0]
        for made, checked in ((one, False), (Provenance.joining([one, other]), False), (None, True))
    )
    assert plain == "Far. Next, adapt again with --backbone auto, or answer 40 questions with `unida label`."
    assert joined == "Far. Next, answer 40 questions with `unida label`."
    assert imported == "Far. Next, measure the accuracy with the audit of `unida label`."


def test_a_runs_warning_has_its_next_step(folders, backbone, tmp_path):
    few = write_images(tmp_path / "few", ["red", "green"], 3, seed=2)
    assert (
        "add more images, or fix the share of unknowns with --reject"
        in adapt(folders[0], few, "run", backbone=backbone, report=False).summary()
    )
