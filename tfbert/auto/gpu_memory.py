"""Estimates whether a candidate's training fits into the memory of the GPUs."""

from tfbert.auto.candidates import Candidate
from tfbert.auto.situation import Situation
from tfbert.training.workload import plan_batching

# Nine copies in float32: the weight, its gradient, its two moments, its average, and one for each
# engine that tries or scores the model. The other two are for casts and for the update.
_BYTES_PER_WEIGHT = 36
_EMBEDDING_ROWS = 30_000  # a step keeps only the rows that the records use
# What a step keeps for each value of each layer's hidden states, as on a CPU in float32.
_BYTES_PER_HIDDEN_VALUE = 90


def find_lack_of_gpu_memory(situation: Situation, candidate: Candidate) -> str | None:
    """Says how much memory the candidate needs, if a GPU has less. Without a GPU, it is None."""
    if not situation.gpu_bytes:
        return None
    needed = _estimate_training_bytes(situation, candidate)
    available = min(situation.gpu_bytes)
    if needed <= available:
        return None
    return (
        f"needs about {needed / 1e9:.1f} GB of GPU memory, where {available / 1e9:.1f} GB is free"
    )


def _estimate_training_bytes(situation: Situation, candidate: Candidate) -> float:
    """Estimates what each GPU holds while all layers train: the weights, and one shard's pass."""
    settings = situation.settings
    batching = plan_batching(settings, situation.records, skip_copies=False)
    step_tokens = situation.estimate_workload(candidate).count_step_tokens(batching.step_rows)
    shards = len(situation.gpu_bytes) * settings.gradient_accumulation_steps
    hidden_values = step_tokens / shards * candidate.layers * candidate.width
    weights = candidate.weights + _EMBEDDING_ROWS * candidate.width
    return _BYTES_PER_WEIGHT * weights + _BYTES_PER_HIDDEN_VALUE * hidden_values
