"""The vectors of an encoder that is not being trained, which a linear probe is fitted to."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from tfbert.models.engines import EngineUse, choose_engine
from tfbert.models.model import Model
from tfbert.runtime.engine import EmbeddingSpec, Engine
from tfbert.runtime.layout import Features
from tfbert.runtime.model_config import ModelConfig


class FrozenEncoder:
    """Gives what a head on this model would read. It starts its engine at the first use."""

    def __init__(
        self, model: Model, use: EngineUse, *, xla: bool = True, batch_size: int = 128
    ) -> None:
        """The model's config has the pooling, and its layout has the length."""
        config = ModelConfig(model.encoder, heads=(), pooling=model.config.pooling)
        self.model = replace(model, config=config, trained_tasks=())
        self._use = use
        self._xla = xla
        self._batch_size = batch_size

    @cached_property
    def engine(self) -> Engine:
        return choose_engine(self.model, self._use, batch_size=self._batch_size, xla=self._xla)

    def embed(self, features: Features, *, per_token: bool = False) -> np.ndarray:
        """Returns [records, hidden] or, for a head on every token, [records, length, hidden]."""
        if per_token:
            return self.engine.embed(features, EmbeddingSpec("none", for_token_heads=True))
        return self.engine.embed(features, EmbeddingSpec(self.model.config.pooling))
