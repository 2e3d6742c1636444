"""The BERT encoder, as a Keras model."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, Self

import keras
from keras import ops

from tfbert.configs.model import BertConfig
from tfbert.configs.weights import block_scope
from tfbert.errors import TfbertError
from tfbert.model.attention import Places
from tfbert.model.heads import Pooler
from tfbert.model.layers import dropout
from tfbert.model.randomness import Tensor
from tfbert.model.transformer import Embeddings, TransformerBlock
from tfbert.settings.choices import EmbeddingPooling, Pooling
from tfbert.text.features import Features
from tfbert.text.packing import Packed, a_row_each

Inputs = Mapping[str, Tensor] | Features | Packed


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
        self.blocks = [
            TransformerBlock(config, block_scope(n)) for n in range(config.num_hidden_layers)
        ]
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
            x = _mean(block(x, packed, seed=seed), packed, examples)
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
        own = {"config": asdict(self.config), "pooler": self.pooler is not None}
        return keras_options(self) | own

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


def _mean(x: Tensor, packed: Packed, examples: Tensor) -> Tensor:
    members = ops.equal(examples[:, None], ops.reshape(packed.example_ids, [1, -1]))
    members = ops.cast(members, "float32")
    weights = members / ops.maximum(ops.sum(members, axis=1, keepdims=True), 1.0)
    return ops.matmul(ops.cast(weights, x.dtype), x)
