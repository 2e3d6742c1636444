"""Heads that are fitted to the vectors of the encoder as it comes, before any step."""

import time
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfbert.configs.model import HeadConfig, ModelConfig
from tfbert.configs.weights import WORDS, Weights, has_pooler, head_output
from tfbert.console import progress
from tfbert.kinds import kind_of
from tfbert.kinds.interface import FitHead
from tfbert.kinds.linear import Linear
from tfbert.model.multitask import MultitaskModel
from tfbert.model.variables import from_weights
from tfbert.records.record_set import RecordSet
from tfbert.runs.inference import Predictor
from tfbert.serving.pipeline import Embedding
from tfbert.tasks import Task
from tfbert.text.rearrange import prefixed
from tfbert.training.batches.order import generator

BATCH = 64  # fixed, so that the vectors, and so the run, do not depend on --eval_batch_size
_FOLDS = 5
_MOST_LOGITS = 30_000_000  # a fit holds a few arrays of rows times outputs


class Timing(NamedTuple):
    tokens: int
    seconds: float


class FrozenEncoder:
    """Gives the vectors of a task's train rows, in one random order, and keeps them."""

    def __init__(
        self, model: ModelConfig, weights: Weights, records: RecordSet, seed: int, xla: bool = True
    ) -> None:
        self._model, self._records, self._seed = model, records, seed
        bare = ModelConfig(model.encoder, ())
        pooler = has_pooler(weights)
        encoder = from_weights(
            weights, MultitaskModel, bare, records.layout, pooler, dtype="float32"
        )
        self._predict = Predictor(encoder, BATCH, xla)
        self._batches: dict[str, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        # As large as what is trained of it.
        self.config = replace(model.encoder, vocab_size=len(weights[WORDS]))
        self.timings: list[Timing] = []  # of each batch

    def vectors(self, task: Task, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The vectors and labels of about `count` rows, or else all, or of those rows' words."""
        order, done = fit_order(self._records, task, self._seed), self._batches[task.name]
        rows, train = order[: -(-count // BATCH) * BATCH], self._records.splits["train"][task.name]
        prefix_id = self._model.prefix_id(task.name) if self._model.heads else None
        windowing, starts = kind_of(task).windowing, range(len(done) * BATCH, len(rows), BATCH)
        wanted = Embedding("none", None, True) if windowing else Embedding(self._model.pooling)
        with progress(f"Reading {task.name}", len(starts)) as advance:
            for some in (rows[start : start + BATCH] for start in starts):
                features = prefixed(train.read(some), prefix_id, self._records.layout)
                clock = time.monotonic()
                found = self._predict(features, wanted), train.labels[some]
                self.timings.append(
                    Timing(int(features.input_mask.sum()), time.monotonic() - clock)
                )
                done.append(windowing.probe(*found) if windowing else found)
                advance(1, "")
        vectors, labels = map(np.concatenate, zip(*done[: -(-len(rows) // BATCH)], strict=True))
        return vectors, labels


def fit_order(records: RecordSet, task: Task, seed: int) -> np.ndarray:
    """Distinct rows at random, with one of each class first."""
    rows = generator(seed, f"fit/{task.name}", 0).permutation(records.train_rows(task, True))
    classes = kind_of(task).class_ids(records.splits["train"][task.name].labels[rows])
    return rows[np.argsort(pd.Series(classes).duplicated().to_numpy(), kind="stable")]


def fitted_head(
    encoder: FrozenEncoder,
    task: Task,
    head: HeadConfig,
    weights: Weights,
    count: int,
    known: list[int],
) -> dict[str, np.ndarray]:
    """The head's last layer, in which the `known` outputs stay as they are in `weights`."""
    names = head_output(task.name)
    most = _MOST_LOGITS // head.outputs
    vectors, labels = (each[:most] for each in encoder.vectors(task, min(count, most)))
    start = Linear(*(weights[name] for name in names)) if known else _zeros(vectors, head)
    free = np.setdiff1d(range(head.outputs), known)
    return dict(zip(names, _fit(task)(head, vectors, labels, start, free), strict=True))


def cross_validated(
    task: Task, head: HeadConfig, vectors: np.ndarray, labels: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Each row's outputs, from a fit to the other folds."""
    outputs = np.zeros((len(labels), head.outputs), np.float32)
    for held in (folds == fold for fold in np.unique(folds)):
        start, free = _zeros(vectors, head), np.arange(head.outputs)
        fit = _fit(task)(head, vectors[~held], labels[~held], start, free)
        outputs[held] = head.center + head.scale * fit(vectors[held])
    return outputs


def folds_of(task: Task, labels: np.ndarray, groups: np.ndarray, count: int = _FOLDS) -> np.ndarray:
    """Each class is dealt round the folds, and copies of a text stay together."""
    _, firsts, groups = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((firsts, kind_of(task).class_ids(labels)[firsts]))
    return (np.argsort(order) % count)[groups]


def _fit(task: Task) -> FitHead:
    fit = kind_of(task).fit_head
    assert fit, "callers pass over a task whose head cannot be fitted"
    return fit


def _zeros(vectors: np.ndarray, head: HeadConfig) -> Linear:
    shape = vectors.shape[1], head.outputs
    return Linear(np.zeros(shape, np.float32), np.zeros(head.outputs, np.float32))
