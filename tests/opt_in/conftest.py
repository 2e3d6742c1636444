"""Tests that compare tfbert with Transformers on real models and data. They run only when asked.

    make opt-in DATA_FOLDER=FOLDER

tfbert needs neither PyTorch nor Transformers, so those have an environment of their own.
"""

import csv
import json
import subprocess
from pathlib import Path

import pytest

_OTHER_PROCESS = Path(__file__).with_name("other_process.py")


def pytest_addoption(parser):
    group = parser.getgroup("tests/opt_in")
    group.addoption("--pytorch", help="the python of an environment with torch and transformers")
    group.addoption(
        "--data_folder",
        default="../shared/data",
        help="the folder of finefoods/Reviews.csv, xquad/xquad.en.json and wnut17/",
    )
    group.addoption(
        "--model", action="append", help="a model or a run to test, in place of a file's MODELS"
    )


def pytest_generate_tests(metafunc):
    """Runs a test that takes `model_name` for each of its file's MODELS, or for each --model."""
    if "model_name" in metafunc.fixturenames:
        names = metafunc.config.getoption("model") or metafunc.module.MODELS
        metafunc.parametrize("model_name", names, indirect=True, scope="module")


@pytest.fixture(scope="module")
def model_name(request, pytestconfig):
    """A hub's name, or the absolute path of a folder. Each test runs in a folder of its own."""
    path = pytestconfig.invocation_params.dir / request.param
    return str(path) if path.exists() else request.param


@pytest.fixture(scope="session", autouse=True)
def pytorch_python(pytestconfig):
    python = pytestconfig.getoption("pytorch")
    if not python:
        pytest.skip("needs PyTorch, Transformers and large downloads: run `make opt-in`")
    return pytestconfig.invocation_params.dir / python


@pytest.fixture(scope="session")
def data_folder(pytestconfig):
    return pytestconfig.invocation_params.dir / pytestconfig.getoption("data_folder")


@pytest.fixture(scope="session")
def reviews(data_folder):
    """The distinct texts of Fine Foods."""
    with (data_folder / "finefoods/Reviews.csv").open(newline="", encoding="utf-8") as file:
        return list(dict.fromkeys(row["Text"] for row in csv.DictReader(file)))


@pytest.fixture(scope="session")
def call_in_other_process(pytorch_python, tmp_path_factory):
    """Returns the result of a function of other_process.py, by default run by PyTorch's python."""

    def call(function, *arguments, python=pytorch_python):
        folder = tmp_path_factory.mktemp(function)
        (folder / "arguments.json").write_text(json.dumps(arguments, default=str))
        # With -I, nothing of this checkout can be imported.
        subprocess.run([python, "-I", _OTHER_PROCESS, function, folder], check=True)
        return json.loads((folder / "result.json").read_text())

    return call
