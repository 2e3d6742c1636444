import subprocess
import sys
from pathlib import Path

import pytest

import tfbert

SCRIPTS = sorted((Path(__file__).parents[1] / "scripts").glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_help_works_from_any_folder_without_loading_tensorflow(script):
    command = [sys.executable, "-X", "importtime", script, "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert f"usage: tfbert {script.stem}" in result.stdout
    assert "tfbert.settings" in result.stderr
    assert "tensorflow" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["finetune"], "--model"),
        (["finetune", "--model=tiny", "--learning_rate=nan"], "must be above 0"),
        (["finetune", "--model=tiny", "--pooling=max"], "invalid choice"),
        (["finetune", "--model=tiny", "--learn=1"], "unrecognized arguments: --learn"),
        (["finetune", "--model=tiny", "--num_train_steps=1", "--num_train_epochs=1"], "only one"),
        (["make_records", "--do_lower_case=maybe"], "neither true nor false"),
        (["make_records", "--head_length=127"], "room for 126"),
    ],
)
def test_a_wrong_flag_gets_one_message(refused, arguments, message):
    assert message in refused(*arguments)


def test_the_api_checks_settings_as_the_command_line_does():
    with pytest.raises(tfbert.TfbertError, match="pooler, cls, mean"):
        tfbert.FinetuneSettings(model="tiny", pooling="max")
