"""Zero-shot and few-shot classification: a linear probe that learns from more than the labels.

Each class's name counts as a few labelled rows. Then, in rounds of self-training, the probe's surer
predictions for unlabelled texts join the rows as pseudo-labels.
docs/tutorials/few-shot.md shows the workflow.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfbert.data.unlabelled import Pool
from tfbert.heads.linear_models import Linear, build_zero_layer, fit_softmax
from tfbert.heads.vector_cache import VectorCache
from tfbert.kinds import kind_of
from tfbert.kinds.class_balance import compute_balancing_weights
from tfbert.kinds.class_texts import build_class_texts
from tfbert.models.run.results import ClassOverview
from tfbert.runtime.ngram_model import compute_margins
from tfbert.runtime.out_of_distribution import normalize_rows
from tfbert.runtime.probabilities import compute_confidence
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts

_NAME_WEIGHT = 5  # a class's name counts as so many labelled rows
_PSEUDO_LABEL_WEIGHT = 10  # and all pseudo-labels of a class of the mean size as so many
_ROUNDS = 4
_ITERATIONS_PER_ROUND = 30
_PSEUDO_LABELLED_SHARE = 0.9  # of the texts that a class gets; the least sure are left out
_STANDARD_ERRORS_FOR_TRUST = 1.5  # of the evidence for the names, at which they count in full

_TEXTS_SHOWN = 3  # in an overview, at each end of a class
_CHARACTERS_SHOWN = 300


class _WeightedRows(NamedTuple):
    vectors: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    def join(self, other: "_WeightedRows") -> "_WeightedRows":
        return _WeightedRows(
            vectors=np.concatenate([self.vectors, other.vectors]),
            labels=np.concatenate([self.labels, other.labels]).astype(int),
            weights=np.concatenate([self.weights, other.weights]).astype(np.float32),
        )


@dataclass(frozen=True)
class SelfTraining:
    """The vectors that teach a classifier beside its labelled rows."""

    class_count: int
    named_classes: Sequence[int]  # those whose name is a word, and not a mere number or code
    name_vectors: np.ndarray  # [named classes, hidden]
    unlabelled_vectors: np.ndarray  # [texts, hidden]
    balance: float = 0  # how far the classes of the labelled rows are evened out

    def fit(
        self, vectors: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
    ) -> Linear:
        """Fits a head's last layer to these labelled rows, which may be none, and to the rest."""
        class_weights = compute_balancing_weights(labels, self.balance)
        weights = class_weights if weights is None else weights * class_weights
        labelled = _WeightedRows(vectors, labels, weights)
        known = labelled.join(self._make_name_rows(vectors, labels))
        zeros = build_zero_layer(known.vectors.shape[1], self.class_count)
        all_classes = np.arange(self.class_count)
        layer = fit_softmax(known.vectors, known.labels, zeros, all_classes, known.weights)
        if not len(self.unlabelled_vectors):
            return layer

        for _ in range(_ROUNDS):
            rows = known.join(self._make_pseudo_labels(layer))
            layer = fit_softmax(
                rows.vectors,
                rows.labels,
                offsets=zeros,
                free=all_classes,
                weights=rows.weights,
                iterations=_ITERATIONS_PER_ROUND,
            )
        return layer

    def _make_name_rows(self, vectors: np.ndarray, labels: np.ndarray) -> _WeightedRows:
        """Returns a row for each class's name.

        All names differ from the texts in the same way, as they are short. So they are moved to
        the texts' centre, and spread as far from it as the texts are.
        """
        classes = np.array(self.named_classes, int)
        if not len(classes):
            return _WeightedRows(self.name_vectors, classes, np.zeros(0))
        texts = np.concatenate([vectors, self.unlabelled_vectors])
        centre = texts.mean(axis=0)
        radius = np.linalg.norm(texts - centre, axis=1).mean()
        directions = normalize_rows(self.name_vectors - self.name_vectors.mean(axis=0))

        # A class without labelled rows has only its name, so that name always counts in full.
        trust = _measure_trust_in_names(vectors - centre, labels, classes, directions)
        weights = _NAME_WEIGHT * np.where(np.isin(classes, labels), trust, 1)
        return _WeightedRows(centre + radius * directions, classes, weights)

    def _make_pseudo_labels(self, layer: Linear) -> _WeightedRows:
        """Labels the surer texts of each class. A large class weighs more, but not in full."""
        logits = layer(self.unlabelled_vectors)
        predictions = logits.argmax(axis=1)
        margins = compute_margins(logits)
        order = np.lexsort((-margins, predictions))  # by class, and then the surest first

        class_sizes = np.bincount(predictions, minlength=self.class_count)
        class_starts = class_sizes.cumsum() - class_sizes
        rank_in_class = np.arange(len(order)) - class_starts[predictions[order]]
        quotas = np.ceil(_PSEUDO_LABELLED_SHARE * class_sizes)
        rows = order[rank_in_class < quotas[predictions[order]]]

        class_weights = _PSEUDO_LABEL_WEIGHT * np.sqrt(class_sizes / class_sizes.mean())
        row_weights = class_weights / np.maximum(quotas, 1)
        labels = predictions[rows]
        return _WeightedRows(self.unlabelled_vectors[rows], labels, row_weights[labels])


def _measure_trust_in_names(
    centred_vectors: np.ndarray, labels: np.ndarray, classes: np.ndarray, directions: np.ndarray
) -> float:
    """Returns from 0 to 1 how clearly the labelled texts lean towards their own class's name."""
    rows, own_names = np.nonzero(labels[:, None] == classes)
    if len(rows) <= 1:
        return 1.0
    cosines = normalize_rows(centred_vectors[rows]) @ directions.T  # [rows, names]
    leaning = cosines[np.arange(len(rows)), own_names] - cosines.mean(axis=1)
    standard_error = cosines.std() / np.sqrt(len(rows)) + 1e-9
    return np.clip(leaning.mean() / standard_error / _STANDARD_ERRORS_FOR_TRUST, 0, 1)


def prepare_self_training(
    task: Task, pool: Pool, cache: VectorCache, balance: float = 0
) -> SelfTraining:
    """Embeds the names of the task's classes, and the pool's unlabelled texts."""
    names = build_class_texts(task, pool.descriptions)
    name_columns = [list(names.values())]
    name_columns += [[""] * len(names) for _ in task.text[1:]]
    return SelfTraining(
        class_count=len(kind_of(task).get_output_names(task)),
        named_classes=list(names),
        name_vectors=cache.embed(name_columns),
        unlabelled_vectors=cache.embed(pool.texts),
        balance=balance,
    )


def summarise_classes(task: Task, texts: Texts, logits: np.ndarray) -> dict[str, ClassOverview]:
    """Returns how a zero-shot classifier divides some texts, since no score can be given."""
    kind = kind_of(task)
    rows_by_class = kind.group_rows_by_class(task, kind.decide(task, logits))
    confidence = compute_confidence(task, logits)
    overview = {}
    for name in kind.get_output_names(task):
        rows = rows_by_class.get(name, np.zeros(0, int))
        ranked = [
            " ".join(column[row] for column in texts)[:_CHARACTERS_SHOWN]
            for row in rows[np.argsort(-confidence[rows])]
        ]
        rest = ranked[_TEXTS_SHOWN:]
        overview[name] = ClassOverview(
            size=len(rows), surest=ranked[:_TEXTS_SHOWN], least_sure=rest[::-1][:_TEXTS_SHOWN]
        )
    return overview
