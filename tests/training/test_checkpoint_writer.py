"""On a GPU, which is a mock here, the steps go on while a checkpoint is written."""

import errno
import signal
import threading
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.outputs import curves, steps_logged, weights
from tfbert.training import checkpoint_writer
from tfbert.training.checkpoint import Checkpoint, read_checkpoint, save_checkpoint
from tfbert.training.checkpoint_writer import CheckpointWriter
from tfbert.training.devices import choose_devices
from tfbert.training.schedule import Schedule
from tfbert.training.signals import handle_signals

CHECKPOINT = Path("run/checkpoint.safetensors")


@pytest.fixture
def flags(toy_model, toy_records, monkeypatch):
    monkeypatch.setattr(
        "tfbert.training.devices.choose_devices",
        lambda *given: replace(choose_devices(*given), has_gpu=True),
    )
    return [
        *("finetune", f"--model={toy_model}", f"--records={toy_records}", "--output_dir=run"),
        *("--num_train_steps=12", "--save_checkpoints_steps=4", "--eval_steps=3"),
        *("--baselines=false", "--head_fit_rows=0", "--ngrams=false", "--precision=float32"),
    ]


def act_in_seventh_step(patch, act):
    """Holds up the checkpoint of step 4 until the seventh step begins, and then calls `act`."""
    has_gone_on = threading.Event()
    real_rate = Schedule.rate

    def save_late(path, checkpoint):
        assert has_gone_on.wait(timeout=60)
        save_checkpoint(path, checkpoint)

    def rate(schedule, step):
        if step == 6:
            has_gone_on.set()
            act()
        return real_rate(schedule, step)

    patch.setattr(checkpoint_writer, "save_checkpoint", save_late)
    patch.setattr(Schedule, "rate", rate)


def test_a_late_write_holds_its_own_step_and_the_run_resumes_exactly(command, flags, monkeypatch):
    def crash():
        raise ZeroDivisionError

    command(*flags, "--output_dir=unbroken")
    with monkeypatch.context() as patch:
        act_in_seventh_step(patch, crash)
        with pytest.raises(ZeroDivisionError):
            command(*flags)
    assert max(point.step for point in read_checkpoint(CHECKPOINT).history) == 4
    assert "Resuming from step 4" in command(*flags)
    np.testing.assert_equal(weights("run"), weights("unbroken"))
    assert curves("run", "dev") == curves("unbroken", "dev")
    assert steps_logged("run", "train", "loss") == list(range(1, 13))


def test_a_signal_during_a_write_leaves_the_later_checkpoint(refused, flags, monkeypatch):
    act_in_seventh_step(monkeypatch, lambda: signal.raise_signal(signal.SIGINT))
    with handle_signals(signal.SIG_IGN):  # for when the loop passes the signal on
        assert "stopped the run after a save" in refused(*flags)
    assert read_checkpoint(CHECKPOINT).step == 7


def test_a_full_disk_stops_the_run(refused, flags, monkeypatch):
    def save_unless_first(path, checkpoint):
        if checkpoint.step == 4:
            raise OSError(errno.ENOSPC, "No space left on device", str(path))
        save_checkpoint(path, checkpoint)

    monkeypatch.setattr(checkpoint_writer, "save_checkpoint", save_unless_first)
    assert "checkpoint.safetensors" in refused(*flags)
    assert not CHECKPOINT.exists()


def test_the_upload_has_the_job_s_context_and_its_error_ends_the_block(monkeypatch):
    url = ContextVar("url")
    url.set("the bucket")

    def upload():
        raise ConnectionError(url.get())

    monkeypatch.setattr(checkpoint_writer, "upload_outputs", upload)
    with pytest.raises(ConnectionError, match="the bucket"), CheckpointWriter(CHECKPOINT) as writer:
        writer.write_in_background(Checkpoint(step=1, state={"weight": np.ones(2)}))
