"""From texts to answers, with no TensorFlow. ONNX exports get a copy of this code."""
