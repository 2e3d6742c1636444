"""What one replica gets in one step: arrays on the way in, and tensors inside the step."""

from typing import Any, NamedTuple

from tfbert.records.packing import Packed


class Targets(NamedTuple):
    """One task's part of a batch."""

    examples: Any  # which of the packed examples are the task's
    labels: Any
    shares: Any  # one over the task's batch size on all replicas, or 0 for filler
    class_weights: Any  # that of each example's class


class Batch(NamedTuple):
    """All tasks' examples share the packed rows."""

    packed: Packed
    targets: dict[str, Targets]
    dropout_seed: Any
    noise_seeds: Any  # one for each example, for SMART
