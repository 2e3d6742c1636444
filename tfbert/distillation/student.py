"""The student: its start, its plan, its transfer set and its trainer. See docs/distillation.md."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from tfbert.auto.choice import GRACE, Costs, matrix_flops
from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.row_files import get_blocks, get_texts
from tfbert.data.records.tfrecords import Records
from tfbert.data.tables.table import CHUNK_ROWS
from tfbert.distillation.soft_labels import build_student_labels, harden_labels, soften_labels
from tfbert.distillation.teacher import LabelStream, Teacher, spelling_keys
from tfbert.heads.linear_probe.train_vectors import PROBE_BATCH, TrainVectors
from tfbert.heads.ngram_model.fitting import NGRAMS_ALONE, compute_ngram_outputs
from tfbert.io.console import warn
from tfbert.kinds import kind_of
from tfbert.kinds.confidence_intervals import BoundedScore, bootstrap
from tfbert.models.engines import EngineUse, choose_engine, with_onnx_graph
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.models.prediction import predict_and_time
from tfbert.models.run.comparison import StudentComparison, System, save_comparison
from tfbert.models.run.description import Run
from tfbert.models.run.results import has_outputs, read_outputs
from tfbert.models.run.storage import read_model
from tfbert.models.vocabulary_pruning import prune_vocabulary
from tfbert.pretrained.names import WORD_EMBEDDINGS, get_block_scope, parse_block_index
from tfbert.runtime.arrays import column_to_array, encode_npz
from tfbert.runtime.errors import TfbertError, describe_error
from tfbert.runtime.layout import Features
from tfbert.runtime.model_config import ModelConfig
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts, concatenate_texts, iter_text_chunks, select_texts
from tfbert.runtime.tokenizer import build_tokenizer
from tfbert.settings.distill import DEFAULT_DISTILL_MINUTES, DistillSettings
from tfbert.settings.model import ModelSettings
from tfbert.training.distribute import Cluster
from tfbert.training.finetuning import FinetuningSetup, finetune_model, list_used_token_ids
from tfbert.training.plan import Budget, FinetuningPlan, pace_of, workload
from tfbert.training.recipe import Chosen, has_many_classes, rates_by_size, total_steps

# Each gained with many classes, and lost with few.
_FASTER, _TOKEN_DROPOUT, _TEMPERATURE = 3, 0.1, 2.0
_STEP_TOKENS, _MOST_BATCHES = 2560, 4  # with fewer tokens, a step is mostly the update
_MOST_EPOCHS, _ENOUGH_STEPS, _EVALUATIONS = 8, 300, 4
_TIMED_ROWS = 10 * PROBE_BATCH
_COMPILES = 12  # of training and scoring, times the compiling of one forward shape
_LEAST_STEPS = 30
_ROWS_FOR_SPEED, _ROWS_FOR_TEACHERS_SPEED = 2048, 128


def train_student(
    setup: FinetuningSetup,
    run: Run,
    after_first_step: Callable[[], object],
    streams: Sequence[LabelStream],
) -> Run | None:
    """Fine-tunes on the transfer set, and then compares the student with its teachers."""
    if saved := finetune_model(setup, run, after_first_step):
        _compare(saved, setup.records, streams)
    return saved


def _compare(saved: Run, records: RecordSet, streams: Sequence[LabelStream]) -> None:
    try:
        save_comparison(saved, _comparison(saved, records, streams))
    except Exception as error:  # the model is saved by now, and nothing may hide that
        cause = describe_error(error)
        warn(f"The student could not be compared with its teacher ({cause}). It is whole.")


def first_model(settings: DistillSettings) -> Model:
    if (count := settings.teacher_layers) is None:
        return open_model(settings).load()
    start = open_model(ModelSettings(model=settings.teachers[0])).load()
    if count > (depth := start.encoder.num_hidden_layers):
        raise TfbertError(f"--teacher_layers is {count}, but {start.name} has {depth}.")
    # A family that normalises before each part has one more norm, after its last block.
    final, moved = (f"{get_block_scope(index - 1)}/final/" for index in (depth, count))
    renamed = {name.replace(final, moved): each for name, each in start.weights.items()}
    weights = {
        name: each for name, each in renamed.items() if (parse_block_index(name) or 0) < count
    }
    model = replace(start.config, encoder=replace(start.encoder, num_hidden_layers=count))
    return replace(start, config=model, weights=weights)


def defaults_for(start: Model, records: RecordSet) -> Chosen:
    """Where they differ from the recipe's. `records` have the labelled rows."""
    _, rate, head_rate, _ = rates_by_size(start.encoder)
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
            grace = GRACE * 60 * (settings.minutes or DEFAULT_DISTILL_MINUTES)
            end = began + seconds - token * (work.tokens("test") + work.tokens("dev"))
            budget = Budget(end, grace, most, token * work.tokens("dev"))
    every = math.ceil(steps / _EVALUATIONS) if settings.eval_steps is None else settings.eval_steps
    plan = replace(plan, num_train_steps=steps, eval_steps=every)
    return plan.within(budget) if budget else plan


def _affordable(
    plan: FinetuningPlan, start: Model, transfer: RecordSet, seconds: float
) -> tuple[int, float]:
    """The steps that fit into the time on this machine, and its seconds to read a token."""
    model = ModelConfig(start.encoder, (), "mean" if plan.pooling == "mean" else "cls")
    encoder = replace(start, config=model, layout=transfer.layout)
    weights = prune_vocabulary(start.weights, list_used_token_ids(encoder, transfer))
    xla = plan.settings.xla is not False
    probe = TrainVectors(
        encoder.with_weights(weights),
        transfer,
        seed=plan.settings.random_seed,
        use=EngineUse.PROBING,
        xla=xla,
    )
    config = replace(start.encoder, vocab_size=len(weights[WORD_EMBEDDINGS]))
    for task in transfer.tasks:
        probe.read(task, _TIMED_ROWS)
    costs, work = Costs.measured(probe.timings, config, matrix_flops(xla)), plan.work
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
    taught, temperature = soften_labels(task, taught, temperature) if len(taught) else (taught, 1.0)
    places = pd.Index(spelling_keys(texts)).get_indexer(spelling_keys(real.labelled))
    labels = build_student_labels(task, real.labels, taught, places, label_weight)
    others = select_texts(texts, np.setdiff1d(np.arange(len(taught)), places))
    tokenizer, parts = build_tokenizer(records.vocabulary), []
    for rows, some in iter_text_chunks(concatenate_texts(real.labelled, others), CHUNK_ROWS):
        encoded = kind.encode(task, tokenizer, kind.align_texts(some, labels[rows]), layout)
        ids, mask, segments = encoded.features
        tokens = np.array([ids[mask > 0], segments[mask > 0]], np.int32).T
        parts.append(
            (tokens, mask.sum(1), kind.build_targets(task, tokenizer, encoded, labels[rows]))
        )
    tokens, lengths, soft = map(np.concatenate, zip(*parts, strict=True))
    return TransferRecords(
        files=(),
        stamps=(),
        length=layout.max_seq_length,
        places=np.c_[lengths.cumsum() - lengths, lengths],
        labels=harden_labels(task, soft).astype(
            kind.get_label_feature(task, layout.max_seq_length).dtype
        ),
        used_ids=np.flatnonzero(np.bincount(tokens[:, 0])),
        soft_labels=soft,
        temperature=temperature,
        tokens=tokens.T,
    )


# --- The score, size and speed of the teachers, the student and its n-grams, on the same rows


def _comparison(run: Run, records: RecordSet, streams: Sequence[LabelStream]) -> StudentComparison:
    systems, costs, whole = {}, {}, read_model(run)
    for task, stream in zip(run.tasks, streams, strict=True):
        if not (splits := records.scored_splits(task)):
            continue
        rows = _ComparedRows(run, task, splits[-1])
        student = whole.with_tasks([whole.find_trained_task(task.name)])
        systems[task.name] = [*map(rows.of_teacher, stream.teachers), *rows.of_student(student)]
        if student.trained_tasks[0].ngram_model:
            costs[task.name] = rows.cost_of_ngrams(student)
    return StudentComparison({each.task.name: each.counts() for each in streams}, systems, costs)


def _ngram_bytes(model: Model, task: Task) -> int:
    head = model.find_trained_task(task.name).ngram_model
    return len(encode_npz({task.name: head})) if head else 0


class _ComparedRows:
    """One split of one task. Sizes and speeds are those of ONNX exports, on the CPU."""

    def __init__(self, run: Run, task: Task, split: str) -> None:
        self._task, self._split, self._rows = (
            task,
            split,
            read_outputs(run.folder, task.name, split),
        )
        self._labels = column_to_array(self._rows["label"])
        self._texts = kind_of(task).align_texts(get_texts(self._rows), self._labels)

    def some(self, count: int) -> Texts:
        return select_texts(
            self._texts, np.random.default_rng(0).permutation(len(self._labels))[:count]
        )

    def of_teacher(self, teacher: Teacher) -> System:
        model, task = with_onnx_graph(teacher.model), teacher.task_for(self._task)
        graph = model.graph
        assert isinstance(graph, bytes)
        if (outputs := self._stored(model)) is None:
            outputs = teacher.outputs(self._task, self._texts, teacher.exact())
        sample = self.some(_ROWS_FOR_TEACHERS_SPEED)
        speed = predict_and_time(
            model,
            choose_engine(replace(model, graph=graph), EngineUse.CPU),
            model.find_task(task.name),
            sample,
        )[1]
        size = len(graph) + _ngram_bytes(model, task)
        return System(f"Teacher, {teacher.name}", self._scores(task, outputs), size, speed)

    def of_student(self, model: Model) -> Iterator[System]:
        for name, is_int8 in (("Student", False), ("Student, int8", True)):
            graph = with_onnx_graph(model, int8=is_int8).graph
            assert isinstance(graph, bytes)
            texts = self._texts if is_int8 else self.some(_ROWS_FOR_SPEED)
            outputs, speed = predict_and_time(
                model, choose_engine(replace(model, graph=graph), EngineUse.CPU), self._task, texts
            )
            outputs = outputs if is_int8 else column_to_array(self._rows["output"])
            size = len(graph) + _ngram_bytes(model, self._task)
            yield System(name, self._scores(self._task, outputs), size, speed)

    def cost_of_ngrams(self, model: Model) -> System:
        task, texts, began = self._task, self.some(_ROWS_FOR_SPEED), time.perf_counter()
        tokenizer = build_tokenizer(model.vocabulary, task.clean)
        ngram_model = model.trained_tasks[0].ngram_model
        assert ngram_model
        compute_ngram_outputs(ngram_model, tokenizer, texts)
        speed = len(texts[0]) / (time.perf_counter() - began)
        return System(NGRAMS_ALONE, {}, _ngram_bytes(model, task), speed)

    def _stored(self, teacher: Model) -> np.ndarray | None:
        """The outputs that a teacher's run has kept for these very rows."""
        has_task = any(self._task.has_same_outputs(each) for each in teacher.tasks)
        if not (has_task and has_outputs(teacher.folder, self._task.name, self._split)):
            return None
        rows = read_outputs(teacher.folder, self._task.name, self._split)
        return column_to_array(rows["output"]) if get_texts(rows) == self._texts else None

    def _scores(self, decider: Task, outputs: np.ndarray) -> dict[str, BoundedScore]:
        predictions = kind_of(decider).decide(decider, outputs)
        found = bootstrap(self._task, self._labels, predictions, get_blocks(self._rows))
        return {name: each.bounded for name, each in found.items()}
