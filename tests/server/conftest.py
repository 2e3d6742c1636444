import pytest

from tests.exports.onnx_helpers import EVERY_KIND, exported
from tests.toy_runs import make_run
from tfbert.runtime.serving import ServedModel


@pytest.fixture(scope="session")
def tea_export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tea")
    return exported(make_run(folder / "run"), folder / "out")


@pytest.fixture(scope="session")
def tea_model(tea_export):
    return ServedModel(tea_export)


@pytest.fixture(scope="session")
def every_kind_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("every")
    return ServedModel(exported(make_run(folder / "run", EVERY_KIND), folder / "out"))
