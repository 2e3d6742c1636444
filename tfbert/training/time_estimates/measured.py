"""Estimates from timings of this machine, for fitting a run into a time budget."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from tfbert.heads.linear_probe.train_vectors import Timing
from tfbert.models.cuda_kernels import warn_of_missing_kernels
from tfbert.models.tensorflow_backend import has_gpu, if_out_of_memory, without_tf32
from tfbert.runtime.choices import Precision
from tfbert.runtime.model_config import BertConfig
from tfbert.training.precision import estimate_bfloat16_speedup
from tfbert.training.time_estimates.xla import FORWARD_COMPILE_SECONDS

_TIMED_PRODUCTS = 8
# The tokens, the width and the inner width of a timed product. The first is a batch's.
_BATCH_PRODUCT = (4096, 384, 1536)
_LARGER_PRODUCTS = ((4096, 2048, 4096), (8192, 4096, 8192))
_MIN_PRODUCT_SECONDS = 0.005  # of a shorter time, too much is the call and the wait for its result
_SHARE_OF_PEAK = 0.55  # that an encoder reaches, of the speed of one large matrix product
_FORWARD_FLOPS_PER_WEIGHT = 2  # for each token
_UPDATE_FLOPS_PER_WEIGHT = 350  # what an update costs, as it waits for memory
_BACKWARD_FACTOR = 2.2  # times a layer's forward pass

_MIN_RELIABLE_TIMINGS = 7  # of fewer batches, most have compiled a shape
_MAX_SLOWDOWN = 3  # of an encoder against the matrix product, where the timings are too few
_BASE_COMPILE_SECONDS = 1.5  # for any depth
# What a run compiles, in multiples of the time for one shape of the forward pass.
_SCORING_COMPILES = 2
_TRAINING_COMPILES = 8


@if_out_of_memory("Measuring the speed", "Free the memory that other programs hold.")
@without_tf32()
def measure_flops_per_second(xla: bool) -> float:
    """Times float32 matrix products on the device that will train.

    They have the size of a batch's. A GPU that is too fast to be timed on those gets larger ones.
    """
    warn_of_missing_kernels()
    products = [_BATCH_PRODUCT, *_LARGER_PRODUCTS] if has_gpu() else [_BATCH_PRODUCT]
    for tokens, width, inner_width in products:
        seconds = _time_product(tokens, width, inner_width, xla=xla)
        if seconds >= _MIN_PRODUCT_SECONDS:
            break
    return 2 * tokens * width * inner_width / seconds


def _time_product(tokens: int, width: int, inner_width: int, *, xla: bool) -> float:
    inputs = tf.ones((tokens, width))
    kernel = tf.ones((width, inner_width))
    multiply = tf.function(lambda x: tf.reduce_max(tf.matmul(x, kernel)), jit_compile=xla)
    seconds = []
    for _ in range(_TIMED_PRODUCTS):
        began = time.perf_counter()
        float(multiply(inputs))  # reading the value waits for a GPU
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds))


def estimate_token_seconds(weights: float, flops_per_second: float) -> float:
    """Estimates a token's forward pass through layers of so many weights, without running them."""
    return _FORWARD_FLOPS_PER_WEIGHT * weights / (_SHARE_OF_PEAK * flops_per_second)


@dataclass(frozen=True)
class EncoderCosts:
    """How long one encoder takes on this machine."""

    config: BertConfig
    token_seconds: float  # of the forward pass
    compile_seconds: float  # of one shape of the forward pass
    flop_seconds: float

    @classmethod
    def from_timings(
        cls, timings: Sequence[Timing], config: BertConfig, flops_per_second: float
    ) -> Self:
        """Derives the costs from the times that the frozen encoder took for some batches."""
        layers = config.num_hidden_layers
        token_seconds = float(np.median([timing.seconds / timing.tokens for timing in timings]))
        if len(timings) < _MIN_RELIABLE_TIMINGS:  # only the machine's own speed is known
            token_flops = _FORWARD_FLOPS_PER_WEIGHT * layers * config.mean_layer_weights
            token_seconds = min(token_seconds, _MAX_SLOWDOWN * token_flops / flops_per_second)

        first_batch_delay = max(timings[0].seconds - token_seconds * timings[0].tokens, 0)
        # On a GPU, the first batch also loads its libraries, which no later compiling does again.
        max_compile_seconds = _BASE_COMPILE_SECONDS + FORWARD_COMPILE_SECONDS / 2 * layers
        return cls(
            config,
            token_seconds=token_seconds,
            compile_seconds=min(first_batch_delay, max_compile_seconds),
            flop_seconds=1 / flops_per_second,
        )

    @property
    def scoring_compile_seconds(self) -> float:
        """The time to compile all shapes that scoring meets."""
        return _SCORING_COMPILES * self.compile_seconds

    @property
    def training_compile_seconds(self) -> float:
        """The time to compile the training step."""
        return _TRAINING_COMPILES * self.compile_seconds

    def estimate_step_seconds(
        self, tokens: float, frozen_layers: int, precision: Precision
    ) -> float:
        """Estimates a training step: its forward pass, its backward pass and its update."""
        config = self.config
        trained_layers = config.num_hidden_layers - frozen_layers
        trained_weights = trained_layers * config.mean_layer_weights
        if not frozen_layers:  # the embeddings are frozen with any layer
            trained_weights += config.vocab_size * config.hidden_size
        update_seconds = trained_weights * _UPDATE_FLOPS_PER_WEIGHT * self.flop_seconds

        forward_passes = 1 + _BACKWARD_FACTOR * trained_layers / config.num_hidden_layers
        forward_passes /= estimate_bfloat16_speedup(precision, config)
        return tokens * self.token_seconds * forward_passes + update_seconds
