from dataclasses import replace

import numpy as np
import pytest
from sklearn.utils.class_weight import compute_sample_weight

from tests.toys import CONFIG, VOCABULARY
from tfbert.records.record_set import open_record_set
from tfbert.settings import FinetuneSettings
from tfbert.training.feed import Feed
from tfbert.training.plan import make_plan


@pytest.fixture(scope="module")
def records(toy_records):
    return open_record_set(toy_records, VOCABULARY)


def feed(records, replicas=1, **settings):
    plan = make_plan(FinetuneSettings(model="toy", **settings), CONFIG, records)
    return Feed(records, plan, replicas)


def examples(batches):
    """Each real example's ids and label."""
    return [
        (batch.packed.input_ids[batch.packed.example_ids == example].tolist(), int(label))
        for batch in batches
        for targets in batch.targets.values()
        for example, label, share in zip(
            targets.examples, targets.labels, targets.shares, strict=True
        )
        if share
    ]


def test_an_epoch_shows_each_example_once_in_a_new_order(records):
    train = records.splits["train"]["label"]
    ids, mask, _ = train.read(np.arange(len(train)))
    stored = [(i[m == 1].tolist(), y) for i, m, y in zip(ids, mask, train.labels, strict=True)]
    steps = feed(records, train_batch_size=24, num_train_epochs=3).steps(0)
    seen = [example for batches in steps for example in examples(batches)]
    first, second = seen[: len(train)], seen[len(train) : 2 * len(train)]
    assert len(seen) == 3 * len(train)
    assert sorted(first) == sorted(second) == sorted(stored)
    assert stored != first != second


def test_replicas_share_one_global_batch(records):
    whole = feed(records, train_batch_size=5).batches(7)
    dealt = feed(records, replicas=3, train_batch_size=5).batches(7)
    assert sorted(examples(dealt)) == sorted(examples(whole))
    assert sum(batch.targets["label"].shares.sum() for batch in dealt) == pytest.approx(1)


def test_balanced_class_weights_are_scikit_learn_s(records):
    count = len(records.splits["train"]["label"])
    [batch] = feed(records, train_batch_size=count, class_weights="balanced").batches(0)
    targets = batch.targets["label"]
    expected = compute_sample_weight("balanced", targets.labels) / count
    np.testing.assert_allclose(targets.shares, expected, rtol=1e-6)


def test_a_larger_model_gets_a_lower_rate(records):
    shapes = [(2, 128), (4, 256), (4, 512), (12, 768)]
    configs = [replace(CONFIG, num_hidden_layers=n, hidden_size=width) for n, width in shapes]
    rates = [make_plan(FinetuneSettings(model="x"), c, records).schedule.peak for c in configs]
    assert rates == sorted(set(rates), reverse=True)
    assert rates[0] > 1e-4 > rates[-1]
