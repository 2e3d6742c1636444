"""One model for three label columns, of which one follows from another, on every route."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfbert
from tests import toys
from tfbert.runtime.onnx_engine import OnnxEngine
from tfbert.runtime.serving import ServedModel

TASTE_OF = {cue: taste for taste, cues in toys.CUES.items() for cue in cues}
# Without a cue, the heads can only guess, and by themselves they would often disagree.
TEXTS = [" ".join(text.split()[:2]) for text, _ in toys.reviews(150, seed=1)]


def make_table(count, seed=0):
    table = pd.DataFrame(toys.reviews(count, seed), columns=["text", "taste"])
    table["cue"] = [toys.cue_of(text)[0] for text in table["text"]]
    table["drink"] = np.where(table["text"].str.contains("tea"), "tea", "none")
    return table


def train(table, model, folder):
    return tfbert.finetune(
        data=table,
        label=["taste", "cue", "drink"],
        model=model,
        max_seq_length=16,
        num_train_steps=10,
        output_dir=folder,
    )


def list_parents(run):
    tasks = json.loads((run / "run.json").read_text())["tasks"]
    return [(task["name"], parent["task"]) for task in tasks for parent in task.get("parents", [])]


@pytest.fixture(scope="module")
def run(tmp_path_factory, toy_model):
    table = make_table(400)
    table.loc[::3, "cue"] = None
    return train(table, toy_model, tmp_path_factory.mktemp("runs") / "columns")


@pytest.fixture(scope="module")
def predicted(run):
    return tfbert.load_run(run).predict(TEXTS)


def test_the_hierarchy_is_found_and_never_contradicted(run, predicted):
    assert list_parents(run) == [("cue", "taste")]
    assert "follow" in (run / "report.html").read_text()
    assert predicted["cue_prediction"].nunique() > 3
    assert (predicted["cue_prediction"].map(TASTE_OF) == predicted["taste_prediction"]).all()


def test_a_column_with_many_exceptions_follows_from_none(toy_model):
    table = make_table(400)
    table.loc[::10, "taste"] = "bad"
    assert list_parents(train(table, toy_model, "run")) == []


def test_one_task_by_itself_is_decided_as_among_the_others(run, predicted):
    alone = tfbert.load_run(run).predict(TEXTS, task="taste")
    pd.testing.assert_frame_equal(alone.add_prefix("taste_"), predicted.filter(regex="^taste_"))


def test_an_onnx_export_gives_all_tasks_from_one_call(run, predicted, monkeypatch):
    model = ServedModel(tfbert.export(run=run, format="onnx", output_dir="out"))
    calls = []
    run_graph = OnnxEngine._run

    def note_tasks(engine, *arguments, **keywords):
        calls.append(set(keywords["tasks"]))
        return run_graph(engine, *arguments, **keywords)

    monkeypatch.setattr(OnnxEngine, "_run", note_tasks)
    served = pd.DataFrame(model(TEXTS))
    assert calls == [{"taste", "cue", "drink"}]
    for task in ("taste", "cue", "drink"):
        assert served[f"{task}_prediction"].tolist() == predicted[f"{task}_prediction"].tolist()
        probabilities = pd.DataFrame(served[f"{task}_probabilities"].tolist())
        expected = predicted.filter(like=f"{task}_probability_")
        np.testing.assert_allclose(probabilities, expected, atol=1e-4)


def test_a_savedmodel_gives_all_tasks(run, predicted):
    saved = tf.saved_model.load(tfbert.export(run=run, format="savedmodel", output_dir="out"))
    outputs = saved.signatures["serving_default"](text=tf.constant(TEXTS))
    for task in ("taste", "cue", "drink"):
        names = outputs[f"{task}_prediction"].numpy().astype(str)
        assert names.tolist() == predicted[f"{task}_prediction"].tolist()


def test_predict_writes_the_chosen_columns(run, predicted, command, refused):
    pd.DataFrame({"id": range(len(TEXTS)), "text": TEXTS}).to_csv("new.csv", index=False)
    predict = ("predict", "--run", run, "--data=new.csv", "--output_columns")
    command(*predict, "id", "cue_prediction", "taste_confidence", "--output_file=out.csv")

    written = pd.read_csv("out.csv")
    assert list(written) == ["id", "cue_prediction", "taste_confidence"]
    assert written["cue_prediction"].tolist() == predicted["cue_prediction"].tolist()
    best = predicted.filter(like="taste_probability_").max(axis=1)
    np.testing.assert_allclose(written["taste_confidence"], best, atol=1e-4)
    assert "'prediction'" in refused(*predict, "prediction", "--output_file=other.csv")
