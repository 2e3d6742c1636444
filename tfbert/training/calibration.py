"""From the kept weights to all that a fine-tuning run stores: temperatures, thresholds and scores.

A temperature and any priors go into the head's last layer, so the encoder is calibrated by itself.
The n-grams then join it, with two weights that are fitted on the same rows.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfbert.data.examples import is_scored, texts_of
from tfbert.data.record_set import RecordSet
from tfbert.data.seen import main_texts
from tfbert.io.console import say
from tfbert.kinds import kind_of
from tfbert.kinds.linear import fit_sum
from tfbert.kinds.metrics import Scores, score, with_overall
from tfbert.kinds.ngrams import fit_ngram_head, ngram_outputs, out_of_fold
from tfbert.models.familiarity import Sample, summarised
from tfbert.models.load import Model
from tfbert.models.results import Outputs
from tfbert.models.run import CROSS_VALIDATION, ENCODER_COLUMN, NGRAMS_COLUMN, SUSPECTS, EncoderPart
from tfbert.pretrained.weights import Weights
from tfbert.runtime.cells import Arrays, as_array, as_column, taken
from tfbert.runtime.config import ModelConfig, Task
from tfbert.runtime.evidence import strongest_words
from tfbert.runtime.familiarity import Familiar
from tfbert.runtime.features import featurize
from tfbert.runtime.ngrams import NgramHead
from tfbert.runtime.pipeline import in_background
from tfbert.runtime.tokenizer import clean_texts, tokenizer_for
from tfbert.training.evaluation import TaskEvaluator, scored_rows
from tfbert.training.linear_probe import fit_order, has_small_dev, rescaled_head
from tfbert.training.plan import FinetuningPlan

Folded = Mapping[str, pd.DataFrame]  # the linear probe's cross-validated rows, by task
# The folds have many rows, but are those of a weaker model, so together they count as only so many.
_FOLDS_WORTH = 50
_ROWS_FOR_SPREAD = 1024
# Of the encoder or of the n-grams. A few dev rows cannot show that a model should be much surer.
_MOST_WEIGHT, _MOST_WEIGHT_FROM_FEW, _LEAST_WEIGHT = 20, 1, 1e-3
_MOST_OUTPUTS_WEIGHED, _NEARLY_NOTHING = 1_000_000, 1e-6
_LEAST_CHECKED, _MOST_CHECKED, _SUSPECTS_KEPT = 512, 20_000, 20
_MOST_COUNTED, _MOST_CHARACTERS, _MOST_CLASSES = 20_000, 3_000_000, 200
_SHARE_OF_TRAINED = 0.15  # which takes about a twentieth of the time of training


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
    withheld: int | None  # train rows that it had no room for; None for an earlier run's head


NgramFits = Mapping[str, Future[list[NgramFit]]]  # by task


def begin_fits(records: RecordSet, start: Model, folded: Folded) -> NgramFits:
    return {
        task.name: in_background(partial(_fits, task, records, start, folded.get(task.name)))
        for task in records.tasks
        if kind_of(task).answers_once
    }


def _fits(
    task: Task, records: RecordSet, start: Model, folded: pd.DataFrame | None
) -> list[NgramFit]:
    """A new head, if one can be fitted, and then that of the run which this one starts from."""
    tokenizer, found = tokenizer_for(records.vocabulary, task.clean), []
    unseen = {split: texts_of(records.rows(split, task)) for split in ("dev", "test")}

    def outputs(head: NgramHead) -> Arrays:
        return {s: ngram_outputs(head, tokenizer, texts) for s, texts in unseen.items() if texts[0]}

    sample, withheld = records.train_sample(task)
    train, labels = texts_of(records.rows("train", task, sample)), records.labels("train", task)
    if head := fit_ngram_head(task, tokenizer, train, labels[sample], kind_of(task).fit_ngrams):
        found.append(NgramFit(head, outputs(head), withheld))
        if folded is not None:
            rows = texts_of(folded), as_array(folded["label"]), folded["fold"].to_numpy()
            held_out = out_of_fold(task, tokenizer, *rows, kind_of(task).fit_ngrams, head.bias)
            found[0].outputs[CROSS_VALIDATION] = held_out
    # A few new rows cannot teach all that the earlier ones did.
    if (head := start.ngrams.get(task.name)) and _serves(start, task):
        unseen |= {} if folded is None else {CROSS_VALIDATION: texts_of(folded)}
        found.append(NgramFit(head, outputs(head), None))
    return found


def _serves(start: Model, task: Task) -> bool:
    earlier = start.run.task(task.name)
    return earlier.has_same_answers(task) and len(earlier.text) == len(task.text)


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
        self._train = records.splits["train"][task.name].labels
        splits = (s for s in ("dev", "test") if len(records.splits[s][task.name]))
        self._labels = {split: records.labels(split, task) for split in splits}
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

    def weighed(self, encoder: Arrays, fit: NgramFit) -> tuple[float, NgramHead]:
        """The lowest loss that the two reach together, and the head with those weights."""
        (a, b), shift, loss = self._best_sum([encoder, fit.outputs])
        return loss, replace(fit.head, encoder_weight=a, ngram_weight=b, shift=shift)

    def answers(self, outputs: Arrays) -> _Answers:
        task = self._task
        for split in self.splits[:1]:
            task = self._kind.tuned(task, self._labels[split], outputs[split])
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
        weights = self._row_weights() / sizes ** self._evenness()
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

    def _evenness(self) -> float:
        """From 0, for classes as they come, to 1, for training in which all weigh the same."""
        settings = self._plan.settings
        is_balanced = (settings.class_weights or self._task.class_weights) == "balanced"
        return 1 if is_balanced else 1 - 1 / settings.class_temperature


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
    weights, tasks, tables, heads, parts, familiar = dict(weights), [], {}, {}, {}, {}
    scores: dict[str, dict[str, Scores]] = {"dev": {}, "test": {}}
    for task in records.tasks:
        name, folds = task.name, folded.get(task.name)
        judge = _Judge(task, records, folds, plan)
        on_train = partial(_on_train, evaluator, weights, records, task, plan.settings.random_seed)
        outputs = {split: each[name] for split, each in raw.items() if name in each}
        if folds is not None:
            outputs[CROSS_VALIDATION] = _on_its_scale(task, folds, outputs, on_train, plan)
        fits = ngrams[name].result() if name in ngrams else []
        if kind_of(task).is_calibrated or fits:
            factor, shift = judge.calibration(outputs)
            weights |= rescaled_head(weights, model.head(name), factor, shift)
            outputs = {s: (factor * each + shift).astype(np.float32) for s, each in outputs.items()}
        whole = encoder = judge.answers(outputs)
        alone: dict[str, _Answers] = {}
        fit, head = _joined(task, judge, outputs, fits)
        if fit:
            alone[NGRAMS_COLUMN] = judge.answers(fit.outputs)
        if fit and head:
            whole = judge.answers({s: head.joined(v, fit.outputs[s]) for s, v in outputs.items()})
            heads[name] = replace(head, thresholds=alone[NGRAMS_COLUMN].task.thresholds)
            alone[ENCODER_COLUMN] = encoder
            parts[name] = EncoderPart(encoder.task.thresholds, judge.scores(encoder))

        tasks.append(whole.task)
        tables[name] = {"train": pd.DataFrame({"label": as_column(records.labels("train", task))})}
        tables[name]["train"].attrs = {"withheld": fit.withheld or 0} if fit else {}
        for split, found in judge.scores(whole).items():
            scores.setdefault(split, {})[name] = found
            rows = folded[name] if split == CROSS_VALIDATION else scored_rows(records, split, task)
            columns = {column: each.predictions(split) for column, each in alone.items()}
            tables[name][split] = rows.assign(output=as_column(whole.outputs[split]), **columns)
        if not kind_of(task).answers_once:
            continue
        tables[name]["train"].attrs["words"] = _strongest_words(records, task)
        count = checked_rows(plan.num_train_steps * plan.pace.batch_sizes[name])
        checked, has_scores = cache(partial(on_train, count)), outputs.keys() - {CROSS_VALIDATION}
        if kind_of(task).is_calibrated and has_scores and records.has_labels(task):
            tables[name][SUSPECTS] = _suspects(records, task, *checked()[:2])
        sample = _unlabelled_sample(records, task, evaluator, weights)
        sample = sample or _train_sample(records, task, *checked())
        if summary := _familiar(records, whole, vectors.get(name), *sample):
            familiar[name] = summary
    metrics = {split: with_overall(tasks, each) for split, each in scores.items()}
    read = {name: each[:, -model.encoder.hidden_size :] for name, each in vectors.items()}
    return Closing(weights, tables, metrics, tuple(tasks), heads, parts, familiar, read)


def _joined(
    task: Task, judge: _Judge, encoder: Arrays, fits: Sequence[NgramFit]
) -> tuple[NgramFit | None, NgramHead | None]:
    """The best of the fits, and its head with its weights, unless those leave it out."""
    if not fits:
        return None, None
    if not judge.splits:
        if fits[-1].withheld is None:  # an earlier run has weighed it
            return fits[-1], fits[-1].head
        say(task.about("left out the n-grams, as no dev split or folds can weigh them."))
        return fits[0], None
    weighed = ((*judge.weighed(encoder, fit), fit) for fit in fits)
    _, head, fit = min(weighed, key=itemgetter(0))
    if head.ngram_weight < _LEAST_WEIGHT:
        say(task.about("left out the n-grams, which add nothing to the encoder."))
        return fit, None
    if kind_of(task).is_calibrated:  # the sum gets a temperature and priors as the encoder did
        outputs = {split: head.joined(encoder[split], fit.outputs[split]) for split in encoder}
        factor, shift = judge.calibration(outputs)
        shift += factor * head.shift
        a, b = factor * head.encoder_weight, factor * head.ngram_weight
        head = replace(head, encoder_weight=a, ngram_weight=b, shift=shift)
    whose = "the n-grams" if fit.withheld is not None else "the earlier run's n-grams"
    a, b = head.encoder_weight, head.ngram_weight
    say(task.about(f"the encoder has the weight {a:.2f}, and {whose} {b:.2f}."))
    return fit, head


def _on_train(
    evaluator: TaskEvaluator,
    weights: Weights,
    records: RecordSet,
    task: Task,
    seed: int,
    count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """So many train rows, the encoder's outputs for them, and the vectors of the first."""
    indices = fit_order(records, task, seed)[:count]
    return indices, *evaluator.train_outputs(weights, task, indices)


def _on_its_scale(
    task: Task,
    folds: pd.DataFrame,
    trained: Arrays,
    on_train: Callable[[int], tuple[np.ndarray, ...]],
    plan: FinetuningPlan,
) -> np.ndarray:
    """The folds' outputs, as spread as the trained head's, so that one temperature suits both."""
    outputs, like = as_array(folds["output"]), trained.get("dev")
    if not kind_of(task).is_calibrated or plan.calibrate is False:
        return outputs
    if like is None:
        like = on_train(min(len(folds), _ROWS_FOR_SPREAD))[1] if plan.num_train_steps else outputs
    spread, wanted = (max(float(each.std(axis=1).mean()), 1e-6) for each in (outputs, like))
    return outputs * wanted / spread


# --- What a run keeps of its train rows: labels that the model disputes, and two summaries


def checked_rows(examples_trained: float) -> int:
    return int(np.clip(_SHARE_OF_TRAINED * examples_trained, _LEAST_CHECKED, _MOST_CHECKED))


def _suspects(
    records: RecordSet, task: Task, indices: np.ndarray, outputs: np.ndarray
) -> pd.DataFrame:
    """The worst of the train rows at `indices`, which have these outputs."""
    labels = records.splits["train"][task.name].labels[indices]
    doubts = kind_of(task).doubts(labels, outputs)
    worst = np.argsort(-doubts, kind="stable")[:_SUSPECTS_KEPT]
    rows = records.rows("train", task, indices[worst])
    rows = rows.assign(label=as_column(labels[worst]), output=as_column(outputs[worst]))
    rows.attrs["checked"] = len(indices)
    return rows


def _familiar(
    records: RecordSet,
    whole: _Answers,
    dev_vectors: np.ndarray | None,
    sample: Sample,
    read: np.ndarray,
) -> Familiar | None:
    """The `sample` holds the train rows that were `read`, or else unlabelled ones."""
    task, unseen = whole.task, sample.only(slice(0))
    train, dev = (records.splits[split][task.name] for split in ("train", "dev"))
    others = np.setdiff1d(records.train_rows(task, skip_copies=True), read)
    others = others[:: len(others) // _MOST_COUNTED + 1]
    more = train.read(others) if len(others) else unseen.features
    if dev_vectors is not None:
        rows = np.arange(len(dev_vectors))
        unseen = Sample(dev.read(rows), dev_vectors, whole.outputs["dev"][rows])
    return summarised(task, records.vocabulary, sample, more, unseen)


def _train_sample(
    records: RecordSet, task: Task, indices: np.ndarray, outputs: np.ndarray, vectors: np.ndarray
) -> tuple[Sample, np.ndarray]:
    # One row of each class came first, and any rows that are held out should be like the rest.
    order = np.random.default_rng(0).permutation(len(vectors))
    features = records.splits["train"][task.name].read(indices[order])
    return Sample(features, vectors[order], outputs[order]), indices[order]


def _unlabelled_sample(
    records: RecordSet, task: Task, evaluator: TaskEvaluator, weights: Weights
) -> tuple[Sample, np.ndarray] | None:
    """Where those texts are more than the labelled ones, they show better what is usual."""
    texts = records.pool(task, _LEAST_CHECKED).texts
    if len(texts[0]) <= min(len(records.labels("train", task)), _LEAST_CHECKED - 1):
        return None
    features = featurize(tokenizer_for(records.vocabulary, task.clean), texts, records.layout)[0]
    outputs, vectors = evaluator.outputs_of(weights, task, [features])
    return Sample(features, vectors, outputs), np.zeros(0, int)


def _strongest_words(records: RecordSet, task: Task) -> dict[str, Any]:
    """Of a sample of the rows, without copies."""
    rows = np.random.default_rng(0).permutation(records.train_rows(task, skip_copies=True))
    texts = texts_of(records.rows("train", task, rows[:_MOST_COUNTED]))
    is_first = ~pd.Index(main_texts(task, texts)[0]).duplicated() | (task.main_text is None)
    sizes = is_first * np.sum([list(map(len, column)) for column in texts], axis=0)
    some = np.flatnonzero(is_first[: sizes.cumsum().searchsorted(_MOST_CHARACTERS) + 1])
    members = kind_of(task).class_rows(task, records.labels("train", task)[rows[some]])
    commonest = set(sorted(members, key=lambda name: -len(members[name]))[:_MOST_CLASSES])
    members = {name: own for name, own in members.items() if name in commonest}
    return strongest_words(clean_texts(task, taken(texts, some)), members)
