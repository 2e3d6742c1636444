"""The embeddings and the transformer block, on packed rows.

Hidden states are matrices with a row for each token, so that a dense layer is one matrix product.
"""

import numpy as np
from keras import ops

from tfbert.configs.model import BertConfig
from tfbert.configs.weights import block_index, block_norms
from tfbert.model.attention import Places, SelfAttention
from tfbert.model.layers import KEPT_IDS, Dense, Layer, LayerNorm, activation, dropout
from tfbert.model.randomness import Tensor
from tfbert.text.packing import Packed


class Embeddings(Layer):
    """The sum of each token's word, segment and position embeddings, where a family has those."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, "bert/embeddings")
        width, kept = config.hidden_size, KEPT_IDS.get()
        rows = config.vocab_size if kept is None else len(kept)
        self.words = self.weight("word_embeddings", rows, width)
        self.segments = None
        self.positions = None
        if config.type_vocab_size:
            self.segments = self.weight("token_type_embeddings", config.type_vocab_size, width)
        if not config.rotary_theta:
            self.positions = self.weight(
                "position_embeddings", config.max_position_embeddings, width
            )
        self.norm = LayerNorm(config, self.scope)
        self._row_of = None
        if kept is not None:
            self._row_of = np.zeros(config.vocab_size, np.int32)
            self._row_of[kept.astype(int)] = range(rows)
        self.summarized_as(width)

    def call(self, packed: Packed) -> Tensor:
        ids = ops.reshape(packed.input_ids, [-1])
        x = ops.take(
            self.words, ids if self._row_of is None else ops.take(self._row_of, ids), axis=0
        )
        if self.segments is not None:
            segments = packed.segment_ids * int(self.config.type_vocab_size > 1)
            x += ops.take(self.segments, ops.reshape(segments, [-1]), axis=0)
        if self.positions is not None:
            x += ops.take(self.positions, ops.reshape(packed.position_ids, [-1]), axis=0)
        return self.norm(x)


class TransformerBlock(Layer):
    """Self-attention and then a feed-forward network, each added to its input.

    BERT normalises each sum. With `pre_norm`, each part's input is normalised instead.
    """

    def __init__(self, config: BertConfig, scope: str) -> None:
        super().__init__(config, scope)
        width, inner, index = config.hidden_size, config.intermediate_size, block_index(f"{scope}/")

        def norm(part: str) -> LayerNorm | None:
            return (
                LayerNorm(config, f"{scope}/{part}") if part in block_norms(config, index) else None
            )

        is_local = bool((index or 0) % config.global_every)
        self.attention = SelfAttention(config, f"{scope}/attention/self", is_local)
        self.attention_output = AddAndNorm(config, f"{scope}/attention/output", width)
        self.intermediate = Dense(config, f"{scope}/intermediate/dense", width, inner)
        self.gate = (
            Dense(config, f"{scope}/intermediate/gate", width, inner) if config.gated else None
        )
        self.block_output = AddAndNorm(config, f"{scope}/output", inner)
        self.attention_norm, self.inner_norm = norm("attention"), norm("intermediate")
        self.final_norm = norm("final")
        self.summarized_as(width)

    def call(
        self, x: Tensor, packed: Packed, at: Places | None = None, seed: Tensor | None = None
    ) -> Tensor:
        """The next hidden states of all tokens, or of only those `at` some places."""
        context = self.attention(_normed(x, self.attention_norm), packed, at, seed)
        if at is not None:
            x = ops.take(x, at.indices(packed), axis=0)
        x = self.attention_output(x, context, seed)
        normed = _normed(x, self.inner_norm)
        inner = activation(self.intermediate(normed), self.config.hidden_act)
        inner = inner * self.gate(normed) if self.gate else inner
        return _normed(self.block_output(x, inner, seed), self.final_norm)


class AddAndNorm(Layer):
    def __init__(self, config: BertConfig, scope: str, inputs: int) -> None:
        super().__init__(config, scope, name="_".join(scope.split("/")[-2:]))
        self.dense = Dense(config, f"{scope}/dense", inputs, config.hidden_size)
        self.norm = None if config.pre_norm else LayerNorm(config, scope)

    def call(self, x: Tensor, update: Tensor, seed: Tensor | None = None) -> Tensor:
        rate = self.config.hidden_dropout_prob
        return _normed(x + dropout(self.dense(update), rate, seed, self.scope), self.norm)


def _normed(x: Tensor, norm: LayerNorm | None) -> Tensor:
    return norm(x) if norm else x
