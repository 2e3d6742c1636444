"""The student: its start, its plan, its transfer set and its trainer. See docs/distillation.md."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from tfbert.data.examples import blocks_of, texts_of
from tfbert.data.record_set import RecordSet
from tfbert.data.tables.table import CHUNK_ROWS
from tfbert.data.tfrecords import Records
from tfbert.io.console import warn
from tfbert.kinds import kind_of
from tfbert.kinds.metrics import BoundedScore, bootstrap
from tfbert.kinds.ngrams import NGRAMS_ALONE, ngram_outputs
from tfbert.models.load import Model, open_model
from tfbert.models.results import (
    StudentComparison,
    System,
    outputs_file,
    read_outputs,
    save_comparison,
)
from tfbert.models.run import Run, read_ngrams, read_weights
from tfbert.pretrained.weights import Weights, block_index, block_scope
from tfbert.runtime.cells import as_array, in_chunks, joined_texts, parts_as_bytes, taken
from tfbert.runtime.config import ModelConfig, Task, Texts
from tfbert.runtime.errors import TfbertError, reason
from tfbert.runtime.features import Features
from tfbert.runtime.tokenizer import tokenizer_for
from tfbert.settings import ModelSettings
from tfbert.settings.training import DISTILL_MINUTES, DistillSettings
from tfbert.training.auto import GRACE, Costs, matrix_flops
from tfbert.training.calibration import Closing
from tfbert.training.distribute import Cluster
from tfbert.training.evaluation import TaskEvaluator
from tfbert.training.first_weights import pruned
from tfbert.training.linear_probe import PROBE_BATCH, LinearProbe, rescaled_head
from tfbert.training.plan import Budget, FinetuningPlan, pace_of, workload
from tfbert.training.recipe import Chosen, has_many_classes, rates_by_size, total_steps
from tfbert.training.teacher import LabelStream, Teacher, spelling_keys
from tfbert.training.trainer import Finetuner

# Each gained with many classes, and lost with few.
_FASTER, _TOKEN_DROPOUT, _TEMPERATURE = 3, 0.1, 2.0
_STEP_TOKENS, _MOST_BATCHES = 2560, 4  # with fewer tokens, a step is mostly the update
_MOST_EPOCHS, _ENOUGH_STEPS, _EVALUATIONS = 8, 300, 4
_TIMED_ROWS = 10 * PROBE_BATCH
_COMPILES = 12  # of training and scoring, times the compiling of one forward shape
_LEAST_STEPS = 30
_ROWS_FOR_SPEED, _ROWS_FOR_TEACHERS_SPEED = 2048, 128


@dataclass(kw_only=True)
class Distiller(Finetuner):
    """Fine-tuning whose steps read the transfer set, and not the train split."""

    streams: Sequence[LabelStream]
    transfer: RecordSet

    @property
    def stepped(self) -> RecordSet:
        return self.transfer

    def train(self, run: Run, after_first_step: Callable[[], object]) -> Run | None:
        if saved := super().train(run, after_first_step):
            try:
                save_comparison(saved, _comparison(saved, self.records, self.streams))
            except Exception as error:  # the model is saved by now, and nothing may hide that
                cause = reason(error)
                warn(f"The student could not be compared with its teacher ({cause}). It is whole.")
        return saved

    def _fingerprints(self) -> dict[str, str]:
        labels = " ".join(stream.folder.name for stream in self.streams)
        return super()._fingerprints() | {"teachers_or_texts": labels}

    def _closing(self, weights: Weights, evaluator: TaskEvaluator) -> Closing:
        for task, records in self.transfer.splits["train"].items():
            if records.temperature != 1:  # a student of softened labels is as much too unsure
                head = self.model.head(task)
                weights = {**weights, **rescaled_head(weights, head, records.temperature)}
        return super()._closing(weights, evaluator)


def first_model(settings: DistillSettings) -> Model:
    if (count := settings.teacher_layers) is None:
        return open_model(settings).load()
    start = open_model(ModelSettings(model=settings.teachers[0])).load()
    if count > (depth := start.config.num_hidden_layers):
        raise TfbertError(f"--teacher_layers is {count}, but {start.name} has {depth}.")
    # A family that normalises before each part has one more norm, after its last block.
    final, moved = (f"{block_scope(index - 1)}/final/" for index in (depth, count))
    renamed = {name.replace(final, moved): each for name, each in start.weights.items()}
    weights = {name: each for name, each in renamed.items() if (block_index(name) or 0) < count}
    model = replace(start.run.model, encoder=replace(start.config, num_hidden_layers=count))
    return replace(start, run=replace(start.run, model=model), weights=weights)


def defaults_for(start: Model, records: RecordSet) -> Chosen:
    """Where they differ from the recipe's. `records` have the labelled rows."""
    _, rate, head_rate, _ = rates_by_size(start.config)
    chosen: Chosen = {"head_fit_rows": 0, "patience": 0}
    chosen |= {"learning_rate": rate, "head_learning_rate": head_rate}
    if has_many_classes(records):
        chosen["learning_rate"] = float(f"{_FASTER * rate:.2g}")
        chosen |= {"token_dropout": _TOKEN_DROPOUT, "teacher_temperature": _TEMPERATURE}
    return chosen


def on_transfer_set(
    plan: FinetuningPlan,
    start: Model,
    transfer: RecordSet,
    seconds: float,
    unfinished: Mapping[str, Any] | None,
    cluster: Cluster,
) -> FinetuningPlan:
    """The plan with its batches and its length, which only the teachers' labels can decide."""
    settings, work, began = plan.settings, workload(transfer), time.monotonic()
    pace = pace_of(settings, transfer, skip_copies=False)
    if settings.train_batch_size is None:  # short texts get larger batches, in the same shares
        factor = 2 ** round(math.log2(_STEP_TOKENS / work.step_tokens(pace.step_rows)))
        factor = int(np.clip(factor, 1, _MOST_BATCHES))
        pace = replace(pace, batch_sizes={k: factor * v for k, v in pace.batch_sizes.items()})
    plan, budget = replace(plan, work=work, pace=pace), None
    if settings.has_length:
        steps = total_steps(vars(settings), pace)
    elif unfinished:
        steps = unfinished["num_train_steps"]
        plan = replace(plan, num_warmup_steps=unfinished["num_warmup_steps"])
    else:
        steps, token = _affordable(plan, start, transfer, seconds) if cluster.is_chief else (0, 0)
        most = int(max(_MOST_EPOCHS * pace.epoch_steps, _ENOUGH_STEPS))
        if (steps := cluster.broadcast_json(min(steps, most))) < _LEAST_STEPS:
            warn(f"--minutes is too short for this student. It takes {_LEAST_STEPS} steps anyway.")
            steps = _LEAST_STEPS
        elif cluster.size == 1:  # several workers' clocks differ
            grace = GRACE * 60 * (settings.minutes or DISTILL_MINUTES)
            end = began + seconds - token * (work.tokens("test") + work.tokens("dev"))
            budget = Budget(end, grace, most, token * work.tokens("dev"))
    every = math.ceil(steps / _EVALUATIONS) if settings.eval_steps is None else settings.eval_steps
    plan = replace(plan, num_train_steps=steps, eval_steps=every)
    return plan.within(budget) if budget else plan


def _affordable(
    plan: FinetuningPlan, start: Model, transfer: RecordSet, seconds: float
) -> tuple[int, float]:
    """The steps that fit into the time on this machine, and its seconds to read a token."""
    model = ModelConfig(start.config, (), "mean" if plan.pooling == "mean" else "cls")
    weights = pruned(start.weights, model, transfer)
    xla = plan.settings.xla is not False
    probe = LinearProbe(model, weights, transfer, plan.settings.random_seed, xla)
    for task in transfer.tasks:
        probe.vectors(task, _TIMED_ROWS)
    costs, work = Costs.measured(probe.timings, probe.config, matrix_flops(xla)), plan.work
    scored = _EVALUATIONS * work.tokens("dev") + work.tokens("test")
    seconds -= costs.token * scored + _COMPILES * costs.compiling
    tokens = work.step_tokens(plan.pace.step_rows) * (1 - plan.token_dropout)
    step = costs.step(tokens, plan.frozen_layers or 0, plan.settings.precision)
    return int(seconds / step), costs.token


# --- The transfer set: all that the student trains on, in its own tokens


@dataclass(frozen=True)
class TransferRecords(Records):
    """In memory, without their padding. `places` has each one's start and length among `tokens`."""

    tokens: np.ndarray = field(kw_only=True)  # (2, tokens): ids and segment ids

    def read(self, indices: np.ndarray) -> Features:
        starts, lengths = self.places[indices].T[:, :, None]
        mask = (np.arange(self.length) < lengths).astype(np.int32)
        ids, segments = self.tokens[:, (starts + np.arange(self.length)) * mask] * mask
        return Features(ids, mask, segments)


def transfer_set(
    records: RecordSet, streams: Sequence[LabelStream], temperature: float, label_weight: float
) -> RecordSet:
    train = {s.task.name: _transferred(records, s, temperature, label_weight) for s in streams}
    return replace(records, splits=records.splits | {"train": train})


def _transferred(
    records: RecordSet, stream: LabelStream, temperature: float, label_weight: float
) -> Records:
    task, kind, real, layout = stream.task, kind_of(stream.task), stream.real, records.layout
    texts, taught = stream.labelled()
    taught, temperature = kind.softened(taught, temperature) if len(taught) else (taught, 1.0)
    places = pd.Index(spelling_keys(texts)).get_indexer(spelling_keys(real.labelled))
    labels = kind.student_labels(task, real.labels, taught, places, label_weight)
    others = taken(texts, np.setdiff1d(np.arange(len(taught)), places))
    tokenizer, parts = tokenizer_for(records.vocabulary), []
    for rows, some in in_chunks(joined_texts(real.labelled, others), CHUNK_ROWS):
        encoded = kind.encode(task, tokenizer, kind.as_labelled(some, labels[rows]), layout)
        ids, mask, segments = encoded.features
        tokens = np.array([ids[mask > 0], segments[mask > 0]], np.int32).T
        parts.append((tokens, mask.sum(1), kind.targets(task, tokenizer, encoded, labels[rows])))
    tokens, lengths, soft = map(np.concatenate, zip(*parts, strict=True))
    return TransferRecords(
        files=(),
        stamps=(),
        length=layout.max_seq_length,
        places=np.c_[lengths.cumsum() - lengths, lengths],
        labels=kind.hardened(soft).astype(kind.label_feature(task, layout.max_seq_length).dtype),
        used_ids=np.flatnonzero(np.bincount(tokens[:, 0])),
        soft_labels=soft,
        temperature=temperature,
        tokens=tokens.T,
    )


# --- The score, size and speed of the teachers, the student and its n-grams, on the same rows


def _comparison(run: Run, records: RecordSet, streams: Sequence[LabelStream]) -> StudentComparison:
    systems, costs, weights, heads = {}, {}, read_weights(run), read_ngrams(run)
    for task, stream in zip(run.tasks, streams, strict=True):
        if not (splits := records.scored_splits(task)):
            continue
        rows, head = _ComparedRows(run, task, splits[-1]), run.model.head(task.name)
        alone = replace(run, model=replace(run.model, heads=(head,)))
        student = Model(run.name, alone, weights, ngrams=heads)
        systems[task.name] = [*map(rows.of_teacher, stream.teachers), *rows.of_student(student)]
        if task.name in heads:
            costs[task.name] = rows.cost_of_ngrams(student)
    return StudentComparison({each.task.name: each.counts() for each in streams}, systems, costs)


def _ngram_bytes(model: Model, task: Task) -> int:
    head = model.ngrams.get(task.name)
    return len(parts_as_bytes({task.name: head})) if head else 0


class _ComparedRows:
    """One split of one task. Sizes and speeds are those of ONNX exports, on the CPU."""

    def __init__(self, run: Run, task: Task, split: str) -> None:
        self._task, self._split, self._rows = task, split, read_outputs(run, task.name, split)
        self._labels = as_array(self._rows["label"])
        self._texts = kind_of(task).as_labelled(texts_of(self._rows), self._labels)

    def some(self, count: int) -> Texts:
        return taken(self._texts, np.random.default_rng(0).permutation(len(self._labels))[:count])

    def of_teacher(self, teacher: Teacher) -> System:
        model, task, graph = teacher.model, teacher.task_for(self._task), teacher.model.onnx()
        if (outputs := self._stored(model.run)) is None:
            outputs = teacher.outputs(self._task, self._texts, teacher.exact())
        sample = self.some(_ROWS_FOR_TEACHERS_SPEED)
        speed = model.timed_outputs(model.session(graph), model.run.task(task.name), sample)[1]
        size = len(graph) + _ngram_bytes(model, task)
        return System(f"Teacher, {teacher.name}", self._scores(task, outputs), size, speed)

    def of_student(self, model: Model) -> Iterator[System]:
        for name, is_int8 in (("Student", False), ("Student, int8", True)):
            graph = model.onnx(is_int8)
            texts = self._texts if is_int8 else self.some(_ROWS_FOR_SPEED)
            outputs, speed = model.timed_outputs(model.session(graph), self._task, texts)
            outputs = outputs if is_int8 else as_array(self._rows["output"])
            size = len(graph) + _ngram_bytes(model, self._task)
            yield System(name, self._scores(self._task, outputs), size, speed)

    def cost_of_ngrams(self, model: Model) -> System:
        task, texts, began = self._task, self.some(_ROWS_FOR_SPEED), time.perf_counter()
        tokenizer = tokenizer_for(model.run.vocabulary, task.clean)
        ngram_outputs(model.ngrams[task.name], tokenizer, texts)
        speed = len(texts[0]) / (time.perf_counter() - began)
        return System(NGRAMS_ALONE, {}, _ngram_bytes(model, task), speed)

    def _stored(self, teacher: Run) -> np.ndarray | None:
        """The outputs that a teacher's run has kept for these very rows."""
        has_task = any(self._task.has_same_answers(each) for each in teacher.tasks)
        if not (has_task and outputs_file(teacher, self._task.name, self._split).is_file()):
            return None
        rows = read_outputs(teacher, self._task.name, self._split)
        return as_array(rows["output"]) if texts_of(rows) == self._texts else None

    def _scores(self, decider: Task, outputs: np.ndarray) -> dict[str, BoundedScore]:
        predictions = kind_of(decider).decide(decider, outputs)
        found = bootstrap(self._task, self._labels, predictions, blocks_of(self._rows))
        return {name: each.bounded for name, each in found.items()}
