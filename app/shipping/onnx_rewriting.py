"""Changes to an exported graph that alter no result. Most go round faults in OpenCV's reader, as of version 5.1."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import onnxscript.optimizer
from onnx import numpy_helper

_LARGE_BYTES = 1 << 16  # Copying a weight that is smaller than this costs next to nothing.


class SplitModel(NamedTuple):
    """A model whose large weights are kept apart from it, since each use of a graph copies it."""

    model: onnx.ModelProto
    large_weights: list[Any]


def portable(program: Any) -> SplitModel:
    """Rewrite what torch's exporter returns so that every runtime reads it, and it tells nothing of this machine."""
    # OpenCV cannot multiply by a matrix that the graph works out of constants.
    onnxscript.optimizer.fold_constants(program.model, should_fold=lambda node: True)
    onnxscript.optimizer.remove_unused_nodes(program.model)
    initializers = program.model.graph.initializers
    large = [name for name, value in initializers.items() if value.const_value.nbytes > _LARGE_BYTES]
    weights = [initializers.pop(name) for name in large]
    model = program.model_proto
    _forget_sources(model.graph)
    _shield_logarithms(model.graph)
    _halve_gelus_last(model.graph)
    return SplitModel(model, weights)


def write_model(file: Path, model: onnx.ModelProto, weights: Sequence[Any]) -> None:
    """Protocol buffers that follow each other are read as one, so only one weight at a time is ever copied."""
    with file.open("wb") as opened:
        opened.write(model.SerializeToString())
        for weight in weights:
            tensor = numpy_helper.from_array(weight.const_value.numpy(), weight.name)
            opened.write(_model_holding(tensor).SerializeToString())


def _model_holding(weight: onnx.TensorProto) -> onnx.ModelProto:
    return onnx.ModelProto(graph=onnx.GraphProto(initializer=[weight]))


def _forget_sources(graph: onnx.GraphProto) -> None:
    """The exporter notes, on every node, the files of this machine that it came from."""
    for part in (*graph.node, *graph.value_info, *graph.initializer, *graph.input, *graph.output, graph):
        del part.metadata_props[:]
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):  # An inner graph, such as a loop's body.
                _forget_sources(attribute.g)


def _shield_logarithms(graph: onnx.GraphProto) -> None:
    """OpenCV takes log(exp(x) + y) for a softplus, whatever y is. A step in between hides that pattern."""
    for place, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Log":
            shielded = f"{node.output[0]}_of"
            graph.node.insert(place, onnx.helper.make_node("Abs", node.input, [shielded]))
            node.input[0] = shielded


def _halve_gelus_last(graph: onnx.GraphProto) -> None:
    """OpenCV crashes on x * (0.5 * (erf + 1)), and reads (x * (erf + 1)) * 0.5."""
    nodes = list(graph.node)
    for start in range(len(nodes) - 3):
        steps = nodes[start : start + 4]
        if [node.op_type for node in steps] != ["Erf", "Add", "Mul", "Mul"]:
            continue
        _, plus_one, first_product, second_product = steps
        half, first_factor = first_product.input
        x, second_factor = second_product.input
        if first_factor == plus_one.output[0] and second_factor == first_product.output[0]:
            first_product.input[0] = x
            second_product.input[:] = [first_product.output[0], half]
