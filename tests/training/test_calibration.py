from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import stats
from sklearn.metrics import f1_score

import tfbert
from tests import toys
from tests.outputs import metrics, weights
from tfbert.heads.calibration.priors import fit_prior_shift
from tfbert.runtime.task import Task

TASK = Task("t", classes=("common", "rare", "absent"))


def test_the_shift_trades_accuracy_for_macro_f1_as_far_as_their_sum_rises():
    rng = np.random.default_rng(0)
    labels = (rng.random(20_000) < 0.1).astype(int)
    x = rng.normal(labels, 1)
    # The true log posterior of two normal classes.
    logits = np.c_[np.log([0.9, 0.1]) + stats.norm.logpdf(x[:, None], [0, 1]), np.full(len(x), -99)]

    def merit(strength):
        answers = logits[:, 1] + strength * np.log(9) > logits[:, 0]
        return np.mean(answers == labels) + f1_score(labels, answers, average="macro")

    shift = fit_prior_shift(TASK, np.repeat([0, 1], [9, 1]), labels, logits)
    strength = round(shift[1] / np.log(9), 6)
    assert 0 < strength < 1
    assert merit(strength) == max(map(merit, np.linspace(0, 1, 11)))
    assert shift == pytest.approx([0, strength * np.log(9), 0])


def test_the_correction_is_stored_in_the_run(command, toy_model, tmp_path, monkeypatch):
    rows = [
        (text, "rare" if n % 5 == 0 else "usual") for n, (text, _) in enumerate(toys.reviews(50))
    ]
    table = toys.write_table(tmp_path / "t.csv", ["text", "label"], rows)
    command("make_records", "--data", table, "--model", toy_model, "--max_seq_length=16")
    monkeypatch.setattr("tfbert.heads.calibration.priors._STRENGTHS", [2])
    flags = (
        "--num_train_steps=1",
        "--learning_rate=1e-9",
        "--train_batch_size=1",
        "--recipe=google",
    )
    command("finetune", "--model", toy_model, *flags, "--correct_priors", "--output_dir=run")
    assert weights("run")["heads/label/output/bias"] == pytest.approx([2 * np.log(4), 0], abs=1e-5)
    assert metrics("run")["test"]["label"]["accuracy"] == 0.2
    [dev] = tmp_path.glob("records/*/label/dev.parquet")
    scores = tfbert.evaluate(tfbert.EvaluateSettings(run="run", data=dev))
    assert scores["label"] == pytest.approx(metrics("run")["dev"]["label"], abs=1e-5)


def test_the_shift_can_undo_training_on_balanced_classes():
    rng = np.random.default_rng(0)
    labels = (rng.random(20_000) < 0.1).astype(int)
    x = rng.normal(labels, 1)
    logits = np.c_[stats.norm.logpdf(x[:, None], [0, 1]), np.full(len(x), -99)]
    train = np.repeat([0, 1], [9, 1])
    true_posterior = logits + np.log([0.9, 0.1, 1])
    undoing = fit_prior_shift(TASK, train, labels, logits)
    correcting = fit_prior_shift(TASK, train, labels, true_posterior)
    assert undoing[1] == pytest.approx(correcting[1] - np.log(9))


def test_by_default_only_macro_f1_moves_the_answers_and_nothing_the_probabilities(
    command, toy_run, tmp_path
):
    rng = np.random.default_rng(0)
    chances = {"bad": 0.35, "fair": 0.02, "good": 0.02}  # so the rare class is never the likeliest
    rows = [(t, "rare" if rng.random() < chances[c] else "usual") for t, c in toys.reviews(2500, 1)]
    table = toys.write_table(tmp_path / "t.csv", ["text", "mood"], rows)
    flags = "--model", toy_run, "--data", table, "--label=mood", "--num_train_steps=0"
    flags = "finetune", *flags, "--baselines=false"
    command(*flags, "--output_dir=accuracy")
    command(*flags, "--metric=macro_f1", "--output_dir=f1")
    texts, labels = map(list, zip(*rows, strict=True))
    plain, tuned = (tfbert.load_run(run).predict(texts) for run in ("accuracy", "f1"))
    np.testing.assert_array_equal(plain.iloc[:, 1:], tuned.iloc[:, 1:])
    assert plain["probability_rare"].mean() == pytest.approx(labels.count("rare") / 2500, abs=0.02)
    assert list(plain["prediction"] == "rare") == list(plain["probability_rare"] > 0.5)
    low, high = (f1_score(labels, each["prediction"], average="macro") for each in (plain, tuned))
    assert high > low + 0.1

    sure = tfbert.load_run("f1").predict(texts, min_confidence=0)
    rare = sure[sure["prediction"] == "rare"]
    assert list(rare["confidence"]) == list(rare["probability_rare"])
    for format in ("onnx", "savedmodel"):
        command("export", "--run=f1", "--format", format, "--output_dir", format)
    served = tf.saved_model.load("savedmodel")
    found = served.signatures["serving_default"](text=tf.constant(texts[:200]))["prediction"]
    assert list(found.numpy().astype(str)) == list(tuned["prediction"][:200])
    assert tfbert.load_run("onnx").predict(texts)["prediction"].equals(tuned["prediction"])


@pytest.mark.parametrize("head", ["linear", "mlp"])
def test_a_lucky_little_dev_split_gives_no_confidence_in_coin_flips(command, toy_model, head):
    """Dev has the labels that the model will give, as if it had been right ten times by chance."""
    rng = np.random.default_rng(1)  # not that of the reviews, whose cues would give the coins away
    rows = pd.DataFrame({"text": [text for text, _ in toys.reviews(400)]}).drop_duplicates()
    rows["label"] = rng.choice(["heads", "tails"], len(rows))
    rows[:80].to_csv("train.csv"), rows[80:90].to_csv("dev.csv")
    Path("t.toml").write_text('[tasks.coin]\ntrain = "train.csv"\ndev = "dev.csv"\n')
    flags = "finetune", "--model", toy_model, "--dataset=t.toml", "--baselines=false"
    flags = *flags, "--num_train_steps=0", "--pooling=mean", "--head", head, "--max_seq_length=16"
    command(*flags, "--output_dir=first")
    answers = tfbert.load_run("first").predict(rows[80:90])
    rows[80:90].assign(label=answers["prediction"]).to_csv("dev.csv")

    def confidence(*more):
        command(*flags, *more, "--output_dir=run", "--overwrite")
        return tfbert.load_run("run").predict(rows[90:]).iloc[:, 1:].max(axis=1).mean()

    assert confidence() < 0.65
    assert head == "mlp" or confidence("--calibrate") > 0.75


def test_every_task_s_disputed_train_rows_have_calibrated_outputs(command, toy_model):
    toys.write_table(Path("t.csv"), ["text", "label"], toys.reviews(120))
    Path("two.toml").write_text('[tasks.a]\ntrain = "t.csv"\n[tasks.b]\ntrain = "t.csv"\n')
    flags = "--data=two.toml", "--max_seq_length=16", "--num_train_steps=2", "--ngrams=false"
    command("finetune", "--model", toy_model, *flags, "--calibrate", "--output_dir=run")
    for task in "ab":
        rows = pd.read_parquet(f"run/outputs/{task}/suspects.parquet")
        chances = tfbert.load_run("run").predict(rows["text"], task=task).iloc[:, 1:]
        stored = tf.nn.softmax(np.stack(rows["output"])).numpy()
        assert stored == pytest.approx(chances.to_numpy(), abs=1e-4)
