"""Each runtime opens an ONNX file as a function from its one input to its outputs."""

import cv2
import onnx
import onnxruntime

from unida.extract.inference.runtime import openvino

# Some of the operators in onnx-tensorrt's docs/operators.md.
_LISTED = """Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast Clip Concat Constant ConstantOfShape Conv
CumSum Div Equal Erf Exp Expand Floor Gather GatherElements GatherND Gemm Greater GreaterOrEqual Identity IsInf IsNaN
LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax MatMul Max MaxPool Min Mul Neg Not Or Pad Pow Range
Reciprocal ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Resize Round Scan
ScatterElements ScatterND Shape Sigmoid Slice Softmax Softplus Split Sqrt Squeeze Sub Tanh TopK Transpose Unsqueeze
Where"""
IN_TENSORRT = set(_LISTED.split())


def operators_of(file):
    """TensorRT has no anti-aliased Resize, so that counts as another operator."""

    def inside(graph):
        for node in graph.node:
            yield node.op_type + "".join(part.name for part in node.attribute if part.name == "antialias" and part.i)
            yield from (kind for part in node.attribute if part.HasField("g") for kind in inside(part.g))

    return set(inside(onnx.load(file).graph))


def types_beside(file, operator, outputs=False):
    """Those of what goes into the outer graph's nodes of this kind, and with `outputs` of what comes out."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(file)).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    nodes = [node for node in graph.node if node.op_type == operator]
    return {types[name] for node in nodes for name in ([*node.input, *node.output] if outputs else node.input)}


def in_onnxruntime(file):
    session = onnxruntime.InferenceSession(file)
    return lambda values: session.run(None, {session.get_inputs()[0].name: values})


def in_opencv(file):
    network, names = cv2.dnn.readNetFromONNX(str(file)), [output.name for output in onnx.load(file).graph.output]

    def run(values):
        network.setInput(values)
        return [output.copy() for output in network.forward(names)]

    return run


def in_openvino(file):
    compiled = openvino().compile_model(str(file), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda values: compiled(values).to_tuple()


RUNTIMES = (in_onnxruntime, in_opencv, in_openvino)
