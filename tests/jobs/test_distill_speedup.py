"""`distill --speedup`, from a teacher to a student that is an ordinary run."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import tfbert
from tests import plain_bert, processes, toys
from tests.outputs import metrics, weights
from tests.pretrained.families import models
from tests.toy_runs import SAME, make_run
from tfbert.distillation.pruning.cost_model import Timings
from tfbert.distillation.pruning.sample import choose_sample_tokens
from tfbert.models.run.description import read_run
from tfbert.runtime.layout import Features
from tfbert.runtime.model_config import BertConfig, LayerSize
from tfbert.training.step import TrainStep

SHORT = ("--teacher_texts=600", "--teacher_precision=float32", "--baselines=false")
EMBEDDINGS = "bert/embeddings/word_embeddings"


@pytest.fixture
def timed(monkeypatch):
    """A toy's own timings are all noise."""
    calls = []

    def time_models(teacher, layout, texts):
        calls.append(layout)
        return Timings(teacher=1.0, thin=1.0, thinnest=0.5, single=0.5)

    monkeypatch.setattr("tfbert.distillation.pruning.teacher_pruning.time_models", time_models)
    return calls


def test_the_student_is_smaller_as_good_and_exports(command, toy_run, timed):
    flags = "--speedup=4", "--num_train_steps=100", "--learning_rate=2e-3", "--output_dir=run"
    printed = " ".join(command("distill", "--teacher", toy_run, *SHORT, *flags).split())
    assert read_run(Path("run")).model.encoder.pruned_sizes == (LayerSize(heads=1, units=16),)
    assert "--speedup 4 is out of reach" in printed
    assert "In int8, the student has" in printed
    alone = json.loads(Path("run/run.json").read_text())["encoder_parts"]["label"]["scores"]
    assert alone["test"]["accuracy"] > 0.95
    np.testing.assert_array_equal(weights("run")[EMBEDDINGS], weights(toy_run)[EMBEDDINGS])

    command("export", "--run=run", "--format=onnx", "--quantize=int8", "--output_dir=served")
    texts, labels = zip(*toys.reviews(50, seed=9), strict=True)
    assert tfbert.load_run("served").predict(list(texts))["prediction"].tolist() == list(labels)


def test_the_loss_is_that_of_the_teacher_s_probabilities_and_vectors(
    command, toy_run, timed, monkeypatch
):
    seen = []
    real_call = TrainStep.__call__

    def step(trainer, steps, rates):
        first_weights = trainer.read_weights()
        seen.append((steps[0][0], first_weights, real_call(trainer, steps, rates)))
        return seen[-1][-1]

    monkeypatch.setattr(TrainStep, "__call__", step)
    # The teacher gets to only one shard, which is not all of the labelled rows.
    monkeypatch.setattr("tfbert.distillation.label_stream._SHARD_TEXTS", 200)
    flags = *SHORT, "--teacher_texts=1", "--num_train_steps=1", "--output_dir=run"
    command("distill", "--teacher", toy_run, "--speedup=2", *flags)
    [(batch, first_weights, results)] = seen

    rows = [
        batch.packed.input_ids[batch.packed.example_ids == n] for n in batch.targets["label"][0]
    ]
    ids = np.array([np.pad(row, (0, 16 - len(row))) for row in rows])
    features = Features(ids, np.int32(ids > 0), 0 * ids)
    mask = features.input_mask[..., None]

    def pool(run, run_weights):
        encoder = read_run(Path(run)).model.encoder
        hidden_states = plain_bert.sequence_output(run_weights, encoder, features).numpy()
        return (hidden_states * mask).sum(axis=1) / mask.sum(axis=1)

    targets = batch.teacher_vectors["label"].astype(np.float32)
    is_taught = targets.any(axis=1)
    assert 0.3 < is_taught.mean() < 0.9
    expected_targets = pool(toy_run, weights(toy_run))[is_taught]
    np.testing.assert_allclose(targets[is_taught], expected_targets, atol=5e-3)

    [shard] = Path("records/teacher-labels").glob("*/*.parquet")
    stored = np.frombuffer(b"".join(pd.read_parquet(shard)["vector"]), "<f2").reshape(-1, 16)
    pooled = pool("run", first_weights)
    errors = np.square(pooled - targets).sum(axis=1) * is_taught
    vector_loss = errors.mean() / stored.astype(np.float32).var(axis=0).sum()
    logits = plain_bert.dense(weights(toy_run), "heads/label/output", pooled) / 2
    soft_loss = -(batch.soft_labels["label"] * special.log_softmax(logits, axis=1)).sum(1).mean()
    assert float(results.loss[0]) == pytest.approx(soft_loss + 3 * vector_loss, rel=1e-2)


def test_two_workers_stop_and_one_process_ends_their_run_as_a_whole_one(
    command, refused, toy_run, timed
):
    flags = "distill", f"--teacher={toy_run}", *SHORT, "--num_train_steps=12", "--eval_steps=0"
    stopped = *flags, "--speedup=3", "--output_dir=stopped"
    Path("other").mkdir()
    chief, other = processes.tf_configs()
    workers = [
        processes.start(*stopped, prelude="signal_at_step('SIGINT', 1)", TF_CONFIG=chief),
        processes.start(*stopped, cwd="other", TF_CONFIG=other),
    ]
    assert "texts per second" in processes.finish(workers[0], 130).replace("\n", " ")
    assert "2 replicas over 2 workers" in processes.finish(workers[1], 2)

    assert "with another --speedup" in refused(*stopped, "--speedup=4")
    [stored] = Path("records/teacher-labels").glob("*/pruned-*")
    contents = stored.read_bytes()
    stored.write_bytes(contents[:-1])
    assert f"{stored} does not hold them" in refused(*stopped)
    stored.write_bytes(contents)
    assert "Resuming from step 1" in command(*stopped)
    command(*flags, "--speedup=3", "--output_dir=whole")
    assert timed == []
    for name, values in weights("whole").items():
        np.testing.assert_allclose(weights("stopped")[name], values, atol=1e-4, err_msg=name)


def test_a_hub_teacher_of_another_family_is_pruned(command, timed):
    folder = models.copied("roberta", "SequenceClassification")
    columns = tfbert.load_run(folder).predict(["a"]).columns
    classes = [name.removeprefix("probability_") for name in columns[1:]]
    rows = [(text, classes[n % len(classes)]) for n, (text, _) in enumerate(toys.reviews(300))]
    data = "--data", toys.write_table(Path("t.csv"), ["text", "label"], rows), "--max_seq_length=32"
    flags = *SHORT, "--speedup=8", "--num_train_steps=1", "--output_dir=run"
    assert "Carried over: the head" in command("distill", "--teacher", folder, *data, *flags)
    assert read_run(Path("run")).model.encoder.num_hidden_layers == 1
    assert "label" in metrics("run")["test"]


def test_a_pruned_teacher_s_head_carries_over_to_pairs_under_another_name(
    command, timed, monkeypatch
):
    """The student reads longer texts, and has no n-gram model, since the teacher has none."""
    teacher = make_run("teacher", tasks=(SAME,), config=toys.PRUNED_CONFIG)
    pairs = zip(toys.reviews(200), toys.reviews(200, seed=1), strict=True)
    rows = [(a, b, int(x == y)) for (a, x), (b, y) in pairs]
    table = toys.write_table(Path("t.csv"), ["a", "b", "twin"], rows)
    data = "--data", table, "--text", "a", "b", "--label=twin", "--symmetric", "--max_seq_length=24"
    # A swapped pair would be trained towards the vector of the other order.
    monkeypatch.delattr("tfbert.training.batches.finetuning.swap_pairs")
    flags = *SHORT, "--speedup=6", "--num_train_steps=1", "--head_learning_rate=1e-12"
    command("distill", "--teacher", teacher, *data, *flags, "--calibrate=false", "--output_dir=run")

    np.testing.assert_allclose(
        weights("run")["heads/twin/output/kernel"], weights(teacher)["heads/same/output/kernel"]
    )
    assert [layout.max_seq_length for layout in timed] == [24]
    assert not Path("run/ngrams.npz").exists()


def test_a_large_teacher_gets_a_smaller_sample_and_a_warning_if_the_time_is_short(capsys):
    base = BertConfig(30522, 768, 12, num_attention_heads=12, intermediate_size=3072)
    assert choose_sample_tokens(base, minutes=20) == 5 * 3072
    assert 3072 < choose_sample_tokens(base, minutes=5) < 2 * 3072
    assert capsys.readouterr().err == ""
    assert choose_sample_tokens(base, minutes=1) == 3072
    assert "Give it at least 3." in capsys.readouterr().err


def test_what_cannot_be_pruned_is_refused_before_any_work(command, refused, toy_run, toy_table):
    modern = models.copied("modernbert", "SequenceClassification")
    message = refused("distill", "--teacher", modern, "--data", toy_table, "--speedup=6")
    assert "is a ModernBERT, which --speedup cannot prune" in message
    command("export", "--run", toy_run, "--format=onnx", "--output_dir=served")
    assert "the run that was exported" in refused("distill", "--teacher=served", "--speedup=6")
    given = "distill", "--teacher", toy_run
    assert "both name the student" in refused(*given, "--speedup=6", "--model=tiny")
    assert "--speedup" in refused(*given, "--speedup=1")
    assert "keeps the teacher's --pooling mean" in refused(*given, "--speedup=6", "--pooling=cls")
    assert "--task_prefix none" in refused(*given, "--speedup=6", "--task_prefix=token")
    assert "drop --frozen_layers" in refused(*given, "--speedup=6", "--frozen_layers=1")
    assert not Path("records").exists()
