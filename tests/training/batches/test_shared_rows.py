"""Tasks that label the same rows read one stream of examples."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import tfbert
from tests import toys
from tests.training.batches.test_finetuning import examples, feed, seen, stored
from tfbert.data.records.opening import open_record_set


@pytest.fixture(scope="module")
def records(tmp_path_factory, toy_model):
    """Every row has a taste, and every other row a length."""
    table = pd.DataFrame(toys.reviews(200), columns=["text", "taste"]).drop_duplicates("text")
    lengths = np.where(table["text"].str.len() > 25, "long", "short")
    table["length"] = np.where(np.arange(len(table)) % 2, lengths, None)
    folder = tfbert.make_records(
        data=table[:160],
        label=["taste", "length"],
        model=toy_model,
        max_seq_length=16,
        dev_share=0,
        test_share=0,
        output_dir=tmp_path_factory.mktemp("records") / "shared",
    )
    return open_record_set(folder, toys.VOCABULARY)


def test_a_row_is_encoded_once_for_all_of_its_labels(records):
    steps = feed(records, train_batch_size=16, num_train_epochs=1)
    assert len(steps) == 10
    for [batch] in steps:
        assert batch.packed.example_ids.max() == 15
        assert len(examples([batch], "taste")) == 16
    for task in ("taste", "length"):
        assert sorted(seen(steps, task)) == sorted(stored(records, task))


def test_a_task_with_few_labels_weighs_as_much_as_the_others(records):
    totals = Counter()
    for batches in feed(records, replicas=2, train_batch_size=16, num_train_epochs=1):
        for batch in batches:
            totals.update({task: own.loss_weights.sum() for task, own in batch.targets.items()})
    assert totals == pytest.approx({"taste": 10, "length": 10})


def test_a_task_prefix_gives_each_task_its_own_examples(records):
    [batch], *_ = feed(records, train_batch_size=16, num_train_steps=1, task_prefix="token")
    assert batch.packed.example_ids.max() == 31
