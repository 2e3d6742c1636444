"""The model again, as an ONNX graph of standard operators, built straight from the weights."""
