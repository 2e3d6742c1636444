"""Every job, with encoders and tokenizers other than BERT's."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import tfbert
from tests import toys
from tests.outputs import features, metrics, weights
from tests.pretrained.families.models import copied
from tfbert.auto import candidates
from tfbert.auto.candidates import Candidate
from tfbert.pretrained.names import WORD_EMBEDDINGS

QUICK = ("--train_batch_size=4", "--baselines=false")


@pytest.mark.parametrize(
    "name",
    [
        "distilbert",
        "roberta",
        "xlm-roberta",
        pytest.param("modernbert", marks=pytest.mark.xla),
    ],
)
def test_it_is_pretrained_further_and_fine_tuned_on_every_kind(command, refused, name):
    reviews, model = toys.reviews(60), copied(name, "MaskedLM")
    rows = {
        "classification": [
            {"text": a, "b": b, "label": y}
            for (a, y), (b, _) in zip(reviews, reviews[::-1], strict=True)
        ],
        "multilabel": [toys.with_labels(*each) for each in reviews],
        "regression": [{"text": text, "label": len(text)} for text, _ in reviews],
        "tagging": [toys.with_tags(*each) for each in reviews],
        "span": [toys.with_answer(*each) for each in reviews],
    }
    for kind, own in rows.items():
        toys.write_lines(Path(f"{kind}.jsonl"), own)
    tasks = [f'[tasks.{kind}]\nkind = "{kind}"\ntrain = "{kind}.jsonl"\n' for kind in rows]
    Path("t.toml").write_text(
        f'{tasks[0]}text = ["text", "b"]\nsymmetric = true\n{"".join(tasks[1:])}'
    )
    data = ("--dataset=t.toml", "--max_seq_length=32", "--test_share=0.1")
    mlm = ("make_records", "--data=classification.jsonl", "--pretraining", "--model", model)
    assert "has no head for it. For MLM alone, add --next_sentence false" in refused(*mlm)
    command(*mlm, "--next_sentence=false", "--do_whole_word_mask", "--dupe_factor=1", data[1])
    flags = ("--num_train_steps=4", "--learning_rate=0.01")
    command("pretrain", "--model", model, *flags, QUICK[0], "--eval_steps=0", "--output_dir=p")
    command("export", "--run=p", "--format=huggingface", "--output_dir=mlm")
    ours, theirs = (load_file(Path(each, "model.safetensors")) for each in ("mlm", model))
    assert {k: v.shape for k, v in ours.items()} == {k: v.shape for k, v in theirs.items()}

    command("finetune", "--model=p", *data, *flags, *QUICK, "--eval_steps=0", "--output_dir=run")
    assert metrics("run")["test"].keys() == {*rows, "overall"}
    before, after = weights("p"), weights("run")
    shared = [key for key in before if key.startswith(("bert/embeddings", "bert/encoder"))]
    assert [key for key in shared if np.array_equal(before[key], after[key])] == []

    pairs = [(row["text"], row["b"]) for row in rows["classification"][:5]]
    command(
        "export", "--run=run", "--task=classification", "--format=huggingface", "--output_dir=out"
    )
    given = tfbert.load_tokenizer("run")(pairs)
    found, expected = (tfbert.load_run(each).keras_model(given) for each in ("out", "run"))
    np.testing.assert_allclose(found["label"], expected["classification"], atol=1e-4)
    assert "Use --format huggingface" in refused(
        "export", "--run=run", "--task=span", "--format=kerashub"
    )
    if name != "distilbert":
        assert "only WordPiece" in refused("export", "--run=run", "--format=savedmodel")


def test_records_of_another_tokenizer_are_made_again_by_the_command_that_is_given(
    command, refused, multitask_records
):
    model = copied("xlm-roberta")
    message = refused("finetune", "--model", model, "--records", multitask_records)
    command(*shlex.split(message.rpartition(": ")[2]), "--output_dir=again")
    fresh = ("--dataset", multitask_records.parent / "tasks.toml", "--max_seq_length=16")
    command("make_records", *fresh, "--model", model, "--output_dir=fresh")
    for path in Path("fresh").glob("*/*"):
        again = Path("again", *path.parts[1:])
        if path.suffix == ".parquet":
            pd.testing.assert_frame_equal(pd.read_parquet(again), pd.read_parquet(path))
        else:
            np.testing.assert_equal(features(again), features(path))


def test_auto_takes_a_multilingual_encoder_and_trains_only_the_rows_that_it_reads(
    command, toy_model, monkeypatch
):
    model = copied("bert-unigram", folder="multilingual")
    monkeypatch.setattr(candidates, "MULTILINGUAL", Candidate(str(model), 1, 16))
    monkeypatch.setattr("tfbert.models.vocabulary_pruning.MIN_UNUSED_ROWS", 1)
    rows = [("чай " * (n % 7 + 1) + "茶" * (n % 2), n % 2) for n in range(100)]
    command(
        "make_records",
        "--data",
        toys.write_table(Path("t.csv"), ["text", "label"], rows),
        "--max_seq_length=16",
    )
    flags = (
        "--num_train_steps=5",
        "--eval_steps=0",
        "--frozen_layers=0",
        "--weight_decay=0",
        "--head_fit_rows=0",
        "--ngrams=false",
        *QUICK,
    )
    printed = command("finetune", "--model=auto", *flags, "--output_dir=run")
    assert "texts do not look English" in printed
    settings = json.loads(Path("run/run.json").read_text())["settings"]
    assert (settings["model"], settings["records"]) == ("multilingual", "records/t-2")

    before = load_file(model / "model.safetensors")["bert.embeddings.word_embeddings.weight"]
    changed = np.flatnonzero((weights("run")[WORD_EMBEDDINGS] != before).any(axis=1))
    assert (
        changed.tolist()
        == np.unique(features(*Path("records/t-2/label").glob("*.tfrecord"))["input_ids"]).tolist()
    )
    stored = pd.read_parquet("run/outputs/label/test.parquet")
    found = tfbert.load_run("run").keras_model(tfbert.load_tokenizer("run")(stored["text"]))[
        "label"
    ]
    np.testing.assert_allclose(found, np.stack(stored["output"]), atol=1e-4)


def test_a_trained_head_starts_the_task_that_has_its_labels(command, toy_table):
    model = copied("distilbert", "SequenceClassification")
    table = pd.read_csv(toy_table).assign(
        mood=lambda t: t["label"].str.upper(), size=lambda t: t["text"].str.len() > 30
    )
    table.to_csv("t.csv")
    flags = (
        "finetune",
        "--model",
        model,
        "--data=t.csv",
        "--num_train_steps=0",
        "--max_seq_length=16",
        QUICK[1],
    )
    printed = command(*flags, "--label=mood", "--calibrate=false", "--output_dir=run")
    assert "New weights: none. Carried over: the head of the task mood." in printed
    theirs = load_file(model / "model.safetensors")["classifier.weight"]
    np.testing.assert_equal(weights("run")["heads/mood/output/kernel"], theirs[[1, 2, 0]].T)
    assert "whose outputs suit no task here" in command(*flags, "--label=size")
