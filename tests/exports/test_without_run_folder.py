"""Exporting a model in memory, whose run's folder and records may be gone."""

import json
import pickle
import shutil
from pathlib import Path

import pandas as pd
import pytest

import tfbert
from tests import toys
from tests.toy_runs import PRICE, SHORT, make_run
from tfbert.exports.contents import select_contents
from tfbert.jobs.export import export_model
from tfbert.models.engines import with_onnx_graph
from tfbert.models.load import open_model


@pytest.fixture(scope="module")
def ngram_run(toy_model, tmp_path_factory):
    """Returns the model of a run with an n-gram model, and an export from before the run went."""
    folder = tmp_path_factory.mktemp("gone")
    table = pd.DataFrame(toys.reviews(400), columns=["text", "label"])
    records = tfbert.make_records(
        model=toy_model, data=table, dev_share=0.3, max_seq_length=16, output_dir=folder / "records"
    )
    run = tfbert.finetune(
        model=toy_model, records=records, num_train_steps=0, output_dir=folder / "run"
    )
    earlier_export = tfbert.export(run=run, format="onnx", output_dir=folder / "export")
    pickled = pickle.dumps(open_model(run).load())
    shutil.rmtree(run)
    shutil.rmtree(records)
    return pickle.loads(pickled), earlier_export


def export(model, **flags):
    """Exports to out/, and returns the notes as one text."""
    export_model(model, tfbert.ExportSettings(run=model.name, output_dir="out", **flags))
    return " ".join(json.loads(Path("out/export.json").read_text())["notes"])


def test_an_onnx_export_is_whole(ngram_run):
    model, earlier_export = ngram_run
    export(model, format="onnx")
    for path in earlier_export.glob("*.*"):
        if path.name not in ("export.json", ".tfbert-receipt.json"):
            assert Path("out", path.name).read_bytes() == path.read_bytes(), path.name


def test_int8_is_not_scored(ngram_run):
    model, _ = ngram_run
    assert "not kept, so int8 was not scored" in export(model, format="onnx", quantize="int8")
    assert len(tfbert.load_run("out").predict(SHORT)) == len(SHORT)


def test_an_early_exit_is_refused(ngram_run):
    model, _ = ngram_run
    with pytest.raises(tfbert.TfbertError, match=r"--early_exit needs 100 dev rows.*not kept"):
        export(model, format="onnx", early_exit=True)
    assert not Path("out").exists()


@pytest.mark.parametrize("target", ["huggingface", "kerashub"])
def test_a_stock_classifier_is_not_compared_with_the_run(ngram_run, target):
    model, _ = ngram_run
    assert "not compared on dev with the run" in export(model, format=target)


def test_a_savedmodel_needs_nothing_from_the_folder(ngram_run):
    model, _ = ngram_run
    assert export(model, format="savedmodel") == ""
    assert Path("out/saved_model.pb").is_file()


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_model_card_has_no_scores_and_never_those_of_another_run(is_replaced):
    model = open_model(make_run()).load()
    shutil.rmtree("run")
    if is_replaced:
        make_run(tasks=(PRICE,))
    export(model, format="huggingface")
    card = Path("out/README.md").read_text()
    assert "Its scores are left out" in card
    assert "| dev |" not in card


def test_a_graph_in_memory_is_not_exported_or_run():
    model = open_model(make_run()).load()
    settings = tfbert.ExportSettings(run="run", format="onnx")
    assert select_contents(with_onnx_graph(model, int8=True), settings).model.graph is None
