"""The model that is fine-tuned: one encoder, and a head for each task."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from typing import Any, Self

import keras
from keras import ops

from tfbert.configs.model import AT_PADDING, ModelConfig
from tfbert.model.encoder import Encoder, Inputs, keras_options, unpacked
from tfbert.model.heads import TaskHead
from tfbert.model.randomness import Tensor
from tfbert.text.features import Features, Layout
from tfbert.text.packing import Packed, a_row_each
from tfbert.text.rearrange import prefixed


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
            own = {t: each for t, each in examples.items() if self.config.prefix_id(t) == prefix_id}
            packed = a_row_each(self._prefixed(features, prefix_id), ops)
            outputs |= self._outputs(packed, own, seed, perturbation)
        return outputs

    def _prefixed(self, features: Features, prefix_id: int | None) -> Features:
        if prefix_id is None:
            return features
        with_room = Features(*(ops.pad(each, [(0, 0), (0, 1)]) for each in features))
        return prefixed(with_room, prefix_id, self.layout, ops)

    def _outputs(
        self,
        packed: Packed,
        examples: Mapping[str, Tensor | None],
        seed: Tensor | None,
        perturbation: Tensor | None,
    ) -> dict[str, Tensor]:
        """One pass of the encoder, and each task's head on its own examples."""
        encoder, pooling = self.encoder, self.config.pooling
        heads = {head.head.task: head for head in self.heads if head.head.task in examples}
        hidden = encoder.below_last(packed, seed, perturbation)
        if self.config.head_kind == "bert":
            hidden = hidden._replace(x=encoder.last(hidden))
        # Heads without a block of their own share the last block's work.
        pooled = cache(lambda: encoder.pool(hidden, pooling))
        tokens = cache(lambda: encoder.last(hidden))
        outputs = {}
        for task, head in heads.items():
            own, block = examples[task], head.block
            if head.head.per_token:
                x = block(hidden.x, packed, seed=seed) if block else tokens()
                outputs[task] = unpacked(
                    head(encoder.for_token_heads(x), seed), packed, own, AT_PADDING
                )
            elif block:
                outputs[task] = head(encoder.pool(hidden, pooling, own, block), seed)
            else:
                x = pooled() if own is None else ops.take(pooled(), own, axis=0)
                outputs[task] = head(x, seed)
        return outputs

    def get_config(self) -> dict[str, Any]:
        own = {"config": asdict(self.config), "layout": asdict(self.layout)}
        return keras_options(self) | own | {"pooler": self.encoder.pooler is not None}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        options = dict(config)
        model, layout = ModelConfig.from_json(options.pop("config")), options.pop("layout")
        return cls(model, Layout(**layout), **options)
