"""What scoring gives the loop and the run, in fine-tuning and in pretraining alike."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tfbert.kinds.metrics import Scores
from tfbert.models.run.results import Outputs, TrainSummary
from tfbert.pretrained.weights import Weights
from tfbert.runtime.errors import TfbertError


class DevEvaluation(NamedTuple):
    """How good some weights are on dev."""

    scores: dict[str, Scores]  # by head
    totals: Scores  # over all heads
    sort_key: tuple[float, ...]  # higher is better
    summary: str  # for the terminal
    pictures: Iterable[Any] = ()  # for TensorBoard, and drawn only when they are read


Evaluate = Callable[[Weights], DevEvaluation]


@dataclass(frozen=True)
class ScoredModel:
    """The final scores of the kept weights, and the rows behind them."""

    tables: Outputs
    metrics: dict[str, Any]  # the contents of metrics.json
    # By task: what its head reads of the first dev rows, for TensorBoard's projector.
    dev_vectors: Mapping[str, np.ndarray] = field(default_factory=dict)
    summaries: Mapping[str, TrainSummary] = field(default_factory=dict)


def make_divergence_error(cause: str) -> TfbertError:
    """Returns the error for a run whose numbers have become NaN or infinite."""
    return TfbertError(
        f"Training diverged: {cause}. Any checkpoint in the run's folder is from before that. "
        "Start again with a lower --learning_rate, or with --precision float32."
    )
