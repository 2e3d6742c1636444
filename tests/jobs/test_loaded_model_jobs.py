"""A loaded model's `metrics`, `evaluate` and `export`, with its run's folder and without."""

import json
import pickle
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest

import tfbert
from tests.toy_runs import SHORT, make_run

UNKNOWN_ROWS_WARNING = "cannot be told which texts"


@pytest.fixture(scope="module")
def trained_rows(toy_records, toy_table):
    texts = pd.read_parquet(toy_records / "label/train.parquet")["text"][:20]
    table = pd.read_csv(toy_table).drop_duplicates("text")
    return table[table["text"].isin(texts)]


@pytest.fixture
def run(toy_run):
    """A copy of the toy run, at a relative path."""
    return Path(shutil.copytree(toy_run, "run"))


@pytest.mark.parametrize("is_export", [False, True])
def test_a_trained_model_pickles_after_use_and_outlives_its_folder(is_export):
    folder = make_run()
    if is_export:
        folder = tfbert.export(tfbert.ExportSettings(run=folder, format="onnx"))
    model = tfbert.load_run(folder)
    expected = model.predict(SHORT)
    folder.rename("moved")
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(model)).predict(SHORT), expected)


def test_metrics_are_read_at_loading_and_an_export_has_none(run):
    expected = json.loads((run / "metrics.json").read_text())
    model = tfbert.load_run(run)
    assert tfbert.load_run(model.export("served")).metrics == {}
    shutil.rmtree(run)
    assert pickle.loads(pickle.dumps(model)).metrics == expected


def test_damaged_metrics_do_not_keep_a_model_from_loading(run, capsys):
    (run / "metrics.json").write_text("{")
    assert tfbert.load_run(run).metrics == {}
    assert "metrics.json is not valid JSON" in capsys.readouterr().err


def test_evaluate_is_the_job_also_after_a_change_of_directory(run, trained_rows, monkeypatch):
    expected = tfbert.evaluate(run=run, data=trained_rows)
    assert expected["trained rows"] == len(trained_rows)
    model = tfbert.load_run(run)
    with pytest.raises(tfbert.TfbertError, match="never replaces an input"):
        model.evaluate(trained_rows, output_file=run / "metrics.json", overwrite=True)

    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert model.evaluate(trained_rows, output_file="scores.json") == expected
    assert json.loads(Path("scores.json").read_text()) == expected


def test_a_run_at_a_url_knows_its_rows_and_is_exported_to_one(run, trained_rows):
    storage = fsspec.filesystem("memory")
    storage.put(str(run), "loaded/run", recursive=True)
    model = tfbert.load_run("memory://loaded/run")
    assert model.evaluate(trained_rows)["trained rows"] == len(trained_rows)
    assert model.export("memory://loaded/served") == "memory://loaded/served"
    assert storage.exists("loaded/served/model.onnx")


@pytest.mark.parametrize("is_replaced", [False, True], ids=["removed", "replaced"])
def test_without_its_folder_a_model_is_scored_and_exported(run, trained_rows, capsys, is_replaced):
    # Otherwise the records would still tell what the run has trained on.
    description = json.loads((run / "run.json").read_text())
    description["settings"]["records"] = "removed"
    (run / "run.json").write_text(json.dumps(description))
    model = tfbert.load_run(run)
    if is_replaced:  # by a run with other weights, whose other files must not be believed
        description["checksums"]["model.safetensors"] = "0" * 64
        (run / "run.json").write_text(json.dumps(description))
    else:
        shutil.rmtree(run)

    scores = model.evaluate(trained_rows)
    assert "trained rows" not in scores
    assert UNKNOWN_ROWS_WARNING in capsys.readouterr().err

    expected = model.predict(trained_rows)
    assert scores["overall"] == np.mean(expected["prediction"] == trained_rows["label"])
    exported = tfbert.load_run(model.export("served", format="onnx"))
    pd.testing.assert_frame_equal(exported.predict(trained_rows), expected, atol=1e-5)


def test_an_export_has_the_length_that_the_model_was_loaded_with():
    model = tfbert.load_run(make_run(), max_seq_length=5)
    exported = tfbert.load_run(model.export())
    pd.testing.assert_frame_equal(exported.predict(SHORT), model.predict(SHORT), atol=1e-5)
