"""From a table to a good model in one command, and what follows from its report."""

import json
import os
import re
import shlex
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import tfbert
from tests import processes, toys
from tests.outputs import curves, metrics, weights
from tfbert.auto import choice as auto
from tfbert.models.load import ModelHandle

KERNEL = "heads/label/output/kernel"


def table(rows, name="t.csv"):
    return toys.write_table(Path(name), ["text", "label"], rows)


def test_a_head_starts_as_the_fit_to_the_frozen_vectors(command, toy_model, toy_table):
    flags = ["--data", toy_table, "--model", toy_model, "--max_seq_length=16", "--pooling=mean"]
    flags.append("--ngrams=false")
    command("finetune", *flags, "--num_train_steps=0", "--calibrate=false", "--output_dir=run")
    train = pd.read_parquet("records/reviews/label/train.parquet").drop_duplicates("text")
    model = tfbert.load_run("run")
    x = model.embed(train["text"])
    x = (x - x.mean(axis=0)) / np.linalg.norm(x - x.mean(axis=0), axis=1).mean()
    expected = LogisticRegression(C=10, tol=1e-8).fit(x, train["label"]).predict_proba(x)
    np.testing.assert_allclose(model.predict(train).iloc[:, 1:], expected, atol=0.01)

    # The temperature is in the head, and the same records serve again.
    command("finetune", *flags, "--num_train_steps=0", "--output_dir=calibrated")
    ratios = weights("calibrated")[KERNEL] / weights("run")[KERNEL]
    np.testing.assert_allclose(ratios, ratios[0, 0], rtol=1e-5)
    assert metrics("calibrated")["dev"]["label"]["loss"] < metrics("run")["dev"]["label"]["loss"]
    assert os.listdir("records") == ["reviews"]


def test_a_few_rows_are_all_trained_on_and_cross_validated(command, toy_model):
    flags = ["--data", table(toys.reviews(45)), "--model", toy_model, "--max_seq_length=16"]
    assert "--dev_share 0 --test_share 0" in command("make_records", *flags, "--output_dir=r")
    printed = command("finetune", *flags, "--num_train_steps=2", "--output_dir=run")
    assert "45 train, 0 dev, 0 test" in printed
    assert "On 45 cross-validation rows" in printed
    assert "N-grams alone" in printed
    rows = pd.read_parquet("run/outputs/label/cross-validation.parquet")
    assert set(rows["fold"].value_counts()) == {9}
    accuracy = (np.stack(rows["output"]).argmax(axis=1) == rows["label"]).mean()
    assert metrics("run")["cross-validation"]["overall"] == pytest.approx(accuracy)
    # A random head has no fit to judge, so it keeps its dev and test rows.
    assert "4 dev, 4 test" in command("finetune", *flags, "--num_train_steps=0", "--recipe=google")


def test_a_new_class_leaves_the_others_as_they_were(command, toy_run, toy_model):
    rows = toys.reviews(200, seed=3) + [
        (f"x y {c} {d}", "cryptic") for c in "abcdef" for d in "ghijklm"
    ]
    flags = [
        "--data",
        table(rows),
        "--max_seq_length=16",
        "--num_train_steps=0",
        "--calibrate=false",
    ]
    printed = command("finetune", "--model", toy_run, *flags, "--output_dir=run")
    assert "the head of the task (3 of its 4 outputs)" in printed
    np.testing.assert_equal(weights("run")[KERNEL][:, [0, 2, 3]], weights(toy_run)[KERNEL])
    assert metrics("run")["test"]["overall"] > 0.9


def test_a_stalled_run_stops_and_frozen_layers_stay(command, toy_run, toy_records):
    flags = ["--model", toy_run, "--records", toy_records, "--head_fit_rows=0", "--frozen_layers=1"]
    flags += ["--learning_rate=1e-20", "--head_learning_rate=1e-20", "--weight_decay=0"]
    printed = command(
        "finetune",
        *flags,
        "--num_train_steps=40",
        "--eval_steps=5",
        "--patience=4",
        "--average_weights=false",
        "--output_dir=run",
    )
    assert "Stopped at step 25 of 40, because dev has not improved since step 5" in printed
    assert list(curves("run", "dev")["overall"]) == [5, 10, 15, 20, 25]
    assert printed.count("\nStep ") == 5

    command("finetune", *flags[:6], "--num_train_steps=3", "--eval_steps=0", "--output_dir=b")
    before, after = weights(toy_run), weights("b")
    assert {name for name in before if (before[name] != after[name]).any()} == {
        KERNEL,
        "heads/label/output/bias",
    }


def test_the_report_s_command_runs_and_its_suspects_are_the_wrong_labels(command, toy_run):
    rows = toys.reviews(300, seed=5)
    wrong = {n: "bad" if rows[n][1] == "good" else "good" for n in (7, 70, 170)}
    rows = [(text, wrong.get(n, label)) for n, (text, label) in enumerate(rows)]
    flags = ["--data", table(rows), "--max_seq_length=16", "--num_train_steps=0"]
    command("finetune", "--model", toy_run, *flags, "--output_dir=run")
    section = (
        Path("run/report.html").read_text().split("most likely to be wrong")[1].split("<h3>")[0]
    )
    assert {n + 2 for n in wrong} == set(map(int, re.findall(r"<tr>\s*<td>(\d+)</td>", section)))

    history = json.loads((path := Path("run/history.json")).read_text())
    point = history["history"][0]
    for scores, losses, words in (
        ((0.5, 0.9), (1, 0.5), ["still improving"]),
        ((0.5, 0.9), (0.5, 1), []),  # the loss disagrees
        ((0.5, 0.5 + 1 / 30), (1, 0.5), []),  # one dev row
        ((0.9, 0.5), (0.5, 1), ["overfitted"]),
    ):
        points = [
            point | {"step": step, "values": {"overall": score, "label/loss": loss}}
            for step, score, loss in zip((2, 4), scores, losses, strict=True)
        ]
        path.write_text(
            json.dumps(history | {"history": points, "kept": history["kept"] | {"step": 2}})
        )
        printed = command("report", "--run=run")
        assert re.findall("still improving|overfitted", printed) == words
    verb, *suggested = shlex.split(re.findall(r"    (finetune .*)", printed)[-1])
    assert "3 steps of" in command(verb, *suggested)


def test_top_k_and_min_confidence_add_columns(command, refused, toy_run, toy_table):
    texts, model = ["great tea", "the jam", "stale okay"], tfbert.load_run(toy_run)
    plain = model.predict(texts)
    chances = plain.iloc[:, 1:].to_numpy()
    threshold = float(np.median(chances.max(axis=1)))
    found = model.predict(texts, top_k=2, min_confidence=threshold)
    added = ["top_1", "top_1_probability", "top_2", "top_2_probability", "confidence", "abstained"]
    assert list(found) == [*plain, *added]
    assert found["top_2"].tolist() == [
        ["bad", "fair", "good"][n] for n in np.argsort(chances)[:, 1]
    ]
    np.testing.assert_allclose(found["top_2_probability"], np.median(chances, axis=1))
    assert found["prediction"].isna().tolist() == (chances.max(axis=1) < threshold).tolist()
    assert found["abstained"].sum() == 1

    flags = ["--run", toy_run, "--data", toy_table, "--output_file=o.csv"]
    assert "Abstained on 400" in command("predict", *flags, "--top_k=9", "--min_confidence=1")
    assert "top_3" in (out := pd.read_csv("o.csv"))
    assert out["prediction"].isna().all()
    with pytest.raises(tfbert.TfbertError, match="top_k is 0"):
        model.predict(texts, top_k=0)


def use_toy_options(good, patch=setattr):
    """Stands toy models in for those that --model auto chooses among."""
    options = [auto.Option(name, 1, 16) for name in ("./absent", "blind", good)]
    patch(auto, "OPTIONS", (*options, auto.Option("huge", 10**6, 10**4)))
    patch(ModelHandle, "vocabulary", toys.VOCABULARY)


def test_auto_chooses_by_trial_and_resumes_with_its_plan(
    command, refused, toy_run, toy_records, monkeypatch
):
    tensors = toys.huggingface_tensors(toys.CONFIG)
    words = next(name for name in tensors if "word_embeddings" in name)
    toys.save_huggingface(Path("blind"), tensors | {words: 0 * tensors[words]}, toys.CONFIG)
    flags = [
        "finetune",
        "--model=auto",
        "--minutes=30",
        "--records",
        toy_records,
        "--output_dir=run",
    ]
    prelude = (
        f"import {__name__} as t; t.use_toy_options({str(toy_run)!r}); signal_at_step('SIGTERM', 3)"
    )
    printed = processes.finish(processes.start(*flags, prelude=prelude), 128 + signal.SIGTERM)
    assert "Passed over ./absent, which could not be had" in printed
    assert "Passed over huge, which is too slow" in printed
    assert f"Chose {toy_run}" in printed

    use_toy_options("x", monkeypatch.setattr)
    monkeypatch.setattr(auto, "choose", pytest.fail)
    assert "other --minutes" in refused(*flags, "--minutes=5")
    saved = re.search(r"Saved step (\d+)\.", printed)[1]
    assert f"Resuming from step {saved}." in command(*flags)
    said = re.findall("<li>(.*?)</li>", Path("run/report.html").read_text())
    assert "Passed over ./absent, which could not be had." in said
    assert any(each.startswith(f"Chose {toy_run}") for each in said)
    assert metrics("run")["test"]["overall"] > 0.9


def test_an_auto_run_without_steps_resumes_after_a_kill_in_its_report(
    command, refused, toy_run, toy_records, monkeypatch
):
    flags = "finetune", "--model=auto", "--minutes=0.01", "--records", toy_records
    flags = *flags, "--output_dir=run"
    prelude = f"import {__name__} as t; t.use_toy_options('x')\n"
    prelude += f"t.auto.FALLBACK = t.auto.Option({str(toy_run)!r}, 1, 16)\n"
    prelude += "kill_before_naming('report.html')"
    printed = processes.finish(processes.start(*flags, prelude=prelude), -signal.SIGKILL)
    assert "leave the encoder frozen" in printed
    saved = weights("run")
    use_toy_options("x", monkeypatch.setattr)
    assert "Report: run/report.html" in command(*flags)
    np.testing.assert_equal(weights("run"), saved)
    assert "holds an earlier result" in refused(*flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model=tiny", "--minutes=5"], "--minutes needs --model auto"),
        (["--model=tiny", "--text=body"], "--text needs --data"),
        (["--model=tiny", "--data=t.csv", "--records=r"], "Give one"),
        (["--model=tiny", "--head=mlp", "--head_fit_rows=9"], "needs --head linear"),
    ],
)
def test_flags_that_cannot_work_together(refused, flags, message):
    assert message in refused("finetune", *flags)


def test_a_head_that_is_fitted_to_unreadable_texts_answers_with_the_priors(command, toy_model):
    rows = [(chr(0x4E00 + n), "common" if n % 4 else "rare") for n in range(200)]
    flags = ["--data", table(rows), "--max_seq_length=16", "--calibrate=false", "--output_dir=run"]
    command("finetune", "--model", toy_model, *flags, "--num_train_steps=0")
    answer = tfbert.load_run("run").predict(["茶"])
    assert answer["probability_rare"][0] == pytest.approx(0.25, abs=0.01)
