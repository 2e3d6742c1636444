"""The model: its Keras layers, its ONNX graph, its engines and its run folder. See `model.py`."""
