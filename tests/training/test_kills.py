"""Real signals, in real processes, at the moments that matter."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from tests import processes, toys
from tests.outputs import curves, metrics, steps_logged, weights
from tfbert.cli import main
from tfbert.training.step import TrainStep

SCHEDULE = ["--num_train_steps=12", "--save_checkpoints_steps=4", "--eval_steps=3"]


@pytest.fixture(scope="module")
def flags(toy_model, toy_records):
    given = [f"--model={toy_model}", f"--records={toy_records}", "--train_batch_size=1"]
    return ["finetune", *given, *SCHEDULE, "--average_weights", "--output_dir=run"]


@pytest.fixture(scope="module")
def unbroken(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert main([*flags, f"--output_dir={folder}"]) == 0
    return folder


def assert_same_run(run, expected):
    np.testing.assert_equal(weights(run), weights(expected))
    assert metrics(run) == metrics(expected)
    assert curves(run, "dev") == curves(expected, "dev")
    assert curves(run, "train")["loss"] == curves(expected, "train")["loss"]
    assert steps_logged(run, "train", "loss") == list(range(1, 13))
    assert sorted(os.listdir(run)) == sorted(os.listdir(expected))


def test_a_run_that_is_stopped_in_every_way_ends_like_one_that_never_was(
    command, refused, flags, unbroken, multitask_records
):
    def stopped(prelude, status=-signal.SIGKILL):
        return processes.finish(processes.start(*flags, prelude=prelude), status)

    stopped("kill_before_naming('run.json')")
    stopped("kill_before_naming('vocab.txt')")
    assert "Saved step 2" in stopped("signal_at_step('SIGINT', 2)", 130)
    assert "Resuming from step 2" in stopped("kill_before_naming('checkpoint', 2)")
    assert "has not finished" in refused("evaluate", "--run=run", "--data=t.csv")
    assert "--random_seed 12345 (not 1)" in refused(*flags, "--random_seed=1")
    assert "with other records" in refused(*flags, f"--records={multitask_records}")
    printed = stopped("signal_at_step('SIGTERM', 6)", 143)
    assert "Resuming from step 4" in printed
    assert "Saved step 10" in printed
    stopped("signal_at('SIGKILL', Path, 'unlink', 1, 'checkpoint')")
    assert "Resuming after the last step" in command(*flags)

    assert_same_run("run", unbroken)
    assert curves("run", "dev_averaged") == curves(unbroken, "dev_averaged")
    assert "run is up to date" in command(*flags)
    assert "--overwrite" in refused(*flags, "--random_seed=1")


def test_pretraining_resumes_with_the_same_fresh_masks(command, toy_model, toy_table):
    Path("few.txt").write_text("the tea was great and very fresh\n\nthis jam is stale and awful\n")
    given = ["--pretraining", "--dupe_factor=1", "--max_seq_length=16", f"--model={toy_model}"]
    command("make_records", "--data=few.txt", "--next_sentence=false", *given)
    flags = ["pretrain", f"--model={toy_model}", "--dynamic_masking", "--train_batch_size=1"]
    flags.append("--xla=false")
    killed = processes.start(
        *flags, *SCHEDULE, "--output_dir=run", prelude="signal_at_step('SIGKILL', 7)"
    )
    command(*flags, *SCHEDULE, "--output_dir=unbroken")
    processes.finish(killed, -signal.SIGKILL)
    assert "Resuming from step 4" in command(*flags, *SCHEDULE, "--output_dir=run")
    np.testing.assert_equal(weights("run"), weights("unbroken"))


def test_a_folder_in_use_is_refused_even_to_overwrite(refused, flags, unbroken):
    first = processes.start(*flags, prelude="signal_at_step('SIGSTOP', 6)", is_fresh=True)
    os.waitpid(first.pid, os.WUNTRACED)
    assert "Another command is writing run" in refused(*flags)
    assert "Another command is writing run" in refused(*flags, "--overwrite")
    first.send_signal(signal.SIGCONT)
    processes.finish(first)
    assert_same_run("run", unbroken)


def test_records_that_change_under_a_run_stop_it(refused, flags, toy_records, monkeypatch):
    [shard] = shutil.copytree(toy_records, Path("own")).glob("label/train-*")
    real_step = TrainStep.__call__

    def step(*arguments):
        shard.write_bytes(shard.read_bytes())
        return real_step(*arguments)

    monkeypatch.setattr(TrainStep, "__call__", step)
    monkeypatch.setattr("tfbert.training.plan._EXAMPLES_MADE_TOGETHER", 1)
    assert f"{shard} changed during the run" in refused(*flags, "--records=own")


@pytest.mark.xla
def test_too_little_memory_names_the_flags_to_change(flags, toy_run, tmp_path_factory):
    table = tmp_path_factory.mktemp("large") / "texts.csv"
    toys.write_table(table, ["text", "label"], toys.reviews(400) * 6)
    predict = ["predict", f"--run={toy_run}", f"--data={table}", "--output_file=out.csv"]
    training = processes.start(*flags, "--train_batch_size=8000", TF_CPU_BFC_MEM_LIMIT_IN_MB="32")
    predict_with_keras = f"""
        from tfbert.cli import main
        from tfbert.models import engines
        engines._MAX_SMALL_MODEL_WEIGHTS = 0
        sys.stderr = sys.stdout
        assert main({[*predict, "--eval_batch_size=4000"]}) == 2
    """
    printed = processes.python(predict_with_keras, TF_CPU_BFC_MEM_LIMIT_IN_MB="8")
    assert "Raise --gradient_accumulation_steps" in processes.finish(training, 2)
    assert "Lower --eval_batch_size" in printed
    assert os.listdir() == ["run"]
