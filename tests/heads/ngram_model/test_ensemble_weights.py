"""When the n-gram model joins the encoder in an ensemble, and what decides its weight."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfbert
from tests import toys
from tests.heads.ngram_model.hidden_cues import rows
from tests.outputs import metrics, weights

QUICK = "--max_seq_length=16", "--num_train_steps=0", "--pooling=pooler"


def test_without_ngrams_the_encoder_is_the_same_and_they_are_only_a_baseline(
    command, refused, toy_model
):
    flags = "finetune", "--model", toy_model, "--data", toys.write_lines(Path("t.jsonl"), rows(300))
    command(*flags, *QUICK, "--output_dir=run")
    encoder = weights("run")
    printed = command(*flags, *QUICK, "--ngrams=false", "--output_dir=run", "--overwrite")
    assert "BERT is worse than the best baseline (N-grams alone)" in printed
    np.testing.assert_equal(weights("run"), encoder)
    command(*flags, *QUICK, "--recipe=google", "--output_dir=google")
    assert not list(Path().glob("*/ngrams.npz"))
    assert "no n-gram model" in refused(*flags, "--recipe=google", "--ngrams")


def test_ngrams_that_mislead_on_dev_get_no_weight_and_are_not_stored(command, toy_model):
    swap = {"good": "bad", "bad": "fair", "fair": "good"}
    toys.write_lines(Path("train.jsonl"), rows(200))
    toys.write_lines(Path("dev.jsonl"), [e | {"label": swap[e["label"]]} for e in rows(200, 7)])
    Path("t.toml").write_text('[tasks.t]\ntrain = "train.jsonl"\ndev = "dev.jsonl"\n')
    printed = command(
        "finetune", "--model", toy_model, "--dataset=t.toml", *QUICK, "--output_dir=r"
    )
    assert "left out the n-gram model, which adds nothing" in printed
    assert "N-grams alone" in printed
    assert not Path("r/ngrams.npz").exists()


def test_without_dev_the_folds_weigh_them_and_no_row_scores_itself(command, toy_model):
    table = pd.DataFrame(rows(66))[["text", "label"]].drop_duplicates("text")
    flags = "finetune", "--model", toy_model, *QUICK, "--dev_share=0", "--test_share=0"
    table.to_csv("cues.csv")
    table.assign(label=np.random.default_rng(1).permutation(table["label"])).to_csv("coins.csv")
    for name in ("cues", "coins"):
        command(*flags, f"--data={name}.csv", "--output_dir", name)
    assert metrics("cues")["cross-validation"]["overall"] > 0.9
    assert metrics("coins")["cross-validation"]["overall"] < 0.55
    new = pd.DataFrame(rows(50, 9))
    assert (tfbert.load_run("cues").predict(new)["prediction"] == new["label"]).mean() > 0.9


def test_classes_of_one_row_do_not_decide_the_weights(shared):
    """Their folds favoured the n-grams, which had 0.20 by themselves, and the sum had 0.26."""
    table = pd.read_csv(shared / "data/suite/hwu64/train.csv.xz").sample(frac=1, random_state=1)
    table[:100].to_csv("t.csv")
    flags = {"model": "tiny", "data": "t.csv", "num_train_steps": 0}
    model, new = tfbert.load_run(tfbert.finetune(tfbert.FinetuneSettings(**flags))), table[-600:]
    assert (model.predict(new)["prediction"] == new["label"]).mean() > 0.29


def test_an_estimator_has_them_too(toy_model):
    train, new = (pd.DataFrame(rows(300, seed)) for seed in (0, 5))
    model = tfbert.BertClassifier(toy_model, max_seq_length=16, settings={"num_train_steps": 0})
    with pytest.warns(UserWarning, match="The n-gram model reads all"):
        assert model.fit(train["text"], train["label"]).score(new["text"], new["label"]) > 0.95
