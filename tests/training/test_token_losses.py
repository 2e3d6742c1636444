"""The losses of the task types with many outputs, packed, against a padded BERT's."""

import numpy as np
import pytest
import tensorflow as tf
from keras import ops
from scipy import special, stats

from tests import plain_bert, toys
from tests.toy_runs import ANSWER, HEADS, NAMES, TOPICS
from tfbert.kinds import kind_of
from tfbert.models.multitask_model import MultitaskModel
from tfbert.models.packing import Packed, pack, pad_examples
from tfbert.models.variables import build_from_weights
from tfbert.pretrained.shapes import list_model_shapes
from tfbert.runtime.layout import Layout
from tfbert.runtime.model_config import ModelConfig
from tfbert.training.studies.smart import compute_divergence

LENGTHS = [3, 16, 5, 4, 7]
FEATURES = toys.random_features(LENGTHS)
RNG = np.random.default_rng(0)


def log_loss(logits, index):
    return -special.log_softmax(logits)[index]


def symmetric_kl(a, b):
    p, q = special.softmax(a), special.softmax(b)
    return stats.entropy(p, q) + stats.entropy(q, p)


def as_two(logits):
    return [[0, each] for each in logits]


# The labels, and of one example's own logits: its loss, and the distributions that SMART compares.
CASES = {
    TOPICS: (
        RNG.integers(0, 2, (5, 2)).astype(np.int8),
        lambda logits, y: sum(map(log_loss, as_two(logits), y)),
        as_two,
    ),
    NAMES: (
        (RNG.integers(0, 6, (5, 16)) * FEATURES.input_mask).astype(np.int16),
        lambda logits, y: sum(
            log_loss(own, tag - 1) for own, tag in zip(logits, y, strict=False) if tag
        ),
        list,
    ),
    ANSWER: (
        np.int32([[0, 0, 1], [4, 15, 0], [2, 3, 0], [0, 0, 0], [6, 6, 0]]),
        lambda logits, y: sum(map(log_loss, logits.T, y[:2])) / 2,
        np.transpose,
    ),
}


@pytest.mark.parametrize("task", CASES, ids=lambda task: task.kind)
def test_the_loss_and_smart_s_term_are_those_of_each_example_alone(task):
    (labels, loss, distributions), head, kind = CASES[task], HEADS[task.name], kind_of(task)
    config, packed = ModelConfig(toys.CONFIG, (head,)), pack(*pad_examples(FEATURES, 6))
    assert len(packed.input_ids) < 5
    ours, plain = [], []
    for weights in (toys.random_weights(list_model_shapes(config), seed) for seed in (0, 1)):
        model = build_from_weights(weights, MultitaskModel, config, Layout(16, "head"))
        ours.append(model(Packed(*map(tf.constant, packed)))[task.name])
        padded = head.center + plain_bert.outputs(weights, config, FEATURES, task.name).numpy()
        plain.append([x[:n] if head.per_token else x for x, n in zip(padded, LENGTHS, strict=True)])

    found = kind.compute_training_loss(head, ours[0], pad_examples((labels,), 6)[0], ops)
    np.testing.assert_allclose(found[:5], list(map(loss, plain[0], labels)), 1e-4)
    assert np.isfinite(found[5])  # of the filler, whose weight is 0
    sums = [
        sum(map(symmetric_kl, distributions(a), distributions(b)))
        for a, b in zip(*plain, strict=False)
    ]
    expected = np.divide(sums, 2 if task is ANSWER else 1)
    np.testing.assert_allclose(compute_divergence(kind.divergence, *ours)[:5], expected, 1e-3)
