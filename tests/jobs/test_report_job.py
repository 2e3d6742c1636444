"""A run is saved before its report, and the report can be made again."""

import re
import shutil
import signal
from pathlib import Path
from unittest.mock import Mock

import pytest

import tfbert
from tests import processes
from tests.outputs import metrics
from tfbert.models.run.files import is_finished


@pytest.fixture
def finetune(toy_model, toy_records):
    shutil.copytree(toy_records, "records")
    flags = ("--num_train_steps=2", "--train_batch_size=1", "--output_dir=run")
    return "finetune", f"--model={toy_model}", "--records=records", *flags


def page(run="run"):
    """Matplotlib names the parts of an image at random, so images count by their size."""
    text = Path(run, "report.html").read_text(encoding="utf-8")
    return re.sub(r"base64,[^\"]*", lambda image: str(len(image[0])), text)


def assert_usable(run="run"):
    assert metrics(run)["test"]["overall"] > 0
    assert len(tfbert.load_run(run).predict(["tea"])) == 1


@pytest.mark.plots
def test_the_folder_alone_gives_the_same_report_without_tensorflow(command, finetune):
    summary = command(*finetune).partition("Making its report.\n")[2].replace("run/", "moved/run/")
    first = page().replace("--run run ", "--run moved/run ")
    details = Path("run/details.json").read_text()
    for name in ("report.html", "details.json"):
        Path("run", name).unlink()
    shutil.rmtree("records")
    shutil.move("run", "moved/run")
    program = "from tfbert.cli import main; exit(main(['report', '--run', 'moved/run']))"
    assert processes.python(program, without=["tensorflow", "keras"]) == summary
    assert "N-grams alone" in summary
    assert (page("moved/run"), Path("moved/run/details.json").read_text()) == (first, details)


@pytest.mark.plots
def test_a_pretraining_report_is_made_again_too(command, toy_model, pretraining_records):
    flags = ("--num_train_steps=1", "--train_batch_size=1", "--output_dir=run")
    command("pretrain", "--model", toy_model, "--records", pretraining_records, *flags)
    first = page()
    Path("run/report.html").unlink()
    assert tfbert.report(tfbert.ReportSettings(run="run")) == Path("run/report.html")
    assert page() == first
    assert f">{metrics('run')['test']['mlm']['loss']:.3f}" in first


def test_a_failed_baseline_is_told_and_can_be_fitted_later(
    command, refused, finetune, multitask_records
):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "tfbert.reports.baseline_fitting.predict_learned_baselines",
            Mock(side_effect=MemoryError),
        )
        printed = command(*finetune, "--ngrams=false")
    assert "could not be fitted (MemoryError)" in printed
    assert "To try again: report --run run" in printed
    assert "no learned baseline, because it could not be fitted" in page()
    assert_usable()

    shutil.move("records", "elsewhere")
    assert "records does not exist. Check --records" in command("report", "--run=run")
    assert "was not trained on" in refused("report", "--run=run", "--records", multitask_records)
    assert "warning" not in command("report", "--run=run", "--records=elsewhere")
    assert "<td>N-grams alone" in page()


def test_a_failed_page_leaves_the_model_and_the_summary(command, finetune):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "tfbert.reports.plots.plot_curves", Mock(side_effect=RuntimeError("no fonts"))
        )
        printed = command(*finetune)
    assert "The report failed (RuntimeError: no fonts). The model in run is whole" in printed
    assert "Majority class" in printed
    assert "Report: " not in printed
    assert is_finished(Path("run"))
    assert_usable()
    command("report", "--run=run")
    assert "Confusion matrix" in page()


def test_a_kill_during_the_baselines_leaves_the_model(command, finetune):
    prelude = "kill_before_naming('baselines.parquet')"
    printed = processes.finish(
        processes.start(*finetune, "--ngrams=false", prelude=prelude), -signal.SIGKILL
    )
    assert "Saved the model in run" in printed
    assert_usable()
    command("report", "--run=run")
    assert "<td>N-grams alone" in page()
    assert is_finished(Path("run"))


def test_a_folder_that_cannot_give_a_report_says_why_and_stays_as_it_is(refused, toy_run):
    for name in ("run", "unfinished-run"):
        shutil.copytree(Path(__file__).parents[1] / "released/v1" / name, name)
    assert "has no history.json" in refused("report", "--run=run")
    assert "has not finished" in refused("report", "--run=unfinished-run")
    assert Path("unfinished-run/checkpoint.safetensors").exists()
    shutil.copytree(toy_run, "damaged")
    Path("damaged/outputs/label/dev.parquet").write_bytes(b"PAR1")
    assert "dev.parquet is missing or damaged" in refused("report", "--run=damaged")
    assert page("damaged") == page(toy_run)


def test_baselines_can_be_skipped_and_fitted_later(command, toy_model, toy_records):
    flags = [
        "--model",
        toy_model,
        "--records",
        toy_records,
        "--num_train_steps=1",
        "--ngrams=false",
    ]
    printed = " ".join(command("finetune", *flags, "--baselines=false", "--output_dir=r").split())
    assert "no learned baseline, because --baselines is false" in printed
    assert "N-grams alone" not in command("report", "--run=r")
    assert "N-grams alone" in command("report", "--run=r", "--overwrite")


# As a run's report does: one thread limits BLAS for the baselines, while another imports.
LIMITS_BESIDE_IMPORTS = """
from threading import Event
from threadpoolctl import threadpool_limits
from tfbert.runtime.threads import run_in_background as in_background

begun, imported = Event(), Event()

def limit():
    while not imported.is_set():
        with threadpool_limits(1, "blas"):
            begun.set()

limiting = in_background(limit)
begun.wait()
import matplotlib.figure, scipy.sparse
imported.set()
limiting.result()
print("both ended")
"""


def test_limiting_blas_beside_an_import_does_not_deadlock():
    assert processes.python(LIMITS_BESIDE_IMPORTS) == "both ended\n"
