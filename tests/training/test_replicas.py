"""Runs as a program too, because devices can only be split before TensorFlow starts."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import tfbert
from tfbert.runs.start import load_start

EVERY_METHOD = [
    *("--head=mlp", "--loss_weighting=uncertainty", "--class_weights=balanced"),
    *("--smart=adversarial", "--smart_noise=0.01", "--smart_step=0.05", "--task_prefix=token"),
]


def test_two_replicas_train_the_same_weights_as_one(command, toy_model, multitask_records):
    # The odd batch leaves the second replica with filler.
    flags = ["finetune", f"--model={toy_model}", f"--records={multitask_records}", *EVERY_METHOD]
    flags += ["--dropout=0", "--train_batch_size=3", "--num_train_steps=3", "--eval_steps=0"]
    flags += ["--average_weights=false"]
    command(*flags, "--output_dir=one")
    printed = subprocess.check_output(
        [
            sys.executable,
            "-m",
            "tests.training.test_replicas",
            *flags,
            "--output_dir",
            Path("two").resolve(),
        ],
        cwd=Path(__file__).parents[2],
        text=True,
    )
    assert "2 replicas" in printed

    one, two = (load_file(f"{run}/model.safetensors") for run in ("one", "two"))
    first = load_start(tfbert.FinetuneSettings(model=toy_model)).bert.weights
    assert np.abs(one["bert/pooler/dense/kernel"] - first["bert/pooler/dense/kernel"]).max() > 5e-4
    assert one["heads/score/log_sigma"] != 0
    for name, value in one.items():
        np.testing.assert_allclose(two[name], value, atol=2e-5, err_msg=name)


if __name__ == "__main__":
    import tensorflow as tf

    from tfbert.cli import main

    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    sys.exit(main())
