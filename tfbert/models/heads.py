"""What stands on the encoder: a head for each task, or the heads of pretraining."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from typing import Any, Self

import keras
from keras import ops

from tfbert.models.bert import (
    Encoder,
    Inputs,
    Places,
    TransformerBlock,
    keras_options,
    mean_of_tokens,
    unpacked,
)
from tfbert.models.layers import Dense, Layer, LayerNorm, Tensor, activation, dropout
from tfbert.models.packing import Packed, a_row_each
from tfbert.pretrained.weights import LINEAR_MLM, MLM, NSP, head_scope
from tfbert.runtime.config import AT_PADDING, BertConfig, HeadConfig, ModelConfig
from tfbert.runtime.features import Features, Layout, prefixed


class TaskHead(Layer):
    """From each example's or token's vector to a task's float32 outputs."""

    def __init__(self, model: ModelConfig, head: HeadConfig) -> None:
        name = re.sub(r"[^A-Za-z0-9_-]", "_", head.task)  # all that TensorFlow allows in one
        super().__init__(model.encoder, head_scope(head.task), name=f"head_{name}")
        config, scope, width = self.config, self.scope, self.config.hidden_size
        self.head, self.rate = head, model.head_dropout
        # Only the studies' heads have these two. The model runs the block before it pools.
        has_block = model.head_kind == "bert"
        self.block = TransformerBlock(config, f"{scope}/layer") if has_block else None
        scopes = (f"{scope}/{name}" for name in model.hidden_head_layers)
        self.hidden = [Dense(config, each, width, width, is_head=True) for each in scopes]
        self.dense = Dense(config, f"{scope}/output", width, head.outputs, is_head=True)
        self.summarized_as(head.outputs)

    def call(self, x: Tensor, seed: Tensor | None = None) -> Tensor:
        gelu = "gelu_tanh" if self.config.hidden_act == "relu" else self.config.hidden_act
        x = dropout(x, self.rate, seed, self.scope)
        for dense in self.hidden:
            x = dropout(activation(dense(x), gelu), self.rate, seed, dense.scope)
        return self.head.center + self.head.scale * ops.cast(self.dense(x), "float32")


@keras.saving.register_keras_serializable("tfbert")
class MultitaskModel(keras.Model):
    """From `input_ids`, `input_mask` and `segment_ids` to each task's logits, or its number.

    A task that reads every token has logits for each, which are very low at the padding.
    """

    def __init__(
        self, config: ModelConfig, layout: Layout, pooler: bool = False, **options: Any
    ) -> None:
        """With `pooler`, the encoder has one even if the heads do not read it."""
        super().__init__(**{"name": "multitask", "autocast": False} | options)
        self.config, self.layout = config, layout
        pooler = pooler or config.reads_pooler
        self.encoder = Encoder(config.encoder, pooler, dtype=self.dtype_policy)
        self.heads = [TaskHead(config, head) for head in config.heads]
        self.built = True

    def call(
        self,
        inputs: Inputs,
        examples: Mapping[str, Tensor | None] | None = None,
        seed: Tensor | None = None,
        perturbation: Tensor | None = None,
        training: bool = False,
    ) -> dict[str, Tensor]:
        """`examples` names the tasks to answer, each with its own examples, or None for all.

        Padded features get each task's prefix here. Packed rows must have theirs already.
        """
        examples = examples or {head.task: None for head in self.config.heads}
        seed = self.encoder.dropout_seed(training) if seed is None else seed
        if isinstance(inputs, Packed):
            return self._outputs(inputs, examples, seed, perturbation)
        features = self.encoder.padded(inputs)
        outputs: dict[str, Tensor] = {}
        for prefix_id in dict.fromkeys(map(self.config.prefix_id, examples)):
            alike = {t: v for t, v in examples.items() if self.config.prefix_id(t) == prefix_id}
            packed = a_row_each(self._prefixed(features, prefix_id), ops)
            outputs |= self._outputs(packed, alike, seed, perturbation)
        return outputs

    def with_vectors(self, packed: Packed, task: str) -> Tensor:
        """What `WithVectors` asks for, in one pass."""
        encoder, [head] = self.encoder, (each for each in self.heads if each.head.task == task)
        hidden = encoder.below_last(packed)
        lower = mean_of_tokens(hidden.x, packed, ops.arange(ops.shape(packed.rows)[0]))
        hidden = hidden._replace(x=encoder.last(hidden)) if head.block else hidden
        upper = encoder.pool(hidden, self.config.pooling, block=head.block)
        return ops.concatenate([head(upper), lower, upper], axis=1)

    def _prefixed(self, features: Features, prefix_id: int | None) -> Features:
        if prefix_id is None:
            return features
        with_room = Features(*(ops.pad(each, [(0, 0), (0, 1)]) for each in features))
        return prefixed(with_room, prefix_id, self.layout, ops)

    def _outputs(
        self, packed: Packed, examples: Mapping[str, Tensor], seed: Tensor, perturbation: Tensor
    ) -> dict[str, Tensor]:
        """One pass of the encoder, and each task's head on its own examples."""
        encoder, pooling = self.encoder, self.config.pooling
        hidden = encoder.below_last(packed, seed, perturbation)
        # The heads share the last block's work.
        pooled = cache(lambda: encoder.pool(hidden, pooling))
        tokens = cache(lambda: encoder.last(hidden))

        def outputs(head: TaskHead, chosen: Tensor | None) -> Tensor:
            if head.head.per_token:
                x = head.block(tokens(), packed, seed=seed) if head.block else tokens()
                return unpacked(head(encoder.for_token_heads(x), seed), packed, chosen, AT_PADDING)
            if head.block:
                x = encoder.pool(hidden._replace(x=tokens()), pooling, chosen, head.block)
                return head(x, seed)
            return head(pooled() if chosen is None else ops.take(pooled(), chosen, axis=0), seed)

        heads = {head.head.task: head for head in self.heads if head.head.task in examples}
        return {task: outputs(head, examples[task]) for task, head in heads.items()}

    def get_config(self) -> dict[str, Any]:
        values = {"config": asdict(self.config), "layout": asdict(self.layout)}
        return keras_options(self) | values | {"pooler": self.encoder.pooler is not None}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        options = dict(config)
        model, layout = ModelConfig.from_json(options.pop("config")), options.pop("layout")
        return cls(model, Layout(**layout), **options)


class MlmHead(Layer):
    """A logit for each word of the vocabulary, from its embedding."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, MLM, name="mlm")
        self.dense = Dense(config, f"{MLM}/transform/dense", config.hidden_size, config.hidden_size)
        self.norm = LayerNorm(config, f"{MLM}/transform")
        self.bias = self.weight("output_bias", config.vocab_size)

    def call(self, x: Tensor, words: Tensor) -> Tensor:
        x = self.norm(activation(self.dense(x), self.config.hidden_act))
        x = ops.matmul(x, ops.transpose(ops.cast(words, x.dtype)))
        return ops.cast(x, "float32") + self.bias


class LinearMlmHead(Dense):
    """A logit for each word of the vocabulary, from weights of the head's own."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, LINEAR_MLM, config.hidden_size, config.vocab_size, is_head=True)
        self.name = "mlm"

    def call(self, x: Tensor) -> Tensor:
        return ops.cast(super().call(x), "float32")


class NspHead(Layer):
    """The logits of a true and of a random second text, from the pooler's output."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config, NSP, name="nsp")
        self.kernel = self.weight("output_weights", 2, config.hidden_size)
        self.bias = self.weight("output_bias", 2)

    def call(self, x: Tensor) -> Tensor:
        x = ops.matmul(x, ops.transpose(ops.cast(self.kernel, x.dtype)))
        return ops.cast(x, "float32") + self.bias


class PretrainingModel(keras.Model):
    def __init__(self, config: ModelConfig, **options: Any) -> None:
        super().__init__(**{"name": "pretraining", "autocast": False} | options)
        self.config = config
        self.encoder = Encoder(config.encoder, pooler=config.nsp, dtype=self.dtype_policy)
        self.mlm = (MlmHead if config.mlm == "tied" else LinearMlmHead)(config.encoder)
        self.nsp = NspHead(config.encoder) if config.nsp else None
        self.built = True

    def call(
        self, packed: Packed, at: Places, chosen: Mapping[str, Tensor], seed: Tensor | None = None
    ) -> dict[str, Tensor]:
        """The logits of `mlm` and any `nsp`. `chosen` says which of the places each reads."""
        encoder = self.encoder
        x = encoder.last(encoder.below_last(packed, seed), at)
        tied = [encoder.embeddings.words] if self.config.mlm == "tied" else []
        logits = {"mlm": self.mlm(ops.take(x, chosen["mlm"], axis=0), *tied)}
        if self.nsp and encoder.pooler:
            logits["nsp"] = self.nsp(encoder.pooler(ops.take(x, chosen["nsp"], axis=0)))
        return logits
