"""The whole model again, as an ONNX graph. Building it needs no TensorFlow.

From the top down:

    model          the file: its inputs, each task's ensemble and early exit, and its outputs
    texts          from the inputs to each text's tokens, and on to truncated records
    ngrams         the n-gram model
    batch_loop     runs the network on batches of one length
    network        from records to the outputs of the heads
    encoder        BERT
    layers, int8   the layers with weights, in each precision
    ops            NumPy's functions on a graph, for the rules that `runtime` has written once
    builder        collects the nodes

`four_bit_embeddings` makes a pruned encoder's int8 file smaller.
"""
