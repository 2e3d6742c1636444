"""Whole runs of `--minutes` with a named toy model, on a machine whose speed is given."""

import json
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tfbert
from tests import processes, toys
from tests.few_labels import CLASSES, ROWS, save_encoder, with_labels
from tests.outputs import metrics, weights
from tfbert.auto import candidates, choosing, sharing
from tfbert.auto.candidates import describe_as_candidate
from tfbert.auto.lengths import LengthOptions
from tfbert.pretrained.hub import UnreachableError
from tfbert.pretrained.shapes import list_model_shapes
from tfbert.runtime.model_config import ModelConfig

ONLY_PROBE = "--num_train_steps=0", "--ngrams=false", "--baselines=false"


@pytest.fixture(autouse=True)
def _given_speed_and_no_other_model(monkeypatch):
    monkeypatch.setattr(choosing, "measure_flops_per_second", lambda xla: 1e11)
    monkeypatch.setattr(candidates, "open_model", pytest.fail)


def read_settings(run="run"):
    return json.loads(Path(run, "run.json").read_text())["settings"]


def copy_with_pooling(model, mode):
    """Returns a copy of the model whose config for sentence-transformers asks for a pooling."""
    folder = shutil.copytree(model, Path("sentence-model"))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{mode}": True}))
    return folder


@pytest.mark.parametrize(
    ("mode", "flags", "pooling", "reason"),
    [
        ("cls_token", [], "cls", "which the config of sentence-model asks for"),
        ("max_tokens", [], "mean", "asks for one that tfbert lacks"),
        ("cls_token", ["--pooling=pooler", "--reset_pooler"], "pooler", "With pooler pooling"),
    ],
)
def test_the_probe_is_that_of_a_run_without_minutes_that_is_given_the_pooling(
    command, toy_model, toy_records, monkeypatch, mode, flags, pooling, reason
):
    # Both runs then take the same engine, and round alike.
    monkeypatch.setattr("tfbert.models.engines._MAX_LIGHT_WIDTH", 0)
    flags = *flags, "--xla=false"
    model = copy_with_pooling(toy_model, mode)
    arguments = "finetune", "--model", model, "--records", toy_records, *ONLY_PROBE, *flags
    command(*arguments, "--minutes=5", "--output_dir=run")
    assert read_settings()["pooling"] == pooling
    assert reason in Path("run/report.html").read_text()

    command(*arguments, f"--pooling={pooling}", "--output_dir=plain")
    np.testing.assert_equal(weights("run"), weights("plain"))


def test_a_config_out_of_reach_and_too_little_time_get_warnings(
    command, toy_model, toy_records, monkeypatch
):
    def fail_to_fetch(model):
        raise UnreachableError("The hub is down.")

    monkeypatch.setattr("tfbert.auto.pooling.fetch_sentence_model", fail_to_fetch)
    flags = "--model", toy_model, "--records", toy_records, "--minutes=0.001", *ONLY_PROBE
    printed = command("finetune", *flags, "--output_dir=run")
    assert "out of reach. The hub is down." in printed
    assert "--minutes is too short" in printed
    assert read_settings()["pooling"] == "mean"


def test_records_of_the_chosen_length_keep_the_vocabulary_that_the_flags_give(
    toy_model, monkeypatch
):
    monkeypatch.setattr("tfbert.auto.lengths._LENGTHS", (8,))
    monkeypatch.setattr(LengthOptions, "choose", lambda *_: 8)
    tokens = ["coffee" if token == "tea" else token for token in toys.TOKENS]
    Path("vocab.txt").write_text("\n".join(tokens))
    settings = {"vocab_file": "vocab.txt", "do_lower_case": False, "num_train_steps": 0}
    classifier = tfbert.BertClassifier(toy_model, minutes=5, settings=settings, output_dir="fits")
    classifier.fit(ROWS["text"], ROWS["label"])

    [ids] = tfbert.load_tokenizer(classifier.run_)(["coffee Coffee"])["input_ids"]
    assert [tokens[i] for i in ids] == ["[CLS]", "coffee", "[UNK]", "[SEP]", *["[PAD]"] * 4]
    assert not Path("records").exists()


def test_a_run_passes_on_its_head_its_flags_and_the_texts_that_it_trained_on(
    command, toy_model, toy_table, monkeypatch
):
    model = copy_with_pooling(toy_model, "mean_tokens")
    flags = "--model", model, "--data", toy_table, "--pooling=cls", "--max_seq_length=20"
    command("finetune", *flags, *ONLY_PROBE, "--output_dir=first")

    monkeypatch.setattr("tfbert.auto.lengths._estimate_workloads", pytest.fail)
    new_table = toys.write_table(Path("new.csv"), ["text", "label"], toys.reviews(99, seed=3))
    flags = "--model=first", "--data", new_table, "--test_data", toy_table, *ONLY_PROBE
    printed = command("finetune", *flags, "--minutes=5", "--output_dir=run")
    command("finetune", *flags, "--output_dir=plain")

    assert "an earlier model trained on" in printed
    assert "fit a linear probe" not in printed
    assert (read_settings()["pooling"], read_settings()["max_seq_length"]) == ("cls", 20)
    kernel = "heads/label/output/kernel"
    np.testing.assert_allclose(weights("run")[kernel], weights("plain")[kernel], rtol=1e-3)
    assert metrics("run")["test"]["overall"] == metrics("plain")["test"]["overall"]


def test_a_head_that_carries_over_takes_steps_where_a_new_one_would_be_self_trained(
    command, toy_run
):
    with_labels(30).to_csv("t.csv", index=False)
    command("finetune", "--model", toy_run, "--data=t.csv", "--minutes=0.01", "--output_dir=run")
    assert read_settings()["num_train_steps"] > 0


def test_a_zero_shot_task_is_self_trained_on_the_named_model(command):
    ROWS[["text"]].to_csv("texts.csv", index=False)
    flags = "--model", save_encoder(Path()), "--data=texts.csv", *CLASSES
    printed = command("finetune", *flags, "--minutes=5", "--output_dir=run")
    assert "The config of encoder asks for no pooling" in printed
    assert "encoder stays frozen" in printed
    predictions = tfbert.load_run("run").predict(ROWS)["prediction"]
    assert np.mean(predictions.to_numpy() == ROWS["label"]) > 0.9


def test_a_run_resumes_only_with_its_own_model_and_minutes(
    command, refused, toy_model, toy_records, monkeypatch
):
    flags = "finetune", "--model", toy_model, "--records", toy_records, "--output_dir=run"
    flags = *flags, "--num_train_steps=6", "--ngrams=false", "--baselines=false"
    process = processes.start(*flags, "--minutes=30", prelude="signal_at_step('SIGTERM', 3)")
    processes.finish(process, 128 + signal.SIGTERM)

    monkeypatch.setattr(sharing, "choose", pytest.fail)
    assert "only with --minutes 30" in refused(*flags)
    assert "only with --minutes 30" in refused(*flags, "--minutes=5")
    assert "unfinished run" in refused(*flags, "--minutes=30", "--model", save_encoder(Path()))
    assert "Resuming from step" in command(*flags, "--minutes=30")

    command(*flags, *ONLY_PROBE, "--overwrite")
    Path("run/checkpoint.safetensors").touch()  # as after a kill during the report
    assert "began without --minutes" in refused(*flags, *ONLY_PROBE, "--minutes=30")


@pytest.mark.parametrize("config", [toys.CONFIG, toys.PRUNED_CONFIG])
def test_a_candidate_s_size_is_that_of_its_layers_kernels(toy_model, config):
    model_config = ModelConfig(config, heads=())
    kernel_sizes = [
        np.prod(shape)
        for name, shape in list_model_shapes(model_config).items()
        if "/layer_" in name and name.endswith("/kernel")
    ]
    candidate = describe_as_candidate(replace(toys.loaded(toy_model), config=model_config))
    assert candidate.weights == pytest.approx(sum(kernel_sizes))
    assert candidate.max_length == config.max_position_embeddings
