"""The BERT encoder, as a Keras model.

It runs on packed rows, which hold several examples each (see `packing.py`). Hidden states have the
shape (rows * length, hidden_size), so that a dense layer is one matrix product.

A forward pass has two steps. `run_lower_blocks` runs all blocks but the last. `run_last_block` or
`pool` then runs the last one, and only at the tokens that a head reads.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, Self

import keras
from keras import ops

from tfbert.models.encoder_layers import Embeddings, Pooler, TransformerBlock
from tfbert.models.packed_tokens import (
    SelectedTokens,
    average_tokens,
    list_examples,
    select_cls_tokens,
    unpack_tokens,
)
from tfbert.models.packing import Packed, pack_one_per_row
from tfbert.models.random_numbers import dropout
from tfbert.models.tensors import Tensor
from tfbert.pretrained.architecture import uses_mean_pooling
from tfbert.pretrained.names import get_block_scope
from tfbert.runtime.choices import EmbeddingPooling, Pooling
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.layout import Features
from tfbert.runtime.model_config import BertConfig

Inputs = Mapping[str, Tensor] | Features | Packed

_MAX_SEED = 2**31 - 1


class BlockInput(NamedTuple):
    """A forward pass that has stopped before a block, usually the last."""

    hidden_states: Tensor  # (rows * length, hidden_size)
    packed: Packed
    seed: Tensor | None  # of dropout; None turns dropout off
    compute_dtype: str  # of the blocks; the hidden states between them may be in float32 even so

    def run(self, block: TransformerBlock, at: SelectedTokens | None = None) -> Tensor:
        """Returns the block's output, (tokens, hidden_size), for all tokens or `at` some."""
        return block(
            self.hidden_states, self.packed, at=at, seed=self.seed, compute_dtype=self.compute_dtype
        )


@keras.saving.register_keras_serializable("tfbert")
class Encoder(keras.Model):
    """Maps `input_ids`, `input_mask` and `segment_ids` to `sequence_output` and `pooled_output`.

    The inputs have the shape (batch, length). `sequence_output` is (batch, length, hidden_size),
    and `pooled_output`, which only an encoder with a pooler has, is (batch, hidden_size).
    """

    def __init__(self, config: BertConfig, pooler: bool = True, **options: Any) -> None:
        options.setdefault("name", "bert")
        options.setdefault("autocast", False)
        super().__init__(**options)
        self.config = config
        self.embeddings = Embeddings(config)
        self.blocks = [
            TransformerBlock(config, get_block_scope(index))
            for index in range(config.num_hidden_layers)
        ]
        self.pooler = Pooler(config) if pooler else None
        self.seeds = keras.random.SeedGenerator()
        self.built = True

    def call(self, inputs: Inputs, training: bool = False) -> dict[str, Tensor]:
        """Returns both outputs. Each runs the last block itself, so a graph drops an unread one."""
        if isinstance(inputs, Packed):
            packed = inputs
        else:
            packed = pack_one_per_row(self.parse_features(inputs), ops)
        block_input = self.run_lower_blocks(packed, self.draw_dropout_seed(training))

        rows, length = ops.shape(packed.input_ids)
        hidden_states = self.run_last_block(block_input)
        sequence_output = ops.reshape(hidden_states, (rows, length, self.config.hidden_size))
        outputs = {"sequence_output": sequence_output}
        if self.pooler is not None:
            outputs["pooled_output"] = self.pool(block_input, "pooler")
        return outputs

    def run_lower_blocks(
        self, packed: Packed, seed: Tensor | None = None, perturbation: Tensor | None = None
    ) -> BlockInput:
        """Runs the embeddings and all blocks but the last.

        A `perturbation` is added to the embeddings. The pass then stays in float32, because half
        precision would round the perturbation away.
        """
        hidden_states = self.embeddings(packed)
        if perturbation is None:
            compute_dtype = self.compute_dtype
            hidden_states = ops.cast(hidden_states, compute_dtype)
        else:
            compute_dtype = "float32"
            hidden_states = hidden_states + perturbation
        rate = self.config.hidden_dropout_prob
        hidden_states = dropout(hidden_states, rate, seed=seed, scope=self.embeddings.scope)
        block_input = BlockInput(hidden_states, packed, seed, compute_dtype)
        for block in self.blocks[:-1]:
            block_input = block_input._replace(hidden_states=block_input.run(block))
        return block_input

    def run_last_block(self, block_input: BlockInput, at: SelectedTokens | None = None) -> Tensor:
        """Returns the final hidden states, (tokens, hidden_size), of all tokens or `at` some."""
        return block_input.run(self.blocks[-1], at)

    def pool(
        self,
        block_input: BlockInput,
        pooling: Pooling,
        examples: Tensor | None = None,
        block: TransformerBlock | None = None,
    ) -> Tensor:
        """Runs the last block, and returns a vector for each example, as (examples, hidden_size).

        `examples` are the indices of those to return, or None for all. Another `block`, such as a
        head's own, may run in place of the encoder's last.
        """
        packed = block_input.packed
        if block is None:
            block = self.blocks[-1]
        if examples is None:
            examples = list_examples(packed)

        if uses_mean_pooling(self.config, pooling):
            vectors = average_tokens(block_input.run(block), packed, examples)
        else:
            cls_tokens = select_cls_tokens(packed, examples)
            vectors = block_input.run(block, at=cls_tokens)

        if pooling != "pooler":
            return vectors
        if self.pooler is None:
            raise TfbertError("This model has no pooler. Use the pooling mean or cls.")
        return self.pooler(vectors)

    def for_token_heads(self, hidden_states: Tensor) -> Tensor:
        """Returns what a token-level head reads. ModernBERT's heads read the pooler's output."""
        if self.pooler is not None and self.config.pooler == "normed":
            return self.pooler(hidden_states)
        return hidden_states

    def embed(self, packed: Packed, pooling: EmbeddingPooling, layers: Sequence[int]) -> Tensor:
        """Returns the pooled outputs of the blocks with these indices, concatenated.

        The shape is (examples, len(layers) * hidden_size). The pooling `none` keeps every token's
        vector, and gives (examples, length, len(layers) * hidden_size).
        """
        hidden_states = ops.cast(self.embeddings(packed), self.compute_dtype)
        vectors = {}
        for index, block in enumerate(self.blocks[: max(layers) + 1]):
            block_input = BlockInput(hidden_states, packed, None, self.compute_dtype)
            hidden_states = block_input.run(block)  # a graph drops this if nothing reads it
            if index not in layers:
                continue
            if pooling == "none":
                vectors[index] = unpack_tokens(hidden_states, packed, examples=None, padding=0.0)
            else:
                vectors[index] = self.pool(block_input, pooling, block=block)
        return ops.concatenate([vectors[index] for index in layers], axis=-1)

    def parse_features(self, inputs: Mapping[str, Tensor] | Features) -> Features:
        """Checks a caller's padded inputs, and returns them as int32 features."""
        by_name = inputs._asdict() if isinstance(inputs, Features) else inputs
        if not isinstance(by_name, Mapping) or not set(Features._fields) <= set(by_name):
            raise TfbertError(
                "The model takes a dict of input_ids, input_mask and segment_ids, such as "
                "tfbert.load_tokenizer makes."
            )
        features = Features._make(ops.cast(by_name[name], "int32") for name in Features._fields)

        # XLA would not notice a position beyond the end of the position embeddings.
        length = features.input_ids.shape[1]
        max_length = self.config.max_position_embeddings
        if isinstance(length, int) and length > max_length:
            raise TfbertError(
                f"The features have length {length}, but the model has only {max_length} "
                "positions. Give load_tokenizer a lower max_seq_length."
            )
        return features

    def draw_dropout_seed(self, training: bool) -> Tensor | None:
        """Returns a new seed in training, for Keras's `fit`. tfbert's loop passes its own seeds."""
        if not training:
            return None
        return keras.random.randint(shape=(), minval=0, maxval=_MAX_SEED, seed=self.seeds)

    def compute_mask(self, inputs: Inputs, mask: Any = None) -> dict[str, Tensor | None] | None:
        """Marks the padding, so that layers on top, such as GlobalAveragePooling1D, skip it."""
        if not isinstance(inputs, Mapping):
            return None
        masks = {"sequence_output": ops.cast(inputs["input_mask"], "bool")}
        if self.pooler is not None:
            masks["pooled_output"] = None
        return masks

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor's arguments, as a `.keras` file stores them."""
        return {
            **get_keras_options(self),
            "config": asdict(self.config),
            "pooler": self.pooler is not None,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Builds an encoder from the result of `get_config`."""
        options = dict(config)
        bert_config = BertConfig.from_json(options.pop("config"))
        return cls(bert_config, **options)


def get_keras_options(model: keras.Model) -> dict[str, Any]:
    """Returns the part of a model's config that belongs to `keras.Model` itself."""
    dtype = keras.dtype_policies.serialize(model.dtype_policy)
    return {"name": model.name, "trainable": model.trainable, "dtype": dtype}
