"""The ONNX graph around one image's: it resizes and cuts a batch as Pillow does, and takes each image in turn.

Only onnxruntime has ONNX's anti-aliased Resize, so each axis is resized by a product with the filter's weights.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..extract.backbones.preprocessing import TILED_ABOVE, TILES, Preprocessing

OPSET = 18
FILTERS = ("bilinear", "bicubic")
_OUTPUTS = {"label": TensorProto.INT64, "unknown_score": TensorProto.FLOAT, "group": TensorProto.INT64}


class _Nodes:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return its output's name. Any input but a name is a constant, and a list is of integers."""
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        self.nodes.append(helper.make_node(kind, names, [name := f"batch_{len(self.nodes)}"], **attributes))
        return name

    def _constant(self, value: Any) -> str:
        array = np.array(value, np.int64 if isinstance(value, list | int) else np.float32)
        return self("Constant", value=numpy_helper.from_array(array))

    def floats(self, value: str) -> str:
        return self("Cast", value, to=TensorProto.FLOAT)

    def count_to(self, end: str) -> str:
        return self("Range", 0, self("Squeeze", end, [0]), 1)


class _Span(NamedTuple):
    """Along one axis, for each square: its start, how many pixels make one of its own, and those that it may use."""

    start: str
    step: str
    within: tuple[str, str] | None = None


def _weights(add: _Nodes, length: str, span: _Span, steps: Preprocessing) -> str:
    """(squares, size, length): what each pixel gives to each resized one."""

    def each(values: str) -> str:
        return add("Reshape", values, [-1, 1, 1])

    pixels = add("Reshape", add("Add", add.floats(add.count_to(length)), 0.5), [1, 1, -1])
    centres = add("Add", each(span.start), add("Mul", np.arange(steps.size)[None, :, None] + 0.5, each(span.step)))
    distance = add("Abs", add("Div", add("Sub", pixels, centres), add("Max", each(span.step), 1.0)))
    weights = near = add("Relu", add("Sub", 1.0, distance))
    if steps.interpolation == "bicubic":  # Keys's kernel with a = -1/2, as the sum of its two pieces.
        far = add("Relu", add("Sub", 2.0, distance))
        outer = add("Mul", add("Mul", far, far), add("Sub", add("Mul", far, 0.5), 0.5))
        weights = add("Add", outer, add("Mul", add("Mul", near, near), add("Sub", 1.0, add("Mul", near, 2.0))))
    if span.within:
        margin = add("Min", add("Sub", pixels, each(span.within[0])), add("Sub", each(span.within[1]), pixels))
        weights = add("Mul", weights, add("Clip", add("Mul", margin, 2.0), 0.0, 1.0))
    return add("Div", weights, add("ReduceSum", weights, [2]))


def _cropped(add: _Nodes, side: str, shorter: str, steps: Preprocessing) -> _Span:
    scaled = add("Div", add("Mul", side, [steps.resize]), side if steps.squash else shorter)
    step = add("Div", add.floats(side), add.floats(scaled))
    return _Span(add("Mul", add("Round", add("Mul", add.floats(add("Sub", scaled, [steps.size])), 0.5)), step), step)


def _tiled(add: _Nodes, side: str, shorter: str, count: str, steps: Preprocessing) -> _Span:
    """The whole side, and then the tiles."""
    tile = add("Max", shorter, add("Div", add("Add", side, [TILES - 1]), [TILES]))
    starts = add("Div", add("Mul", add("Sub", side, tile), [0, *range(TILES)]), [TILES - 1])
    lengths = add("Concat", side, *[tile] * TILES, axis=0)
    start, length = (add("Gather", add.floats(values), add.count_to(count)) for values in (starts, lengths))
    return _Span(start, add("Div", length, float(steps.size)), (start, add("Add", start, length)))


def _squares(add: _Nodes, pixels: str, steps: Preprocessing) -> list[str]:
    """As `Preprocessing.squares`: (N, squares, size, size, 3) pixels, and where there may be tiles, their shares."""
    images, height, width = (add("Gather", add("Shape", pixels), [axis]) for axis in range(3))
    shorter = add("Min", height, width)
    shares = []
    if steps.tiles:
        beyond = add("Sub", add("Max", height, width), add("Mul", shorter, [TILED_ABOVE]))
        count = add("Add", add("Mul", add("Min", add("Max", beyond, [0]), [1]), [TILES]), [1])
        share = add("Div", add.floats(add("Min", beyond, shorter)), add.floats(shorter))
        of_one = add("Gather", add("Concat", np.ones(1), *[share] * TILES, axis=0), add.count_to(count))
        shares = [add("Expand", of_one, add("Concat", images, count, axis=0))]
        down, across = (_tiled(add, side, shorter, count, steps) for side in (height, width))
    else:
        down, across = (_cropped(add, side, shorter, steps) for side in (height, width))

    def as_bytes(values: str) -> str:
        """Pillow rounds after each of its two passes."""
        return add("Clip", add("Floor", add("Add", values, 0.5)), 0.0, 255.0)

    columns = add("Transpose", pixels, perm=[2, 0, 1, 3])
    columns = add("Reshape", columns, add("Concat", width, [-1], axis=0))
    weights = add("Reshape", _weights(add, width, across, steps), add("Concat", [-1], width, axis=0))
    narrow = add(
        "Reshape", add("MatMul", weights, columns), add("Concat", [-1, steps.size], images, height, [3], axis=0)
    )
    rows = add("Reshape", add("Transpose", as_bytes(narrow), perm=[0, 3, 2, 1, 4]), [0, 0, -1])
    small = as_bytes(add("MatMul", _weights(add, height, down, steps), rows))
    small = add("Reshape", small, [0, steps.size, -1, steps.size, 3])
    return [add("Transpose", small, perm=[2, 0, 1, 3, 4]), *shares]


def for_batches(one_image: onnx.ModelProto, steps: Sequence[Preprocessing]) -> onnx.ModelProto:
    """`one_image` takes the squares for each of the `steps`. The networks' memory then does not grow with the batch.

    TensorRT takes bytes only to cast them, and scans only floats. So the input is cast first, and the labels last.
    """
    add = _Nodes()
    pixels = add.floats("images")
    views = [name for preprocessing in steps for name in _squares(add, pixels, preprocessing)]
    scanned = [f"{name}_as_float" for name in _OUTPUTS]
    add.nodes.append(helper.make_node("Scan", views, scanned, body=one_image.graph, num_scan_inputs=len(views)))
    for as_float, (name, kind) in zip(scanned, _OUTPUTS.items(), strict=True):
        add.nodes.append(helper.make_node("Cast", [as_float], [name], to=kind))
    images = helper.make_tensor_value_info("images", TensorProto.UINT8, ["N", "H", "W", 3])
    outputs = [helper.make_tensor_value_info(name, kind, ["N"]) for name, kind in _OUTPUTS.items()]
    return helper.make_model(
        helper.make_graph(add.nodes, "unida", [images], outputs),
        opset_imports=one_image.opset_import,
        functions=one_image.functions,
        ir_version=one_image.ir_version,
        producer_name="unida",
    )
