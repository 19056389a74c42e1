"""Changes to an exported graph that alter no result. Most go round faults in OpenCV's reader, as of version 5.1."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import onnxscript.optimizer
from onnx import numpy_helper

_LARGE = 1 << 16  # Bytes.


def portable(program: Any) -> tuple[onnx.ModelProto, list[Any]]:
    """From what torch's exporter returns. The large weights are kept apart, since each use of a graph copies it."""
    # OpenCV cannot multiply by a matrix that the graph works out of constants.
    onnxscript.optimizer.fold_constants(program.model, should_fold=lambda node: True)
    onnxscript.optimizer.remove_unused_nodes(program.model)
    initializers = program.model.graph.initializers
    large = [name for name, value in initializers.items() if value.const_value.nbytes > _LARGE]
    weights = [initializers.pop(name) for name in large]
    model = program.model_proto
    for rewrite in (_forget_sources, _shield_logarithms, _halve_gelus_last):
        rewrite(model.graph)
    return model, weights


def write_model(file: Path, model: onnx.ModelProto, weights: Sequence[Any]) -> None:
    """Protocol buffers that follow each other are read as one, so only one weight at a time is ever copied."""
    with file.open("wb") as opened:
        opened.write(model.SerializeToString())
        for weight in weights:
            tensor = numpy_helper.from_array(weight.const_value.numpy(), weight.name)
            opened.write(onnx.ModelProto(graph=onnx.GraphProto(initializer=[tensor])).SerializeToString())


def _forget_sources(graph: onnx.GraphProto) -> None:
    """The exporter notes, on every node, the files of this machine that it came from."""
    for part in (*graph.node, *graph.value_info, *graph.initializer, *graph.input, *graph.output, graph):
        del part.metadata_props[:]
    for inner in (attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        _forget_sources(inner)


def _shield_logarithms(graph: onnx.GraphProto) -> None:
    """OpenCV takes log(exp(x) + y) for a softplus, whatever y is. A step in between hides that pattern."""
    for place, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Log":
            graph.node.insert(place, onnx.helper.make_node("Abs", node.input, [name := f"{node.output[0]}_of"]))
            node.input[0] = name


def _halve_gelus_last(graph: onnx.GraphProto) -> None:
    """OpenCV crashes on x * (0.5 * (erf + 1)), and reads (x * (erf + 1)) * 0.5."""
    for erf, shifted, halved, gated in zip(*(graph.node[start:] for start in range(4)), strict=False):
        kinds = [node.op_type for node in (erf, shifted, halved, gated)]
        if kinds == ["Erf", "Add", "Mul", "Mul"] and (halved.input[1], gated.input[1]) == (
            *shifted.output,
            *halved.output,
        ):
            half = halved.input[0]
            x = gated.input[0]
            halved.input[0] = x
            gated.input[:] = [halved.output[0], half]
