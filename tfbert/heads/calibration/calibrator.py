"""Fits a task's outputs to rows that the model has not learned: dev, the probe's folds, or both.

What minimizes a loss counts those rows by their weights, as training did. What maximizes a score,
such as a threshold, counts them alike, as scores do.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.row_files import is_scored
from tfbert.data.records.row_weights import get_weights
from tfbert.heads.calibration.priors import favour_rare_classes, fit_prior_shift
from tfbert.heads.calibration.temperature import compute_calibration_losses, fit_logit_scale
from tfbert.heads.calibration.thresholds import limit_to_label_range, tune_thresholds
from tfbert.heads.linear_probe.cross_validation import CrossValidation
from tfbert.heads.weighted_sum import WeightedSum, fit_weighted_sum
from tfbert.kinds import kind_of
from tfbert.kinds.class_balance import compute_balancing_weights
from tfbert.kinds.metrics import Scores, score
from tfbert.models.run.files import CROSS_VALIDATION
from tfbert.pretrained.names import get_head_output_names
from tfbert.pretrained.weights import Weights
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.model_config import HeadConfig
from tfbert.runtime.task import Task

# The folds have many rows, but are those of a weaker model, so together they count as only so many.
_FOLDS_WORTH_IN_ROWS = 50
# Of a member of the ensemble. A few dev rows cannot show that a model should be much surer.
_MAX_WEIGHT = 20
_MAX_WEIGHT_FROM_FEW_ROWS = 1
# The weights are fitted to a sample of so many outputs, but of at least so many rows.
_MAX_OUTPUTS_WEIGHED = 1_000_000
_MIN_ROWS_WEIGHED = 1024
_NEGLIGIBLE_WEIGHT = 1e-6


@dataclass(frozen=True, kw_only=True)
class CalibrationOptions:
    """How one task is calibrated. The first two are flags, and None leaves them to the task."""

    calibrate: bool | None
    correct_priors: bool | None
    clips_to_label_range: bool
    balance: float  # how far training has evened out the classes
    has_small_dev: bool


class Scaling(NamedTuple):
    """Turns outputs into `factor * outputs + shift`. For classes, the factor is 1 / temperature."""

    factor: float = 1
    shift: Any = 0  # one number, or one for each output

    def apply(self, outputs: Arrays) -> Arrays:
        """Returns the scaled outputs of each split."""
        return {
            split: (self.factor * values + self.shift).astype(np.float32)
            for split, values in outputs.items()
        }


class TunedOutputs(NamedTuple):
    """The held-out outputs of a model, and the task with the thresholds that suit them."""

    task: Task
    outputs: Arrays  # by split: dev, test and the folds, where the task has them

    def decide(self, split: str) -> np.ndarray:
        """Returns the predictions for one split."""
        return kind_of(self.task).decide(self.task, self.outputs[split])


def scale_head(weights: Weights, head: HeadConfig, scaling: Scaling) -> Weights:
    """Returns the weights with the scaling folded into the head's last layer."""
    kernel_name, bias_name = get_head_output_names(head.task)
    # The head's output is `center + scale * layer`.
    added_bias = ((scaling.factor - 1) * head.center + scaling.shift) / head.scale
    kernel = scaling.factor * weights[kernel_name]
    bias = scaling.factor * weights[bias_name] + added_bias
    return {**weights, kernel_name: kernel.astype(np.float32), bias_name: bias.astype(np.float32)}


class Calibrator:
    """Fits one task's scaling, ensemble weights and thresholds to held-out outputs.

    The methods take outputs by split. They fit to dev and the folds, and never to test.
    """

    def __init__(
        self,
        task: Task,
        records: RecordSet,
        cross_validation: CrossValidation | None,
        options: CalibrationOptions,
    ) -> None:
        self.task = task
        self._options = options
        self._cross_validation = cross_validation
        self._train_labels = records.train(task).labels
        self._labels = {split: records.labels(split, task) for split in records.scored_splits(task)}
        self._row_weights = {"dev": records.example_weights("dev", task)}
        if cross_validation:
            self._labels[CROSS_VALIDATION] = cross_validation.labels
            self._row_weights[CROSS_VALIDATION] = get_weights(cross_validation.rows)
        self._tuning_splits = [split for split in self._labels if split != "test"]
        self._has_few_rows = options.has_small_dev and cross_validation is None

    @property
    def has_rows(self) -> bool:
        """Whether there is anything to fit to."""
        return bool(self._tuning_splits)

    def fit_scaling(self, outputs: Arrays) -> Scaling:
        """Fits a temperature and any priors or, for a task without one class a row, a line."""
        if not self.has_rows:
            return Scaling()
        if self.task.kind != "classification":
            if self._options.calibrate is False:
                return Scaling()
            line = self.fit_weights([outputs])
            return Scaling(factor=line.weights[0], shift=line.shift)

        logits = self._join_tuning_rows(outputs)
        factor = self._fit_logit_scale(logits)
        if not (self._options.correct_priors and "dev" in outputs):
            return Scaling(factor)
        shift = fit_prior_shift(
            self.task,
            train_labels=self._train_labels,
            dev_labels=self._labels["dev"],
            dev_outputs=factor * outputs["dev"],
        )
        second_factor = self._fit_logit_scale(factor * logits + shift)
        return Scaling(second_factor * factor, second_factor * shift)

    def fit_weights(self, members: Sequence[Arrays]) -> WeightedSum:
        """Finds the weights that give the sum of the members' outputs its lowest loss."""
        labels = self._join_tuning_rows(self._labels)
        member_outputs = [self._join_tuning_rows(member) for member in members]
        max_rows = max(_MAX_OUTPUTS_WEIGHED // member_outputs[0].shape[1], _MIN_ROWS_WEIGHED)
        sample = np.random.default_rng(0).permutation(len(labels))[:max_rows]
        sample_labels = labels[sample]
        sample_weights = self._weigh_rows_and_classes(labels)[sample]

        def compute_loss(summed: np.ndarray) -> float:
            losses = compute_calibration_losses(self.task, sample_labels, summed)
            return float(np.average(losses, weights=sample_weights))

        # A member by itself keeps its order of the rows, however little that is worth.
        lowest = 0 if len(members) > 1 else 1 / _MAX_WEIGHT
        highest = _MAX_WEIGHT_FROM_FEW_ROWS if self._has_few_rows else _MAX_WEIGHT
        samples = [outputs[sample] for outputs in member_outputs]
        return fit_weighted_sum(samples, compute_loss, limits=(lowest, highest))

    def tune(self, outputs: Arrays) -> TunedOutputs:
        """Gives the task the thresholds and the range of predictions that suit these outputs."""
        task = self.task
        if self._options.clips_to_label_range:
            task = limit_to_label_range(task, self._train_labels)
        if self.has_rows:
            labels = self._join_tuning_rows(self._labels)
            task = tune_thresholds(task, labels, self._join_tuning_rows(outputs))
        if "dev" in outputs and self._options.correct_priors is None:
            task = favour_rare_classes(
                task,
                train_labels=self._train_labels,
                dev_labels=self._labels["dev"],
                dev_outputs=outputs["dev"],
            )
        return TunedOutputs(task, outputs)

    def score(self, tuned: TunedOutputs) -> dict[str, Scores]:
        """Returns the scores by split. The folds give one only where dev and test are absent."""
        scores = {
            split: score(tuned.task, labels, tuned.outputs[split])
            for split, labels in self._labels.items()
            if split != CROSS_VALIDATION
        }
        if scores or not self._cross_validation:
            return scores
        is_counted = is_scored(self._cross_validation.rows)
        if not is_counted.any():
            return {}
        labels = self._cross_validation.labels[is_counted]
        outputs = tuned.outputs[CROSS_VALIDATION][is_counted]
        return {CROSS_VALIDATION: score(tuned.task, labels, outputs)}

    def _fit_logit_scale(self, logits: np.ndarray) -> float:
        if self._options.calibrate is False:
            return 1
        labels = self._join_tuning_rows(self._labels)
        factor = fit_logit_scale(self.task, labels, logits, weights=self._weigh_rows())
        # So few rows can show that a model is too sure, but not the opposite.
        return min(factor, 1) if self._has_few_rows else factor

    def _join_tuning_rows(self, by_split: Arrays) -> np.ndarray:
        return np.concatenate([by_split[split] for split in self._tuning_splits])

    def _weigh_rows(self) -> np.ndarray:
        """Returns each tuning row's own weight, times that of its split."""
        sizes = [len(self._labels[split]) for split in self._tuning_splits]
        weights = [
            1 if split == "dev" else min(_FOLDS_WORTH_IN_ROWS / size, 1)
            for split, size in zip(self._tuning_splits, sizes, strict=True)
        ]
        return np.repeat(weights, sizes) * self._join_tuning_rows(self._row_weights)

    def _weigh_rows_and_classes(self, labels: np.ndarray) -> np.ndarray:
        # Training on even classes would be undone, if the common ones decided here.
        class_ids = kind_of(self.task).get_class_ids(labels)
        weights = self._weigh_rows() * compute_balancing_weights(class_ids, self._options.balance)
        # Out of its fold, a class's only row is of a class that no member has met.
        is_from_folds = np.arange(len(labels)) >= len(self._labels.get("dev", ()))
        is_alone_in_class = np.bincount(class_ids)[class_ids] == 1
        weights[is_from_folds & is_alone_in_class] *= _NEGLIGIBLE_WEIGHT
        return weights
