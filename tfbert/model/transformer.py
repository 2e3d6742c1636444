"""The embeddings and the transformer block, on packed rows.

Hidden states are matrices with a row for each token, so that a dense layer is one matrix product.
"""

import math
from typing import NamedTuple

from keras import ops

from tfbert.configs.model import BertConfig
from tfbert.model.layers import Dense, Layer, LayerNorm, activation, dropout
from tfbert.model.randomness import Tensor
from tfbert.text.packing import Packed

_MASKED = -1e9


class Places(NamedTuple):
    """Some tokens of a batch: the same number from each of some rows."""

    columns: Tensor  # (n, tokens from each)
    rows: Tensor | None = None  # (n,); None is every row

    def indices(self, packed: Packed) -> Tensor:
        """Where they stand among the hidden states."""
        rows = ops.arange(ops.shape(self.columns)[0]) if self.rows is None else self.rows
        return ops.reshape(rows[:, None] * ops.shape(packed.input_ids)[1] + self.columns, [-1])


class Embeddings(Layer):
    """The sum of each token's word, segment and position embeddings."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, "bert/embeddings")
        width = config.hidden_size
        self.words = self.weight("word_embeddings", config.vocab_size, width)
        self.segments = self.weight("token_type_embeddings", config.type_vocab_size, width)
        self.positions = self.weight("position_embeddings", config.max_position_embeddings, width)
        self.norm = LayerNorm(config, self.scope)
        self.summarized_as(width)

    def call(self, packed: Packed) -> Tensor:
        return self.norm(
            ops.take(self.words, ops.reshape(packed.input_ids, [-1]), axis=0)
            + ops.take(self.segments, ops.reshape(packed.segment_ids, [-1]), axis=0)
            + ops.take(self.positions, ops.reshape(packed.position_ids, [-1]), axis=0)
        )


class TransformerBlock(Layer):
    """Self-attention and then a feed-forward network, each added to its input and normalised."""

    def __init__(self, config: BertConfig, scope: str) -> None:
        super().__init__(config, scope)
        width, inner = config.hidden_size, config.intermediate_size
        self.attention = SelfAttention(config, f"{scope}/attention/self")
        self.attention_output = AddAndNorm(config, f"{scope}/attention/output", width)
        self.intermediate = Dense(config, f"{scope}/intermediate/dense", width, inner)
        self.block_output = AddAndNorm(config, f"{scope}/output", inner)
        self.summarized_as(width)

    def call(
        self, x: Tensor, packed: Packed, at: Places | None = None, seed: Tensor | None = None
    ) -> Tensor:
        """The next hidden states of all tokens, or of only those `at` some places."""
        context = self.attention(x, packed, at, seed)
        if at is not None:
            x = ops.take(x, at.indices(packed), axis=0)
        x = self.attention_output(x, context, seed)
        return self.block_output(x, activation(self.intermediate(x), self.config.hidden_act), seed)


class AddAndNorm(Layer):
    def __init__(self, config: BertConfig, scope: str, inputs: int) -> None:
        super().__init__(config, scope, name="_".join(scope.split("/")[-2:]))
        self.dense = Dense(config, f"{scope}/dense", inputs, config.hidden_size)
        self.norm = LayerNorm(config, scope)

    def call(self, x: Tensor, update: Tensor, seed: Tensor | None = None) -> Tensor:
        rate = self.config.hidden_dropout_prob
        return self.norm(x + dropout(self.dense(update), rate, seed, self.scope))


class SelfAttention(Layer):
    """Multi-head attention, in which a token sees only its own example."""

    def __init__(self, config: BertConfig, scope: str) -> None:
        super().__init__(config, scope, name="attention")
        self.width, self.heads = config.hidden_size, config.num_attention_heads
        self.size = self.width // self.heads
        self.query = Dense(config, f"{scope}/query", self.width, self.width)
        self.key = Dense(config, f"{scope}/key", self.width, self.width)
        self.value = Dense(config, f"{scope}/value", self.width, self.width)

    def call(
        self, x: Tensor, packed: Packed, at: Places | None = None, seed: Tensor | None = None
    ) -> Tensor:
        context = self._everywhere(x, packed, seed) if at is None else self._at(x, packed, at, seed)
        return ops.reshape(context, [-1, self.width])

    def _everywhere(self, x: Tensor, packed: Packed, seed: Tensor | None) -> Tensor:
        shape = [-1, ops.shape(packed.input_ids)[1], self.heads, self.size]
        query, key, value = (
            ops.transpose(ops.reshape(project(x), shape), [0, 2, 1, 3])
            for project in (self.query, self.key, self.value)
        )
        owners = packed.example_ids
        visible = ops.equal(owners[:, None, :, None], owners[:, None, None, :])
        attention = self._softmax(ops.matmul(query, ops.swapaxes(key, 2, 3)), visible, seed)
        return ops.transpose(ops.matmul(attention, value), [0, 2, 1, 3])

    def _at(self, x: Tensor, packed: Packed, at: Places, seed: Tensor | None) -> Tensor:
        """Projects no other token, as q·(xW) = (qWᵀ)·x for keys and p(xW) = (px)W for values."""
        width, heads, size = self.width, self.heads, self.size
        length, n = ops.shape(packed.input_ids)[1], ops.shape(at.columns)[1]
        tokens, owners = ops.reshape(x, [-1, length, width]), packed.example_ids
        if at.rows is not None:
            tokens, owners = ops.take(tokens, at.rows, axis=0), ops.take(owners, at.rows, axis=0)
        chosen = at.indices(packed)
        asking = ops.reshape(ops.take(ops.reshape(packed.example_ids, [-1]), chosen), [-1, n, 1])
        visible = ops.equal(ops.repeat(asking, heads, axis=1), owners[:, None, :])

        def by_head(dense: Dense) -> tuple[Tensor, Tensor]:
            kernel, bias = ops.cast(dense.kernel, x.dtype), ops.cast(dense.bias, x.dtype)
            return ops.reshape(kernel, [width, heads, size]), ops.reshape(bias, [heads, size])

        query = ops.reshape(self.query(ops.take(x, chosen, axis=0)), [-1, heads, size])
        kernel, bias = by_head(self.key)
        probe = ops.reshape(ops.einsum("qhs,whs->qhw", query, kernel), [-1, n * heads, width])
        scores = ops.matmul(probe, ops.swapaxes(tokens, 1, 2))
        scores += ops.reshape(ops.sum(query * bias, axis=-1), [-1, n * heads, 1])
        attention = self._softmax(scores, visible, seed)

        kernel, bias = by_head(self.value)
        mixed = ops.reshape(ops.matmul(attention, tokens), [-1, heads, width])
        # After dropout the attention no longer sums to one, so the bias is weighted like a value.
        total = ops.reshape(ops.sum(attention, axis=-1), [-1, heads, 1])
        return ops.einsum("qhw,whs->qhs", mixed, kernel) + total * bias

    def _softmax(self, scores: Tensor, visible: Tensor, seed: Tensor | None) -> Tensor:
        scaled = ops.cast(scores, "float32") * (1 / math.sqrt(self.size))
        attention = ops.cast(ops.softmax(ops.where(visible, scaled, _MASKED)), scores.dtype)
        return dropout(attention, self.config.attention_probs_dropout_prob, seed, self.scope)
