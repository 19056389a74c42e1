"""A run outside unida: as an ONNX file, as a service, and as a FiftyOne data set."""
