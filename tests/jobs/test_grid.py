import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import tfbert
from tests import processes, toys
from tests.outputs import metrics, weights
from tfbert.cli import main

GRID = """
[base]
data = "reviews.csv"
model = "toy"
recipe = "google"
max_seq_length = 16
train_batch_size = 1
num_train_steps = 4
pretraining = "more"

[pretraining.more]
dupe_factor = 1
xla = false
train_batch_size = 1
num_train_steps = 1

[axes]
learning_rate = [1e-9, 0.01]
"""
FLAGS = ("grid", "g.toml", "--output_dir=out", "--seeds=2", "--skip=*1e-09")


@pytest.fixture(scope="module")
def finished(tmp_path_factory, toy_model):
    """One cell with two seeds."""
    folder = tmp_path_factory.mktemp("grid")
    shutil.copytree(toy_model, folder / "toy")
    toys.write_table(folder / "reviews.csv", ["text", "label"], toys.reviews(100))
    (folder / "g.toml").write_text(GRID)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(FLAGS) == 0
    return folder


@pytest.fixture(autouse=True)
def _a_moved_copy(finished, tmp_path):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)


@pytest.mark.xla
def test_a_run_is_what_its_command_gives_and_the_table_has_its_scores(command):
    runs = pd.read_csv("out/runs.csv")
    assert runs["seed"].tolist() == [12345, 12346]
    for row in runs.to_dict("records"):
        scores = metrics(Path("out", row["folder"]))
        assert row["dev/label/loss"] == pytest.approx(scores["dev"]["label"]["loss"])
        assert row["test/overall"] == pytest.approx(scores["test"]["overall"])
        assert row["train/label/loss"] > 0 < row["training_seconds"]
    assert runs["dev/label/loss"].nunique() == 2
    best = runs["folder"][runs["dev/overall"].idxmax()]
    np.testing.assert_equal(weights("out/best"), weights(Path("out", best)))

    [pretrained] = Path("out/pretrained").iterdir()
    given = ("--model=toy", "--max_seq_length=16", "--data=reviews.csv")
    command("make_records", *given)
    command(
        *("finetune", "--model", pretrained, "--learning_rate=0.01", "--train_batch_size=1"),
        *("--recipe=google", "--num_train_steps=4", "--random_seed=12346", "--output_dir=by-hand"),
    )
    second = Path("out", runs["folder"][1])
    np.testing.assert_equal(weights("by-hand"), weights(second))
    fresh, reused = (
        json.loads(Path(folder, "details.json").read_text())["summary"]
        for folder in ("by-hand", second)
    )
    assert "N-grams alone" in fresh
    assert reused.partition("--records")[0] == fresh.partition("--records")[0]


def test_tensorboard_gets_the_choices_and_the_scores():
    events = EventAccumulator("out/hparams/learning_rate=0.01/seed-12345").Reload()
    [content] = events.PluginTagToContent("hparams").values()
    assert (
        parse_session_start_info_plugin_data(content).hparams["learning_rate"].string_value
        == "0.01"
    )
    expected = metrics("out/runs/learning_rate=0.01/seed-12345")["dev"]["overall"]
    assert events.Scalars("dev/overall")[0].value == pytest.approx(expected)


def test_run_again_it_skips_what_is_finished_and_refuses_what_has_changed(command, refused):
    assert "[1/" not in command(*FLAGS)
    assert "num_train_steps 4 (not 5)" in refused(*FLAGS, "--num_train_steps=5")
    assert "pretraining dupe_factor 1 (not 2)" in refused(*FLAGS, "--pretraining", "dupe_factor=2")
    toys.write_table(Path("reviews.csv"), ["text", "label"], toys.reviews(100, seed=1))
    assert "was made with other data." in refused(*FLAGS)
    plan = command(*FLAGS, "--overwrite", "--dry_run")
    assert [plan.count(f"tfbert {v}") for v in ("make_records", "pretrain", "finetune")] == [
        2,
        1,
        2,
    ]


def test_a_failed_cell_leaves_the_rest_and_a_changed_one_is_redone(refused):
    before = weights("out/runs/learning_rate=0.01/seed-12345")
    flags = ("--seeds=1", "--axis", "learning_rate=1e30,0.01", "--num_train_steps=3", "--overwrite")
    message = refused(*FLAGS[:3], *flags)
    assert "learning_rate=1e+30, seed 12345" in message
    assert "Training diverged" in Path("out/report.html").read_text()
    assert pd.read_csv("out/runs.csv")["error"].notna().tolist() == [False, True]
    name = "heads/label/output/kernel"
    assert (weights("out/best")[name] != before[name]).any()


def test_a_run_whose_redoing_fails_stays_with_the_user_s_files(command, refused):
    run = Path("out/runs/learning_rate=0.01/seed-12345")
    for folder in (run, Path("out/best"), Path("out/hparams")):
        (folder / "notes.txt").write_text(folder.name)
    before = (run / "model.safetensors").read_bytes()
    flags = ("--seeds=1", "--axis", "learning_rate=0.01", "--weight_decay=1e38", "--overwrite")
    assert "diverged" in refused(*FLAGS[:3], *flags)
    assert (run / "model.safetensors").read_bytes() == before
    assert "[1/" not in command(*FLAGS)
    for folder in (run, Path("out/best"), Path("out/hparams")):
        assert (folder / "notes.txt").read_text() == folder.name


def test_a_run_from_before_the_ngrams_does_not_pass_for_one_with_them(command, refused):
    run, flags = "runs/learning_rate=0.01/seed-12345", (*FLAGS, "--dry_run")
    noted = json.loads(Path("out/grid.json").read_text())
    assert "has 5 already" in command(*flags)  # Google's recipe is as it was
    noted["runs"][run]["recipe"] = "fitted"
    Path("out/grid.json").write_text(json.dumps(noted))
    assert f"{run} was made with ngrams unset (not True)." in refused(*flags, "--unset=recipe")


def test_a_stopped_grid_saves_its_run_and_resumes_it(command):
    flags = (*FLAGS[:3], "--seeds=1", "--axis", "num_train_steps=600", "--skip=*1e-09")
    process = processes.start(*flags)
    events = Path("out/runs/learning_rate=0.01,num_train_steps=600/seed-12345/tensorboard")
    processes.wait_for(events, process)
    os.kill(process.pid, signal.SIGINT)
    processes.finish(process, 130)
    assert "Resuming from step" in command(*flags)


@pytest.mark.usefixtures("grid_in_this_process")
def test_a_dataframe_is_a_grid_s_data_as_its_file_is():
    settings = tfbert.GridSettings(
        file="g.toml",
        base={"data": pd.read_csv("reviews.csv")},
        unset=("pretraining",),
        axis={"learning_rate": "0.01"},
        seeds=1,
    )
    folder = tfbert.grid(settings)
    ours, theirs = (
        [pd.read_parquet(path).text.tolist() for path in root.glob("records/*/label/dev.parquet")]
        for root in (folder, Path("out"))
    )
    assert ours == theirs != []


def test_a_run_whose_report_failed_is_named_with_the_cure(command, refused):
    run = "out/runs/learning_rate=0.01/seed-12346"
    Path(run, "details.json").unlink()
    assert f"To try again: report --run {run}" in refused(*FLAGS)
    command("report", "--run", run)
    command(*FLAGS)
