"""The steps since the last point of the train curves: checking them, and summing them up."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tfbert.runs.folder import Run
from tfbert.scoring.masked import masked_scores
from tfbert.scoring.metrics import Scores, overall, score_records
from tfbert.training.batches.batch import AnyBatch
from tfbert.training.distribution.devices import Devices
from tfbert.training.evaluation.selection import diverged
from tfbert.training.trainer import StepResult

Window = list[tuple[Sequence[AnyBatch], StepResult]]


def check_finite(window: Window, last_step: int, devices: Devices) -> None:
    for step, (_, result) in enumerate(window, last_step - len(window) + 1):
        # In float16 an overflowing gradient is routine: the step is skipped, and the scale halved.
        norm = 0.0 if devices.dtype == "float16" else float(result.gradient_norm)
        if not math.isfinite(float(result.loss) + norm):
            raise diverged(f"the loss or its gradient is NaN or infinite at step {step:,}")


def summarise(run: Run, window: Window, seconds: float) -> tuple[dict[str, Scores], Scores]:
    """Scores on the window's training batches, with dropout on, and its other means."""
    seen, examples = defaultdict(list), 0
    for batches, result in window:
        for packed in (batch.packed for batch in batches):
            examples += np.sum((packed.position_ids == 0) & (packed.example_ids >= 0))
        # Among several workers, the chief has the outputs of the first shards only.
        for batch, own in zip(batches, result.outputs, strict=False):
            for head, (_, labels, loss_weights, _) in batch.targets.items():
                seen[head].append(
                    [each[loss_weights > 0] for each in (labels, loss_weights, own[head].numpy())]
                )
    scores, tasks = {}, {task.name: task for task in run.tasks}
    for head, parts in seen.items():
        labels, loss_weights, outputs = map(np.concatenate, zip(*parts, strict=True))
        if head in tasks:
            scores[head] = score_records(tasks[head], labels, outputs)
        else:
            scores[head] = masked_scores([loss_weights[:, None] * np.c_[outputs, loss_weights > 0]])
    norms = [norm for _, result in window if math.isfinite(norm := float(result.gradient_norm))]
    terms = defaultdict(list)
    for _, result in window:
        for tag, value in result.terms.items():
            terms[tag].append(float(value))
    return scores, {
        **{tag: float(np.mean(values)) for tag, values in terms.items()},
        "loss": float(np.mean([float(result.loss) for _, result in window])),
        # Where tasks are sampled, a short window may miss one.
        **({"overall": overall(run.tasks, scores)} if scores.keys() == tasks.keys() else {}),
        "examples_per_second": float(examples / seconds),
        **({"gradient_norm": float(np.mean(norms))} if norms else {}),
    }
