"""The parts of the encoder: the embeddings, the transformer block and the pooler."""

import numpy as np
from keras import ops
from keras.backend import standardize_dtype

from tfbert.models.attention import SelfAttention
from tfbert.models.layers import Dense, Layer, LayerNorm, apply_activation
from tfbert.models.packed_tokens import SelectedTokens
from tfbert.models.packing import Packed
from tfbert.models.random_numbers import dropout
from tfbert.models.tensors import Tensor
from tfbert.models.variables import PRUNED_VOCABULARY
from tfbert.pretrained.architecture import get_block_size, has_local_attention, list_block_norms
from tfbert.pretrained.names import EMBEDDINGS_SCOPE, POOLER_SCOPE
from tfbert.runtime.model_config import BertConfig

# A float16 product for a float32 residual stream is computed this many times too small, so that one
# update can pass 65,504 too. A power of two changes no digit.
_FLOAT16_HEADROOM = 16


class Embeddings(Layer):
    """The sum of each token's word, segment and position embeddings, where a family has those."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, EMBEDDINGS_SCOPE)
        hidden_size = config.hidden_size
        kept_ids = PRUNED_VOCABULARY.get()

        num_words = config.vocab_size if kept_ids is None else len(kept_ids)
        self.words = self.create_weight("word_embeddings", (num_words, hidden_size))
        self.segments = None
        if config.type_vocab_size:
            shape = (config.type_vocab_size, hidden_size)
            self.segments = self.create_weight("token_type_embeddings", shape)
        self.positions = None
        if not config.rotary_theta:
            shape = (config.max_position_embeddings, hidden_size)
            self.positions = self.create_weight("position_embeddings", shape)
        self.norm = LayerNorm(config, self.scope)

        # In a pruned embedding matrix, a token's row is no longer its id.
        self._row_by_id = None
        if kept_ids is not None:
            self._row_by_id = np.zeros(config.vocab_size, np.int32)
            self._row_by_id[kept_ids.astype(int)] = range(num_words)
        self.declare_output_width(hidden_size)

    def call(self, packed: Packed) -> Tensor:
        """Returns the normalized embeddings in float32, as (rows * length, hidden_size)."""
        word_rows = ops.reshape(packed.input_ids, [-1])
        if self._row_by_id is not None:
            word_rows = ops.take(self._row_by_id, word_rows)
        embeddings = ops.take(self.words, word_rows, axis=0)

        if self.segments is not None:
            segment_ids = packed.segment_ids
            if self.config.type_vocab_size == 1:  # both texts of a pair share the only row
                segment_ids = ops.zeros_like(segment_ids)
            embeddings += ops.take(self.segments, ops.reshape(segment_ids, [-1]), axis=0)
        if self.positions is not None:
            embeddings += ops.take(self.positions, ops.reshape(packed.position_ids, [-1]), axis=0)
        return self.norm(embeddings)


class TransformerBlock(Layer):
    """Self-attention and then a feed-forward network, each with a residual connection.

    BERT normalizes after each residual sum. With `pre_norm`, each part's input is normalized
    instead, by `attention_norm` and `inner_norm`, and the last block ends with `final_norm`.
    Nothing then bounds the residual stream, and ModernBERT's comes close to float16's limit. So
    under float16 that stream is in float32, up to `final_norm`.
    """

    def __init__(self, config: BertConfig, scope: str) -> None:
        super().__init__(config, scope)
        hidden_size = config.hidden_size
        size = get_block_size(config, scope)

        is_local = has_local_attention(config, scope)
        self.attention = SelfAttention(config, f"{scope}/attention/self", is_local)
        self.attention_output = AddAndNorm(
            config, f"{scope}/attention/output", self.attention.context_size
        )

        shape = (hidden_size, size.units)
        self.intermediate = Dense(config, f"{scope}/intermediate/dense", shape)
        self.gate = Dense(config, f"{scope}/intermediate/gate", shape) if config.gated else None
        self.block_output = AddAndNorm(config, f"{scope}/output", size.units)

        self.attention_norm = self._create_optional_norm("attention")
        self.inner_norm = self._create_optional_norm("intermediate")
        self.final_norm = self._create_optional_norm("final")
        self.declare_output_width(hidden_size)

    def call(
        self,
        hidden_states: Tensor,
        packed: Packed,
        at: SelectedTokens | None = None,
        seed: Tensor | None = None,
        compute_dtype: str | None = None,
    ) -> Tensor:
        """Returns the next hidden states, (tokens, hidden_size), of all tokens or `at` some.

        Both parts compute in `compute_dtype`, which by default is that of `hidden_states`.
        """
        compute_dtype = compute_dtype or standardize_dtype(hidden_states.dtype)
        if self.config.pre_norm and compute_dtype == "float16":
            hidden_states = ops.cast(hidden_states, "float32")

        attention_input = _apply_optional_norm(hidden_states, self.attention_norm)
        attention_input = ops.cast(attention_input, compute_dtype)
        context = self.attention(attention_input, packed, at=at, seed=seed)
        if at is not None:
            hidden_states = ops.take(hidden_states, at.compute_indices(packed), axis=0)
        attention_output = self.attention_output(hidden_states, context, seed)

        feed_forward_input = _apply_optional_norm(attention_output, self.inner_norm)
        feed_forward_input = ops.cast(feed_forward_input, compute_dtype)
        intermediate = self.intermediate(feed_forward_input)  # (tokens, intermediate_size)
        intermediate = apply_activation(intermediate, self.config.hidden_act)
        if self.gate is not None:
            intermediate = intermediate * self.gate(feed_forward_input)
        output = self.block_output(attention_output, intermediate, seed)
        if self.final_norm is None:
            return output
        return ops.cast(self.final_norm(output), compute_dtype)

    def _create_optional_norm(self, part: str) -> LayerNorm | None:
        if part not in list_block_norms(self.config, self.scope):
            return None
        return LayerNorm(self.config, f"{self.scope}/{part}")


class AddAndNorm(Layer):
    """The end of either half of a block: a dense layer, dropout, the residual sum and any norm."""

    def __init__(self, config: BertConfig, scope: str, input_size: int) -> None:
        super().__init__(config, scope, name="_".join(scope.split("/")[-2:]))
        self.dense = Dense(config, f"{scope}/dense", (input_size, config.hidden_size))
        self.norm = None if config.pre_norm else LayerNorm(config, scope)

    def call(self, residual: Tensor, update: Tensor, seed: Tensor | None = None) -> Tensor:
        """Projects `update` to the hidden size, and adds it to `residual`."""
        is_same_dtype = update.dtype == residual.dtype
        update = self.dense(update) if is_same_dtype else self._project_to_float32(update)
        update = dropout(update, self.config.hidden_dropout_prob, seed=seed, scope=self.scope)
        return _apply_optional_norm(residual + update, self.norm)

    def _project_to_float32(self, update: Tensor) -> Tensor:
        """Applies the dense layer in float16, for a result that only float32 may hold."""
        kernel = ops.cast(self.dense.kernel, update.dtype)
        product = ops.matmul(update * (1 / _FLOAT16_HEADROOM), kernel)
        product = ops.cast(product, "float32") * _FLOAT16_HEADROOM
        return product if self.dense.bias is None else product + self.dense.bias


class Pooler(Dense):
    """A dense layer with BERT's tanh, DistilBERT's ReLU, or ModernBERT's activation and norm."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, POOLER_SCOPE, (config.hidden_size, config.hidden_size))
        self.name = "pooler"
        self.norm = LayerNorm(config, POOLER_SCOPE) if config.pooler == "normed" else None
        self.declare_output_width(config.hidden_size)

    def call(self, x: Tensor) -> Tensor:
        """Transforms each vector of (vectors, hidden_size)."""
        x = super().call(x)
        if self.norm is not None:
            return self.norm(apply_activation(x, self.config.hidden_act))
        if self.config.pooler == "relu":
            return ops.relu(x)
        return ops.tanh(x)


def _apply_optional_norm(x: Tensor, norm: LayerNorm | None) -> Tensor:
    return x if norm is None else norm(x)
