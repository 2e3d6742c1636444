"""From the kept weights to all that a fine-tuning run stores: temperatures, thresholds and scores.

A temperature and any priors go into the head's last layer, so the encoder is calibrated by itself.
The n-grams then join it, with two weights that are fitted on the same rows.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfbert.data.examples import is_scored, texts_of
from tfbert.data.record_set import RecordSet
from tfbert.io.console import say
from tfbert.kinds import kind_of
from tfbert.kinds.class_balance import balance_strength, balancing_weights, with_class_weights
from tfbert.kinds.linear import fit_sum
from tfbert.kinds.metrics import Scores, score, with_overall
from tfbert.kinds.ngrams import fit_ngram_head, ngram_outputs, out_of_fold
from tfbert.models.load import Model
from tfbert.models.results import Outputs
from tfbert.models.run import CROSS_VALIDATION, ENCODER_COLUMN, NGRAMS_COLUMN, SUSPECTS, EncoderPart
from tfbert.pretrained.weights import Weights
from tfbert.runtime.cells import Arrays, as_array, as_column
from tfbert.runtime.config import ModelConfig, Task
from tfbert.runtime.familiarity import Familiar
from tfbert.runtime.ngrams import NgramHead
from tfbert.runtime.pipeline import in_background
from tfbert.runtime.tokenizer import tokenizer_for
from tfbert.training.evaluation import TaskEvaluator, scored_rows
from tfbert.training.linear_probe import has_small_dev, rescaled_head
from tfbert.training.plan import FinetuningPlan
from tfbert.training.train_rows import TrainRows

Folded = Mapping[str, pd.DataFrame]  # the linear probe's cross-validated rows, by task
# The folds have many rows, but are those of a weaker model, so together they count as only so many.
_FOLDS_WORTH = 50
_ROWS_FOR_SPREAD = 1024
_LEAST_SHARE_OF_EARLIER = 0.5  # of an earlier run's n-grams, for its weights to suit new ones
# Of the encoder or of the n-grams. A few dev rows cannot show that a model should be much surer.
_MOST_WEIGHT, _MOST_WEIGHT_FROM_FEW, _LEAST_WEIGHT = 20, 1, 1e-3
_MOST_OUTPUTS_WEIGHED, _NEARLY_NOTHING = 1_000_000, 1e-6


class Closing(NamedTuple):
    weights: Weights
    tables: Outputs
    metrics: dict[str, Any]
    tasks: tuple[Task, ...] = ()  # with their thresholds
    ngrams: Mapping[str, NgramHead] = {}  # by task, like the next
    encoder_parts: Mapping[str, EncoderPart] = {}
    familiar: Mapping[str, Familiar] = {}
    vectors: Mapping[str, np.ndarray] = {}  # that each head reads, of its first dev rows


# --- The n-gram heads, which another thread fits while the encoder trains


class NgramFit(NamedTuple):
    """A head that may join a task's encoder."""

    head: NgramHead
    outputs: Arrays  # on dev, test and the folds, where the task has them
    withheld: int  # train rows that it had no room for
    earlier_head: NgramHead | None  # of the run that this one starts from, for the same task


NgramFits = Mapping[str, Future[NgramFit | None]]  # by task


def begin_fits(records: RecordSet, start: Model, folded: Folded) -> NgramFits:
    """Starts to fit each task's n-gram head in the background."""
    return {
        task.name: in_background(partial(_fit_ngrams, task, records, start, folded.get(task.name)))
        for task in records.tasks
        if kind_of(task).answers_once
    }


def _fit_ngrams(
    task: Task, records: RecordSet, start: Model, folded: pd.DataFrame | None
) -> NgramFit | None:
    """Fits a head to the task's train rows, and computes its outputs for the held-out rows.

    The head of an earlier run is never carried over. Its table would keep the words of rows that
    the user has removed since.
    """
    tokenizer = tokenizer_for(records.vocabulary, task.clean)
    fit = kind_of(task).fit_ngrams
    sample, withheld = records.train_sample(task)
    train_texts = texts_of(records.rows("train", task, sample))
    train_labels = records.labels("train", task)[sample]
    head = fit_ngram_head(task, tokenizer, train_texts, train_labels, fit)
    if head is None:
        return None

    outputs = {
        split: ngram_outputs(head, tokenizer, texts_of(records.rows(split, task)))
        for split in records.scored_splits(task)
    }
    if folded is not None:
        outputs[CROSS_VALIDATION] = out_of_fold(
            task,
            tokenizer,
            texts=texts_of(folded),
            labels=as_array(folded["label"]),
            folds=folded["fold"].to_numpy(),
            fit=fit,
            blank=head.bias,
        )
    return NgramFit(head, outputs, withheld, _find_earlier_head(start, task))


def _find_earlier_head(start: Model, task: Task) -> NgramHead | None:
    if task.name not in start.ngrams:
        return None
    earlier_task = start.run.task(task.name)
    is_same = earlier_task.has_same_answers(task) and len(earlier_task.text) == len(task.text)
    return start.ngrams[task.name] if is_same else None


# --- Calibrating the encoder, and weighing it against the n-grams


class _Answers(NamedTuple):
    """Of a task's whole model, or of one part."""

    task: Task  # with the thresholds that suit them
    outputs: Arrays  # on dev, test and the folds, where the task has them

    def predictions(self, split: str) -> Any:
        return as_column(kind_of(self.task).decide(self.task, self.outputs[split]))


class _Judge:
    """Fits a task's outputs to rows that it has not learned: those of dev, the folds, or both."""

    def __init__(
        self, task: Task, records: RecordSet, folded: pd.DataFrame | None, plan: FinetuningPlan
    ) -> None:
        self._task, self._kind, self._plan = task, kind_of(task), plan
        self._train = records.train(task).labels
        self._labels = {s: records.labels(s, task) for s in records.scored_splits(task)}
        self._labels |= {} if folded is None else {CROSS_VALIDATION: as_array(folded["label"])}
        self.splits = [split for split in self._labels if split != "test"]
        self._scored = {} if folded is None else {CROSS_VALIDATION: is_scored(folded)}
        self._has_few = folded is None and has_small_dev(task, records, plan)

    def calibration(self, outputs: Arrays) -> tuple[float, Any]:
        """A factor for the outputs, and what to add to them."""
        if not self.splits:
            return 1, 0
        if not self._kind.is_calibrated:  # it has no temperature, so a line is fitted
            if self._plan.calibrate is False:
                return 1, 0
            [slope], intercept, _ = self._best_sum([outputs])
            return slope, intercept
        factor = self._factor(self._rows(outputs))
        if not (self._plan.correct_priors and "dev" in outputs):
            return factor, 0
        dev = self._labels["dev"], factor * outputs["dev"]
        shift = self._kind.prior_shift(self._task, self._train, *dev)
        again = self._factor(factor * self._rows(outputs) + shift)
        return again * factor, again * shift

    def weigh(self, encoder: Arrays, fit: NgramFit) -> NgramHead:
        """Returns the head with the two weights that give the ensemble its lowest loss."""
        (a, b), shift, _ = self._best_sum([encoder, fit.outputs])
        return replace(fit.head, encoder_weight=a, ngram_weight=b, shift=shift)

    def answers(self, outputs: Arrays) -> _Answers:
        """Returns the outputs with the task's thresholds and limits, as they suit those."""
        task = self._task
        if self._plan.recipe != "google":  # which leaves the outputs as they are
            task = self._kind.bounded(task, self._train)
        if self.splits:  # where dev is small, the folds help
            task = self._kind.tuned(task, self._rows(self._labels), self._rows(outputs))
        if "dev" in outputs and self._plan.correct_priors is None:
            task = self._kind.balanced(task, self._train, self._labels["dev"], outputs["dev"])
        return _Answers(task, outputs)

    def scores(self, answers: _Answers) -> dict[str, Scores]:
        """By split. The folds give a score only where nothing else does."""
        splits = [s for s in self._labels if s != CROSS_VALIDATION] or list(self._labels)
        rows = {s: self._scored.get(s, np.ones(len(self._labels[s]), bool)) for s in splits}
        return {
            split: score(answers.task, self._labels[split][each], answers.outputs[split][each])
            for split, each in rows.items()
            if each.any()
        }

    def _factor(self, outputs: np.ndarray) -> float:
        if self._plan.calibrate is False:
            return 1
        factor = self._kind.calibration(self._rows(self._labels), outputs, self._row_weights())
        # So few rows can show that a model is too sure, but not the opposite.
        return min(factor, 1) if self._has_few else factor

    def _best_sum(self, parts: Sequence[Arrays]) -> tuple[list[float], float, float]:
        labels, *outputs = map(self._rows, (self._labels, *parts))
        # Training on even classes would be undone, if the common ones decided here.
        classes = self._kind.class_ids(labels)
        sizes = np.bincount(classes)[classes]
        balance = balance_strength(self._task, self._plan.settings)
        weights = self._row_weights() * balancing_weights(classes, balance)
        # Out of its fold, a class's only row is of a class that neither part has met.
        is_folded = np.arange(len(labels)) >= len(self._labels.get("dev", ()))
        weights[is_folded & (sizes == 1)] *= _NEARLY_NOTHING
        most = max(_MOST_OUTPUTS_WEIGHED // outputs[0].shape[1], _ROWS_FOR_SPREAD)
        some = np.random.default_rng(0).permutation(len(labels))[:most]
        labels, weights = labels[some], weights[some]

        def loss(summed: np.ndarray) -> float:
            losses = self._kind.calibration_losses(self._task, labels, summed)
            return float(np.average(losses, weights=weights))

        limit = _MOST_WEIGHT_FROM_FEW if self._has_few else _MOST_WEIGHT
        # An encoder by itself keeps its order of the rows, however little that is worth.
        least = 0 if parts[1:] else 1 / _MOST_WEIGHT
        return fit_sum([each[some] for each in outputs], loss, (least, limit))

    def _rows(self, by_split: Arrays) -> np.ndarray:
        return np.concatenate([by_split[split] for split in self.splits])

    def _row_weights(self) -> np.ndarray:
        sizes = {split: len(self._labels[split]) for split in self.splits}
        each = [1 if split == "dev" else min(_FOLDS_WORTH / n, 1) for split, n in sizes.items()]
        return np.repeat(each, list(sizes.values()))


def calibrated(
    model: ModelConfig,
    weights: Weights,
    records: RecordSet,
    evaluator: TaskEvaluator,
    folded: Folded,
    ngrams: NgramFits,
    plan: FinetuningPlan,
) -> Closing:
    on_dev, vectors = evaluator.outputs(weights, "dev")
    raw = {"dev": on_dev, "test": evaluator.outputs(weights, "test")[0]}
    tasks, tables, heads, parts, familiar = [], {}, {}, {}, {}
    scores: dict[str, dict[str, Scores]] = {"dev": {}, "test": {}}
    for task in records.tasks:
        name, folds = task.name, folded.get(task.name)
        judge = _Judge(task, records, folds, plan)
        train = TrainRows(task, records, evaluator, weights, plan)
        outputs = {split: each[name] for split, each in raw.items() if name in each}
        if folds is not None:
            outputs[CROSS_VALIDATION] = _on_its_scale(folds, outputs, train)
        fit = ngrams[name].result() if name in ngrams else None
        predicts_numbers = kind_of(task).activation is None
        if fit and predicts_numbers:
            fit = _calibrate_ngram_regression(fit, judge)
        if kind_of(task).is_calibrated or fit:
            factor, shift = judge.calibration(outputs)
            weights = {**weights, **rescaled_head(weights, model.head(name), factor, shift)}
            outputs = {s: (factor * each + shift).astype(np.float32) for s, each in outputs.items()}
        whole = encoder = judge.answers(outputs)
        alone: dict[str, _Answers] = {}
        head = _join_ngrams(task, judge, outputs, fit) if fit else None
        if fit:
            alone[NGRAMS_COLUMN] = judge.answers(fit.outputs)
        if fit and head:
            whole = judge.answers({s: head.joined(v, fit.outputs[s]) for s, v in outputs.items()})
            heads[name] = replace(head, thresholds=alone[NGRAMS_COLUMN].task.thresholds)
            alone[ENCODER_COLUMN] = encoder
            parts[name] = EncoderPart(encoder.task.thresholds, judge.scores(encoder))

        tasks.append(with_class_weights(whole.task, plan.settings))
        tables[name] = {"train": pd.DataFrame({"label": as_column(records.labels("train", task))})}
        tables[name]["train"].attrs = {"withheld": fit.withheld} if fit else {}
        for split, found in judge.scores(whole).items():
            scores.setdefault(split, {})[name] = found
            rows = folded[name] if split == CROSS_VALIDATION else scored_rows(records, split, task)
            columns = {column: each.predictions(split) for column, each in alone.items()}
            tables[name][split] = rows.assign(output=as_column(whole.outputs[split]), **columns)
        if not kind_of(task).answers_once:
            continue
        train = replace(train, task=whole.task, weights=weights)
        tables[name]["train"].attrs["words"] = train.words()
        if kind_of(task).is_calibrated and records.scored_splits(task) and records.has_labels(task):
            tables[name][SUSPECTS] = train.suspects()
        if summary := train.familiar(whole.outputs.get("dev"), vectors.get(name)):
            familiar[name] = summary
    metrics = {split: with_overall(tasks, each) for split, each in scores.items()}
    read = {name: each[:, -model.encoder.hidden_size :] for name, each in vectors.items()}
    return Closing(weights, tables, metrics, tuple(tasks), heads, parts, familiar, read)


def _calibrate_ngram_regression(fit: NgramFit, judge: _Judge) -> NgramFit:
    """Fits a slope and an intercept to the n-grams' predictions, as the ensemble will have.

    Ridge regression shrinks its predictions. Without this, only the ensemble's would reach the
    ends of the labels' range and gain by being clipped, and the encoder would get the credit.
    """
    slope, intercept = judge.calibration(fit.outputs)
    scales = (slope * fit.head.scales).astype(np.float32)
    head = replace(fit.head, scales=scales, bias=slope * fit.head.bias + intercept)
    outputs = {
        split: (slope * each + intercept).astype(np.float32) for split, each in fit.outputs.items()
    }
    return fit._replace(head=head, outputs=outputs)


def _join_ngrams(task: Task, judge: _Judge, encoder: Arrays, fit: NgramFit) -> NgramHead | None:
    """Returns the n-gram head with its weights in the ensemble, or None if it is left out."""
    if not judge.splits:
        return _weigh_as_earlier_run(task, fit)
    head = judge.weigh(encoder, fit)
    if head.ngram_weight < _LEAST_WEIGHT:
        say(task.about("left out the n-grams, which add nothing to the encoder."))
        return None
    if kind_of(task).is_calibrated:  # the sum gets a temperature and priors as the encoder did
        outputs = {split: head.joined(encoder[split], fit.outputs[split]) for split in encoder}
        factor, shift = judge.calibration(outputs)
        shift += factor * head.shift
        a, b = factor * head.encoder_weight, factor * head.ngram_weight
        head = replace(head, encoder_weight=a, ngram_weight=b, shift=shift)
    a, b = head.encoder_weight, head.ngram_weight
    say(task.about(f"the encoder has the weight {a:.2f}, and the n-grams {b:.2f}."))
    return head


def _weigh_as_earlier_run(task: Task, fit: NgramFit) -> NgramHead | None:
    """Without dev rows or folds, only an earlier run can tell what the n-grams are worth.

    Its weights do not suit a far smaller table, whose head knows far less.
    """
    earlier = fit.earlier_head
    if earlier is None or len(fit.head.keys) < _LEAST_SHARE_OF_EARLIER * len(earlier.keys):
        say(task.about("left out the n-grams, as no dev split or folds can weigh them."))
        return None
    say(task.about("the encoder and the new n-grams have the weights of the earlier run."))
    return replace(
        fit.head,
        encoder_weight=earlier.encoder_weight,
        ngram_weight=earlier.ngram_weight,
        shift=earlier.shift,
    )


def _on_its_scale(folds: pd.DataFrame, trained: Arrays, train: TrainRows) -> np.ndarray:
    """The folds' outputs, as spread as the trained head's, so that one temperature suits both."""
    outputs, like = as_array(folds["output"]), trained.get("dev")
    if not kind_of(train.task).is_calibrated or train.plan.calibrate is False:
        return outputs
    if like is None:
        count = min(len(folds), _ROWS_FOR_SPREAD)
        like = train.read(count)[1] if train.plan.num_train_steps else outputs
    spread, wanted = (max(float(each.std(axis=1).mean()), 1e-6) for each in (outputs, like))
    return outputs * wanted / spread
