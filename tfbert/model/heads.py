"""The whole model: one pass of the encoder, and each task's head on its own examples."""

from collections.abc import Mapping

from keras import ops

from tfbert.model.config import Head, Model
from tfbert.model.encoder import encode, encode_below_last, layer, layer_at
from tfbert.model.layers import Layers, Tensor
from tfbert.model.weights import LINEAR_MLM, MLM, NSP, POOLER, WORDS
from tfbert.records.packing import Packed


def forward(
    model: Model, layers: Layers, packed: Packed, examples: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Float32 outputs by task. `examples` says which of the packed examples each task has."""
    if model.head_kind == "bert":
        x = encode(layers, packed)
        vectors = {
            task: _read(model, layers, f"heads/{task}/layer", x, packed, own)
            for task, own in examples.items()
        }
    else:
        everyone = embeddings(model, layers, packed)
        vectors = {task: ops.take(everyone, own, axis=0) for task, own in examples.items()}
    heads = (head for head in model.heads if head.task in examples)
    return {head.task: _head(model, head, layers, vectors[head.task]) for head in heads}


def embeddings(model: Model, layers: Layers, packed: Packed) -> Tensor:
    """The encoder's vector for each example, by the model's pooling."""
    x, last = encode_below_last(layers, packed)
    return _read(model, layers, last, x, packed, ops.arange(ops.shape(packed.rows)[0]))


def outputs_of(model: Model, layers: Layers, packed: Packed, task: str | None) -> Tensor:
    """One task's outputs for all the examples or, with no task, their embeddings."""
    if task is None:
        return embeddings(model, layers, packed)
    return forward(model, layers, packed, {task: ops.arange(ops.shape(packed.rows)[0])})[task]


def forward_masked(
    model: Model, layers: Layers, packed: Packed, places: Tensor, chosen: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """The logits of MLM and NSP. `chosen` says which of the `places` (rows, n) each reads."""
    x, last = encode_below_last(layers, packed)
    x = layer_at(layers, last, x, packed, places)
    logits = {"mlm": mlm_logits if model.mlm == "tied" else _linear_mlm_logits, "nsp": nsp_logits}
    return {head: logits[head](layers, ops.take(x, own, axis=0)) for head, own in chosen.items()}


def pooled(layers: Layers, cls: Tensor) -> Tensor:
    return ops.tanh(layers.dense(POOLER, cls))


def mlm_logits(layers: Layers, x: Tensor) -> Tensor:
    """A logit for each word of the vocabulary, from the hidden states at masked positions."""
    x = layers.activation(layers.dense(f"{MLM}/transform/dense", x))
    x = ops.matmul(layers.norm(f"{MLM}/transform", x), ops.transpose(layers.weight(WORDS)))
    return ops.cast(x, "float32") + layers.weights[f"{MLM}/output_bias"]


def _linear_mlm_logits(layers: Layers, x: Tensor) -> Tensor:
    return ops.cast(layers.dense(LINEAR_MLM, x), "float32")


def nsp_logits(layers: Layers, cls: Tensor) -> Tensor:
    """The logits of a true and of a random second text."""
    x = ops.matmul(pooled(layers, cls), ops.transpose(layers.weight(f"{NSP}/output_weights")))
    return ops.cast(x, "float32") + layers.weights[f"{NSP}/output_bias"]


def _read(
    model: Model, layers: Layers, name: str, x: Tensor, packed: Packed, examples: Tensor
) -> Tensor:
    """A vector for each example, from as much of the last layer as the pooling needs."""
    if model.pooling == "mean":
        return _mean(layer(layers, name, x, packed), packed, examples)
    starts, rows = ops.take(packed.starts, examples), ops.take(packed.rows, examples)
    cls = layer_at(layers, name, x, packed, starts[:, None], rows)
    return pooled(layers, cls) if model.pooling == "pooler" else cls


def _mean(x: Tensor, packed: Packed, examples: Tensor) -> Tensor:
    members = ops.equal(examples[:, None], ops.reshape(packed.example_ids, [1, -1]))
    members = ops.cast(members, "float32")
    shares = members / ops.maximum(ops.sum(members, axis=1, keepdims=True), 1.0)
    return ops.matmul(ops.cast(shares, x.dtype), x)


def _head(model: Model, head: Head, layers: Layers, x: Tensor) -> Tensor:
    name = f"heads/{head.task}"
    x = layers.dropout(name, x, model.head_dropout)
    for hidden in model.hidden_head_layers:
        x = layers.gelu(layers.dense(f"{name}/{hidden}", x))
        x = layers.dropout(f"{name}/{hidden}", x, model.head_dropout)
    x = layers.dense(f"{name}/output", x)
    return head.center + head.scale * ops.cast(x, "float32")
