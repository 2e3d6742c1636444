"""The linear probe: a head that is fitted to the vectors of the encoder as it comes.

It starts a run's new heads, and its folds give a score where dev is small or absent.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfbert.data.examples import blocks_of, texts_of
from tfbert.data.record_set import RecordSet
from tfbert.io.console import progress
from tfbert.kinds import kind_of
from tfbert.kinds.linear import Linear
from tfbert.models.inference import Predictor, inference_model
from tfbert.models.load import Model
from tfbert.models.run import CHECKPOINT_FILE, Run
from tfbert.pretrained.weights import WORDS, Weights, head_output
from tfbert.runtime.cells import Arrays, as_column, in_chunks
from tfbert.runtime.config import HeadConfig, ModelConfig, Task
from tfbert.runtime.decoding import Embedding
from tfbert.runtime.features import Features, Layout, featurize, for_head
from tfbert.runtime.tokenizer import tokenizer_for
from tfbert.training.batches import generator
from tfbert.training.distribute import Cluster
from tfbert.training.first_weights import known_outputs
from tfbert.training.plan import FinetuningPlan, repays_reading, workload

PROBE_BATCH = 64  # fixed, so that the vectors, and so the run, do not depend on --eval_batch_size
_FOLDS = 5
_MOST_LOGITS = 30_000_000  # a fit holds a few arrays of rows times outputs

# A fit's weights are large, so the encoder's first steps would throw its logits about. Scaling
# them down changes no answer.
_DAMPING = 1 / 3
_LEAST_TEXTS = 4  # to cross-validate
_ROWS_TO_JUDGE = 1024  # beside a small dev split
# A smaller dev split is often lucky, and has chosen the weights too. See docs/recipe.md.
_ENOUGH_DEV_ROWS = 100


class Timing(NamedTuple):
    tokens: int
    seconds: float


class LinearProbe:
    """Gives the vectors of a task's train rows, in one random order, and keeps them."""

    def __init__(
        self,
        model: ModelConfig,
        weights: Weights,
        records: RecordSet,
        seed: int,
        xla: bool = True,
        layout: Layout | None = None,
    ) -> None:
        """With a `layout`, it reads the records' texts anew, and cuts them in that way."""
        self._layout = layout or records.layout
        self._model, self._records, self._seed = model, records, seed
        encoder = inference_model(ModelConfig(model.encoder, ()), self._layout, weights)
        self._predict = Predictor(encoder, PROBE_BATCH, xla)
        self._batches: dict[str, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        # As large as what is trained of it.
        self.config = replace(model.encoder, vocab_size=len(weights[WORDS]))
        self.timings: list[Timing] = []  # of each batch

    def vectors(self, task: Task, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The vectors and labels of about `count` rows, or else all, or of those rows' words."""
        order, done = fit_order(self._records, task, self._seed), self._batches[task.name]
        rows = order[: -(-count // PROBE_BATCH) * PROBE_BATCH]
        train = self._records.splits["train"][task.name]
        kind, starts = kind_of(task), range(len(done) * PROBE_BATCH, len(rows), PROBE_BATCH)
        wanted = Embedding("none", None, True) if kind.per_token else Embedding(self._model.pooling)
        with progress(f"Reading {task.name}", len(starts)) as advance:
            for some, read in self._features(task, rows[starts.start :]):
                features = for_head(read, self._model, task.name, self._layout)
                clock = time.monotonic()
                found = self._predict(features, wanted), train.labels[some]
                seconds = time.monotonic() - clock
                self.timings.append(Timing(int(features.input_mask.sum()), seconds))
                done.append(kind.probed(*found))
                advance(1, "")
        batches = done[: -(-len(rows) // PROBE_BATCH)]
        vectors, labels = map(np.concatenate, zip(*batches, strict=True))
        return vectors, labels

    def _features(self, task: Task, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Features]]:
        batches = [rows[start : start + PROBE_BATCH] for start in range(0, len(rows), PROBE_BATCH)]
        if self._layout == self._records.layout or not batches:
            return zip(
                batches, map(self._records.splits["train"][task.name].read, batches), strict=True
            )
        tokenizer = tokenizer_for(self._records.vocabulary, task.clean)
        chunks = in_chunks(texts_of(self._records.rows("train", task, rows)), PROBE_BATCH)
        features = (featurize(tokenizer, texts, self._layout)[0] for _, texts in chunks)
        return zip(batches, features, strict=True)


def fit_order(records: RecordSet, task: Task, seed: int) -> np.ndarray:
    """Distinct rows at random, with one of each class first."""
    rows = generator(seed, f"fit/{task.name}", 0).permutation(records.train_rows(task, True))
    classes = kind_of(task).class_ids(records.splits["train"][task.name].labels[rows])
    return rows[np.argsort(pd.Series(classes).duplicated().to_numpy(), kind="stable")]


def has_small_dev(task: Task, records: RecordSet, plan: FinetuningPlan) -> bool:
    """Whether calibration needs the folds too. With --calibrate, dev alone decides."""
    kind = kind_of(task)
    is_open = plan.calibrate is None and (kind.is_calibrated or (plan.ngrams and kind.answers_once))
    return is_open and 0 < len(records.splits["dev"][task.name]) < _ENOUGH_DEV_ROWS


def started_heads(
    run: Run,
    weights: Weights,
    start: Model,
    records: RecordSet,
    plan: FinetuningPlan,
    cluster: Cluster,
    probe: LinearProbe | None,
) -> tuple[Weights, dict[str, pd.DataFrame]]:
    """The weights with fitted heads, and the cross-validated rows of the tasks that need those.

    `probe` is one of this very encoder that has read some rows already.
    """
    model, in_part, seed = run.model, plan.recipe == "fitted", plan.settings.random_seed
    known = {task: list(known_outputs(start, model, task, in_part)) for task in run.tasks}
    tasks = [task for task in run.tasks if len(known[task]) < model.head(task.name).outputs]
    tasks = [task for task in tasks if plan.head_fit_rows and kind_of(task).can_probe]
    # Without dev, the temperature comes from the folds, even where test gives the score.
    without_dev = [task for task in tasks if not len(records.splits["dev"][task.name])]
    judged = [task for task in without_dev if not known[task] and not kind_of(task).has_windows]
    if "teacher" not in run.settings:  # a student is far better than a probe of its encoder
        judged += [task for task in run.tasks if has_small_dev(task, records, plan)]
    weights, folded, rows = dict(weights), {}, plan.head_fit_rows or _ROWS_TO_JUDGE
    if cluster.is_chief and (tasks or judged):
        xla = repays_reading(model.encoder, workload(records).tokens("train", rows))
        probe = probe or LinearProbe(model, weights, records, seed, xla)
        has_later_weights = plan.num_train_steps and (run.folder / CHECKPOINT_FILE).exists()
        for task in () if has_later_weights else tasks:
            weights |= _fitted_head(probe, task, model.head(task.name), weights, rows, known[task])
            if plan.num_train_steps and kind_of(task).is_calibrated and not known[task]:
                weights |= rescaled_head(weights, model.head(task.name), _DAMPING)
        for task in judged:
            most = rows if task in without_dev else min(rows, _ROWS_TO_JUDGE)
            if (found := _cross_validation(run, probe, records, task, most, seed)) is not None:
                folded[task.name] = found
    names = [name for task in tasks for name in head_output(task.name)]
    return weights | {name: cluster.broadcast(weights[name]) for name in names}, folded


def rescaled_head(weights: Weights, head: HeadConfig, factor: float, shift: Any = 0) -> Weights:
    """The last layer with which the head's outputs are so many times as large, plus `shift`."""
    kernel, bias = head_output(head.task)
    added = ((factor - 1) * head.center + shift) / head.scale
    changed = {kernel: factor * weights[kernel], bias: factor * weights[bias] + added}
    return {name: each.astype(np.float32) for name, each in changed.items()}


def _fitted_head(
    probe: LinearProbe, task: Task, head: HeadConfig, weights: Weights, count: int, known: list[int]
) -> Arrays:
    """The head's last layer, in which the `known` outputs stay as they are in `weights`."""
    names = head_output(task.name)
    most = _MOST_LOGITS // head.outputs
    vectors, labels = (each[:most] for each in probe.vectors(task, min(count, most)))
    start = Linear(*(weights[name] for name in names)) if known else _zeros(vectors, head)
    free = np.setdiff1d(range(head.outputs), known)
    return dict(zip(names, kind_of(task).fit_head(head, vectors, labels, start, free), strict=True))


def _zeros(vectors: np.ndarray, head: HeadConfig) -> Linear:
    shape = vectors.shape[1], head.outputs
    return Linear(np.zeros(shape, np.float32), np.zeros(head.outputs, np.float32))


def _cross_validation(
    run: Run, probe: LinearProbe, records: RecordSet, task: Task, count: int, seed: int
) -> pd.DataFrame | None:
    """Of the rows that the encoder has not been trained on, if there are enough."""
    vectors, labels = probe.vectors(task, count)
    rows = records.rows("train", task, fit_order(records, task, seed)[: len(labels)])
    is_new = ~records.seen_before.is_trained(task, texts_of(rows))
    vectors, labels, rows = vectors[is_new], labels[is_new], rows[is_new].reset_index(drop=True)
    if len(set(blocks_of(rows))) < _LEAST_TEXTS:
        return None
    folds = folds_of(task, labels, blocks_of(rows))
    outputs = cross_validated(task, run.model.head(task.name), vectors, labels, folds)
    return rows.assign(leaked=False, label=as_column(labels), output=as_column(outputs), fold=folds)


def cross_validated(
    task: Task, head: HeadConfig, vectors: np.ndarray, labels: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Each row's outputs, from a fit to the other folds."""
    outputs = np.zeros((len(labels), head.outputs), np.float32)
    for held in (folds == fold for fold in np.unique(folds)):
        start, free = _zeros(vectors, head), np.arange(head.outputs)
        fit = kind_of(task).fit_head(head, vectors[~held], labels[~held], start, free)
        outputs[held] = head.center + head.scale * fit(vectors[held])
    return outputs


def folds_of(task: Task, labels: np.ndarray, groups: np.ndarray, count: int = _FOLDS) -> np.ndarray:
    """Each class is dealt round the folds, and copies of a text stay together."""
    _, firsts, groups = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((firsts, kind_of(task).class_ids(labels)[firsts]))
    return (np.argsort(order) % count)[groups]
