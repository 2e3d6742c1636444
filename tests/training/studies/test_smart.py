"""SMART's term against NumPy, on the outputs of a padded BERT."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from tests.training.toy_batch import BATCH, FEATURES, batch_loss, padded_outputs, task_losses
from tfbert.models.packing import pack
from tfbert.training.batches.batch import Batch
from tfbert.training.studies import smart
from tfbert.training.studies.smart import Smart, draw_noise

RANDOM = Smart(5.0, 0.3, None, {"a": "kl", "b": "squared", "c": "squared"})


def unpacked(tokens):
    padded, packed = np.zeros((7, 16, 16), np.float32), BATCH.packed
    real = packed.example_ids.ravel() >= 0
    padded[packed.example_ids.ravel()[real], packed.position_ids.ravel()[real]] = tokens[real]
    return padded


def smart_terms(term, **options):
    terms = batch_loss(term, **options).terms
    return {task: float(terms[f"{task}/smart"]) for task in "abc"}


def test_random_smart():
    clean, moved = (
        padded_outputs(),
        padded_outputs(0.3 * unpacked(draw_noise(BATCH, 16).numpy())),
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


def test_the_adversarial_step_beats_random_noise_of_the_same_norm(monkeypatch):
    changes, ascended = [], smart.take_ascent_step

    def noted(*arguments):
        changes.append(ascended(*arguments))
        return changes[-1]

    monkeypatch.setattr(smart, "take_ascent_step", noted)
    adversarial = smart_terms(replace(RANDOM, noise=1e-4, step_size=0.05))
    change = changes[0].numpy()[BATCH.packed.example_ids.ravel() >= 0]
    assert np.abs(change).max(axis=1) == pytest.approx(0.05, abs=1e-3)
    random = smart_terms(replace(RANDOM, noise=float(np.sqrt(np.mean(change**2)))))
    assert all(adversarial[task] > 3 * random[task] > 0 for task in "abc")


def test_the_noise_is_standard_normal_and_follows_its_example():
    noise = unpacked(draw_noise(BATCH, 16).numpy())
    assert stats.kstest(noise[FEATURES.input_mask == 1].ravel(), "norm").pvalue > 0.01
    alone = Batch(pack(*(each[2:3] for each in FEATURES)), {}, None, np.int32([2]))
    np.testing.assert_allclose(draw_noise(alone, 16)[:9], noise[2, :9], atol=1e-6)
