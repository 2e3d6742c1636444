"""The model that is pretrained: the encoder, and the heads of MLM and NSP."""

from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from tfbert.configs.model import ModelConfig
from tfbert.model.attention import Places
from tfbert.model.encoder import Encoder
from tfbert.model.heads import LinearMlmHead, MlmHead, NspHead
from tfbert.model.randomness import Tensor
from tfbert.text.packing import Packed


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
