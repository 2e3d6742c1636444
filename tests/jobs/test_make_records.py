import json
from dataclasses import replace
from pathlib import Path

import kagglehub
import pandas as pd
import pytest
import tensorflow as tf

from tests import toys
from tests.toys import TOKENS, reviews, write_table
from tfbert.data.records.manifest import read_manifest

SPLITS = ("train", "dev", "test")


@pytest.fixture
def make(command, toy_model):
    return lambda *flags: command("make_records", "--model", toy_model, *flags)


def examples(*files):
    records = tf.data.TFRecordDataset(list(map(str, files))).as_numpy_iterator()
    return list(map(tf.train.Example.FromString, records))


def tokens(example):
    ids = example.features.feature["input_ids"].int64_list.value
    return " ".join(TOKENS[i] for i in ids if i)


def splits(folder):
    return json.loads(Path(folder, "manifest.json").read_text())["tasks"][0]["splits"]


def test_the_records_equal_those_of_google_s_script(reference, command):
    command(
        *("make_records", "--data", reference / "classifier_input.tsv", "--output_dir=out"),
        *("--text", "text_a", "text_b", "--truncation=head", "--max_seq_length=32"),
        *(
            "--vocab_file",
            reference / "tf1_checkpoint/vocab.txt",
            "--dev_share=0",
            "--test_share=0",
        ),
    )
    ours = examples("out/label/train-00000-of-00001.tfrecord")
    assert ours == examples(reference / "classifier.tfrecord")


def test_without_flags_it_uses_the_sample_and_says_so(command):
    printed = command("make_records")
    assert "model-written and model-labelled" in printed
    assert "finetune --model tiny --records records/sample" in printed
    assert sum(split["records"] for split in splits("records/sample").values()) == 300
    assert len(Path("records/sample/vocab.txt").read_bytes().split(b"\n")) == 30_522 + 1


def test_a_second_run_gets_a_new_folder_with_the_same_bytes(make, toy_table):
    make("--data", toy_table)
    make("--data", toy_table)
    make("--data", toy_table, "--random_seed=1")
    first, second, third = (splits(f"records/reviews{n}") for n in ("", "-2", "-3"))
    assert first == second != third


def test_the_parquet_file_matches_the_records_and_the_source(toy_records, toy_table):
    lines = toy_table.read_text().splitlines()
    rows = pd.read_parquet(toy_records / "label/dev.parquet")
    records = examples(*toy_records.glob("label/dev-*.tfrecord"))
    assert len(rows) == 40
    for row, example in zip(rows.itertuples(), records, strict=True):
        assert lines[row.row - 1] == f"{row.text},{row.label}"
        assert tokens(example) == f"[CLS] {row.text} [SEP]"
        [label_id] = example.features.feature["label_ids"].int64_list.value
        assert ["bad", "fair", "good"][label_id] == row.label


def test_fine_foods_is_fetched_and_cleaned_of_html(make, monkeypatch, tmp_path):
    rows = [(1, 5, "great<br />tea"), (2, 1, "stale<br />tea")]
    write_table(tmp_path / "Reviews.csv", ["Id", "Score", "Text"], rows)
    stand_in = {"snap/amazon-fine-food-reviews": str(tmp_path)}
    monkeypatch.setattr(kagglehub, "dataset_download", stand_in.__getitem__)
    make("--dataset=finefoods")
    first, _ = examples(*Path("records/finefoods/stars").glob("train-*"))
    assert tokens(first) == "[CLS] great tea [SEP]"


def test_a_failed_fetch_says_where_to_get_the_file(refused, monkeypatch):
    def offline(handle):
        raise ConnectionError("no route")

    monkeypatch.setattr(kagglehub, "dataset_download", offline)
    message = refused("make_records", "--dataset=finefoods")
    assert "kaggle.com/datasets/snap/amazon-fine-food-reviews" in message
    assert "--data" in message


def test_real_reviews_split_in_the_study_s_proportions_without_leaks(shared, make):
    make("--dataset=finefoods", "--data", shared / "data/finefoods/Reviews.csv")
    texts = [pd.read_parquet(f"records/finefoods/stars/{s}.parquet")["text"] for s in SPLITS]
    shares = [len(each) / 21_340 for each in texts]
    assert shares == pytest.approx([n / 568_454 for n in (508_454, 40_000, 20_000)], abs=1e-4)
    assert sum(each.nunique() for each in texts) == pd.concat(texts).nunique()


def test_a_split_by_row_counts_its_leaks(make, tmp_path):
    table = write_table(tmp_path / "t.csv", ["text", "label"], reviews(100) * 2)
    assert "leakage inflates" not in make("--data", table, "--output_dir=text")
    assert "leakage inflates" in make("--data", table, "--output_dir=row", "--split_by=row")
    train, dev = (pd.read_parquet(f"row/label/{split}.parquet")["text"] for split in SPLITS[:2])
    assert splits("row")["dev"]["leaked"] == dev.isin(train).sum() > 0
    assert splits("text")["dev"]["leaked"] == 0


def test_a_few_rows_work_and_what_is_missing_is_reported(make, tmp_path):
    rows = [("tea", "a"), ("jam", ""), ("soup", "b"), ("bread", "c")]
    printed = make("--data", write_table(tmp_path / "t.csv", ["text", "label"], rows))
    assert "left out 1 row without a label (line 3)" in printed
    assert "empty dev split" in printed
    assert "empty test split" in printed
    assert splits("records/t")["train"]["records"] == 3


def test_regression_labels_are_floats(make, tmp_path):
    table = write_table(tmp_path / "t.csv", ["a", "y"], [("tea", "2,5"), ("jam", "4")])
    make("--data", table, "--text=a", "--label=y", "--kind=regression")
    records = examples(*Path("records/t/y").glob("train-*"))
    assert [e.features.feature["label_ids"].float_list.value[0] for e in records] == [2.5, 4]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data=absent.csv"], "absent.csv does not exist"),
        (["--data=t.csv", "--text=body"], "no column 'body'"),
        (["--data=t.csv", "--label=same"], "Every row of t.csv has the label 'x'"),
        (["--data=t.csv", "--label=blank"], "'blank' of t.csv is empty"),
        (["--data=t.csv", "--kind=regression"], "line 2: the label 'a' is not a plain number"),
        (["--data=t.csv", "--dev_share=0.6", "--test_share=0.4"], "leave no train rows"),
        (["--data=t.csv", "--vocab_file=t.csv"], "not a BERT vocabulary"),
        (["--data=t.csv", "--model=tinny"], "Unknown model 'tinny'"),
        (["--dataset=imdb"], "neither a task file nor a built-in"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(refused, tmp_path, flags, message):
    rows = [("tea", "a", "x", ""), ("jam", "b", "x", "")]
    write_table(tmp_path / "t.csv", ["text", "label", "same", "blank"], rows)
    assert message in refused("make_records", *flags)
    assert not Path("records").exists()


def test_nothing_is_overwritten_unasked(make, refused, toy_table):
    flags = ("--data", toy_table, "--output_dir=out")
    make(*flags)
    assert "--overwrite" in refused("make_records", *flags, "--dev_share=0.5")
    make(*flags, "--overwrite", "--dev_share=0.5")
    assert splits("out")["dev"]["records"] == 200

    Path("mine").mkdir()
    Path("mine/manifest.json").write_text("{}")
    assert "did not write" in refused("make_records", "--output_dir=mine", "--overwrite")


def test_head_length_is_checked_against_the_length_that_takes_effect(command, refused, toy_model):
    assert "room for 126" in refused("make_records", "--model", toy_model, "--head_length=127")

    config = replace(toys.CONFIG, max_position_embeddings=256)
    toys.save_huggingface(Path("long"), toys.huggingface_tensors(config), config)
    flags = "--model=long", "--max_seq_length=256", "--num_train_steps=0"
    command("finetune", "--dataset=sample", *flags, "--output_dir=run")
    command("make_records", "--model=run", "--head_length=200", "--output_dir=again")
    layout = read_manifest(Path("again")).layout
    assert (layout.max_seq_length, layout.head_length) == (256, 200)
    assert "room for 254" in refused("make_records", "--model=run", "--head_length=255")
