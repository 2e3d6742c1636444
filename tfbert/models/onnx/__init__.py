"""The model again, as an ONNX graph on padded rows. Building it needs no TensorFlow.

From the top down: `model` has the heads and the outputs, `encoder` has BERT, `layers` and `int8`
have the layers with weights in each precision, and `builder` collects the nodes.
`four_bit_embeddings` makes a pruned encoder's int8 file smaller.
"""
