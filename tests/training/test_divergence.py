from pathlib import Path

import numpy as np

from tfbert.training.checkpoint import read_checkpoint
from tfbert.training.schedule import Schedule


def test_a_nan_stops_the_run_and_leaves_the_last_good_checkpoint(
    refused, toy_model, toy_records, monkeypatch
):
    monkeypatch.setattr(Schedule, "rate", lambda _, step: 1e-3 if step < 5 else np.nan)
    message = refused(
        *("finetune", "--model", toy_model, "--records", toy_records, "--output_dir=run"),
        *("--num_train_steps=9", "--save_checkpoints_steps=2", "--train_batch_size=1"),
    )
    assert "Training diverged" in message
    checkpoint = read_checkpoint(Path("run/checkpoint.safetensors"))
    assert checkpoint.step == 4
    assert all(np.isfinite(each).all() for each in checkpoint.state.values())
