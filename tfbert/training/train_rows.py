"""What a run keeps of its train rows: disputed labels, strong words, and what is familiar."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfbert.data.examples import texts_of
from tfbert.data.record_set import RecordSet
from tfbert.data.seen import main_texts
from tfbert.kinds import kind_of
from tfbert.kinds.linear import k_means
from tfbert.pretrained.weights import Weights
from tfbert.runtime.cells import as_column, taken
from tfbert.runtime.config import Task, Texts
from tfbert.runtime.evidence import words_in
from tfbert.runtime.familiarity import ENOUGH_ROWS, MARKED, Familiar, distinct_tokens, unit
from tfbert.runtime.features import Features, featurize
from tfbert.runtime.tokenizer import clean_texts, tokenizer_for
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.training.evaluation import TaskEvaluator
from tfbert.training.linear_probe import fit_order
from tfbert.training.plan import FinetuningPlan

_LEAST_CHECKED, _MOST_CHECKED, _SUSPECTS_KEPT = 512, 20_000, 20
_SHARE_OF_TRAINED = 0.15  # which takes about a twentieth of the time of training
_MOST_COUNTED, _MOST_CHARACTERS, _MOST_CLASSES = 20_000, 3_000_000, 200
_WORDS_A_CLASS, _LEAST_ROWS_A_WORD = 8, 3
_MOST_CENTRES, _ROWS_A_CENTRE, _SHRINKAGE, _LEAST_ROWS = 256, 6, 0.1, 5
_SHARE_OF_LANGUAGE = 0.2  # of a token's chance, so that none is infinitely surprising


class Sample(NamedTuple):
    """Some rows, as a model has read them."""

    features: Features
    vectors: np.ndarray
    outputs: np.ndarray

    def only(self, rows: slice) -> "Sample":
        features = Features(*(each[rows] for each in self.features))
        return Sample(features, self.vectors[rows], self.outputs[rows])


def checked_rows(examples_trained: float) -> int:
    return int(np.clip(_SHARE_OF_TRAINED * examples_trained, _LEAST_CHECKED, _MOST_CHECKED))


def unlabelled_token_ids(records: RecordSet) -> list[int]:
    """Returns the tokens of those unlabelled texts that `TrainRows` has the trained model read."""
    ids: set[int] = set()
    for task in records.tasks:
        if task.name in records.unlabelled:
            tokenizer = tokenizer_for(records.vocabulary, task.clean)
            for column in records.pool(task, _LEAST_CHECKED).texts:
                ids.update(tokenizer(column).ids.tolist())
    return sorted(ids)


@dataclass(frozen=True)
class TrainRows:
    """One task's, as the model with these weights reads them."""

    task: Task
    records: RecordSet
    evaluator: TaskEvaluator
    weights: Weights
    plan: FinetuningPlan

    def read(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """So many rows' indices, the encoder's outputs for them, and the vectors of the first."""
        indices = fit_order(self.records, self.task, self.plan.settings.random_seed)[:count]
        return indices, *self.evaluator.train_outputs(self.weights, self.task, indices)

    @cached_property
    def _checked(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        trained = self.plan.num_train_steps * self.plan.pace.batch_sizes[self.task.name]
        return self.read(checked_rows(trained))

    def suspects(self) -> pd.DataFrame:
        """The rows whose labels the model disputes the most."""
        indices, outputs, _ = self._checked
        labels = self.records.train(self.task).labels[indices]
        doubts = kind_of(self.task).doubts(labels, outputs)
        worst = np.argsort(-doubts, kind="stable")[:_SUSPECTS_KEPT]
        rows = self.records.rows("train", self.task, indices[worst])
        rows = rows.assign(label=as_column(labels[worst]), output=as_column(outputs[worst]))
        rows.attrs["checked"] = len(indices)
        return rows

    def words(self) -> dict[str, Any]:
        """Each class's strongest, in a sample of the rows without copies."""
        task, records = self.task, self.records
        rows = np.random.default_rng(0).permutation(records.train_rows(task, skip_copies=True))
        texts = texts_of(records.rows("train", task, rows[:_MOST_COUNTED]))
        is_first = ~pd.Index(main_texts(task, texts)[0]).duplicated() | (task.main_text is None)
        sizes = is_first * np.sum([list(map(len, column)) for column in texts], axis=0)
        some = np.flatnonzero(is_first[: sizes.cumsum().searchsorted(_MOST_CHARACTERS) + 1])
        members = kind_of(task).class_rows(task, records.labels("train", task)[rows[some]])
        commonest = set(sorted(members, key=lambda name: -len(members[name]))[:_MOST_CLASSES])
        members = {name: own for name, own in members.items() if name in commonest}
        return strongest_words(clean_texts(task, taken(texts, some)), members)

    def familiar(self, dev_outputs: Any, dev_vectors: np.ndarray | None) -> Familiar | None:
        """From the whole model's outputs on dev and its first rows' vectors, if there are any."""
        task, records = self.task, self.records
        sample, read = self._sample()
        unseen = sample.only(slice(0))
        others = np.setdiff1d(records.train_rows(task, skip_copies=True), read)
        others = others[:: len(others) // _MOST_COUNTED + 1]
        more = records.train(task).read(others) if len(others) else unseen.features
        if dev_vectors is not None:
            rows, dev = np.arange(len(dev_vectors)), records.splits["dev"][task.name]
            unseen = Sample(dev.read(rows), dev_vectors, dev_outputs[rows])
        return summarised(task, records.vocabulary, sample, more, unseen)

    def _sample(self) -> tuple[Sample, np.ndarray]:
        """And which train rows it holds. Unlabelled texts show what is usual, if they are more."""
        task, records = self.task, self.records
        texts = records.pool(task, _LEAST_CHECKED).texts
        if len(texts[0]) > min(len(records.train(task)), _LEAST_CHECKED - 1):
            tokenizer = tokenizer_for(records.vocabulary, task.clean)
            features = featurize(tokenizer, texts, records.layout)[0]
            outputs, vectors = self.evaluator.outputs_of(self.weights, task, [features])
            return Sample(features, vectors, outputs), np.zeros(0, int)
        indices, outputs, vectors = self._checked
        # One row of each class came first, and any rows that are held out should be like the rest.
        order = np.random.default_rng(0).permutation(len(vectors))
        features = records.train(task).read(indices[order])
        return Sample(features, vectors[order], outputs[order]), indices[order]


def strongest_words(
    texts: Texts, members: Mapping[str, np.ndarray]
) -> dict[str, list[tuple[str, float, float]]]:
    """For each class, the words that go best with it, by the phi coefficient.

    `members` has each class's rows. A word comes with its share of those, and of all the others.
    """
    rows = list(map(words_in, zip(*texts, strict=True)))
    everywhere, total, found = Counter(chain.from_iterable(rows)), len(rows), {}
    for name, own in members.items():
        counts = Counter(chain.from_iterable(rows[n] for n in own))
        if not (words := [word for word, count in counts.items() if count >= _LEAST_ROWS_A_WORD]):
            continue
        inside, both = (np.array([each[w] for w in words]) for each in (counts, everywhere))
        shares, others = inside / len(own), (both - inside) / max(total - len(own), 1)
        phi = (shares - others) / np.sqrt(both * (total - both) + 1)  # but for a factor
        best = [n for n in np.argsort(-phi, kind="stable")[:_WORDS_A_CLASS] if phi[n] > 0]
        found[name] = [(words[n], float(shares[n]), float(others[n])) for n in best]
    return {name: words for name, words in found.items() if words}


# --- The summary by which `Familiar` judges a text


def summarised(
    task: Task, vocabulary: Vocabulary, train: Sample, more: Features, dev: Sample
) -> Familiar | None:
    """None if the rows are too few. `more` are other train rows, which only count their tokens."""
    unseen, is_used = dev, np.array([True, True, True, dev.outputs.shape[1] > 1])
    if len(dev.vectors) < ENOUGH_ROWS:
        # Train rows must stand in. The head has learned those, so its two measures are left out.
        kept = len(train.vectors) * 4 // 5
        train, unseen, is_used[2:] = train.only(slice(kept)), train.only(slice(kept, None)), False
    if min(len(unseen.vectors), len(train.vectors)) < _LEAST_ROWS:
        return None
    lower, upper = map(unit, np.split(train.vectors, 2, axis=1))
    topics, rest = _centres(lower)
    variances, axes = np.linalg.eigh(rest.T @ rest / len(rest))
    whitening = _rounded(axes / np.sqrt(variances + _SHRINKAGE * variances.mean() + 1e-8))
    summary = Familiar(
        _rounded(_surprise(vocabulary, train.features, more)),
        whitening,
        _rounded(topics @ whitening),
        mean := upper.mean(axis=0),
        _rounded(unit(_centres(upper)[0] - mean)),
        weights=np.zeros(4),
        threshold=0,
        dev_rows=len(dev.vectors),
        dev_answers=kind_of(task).answer_sums(task, dev.outputs),
    )
    measures = summary.measures(*unseen)
    weights = is_used / np.maximum(measures.std(axis=0), 1e-3)
    threshold = float(np.quantile(measures @ weights, 1 - MARKED)) + 1e-3  # rounding marks no tie
    return replace(summary, weights=weights, threshold=threshold)


def _centres(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """And what they leave of each vector. That of a single row would tell of its text."""
    centres, owners = k_means(vectors, min(len(vectors) // _ROWS_A_CENTRE + 1, _MOST_CENTRES))
    return centres[np.bincount(owners, minlength=len(centres)) > 1], vectors - centres[owners]


def _surprise(vocabulary: Vocabulary, *train: Features) -> np.ndarray:
    """A vocabulary lists its commonest words first, so a word's rank tells how common it is."""
    ids = np.concatenate([ids[is_counted] for ids, is_counted in map(distinct_tokens, train)])
    counts = np.bincount(ids, minlength=len(vocabulary))
    counts[counts < 2] = 0
    is_word = np.array([len(t.lstrip("#")) > 1 and t[0] not in "[<" for t in vocabulary.tokens])
    usual = 1 / np.where(is_word, is_word.cumsum() + 10, 500)
    ratios = (counts / counts.sum()) / (usual / usual.sum())
    return -np.log(_SHARE_OF_LANGUAGE + (1 - _SHARE_OF_LANGUAGE) * ratios)


def _rounded(values: np.ndarray) -> np.ndarray:
    """To 16 bits, so that the file packs to half."""
    return (values.astype(np.float32).view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)
