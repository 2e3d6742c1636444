import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file
from scipy.special import log_softmax

import tfbert
from tests import plain_bert, toys
from tests.outputs import curves, features, metrics
from tfbert.data.records.opening import open_record_set
from tfbert.models.load import open_model
from tfbert.models.run.description import read_run
from tfbert.runtime.layout import Features
from tfbert.runtime.model_config import ModelConfig
from tfbert.training.batches.pretraining import PretrainingBatches
from tfbert.training.first_weights import carry_over
from tfbert.training.recipe.pretraining import plan_pretraining


@pytest.fixture(scope="module")
def run(tmp_path_factory, toy_model, pretraining_records):
    settings = tfbert.PretrainSettings(
        model=toy_model,
        records=pretraining_records,
        output_dir=tmp_path_factory.mktemp("runs") / "p",
        learning_rate=3e-3,
        train_batch_size=2,
        eval_batch_size=7,
        num_train_steps=120,
        eval_steps=30,
    )
    return tfbert.pretrain(settings)


def padded_scores(run, arrays):
    w, config = load_file(run / "model.safetensors"), read_run(run).model.encoder
    x = plain_bert.sequence_output(w, config, Features(*(arrays[n] for n in Features._fields)))
    real = arrays["masked_lm_weights"] > 0
    at_masks = tf.gather(x, arrays["masked_lm_positions"], batch_dims=1)[real]
    name = "cls/predictions/transform"
    mlm = plain_bert.norm(w, name, plain_bert.gelu(plain_bert.dense(w, f"{name}/dense", at_masks)))
    mlm = mlm @ w["bert/embeddings/word_embeddings"].T + w["cls/predictions/output_bias"]
    nsp = np.tanh(plain_bert.dense(w, "bert/pooler/dense", x[:, 0]))
    nsp = nsp @ w["cls/seq_relationship/output_weights"].T + w["cls/seq_relationship/output_bias"]
    heads = (mlm, arrays["masked_lm_ids"][real]), (nsp, arrays["next_sentence_labels"][:, 0])
    return [
        [-log_softmax(logits, 1)[range(len(y)), y].mean(), np.mean(np.argmax(logits, 1) == y)]
        for logits, y in heads
    ]


def test_dev_scores_are_the_padded_model_s_averaged_over_tasks(run, pretraining_records):
    files = sorted(pretraining_records.glob("*/dev-*"))
    expected = np.mean([padded_scores(run, features(file)) for file in files], axis=0)
    dev = metrics(run)["dev"]
    assert len(files) == 3
    got = [[dev[head]["loss"], dev[head]["accuracy"]] for head in ("mlm", "nsp")]
    np.testing.assert_allclose(got, expected, rtol=1e-5)


def test_it_learns_shows_its_curves_and_keeps_the_lowest_dev_loss(run):
    tags = {f"{head}/{name}" for head in ("mlm", "nsp") for name in ("loss", "accuracy")}
    assert tags <= curves(run, "train").keys() & curves(run, "dev").keys()
    dev, losses = metrics(run)["dev"], curves(run, "dev")["loss"].values()
    assert 3 * (dev["mlm"]["loss"] + dev["nsp"]["loss"]) == pytest.approx(min(losses))
    assert dev["mlm"]["loss"] < np.log(len(toys.TOKENS)) - 1
    page = (run / "report.html").read_text(encoding="utf-8")
    parts = ["Pretraining lowered", "MLM loss and accuracy", "NSP loss and accuracy"]
    assert [part for part in parts if part not in page] == []


def test_finetune_goes_on_from_it_and_predict_says_to(
    command, refused, run, toy_records, toy_table
):
    flags = ("--num_train_steps=1", "--warmup_proportion=1", "--output_dir=next")
    printed = command("finetune", "--model", run, "--records", toy_records, *flags)
    assert "New weights: the head of the task." in printed
    before, after = (load_file(Path(each, "model.safetensors")) for each in (run, "next"))
    encoder = [name for name in before if name.startswith("bert/")]
    np.testing.assert_equal([after[name] for name in encoder], [before[name] for name in encoder])
    assert "First run: finetune" in refused("evaluate", "--run", run, "--data", toy_table)


@pytest.mark.parametrize(("head", "name"), [("checkpoint", "cls/pred"), ("linear", "heads/mlm")])
def test_adaptation_changes_only_the_embeddings_and_its_head(
    command, run, pretraining_records, head, name
):
    command(
        *("pretrain", "--model", run, "--records", pretraining_records, "--output_dir=out"),
        *("--task_adaptation", f"--mlm_head={head}", "--num_train_steps=2", "--train_batch_size=1"),
    )
    before, after = (load_file(Path(each, "model.safetensors")) for each in (run, "out"))
    same = {k for k in before if before[k].tobytes() == after[k].tobytes()}
    assert set(after) - same == {k for k in after if k.startswith(("bert/embeddings/", name))}
    assert any(k.startswith(name) for k in after)
    assert list(metrics("out")["dev"]) == ["mlm", "overall"]


def test_a_config_and_a_vocabulary_start_from_random_weights(toy_model, capsys):
    Path("config.json").write_text(json.dumps(vars(toys.CONFIG) | {"hidden_act": "gelu"}))
    settings = {"bert_config_file": "config.json", "vocab_file": toy_model / "vocab.txt"}
    start = open_model(tfbert.PretrainSettings(**settings)).load()
    _, weights = carry_over(start, ModelConfig(start.encoder, (), mlm="tied", nsp=True), (), seed=0)
    assert "New weights: the encoder, the pooler, the MLM head, the NSP" in capsys.readouterr().out
    assert weights["bert/embeddings/word_embeddings"].std() == pytest.approx(0.0176, rel=0.1)
    with pytest.raises(tfbert.TfbertError, match="Name the model"):
        tfbert.FinetuneSettings(**settings)


@pytest.mark.parametrize("dynamic", [False, True])
def test_dynamic_masking_hides_other_tokens_of_the_same_texts(command, toy_model, dynamic):
    Path("c.txt").write_text(" ".join(toys.FILLERS))
    flags = ("--next_sentence=false", "--dupe_factor=1", "--max_seq_length=12", "--output_dir=r")
    command("make_records", "--pretraining", "--data=c.txt", "--model", toy_model, *flags)
    records = open_record_set(Path("r"), toys.VOCABULARY, "pretraining")
    settings = tfbert.PretrainSettings(model="toy", dynamic_masking=dynamic, train_batch_size=1)
    model = ModelConfig(toys.CONFIG, (), mlm="tied")
    feed = PretrainingBatches(
        records, model, plan_pretraining(settings, toys.loaded(toy_model), records), 1
    )

    masks = []
    for [batch] in feed(range(20)):
        chosen, labels, shares, _ = batch.targets["mlm"]
        masks.append(tuple(batch.places.ravel()[chosen[shares > 0]]))
        ids = batch.packed.input_ids[0].copy()
        ids[list(masks[-1])] = labels[shares > 0]
        assert [toys.TOKENS[i] for i in ids[1:-1]] == toys.FILLERS
    assert masks[0] == tuple(features(*Path("r/text").iterdir())["masked_lm_positions"][0, :2])
    assert len(set(masks)) > 10 if dynamic else len(set(masks)) == 1


def test_the_wrong_records_or_lengths_are_named(
    refused, toy_model, toy_records, pretraining_records
):
    flags = ("--model", toy_model, "--records")
    assert "fine-tuning records, and pretrain needs" in refused("pretrain", *flags, toy_records)
    assert "pretraining records, and finetune" in refused("finetune", *flags, pretraining_records)
    message = refused("pretrain", *flags, pretraining_records, "--max_seq_length=64")
    assert f"is 64, but {pretraining_records} has length 16" in message
    assert "make_records --pretraining first" in refused("pretrain", "--model", toy_model)
