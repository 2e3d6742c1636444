"""The examples that fine-tuning's batches hold, and their weights."""

import numpy as np
import pytest
from sklearn.utils.class_weight import compute_sample_weight

from tests.toys import CONFIG, VOCABULARY
from tests.training.short_runs import make_toy_plan
from tfbert.data.records.opening import open_record_set
from tfbert.runtime.model_config import HeadConfig, ModelConfig
from tfbert.training.batches.finetuning import FinetuningBatches


@pytest.fixture(scope="module")
def records(toy_records):
    return open_record_set(toy_records, VOCABULARY)


@pytest.fixture(scope="module")
def several(multitask_records):
    return open_record_set(multitask_records, VOCABULARY)


def feed(records, replicas=1, **flags):
    """Every step's batches."""
    plan = make_toy_plan(records, recipe="google", **flags)
    heads = tuple(HeadConfig(task.name, len(task.classes) or 1) for task in records.tasks)
    batches = FinetuningBatches(records, ModelConfig(CONFIG, heads), plan, replicas)
    return batches(range(plan.num_train_steps))


def examples(batches, task="label"):
    """Each real example's ids and label."""
    return [
        (batch.packed.input_ids[batch.packed.example_ids == example].tolist(), label)
        for batch in batches
        if task in batch.targets
        for example, label, share, _ in zip(*batch.targets[task], strict=True)
        if share
    ]


def stored(records, task="label"):
    train = records.splits["train"][task]
    ids, mask, _ = train.read(np.arange(len(train)))
    return [(i[m == 1].tolist(), y) for i, m, y in zip(ids, mask, train.labels, strict=True)]


def seen(feed, task="label"):
    return [example for batches in feed for example in examples(batches, task)]


def test_an_epoch_shows_each_example_once_in_a_new_order(records):
    shown = seen(feed(records, train_batch_size=24, num_train_epochs=3))
    first, second = shown[:320], shown[320:640]
    assert len(shown) == 3 * 320
    assert sorted(first) == sorted(second) == sorted(stored(records))
    assert stored(records) != first != second


def test_each_step_has_every_task_and_a_small_one_starts_again(several):
    steps = feed(several, num_train_epochs=1, swap_pairs=False)
    sizes = [{t: len(x.labels) for t, x in b.targets.items()} for [b] in steps]
    assert sizes == [{"tea": 4, "same": 8, "score": 4}] * 20
    assert sorted(seen(steps, "same")) == sorted(stored(several, "same"))
    assert sorted(seen(steps, "score")) == sorted(stored(several, "score") * 2)


@pytest.mark.parametrize("temperature", [1, 3])
def test_sampling_draws_one_task_by_its_size(several, temperature):
    flags = {"sampling_temperature": temperature, "num_train_steps": 1000, "swap_pairs": False}
    steps = feed(several, task_sampling="size", **flags)
    drawn = [task for [batch] in steps for task in batch.targets]
    odds = np.array([80, 160, 40]) ** (1 / temperature)
    shares = [drawn.count(task) / 1000 for task in ("tea", "same", "score")]
    assert shares == pytest.approx(odds / odds.sum(), abs=0.04)
    shown = [example for batches in steps for example in examples(batches, "score")]
    assert sorted(shown[:40]) == sorted(stored(several, "score"))


def test_only_symmetric_pairs_swap_and_about_half_of_them(several):
    def share_as_stored(task):
        shown, kept = seen(feed(several, num_train_epochs=2), task), stored(several, task)
        return np.mean([example in kept for example in shown])

    assert share_as_stored("same") == pytest.approx(0.5, abs=0.08)
    assert share_as_stored("score") == 1


def test_replicas_share_one_global_batch(records):
    whole = feed(records, train_batch_size=5, num_train_steps=8)[7]
    dealt = feed(records, replicas=3, train_batch_size=5, num_train_steps=8)[7]
    assert sorted(examples(dealt)) == sorted(examples(whole))
    assert sum(batch.targets["label"].loss_weights.sum() for batch in dealt) == pytest.approx(1)


def test_balanced_class_weights_are_scikit_learn_s(records):
    count = len(records.splits["train"]["label"])
    [[batch]] = feed(records, train_batch_size=count, class_weights="balanced", num_train_steps=1)
    targets = batch.targets["label"]
    expected = compute_sample_weight("balanced", targets.labels)
    np.testing.assert_allclose(targets.class_weights, expected, rtol=1e-6)


def test_a_high_class_temperature_shows_each_class_equally_often(records):
    shown = seen(feed(records, train_batch_size=32, num_train_epochs=1, class_temperature=1e9))
    assert np.ptp(np.bincount([label for _, label in stored(records)])) > 1
    assert sorted(np.bincount([label for _, label in shown])) == [106, 107, 107]


@pytest.mark.parametrize("task", [0, 1])
def test_token_dropout_leaves_out_that_share_of_the_words_and_nothing_else(several, task):
    name, special = several.tasks[task].name, {VOCABULARY.cls_id, VOCABULARY.sep_id}
    whole, cut = (
        seen(feed(several, num_train_steps=20, token_dropout=share), name) for share in (0, 0.25)
    )
    for (before, label), (after, same) in zip(whole, cut, strict=True):
        rest = iter(before)
        assert all(token in rest for token in after)
        assert [t for t in after if t in special] == [t for t in before if t in special]
        assert label == same
    words = [sum(t not in special for ids, _ in each for t in ids) for each in (whole, cut)]
    assert words[1] / words[0] == pytest.approx(0.75, abs=0.03)
