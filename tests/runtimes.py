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
    """The names of the file's operators. TensorRT has no anti-aliased Resize, so that counts as another one."""
    return set(_operators_in(onnx.load(file).graph))


def _operators_in(graph):
    for node in graph.node:
        is_antialiased = any(attribute.name == "antialias" and attribute.i for attribute in node.attribute)
        yield f"{node.op_type}antialias" if is_antialiased else node.op_type
        for attribute in node.attribute:
            if attribute.HasField("g"):  # The body of a loop or a branch.
                yield from _operators_in(attribute.g)


def types_beside(file, operator, outputs=False):
    """The element types of the inputs of the outer graph's nodes of this kind, and with `outputs` of those too."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(file)).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    names = []
    for node in graph.node:
        if node.op_type == operator:
            names += node.input
            if outputs:
                names += node.output
    return {types[name] for name in names}


def in_onnxruntime(file):
    session = onnxruntime.InferenceSession(file)
    return lambda values: session.run(None, {session.get_inputs()[0].name: values})


def in_opencv(file):
    network = cv2.dnn.readNetFromONNX(str(file))
    names = [output.name for output in onnx.load(file).graph.output]

    def run(values):
        network.setInput(values)
        return [output.copy() for output in network.forward(names)]

    return run


def in_openvino(file):
    compiled = openvino().compile_model(str(file), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda values: compiled(values).to_tuple()


RUNTIMES = (in_onnxruntime, in_opencv, in_openvino)
