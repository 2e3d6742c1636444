"""The linear probe: a head that is fitted to the vectors of the encoder as it comes.

It starts a run's new heads, and its folds give a score where dev is small or absent.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfbert.data.examples import blocks_of, texts_of
from tfbert.data.record_set import RecordSet
from tfbert.data.splits import has_few_rows
from tfbert.data.tables.table import CHUNK_ROWS
from tfbert.io.console import progress
from tfbert.kinds import kind_of
from tfbert.kinds.class_balance import balance_strength
from tfbert.kinds.labels import name_texts
from tfbert.kinds.linear import Linear
from tfbert.models.frozen import (
    Fit,
    Hints,
    KeptVectors,
    bare_encoder,
    cross_validated,
    fit_outputs,
    folds_of,
    hints_for,
    plain_fit,
)
from tfbert.models.inference import Predictor, inference_model, is_light
from tfbert.models.load import Model
from tfbert.models.run import CHECKPOINT_FILE, Run
from tfbert.pretrained.weights import WORDS, Weights, head_output
from tfbert.runtime.cells import Arrays, as_column, in_chunks
from tfbert.runtime.config import HeadConfig, ModelConfig, Task, Texts
from tfbert.runtime.decoding import Embedding
from tfbert.runtime.features import Features, Layout, featurize, for_head
from tfbert.runtime.tokenizer import tokenizer_for
from tfbert.training.batches import generator
from tfbert.training.distribute import Cluster
from tfbert.training.first_weights import known_outputs
from tfbert.training.plan import FinetuningPlan, compiles_reading, has_gpu, workload

PROBE_BATCH = 64  # fixed, so that the vectors, and so the run, do not depend on --eval_batch_size
_SHOWN = 3  # of a class's texts, at each end
_MOST_LOGITS = 30_000_000  # a fit holds a few arrays of rows times outputs

# A fit's weights are large, so the encoder's first steps would throw its logits about. Scaling
# them down changes no answer.
_DAMPING = 1 / 3
_LEAST_TEXTS = 4  # to cross-validate
_ROWS_TO_JUDGE = 1024  # beside a small dev split
# A smaller dev split is often lucky, and has chosen the weights too. See docs/recipe.md.
_ENOUGH_DEV_ROWS = 100

_Read = Callable[[int], tuple[np.ndarray, np.ndarray]]  # so many train rows' vectors and labels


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
        xla: bool,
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
        train = self._records.train(task)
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
            return zip(batches, map(self._records.train(task).read, batches), strict=True)
        tokenizer = tokenizer_for(self._records.vocabulary, task.clean)
        chunks = in_chunks(texts_of(self._records.rows("train", task, rows)), PROBE_BATCH)
        features = (featurize(tokenizer, texts, self._layout)[0] for _, texts in chunks)
        return zip(batches, features, strict=True)


def fit_order(records: RecordSet, task: Task, seed: int) -> np.ndarray:
    """Distinct rows at random, with one of each class first."""
    rows = generator(seed, f"fit/{task.name}", 0).permutation(records.train_rows(task, True))
    classes = kind_of(task).class_ids(records.train(task).labels[rows])
    return rows[np.argsort(pd.Series(classes).duplicated().to_numpy(), kind="stable")]


def has_small_dev(task: Task, records: RecordSet, plan: FinetuningPlan) -> bool:
    """Whether calibration needs the folds too. With --calibrate, dev alone decides."""
    kind = kind_of(task)
    is_open = plan.calibrate is None and (kind.is_calibrated or (plan.ngrams and kind.answers_once))
    return is_open and 0 < len(records.splits["dev"][task.name]) < _ENOUGH_DEV_ROWS


class Started(NamedTuple):
    weights: Arrays  # with fitted heads
    folded: dict[str, pd.DataFrame]  # the cross-validated rows of the tasks that need those
    overviews: dict[str, Any]  # of how a task without labels divides its texts


def started_heads(
    run: Run,
    weights: Weights,
    start: Model,
    records: RecordSet,
    plan: FinetuningPlan,
    cluster: Cluster,
    probe: LinearProbe | None,
    whole: Weights,
) -> Started:
    """`probe` is one of this very encoder that has read some rows. `whole` has no word pruned."""
    model, in_part, seed = run.model, plan.recipe == "fitted", plan.settings.random_seed
    known = {task: list(known_outputs(start, model, task, in_part)) for task in run.tasks}
    tasks = [task for task in run.tasks if len(known[task]) < model.head(task.name).outputs]
    tasks = [task for task in tasks if plan.head_fit_rows and kind_of(task).can_probe]
    # Without dev, the temperature comes from the folds, even where test gives the score.
    without_dev = [task for task in tasks if not records.has("dev", task)]
    judged = [task for task in without_dev if not known[task] and not kind_of(task).has_windows]
    if "teacher" not in run.settings:  # a student is far better than a probe of its encoder
        judged += [task for task in run.tasks if has_small_dev(task, records, plan)]
    judged = [task for task in judged if records.has_labels(task)]
    started, rows = Started(dict(weights), {}, {}), plan.head_fit_rows or _ROWS_TO_JUDGE
    has_later_weights = plan.num_train_steps and (run.folder / CHECKPOINT_FILE).exists()
    encoder = replace(start, weights=whole)

    @cache
    def reader() -> LinearProbe:
        tokens = workload(records).tokens("train", rows)
        xla = compiles_reading(plan.settings, model.encoder, tokens)
        return probe or LinearProbe(model, weights, records, seed, xla)

    def probed(task: Task, count: int) -> tuple[np.ndarray, np.ndarray]:
        if probe or kind_of(task).per_token or not is_light(model.encoder):
            return reader().vectors(task, count)
        return _by_onnx_runtime(run, encoder, records, task, count, seed)

    for task in dict.fromkeys([*tasks, *judged] if cluster.is_chief else ()):
        head, hints = model.head(task.name), None
        balance = balance_strength(task, plan.settings)
        read: _Read = partial(probed, task)
        if task in tasks and not known[task] and _takes_hints(run, task, records):
            hints, read = _with_hints(run, task, encoder, records, rows, seed)
            hints = hints._replace(balance=balance)
        fit_new_head = hints.fit if hints else plain_fit(task, head, balance)
        if task in tasks and not has_later_weights:
            if known[task]:
                fit = _fit_of_new_outputs(task, head, weights, known[task], balance)
            else:
                fit = fit_new_head
            fitted = _fitted_head(read, head, rows, fit)
            started.weights.update(fitted)
            if plan.num_train_steps and kind_of(task).is_calibrated and not known[task]:
                started.weights.update(rescaled_head(started.weights, head, _DAMPING))
        if hints and not records.has_labels(task):
            outputs = Linear(*map(started.weights.__getitem__, head_output(task.name)))(hints.pool)
            started.overviews[task.name] = _overview(task, records.pool(task, rows).texts, outputs)
        if task in judged:
            most = rows if task in without_dev else min(rows, _ROWS_TO_JUDGE)
            found = _cross_validation(records, task, head, *read(most), fit_new_head, seed)
            if found is not None:
                started.folded[task.name] = found
    for name in (name for task in tasks for name in head_output(task.name)):
        started.weights[name] = cluster.broadcast(started.weights[name])
    return started


def _by_onnx_runtime(
    run: Run, encoder: Model, records: RecordSet, task: Task, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """What `LinearProbe.vectors` gives, in a third of the time."""
    model, train = run.model, records.train(task)
    forward = bare_encoder(encoder, model.pooling, records.layout).float32_forward()
    rows, parts = fit_order(records, task, seed)[: -(-count // PROBE_BATCH) * PROBE_BATCH], []
    for some in np.array_split(rows, len(rows) // CHUNK_ROWS + 1):
        features = for_head(train.read(some), model, task.name, records.layout)
        parts.append(forward(features, Embedding(model.pooling)))
    return kind_of(task).probed(np.concatenate(parts), train.labels[rows])


def _takes_hints(run: Run, task: Task, records: RecordSet) -> bool:
    if not kind_of(task).takes_hints or run.model.added_ids or "teacher" in run.settings:
        return False
    has_names = name_texts(task, {}) and has_few_rows(task, records.labels("train", task))
    return task.name in records.unlabelled or bool(has_names)


def _with_hints(
    run: Run, task: Task, encoder: Model, records: RecordSet, most: int, seed: int
) -> tuple[Hints, _Read]:
    """And the vectors of the labelled rows, which `review` may have kept too."""
    xla = run.settings["xla"] is not False
    pool, reading = records.pool(task, most), (run.model.pooling, records.layout, task.clean)
    kept = KeptVectors(encoder, *reading, has_gpu(), xla, keeps=bool(pool.texts[0]))
    hints = hints_for(task, pool, kept)
    rows = fit_order(records, task, seed)[: most * records.has_labels(task)]
    vectors = kept(texts_of(records.rows("train", task, rows)))
    return hints, lambda count: (vectors[:count], records.labels("train", task)[rows[:count]])


def _overview(task: Task, texts: Texts, outputs: np.ndarray) -> dict[str, Any]:
    """For each class: how many of the texts it gets, and its surest and its least sure ones."""
    kind, found = kind_of(task), {}
    members = kind.class_rows(task, kind.decide(task, outputs))
    confidence = kind.confidence(task, outputs)
    for name in kind.output_names(task):
        rows = members.get(name, np.zeros(0, int))
        ranked = [" ".join(c[n] for c in texts)[:300] for n in rows[np.argsort(-confidence[rows])]]
        found[name] = len(rows), ranked[:_SHOWN], ranked[_SHOWN:][::-1][:_SHOWN]
    return found


def rescaled_head(weights: Weights, head: HeadConfig, factor: float, shift: Any = 0) -> Weights:
    """The last layer with which the head's outputs are so many times as large, plus `shift`."""
    kernel, bias = head_output(head.task)
    added = ((factor - 1) * head.center + shift) / head.scale
    changed = {kernel: factor * weights[kernel], bias: factor * weights[bias] + added}
    return {name: each.astype(np.float32) for name, each in changed.items()}


def _fit_of_new_outputs(
    task: Task, head: HeadConfig, weights: Weights, known: list[int], balance: float
) -> Fit:
    """Returns a fit in which the `known` outputs stay as they are in `weights`."""
    start = Linear(*(weights[name] for name in head_output(task.name)))
    free = np.setdiff1d(range(head.outputs), known)
    return partial(fit_outputs, task, head, start=start, free=free, balance=balance)


def _fitted_head(read: _Read, head: HeadConfig, count: int, fit: Fit) -> Arrays:
    """Fits the head's last layer to up to `count` train rows, and returns its weights by name."""
    most = _MOST_LOGITS // head.outputs
    vectors, labels = read(min(count, most))
    fitted = fit(vectors[:most], labels[:most])
    return dict(zip(head_output(head.task), fitted, strict=True))


def _cross_validation(
    records: RecordSet,
    task: Task,
    head: HeadConfig,
    vectors: np.ndarray,
    labels: np.ndarray,
    fit: Fit,
    seed: int,
) -> pd.DataFrame | None:
    """Of the rows that the encoder has not been trained on, if there are enough."""
    rows = records.rows("train", task, fit_order(records, task, seed)[: len(labels)])
    is_new = ~records.seen_before.is_trained(task, texts_of(rows))
    vectors, labels, rows = vectors[is_new], labels[is_new], rows[is_new].reset_index(drop=True)
    if len(set(blocks_of(rows))) < _LEAST_TEXTS:
        return None
    folds = folds_of(task, labels, blocks_of(rows))
    outputs = cross_validated(fit, head, vectors, labels, folds)
    return rows.assign(leaked=False, label=as_column(labels), output=as_column(outputs), fold=folds)
