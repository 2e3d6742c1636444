"""The Keras models and their ONNX graphs, the run folder, and opening any model to use it."""
