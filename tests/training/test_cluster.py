"""However a batch is divided among replicas and workers, it trains the same weights."""

import json
import re
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

from tests import processes, toys
from tests.outputs import curves, weights
from tfbert.cli import main
from tfbert.training.cluster import StopCheck

pytestmark = pytest.mark.xla

EVERY_METHOD = [
    *("--head=mlp", "--loss_weighting=uncertainty", "--class_weights=balanced"),
    *("--smart=adversarial", "--smart_noise=0.01", "--smart_step=0.05", "--task_prefix=token"),
]
WORKS = ("single", "multitask", "pretraining")


@pytest.fixture(scope="module")
def commands(toy_model, toy_records, multitask_records, pretraining_records):
    both = [f"--model={toy_model}", "--dropout=0", "--num_train_steps=3", "--eval_steps=0"]
    finetune, three = ["finetune", *both, "--average_weights=false"], "--train_batch_size=3"
    return {
        # A batch of one leaves the second replica with no example, and one of three with filler.
        "single": [
            *finetune,
            f"--records={toy_records}",
            "--train_batch_size=1",
            "--calibrate=false",
        ],
        "multitask": [
            *finetune,
            f"--records={multitask_records}",
            three,
            *("--recipe=google", "--learning_rate=3e-4"),
            *EVERY_METHOD,
        ],
        "pretraining": ["pretrain", *both, f"--records={pretraining_records}", three],
    }


@pytest.fixture(scope="module")
def alone(commands, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    processes.compile_graphs(True)  # as in the runs that these are compared with
    with patch("tfbert.models.engines._MAX_LIGHT_WIDTH", 0):  # ONNX Runtime rounds otherwise
        for work, flags in commands.items():
            assert main([*flags, f"--output_dir={folder / work}"]) == 0
    return folder


def assert_same_training(run, expected):
    assert weights(run).keys() == weights(expected).keys()
    for name, value in weights(expected).items():
        np.testing.assert_allclose(weights(run)[name], value, atol=2e-5, err_msg=f"{run} {name}")
    for tag in ("loss", "gradient_norm"):
        assert curves(run, "train")[tag] == pytest.approx(curves(expected, "train")[tag], rel=1e-3)


def as_on_google_cloud():
    first, second = json.loads(processes.tf_configs()[0])["cluster"]["worker"]
    cluster = {"master": [first], "worker": [second]}
    return [json.dumps({"cluster": cluster, "task": {"type": t, "index": 0}}) for t in cluster]


def start_all(commands, prelude="", **options):
    """One process runs the commands in turn, since workers take a while to find each other."""
    *earlier, last = ([*flags, f"--output_dir={work}"] for work, flags in commands.items())
    prelude += f"\nfrom tfbert.cli import main\nfor each in {earlier}: assert main(each) == 0"
    return processes.start(*last, prelude=prelude, **options)


@pytest.mark.parametrize("work", WORKS)
def test_the_runs_to_compare_move_far_more_than_the_tolerance(alone, toy_model, work):
    name = "bert/encoder/layer_0/output/dense/kernel"
    first = toys.loaded(toy_model).weights
    assert np.abs(weights(alone / work)[name] - first[name]).max() > 5e-4


def test_two_replicas_and_two_workers_train_the_same_weights_as_one(commands, alone):
    for folder in ("split", "chief", "other"):
        Path(folder).mkdir()
    split = start_all(commands, "split_the_cpu()", cwd="split")
    workers = [
        start_all(commands, cwd=folder, is_fresh=folder == "other", TF_CONFIG=config)
        for folder, config in zip(("chief", "other"), as_on_google_cloud(), strict=True)
    ]
    assert processes.finish(split).count("2 replicas") == 3
    for worker in workers:
        assert processes.finish(worker).count("2 replicas over 2 workers") == 3
    assert not list(Path("other").iterdir())
    for work in WORKS:
        assert_same_training(f"split/{work}", alone / work)
        assert_same_training(f"chief/{work}", alone / work)


@pytest.mark.parametrize(("work", "parts"), [("multitask", 2), ("pretraining", 4)])
def test_accumulated_gradients_give_the_whole_batch_s_update(command, commands, alone, work, parts):
    command(*commands[work], f"--gradient_accumulation_steps={parts}", "--output_dir=run")
    assert_same_training("run", alone / work)


def test_workers_stop_together_and_resume_together(commands, alone):
    flags = [*commands["single"], "--save_checkpoints_steps=1", "--output_dir=run"]
    Path("other").mkdir()  # the workers share no disk

    def start_both(*preludes):
        pairs = zip(preludes, (".", "other"), processes.tf_configs(), strict=True)
        return [processes.start(*flags, prelude=p, cwd=d, TF_CONFIG=c) for p, d, c in pairs]

    chief, other = start_both("", "signal_at_step('SIGTERM', 1)")
    assert "Saved step 1" in processes.finish(chief, 2)
    processes.finish(other, 143)

    chief, other = start_both("", "signal_at_step('SIGKILL', 2)")
    assert "error: Another worker has ended" in processes.finish(chief, 2)
    processes.finish(other, -9)

    chief, other = start_both("kill_before_naming('checkpoint')", "")
    assert "error: Another worker has ended" in processes.finish(other, 2)
    processes.finish(chief, -9)

    # The kill after step 2 may have cut off the chief's last exchange, and so its save.
    [steps, same] = (re.findall(r"from step (\d)", processes.finish(w)) for w in start_both("", ""))
    assert steps == same
    assert steps in (["1"], ["2"])
    assert_same_training("run", alone / "single")


def test_a_worker_with_another_command_is_refused(commands):
    chief, other = (
        processes.start(*commands["single"], f"--weight_decay={n}", TF_CONFIG=config)
        for n, config in enumerate(processes.tf_configs())
    )
    assert "The chief has --weight_decay 0.0 (not 1.0)" in processes.finish(other, 2)
    assert "Another worker has ended" in processes.finish(chief, 2)


@pytest.mark.parametrize(
    "config",
    [
        "worker 0",
        {"cluster": {"worker": ["a:1", "b:1"]}},
        {"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 2}},
        {"cluster": {"worker": ["a", "b"]}, "task": {"type": "worker", "index": 0}},
        {"cluster": {"worker": ["a:1"], "ps": ["b:1"]}, "task": {"type": "worker", "index": 0}},
    ],
)
def test_a_wrong_tf_config_gets_an_example(refused, commands, monkeypatch, config):
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    assert "write it like" in refused(*commands["single"])


def test_workers_exchange_a_stop_every_few_seconds_and_not_at_every_step(monkeypatch):
    step, exchanges = 0, []
    monkeypatch.setattr("tfbert.training.cluster.time", SimpleNamespace(monotonic=lambda: step / 8))
    cluster = SimpleNamespace(
        size=2, is_chief=True, sum_over_workers=lambda *a: exchanges.append(step) or a
    )
    must_stop = StopCheck(cluster)
    for step in range(1, 100):
        if must_stop(step >= 20):
            break
    assert exchanges == [1, 17, 33]


def test_a_worker_counts_once_however_many_replicas_it_has():
    processes.python("""
        import tensorflow as tf
        from tfbert.training.multi_worker import MultiWorkerCluster

        [cpu] = tf.config.list_physical_devices("CPU")
        eight_devices = [tf.config.LogicalDeviceConfiguration()] * 8
        tf.config.set_logical_device_configuration(cpu, eight_devices)
        strategy = tf.distribute.MirroredStrategy([f"CPU:{index}" for index in range(8)])
        assert MultiWorkerCluster(strategy, size=1).sum_over_workers(1, 16, 0) == [1, 16, 0]
        assert MultiWorkerCluster(strategy, size=2).sum_over_workers(1, 16, 0) == [2, 32, 0]
    """)


def test_all_replicas_share_one_trace_of_the_step(commands):
    prelude = """
split_the_cpu()
from tfbert.training.optimizer import AdamWeightDecay
from tfbert.training.losses import PretrainingObjective

def announce(owner, name):
    real = getattr(owner, name)
    setattr(owner, name, lambda *arguments: print("Traced", name) or real(*arguments))

announce(PretrainingObjective, "__call__")
announce(AdamWeightDecay, "apply_gradients")
"""
    flags = *commands["pretraining"], "--xla=false"
    printed = processes.finish(processes.start(*flags, prelude=prelude))
    assert "2 replicas" in printed
    assert printed.count("Traced __call__") == 1
    assert printed.count("Traced apply_gradients") == 1
