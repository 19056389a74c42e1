"""The ONNX graph around one image's: it resizes and cuts a batch as Pillow does, and takes each image in turn."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..extract.backbones.preprocessing import TILED_ABOVE, TILES, Preprocessing

OPSET = 18  # The first with an anti-aliased Resize.
FILTERS = {"bilinear": "linear", "bicubic": "cubic"}
_OUTPUTS = {"label": TensorProto.INT64, "unknown_score": TensorProto.FLOAT, "group": TensorProto.INT64}


class _Nodes:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []

    def __call__(self, kind: str, *inputs: str | Sequence[int], **attributes: object) -> str:
        """Add a node, and return its output's name. An input that is not a name is a constant."""
        names = [
            one if isinstance(one, str) else self("Constant", value=numpy_helper.from_array(np.array(one, np.int64)))
            for one in inputs
        ]
        self.nodes.append(helper.make_node(kind, names, [name := f"batch_{len(self.nodes)}"], **attributes))  # type: ignore[arg-type]
        return name


def _floats(add: _Nodes, value: str | Sequence[int]) -> str:
    return add("Cast", value, to=TensorProto.FLOAT)


def _square(add: _Nodes, images: str, steps: Preprocessing) -> str:
    """As `Preprocessing.view` gives view 0: (N, 1, size, size, 3)."""
    sides = add("Shape", images, start=1, end=3)
    scaled = add("Div", add("Mul", sides, [steps.resize]), sides if steps.squash else add("ReduceMin", sides))
    sizes = add("Concat", add("Shape", images, end=1), [3], scaled, axis=0)
    like_pillow = {"mode": FILTERS[steps.interpolation], "antialias": 1, "cubic_coeff_a": -0.5, "exclude_outside": 1}
    resized = add("Resize", add("Transpose", images, perm=[0, 3, 1, 2]), "", "", sizes, **like_pillow)
    half_spare = add("Div", _floats(add, add("Sub", scaled, [steps.size])), _floats(add, [2]))
    corner = add("Cast", add("Round", half_spare), to=TensorProto.INT64)
    cut = add("Slice", resized, corner, add("Add", corner, [steps.size]), [2, 3])
    return add("Unsqueeze", add("Transpose", cut, perm=[0, 2, 3, 1]), [1])


def _squares(add: _Nodes, steps: Preprocessing) -> list[str]:
    """As `Preprocessing.squares`: (N, squares, size, size, 3) pixels, and where there may be tiles, their shares."""
    squares = [_square(add, "images", steps)]
    if not steps.tiles:
        return squares
    sides = add("Shape", "images", start=1, end=3)
    shorter, longer = add("ReduceMin", sides), add("ReduceMax", sides)
    tile = add("Max", shorter, add("Div", add("Add", sides, [TILES - 1]), [TILES]))
    for place in range(TILES):
        corner = add("Div", add("Mul", add("Sub", sides, tile), [place]), [TILES - 1])
        squares.append(_square(add, add("Slice", "images", corner, add("Add", corner, tile), [1, 2]), steps))
    beyond = add("Sub", longer, add("Mul", shorter, [TILED_ABOVE]))
    count = add("Where", add("Greater", beyond, [0]), [1 + TILES], [1])
    share = add("Div", _floats(add, add("Min", beyond, shorter)), _floats(add, shorter))
    shares = add("Slice", add("Concat", _floats(add, [1]), *[share] * TILES, axis=0), [0], count)
    for_each_image = add("Expand", shares, add("Concat", add("Shape", "images", end=1), count, axis=0))
    return [add("Slice", add("Concat", *squares, axis=1), [0], count, [1]), for_each_image]


def for_batches(one_image: onnx.ModelProto, steps: Sequence[Preprocessing]) -> onnx.ModelProto:
    """`one_image` takes the squares for each of the `steps`. Memory then does not grow with the batch."""
    add, body = _Nodes(), one_image.graph
    views = [name for preprocessing in steps for name in _squares(add, preprocessing)]
    add.nodes.append(helper.make_node("Scan", views, list(_OUTPUTS), body=body, num_scan_inputs=len(views)))
    images = helper.make_tensor_value_info("images", TensorProto.UINT8, ["N", "H", "W", 3])
    outputs = [helper.make_tensor_value_info(name, kind, ["N"]) for name, kind in _OUTPUTS.items()]
    graph = helper.make_graph(add.nodes, "unida", [images], outputs)
    return helper.make_model(
        graph,
        opset_imports=one_image.opset_import,
        functions=one_image.functions,
        ir_version=one_image.ir_version,
        producer_name="unida",
    )
