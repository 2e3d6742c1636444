import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests import toys
from tfbert.runtime.model_config import HeadConfig, ModelConfig
from tfbert.runtime.task import Task
from tfbert.training.first_weights import carry_over


def test_a_run_goes_on_with_its_head_and_a_fresh_schedule(command, toy_run, toy_table):
    command("make_records", "--data", toy_table, "--model", toy_run, "--max_seq_length=16")
    # The one step has the rate 0, as the first step of any warm-up has.
    flags = ("--num_train_steps=1", "--warmup_proportion=1", "--recipe=google", "--output_dir=next")
    printed = command("finetune", "--model", toy_run, *flags)
    assert "New weights: none. Carried over: the head of the task." in printed
    assert "Kept the weights of step 1," in printed
    np.testing.assert_equal(*(load_file(Path(r, "model.safetensors")) for r in (toy_run, "next")))
    assert json.loads(Path("next/metrics.json").read_text())["dev"]["overall"] > 0.9


def test_a_head_for_other_classes_is_new(toy_run, capsys):
    start = toys.loaded(toy_run)
    task = replace(start.tasks[0], classes=("x", "y", "z"))
    _, weights = carry_over(start, start.config, [task], seed=1)
    assert not weights["heads/label/output/bias"].any()
    assert capsys.readouterr().out == "New weights: the head of the task.\n"


def test_a_missing_pooler_is_new_and_named(tmp_path, capsys):
    tensors = {k: v for k, v in toys.huggingface_tensors().items() if not k.startswith("pooler")}
    start = toys.loaded(toys.save_huggingface(tmp_path / "m", tensors))
    _, weights = carry_over(
        start, ModelConfig(toys.CONFIG, (HeadConfig("a", 2),)), [Task("a")], seed=1
    )
    assert weights["bert/pooler/dense/kernel"].std() == pytest.approx(0.0176, rel=0.15)
    assert capsys.readouterr().out == "New weights: the pooler, the head of the task a.\n"


def test_a_run_cannot_overwrite_its_own_start(refused, toy_run, toy_records):
    flags = ("--model", toy_run, "--records", toy_records, "--output_dir", toy_run, "--overwrite")
    assert "which this run reads" in refused("finetune", *flags)
