"""Jobs take keywords, and their errors and warnings name keywords and not flags."""

import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from pathlib import Path

import pandas as pd
import pytest

import tfbert
from tfbert import TfbertError
from tfbert.io import console
from tfbert.jobs.api import takes_keywords
from tfbert.runtime.errors import command_line_wording
from tfbert.settings.commands import SETTINGS_BY_COMMAND
from tfbert.settings.keywords import translate_flags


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
    assert "Did you mean `overwrite`?" in error_of(job, overwrit=True)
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
    run = tfbert.finetune(model=toy_model, data=table, max_seq_length=16, num_train_steps=0)
    keywords = {"run": run, "data": table, "output_file": "out.csv"}
    assert len(pd.read_csv(tfbert.predict(**keywords))) == len(table)

    message = error_of(tfbert.predict, **keywords)
    assert message.endswith("Choose another `output_file`, or add `overwrite=True`.")
    assert "`task`" in error_of(tfbert.load_run(run).predict, ["a"], task="absent")
    estimator = tfbert.BertClassifier(toy_model, learning_rate=-1)
    assert "`learning_rate` is -1" in error_of(estimator.fit, table["text"], table["label"])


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


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Give --data a folder.", "Give `data` a folder."),
        ("Add --overwrite to start again.", "Add `overwrite=True` to start again."),
        ("--overwrite is 3, so drop --ngrams.", "`overwrite` is 3, so drop `ngrams`."),
        ("Add --next_sentence false.", "Add `next_sentence=False`."),
        ("--model auto chooses (not --model tiny)", '`model="auto"` chooses (not `model="tiny"`)'),
        ("Use --model org/e5-small, or not.", 'Use `model="org/e5-small"`, or not.'),
        ("Give --model one that's there.", "Give `model` one that's there."),
        ("It needs --truncation head+tail.", 'It needs `truncation="head+tail"`.'),
        ("Add --dev_share 0.", "Add `dev_share=0`."),
        ("--learning_rate 3e-05 (not 0.1)", "`learning_rate=3e-05` (not 0.1)"),
        ("Add --missing_label '[]', or not.", 'Add `missing_label="[]"`, or not.'),
        ("As in --classes 'a=a b' c=d.", 'As in `classes=["a=a b", "c=d"]`.'),
        ("The tasks' --text isn't 'a'.", "The tasks' `text` isn't 'a'."),
        (
            """With " as the quote. Give --separator, or --quote "'" or --quote none.""",
            """With " as the quote. Give `separator`, or `quote="'"` or `quote="none"`.""",
        ),
        (
            "Run make_records --pretraining first, or give --records.",
            "Run make_records --pretraining first, or give `records`.",
        ),
    ],
)
def test_a_flag_becomes_a_keyword_with_its_value(message, expected):
    assert translate_flags(message) == expected
    assert translate_flags(expected) == expected


@pytest.mark.parametrize(
    "message",
    [
        "Line 3 has the label 'use --model auto'.",
        """Line 3 has the label "it's --overwrite".""",
        "runs/--model, a--data, --data.csv and --data/a do not exist.",
        "First run: finetune --model runs/a",
        "To make it again: make_records --data 'a, b.csv' --text a b --model tiny",
        "`predict --unfamiliar` marks them.",
        "Watch with: tensorboard --logdir runs/a",
    ],
)
def test_quoted_text_paths_and_commands_stay_as_they_are(message):
    assert translate_flags(message) == message
