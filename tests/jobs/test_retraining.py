"""What a run that starts from a run takes over from it, and what it must not."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfbert
from tests import toys

ROWS = pd.DataFrame(toys.reviews(500), columns=["text", "label"]).drop_duplicates("text")


@pytest.fixture(scope="module")
def first(tmp_path_factory, toy_model):
    """Its encoder reads three tokens of a text, so its n-grams know far more."""
    table = ROWS[:300].assign(text=ROWS["text"][:300] + " <br> zebra")
    folder = tmp_path_factory.mktemp("first")
    flags = {"clean": "html", "max_seq_length": 5, "output_dir": folder / "records"}
    records = tfbert.make_records(tfbert.MakeRecordsSettings(data=table, model=toy_model, **flags))
    flags = {"num_train_steps": 0, "task_prefix": "token", "output_dir": folder / "run"}
    return tfbert.finetune(tfbert.FinetuneSettings(model=toy_model, records=records, **flags))


@pytest.fixture
def retrain(command, first):
    def run(*flags):
        ROWS[300:330].to_csv("few.csv")
        ROWS[330:].to_csv("dev.csv")
        given = "--data=few.csv", "--dev_data=dev.csv", "--num_train_steps=0", "--output_dir=run"
        printed = command("finetune", "--model", first, *given, *flags)
        return json.loads(Path("run/run.json").read_text()), printed

    return run


def tokens_in_table(run):
    keys = np.load(Path(run, "ngrams.npz"))["label/keys"][:-1]
    return {toys.TOKENS[key - 2] for key in keys[keys < 2**21]}


def test_it_inherits_the_preprocessing_and_not_the_ngrams_of_removed_rows(retrain, first):
    description, printed = retrain()
    assert description["tasks"][0]["clean"] == "html"
    assert "Keeping --clean html from the earlier run" in printed
    assert description["model"]["heads"][0]["prefix_id"] == len(toys.TOKENS)
    assert "z" in tokens_in_table(first)
    assert "z" not in tokens_in_table("run")


def test_without_dev_rows_new_ngrams_get_the_earlier_run_s_weights(command, first):
    ROWS[:300].to_csv("cleaned.csv")
    flags = "--dev_share=0", "--test_share=0", "--num_train_steps=0", "--output_dir=run"
    command("finetune", "--model", first, "--data=cleaned.csv", *flags)
    assert "z" not in tokens_in_table("run")
    new = ROWS[300:]
    predictions = tfbert.load_run("run").predict(new)["prediction"].to_numpy()
    assert (predictions == new["label"].to_numpy()).mean() > 0.95


def test_a_record_set_of_an_older_format_is_found_again(command, toy_model):
    """An unfinished run of release 3 resumes only on its own records."""
    ROWS[:60].to_csv("t.csv")
    command("make_records", "--model", toy_model, "--data=t.csv", "--dev_share=0.2")
    path = Path("records/t/manifest.json")
    manifest = json.loads(path.read_text()) | {"format_version": 3}
    for key in ("keeps_accents", "later_splits", "label_range", "min_confidence"):
        del manifest["tasks"][0]["task"][key]
    path.write_text(json.dumps(manifest))
    flags = "--data=t.csv", "--dev_share=0.2", "--num_train_steps=0"
    assert "The records are in records/t." in command("finetune", "--model", toy_model, *flags)


def test_flags_override_what_it_would_inherit(retrain):
    description, _ = retrain("--clean=none", "--task_prefix=none")
    assert description["tasks"][0]["clean"] == "none"
    assert description["model"]["heads"][0]["prefix_id"] is None


def test_records_that_lack_the_run_s_clean_up_get_a_warning(command, first, toy_records):
    printed = command("finetune", "--model", first, "--records", toy_records, "--num_train_steps=0")
    assert "had --clean html, and these records do not" in " ".join(printed.split())


def test_a_tagger_inherits_its_windows(command, toy_model):
    rows = [toys.with_tags(*row) for row in ROWS[:40].itertuples(index=False)]
    toys.write_lines(Path("t.jsonl"), rows)
    flags = "--data=t.jsonl", "--num_train_steps=0", "--baselines=false", "--output_dir=first"
    command("finetune", "--model", toy_model, "--kind=tagging", "--doc_stride=2", *flags)
    command("make_records", "--model=first", "--data=t.jsonl", "--output_dir=again")
    manifest = json.loads(Path("again/manifest.json").read_text())
    assert manifest["tasks"][0]["task"]["doc_stride"] == 2
