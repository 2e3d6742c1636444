import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

import tfbert
from tests import toys
from tests.outputs import metrics, weights
from tfbert.kinds import classification
from tfbert.tasks import Task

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

    strength, shift = classification.prior_shift(TASK, np.repeat([0, 1], [9, 1]), labels, logits)
    assert 0 < strength < 1
    assert merit(strength) == max(map(merit, np.linspace(0, 1, 11)))
    assert shift == pytest.approx([0, strength * np.log(9), 0])


def test_the_correction_is_stored_in_the_run(command, toy_model, tmp_path, monkeypatch):
    rows = [
        (text, "rare" if n % 5 == 0 else "usual") for n, (text, _) in enumerate(toys.reviews(50))
    ]
    table = toys.write_table(tmp_path / "t.csv", ["text", "label"], rows)
    command("make_records", "--data", table, "--model", toy_model, "--max_seq_length=16")
    monkeypatch.setattr(classification, "_STRENGTHS", [2])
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
    _, undoing = classification.prior_shift(TASK, train, labels, logits)
    _, correcting = classification.prior_shift(TASK, train, labels, true_posterior)
    assert undoing[1] == pytest.approx(correcting[1] - np.log(9))
