"""The points of the train curves, each from the steps since the one before."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfbert.heads.record_scores import score_records
from tfbert.kinds.metrics import Scores, compute_overall_score
from tfbert.kinds.pretraining_metrics import score_pretraining, tally_targets
from tfbert.runtime.task import Task
from tfbert.training.batches.batch import Steps
from tfbert.training.evaluation import make_divergence_error
from tfbert.training.step import StepResults


class _Call(NamedTuple):
    steps: Steps
    results: StepResults


class _HeadRows(NamedTuple):
    """What one head was trained on, without the padding."""

    labels: np.ndarray
    loss_weights: np.ndarray
    outputs: np.ndarray


class RecentSteps:
    """Holds the calls' results as tensors, so that nothing waits for a GPU until a point is due."""

    def __init__(self, tasks: Sequence[Task], dtype: str) -> None:
        self._tasks = {task.name: task for task in tasks}
        self._dtype = dtype
        self._learning_rate = 0.0
        self.clear()

    def clear(self) -> None:
        """Starts the next point."""
        self._calls: list[_Call] = []
        self._began = time.perf_counter()

    def add(self, steps: Steps, results: StepResults, last_learning_rate: float) -> None:
        """Adds the steps of one call."""
        self._calls.append(_Call(steps, results))
        self._learning_rate = last_learning_rate

    def summarise(self, last_step: int) -> tuple[dict[str, Scores], Scores]:
        """Returns each head's scores on these batches, with dropout on, and the other values.

        It raises an error if a loss or a gradient was not finite.
        """
        self._check_finite(last_step)
        seconds = time.perf_counter() - self._began
        scores = {}
        for head, rows in self._gather_rows().items():
            if len(rows.labels):  # these steps may have met no row with a sparse task's label
                scores[head] = self._score_head(head, rows)
        values = self._average_losses()
        if scores.keys() == self._tasks.keys():  # where tasks are sampled, a point may miss one
            values["overall"] = compute_overall_score(list(self._tasks.values()), scores)
        values["examples_per_second"] = self._count_examples() / seconds
        values["learning_rate"] = self._learning_rate
        return scores, values

    def _check_finite(self, last_step: int) -> None:
        losses = np.concatenate([call.results.loss for call in self._calls])
        is_finite = np.isfinite(losses)
        # In float16 an overflowing gradient is routine: the step is skipped, and the scale halved.
        if self._dtype != "float16":
            norms = np.concatenate([call.results.gradient_norm for call in self._calls])
            is_finite &= np.isfinite(norms)
        if not is_finite.all():
            step = last_step - len(losses) + 1 + is_finite.argmin()
            raise make_divergence_error(
                f"the loss or its gradient is NaN or infinite at step {step:,}"
            )

    def _average_losses(self) -> dict[str, float]:
        """Returns the means of the loss, of each of its terms, and of the gradient's norm."""
        by_curve: dict[str, list[float]] = defaultdict(list)
        for _, results in self._calls:
            tensors = {
                **results.terms,
                "loss": results.loss,
                "gradient_norm": results.gradient_norm,
            }
            for curve, tensor in tensors.items():
                by_curve[curve] += filter(math.isfinite, tensor.numpy().tolist())
        return {curve: float(np.mean(values)) for curve, values in by_curve.items() if values}

    def _count_examples(self) -> int:
        count = 0
        for call in self._calls:
            for batches in call.steps:
                for batch in batches:
                    first_tokens = batch.packed.example_ids[batch.packed.position_ids == 0]
                    count += int(np.count_nonzero(first_tokens >= 0))  # the padding has -1
        return count

    def _gather_rows(self) -> dict[str, _HeadRows]:
        """Among several workers, the chief has the outputs of the first shards only."""
        parts = defaultdict(list)
        for steps, results in self._calls:
            for shard, outputs_by_head in enumerate(results.outputs):
                for head, outputs in outputs_by_head.items():
                    targets = [batches[shard].targets[head] for batches in steps]
                    labels = np.concatenate([target.labels for target in targets])
                    weights = np.concatenate([target.loss_weights for target in targets])
                    is_real = weights > 0
                    rows = _HeadRows(labels[is_real], weights[is_real], outputs.numpy()[is_real])
                    parts[head].append(rows)
        return {
            head: _HeadRows(*map(np.concatenate, zip(*rows, strict=True)))
            for head, rows in parts.items()
        }

    def _score_head(self, head: str, rows: _HeadRows) -> Scores:
        if head in self._tasks:
            return score_records(self._tasks[head], rows.labels, rows.outputs)
        return score_pretraining([tally_targets(rows.outputs, rows.loss_weights)])
