"""Jobs take keywords, and their errors and warnings name keywords and not flags."""

import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from pathlib import Path

import pandas as pd
import pytest

import tfbert
from tests.toy_runs import make_run
from tfbert import TfbertError
from tfbert.io import console
from tfbert.jobs.api import takes_keywords
from tfbert.runtime.errors import command_line_wording
from tfbert.settings.commands import SETTINGS_BY_COMMAND


@pytest.fixture(autouse=True)
def _messages_name_flags():
    """Replaces the fixture in conftest.py, so that these tests see what a Python user sees."""


@takes_keywords(tfbert.ExportSettings)
def echo(settings):
    return settings


def error_of(function, *arguments, **keywords):
    with pytest.raises(TfbertError) as caught:
        function(*arguments, **keywords)
    return str(caught.value)


def test_keywords_and_a_settings_object_are_the_same():
    settings = tfbert.ExportSettings(run="a", format="onnx")
    assert echo(run="a", format="onnx") == settings
    assert echo(settings) is settings
    assert echo(settings=settings) is settings


def test_keywords_override_a_settings_object_and_are_checked_with_it():
    settings = tfbert.ExportSettings(run="a", format="onnx", quantize="int8")
    assert echo(settings, run="b") == tfbert.ExportSettings(run="b", format="onnx", quantize="int8")
    assert '`quantize` needs `format="onnx"`' in error_of(echo, settings, format="kerashub")


@pytest.mark.parametrize("name", SETTINGS_BY_COMMAND)
def test_every_job_shows_its_keywords_and_can_be_pickled(name):
    job = getattr(tfbert, name)
    keywords = [field.name for field in fields(SETTINGS_BY_COMMAND[name])]
    assert list(inspect.signature(job).parameters) == ["settings", *keywords]
    assert f"Did you mean `{keywords[0]}`?" in error_of(job, **{f"{keywords[0]}s": True})
    assert pickle.loads(pickle.dumps(job)) is job


def test_a_wrong_call_says_what_is_wrong():
    settings = tfbert.ExportSettings(run="a", format="onnx")
    assert "no keyword `quantise`. Did you mean `quantize`?" in error_of(echo, settings, quantise=1)
    assert "Did you mean" not in error_of(echo, settings, xyz=1)
    assert "needs `run` and `format`" in error_of(echo)
    assert "one ExportSettings, but was given a positional str" in error_of(echo, "runs/a")
    assert "positional ReportSettings" in error_of(echo, tfbert.ReportSettings(run="a"))


def test_a_table_is_trained_on_and_predicted_with_keywords_alone(toy_model, toy_table):
    table = pd.read_csv(toy_table)
    renamed = table.set_axis(["body", "stars"], axis=1)
    run = tfbert.finetune(
        model=toy_model,
        data=renamed,
        text="body",
        label="stars",
        max_seq_length=16,
        num_train_steps=0,
    )
    keywords = {"run": run, "data": renamed, "output_file": "out.csv"}
    assert len(pd.read_csv(tfbert.predict(**keywords))) == len(table)

    message = error_of(tfbert.predict, **keywords, top_k=2)
    assert message.endswith("Choose another `output_file`, or add `overwrite=True`.")
    assert "`task`" in error_of(tfbert.load_run(run).predict, ["a"], task="absent")
    estimator = tfbert.BertClassifier(toy_model, learning_rate=-1)
    assert "`learning_rate` is -1" in error_of(estimator.fit, table["text"], table["label"])


@pytest.mark.parametrize(
    ("method", "settings_class", "positional"),
    [
        (tfbert.TrainedModel.evaluate, tfbert.EvaluateSettings, "data"),
        (tfbert.TrainedModel.export, tfbert.ExportSettings, "output_dir"),
        (tfbert.BertRegressor.export, tfbert.ExportSettings, "output_dir"),
        (tfbert.BertEmbedder.export, tfbert.ExportSettings, "output_dir"),
    ],
)
def test_a_method_shows_its_job_s_keywords_without_run(method, settings_class, positional):
    parameters = dict(inspect.signature(method).parameters)
    assert list(parameters)[:2] == ["self", positional]
    del parameters["self"]
    expected = {field.name: field.type for field in fields(settings_class) if field.name != "run"}
    assert {name: parameter.annotation for name, parameter in parameters.items()} == expected


def test_the_errors_of_a_loaded_model_name_keywords():
    model = tfbert.load_run(make_run())
    table = pd.DataFrame({"text": ["tea"], "label": ["good"]})
    assert "Did you mean `quantize`?" in error_of(model.export, "out", quantise="int8")
    assert "TrainedModel.evaluate has no keyword `run`" in error_of(model.evaluate, table, run="a")
    assert "`task`" in error_of(model.evaluate, table, task="absent")
    folder = model.export("out")
    assert "`overwrite=True`" in error_of(model.export, "out")
    assert "Load the run that made it" in error_of(tfbert.load_run(folder).export, "again")


def test_the_command_line_keeps_its_flags_and_python_its_keywords(refused):
    assert "--learning_rate is -1" in refused("finetune", "--model=tiny", "--learning_rate=-1")
    message = error_of(tfbert.FinetuneSettings, model="tiny", learning_rate=-1)
    assert message == "`learning_rate` is -1, and must be above 0."


def test_a_command_s_other_threads_name_flags_too():
    with command_line_wording(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(str, TfbertError("Add --overwrite.")).result() == "Add --overwrite."


def test_a_job_stores_flags_and_raises_keywords():
    @takes_keywords(tfbert.ReportSettings)
    def store_and_wrap(settings):
        error = TfbertError("Add --overwrite.")
        Path("stored").write_text(str(error))
        raise TfbertError(f"The cell a: {error}")

    assert error_of(store_and_wrap, run="a") == "The cell a: Add `overwrite=True`."
    assert Path("stored").read_text() == "Add --overwrite."


def test_an_error_from_another_process_is_worded_for_its_reader():
    error = pickle.loads(pickle.dumps(TfbertError("Add --overwrite.")))
    assert str(error) == "Add `overwrite=True`."
    with command_line_wording():
        assert str(error) == "Add --overwrite."


def test_warnings_name_keywords(capsys):
    console.warn("Raise --minutes.")
    assert capsys.readouterr().err == "warning: Raise `minutes`.\n"
    with console.quietly(), pytest.warns(UserWarning, match="Raise `minutes`"):
        console.warn("Raise --minutes.")
