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
    usage, *flags = result.stdout.split("\n  --")
    optional = [flag for flag in flags if f"[--{flag.split()[0]} " in usage]
    assert optional
    assert [flag for flag in optional if "Default:" not in flag] == []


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


def test_importing_tfbert_loads_no_heavy_library_and_shows_only_its_api():
    code = "import sys, tfbert; print(*sys.modules); print(*dir(tfbert))"
    root = Path(__file__).parents[1]
    output = subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True)
    modules, names = (set(line.split()) for line in output.splitlines())
    assert not modules & {"tensorflow", "keras", "pandas", "numpy"}
    assert names == {*tfbert.__all__, "__version__"}
