"""An export's model of columns in other processes: its pickle, its loading and its threads."""

import json
import os
import pickle
import shutil
import textwrap
from pathlib import Path

import pytest

from tests import processes
from tests.exports.onnx_helpers import exported
from tests.toy_runs import SHORT, make_run
from tfbert.runtime import export_snapshot, worker_threads
from tfbert.runtime.column_model import ColumnModel, load_columns
from tfbert.runtime.machine import ALL_CORES

ROWS = {"text": SHORT}
WORKER = f"""
import json, os, pickle, threading
from pathlib import Path
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

ROWS = {ROWS!r}
loads = []
python_threads = set()

class Session(onnxruntime.InferenceSession):
    def __init__(self, *arguments):
        loads.append(None)
        super().__init__(*arguments)

    def run(self, *arguments):
        python_threads.add(threading.active_count())
        return super().run(*arguments)

onnxruntime.InferenceSession = Session

def unpickle(name="model.pickle"):
    return pickle.loads(Path(name).read_bytes())
"""


def run_worker(program, **environment):
    """Returns the JSON that a program prints, where only an export's requirements are at hand."""
    absent = ["tfbert", "pandas", "pyarrow"]
    printed = processes.python(WORKER + textwrap.dedent(program), without=absent, **environment)
    return json.loads(printed)


def save(model, name="model.pickle"):
    Path(name).write_bytes(pickle.dumps(model))


def test_a_worker_needs_only_the_pickle_and_loads_it_once():
    export = exported(make_run())
    expected = load_columns(export, top_k=2)(ROWS)
    run_worker("""
        import sys
        sys.path.insert(0, "out")
        import predict
        model = predict.load_columns("out", top_k=2)
        model(ROWS)
        Path("model.pickle").write_bytes(pickle.dumps(model))
        print(0)
    """)
    shutil.rmtree(export)
    Path("temporary").mkdir()

    program = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(lambda _: unpickle()(ROWS), range(3)))
        results.append(pickle.loads(pickle.dumps(unpickle()))(ROWS))
        print(json.dumps([results, len(loads)]))
    """
    assert run_worker(program, TMPDIR=str(Path("temporary").absolute())) == [[expected] * 4, 1]
    assert os.listdir("temporary") == []


def test_a_copy_in_the_same_process_is_of_the_same_class():
    model = load_columns(exported(make_run()), output_columns="prediction")
    copy = pickle.loads(pickle.dumps(model))
    assert type(copy) is ColumnModel
    assert copy(ROWS) == model(ROWS)


def test_cloudpickle_carries_a_closure_and_the_function_for_spark():
    cloudpickle = pytest.importorskip("cloudpickle")
    model = load_columns(exported(make_run()))
    Path("model.pickle").write_bytes(cloudpickle.dumps(lambda rows: model(rows)))
    Path("batches.pickle").write_bytes(cloudpickle.dumps(model.map_batches))
    program = 'print(json.dumps([unpickle()(ROWS), *unpickle("batches.pickle")([ROWS])]))'
    assert run_worker(program) == [model(ROWS)] * 2


def test_a_new_export_to_the_same_folder_replaces_the_worker_s_model():
    old = load_columns(exported(make_run("old")))
    expected_old = old(ROWS)
    new = load_columns(exported(make_run("new", scale=0.2), overwrite=True))
    assert new(ROWS) != expected_old
    save(old, "old.pickle")
    save(new, "new.pickle")
    program = 'print(json.dumps([unpickle(f"{n}.pickle")(ROWS) for n in ("old", "new", "old")]))'
    assert run_worker(program) == [expected_old, new(ROWS), expected_old]


def test_a_worker_s_own_code_of_another_release_is_not_used():
    export = exported(make_run())
    shutil.copytree(export, "other")
    with Path("other/tfbert_serving/column_model.py").open("a") as file:
        file.write("ColumnModel.__call__ = lambda self, table: 'another release'\n")
    importing = "import sys; sys.path.insert(0, {!r}); import predict\n".format
    saving = "Path('model.pickle').write_bytes(pickle.dumps(predict.load_columns('out'))); print(0)"
    run_worker(importing("out") + saving)
    found = run_worker(importing("other") + "print(json.dumps(unpickle()(ROWS)))")
    assert found == load_columns(export)(ROWS)


def test_the_model_that_was_unused_longest_is_dropped(monkeypatch):
    loaded = []
    monkeypatch.setattr(export_snapshot, "_LOADED_MODELS", {})
    monkeypatch.setattr(export_snapshot, "_MAX_LOADED_MODELS", 2)
    monkeypatch.setattr(export_snapshot, "_load", lambda files, _: loaded.append(files) or files)
    first, second, third = ({"export.json": name} for name in (b"1", b"2", b"3"))
    for snapshot in (first, second, first, third, first, second):
        export_snapshot.load_once(snapshot, threads=1)
    assert loaded == [first, second, third, second]


@pytest.mark.skipif(ALL_CORES < 2, reason="needs cores to leave unused")
@pytest.mark.parametrize(
    ("variable", "threads", "is_limited"), [("1", None, True), ("2", 1, True), ("1", 2, False)]
)
def test_a_worker_keeps_to_its_cores_unless_threads_are_given(variable, threads, is_limited):
    save(load_columns(exported(make_run()), threads=threads))
    program = """
        import threadpoolctl
        unpickle()({"text": ROWS["text"] * 500})
        pools = threadpoolctl.threadpool_info()
        blas = max(pool["num_threads"] for pool in pools if pool["user_api"] == "blas")
        print(json.dumps([max(python_threads), blas, os.environ.get("RAYON_NUM_THREADS") == "1"]))
    """
    found = run_worker(program, OMP_NUM_THREADS=variable, OPENBLAS_NUM_THREADS="2")
    python_threads, blas_threads, limits_tokenizers = found
    assert [python_threads == 1, blas_threads == 1, limits_tokenizers] == [is_limited] * 3


@pytest.mark.parametrize(
    ("variable", "expected"), [("3", 3), ("2,4", 2), ("99", 8), ("", 8), ("0", 8), ("many", 8)]
)
def test_the_worker_s_share_is_within_the_machine_s_cores(monkeypatch, variable, expected):
    monkeypatch.setattr(worker_threads, "count_usable_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert worker_threads.count_worker_cores() == expected
