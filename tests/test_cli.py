import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import tfbert
from tests.outputs import metrics
from tfbert.cli import main
from tfbert.cli.parser import parse_arguments
from tfbert.settings.commands import SETTINGS_BY_COMMAND

SCRIPTS = sorted((Path(__file__).parents[1] / "scripts").glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_help_works_from_any_folder_without_loading_tensorflow(script):
    command = [sys.executable, "-X", "importtime", script, "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert f"usage: tfbert {script.stem}" in result.stdout
    assert "tfbert.settings" in result.stderr
    assert "tensorflow" not in result.stderr
    assert len(result.stdout.splitlines()) < 70


@pytest.mark.parametrize("name", SETTINGS_BY_COMMAND)
def test_help_all_has_every_flag_once_and_the_example_is_valid(name, capsys):
    with pytest.raises(SystemExit):
        main([name, "--help_all"])
    printed = capsys.readouterr().out
    names = {each.name for each in fields(SETTINGS_BY_COMMAND[name])} - {"file", "base"}
    listed = re.findall(r"^  --(\w+)", printed, re.MULTILINE)
    assert len(listed) == len(set(listed))
    assert names <= set(listed)
    [example] = re.findall(rf"^  tfbert ({name} .*)", printed, re.MULTILINE)
    assert parse_arguments(example.split()).command == name


@pytest.mark.parametrize("name", ["finetune", "pretrain", "distill"])
def test_only_make_records_speaks_of_its_pretraining_flag(name, capsys):
    with pytest.raises(SystemExit):
        main([name, "--help_all"])
    assert "--pretraining" not in capsys.readouterr().out


def test_data_takes_a_task_file_or_a_record_set(command, toy_model, multitask_records):
    flags = "--model", toy_model, "--num_train_steps=0", "--max_seq_length=16"
    command("finetune", "--records", multitask_records, *flags, "--output_dir=a")
    for data in (multitask_records, multitask_records.parent / "tasks.toml"):
        command("finetune", "--data", data, *flags, "--output_dir=b", "--overwrite")
        assert metrics("b") == metrics("a")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["finetune"], "--model"),
        (["finetune", "--model=tiny", "--learning_rate=nan"], "must be above 0"),
        (["finetune", "--model=tiny", "--pooling=max"], "invalid choice"),
        (
            ["finetune", "--model=tiny", "--learn=1"],
            "Did you mean --learning_rate? See `tfbert finet",
        ),
        (["export", "--run=a", "--format=onnx", "--quantise"], "Did you mean --quantize?"),
        (["finetune", "t.csv"], "has no use for t.csv"),
        (["finetune", "--model=tiny", "--num_train_steps=1", "--num_train_epochs=1"], "only one"),
        (["make_records", "--do_lower_case=maybe"], "neither true nor false"),
        (["review", "--data=a", "--output_file=b", "--kind=span"], "invalid choice"),
    ],
)
def test_a_wrong_flag_gets_one_message(refused, arguments, message):
    assert message in refused(*arguments)


def test_the_api_checks_settings_as_the_command_line_does():
    with pytest.raises(tfbert.TfbertError, match="pooler, cls, mean"):
        tfbert.FinetuneSettings(model="tiny", pooling="max")


def test_importing_tfbert_loads_no_heavy_library_and_shows_only_its_api():
    code = "import sys, tfbert; print(*sys.modules); print(*dir(tfbert))"
    root = Path(__file__).parents[1]
    output = subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True)
    modules, names = (set(line.split()) for line in output.splitlines())
    assert not modules & {"tensorflow", "keras", "pandas", "numpy"}
    assert names == {*tfbert.__all__, "__version__"}
