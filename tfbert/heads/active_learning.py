"""Active learning: chooses the unlabelled rows whose labels would teach a model the most.

Those are rows with small margins, spread over k-means clusters so that they differ from each other.
A share is drawn at random instead, because only random rows give a fair score.
"""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from tfbert.data.tables.reviewed import RANDOM, TYPICAL, UNCERTAIN
from tfbert.heads.clustering import fit_k_means
from tfbert.heads.linear_probe.cross_validation import make_fitter
from tfbert.heads.linear_probe.fitting import ProbeRows
from tfbert.heads.self_training import SelfTraining
from tfbert.kinds import kind_of
from tfbert.runtime.decisions import get_label_thresholds
from tfbert.runtime.ngram_model import compute_margins
from tfbert.runtime.out_of_distribution import normalize_rows
from tfbert.runtime.task import Task

_RANDOM_SHARE = 0.2
_CANDIDATES_PER_CHOICE = 5  # so many uncertain rows are clustered for each one that is wanted
# Both limit the time that a large table takes.
_MAX_CLUSTERED_ROWS = 20_000
_MAX_SELF_TRAINING_ROWS = 20_000
_MIN_PROBABILITY = 1e-6  # keeps a logit finite


def predict_with_probe(
    task: Task,
    vectors: np.ndarray,
    *,
    labelled: ProbeRows,
    unlabelled_rows: np.ndarray,
    self_training: SelfTraining,
) -> np.ndarray | None:
    """Returns a linear probe's logits for all vectors, or None if there is nothing to learn from.

    The probe learns from the labelled rows and from any names of classes. While the labels are
    absent or all alike, it is a zero-shot classifier.
    """
    kind = kind_of(task)
    labels = labelled.targets
    if len(labels) > 1 and not kind.is_constant(labels):
        if task.kind == "classification":
            layer = self_training.fit(labelled.vectors, labels)
            return layer(vectors)
        head = kind.build_head_config(task, labels)
        layer = make_fitter(task, head)(labelled.vectors, labels)
        return head.center + layer(vectors)

    if len(self_training.named_classes) == 0 or len(unlabelled_rows) == 0:
        return None
    stride = len(unlabelled_rows) // _MAX_SELF_TRAINING_ROWS + 1
    zero_shot = replace(self_training, unlabelled_vectors=vectors[unlabelled_rows[::stride]])
    layer = zero_shot.fit(labelled.vectors[:0], labels=np.zeros(0, int))
    # Each class's own log odds, which also suit a multi-label task's sigmoids.
    probabilities = special.softmax(layer(vectors), axis=1)
    return special.logit(probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))


def compute_decision_margins(task: Task, outputs: np.ndarray) -> np.ndarray:
    """Returns how far each row's logits are from giving another prediction."""
    if task.kind == "multilabel":
        threshold_logits = special.logit(get_label_thresholds(task))
        return abs(outputs - threshold_logits).min(axis=1)
    return compute_margins(outputs)


def choose_rows_to_label(
    vectors: np.ndarray,
    unlabelled_rows: np.ndarray,
    *,
    decision_margins: np.ndarray | None,
    count: int,
    rng: np.random.Generator,
) -> dict[int, str]:
    """Returns `count` of the unlabelled rows, each with the reason why it was chosen.

    Without margins, the rows are typical ones in place of uncertain ones. The result is shuffled,
    so that it is of use to label only its first part.
    """
    shuffled = rng.permutation(unlabelled_rows)
    random_count = math.ceil(_RANDOM_SHARE * count)
    random_rows = shuffled[:random_count]
    other_rows = shuffled[random_count:]

    wanted_count = count - len(random_rows)
    candidate_count = _CANDIDATES_PER_CHOICE * wanted_count
    if decision_margins is None:
        reason = TYPICAL
        candidates = other_rows[: max(_MAX_CLUSTERED_ROWS, candidate_count)]
    else:
        reason = UNCERTAIN
        least_sure_first = np.argsort(decision_margins[other_rows], kind="stable")
        candidates = other_rows[least_sure_first[:candidate_count]]

    chosen_rows = candidates[:0]
    if wanted_count > 0:
        directions = normalize_rows(vectors[candidates] - vectors.mean(axis=0))
        chosen_rows = candidates[_choose_diverse(directions, wanted_count)]

    reasons = dict.fromkeys(random_rows.tolist(), RANDOM)
    reasons |= dict.fromkeys(chosen_rows.tolist(), reason)
    order = rng.permutation(np.concatenate([random_rows, chosen_rows]))
    return {row: reasons[row] for row in order.tolist()}


def _choose_diverse(vectors: np.ndarray, count: int) -> np.ndarray:
    """Returns the indices of the vectors that are nearest to the centres of `count` clusters.

    For each cluster that is empty, the next nearest vector of another cluster stands in.
    """
    centres, assignments = fit_k_means(vectors, count)
    distances = np.linalg.norm(vectors - centres[assignments], axis=1)
    nearest_first = np.argsort(distances, kind="stable")
    is_runner_up = pd.Index(assignments[nearest_first]).duplicated()
    return nearest_first[np.argsort(is_runner_up, kind="stable")[:count]]
