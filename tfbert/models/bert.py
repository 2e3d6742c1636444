"""The BERT encoder, as a Keras model on packed rows.

Hidden states are matrices with a row for each token, so that a dense layer is one matrix product.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, Self

import keras
import numpy as np
from keras import ops

from tfbert.models.layers import KEPT_IDS, Dense, Layer, LayerNorm, Tensor, activation, dropout
from tfbert.models.packing import Packed, a_row_each
from tfbert.pretrained.weights import POOLER, block_index, block_norms, block_scope, rotary_rates
from tfbert.runtime.config import BertConfig, EmbeddingPooling, Pooling
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.features import Features

_MASKED = -1e9

Inputs = Mapping[str, Tensor] | Features | Packed


class Places(NamedTuple):
    """Some tokens of a batch: the same number from each of some rows."""

    columns: Tensor  # (n, tokens from each)
    rows: Tensor | None = None  # (n,); None is every row

    def indices(self, packed: Packed) -> Tensor:
        """Where they stand among the hidden states."""
        rows = ops.arange(ops.shape(self.columns)[0]) if self.rows is None else self.rows
        return ops.reshape(rows[:, None] * ops.shape(packed.input_ids)[1] + self.columns, [-1])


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
            length = config.max_position_embeddings
            self.positions = self.weight("position_embeddings", length, width)
        self.norm = LayerNorm(config, self.scope)
        self._row_of = None
        if kept is not None:
            self._row_of = np.zeros(config.vocab_size, np.int32)
            self._row_of[kept.astype(int)] = range(rows)
        self.summarized_as(width)

    def call(self, packed: Packed) -> Tensor:
        ids = ops.reshape(packed.input_ids, [-1])
        rows = ids if self._row_of is None else ops.take(self._row_of, ids)
        x = ops.take(self.words, rows, axis=0)
        if self.segments is not None:
            segments = packed.segment_ids * int(self.config.type_vocab_size > 1)
            x += ops.take(self.segments, ops.reshape(segments, [-1]), axis=0)
        if self.positions is not None:
            x += ops.take(self.positions, ops.reshape(packed.position_ids, [-1]), axis=0)
        return self.norm(x)


class SelfAttention(Layer):
    """Multi-head attention, in which a token sees only its own example or, if local, a part."""

    def __init__(self, config: BertConfig, scope: str, is_local: bool = False) -> None:
        super().__init__(config, scope, name="attention")
        self.width, self.heads = config.hidden_size, config.num_attention_heads
        self.size = self.width // self.heads
        self.reach = config.local_reach if is_local else None
        self.theta = config.local_theta if is_local else config.rotary_theta
        self.query = Dense(config, f"{scope}/query", self.width, self.width)
        self.key = Dense(config, f"{scope}/key", self.width, self.width)
        self.value = Dense(config, f"{scope}/value", self.width, self.width)

    def call(
        self, x: Tensor, packed: Packed, at: Places | None = None, seed: Tensor | None = None
    ) -> Tensor:
        context = self._everywhere(x, packed, seed) if at is None else self._at(x, packed, at, seed)
        return ops.reshape(context, [-1, self.width])

    def _everywhere(self, x: Tensor, packed: Packed, seed: Tensor | None) -> Tensor:
        length, positions = ops.shape(packed.input_ids)[1], packed.position_ids
        query, key = (self._rotated(each(x), positions) for each in (self.query, self.key))
        query, key, value = (
            ops.transpose(ops.reshape(each, [-1, length, self.heads, self.size]), [0, 2, 1, 3])
            for each in (query, key, self.value(x))
        )
        owners = packed.example_ids
        visible = ops.equal(owners[:, None, :, None], owners[:, None, None, :])
        if self.reach is not None:
            places = ops.arange(length)
            visible &= ops.abs(places[:, None] - places) <= self.reach
        attention = self._softmax(ops.matmul(query, ops.swapaxes(key, 2, 3)), visible, seed)
        return ops.transpose(ops.matmul(attention, value), [0, 2, 1, 3])

    def _at(self, x: Tensor, packed: Packed, at: Places, seed: Tensor | None) -> Tensor:
        """Projects no other token, as q·(xW) = (qWᵀ)·x for keys and p(xW) = (px)W for values.

        Rotary positions turn each key by itself, so with those the keys are projected after all.
        """
        width, heads, size = self.width, self.heads, self.size
        length, n = ops.shape(packed.input_ids)[1], ops.shape(at.columns)[1]

        def chosen_rows(each: Tensor) -> Tensor:
            return each if at.rows is None else ops.take(each, at.rows, axis=0)

        def by_head(dense: Dense) -> Tensor:
            return ops.reshape(ops.cast(dense.kernel, x.dtype), [width, heads, size])

        def bias(dense: Dense) -> Tensor:
            if dense.bias is None:
                return 0
            return ops.reshape(ops.cast(dense.bias, x.dtype), [heads, size])

        tokens, chosen = chosen_rows(ops.reshape(x, [-1, length, width])), at.indices(packed)
        asking = ops.reshape(ops.take(ops.reshape(packed.example_ids, [-1]), chosen), [-1, n, 1])
        visible = ops.equal(asking, chosen_rows(packed.example_ids)[:, None, :])
        if self.reach is not None:
            distances = ops.abs(at.columns[:, :, None] - ops.arange(length, dtype="int32"))
            visible &= distances <= self.reach

        positions = ops.take(ops.reshape(packed.position_ids, [-1]), chosen)
        query = self._rotated(self.query(ops.take(x, chosen, axis=0)), positions)
        if self.theta:
            keys = self._rotated(self.key(x), packed.position_ids)
            keys = chosen_rows(ops.reshape(keys, [-1, length, heads, size]))
            scores = ops.einsum("rqhs,rths->rqht", ops.reshape(query, [-1, n, heads, size]), keys)
            scores = ops.reshape(scores, [-1, n * heads, length])
        else:
            query = ops.reshape(query, [-1, heads, size])
            probe = ops.einsum("qhs,whs->qhw", query, by_head(self.key))
            probe = ops.reshape(probe, [-1, n * heads, width])
            scores = ops.matmul(probe, ops.swapaxes(tokens, 1, 2))
            scores += ops.reshape(ops.sum(query * bias(self.key), axis=-1), [-1, n * heads, 1])
        attention = self._softmax(scores, ops.repeat(visible, heads, axis=1), seed)

        mixed = ops.reshape(ops.matmul(attention, tokens), [-1, heads, width])
        # After dropout the attention no longer sums to one, so the bias is weighted like a value.
        total = ops.reshape(ops.sum(attention, axis=-1), [-1, heads, 1])
        return ops.einsum("qhw,whs->qhs", mixed, by_head(self.value)) + total * bias(self.value)

    def _rotated(self, x: Tensor, positions: Tensor) -> Tensor:
        """Rotary positions (Su et al., 2021): each pair of values turns at a rate of its own."""
        if not self.theta:
            return x
        rates = rotary_rates(self.theta, self.size)
        angles = ops.cast(ops.reshape(positions, [-1, 1, 1]), "float32") * rates
        cos, sin = (ops.cast(each, x.dtype) for each in (ops.cos(angles), ops.sin(angles)))
        a, b = ops.split(ops.reshape(x, [-1, self.heads, self.size]), 2, axis=-1)
        turned = ops.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)
        return ops.reshape(turned, [-1, self.width])

    def _softmax(self, scores: Tensor, visible: Tensor, seed: Tensor | None) -> Tensor:
        scaled = ops.cast(scores, "float32") * (1 / math.sqrt(self.size))
        attention = ops.cast(ops.softmax(ops.where(visible, scaled, _MASKED)), scores.dtype)
        return dropout(attention, self.config.attention_probs_dropout_prob, seed, self.scope)


class TransformerBlock(Layer):
    """Self-attention and then a feed-forward network, each added to its input.

    BERT normalises each sum. With `pre_norm`, each part's input is normalised instead.
    """

    def __init__(self, config: BertConfig, scope: str) -> None:
        super().__init__(config, scope)
        width, inner, index = config.hidden_size, config.intermediate_size, block_index(f"{scope}/")

        def norm(part: str) -> LayerNorm | None:
            has_norm = part in block_norms(config, index)
            return LayerNorm(config, f"{scope}/{part}") if has_norm else None

        is_local = bool((index or 0) % config.global_every)
        self.attention = SelfAttention(config, f"{scope}/attention/self", is_local)
        self.attention_output = AddAndNorm(config, f"{scope}/attention/output", width)
        self.intermediate = Dense(config, f"{scope}/intermediate/dense", width, inner)
        gate = f"{scope}/intermediate/gate"
        self.gate = Dense(config, gate, width, inner) if config.gated else None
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


class Pooler(Dense):
    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, POOLER, config.hidden_size, config.hidden_size)
        self.name = "pooler"
        self.norm = LayerNorm(config, POOLER) if config.pooler == "normed" else None
        self.summarized_as(config.hidden_size)

    def call(self, x: Tensor) -> Tensor:
        x = super().call(x)
        if self.norm:
            return self.norm(activation(x, self.config.hidden_act))
        return ops.relu(x) if self.config.pooler == "relu" else ops.tanh(x)


class Hidden(NamedTuple):
    """A pass that has stopped before its last block, which can then run only where it is read."""

    x: Tensor
    packed: Packed
    seed: Tensor | None  # of dropout; None turns it off


@keras.saving.register_keras_serializable("tfbert")
class Encoder(keras.Model):
    """From `input_ids`, `input_mask` and `segment_ids` to `sequence_output` and `pooled_output`."""

    def __init__(self, config: BertConfig, pooler: bool = True, **options: Any) -> None:
        super().__init__(**{"name": "bert", "autocast": False} | options)
        self.config = config
        self.embeddings = Embeddings(config)
        scopes = map(block_scope, range(config.num_hidden_layers))
        self.blocks = [TransformerBlock(config, scope) for scope in scopes]
        self.pooler = Pooler(config) if pooler else None
        self.seeds = keras.random.SeedGenerator()
        self.built = True

    def call(self, inputs: Inputs, training: bool = False) -> dict[str, Tensor]:
        """The two outputs share no work in the last block, so a graph drops the unread one."""
        packed = inputs if isinstance(inputs, Packed) else a_row_each(self.padded(inputs), ops)
        hidden = self.below_last(packed, self.dropout_seed(training))
        shape = *ops.shape(packed.input_ids), self.config.hidden_size
        outputs = {"sequence_output": ops.reshape(self.last(hidden), shape)}
        return outputs | ({"pooled_output": self.pool(hidden, "pooler")} if self.pooler else {})

    def below_last(
        self, packed: Packed, seed: Tensor | None = None, perturbation: Tensor | None = None
    ) -> Hidden:
        """A perturbation is added to the embeddings. Half precision would round it away."""
        x = self.embeddings(packed)
        x = ops.cast(x, self.compute_dtype) if perturbation is None else x + perturbation
        x = dropout(x, self.config.hidden_dropout_prob, seed, self.embeddings.scope)
        for block in self.blocks[:-1]:
            x = block(x, packed, seed=seed)
        return Hidden(x, packed, seed)

    def last(self, hidden: Hidden, at: Places | None = None) -> Tensor:
        """The last hidden states of all tokens, or of only those `at` some places."""
        return self.blocks[-1](hidden.x, hidden.packed, at, hidden.seed)

    def pool(
        self,
        hidden: Hidden,
        pooling: Pooling,
        examples: Tensor | None = None,
        block: TransformerBlock | None = None,
    ) -> Tensor:
        """A vector for each example, or for some. A head's own `block` may be the last one."""
        (x, packed, seed), block = hidden, block or self.blocks[-1]
        if examples is None:
            examples = ops.arange(ops.shape(packed.rows)[0])
        if (self.config.pooler_reads if pooling == "pooler" else pooling) == "mean":
            x = mean_of_tokens(block(x, packed, seed=seed), packed, examples)
        else:
            at = Places(ops.take(packed.starts, examples)[:, None], ops.take(packed.rows, examples))
            x = block(x, packed, at, seed)
        if pooling != "pooler":
            return x
        if self.pooler is None:
            raise TfbertError("This model has no pooler. Use the pooling mean or cls.")
        return self.pooler(x)

    def for_token_heads(self, x: Tensor) -> Tensor:
        """What those read of the last hidden states."""
        return self.pooler(x) if self.pooler and self.config.pooler == "normed" else x

    def embed(self, packed: Packed, pooling: EmbeddingPooling, layers: Sequence[int]) -> Tensor:
        """The vectors of these blocks, side by side. The pooling `none` keeps every token's."""
        x, vectors = ops.cast(self.embeddings(packed), self.compute_dtype), {}
        for index, block in enumerate(self.blocks[: max(layers) + 1]):
            below = Hidden(x, packed, None)
            x = block(x, packed)  # a graph drops this where nothing reads it
            if index in layers and pooling == "none":
                vectors[index] = unpacked(x, packed, None, 0.0)
            elif index in layers and pooling != "none":
                vectors[index] = self.pool(below, pooling, block=block)
        return ops.concatenate([vectors[index] for index in layers], axis=-1)

    def padded(self, inputs: Mapping[str, Tensor] | Features) -> Features:
        """A caller's features, checked. XLA would not notice a position beyond the table."""
        named = inputs._asdict() if isinstance(inputs, Features) else inputs
        if not isinstance(named, Mapping) or not set(Features._fields) <= set(named):
            raise TfbertError(
                "The model takes a dict of input_ids, input_mask and segment_ids, such as "
                "tfbert.load_tokenizer makes."
            )
        features = Features(*(ops.cast(named[name], "int32") for name in Features._fields))
        length, most = features.input_ids.shape[1], self.config.max_position_embeddings
        if isinstance(length, int) and length > most:
            raise TfbertError(
                f"The features have length {length}, but the model has only {most} positions. "
                "Give load_tokenizer a lower max_seq_length."
            )
        return features

    def dropout_seed(self, training: bool) -> Tensor | None:
        """For Keras's own `fit`. tfbert's loop brings the seed of its step."""
        return keras.random.randint((), 0, 2**31 - 1, seed=self.seeds) if training else None

    def compute_mask(self, inputs: Inputs, mask: Any = None) -> dict[str, Tensor | None] | None:
        """Layers on top, such as GlobalAveragePooling1D, then leave the padding out."""
        if not isinstance(inputs, Mapping):
            return None
        masks = {"sequence_output": ops.cast(inputs["input_mask"], "bool")}
        return masks | ({"pooled_output": None} if self.pooler else {})

    def get_config(self) -> dict[str, Any]:
        values = {"config": asdict(self.config), "pooler": self.pooler is not None}
        return keras_options(self) | values

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        options = dict(config)
        return cls(BertConfig(**options.pop("config")), **options)


def keras_options(model: keras.Model) -> dict[str, Any]:
    dtype = keras.dtype_policies.serialize(model.dtype_policy)
    return {"name": model.name, "trainable": model.trainable, "dtype": dtype}


def unpacked(x: Tensor, packed: Packed, examples: Tensor | None, padding: float) -> Tensor:
    """From a row for each packed token to the shape (examples, length, width)."""
    if examples is None:
        examples = ops.arange(ops.shape(packed.rows)[0], dtype="int32")
    length = ops.shape(packed.input_ids)[1]
    columns = ops.take(packed.starts, examples)[:, None] + ops.arange(length, dtype="int32")
    index = ops.take(packed.rows, examples)[:, None] * length + ops.minimum(columns, length - 1)
    is_own = ops.equal(ops.take(ops.reshape(packed.example_ids, [-1]), index), examples[:, None])
    return ops.where((is_own & (columns < length))[..., None], ops.take(x, index, axis=0), padding)


def mean_of_tokens(x: Tensor, packed: Packed, examples: Tensor) -> Tensor:
    members = ops.equal(examples[:, None], ops.reshape(packed.example_ids, [1, -1]))
    members = ops.cast(members, "float32")
    weights = members / ops.maximum(ops.sum(members, axis=1, keepdims=True), 1.0)
    return ops.matmul(ops.cast(weights, x.dtype), x)
