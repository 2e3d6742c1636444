"""A run whose n-gram model is in an ensemble with its encoder, from its report to its exports."""

import html
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import special
from sklearn.metrics import f1_score

import tfbert
from tests import processes, toys
from tests.heads.ngram_model.hidden_cues import rows
from tests.outputs import metrics

TASKS = """
[tasks.tea]
train = "t.jsonl"
[tasks.pair]
train = "t.jsonl"
text = ["other", "text"]
[tasks.price]
train = "t.jsonl"
label = "price"
kind = "regression"
[tasks.topics]
train = "t.jsonl"
label = "topics"
kind = "multilabel"
"""
NAMES = "tea", "pair", "price", "topics"


@pytest.fixture(scope="module")
def run(tmp_path_factory, toy_model):
    folder = tmp_path_factory.mktemp("joined")
    toys.write_lines(folder / "t.jsonl", rows(1100))
    (folder / "t.toml").write_text(TASKS)
    given = {"dataset": folder / "t.toml", "model": toy_model, "max_seq_length": 16}
    records = tfbert.make_records(
        tfbert.MakeRecordsSettings(**given, output_dir=folder / "records")
    )
    flags = {"model": toy_model, "records": records, "num_train_steps": 2}
    return tfbert.finetune(tfbert.FinetuneSettings(**flags, output_dir=folder / "run"))


def stored(run, task, split="dev"):
    return pd.read_parquet(Path(run, "outputs", task, f"{split}.parquet"))


def description(run):
    return json.loads(Path(run, "run.json").read_text())


def test_every_task_reads_the_whole_text_and_the_report_says_what_bert_adds(run):
    parts = description(run)["encoder_parts"]
    for task in description(run)["tasks"]:
        name, metric = task["name"], task["metric"]
        assert metrics(run)["test"][name][metric] > 0.95
        assert parts[name]["scores"]["test"][metric] < 0.7
    page = html.unescape((run / "report.html").read_text())
    for words in ("<td>BERT with n-grams", "<td>BERT alone", "<td>N-grams alone", "adds nothing"):
        assert page.count(words) == len(NAMES), words
    assert "beats" not in page


def test_every_way_to_an_answer_gives_the_stored_outputs(command, run):
    for name in ("onnx", "savedmodel"):
        command("export", "--run", run, "--format", name, "--output_dir", name)
    program = (
        "import json, sys; sys.path.insert(0, 'onnx'); import predict; model = predict.load();"
        "print(json.dumps({k: model(v, k) for k, v in json.load(open('in.json')).items()}))"
    )
    # The SavedModel takes its rows in batches, and these are more than one.
    extra = pd.DataFrame({"text": ["", "茶", "great"] * 400, "text_b": ["okay", "", ""] * 400})
    given = {n: pd.concat([stored(run, n), extra]).filter(like="text") for n in NAMES}
    given = {n: each if n == "pair" else each[["text"]] for n, each in given.items()}
    Path("in.json").write_text(json.dumps({n: v.to_numpy().tolist() for n, v in given.items()}))
    printed = processes.python(program, without=["tensorflow", "scipy", "sklearn"])
    served, signatures = (
        json.loads(printed.splitlines()[-1]),
        tf.saved_model.load("savedmodel").signatures,
    )
    own, export = pickle.loads(pickle.dumps(tfbert.load_run(run))), tfbert.load_run("onnx")
    links = {"price": lambda each: each.clip(1050, 1180), "topics": special.expit}
    for name, texts in given.items():
        ours, theirs = (
            each.predict(texts, task=name, text=list(texts)).select_dtypes("float").to_numpy()
            for each in (own, export)
        )
        outputs = np.stack(stored(run, name)["output"])
        expected = links.get(name, lambda each: special.softmax(each, axis=1))(outputs)
        graph = signatures[name](**{key: tf.constant(column) for key, column in texts.items()})
        graph = graph.get("probabilities", graph["prediction"]).numpy().reshape(len(texts), -1)
        script = [
            list(e.get("probabilities", {"": e["prediction"]}).values()) for e in served[name]
        ]
        np.testing.assert_allclose(ours[: len(expected)], expected, rtol=1e-5, atol=1e-5)
        for found in (theirs, graph, script):
            np.testing.assert_allclose(found, ours, rtol=1e-5, atol=1e-5)


def test_other_exports_hold_the_encoder_with_its_own_thresholds_and_score(command, run):
    dev = stored(run, "topics")
    features = tfbert.load_tokenizer(run)(dev["text"])
    chances = special.expit(tfbert.load_run(run).keras_model(features)["topics"].numpy())
    for name in ("huggingface", "kerashub"):
        printed = command(
            "export", "--run", run, "--task=topics", "--format", name, "--output_dir", name
        )
        [task] = json.loads(Path(name, "export.json").read_text())["tasks"]
        score = f1_score(np.stack(dev["label"]), chances >= task["thresholds"], average="macro")
        assert f"Its dev macro-F1 is {score:.3f}, and the whole" in " ".join(printed.split())
        assert not Path(name, "ngrams.npz").exists()
    assert f"| dev | {score:.3f} |" in Path("huggingface/README.md").read_text()
    # Calibrated by itself, an encoder that knows nothing gives each label about its share.
    np.testing.assert_allclose(chances.mean(axis=0), np.stack(dev["label"]).mean(axis=0), atol=0.1)


def test_a_lost_or_changed_table_is_refused(refused, run, toy_table):
    shutil.copytree(run, "run")
    flags = "--run=run", "--data", toy_table, "--task=tea", "--output_file=o.csv"
    path = Path("run/ngrams.npz")
    path.write_bytes(path.read_bytes()[:-1])
    assert "ngrams.npz is cut short, damaged or from" in refused("predict", *flags)
    path.unlink()
    assert "ngrams.npz is missing" in refused("predict", *flags)


def test_a_teacher_labels_with_its_ngrams_and_a_student_has_its_own(command, run, toy_model):
    flags = "--teacher_texts=1", "--num_train_steps=1", "--teacher_precision=float32"
    command("distill", "--teacher", run, "--model", toy_model, *flags, "--output_dir=student")
    [shard] = Path("records/teacher-labels").glob("tea-*/00000.parquet")
    taught = pd.read_parquet(shard)
    expected = tfbert.load_run(run).predict(taught["text"], task="tea").iloc[:, 1:]
    np.testing.assert_allclose(np.stack(taught["label"]), expected, atol=1e-4)
    found = json.loads(Path("student/comparison.json").read_text())
    assert min(each["scores"]["accuracy"]["value"] for each in found["systems"]["tea"]) > 0.95
    assert 0 < found["baseline_costs"]["tea"]["size"] < Path("student/ngrams.npz").stat().st_size
