"""A frozen encoder's vectors, and heads on them: by folds, and from names and unlabelled texts.

docs/few-labels.md has the method, and what it was settled on.
"""

import hashlib
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfbert.data.manifest import RECORDS_FOLDER
from tfbert.data.unlabelled import Pool
from tfbert.io.console import progress, warn
from tfbert.io.files import whole_file
from tfbert.kinds import kind_of
from tfbert.kinds.class_balance import balancing_weights
from tfbert.kinds.labels import name_texts
from tfbert.kinds.linear import Linear, fit_softmax, no_weights
from tfbert.models.load import Model
from tfbert.pretrained.weights import POOLER, fingerprint
from tfbert.runtime.cells import in_chunks
from tfbert.runtime.config import Clean, HeadConfig, ModelConfig, Pooling, Task, Texts
from tfbert.runtime.decoding import Embedding, Forward
from tfbert.runtime.familiarity import unit
from tfbert.runtime.features import Features, Layout, featurize
from tfbert.runtime.tokenizer import tokenizer_for

VECTORS_FOLDER, _VERSION = RECORDS_FOLDER / "vectors", 1
_AT_ONCE = 2048
_FOLDS = 5
_NAME_ROWS, _POOL_ROWS = 5, 10  # what a name counts as, and a usual class's unlabelled texts
_ROUNDS, _SURER_SHARE, _ITERATIONS = 4, 0.9, 30
_CLEAR = 1.5  # standard errors

Fit = Callable[[np.ndarray, np.ndarray], Linear]  # from vectors and their labels


def plain_fit(task: Task, head: HeadConfig, balance: float = 0) -> Fit:
    """Returns the function that fits a new head of the task to labelled vectors."""

    def fit(vectors: np.ndarray, labels: np.ndarray) -> Linear:
        start = no_weights(vectors.shape[1], head.outputs)
        return fit_outputs(task, head, vectors, labels, start, np.arange(head.outputs), balance)

    return fit


def fit_outputs(
    task: Task,
    head: HeadConfig,
    vectors: np.ndarray,
    labels: np.ndarray,
    start: Linear,
    free: np.ndarray,
    balance: float,
) -> Linear:
    """Fits the `free` outputs of a head. `balance` is how far its classes are evened out."""
    if balance:
        return fit_softmax(vectors, labels, start, free, balancing_weights(labels, balance))
    return kind_of(task).fit_head(head, vectors, labels, start, free)


def cross_validated(
    fit: Fit, head: HeadConfig, vectors: np.ndarray, labels: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Each row's outputs, from a fit to the other folds."""
    outputs = np.zeros((len(labels), head.outputs), np.float32)
    for held in (folds == fold for fold in np.unique(folds)):
        outputs[held] = head.center + head.scale * fit(vectors[~held], labels[~held])(vectors[held])
    return outputs


def folds_of(task: Task, labels: np.ndarray, groups: np.ndarray, count: int = _FOLDS) -> np.ndarray:
    """Each class is dealt round the folds, and copies of a text stay together."""
    _, firsts, groups = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((firsts, kind_of(task).class_ids(labels)[firsts]))
    return (np.argsort(order) % count)[groups]


class Hints(NamedTuple):
    """What teaches classes beside the labels. `fit` is a `Fit`."""

    outputs: int
    named: Sequence[int]
    names: np.ndarray  # the vectors of those classes' names
    pool: np.ndarray  # of unlabelled texts
    balance: float = 0  # how far the classes of the labelled rows are evened out

    def fit(self, vectors: np.ndarray, labels: np.ndarray) -> Linear:
        """In each round, the surer answers for the pool join the rows."""
        names, name_weights = self._name_rows(vectors, labels)
        x, y = np.r_[vectors, names], np.r_[labels, self.named].astype(int)
        label_weights = balancing_weights(labels, self.balance)
        weights = np.r_[label_weights, name_weights].astype(np.float32)
        start, every = no_weights(x.shape[1], self.outputs), np.arange(self.outputs)
        head = fit_softmax(x, y, start, every, weights)
        for _ in range(_ROUNDS if len(self.pool) else 0):
            rows, answers, worth = _surer(head(self.pool))
            more = np.r_[x, self.pool[rows]], np.r_[y, answers]
            head = fit_softmax(*more, start, every, np.r_[weights, worth], _ITERATIONS)
        return head

    def _name_rows(self, vectors: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All names differ from the texts in the same way, so they are moved among those."""
        if not len(self.named):
            return self.names, np.zeros(0)
        texts = np.r_[vectors, self.pool]
        centre, directions = texts.mean(axis=0), unit(self.names - self.names.mean(axis=0))
        names = centre + np.linalg.norm(texts - centre, axis=1).mean() * directions
        # They count as far as the labelled texts lean towards their own class's.
        rows, places = np.nonzero(labels[:, None] == np.array(self.named))
        likeness = unit(vectors[rows] - centre) @ directions.T
        leaning = likeness[np.arange(len(rows)), places] - likeness.mean(axis=1)
        trust = 1.0
        if len(rows) > 1:
            chance = likeness.std() / np.sqrt(len(rows)) + 1e-9
            trust = np.clip(leaning.mean() / chance / _CLEAR, 0, 1)
        return names, _NAME_ROWS * np.where(np.isin(self.named, labels), trust, 1)


def _surer(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some rows, their answers and their weights. A large class weighs more, but not in full."""
    answers, ranked = logits.argmax(axis=1), np.sort(logits, axis=1)
    order = np.lexsort((ranked[:, -2] - ranked[:, -1], answers))
    sizes = np.bincount(answers, minlength=logits.shape[1])
    kept = np.ceil(_SURER_SHARE * sizes)
    places = np.arange(len(order)) - (sizes.cumsum() - sizes)[answers[order]]
    rows = order[places < kept[answers[order]]]
    weights = _POOL_ROWS * np.sqrt(sizes / sizes.mean()) / np.maximum(kept, 1)
    return rows, answers[rows], weights[answers[rows]].astype(np.float32)


# --- The vectors. They are kept, so that each text is read only once.


def bare_encoder(model: Model, pooling: Pooling, layout: Layout) -> Model:
    """With only the weights that its vectors depend on."""
    parts = ("bert/embeddings", "bert/encoder", *[POOLER] * (pooling == "pooler"))
    weights = {name: each for name, each in model.weights.items() if name.startswith(parts)}
    config = ModelConfig(model.config, (), pooling)
    return Model(model.name, replace(model.run, model=config, layout=layout), weights)


class KeptVectors:
    """A text is known by its tokens, and an encoder by its weights, so none is ever stale."""

    def __init__(
        self,
        model: Model,
        pooling: Pooling,
        layout: Layout,
        clean: Clean,
        on_gpu: bool = False,
        xla: bool = True,
        keeps: bool = True,
    ) -> None:
        self._model = bare_encoder(model, pooling, layout)
        self._tokenizer = tokenizer_for(model.run.vocabulary, clean)
        self._on_gpu, self._xla, self._keeps = on_gpu, xla, keeps

    def __call__(self, texts: Texts) -> np.ndarray:
        """In half precision, as they are kept, so that a second round gives what the first did."""
        count, layout = len(texts[0]), self._model.run.layout
        vectors = np.zeros((count, self._model.config.hidden_size), np.float32)
        known, stored = self._stored if self._keeps else (pd.Index([]), vectors)
        with progress("Reading", count) as advance:
            for rows, some in in_chunks(texts, _AT_ONCE):
                features = featurize(self._tokenizer, some, layout)[0]
                keys = _keys(features)
                is_new = (places := known.get_indexer(keys)) < 0
                vectors[rows][~is_new] = stored[places[~is_new]]
                if is_new.any():
                    new = self._read(Features(*(each[is_new] for each in features)))
                    vectors[rows][is_new] = new
                    if self._keeps:
                        self._keep(keys[is_new], new)
                advance(len(keys), "")
        return vectors

    def _read(self, features: Features) -> np.ndarray:
        return self._forward(features, Embedding(self._model.run.model.pooling)).astype(np.float16)

    @cached_property
    def _forward(self) -> Forward:
        return self._model.forward(xla=self._xla) if self._on_gpu else self._model.float32_forward()

    @cached_property
    def _folder(self) -> Path:
        config = replace(self._model.config, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
        causes = repr((fingerprint(self._model.weights), config, self._model.run.model.pooling))
        return VECTORS_FOLDER / f"v{_VERSION}-{hashlib.sha256(causes.encode()).hexdigest()[:16]}"

    @cached_property
    def _stored(self) -> tuple[pd.Index, np.ndarray]:
        parts = [(np.zeros(0, np.int64), np.zeros((0, self._model.config.hidden_size), np.float16))]
        for path in sorted(self._folder.glob("[!.]*.npz")):
            try:
                with np.load(path) as file:
                    parts.append((file["keys"], file["vectors"]))
            except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
                warn(f"{path} is damaged, so its texts are read again.")
        keys, vectors = map(np.concatenate, zip(*parts, strict=True))
        is_first = ~pd.Index(keys).duplicated()
        return pd.Index(keys[is_first]), vectors[is_first]

    def _keep(self, keys: np.ndarray, vectors: np.ndarray) -> None:
        name = hashlib.sha256(keys.tobytes()).hexdigest()[:16]
        with whole_file(self._folder / f"{name}.npz") as partial, partial.open("wb") as file:
            np.savez(file, keys=keys, vectors=vectors)


def _keys(features: Features) -> np.ndarray:
    both = np.stack([features.input_ids, features.segment_ids], axis=-1).astype(np.int32)
    tokens = (row[mask > 0].tobytes() for row, mask in zip(both, features.input_mask, strict=True))
    digests = (hashlib.blake2b(each, digest_size=8).digest() for each in tokens)
    return np.frombuffer(b"".join(digests), "<i8")


def hints_for(task: Task, pool: Pool, vectors: KeptVectors) -> Hints:
    """The vectors of the classes' names, and of the unlabelled texts."""
    names = name_texts(task, pool.descriptions)
    columns = [list(names.values()), *([""] * len(names) for _ in task.text[1:])]
    count = len(kind_of(task).output_names(task))
    return Hints(count, list(names), vectors(columns), vectors(pool.texts))
