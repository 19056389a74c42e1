"""The ONNX graph around one image's: it resizes and crops a batch as Pillow does, and takes each image in turn."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..extract.backbones.preprocessing import Preprocessing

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


def _views(add: _Nodes, steps: Preprocessing) -> str:
    """As `Preprocessing.view` gives view 0."""
    sides = add("Shape", "images", start=1, end=3)
    scaled = add("Div", add("Mul", sides, [steps.resize]), sides if steps.squash else add("ReduceMin", sides))
    sizes = add("Concat", add("Shape", "images", end=1), [3], scaled, axis=0)
    like_pillow = {"mode": FILTERS[steps.interpolation], "antialias": 1, "cubic_coeff_a": -0.5, "exclude_outside": 1}
    resized = add("Resize", add("Transpose", "images", perm=[0, 3, 1, 2]), "", "", sizes, **like_pillow)
    spare, two = (add("Cast", value, to=TensorProto.FLOAT) for value in (add("Sub", scaled, [steps.size]), [2]))
    corner = add("Cast", add("Round", add("Div", spare, two)), to=TensorProto.INT64)
    return add("Transpose", add("Slice", resized, corner, add("Add", corner, [steps.size]), [2, 3]), perm=[0, 2, 3, 1])


def for_batches(one_image: onnx.ModelProto, steps: Sequence[Preprocessing]) -> onnx.ModelProto:
    """`one_image` takes a view for each of the `steps`. Memory then does not grow with the batch."""
    add, body = _Nodes(), one_image.graph
    views = [_views(add, preprocessing) for preprocessing in steps]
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
