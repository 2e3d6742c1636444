"""The manual's Spark code gives the results of `predict`, where tfbert is not installed."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import tfbert
from tests import toys
from tests.exports.onnx_helpers import EVERY_KIND, TEXTS, exported
from tests.runtime.column_helpers import assert_same_table, make_rows, predict_table
from tests.toy_runs import make_run

HERE = Path(__file__).parent
PAGE = (HERE / "../../docs/how-to/spark.md").read_text()
SPARK_JOB, LOG_MODEL, LOAD_MODEL = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
PARTS = 6

# The same workers then get another export, from a folder that is gone before they start.
SECOND_JOB = """
import shutil
shutil.rmtree("out/model")
shutil.move("every_kind", "out/model")
model = predict.load_columns("out/model", top_k=2, min_confidence=0.6, explain=True)
shutil.rmtree("out/model")
rows = spark.read.parquet("mixed.parquet").repartition(4)
schema = model.spark_schema(rows.schema)
rows.mapInArrow(model.map_batches, schema).write.parquet("by_arrow")
rows.mapInPandas(model.map_batches, schema).write.parquet("by_pandas")
spark.stop()
"""


def run_alone(command, **environment):
    """Returns what a command prints. It cannot import tfbert, and no child outlives it."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with Path("printed.txt").open("w") as printed, Path("errors.txt").open("w") as errors:
        process = subprocess.Popen(
            command,
            env=inherited | environment,
            stdout=printed,
            stderr=errors,
            start_new_session=True,
        )
    try:
        status = process.wait(timeout=600)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    output = Path("printed.txt").read_text()
    assert status == 0, output + Path("errors.txt").read_text()[-5000:]
    return output


def submit(python, code):
    """Runs a job on two executors of one core each, which listen only on loopback."""
    Path("score.py").write_text(code)
    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.scheduler.minRegisteredResourcesRatio": "1",  # so that both executors get tasks
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "120s",
        "spark.cores.max": "2",
        "spark.sql.files.minPartitionNum": PARTS,
        "spark.python.daemon.module": "watched_daemon",
        "spark.executorEnv.PYTHONPATH": HERE,
        "spark.executorEnv.WORKER_LOG": Path("workers.jsonl").absolute(),
    }
    flags = [f"--conf={name}={value}" for name, value in settings.items()]
    return run_alone(
        [python.with_name("spark-submit"), "--master=local-cluster[2,1,1024]", *flags, "score.py"],
        PATH=f"{python.parent}{os.pathsep}{os.environ['PATH']}",
        PYSPARK_PYTHON=str(python),
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_DIRS=str(Path("scratch").absolute()),
    )


def run_mlflow(python, code):
    store = f"sqlite:///{Path('mlflow.db').absolute()}"
    return run_alone(
        [python, "-c", code], MLFLOW_TRACKING_URI=store, MLFLOW_DISABLE_TELEMETRY="true"
    )


def read_sorted(path):
    return parquet.read_table(path).sort_by("id")


def test_two_executors_give_the_results_of_predict(spark_python, toy_run):
    exported(toy_run, "out/model")
    texts = [None, *TEXTS, *(text for text, _ in toys.reviews(9000))]
    rows = pa.table({"id": range(len(texts)), "text": texts})
    Path("rows").mkdir()
    for number, part in enumerate(rows.to_batches(len(texts) // PARTS + 1)):
        parquet.write_table(pa.table(part), f"rows/part-{number}.parquet")
    columns = ["id", "text", "prediction", "confidence"]
    expected = predict_table("out/model", rows, output_columns=columns)

    exported(make_run(tasks=EVERY_KIND), "every_kind")
    mixed = make_rows()
    parquet.write_table(mixed, "mixed.parquet")
    expected_mixed = predict_table("every_kind", mixed, top_k=2, min_confidence=0.6, explain=True)

    print(submit(spark_python, SPARK_JOB + SECOND_JOB))
    assert_same_table(read_sorted("scored"), expected)
    assert_same_table(read_sorted("by_arrow"), expected_mixed)
    assert_same_table(read_sorted("by_pandas"), expected_mixed)

    log = pd.read_json("workers.jsonl", lines=True)
    loads = log[log["event"] == "load"]
    tasks = log.groupby("worker")["task"].nunique()
    print(f"Loads:\n{loads.groupby('worker').size()}\nTasks:\n{tasks}")
    assert log["executor"].nunique() == log["worker"].nunique() == 2
    assert tasks.sum() == PARTS + 4 + 4
    assert list(loads.groupby("worker").size()) == [2, 2]  # one for each export
    assert set(log["threads"]) == {1}


def test_the_mlflow_model_predicts_without_the_export_s_folder(spark_python, toy_run):
    exported(toy_run, "out/model")
    texts = ["great tea", None, "the bread was stale"]
    expected = tfbert.load_run("out/model").predict(texts, min_confidence=0)
    run_mlflow(spark_python, LOG_MODEL)
    shutil.rmtree("out")

    ending = f"print(model.predict(pd.DataFrame({{'text': {texts}}})).to_json(orient='records'))"
    printed = run_mlflow(spark_python, LOAD_MODEL + ending)
    found = pd.DataFrame(json.loads(printed.splitlines()[-1]))
    assert list(found) == ["prediction", "confidence"]
    assert list(found["prediction"]) == list(expected["prediction"])
    assert list(found["confidence"]) == pytest.approx(list(expected["confidence"]), abs=1e-5)
