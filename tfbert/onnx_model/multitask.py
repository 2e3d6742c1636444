"""The whole graph: the encoder with a head for each task or, without heads, with its pooling."""

from functools import cache

from tfbert.configs.export_names import EMBEDDING, HIDDEN_STATES, logits_name
from tfbert.configs.model import HeadConfig, ModelConfig
from tfbert.configs.weights import Weights, block_scope, head_output, head_scope
from tfbert.errors import TfbertError
from tfbert.onnx_model.builder import Builder, Value
from tfbert.onnx_model.encoder import OnnxEncoder

_MOST_BYTES = 2**31 - 2**24  # of a protocol buffer


def file_size(weights: Weights, is_int8: bool) -> int:
    """About."""
    return sum(each.size for each in weights.values()) * (1 if is_int8 else 4)


def fits_onnx(weights: Weights, is_int8: bool = False) -> bool:
    return file_size(weights, is_int8) <= _MOST_BYTES


def onnx_bytes(
    model: ModelConfig, weights: Weights, is_int8: bool = False, normalizes: bool = False
) -> bytes:
    """`normalizes` gives the embedding of a model without heads the length 1."""
    if not fits_onnx(weights, is_int8):
        cure = "another --format" if is_int8 else "--quantize int8"
        raise TfbertError(f"An ONNX file holds at most 2 GB, so this model needs {cure}.")
    graph, config = Builder(weights, is_int8), model.encoder
    encoder = OnnxEncoder(graph, config)
    has_own_blocks = model.head_kind == "bert" and bool(model.heads)
    last = block_scope(config.num_hidden_layers - 1)
    x = encoder.embeddings()
    for index in range(config.num_hidden_layers - (not has_own_blocks)):
        x = encoder.block(x, block_scope(index))

    def last_block(head: HeadConfig) -> str:
        return f"{head_scope(head.task)}/layer" if has_own_blocks else last

    tokens = cache(lambda scope: encoder.block(x, scope))
    read_whole = {last_block(h) for h in model.heads if h.per_token} if model.heads else {last}

    @cache
    def pooled(scope: str) -> Value:
        if (config.pooler_reads if model.pooling == "pooler" else model.pooling) == "mean":
            vectors = encoder.mean(tokens(scope))
        else:
            states = tokens(scope) if scope in read_whole else encoder.block(x, scope, True)
            vectors = graph.op("Gather", states, 0, axis=1)
        return encoder.pooler(vectors) if model.pooling == "pooler" else vectors

    for head in model.heads:
        vectors = (tokens if head.per_token else pooled)(last_block(head))
        shape = (*(("batch", "sequence") if head.per_token else ("batch",)), head.outputs)
        graph.output(
            logits_name(model, head.task), _head(graph, encoder, model, head, vectors), shape
        )
    if not model.heads:
        vectors = graph.op("LpNormalization", pooled(last)) if normalizes else pooled(last)
        graph.output(HIDDEN_STATES, tokens(last), ["batch", "sequence", config.hidden_size])
        graph.output(EMBEDDING, vectors, ["batch", config.hidden_size])
    return graph.model().SerializeToString()


def _head(
    graph: Builder, encoder: OnnxEncoder, model: ModelConfig, head: HeadConfig, x: Value
) -> Value:
    """Its last layer stays in float32, being small."""
    config = model.encoder
    x = encoder.pooler(x, True) if head.per_token and config.pooler == "normed" else x
    for name in model.hidden_head_layers:
        x = encoder.dense(x, f"{head_scope(head.task)}/{name}", head.per_token)
        x = encoder.activation(x, "gelu_tanh" if config.hidden_act == "relu" else config.hidden_act)
    kernel, bias = (head.scale * graph.weights[name] for name in head_output(head.task))
    return graph.op("Add", graph.op("MatMul", x, kernel), head.center + bias)
