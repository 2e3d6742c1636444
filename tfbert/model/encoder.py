"""The BERT encoder, on packed rows.

Hidden states are matrices with a row for each token, so that a dense layer is one matrix product.
"""

import math

from keras import ops

from tfbert.model.layers import Layers, Tensor
from tfbert.records.packing import Packed

_MASKED = -1e9


def encode(layers: Layers, packed: Packed) -> Tensor:
    """The last hidden states of all tokens, of shape (rows * length, width)."""
    x, last = encode_below_last(layers, packed)
    return layer(layers, last, x, packed)


def encode_below_last(layers: Layers, packed: Packed) -> tuple[Tensor, str]:
    """The last layer's input, and its name."""
    x = embed(layers, packed)
    *lower, last = (f"bert/encoder/layer_{i}" for i in range(layers.config.num_hidden_layers))
    for name in lower:
        x = layer(layers, name, x, packed)
    return x, last


def embed(layers: Layers, packed: Packed) -> Tensor:
    def look_up(table: str, ids: Tensor) -> Tensor:
        return ops.take(layers.weights[f"bert/embeddings/{table}"], ops.reshape(ids, [-1]), axis=0)

    x = (
        look_up("word_embeddings", packed.input_ids)
        + look_up("token_type_embeddings", packed.segment_ids)
        + look_up("position_embeddings", packed.position_ids)
    )
    x = layers.norm("bert/embeddings", x)
    if layers.perturbation is not None:
        x += layers.perturbation
    return layers.dropout("bert/embeddings", x, layers.config.hidden_dropout_prob)


def layer(layers: Layers, name: str, x: Tensor, packed: Packed) -> Tensor:
    """A transformer layer at every token."""
    width, heads = layers.config.hidden_size, layers.config.num_attention_heads
    shape = [-1, ops.shape(packed.input_ids)[1], heads, width // heads]
    query, key, value = (
        ops.transpose(
            ops.reshape(layers.dense(f"{name}/attention/self/{part}", x), shape), [0, 2, 1, 3]
        )
        for part in ("query", "key", "value")
    )
    visible = ops.equal(packed.example_ids[:, None, :, None], packed.example_ids[:, None, None, :])
    attention = _attend(layers, name, ops.matmul(query, ops.swapaxes(key, 2, 3)), visible)
    context = ops.transpose(ops.matmul(attention, value), [0, 2, 1, 3])
    return _after_attention(layers, name, x, ops.reshape(context, [-1, width]))


def layer_at(
    layers: Layers, name: str, x: Tensor, packed: Packed, places: Tensor, rows: Tensor | None = None
) -> Tensor:
    """The same layer, at only these `places` (rows, n) in each row, or in each of these `rows`.

    No other token is even projected, as q·(xW) = (qWᵀ)·x for keys and p(xW) = (px)W for values.
    """
    width, heads = layers.config.hidden_size, layers.config.num_attention_heads
    size, length, n = width // heads, ops.shape(packed.input_ids)[1], ops.shape(places)[1]
    tokens, owners = ops.reshape(x, [-1, length, width]), packed.example_ids
    if rows is None:
        rows = ops.arange(ops.shape(places)[0])
    else:
        tokens, owners = ops.take(tokens, rows, axis=0), ops.take(owners, rows, axis=0)
    chosen = ops.reshape(rows[:, None] * length + places, [-1])
    asking = ops.reshape(ops.take(ops.reshape(packed.example_ids, [-1]), chosen), [-1, n, 1])
    visible = ops.equal(ops.repeat(asking, heads, axis=1), owners[:, None, :])
    x = ops.take(x, chosen, axis=0)

    def by_head(part: str) -> tuple[Tensor, Tensor]:
        kernel = layers.weight(f"{name}/attention/self/{part}/kernel")
        bias = layers.weight(f"{name}/attention/self/{part}/bias")
        return ops.reshape(kernel, [width, heads, size]), ops.reshape(bias, [heads, size])

    query = ops.reshape(layers.dense(f"{name}/attention/self/query", x), [-1, heads, size])
    kernel, bias = by_head("key")
    probe = ops.reshape(ops.einsum("qhs,whs->qhw", query, kernel), [-1, n * heads, width])
    scores = ops.matmul(probe, ops.swapaxes(tokens, 1, 2))
    scores += ops.reshape(ops.sum(query * bias, axis=-1), [-1, n * heads, 1])
    attention = _attend(layers, name, scores, visible)

    kernel, bias = by_head("value")
    mixed = ops.reshape(ops.matmul(attention, tokens), [-1, heads, width])
    # After dropout the attention no longer sums to one, so the bias is weighted like the values.
    total = ops.reshape(ops.sum(attention, axis=-1), [-1, heads, 1])
    context = ops.einsum("qhw,whs->qhs", mixed, kernel) + total * bias
    return _after_attention(layers, name, x, ops.reshape(context, [-1, width]))


def _attend(layers: Layers, name: str, scores: Tensor, visible: Tensor) -> Tensor:
    config = layers.config
    scale = 1 / math.sqrt(config.hidden_size // config.num_attention_heads)
    scores = ops.where(visible, ops.cast(scores, "float32") * scale, _MASKED)
    attention = ops.cast(ops.softmax(scores), layers.dtype)
    return layers.dropout(f"{name}/attention/self", attention, config.attention_probs_dropout_prob)


def _after_attention(layers: Layers, name: str, x: Tensor, context: Tensor) -> Tensor:
    def add_and_norm(part: str, x: Tensor, update: Tensor) -> Tensor:
        update = layers.dense(f"{part}/dense", update)
        return layers.norm(
            part, x + layers.dropout(part, update, layers.config.hidden_dropout_prob)
        )

    x = add_and_norm(f"{name}/attention/output", x, context)
    inner = layers.activation(layers.dense(f"{name}/intermediate/dense", x))
    return add_and_norm(f"{name}/output", x, inner)
