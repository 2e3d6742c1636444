"""The n-gram model, as a baseline that has room for only a sample of train."""

import re

import pytest

from tests.toys import VOCABULARY, write_table
from tfbert.data.records.opening import open_record_set


def test_a_sample_for_the_ngrams_holds_even_a_class_of_one(
    command, toy_model, tmp_path, monkeypatch
):
    monkeypatch.setattr("tfbert.data.records.record_set._MAX_SAMPLE_BYTES", 45)
    rows = [(f"text {n:03}", "rare" if n == 500 else n % 2) for n in range(1000)]
    flags = "--data", write_table(tmp_path / "t.csv", ["text", "label"], rows), "--output_dir=r"
    command("make_records", *flags, "--model", toy_model, "--dev_share=0", "--test_share=0")
    records = open_record_set(tmp_path / "r", VOCABULARY)
    sample, withheld = records.train_sample(task := records.tasks[0])
    assert (len(set(sample)), withheld) == (5, 995)
    assert set(records.labels("train", task)[sample]) == {0, 1, 2}


@pytest.mark.parametrize("ngrams", [True, False])
def test_ngrams_on_a_sample_still_learn_and_are_named(
    command, toy_model, toy_records, monkeypatch, ngrams
):
    monkeypatch.setattr("tfbert.data.records.record_set._MAX_SAMPLE_BYTES", 5000)
    flags = "--model", toy_model, "--records", toy_records, "--num_train_steps=0"
    printed = command("finetune", *flags, f"--ngrams={ngrams}")
    assert float(re.search(r"N-grams alone +([\d.]+)", printed)[1]) > 0.9
    assert re.search(r"only 1\d\d of the 320 train rows", " ".join(printed.split()))
