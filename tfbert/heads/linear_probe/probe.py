"""Probes one task before training: fits its head to the frozen encoder, and cross-validates it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.row_files import get_blocks, get_texts
from tfbert.data.sampling import shuffle_train_rows
from tfbert.data.splitting.few_shot import is_few_shot
from tfbert.heads.frozen_encoder import FrozenEncoder
from tfbert.heads.linear_models import Linear
from tfbert.heads.linear_probe.cross_validation import (
    CrossValidation,
    Fitter,
    assign_folds,
    make_fitter,
    predict_out_of_fold,
)
from tfbert.heads.linear_probe.fitting import ProbeRows
from tfbert.heads.linear_probe.row_weights import add_train_weights
from tfbert.heads.linear_probe.train_vectors import TrainVectors
from tfbert.heads.self_training import SelfTraining, prepare_self_training, summarise_classes
from tfbert.heads.vector_cache import VectorCache
from tfbert.kinds.class_texts import build_class_texts
from tfbert.models.engines import EngineUse
from tfbert.models.model import Model
from tfbert.models.run.results import ClassOverview
from tfbert.pretrained.names import get_head_output_names
from tfbert.runtime.model_config import HeadConfig
from tfbert.runtime.task import Task

_MAX_LOGITS = 30_000_000  # a fit holds a few arrays of rows times outputs
_MIN_GROUPS_TO_CROSS_VALIDATE = 4

_RowReader = Callable[[int], ProbeRows]  # gives about so many train rows


@dataclass(frozen=True, kw_only=True)
class ProbeRequest:
    """What the probe is to do for one task."""

    task: Task
    rows: int  # the most labelled rows to fit to, and the most unlabelled texts
    fits_head: bool
    kept_outputs: tuple[int, ...]  # of an earlier run's head, which stay as they are
    self_trains: bool
    cross_validated_rows: int  # 0 for no cross-validation
    balance: float  # how far the classes are evened out
    seed: int
    xla: bool


@dataclass(frozen=True)
class ProbeResult:
    """What the probe has found for one task. A part that was not asked for is None."""

    layer: Linear | None  # the head's last
    cross_validation: CrossValidation | None
    overview: dict[str, ClassOverview] | None  # of a task without any labels


def can_self_train(task: Task, records: RecordSet) -> bool:
    """Returns whether a classifier has unlabelled texts, or so few rows that names would help."""
    if task.kind != "classification":
        return False
    if task.name in records.unlabelled:
        return True
    return bool(build_class_texts(task, {})) and is_few_shot(task, records.labels("train", task))


def probe_task(
    request: ProbeRequest, model: Model, records: RecordSet, train_vectors: TrainVectors
) -> ProbeResult:
    """Does what the request asks for, on the encoder of `model`."""
    task = request.task
    head = model.config.head(task.name)
    self_training = None
    read_rows: _RowReader = partial(train_vectors.read, task)
    fit_new_layer = make_fitter(task, head, balance=request.balance)
    if request.self_trains:
        self_training, read_rows = _embed_for_self_training(request, model, records)
        fit_new_layer = self_training.fit

    layer = None
    if request.fits_head:
        fit = _make_partial_fitter(request, model) if request.kept_outputs else fit_new_layer
        max_rows = _MAX_LOGITS // head.outputs
        rows = read_rows(min(request.rows, max_rows)).select(slice(max_rows))
        rows = add_train_weights(rows, records, task, request.seed)
        layer = fit(rows.vectors, rows.targets, rows.weights)

    overview = None
    if self_training and layer and not records.has_labels(task):
        texts = records.read_pool(task, request.rows).texts
        overview = summarise_classes(task, texts, layer(self_training.unlabelled_vectors))

    cross_validation = None
    if request.cross_validated_rows:
        rows = read_rows(request.cross_validated_rows)
        rows = add_train_weights(rows, records, task, request.seed)
        cross_validation = _cross_validate(request, head, records, rows, fit_new_layer)
    return ProbeResult(layer, cross_validation, overview)


def _embed_for_self_training(
    request: ProbeRequest, model: Model, records: RecordSet
) -> tuple[SelfTraining, _RowReader]:
    """Embeds the labelled and the unlabelled texts through the cache, which `review` shares."""
    task = request.task
    pool = records.read_pool(task, request.rows)
    encoder = FrozenEncoder(model, EngineUse.BULK, xla=request.xla)
    cache = VectorCache(encoder, task.clean, uses_disk=bool(pool.texts[0]))
    self_training = prepare_self_training(task, pool, cache, request.balance)

    labelled_count = request.rows if records.has_labels(task) else 0
    indices = shuffle_train_rows(records, task, request.seed)[:labelled_count]
    vectors = cache.embed(get_texts(records.rows("train", task, indices)))
    labels = records.labels("train", task)[indices]
    return self_training, lambda count: ProbeRows(vectors[:count], labels[:count])


def _make_partial_fitter(request: ProbeRequest, model: Model) -> Fitter:
    """Returns a fitter of only the outputs that the earlier run's head lacked."""
    head = model.config.head(request.task.name)
    kernel_name, bias_name = get_head_output_names(head.task)
    return make_fitter(
        request.task,
        head,
        balance=request.balance,
        start=Linear(model.weights[kernel_name], model.weights[bias_name]),
        free=np.setdiff1d(range(head.outputs), request.kept_outputs),
    )


def _cross_validate(
    request: ProbeRequest, head: HeadConfig, records: RecordSet, probe_rows: ProbeRows, fit: Fitter
) -> CrossValidation | None:
    """Cross-validates on the rows that no earlier run has trained on, if there are enough."""
    task = request.task
    indices = shuffle_train_rows(records, task, request.seed)[: len(probe_rows.targets)]
    rows = records.rows("train", task, indices)
    if "weight" in rows:  # as the probe counts them, which a duplicate may have raised
        rows["weight"] = probe_rows.weights
    is_new = ~records.seen_before.is_trained(task, get_texts(rows))
    rows = rows[is_new].reset_index(drop=True)
    groups = get_blocks(rows)
    if len(set(groups)) < _MIN_GROUPS_TO_CROSS_VALIDATE:
        return None
    labels = probe_rows.targets[is_new]
    folds = assign_folds(task, labels, groups)
    outputs = predict_out_of_fold(fit, head, probe_rows.select(is_new), folds)
    return CrossValidation(rows, labels, outputs, folds)
