import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests import toys
from tests.outputs import curves, metrics, weights
from tfbert.training.step import TrainStep


def test_it_learns_and_writes_its_scores(toy_run):
    scores = metrics(toy_run)
    assert list(scores) == ["dev", "test"]
    assert scores["test"]["overall"] == scores["test"]["label"]["accuracy"] > 0.9
    assert scores["test"]["label"]["macro_f1"] > 0.9


def test_tensorboard_has_train_and_dev_but_never_test(toy_run):
    scores = {"label/loss", "label/accuracy", "label/macro_f1", "overall"}
    others = {"learning_rate", "gradient_norm", "examples_per_second"}
    assert set(curves(toy_run, "train")) >= scores | others
    assert set(curves(toy_run, "dev")) >= scores
    assert list(curves(toy_run, "dev")["overall"]) == [0, 50, 100, 150, 200, 250, 300]
    assert not (toy_run / "tensorboard/test").exists()


def test_it_keeps_the_best_weights_and_not_the_last(command, toy_model, tmp_path):
    # Dev's labels are the opposite of train's, so learning can only do harm there.
    rows = toys.reviews(200)
    wrong = {"bad": "good", "good": "fair", "fair": "bad"}
    toys.write_table(tmp_path / "a.csv", ["text", "label"], rows)
    toys.write_table(tmp_path / "b.csv", ["text", "label"], [(f"{t}.", wrong[y]) for t, y in rows])
    Path("t.toml").write_text('[tasks.label]\ntrain = "a.csv"\ndev = "b.csv"')
    command("make_records", "--dataset=t.toml", "--model", toy_model, "--max_seq_length=16")
    printed = command(
        *("finetune", "--model", toy_model, "--learning_rate=3e-3", "--train_batch_size=8"),
        *("--num_train_steps=600", "--eval_steps=20", "--average_weights", "--ngrams=false"),
    )
    curve, averaged = (
        list(curves("runs/t-toy", split)["overall"].values()) for split in ("dev", "dev_averaged")
    )
    assert metrics("runs/t-toy")["dev"]["overall"] == pytest.approx(max(curve + averaged))
    assert max(curve) > curve[-1] + 0.1
    assert "Using records/t, the newest" in printed
    assert "on the CPU" in printed
    assert "There is no test split, and dev chose the weights" in " ".join(printed.split())


def test_the_mean_of_the_weights_is_kept_where_it_wins(
    command, toy_model, toy_records, monkeypatch
):
    along, real_step = [], TrainStep.__call__

    def step(trainer, *arguments):
        result = real_step(trainer, *arguments)
        along.append(trainer.read_weights())
        return result

    monkeypatch.setattr(TrainStep, "__call__", step)
    monkeypatch.setattr(
        "tfbert.training.task_evaluator.compute_overall_score", Mock(side_effect=[0.1, 0.9])
    )
    flags = ("--num_train_steps=5", "--train_batch_size=1", "--output_dir=run")
    flags += ("--recipe=google", "--average_weights")
    printed = command("finetune", "--model", toy_model, "--records", toy_records, *flags)
    assert "Kept the mean of the weights up to step 5" in printed
    for name, value in load_file("run/model.safetensors").items():
        np.testing.assert_allclose(value, np.mean([each[name] for each in along], 0), atol=1e-6)


def test_records_without_a_manifest_train_as_they_are(command, toy_model, toy_records):
    Path("google").mkdir()
    for ours, theirs in (("train", "train"), ("dev", "eval")):
        [shard] = toy_records.glob(f"label/{ours}-*")
        shutil.copy(shard, f"google/{theirs}.tf_record")
    flags = ("--num_train_steps=1", "--precision=bfloat16", "--output_dir=run")
    printed = command("finetune", "--model", toy_model, "--records=google", *flags)
    assert "mixed bfloat16" in printed
    assert "On 40 dev rows" in printed
    assert metrics("run")["test"] == {}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tokens": toys.TOKENS[::-1]}, "made with another vocabulary"),
        ({"config": toys.BertConfig(len(toys.TOKENS), 8, 1, 2, 8, 12)}, "only 12 positions"),
    ],
)
def test_records_that_do_not_fit_are_refused(refused, toy_records, tmp_path, change, message):
    model = toys.save_huggingface(tmp_path / "m", **change)
    assert message in refused("finetune", "--model", model, "--records", toy_records)
    assert not Path("runs").exists()


def test_missing_damaged_or_newer_records_are_refused(refused, toy_model, toy_records):
    flags = ("finetune", "--model", toy_model)
    assert "Run make_records first" in refused(*flags)
    copy = shutil.copytree(toy_records, Path("records/copy"))
    assert "has length 16" in refused(*flags, "--max_seq_length=64")
    for file in copy.glob("label/train*"):
        whole = file.read_bytes()
        for damaged in (whole[:-9], whole[:99] + bytes([whole[99] ^ 1]) + whole[100:]):
            file.write_bytes(damaged)
            assert f"{file} is cut short or altered" in refused(*flags)
        file.write_bytes(whole)
    manifest = json.loads((copy / "manifest.json").read_text()) | {"format_version": 99}
    (copy / "manifest.json").write_text(json.dumps(manifest))
    assert "Upgrade tfbert" in refused(*flags)
    assert not Path("runs").exists()


def test_the_heads_can_have_a_rate_of_their_own(command, toy_model, toy_records):
    flags = ("--num_train_steps=1", "--learning_rate=1e-4", "--head_learning_rate=1e-2")
    flags += ("--recipe=google",)
    command("finetune", "--model", toy_model, "--records", toy_records, *flags, "--output_dir=run")
    before, after = load_file(toy_model / "model.safetensors"), weights("run")
    step = 0.1 / 0.001**0.5  # Adam's first, without bias correction
    moved = after["bert/pooler/dense/bias"] - before["pooler.dense.bias"]
    assert abs(moved).max() == pytest.approx(1e-4 * step, rel=0.05)
    assert abs(after["heads/label/output/bias"]).max() == pytest.approx(1e-2 * step, rel=0.05)


def test_a_task_s_name_may_be_in_any_script(command, toy_model):
    table = toys.write_table(Path("t.csv"), ["text", "评分"], toys.reviews(40))
    command(
        "make_records", "--data", table, "--label=评分", "--model", toy_model, "--max_seq_length=16"
    )
    command("finetune", "--model", toy_model, "--num_train_steps=1", "--output_dir=run")
    assert list(metrics("run")["test"]) == ["评分", "overall"]
