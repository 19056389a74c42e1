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
    """The nodes of a graph that is being built. Calling it adds one, and a value in the graph is known by its name."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return its output's name. Any input but a name is a constant, and a list is of integers."""
        input_names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output_name = f"batch_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, input_names, [output_name], **attributes))
        return output_name

    def _constant(self, value: Any) -> str:
        array = np.array(value, np.int64 if isinstance(value, list | int) else np.float32)
        return self("Constant", value=numpy_helper.from_array(array))

    def floats(self, value: str) -> str:
        return self("Cast", value, to=TensorProto.FLOAT)

    def count_to(self, end: str) -> str:
        """0, 1, ..., end - 1, where `end` has the shape (1,)."""
        return self("Range", 0, self("Squeeze", end, [0]), 1)

    def concat(self, *parts: Any) -> str:
        return self("Concat", *parts, axis=0)


class _Sizes(NamedTuple):
    """The sizes of the batch. Each names an integer of the shape (1,)."""

    images: str
    height: str
    width: str
    shorter: str


class _Span(NamedTuple):
    """Where the squares lie along one axis of the image. Each names a float for every square."""

    start: str
    step: str  # How many of the image's pixels make one of the square's.
    end: str | None = None  # If this is given, the filter uses no pixel outside of `start` to `end`.


def for_batches(one_image: onnx.ModelProto, steps: Sequence[Preprocessing]) -> onnx.ModelProto:
    """Wrap the model of `one_image`, which takes the squares for each of the `steps`, in a scan over a batch.

    The networks' memory then does not grow with the batch. TensorRT takes bytes only to cast them, and scans only
    floats. So the input is cast first, and the labels last.
    """
    node = _Nodes()
    pixels = node.floats("images")
    inputs = []
    for preprocessing in steps:
        inputs += _squares(node, pixels, preprocessing)

    scanned = [f"{name}_as_float" for name in _OUTPUTS]
    node.nodes.append(helper.make_node("Scan", inputs, scanned, body=one_image.graph, num_scan_inputs=len(inputs)))
    for as_float, (name, kind) in zip(scanned, _OUTPUTS.items(), strict=True):
        node.nodes.append(helper.make_node("Cast", [as_float], [name], to=kind))

    images = helper.make_tensor_value_info("images", TensorProto.UINT8, ["N", "H", "W", 3])
    outputs = [helper.make_tensor_value_info(name, kind, ["N"]) for name, kind in _OUTPUTS.items()]
    return helper.make_model(
        helper.make_graph(node.nodes, "unida", [images], outputs),
        opset_imports=one_image.opset_import,
        functions=one_image.functions,
        ir_version=one_image.ir_version,
        producer_name="unida",
    )


def _squares(node: _Nodes, pixels: str, steps: Preprocessing) -> list[str]:
    """As `Preprocessing.squares`: (N, squares, size, size, 3) pixels, and where there may be tiles, their shares."""
    images, height, width = (node("Gather", node("Shape", pixels), [axis]) for axis in range(3))
    sizes = _Sizes(images, height, width, shorter=node("Min", height, width))
    if not steps.tiles:
        down = _cropped(node, height, sizes.shorter, steps)
        across = _cropped(node, width, sizes.shorter, steps)
        return [_resized(node, pixels, sizes, down, across, steps)]

    count, shares = _count_and_shares(node, sizes)
    down = _tiled(node, height, sizes.shorter, count, steps)
    across = _tiled(node, width, sizes.shorter, count, steps)
    return [_resized(node, pixels, sizes, down, across, steps), shares]


def _count_and_shares(node: _Nodes, sizes: _Sizes) -> tuple[str, str]:
    """The number of squares, which is 1 or for a long image 1 + TILES, and their (N, squares) shares."""
    longer = node("Max", sizes.height, sizes.width)
    excess = node("Sub", longer, node("Mul", sizes.shorter, [TILED_ABOVE]))
    is_long = node("Min", node("Max", excess, [0]), [1])
    count = node("Add", node("Mul", is_long, [TILES]), [1])

    capped_excess = node.floats(node("Min", excess, sizes.shorter))
    tile_share = node("Div", capped_excess, node.floats(sizes.shorter))
    whole_then_tiles = node.concat(np.ones(1), *[tile_share] * TILES)
    of_one_image = node("Gather", whole_then_tiles, node.count_to(count))
    return count, node("Expand", of_one_image, node.concat(sizes.images, count))


def _cropped(node: _Nodes, side: str, shorter: str, steps: Preprocessing) -> _Span:
    """The one square in the middle of a side that has been scaled."""
    scaled_side = node("Div", node("Mul", side, [steps.resize]), side if steps.squash else shorter)
    step = node("Div", node.floats(side), node.floats(scaled_side))
    spare = node.floats(node("Sub", scaled_side, [steps.size]))
    margin = node("Round", node("Mul", spare, 0.5))
    return _Span(start=node("Mul", margin, step), step=step)


def _tiled(node: _Nodes, side: str, shorter: str, count: str, steps: Preprocessing) -> _Span:
    """The first `count` of these squares: the whole side, and then the tiles."""
    even_part = node("Div", node("Add", side, [TILES - 1]), [TILES])  # Rounded up.
    tile = node("Max", shorter, even_part)
    spare = node("Sub", side, tile)
    starts = node("Div", node("Mul", spare, [0, *range(TILES)]), [TILES - 1])
    lengths = node.concat(side, *[tile] * TILES)

    start = node("Gather", node.floats(starts), node.count_to(count))
    length = node("Gather", node.floats(lengths), node.count_to(count))
    return _Span(start, step=node("Div", length, float(steps.size)), end=node("Add", start, length))


def _resized(node: _Nodes, pixels: str, sizes: _Sizes, down: _Span, across: _Span, steps: Preprocessing) -> str:
    """From (N, H, W, 3) to (N, squares, size, size, 3), first along the width and then along the height."""
    size = steps.size
    columns = node("Transpose", pixels, perm=[2, 0, 1, 3])
    columns = node("Reshape", columns, node.concat(sizes.width, [-1]))  # (W, N * H * 3)
    weights = _filter_weights(node, sizes.width, across, steps)
    weights = node("Reshape", weights, node.concat([-1], sizes.width))  # (squares * size, W)
    narrow = node("MatMul", weights, columns)
    narrow = node("Reshape", narrow, node.concat([-1, size], sizes.images, sizes.height, [3]))
    narrow = _rounded_to_bytes(node, narrow)  # (squares, size, N, H, 3)

    rows = node("Transpose", narrow, perm=[0, 3, 2, 1, 4])
    rows = node("Reshape", rows, [0, 0, -1])  # (squares, H, N * size * 3)
    weights = _filter_weights(node, sizes.height, down, steps)  # (squares, size, H)
    small = _rounded_to_bytes(node, node("MatMul", weights, rows))
    small = node("Reshape", small, [0, size, -1, size, 3])  # (squares, size, N, size, 3)
    return node("Transpose", small, perm=[2, 0, 1, 3, 4])


def _rounded_to_bytes(node: _Nodes, values: str) -> str:
    """Pillow rounds after each of its two passes."""
    rounded = node("Floor", node("Add", values, 0.5))
    return node("Clip", rounded, 0.0, 255.0)


def _filter_weights(node: _Nodes, length: str, span: _Span, steps: Preprocessing) -> str:
    """(squares, size, length): what each pixel gives to each resized one."""

    def by_square(values: str) -> str:
        return node("Reshape", values, [-1, 1, 1])

    # Positions are those of the pixels' centres, in the image's own pixels.
    positions = node("Add", node.floats(node.count_to(length)), 0.5)
    positions = node("Reshape", positions, [1, 1, -1])
    start = by_square(span.start)
    offsets = node("Mul", np.arange(steps.size)[None, :, None] + 0.5, by_square(span.step))
    resized_positions = node("Add", start, offsets)

    gaps = node("Sub", positions, resized_positions)
    filter_scale = node("Max", by_square(span.step), 1.0)  # The filter widens as it shrinks, against aliasing.
    distance = node("Abs", node("Div", gaps, filter_scale))
    weights = _kernel(node, distance, steps.interpolation)

    if span.end:
        past_start = node("Sub", positions, by_square(span.start))
        before_end = node("Sub", by_square(span.end), positions)
        margin = node("Min", past_start, before_end)
        is_inside = node("Clip", node("Mul", margin, 2.0), 0.0, 1.0)  # A centre is at least 0.5 from an edge.
        weights = node("Mul", weights, is_inside)
    return node("Div", weights, node("ReduceSum", weights, [2]))


def _kernel(node: _Nodes, distance: str, interpolation: str) -> str:
    near = node("Relu", node("Sub", 1.0, distance))
    if interpolation != "bicubic":
        return near
    # Keys's kernel with a = -1/2, as the sum of its two pieces: far² (far / 2 - 1 / 2) + near² (1 - 2 near).
    far = node("Relu", node("Sub", 2.0, distance))
    far_squared = node("Mul", far, far)
    outer = node("Mul", far_squared, node("Sub", node("Mul", far, 0.5), 0.5))
    near_squared = node("Mul", near, near)
    inner = node("Mul", near_squared, node("Sub", 1.0, node("Mul", near, 2.0)))
    return node("Add", outer, inner)
