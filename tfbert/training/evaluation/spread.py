"""Scoring on all of a worker's devices, each with a copy of the model and a share of the rows."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfbert.configs.weights import Weights
from tfbert.model.variables import set_weights
from tfbert.runs.folder import Run
from tfbert.runs.inference import Predictor
from tfbert.runs.models import inference_model
from tfbert.serving.pipeline import Embedding
from tfbert.text.features import Features
from tfbert.threads import prefetch


class SpreadPredictor:
    def __init__(
        self, run: Run, weights: Weights, devices: Sequence[str], batch_size: int, xla: bool
    ) -> None:
        self._predictors, self._batch_size = {}, batch_size
        for device in devices:
            with tf.device(device):
                self._predictors[device] = Predictor(inference_model(run, weights), batch_size, xla)

    def set_weights(self, weights: Weights) -> None:
        for each in self._predictors.values():
            set_weights(each.model, weights)

    def __call__(self, features: Features, wanted: str | Embedding) -> np.ndarray:
        def outputs(share: tuple[str, np.ndarray]) -> np.ndarray:
            device, rows = share
            with tf.device(device):
                return self._predictors[device](Features(*(f[rows] for f in features)), wanted)

        count = len(features.input_ids)
        parts = min(len(self._predictors), -(-count // self._batch_size))
        shares = zip(self._predictors, np.array_split(np.arange(count), parts), strict=False)
        return np.concatenate(list(prefetch(outputs, shares, parts)))
