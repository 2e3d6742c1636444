"""Each loss against NumPy, on the outputs of the padded model."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from tests import plain_bert
from tests.toys import CONFIG, random_features, random_weights
from tfbert.kinds import KINDS
from tfbert.models.multitask_model import MultitaskModel
from tfbert.models.packing import pack
from tfbert.models.variables import build_from_weights
from tfbert.pretrained.shapes import list_model_shapes
from tfbert.runtime.layout import Layout
from tfbert.runtime.model_config import HeadConfig, ModelConfig
from tfbert.training import studies
from tfbert.training.losses import Batch, Targets, TaskLoss

MODEL = ModelConfig(CONFIG, (HeadConfig("a", 3), HeadConfig("b", 2), HeadConfig("c", 1)))
WEIGHTS = {name: tf.constant(v) for name, v in random_weights(list_model_shapes(MODEL)).items()}
LABELS_TERM = TaskLoss(dict.fromkeys("ab", KINDS["classification"]) | {"c": KINDS["regression"]})
FEATURES = random_features([16, 3, 9, 5, 2, 7, 4])
EXAMPLES = {"a": [0, 1, 2], "b": [3, 4], "c": [5, 6]}
LABELS = {"a": np.array([2, 0, 1]), "b": np.array([1, 0]), "c": np.float32([1.5, -0.5])}
CLASS_WEIGHTS = {"a": [0.5, 1, 2], "b": [1, 1], "c": [1, 1]}
BATCH = Batch(
    pack(*FEATURES),
    {
        task: Targets(
            np.int32(rows),
            tf.constant(LABELS[task]),
            np.full(len(rows), 1 / len(rows), np.float32),
            np.float32(CLASS_WEIGHTS[task]),
        )
        for task, rows in EXAMPLES.items()
    },
    dropout_seed=None,
    noise_seeds=np.arange(7, dtype=np.int32),
)
ONES = dict.fromkeys("abc", 1.0)
RANDOM = studies.Smart(5.0, 0.3, None, {"a": "kl", "b": "squared", "c": "squared"})


def padded_outputs(perturbation=0):
    return {
        task: plain_bert.outputs(WEIGHTS, MODEL, FEATURES, task, perturbation).numpy()[rows]
        for task, rows in EXAMPLES.items()
    }


def task_losses():
    outputs = padded_outputs()
    losses = {"c": np.mean((outputs["c"][:, 0] - LABELS["c"]) ** 2)}
    for task in "ab":
        right = special.softmax(outputs[task], axis=1)[range(len(LABELS[task])), LABELS[task]]
        losses[task] = np.mean(-np.log(right) * CLASS_WEIGHTS[task])
    return losses


def unpacked(tokens):
    padded, packed = np.zeros((7, 16, 16), np.float32), BATCH.packed
    real = packed.example_ids.ravel() >= 0
    padded[packed.example_ids.ravel()[real], packed.position_ids.ravel()[real]] = tokens[real]
    return padded


def batch_loss(*terms, weights=ONES, learned=None, batch=BATCH, dtype="float32"):
    model = build_from_weights(WEIGHTS, MultitaskModel, MODEL, Layout(16, "head"), dtype=dtype)
    terms = LABELS_TERM, *terms
    if learned:
        return studies.UncertaintyWeights(terms, "abc")(model, batch, learned, shards=1)
    return studies.FixedWeights(terms, weights)(model, batch, {}, shards=1)


def smart_terms(term, **options):
    terms = batch_loss(term, **options).terms
    return {task: float(terms[f"{task}/smart"]) for task in "abc"}


@pytest.mark.parametrize("weights", [ONES, {"a": 2.0, "b": 0.0, "c": 0.25}], ids=["sum", "fixed"])
def test_the_weighted_sum(weights):
    expected = sum(weights[task] * loss for task, loss in task_losses().items())
    assert float(batch_loss(weights=weights).total) == pytest.approx(expected, rel=1e-5)


def test_uncertainty_weights():
    sigmas = {"a": 0.5, "b": 1.0, "c": 3.0}
    learned = {f"heads/{t}/log_sigma": tf.math.log([sigma]) for t, sigma in sigmas.items()}
    loss = batch_loss(learned=learned)
    expected = sum(x / (2 * sigmas[t] ** 2) + np.log(sigmas[t]) for t, x in task_losses().items())
    assert float(loss.total) == pytest.approx(expected, rel=1e-5)
    assert float(loss.terms["a/loss_weight"]) == pytest.approx(2)


def test_random_smart():
    clean, moved = (
        padded_outputs(),
        padded_outputs(0.3 * unpacked(studies.noise(BATCH, 16).numpy())),
    )
    p, q = (special.softmax(each["a"], axis=1) for each in (clean, moved))
    expected = {
        "a": np.mean(stats.entropy(p, q, axis=1) + stats.entropy(q, p, axis=1)),
        "b": np.mean((np.diff(clean["b"]) - np.diff(moved["b"])) ** 2),
        "c": np.mean((clean["c"] - moved["c"]) ** 2),
    }
    assert smart_terms(RANDOM) == pytest.approx(expected, rel=1e-3)
    total = batch_loss(RANDOM).total
    assert float(total) == pytest.approx(
        sum(task_losses().values()) + 5 * sum(expected.values()), rel=1e-5
    )


def test_smart_s_passes_have_no_dropout_while_the_task_s_has():
    training = BATCH._replace(dropout_seed=tf.constant(1))
    assert smart_terms(RANDOM, batch=training) == smart_terms(RANDOM)
    outputs = batch_loss(RANDOM, batch=training).outputs
    assert not np.allclose(outputs["a"], padded_outputs()["a"], atol=1e-3)


def test_smart_s_passes_stay_in_float32_under_mixed_precision():
    small = replace(RANDOM, noise=1e-3)
    assert smart_terms(small, dtype="mixed_bfloat16") == smart_terms(small)
    gap = np.abs(batch_loss(dtype="mixed_bfloat16").outputs["a"] - padded_outputs()["a"]).max()
    assert 1e-4 < gap < 0.05


def test_any_term_joins_its_task_s_loss_and_gets_a_curve():
    class Size:
        weight, name = 0.5, "size"

        def __call__(self, model, batch, outputs):
            return {"b": tf.reduce_sum(outputs["b"] ** 2)}

    loss, size = batch_loss(Size(), weights=ONES | {"b": 3.0}), np.sum(padded_outputs()["b"] ** 2)
    a, b, c = map(task_losses().get, "abc")
    assert float(loss.total) == pytest.approx(a + 3 * (b + 0.5 * size) + c, rel=1e-5)
    assert {tag: float(v) for tag, v in loss.terms.items()} == pytest.approx({"b/size": size}, 1e-5)


def test_the_adversarial_step_beats_random_noise_of_the_same_norm(monkeypatch):
    changes, ascended = [], studies.ascended

    def noted(*arguments):
        changes.append(ascended(*arguments))
        return changes[-1]

    monkeypatch.setattr(studies, "ascended", noted)
    adversarial = smart_terms(replace(RANDOM, noise=1e-4, step=0.05))
    change = changes[0].numpy()[BATCH.packed.example_ids.ravel() >= 0]
    assert np.abs(change).max(axis=1) == pytest.approx(0.05, abs=1e-3)
    random = smart_terms(replace(RANDOM, noise=float(np.sqrt(np.mean(change**2)))))
    assert all(adversarial[task] > 3 * random[task] > 0 for task in "abc")


def test_the_noise_is_standard_normal_and_follows_its_example():
    noise = unpacked(studies.noise(BATCH, 16).numpy())
    assert stats.kstest(noise[FEATURES.input_mask == 1].ravel(), "norm").pvalue > 0.01
    alone = Batch(pack(*(each[2:3] for each in FEATURES)), {}, None, np.int32([2]))
    np.testing.assert_allclose(studies.noise(alone, 16)[:9], noise[2, :9], atol=1e-6)
