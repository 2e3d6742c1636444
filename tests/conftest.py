import gc
import importlib
import os
from dataclasses import replace
from pathlib import Path

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the exact figures are a CPU's
# As the command sets it. Some CPUs turn oneDNN on, and this process would then round differently
# from the commands whose weights it compares with its own.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
# Toy models spend their time compiling, not computing.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # idle ones would spin, and two workers share the cores

import pytest
from hypothesis import settings

import tfbert
from tests import processes, toys
from tfbert.cli import main
from tfbert.grids import job_process, running
from tfbert.runtime.errors import command_line_wording

SHARED = Path(__file__).parents[2] / "shared"

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    processes.compile_graphs(False)
    # Tracing makes many objects, and each collection would visit all that the imports made.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)


@pytest.fixture(autouse=True)
def _messages_name_flags():
    """Tests match messages as they are written. test_python_api.py tests their translation."""
    with command_line_wording():
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _no_process_outlives_its_test():
    yield
    while processes.STARTED:
        if (process := processes.STARTED.pop()).poll() is None:
            process.kill()
            process.communicate(timeout=60)


@pytest.fixture(autouse=True)
def _xla_only_where_it_matters(request):
    """Compiling takes most of a toy run's time, so tests of other things do without."""
    processes.compile_graphs(bool(request.node.get_closest_marker("xla")))
    yield
    processes.compile_graphs(False)


@pytest.fixture(autouse=True)
def _plots_only_where_they_matter(request, monkeypatch):
    if not request.node.get_closest_marker("plots"):
        processes.draw_no_plots(monkeypatch.setattr)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the real data and the original code's outputs, in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def reference(shared):
    return shared / "reference"


@pytest.fixture(scope="session")
def original():
    """Google's own package, whose tokenizer reads a flag."""
    import bert.tokenization
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    return bert


@pytest.fixture(scope="session")
def run_squad(original):
    """Google's script, without its model, which needs TensorFlow 1."""
    from absl.flags import FLAGS

    def share_flags():
        """Its other scripts define some of the same flags, and may come before it or after."""
        for name in FLAGS:
            FLAGS[name].allow_override = True

    original.modeling = original.optimization = None
    share_flags()
    script = importlib.import_module("bert.run_squad")
    share_flags()
    return script


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    config = replace(toys.CONFIG, num_hidden_layers=1)
    tensors = toys.huggingface_tensors(config, scale=0.1)
    return toys.save_huggingface(tmp_path_factory.mktemp("models") / "toy", tensors, config)


@pytest.fixture(scope="session")
def toy_table(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "reviews.csv"
    return toys.write_table(path, ["text", "label"], toys.reviews(400))


@pytest.fixture(scope="session")
def toy_records(tmp_path_factory, toy_model, toy_table):
    folder = tmp_path_factory.mktemp("records") / "reviews"
    return tfbert.make_records(
        tfbert.MakeRecordsSettings(
            data=toy_table, model=toy_model, max_seq_length=16, output_dir=folder
        )
    )


@pytest.fixture(scope="session")
def toy_run(tmp_path_factory, toy_model, toy_records):
    return tfbert.finetune(
        tfbert.FinetuneSettings(
            model=toy_model,
            records=toy_records,
            output_dir=tmp_path_factory.mktemp("runs") / "reviews",
            learning_rate=2e-3,
            train_batch_size=16,
            num_train_steps=300,
            eval_steps=50,
            pooling="mean",
        )
    )


@pytest.fixture(scope="session")
def multitask_records(tmp_path_factory, toy_model):
    folder = tmp_path_factory.mktemp("multitask")
    return tfbert.make_records(
        tfbert.MakeRecordsSettings(
            dataset=toys.write_tasks(folder),
            model=toy_model,
            max_seq_length=16,
            output_dir=folder / "records",
        )
    )


@pytest.fixture(scope="session")
def pretraining_records(multitask_records, toy_model):
    return tfbert.make_records(
        tfbert.MakeRecordsSettings(
            dataset=multitask_records.parent / "tasks.toml",
            pretraining=True,
            model=toy_model,
            max_seq_length=16,
            max_predictions_per_seq=3,
            output_dir=multitask_records.parent / "pretraining",
        )
    )


@pytest.fixture(scope="module")
def keras_predicts():
    """Makes a run predict with Keras, as on a GPU, for tests that compare it with a graph."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tfbert.models.engines._MAX_SMALL_MODEL_WEIGHTS", 0)
        yield


@pytest.fixture
def grid_in_this_process(monkeypatch):
    """For tests of what a grid's jobs read and write, whose processes would be most of the time."""

    def run_job(root, job, *, overwrite, scratch):
        arguments = job_process.build_arguments(root, job, overwrite=overwrite)
        return "It failed." if main(arguments) else None

    monkeypatch.setattr(running, "run_job", run_job)


@pytest.fixture
def command(capsys):
    """Runs a verb that must succeed, and returns what it printed."""

    def run(*arguments):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return printed.out + printed.err

    return run


@pytest.fixture
def refused(capsys):
    """Runs a verb that must end with one message and status 2, and returns that message."""

    def run(*arguments):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == 2
        [message] = [s for s in capsys.readouterr().err.splitlines() if s.startswith("error: ")]
        return message

    return run
