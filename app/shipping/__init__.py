"""A run outside unida: as class folders, an ONNX file, a service or a FiftyOne data set."""
