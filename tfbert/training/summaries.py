"""The fourth stage of fine-tuning: what a run keeps of its train rows, without their texts.

That is each class's words, the likeliest label errors, and the out-of-distribution detector.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.row_files import with_stored_unit
from tfbert.data.sampling import shuffle_train_rows
from tfbert.heads.class_words import find_class_words
from tfbert.heads.label_errors import score_label_errors
from tfbert.heads.out_of_distribution import EncodedRows, fit_ood_detector
from tfbert.kinds import kind_of
from tfbert.models.model import Model
from tfbert.models.run.results import ClassOverview, LabelErrors, TrainSummary
from tfbert.pretrained.weights import Weights
from tfbert.runtime.arrays import array_to_column
from tfbert.runtime.features import featurize
from tfbert.runtime.out_of_distribution import OodDetector
from tfbert.runtime.task import Task
from tfbert.runtime.tokenizer import build_tokenizer
from tfbert.training.calibration import CalibratedModel
from tfbert.training.setup import FinetuningSetup
from tfbert.training.task_evaluator import TaskEvaluator, TaskOutputs
from tfbert.training.workload import MIN_CHECKED_ROWS, count_checked_rows

_MAX_LABEL_ERRORS = 20
_MAX_ROWS_FOR_TOKEN_COUNTS = 20_000


def summarise_model(
    calibrated: CalibratedModel,
    setup: FinetuningSetup,
    evaluator: TaskEvaluator,
    overviews: Mapping[str, dict[str, ClassOverview]],
) -> tuple[Model, dict[str, TrainSummary]]:
    """Returns the model with its out-of-distribution detectors, and a summary for each task."""
    model = calibrated.model
    records = setup.records
    trained_tasks = []
    summaries = {}
    for trained in model.trained_tasks:
        task = trained.task
        summary = TrainSummary(
            withheld_rows=calibrated.tasks[task.name].withheld_rows,
            overview=overviews.get(task.name),
        )
        if kind_of(task).is_sequence_level:
            sample = _TrainSample(task, model.weights, setup, evaluator)
            summary = replace(summary, class_words=find_class_words(task, records))
            is_scored = records.has_labels(task) and records.scored_splits(task)
            if task.kind == "classification" and is_scored:
                summary = replace(summary, label_errors=sample.find_label_errors())
            detector = sample.fit_ood_detector(_encode_dev(task, records, calibrated))
            trained = replace(trained, ood_detector=detector)
        trained_tasks.append(trained)
        summaries[task.name] = summary
    return model.with_tasks(trained_tasks), summaries


def list_unlabelled_token_ids(records: RecordSet) -> list[int]:
    """Returns the tokens of those unlabelled texts that this stage has the trained model read."""
    ids: set[int] = set()
    for task in records.tasks:
        if task.name in records.unlabelled:
            tokenizer = build_tokenizer(records.vocabulary, task.clean)
            for column in records.read_pool(task, MIN_CHECKED_ROWS).texts:
                ids.update(tokenizer(column).ids.tolist())
    return sorted(ids)


def _encode_dev(task: Task, records: RecordSet, calibrated: CalibratedModel) -> EncodedRows | None:
    """Returns the first dev rows, with the logits of the task's ensemble."""
    vectors = calibrated.dev_vectors.get(task.name)
    if vectors is None:
        return None
    rows = np.arange(len(vectors))
    features = records.splits["dev"][task.name].read(rows)
    return EncodedRows(features, vectors, calibrated.dev_logits[task.name][rows])


class _TrainSample:
    """A sample of one task's train rows, which the trained model reads once."""

    def __init__(
        self,
        task: Task,
        weights: Weights,
        setup: FinetuningSetup,
        evaluator: TaskEvaluator,
    ) -> None:
        self._task = task
        self._weights = weights
        self._records = setup.records
        self._evaluator = evaluator
        plan = setup.plan
        count = count_checked_rows(plan.num_train_steps * plan.batching.batch_sizes[task.name])
        self._indices = shuffle_train_rows(setup.records, task, plan.settings.random_seed)[:count]

    @cached_property
    def _predicted(self) -> TaskOutputs:
        return self._evaluator.predict_train_rows(self._weights, self._task, self._indices)

    def find_label_errors(self) -> LabelErrors:
        """Returns the rows whose labels the model contradicts the most."""
        labels = self._records.train(self._task).labels[self._indices]
        outputs = self._predicted.outputs
        scores = score_label_errors(self._task, labels, outputs)
        worst = np.argsort(-scores, kind="stable")[:_MAX_LABEL_ERRORS]
        rows = self._records.rows("train", self._task, self._indices[worst])
        rows = rows.assign(
            label=array_to_column(labels[worst]), output=array_to_column(outputs[worst])
        )
        rows = with_stored_unit(rows, self._records.get_unit("train", self._task))
        return LabelErrors(rows, checked_rows=len(self._indices))

    def fit_ood_detector(self, dev: EncodedRows | None) -> OodDetector | None:
        """Fits the detector to these rows or, where those are more, to unlabelled texts."""
        task = self._task
        train = self._records.train(task)
        other_rows = self._records.train_rows(task, deduplicate=True)
        sample = self._encode_unlabelled_texts()
        if sample is None:
            sample = self._encode_train_rows()
            other_rows = np.setdiff1d(other_rows, self._indices[: len(sample)])
        no_rows = sample[:0]

        stride = len(other_rows) // _MAX_ROWS_FOR_TOKEN_COUNTS + 1
        other_rows = np.sort(other_rows)[::stride]
        return fit_ood_detector(
            task,
            self._records.vocabulary,
            train=sample,
            other_train=train.read(other_rows) if len(other_rows) else no_rows.features,
            dev=no_rows if dev is None else dev,
        )

    def _encode_unlabelled_texts(self) -> EncodedRows | None:
        """Encodes some unlabelled texts. Returns None if they are few, and train has as many."""
        records = self._records
        texts = records.read_pool(self._task, MIN_CHECKED_ROWS).texts
        text_count = len(texts[0])
        is_full_sample = text_count >= MIN_CHECKED_ROWS
        if not is_full_sample and text_count <= len(records.train(self._task)):
            return None
        tokenizer = build_tokenizer(records.vocabulary, self._task.clean)
        features, _ = featurize(tokenizer, texts, records.layout)
        predicted = self._evaluator.predict_features(self._weights, self._task, [features])
        assert predicted.vectors is not None
        return EncodedRows(features, predicted.vectors, predicted.outputs)

    def _encode_train_rows(self) -> EncodedRows:
        vectors = self._predicted.vectors
        assert vectors is not None
        # One row of each class came first, and any rows that are held out should be like the rest.
        order = np.random.default_rng(0).permutation(len(vectors))
        features = self._records.train(self._task).read(self._indices[order])
        return EncodedRows(features, vectors[order], self._predicted.outputs[order])
