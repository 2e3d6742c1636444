"""Estimates for a typical machine. They read no clock, so every run gets the same ones."""

from tfbert.runtime.model_config import BertConfig
from tfbert.training.workload import Workload

CPU_SECONDS_PER_FLOP = 1 / 150e9
_GPU_SECONDS_PER_FLOP = 1 / 5e12
_MIN_STEP_SECONDS = 0.01
TRAINING_FLOPS_PER_WEIGHT = 6  # for each token: 2 in the forward pass, and 4 in the backward pass

_STARTUP_AND_REPORT_SECONDS = 12
_NGRAM_TOKENS_PER_SECOND = 500_000
_MAX_NGRAM_SECONDS = 40
_ATTRIBUTED_TOKENS_PER_SECOND = 20  # of the mean text: word attribution is slower on long ones
_MAX_ATTRIBUTION_SECONDS = 5


def estimate_layer_weights(config: BertConfig) -> float:
    """Estimates the weights of one layer. A whole one is taken to have BERT's proportions."""
    if config.pruned_sizes:
        return config.mean_layer_weights
    return 12 * config.hidden_size**2


def estimate_overhead_seconds(workload: Workload) -> float:
    """Estimates what a run takes beside its encoder: startup, the n-gram model and the report."""
    ngrams = min(workload.count_tokens("train") / _NGRAM_TOKENS_PER_SECOND, _MAX_NGRAM_SECONDS)
    row_tokens = max(workload.row_tokens.values())
    attribution = min(row_tokens / _ATTRIBUTED_TOKENS_PER_SECOND, _MAX_ATTRIBUTION_SECONDS)
    return _STARTUP_AND_REPORT_SECONDS + ngrams + attribution


def estimate_slow_step_seconds(config: BertConfig, step_tokens: float, *, on_gpu: bool) -> float:
    """Estimates how long a training step takes on a slow CPU or GPU."""
    weights = config.num_hidden_layers * estimate_layer_weights(config)
    flops = TRAINING_FLOPS_PER_WEIGHT * weights * step_tokens
    seconds_per_flop = _GPU_SECONDS_PER_FLOP if on_gpu else CPU_SECONDS_PER_FLOP
    return flops * seconds_per_flop + _MIN_STEP_SECONDS
