"""Calibrates a task's encoder, and joins it with the n-gram model in a weighted ensemble.

A temperature and any priors go into the head's last layer, so the encoder is calibrated by itself.
The ensemble's two weights are fitted to the same rows, and go into the n-gram model.
"""

from dataclasses import dataclass, replace

import numpy as np

from tfbert.heads.calibration.calibrator import Calibrator, Scaling, TunedOutputs
from tfbert.heads.ngram_model.candidate import NgramCandidate
from tfbert.io.console import say
from tfbert.kinds import kind_of
from tfbert.kinds.metrics import Scores
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.ngram_model import NgramModel
from tfbert.runtime.task import Task
from tfbert.runtime.trained_task import EncoderPart, TrainedTask

_MIN_NGRAM_WEIGHT = 1e-3
# Of an earlier run's n-grams, that a new model must have for the earlier weights to suit it.
_MIN_SHARE_OF_EARLIER_NGRAMS = 0.5


@dataclass(frozen=True, kw_only=True)
class CalibratedTask:
    """A task after calibration, with the held-out outputs of its model and of each member."""

    trained: TrainedTask
    head_scaling: Scaling | None  # to be folded into the head's last layer
    whole: TunedOutputs
    scores: dict[str, Scores]  # of the whole model, by split
    encoder_alone: TunedOutputs | None  # only where an n-gram model has joined it
    ngrams_alone: TunedOutputs | None  # also where it was left out, as the report's baseline
    withheld_rows: int | None  # of train, which the n-gram model had no room for


def calibrate_task(
    calibrator: Calibrator, outputs: Arrays, candidate: NgramCandidate | None
) -> CalibratedTask:
    """Calibrates the encoder's held-out `outputs`, and adds the n-gram model if that helps."""
    task = calibrator.task
    predicts_numbers = kind_of(task).activation is None
    if candidate and predicts_numbers:
        candidate = _calibrate_ngram_regression(candidate, calibrator)

    head_scaling = None
    if task.kind == "classification" or candidate:
        head_scaling = calibrator.fit_scaling(outputs)
        outputs = head_scaling.apply(outputs)
    encoder = calibrator.tune(outputs)

    ngram_model = _weigh_ngram_model(calibrator, outputs, candidate) if candidate else None
    ngrams_alone = calibrator.tune(candidate.outputs) if candidate else None
    if ngram_model and ngrams_alone:
        whole = calibrator.tune(_join(ngram_model, outputs, ngrams_alone.outputs))
        trained = TrainedTask(
            whole.task,
            ngram_model=replace(ngram_model, thresholds=ngrams_alone.task.thresholds),
            encoder_part=EncoderPart(encoder.task.thresholds, calibrator.score(encoder)),
        )
    else:
        whole = encoder
        trained = TrainedTask(whole.task)
    return CalibratedTask(
        trained=trained,
        head_scaling=head_scaling,
        whole=whole,
        scores=calibrator.score(whole),
        encoder_alone=encoder if ngram_model else None,
        ngrams_alone=ngrams_alone,
        withheld_rows=candidate.withheld_rows if candidate else None,
    )


def _calibrate_ngram_regression(
    candidate: NgramCandidate, calibrator: Calibrator
) -> NgramCandidate:
    """Fits a slope and an intercept to the n-gram model's predictions, as the ensemble will have.

    Ridge regression shrinks its predictions. Without this, only the ensemble's would reach the
    ends of the labels' range and gain by being clipped, and the encoder would get the credit.
    """
    line = calibrator.fit_scaling(candidate.outputs)
    model = replace(
        candidate.model,
        scales=(line.factor * candidate.model.scales).astype(np.float32),
        bias=line.factor * candidate.model.bias + line.shift,
    )
    return replace(candidate, model=model, outputs=line.apply(candidate.outputs))


def _weigh_ngram_model(
    calibrator: Calibrator, encoder_outputs: Arrays, candidate: NgramCandidate
) -> NgramModel | None:
    """Returns the n-gram model with the ensemble's weights, or None if it is left out."""
    task = calibrator.task
    if not calibrator.has_rows:
        return _weigh_as_earlier_run(task, candidate)
    best_sum = calibrator.fit_weights([encoder_outputs, candidate.outputs])
    encoder_weight, ngram_weight = best_sum.weights
    if ngram_weight < _MIN_NGRAM_WEIGHT:
        say(task.about("left out the n-gram model, which adds nothing to the encoder."))
        return None
    model = replace(
        candidate.model,
        encoder_weight=encoder_weight,
        ngram_weight=ngram_weight,
        shift=best_sum.shift,
    )
    if task.kind == "classification":  # the sum gets a temperature and priors, as the encoder did
        scaling = calibrator.fit_scaling(_join(model, encoder_outputs, candidate.outputs))
        model = replace(
            model,
            encoder_weight=scaling.factor * model.encoder_weight,
            ngram_weight=scaling.factor * model.ngram_weight,
            shift=scaling.shift + scaling.factor * model.shift,
        )
    say(
        task.about(
            f"the encoder has the weight {model.encoder_weight:.2f}, "
            f"and the n-gram model {model.ngram_weight:.2f}."
        )
    )
    return model


def _weigh_as_earlier_run(task: Task, candidate: NgramCandidate) -> NgramModel | None:
    """Without dev rows or folds, only an earlier run can tell what the n-gram model is worth.

    Its weights do not suit a far smaller table, whose n-gram model knows far less.
    """
    earlier = candidate.earlier_model
    size = len(candidate.model.keys)
    if earlier is None or size < _MIN_SHARE_OF_EARLIER_NGRAMS * len(earlier.keys):
        say(task.about("left out the n-gram model, as no dev split or folds can weigh it."))
        return None
    say(task.about("the encoder and the new n-gram model have the weights of the earlier run."))
    return replace(
        candidate.model,
        encoder_weight=earlier.encoder_weight,
        ngram_weight=earlier.ngram_weight,
        shift=earlier.shift,
    )


def _join(ngram_model: NgramModel, encoder_outputs: Arrays, ngram_outputs: Arrays) -> Arrays:
    return {
        split: ngram_model.combine_outputs(outputs, ngram_outputs[split])
        for split, outputs in encoder_outputs.items()
    }
