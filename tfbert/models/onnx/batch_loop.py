"""Runs the network in a loop, on batches whose records all have one length.

So a caller's padding costs nothing, a batch stays in a core's cache, and a record that needs no
encoder is skipped. A record's padding in the loop depends on that record alone. With other padding
its sums would round differently, and int8 can turn a last bit into a whole step.
"""

import numpy as np
import onnx

from tfbert.models.onnx.builder import GraphBuilder, Value
from tfbert.models.onnx.ops import OnnxOps
from tfbert.models.onnx.tensor import Tensor
from tfbert.runtime.export_names import INPUT_NAMES
from tfbert.runtime.layout import Features
from tfbert.runtime.model_config import BertConfig

_BATCH_TOKENS = 1024
# In an encoder this narrow, a turn of the loop costs as much as dozens of tokens. More padding then
# saves time, above all in a server's small batches.
_MAX_TINY_WIDTH = 128
_MIN_TINY_STEP = 8


def add_batch_loop(
    ops: OnnxOps,
    network: onnx.GraphProto,
    records: Features,
    is_encoded: Tensor,
    config: BertConfig,
) -> dict[str, Tensor]:
    """Returns each output of the network by name, with zeros for the records that are not encoded.

    The caller adds the network's weights to the outer graph, where ONNX Runtime needs less memory
    for them than in a loop's body.
    """
    rounded_lengths = _tabulate_rounded_lengths(config)
    lengths = ops.take(rounded_lengths, ops.sum(records.input_mask, axis=1))
    lengths = lengths * ops.array(is_encoded, np.int64)
    width = ops.take(rounded_lengths, ops.shape(records.input_ids)[1])
    records = Features._make(ops.pad_to(array, width, axis=1) for array in records)

    longest_first = ops.argsort(0 - lengths)
    encoded_count = ops.sum(ops.array(lengths > 0, np.int64), axis=0)
    queue = longest_first[:encoded_count]
    body = _build_body(network, records, queue, ops.take(lengths, queue))

    # Each list of results starts with a row of zeros, which all skipped records share.
    first_rows = [_make_zero_row(ops, output, width) for output in network.output]
    lists = [ops.graph.op("SequenceConstruct", row.name) for row in first_rows]
    inputs = ["", (encoded_count > 0).name, 0, *lists]
    _, *filled_lists = ops.graph.add_node("Loop", inputs, {"body": body}, 1 + len(lists))
    result_rows = ops.where(lengths > 0, ops.argsort(longest_first) + 1, 0)

    outputs = {}
    for output, row, filled in zip(network.output, first_rows, filled_lists, strict=True):
        results = ops.apply("ConcatFromSequence", filled, dtype=np.float32, ndim=row.ndim, axis=0)
        outputs[output.name] = ops.take(results, result_rows)
    return outputs


def _tabulate_rounded_lengths(config: BertConfig) -> np.ndarray:
    """Returns each length from 0 on, rounded up so that rows share one."""
    positions = config.max_position_embeddings
    lengths = np.arange(positions + 1)
    steps = 2 ** np.maximum(np.log2(np.maximum(lengths, 1)).astype(int) - 3, 1)
    if config.hidden_size <= _MAX_TINY_WIDTH:
        steps = np.maximum(steps, _MIN_TINY_STEP)
    rounded = (lengths + steps - 1) // steps * steps
    return np.minimum(rounded, positions).astype(np.int32)


def _build_body(
    network: onnx.GraphProto, records: Features, queue: Tensor, queue_lengths: Tensor
) -> onnx.GraphProto:
    """Returns one turn of the loop, which runs the next rows of the queue that have one length."""
    graph = GraphBuilder("batch")
    ops = OnnxOps(graph)
    graph.add_input("batch/number", [])
    graph.add_input("batch/has_rows", [], bool)
    start = Tensor(ops, graph.add_input("batch/start", []), np.int64, ndim=0)
    lists = [graph.add_sequence_input(f"batch/earlier/{output.name}") for output in network.output]

    # The tensors of the outer graph are read from here on, so their nodes must go into this one.
    queue = queue.within(ops)
    queue_lengths = queue_lengths.within(ops)
    length = queue_lengths[start]
    max_rows = ops.maximum(_BATCH_TOKENS // length, 1)
    has_length = queue_lengths[start : start + max_rows] == length
    end = start + ops.sum(ops.array(has_length, np.int64), axis=0)
    graph.add_output("batch/has_more", (end < ops.size(queue)).name, [], bool)
    graph.add_output("batch/end", end.name, [], np.int64)

    rows = queue[start:end]
    new_names: dict[Value, Value] = {}
    for name, array in zip(INPUT_NAMES, records, strict=True):
        new_names[name] = ops.take(array, rows)[:, :length].name
    for output in network.output:
        new_names[output.name] = f"batch/result/{output.name}"
    graph.copy_nodes(network.node, new_names)

    for output, earlier_results in zip(network.output, lists, strict=True):
        result = Tensor(ops, new_names[output.name], np.float32, ndim=len(_get_dims(output)))
        if _is_per_token(output):
            result = ops.pad_to(result, ops.shape(records.input_ids)[1], axis=1)
        graph.add_sequence_output(graph.op("SequenceInsert", earlier_results, result.name))
    return graph.build_graph()


def _make_zero_row(ops: OnnxOps, output: onnx.ValueInfoProto, width: Tensor) -> Tensor:
    size = _get_dims(output)[-1]
    shape = [1, width, size] if _is_per_token(output) else [1, size]
    return ops.full(shape, 0, np.float32)


def _is_per_token(output: onnx.ValueInfoProto) -> bool:
    return len(_get_dims(output)) == 3


def _get_dims(output: onnx.ValueInfoProto) -> list[int]:
    return [dim.dim_value for dim in output.type.tensor_type.shape.dim]
