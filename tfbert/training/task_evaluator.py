"""Runs and scores a model's tasks on the records, for weights that change as training goes on."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.shared_rows import align_rows, group_by_table
from tfbert.data.tables.table import CHUNK_ROWS
from tfbert.heads.calibration.thresholds import tune_thresholds
from tfbert.kinds import kind_of
from tfbert.kinds.class_balance import compute_balancing_weights, get_balance_strength
from tfbert.kinds.metrics import Scores, compute_overall_score, score, score_weighted
from tfbert.models.engines import EngineUse, choose_engine, reload_engine
from tfbert.models.model import Model
from tfbert.pretrained.weights import Weights
from tfbert.reports.tensorboard.dev_pictures import draw_dev_pictures
from tfbert.runtime.engine import Engine, HiddenVectors
from tfbert.runtime.layout import Features
from tfbert.runtime.task import Task
from tfbert.training.evaluation import DevEvaluation, make_divergence_error
from tfbert.training.plan import FinetuningPlan
from tfbert.training.time_estimates.xla import should_compile_inference
from tfbert.training.workload import count_checked_rows, measure_workload

_MAX_VECTORS = 8192  # after so many rows, no more chunks keep theirs


class TaskOutputs(NamedTuple):
    """What the encoder and a task's head make of some examples."""

    outputs: np.ndarray
    vectors: HiddenVectors | None  # of the first rows, if the task is sequence-level


class _BestOnDev(NamedTuple):
    sort_key: tuple[float, ...]
    weights: Weights
    by_task: dict[str, TaskOutputs]


class TaskEvaluator:
    """Runs and scores a model's tasks, for any weights that training gives it.

    It keeps one engine, and the best weights' dev outputs, so those are computed only once.
    """

    def __init__(
        self, model: Model, records: RecordSet, plan: FinetuningPlan, devices: Sequence[str] = ()
    ) -> None:
        self._model = model
        self._records = records
        self._groups = group_by_table(records)
        self._plan = plan
        self._devices = devices
        self._read_labels = cache(records.labels)
        self._engine: Engine | None = None
        self._best: _BestOnDev | None = None

    def evaluate(self, weights: Weights) -> DevEvaluation:
        """Scores the weights on dev, where each task has the thresholds that suit its outputs."""
        by_task = self.predict(weights, "dev")
        tasks = []
        scores = {}
        deciding_scores = {}  # these choose the checkpoint, so they weigh classes as training does
        for task in self._records.tasks:
            if task.name not in by_task:
                continue
            labels = self._read_labels("dev", task)
            outputs = by_task[task.name].outputs
            tuned_task = tune_thresholds(task, labels, outputs)
            tasks.append(tuned_task)
            scores[task.name] = score(tuned_task, labels, outputs)
            deciding_scores[task.name] = scores[task.name]
            balance = get_balance_strength(task, self._plan.settings)
            if balance:
                row_weights = compute_balancing_weights(labels, balance)
                deciding_scores[task.name] = score_weighted(
                    tuned_task, labels, outputs, row_weights
                )

        overall = compute_overall_score(tasks, deciding_scores)
        loss = math.fsum(task_scores["loss"] for task_scores in deciding_scores.values())
        sort_key = (overall, -loss)  # a small dev set often ties, and then the lower loss wins
        if self._best is None or sort_key > self._best.sort_key:
            self._best = _BestOnDev(sort_key, weights, by_task)
        return DevEvaluation(
            scores=scores,
            totals={"overall": overall},
            sort_key=sort_key,
            summary=self._describe_scores(tasks, deciding_scores, loss=loss, overall=overall),
            pictures=self._draw_pictures(tasks, by_task),
        )

    def predict(self, weights: Weights, split: str) -> dict[str, TaskOutputs]:
        """Returns the outputs on dev or test, for each task that has records there."""
        if split == "dev" and self._best and self._best.weights is weights:
            return self._best.by_task
        predicted: dict[str, TaskOutputs] = {}
        for group in self._groups:
            tasks = [task for task in group if self._records.has(split, task)]
            if not tasks:
                continue
            if kind_of(tasks[0]).is_sequence_level:
                predicted |= self._predict_shared_rows(weights, split, tasks)
            else:
                [task] = tasks  # a token-level task shares no rows
                predicted[task.name] = self._predict_tokens(weights, split, task)

        by_task = {}
        for task in self._records.tasks:
            if task.name not in predicted:
                continue
            by_task[task.name] = predicted[task.name]
            labels = self._read_labels(split, task)
            with np.errstate(invalid="ignore"):
                losses = kind_of(task).compute_losses(task, labels, predicted[task.name].outputs)
            if not np.isfinite(losses).all():
                raise make_divergence_error(f"an output on {split} is NaN or infinite")
        return by_task

    def _predict_tokens(self, weights: Weights, split: str, task: Task) -> TaskOutputs:
        engine = self.load_engine(weights)
        chunks = self._records.encoded(split, task)
        outputs = [kind_of(task).compute_outputs(task, engine.logits, chunk) for chunk in chunks]
        return TaskOutputs(np.concatenate(outputs), vectors=None)

    def _predict_shared_rows(
        self, weights: Weights, split: str, tasks: Sequence[Task]
    ) -> dict[str, TaskOutputs]:
        """Encodes each row once, and gives every task the outputs of its own records."""
        shared = align_rows(self._records, split, tasks)
        all_rows = np.arange(len(shared))
        starts = range(0, len(shared), CHUNK_ROWS)
        chunks = (shared.read(all_rows[start : start + CHUNK_ROWS]) for start in starts)
        by_task = {}
        for name, (outputs, vectors) in self._run_heads(weights, tasks, chunks).items():
            assert vectors is not None
            rows = shared.find_rows(name)
            has_vectors = np.logical_and.accumulate(rows < len(vectors))
            by_task[name] = TaskOutputs(outputs[rows], vectors[rows[has_vectors]])
        return by_task

    def predict_train_rows(self, weights: Weights, task: Task, indices: np.ndarray) -> TaskOutputs:
        """Returns the outputs of a sequence-level task for these train rows."""
        train = self._records.train(task)
        starts = range(0, len(indices), CHUNK_ROWS)
        chunks = (train.read(indices[start : start + CHUNK_ROWS]) for start in starts)
        return self.predict_features(weights, task, chunks)

    def predict_features(
        self, weights: Weights, task: Task, chunks: Iterable[Features]
    ) -> TaskOutputs:
        """Returns the outputs of a sequence-level task for all chunks, one after the other."""
        return self._run_heads(weights, [task], chunks)[task.name]

    def _run_heads(
        self, weights: Weights, tasks: Sequence[Task], chunks: Iterable[Features]
    ) -> dict[str, TaskOutputs]:
        engine = self.load_engine(weights)
        names = [task.name for task in tasks]
        outputs = defaultdict(list)
        vectors = defaultdict(list)
        rows_before = 0
        for features in chunks:
            for name, head in engine.run_heads(features, names, with_vectors=names).items():
                outputs[name].append(head.outputs.copy())  # a view would keep the vectors in memory
                if head.vectors is not None and rows_before < _MAX_VECTORS:
                    vectors[name].append(head.vectors)
            rows_before += len(features.input_ids)
        by_task = {}
        for name in names:
            kept_vectors = HiddenVectors.concatenate(vectors[name])
            by_task[name] = TaskOutputs(np.concatenate(outputs[name]), kept_vectors)
        return by_task

    def load_engine(self, weights: Weights) -> Engine:
        """Returns the engine, with these weights."""
        if self._engine is not None and weights is self._model.weights:
            return self._engine
        self._model = self._model.with_weights(weights)
        if self._engine is not None:
            self._engine = reload_engine(self._engine, self._model)
            return self._engine
        self._engine = choose_engine(
            self._model,
            EngineUse.SCORING,
            batch_size=self._plan.settings.eval_batch_size,
            xla=should_compile_inference(
                self._plan.settings, self._plan.encoder, self._count_tokens()
            ),
            devices=self._devices,
        )
        return self._engine

    def _count_tokens(self) -> float:
        """Estimates how many tokens the evaluator will read in the whole run."""
        plan = self._plan
        work = measure_workload(self._records)
        dev_passes = plan.num_train_steps / plan.eval_steps if plan.eval_steps else 1
        if plan.average_weights:
            dev_passes *= 2
        train_rows = count_checked_rows(
            plan.num_train_steps * max(plan.batching.batch_sizes.values())
        )
        return (
            dev_passes * work.count_tokens("dev")
            + work.count_tokens("test")
            + work.count_tokens("train", train_rows)
        )

    def _describe_scores(
        self, tasks: Sequence[Task], scores: Mapping[str, Scores], *, loss: float, overall: float
    ) -> str:
        is_multitask = len(tasks) > 1
        phrases = [f"dev loss {loss:.3f}"]
        for task in tasks:
            name = f"{task.name} " if is_multitask else ""
            balanced = "balanced " if get_balance_strength(task, self._plan.settings) else ""
            phrases.append(f"{name}{balanced}{task.metric} {scores[task.name][task.metric]:.3f}")
        if is_multitask:
            phrases.append(f"overall {overall:.3f}")
        return ", ".join(phrases)

    def _draw_pictures(
        self, tasks: Sequence[Task], by_task: Mapping[str, TaskOutputs]
    ) -> Iterable[object]:
        for task in tasks:
            labels = self._records.labels("dev", task)
            yield from draw_dev_pictures(task, labels, by_task[task.name].outputs)
