"""Migrates the graph of an export from before release 4, which held only the network."""

from pathlib import Path

import onnx

from tfbert.models.model import Model
from tfbert.models.onnx.builder import Shape
from tfbert.models.onnx.model import complete_network
from tfbert.runtime.export_names import name_vectors_output


def complete_old_graph(model: Model, path: Path) -> bytes:
    """Returns today's graph, built around the stored network. `model` has the n-gram models."""
    network = onnx.load(path).graph
    values = {value for node in network.node for value in node.output}
    shape: Shape = ["batch", 2 * model.encoder.hidden_size]
    for head in model.config.heads:
        name = name_vectors_output(head.task)
        if name in values:  # release 3 computed these, and did not list them as outputs
            output = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
            network.output.append(output)
    return complete_network(model, network)
