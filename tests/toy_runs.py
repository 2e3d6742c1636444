"""Runs with random weights, for what needs a model of some shape and no training."""

from dataclasses import replace
from pathlib import Path

from tests import toys
from tfbert.configs.model import HeadConfig, ModelConfig
from tfbert.configs.weights import model_shapes
from tfbert.files import write_json
from tfbert.runs.folder import Run, save_run, save_weights
from tfbert.tasks import Task
from tfbert.text.features import Layout

TEA = Task("tea", clean="html", classes=("bad", "fair", "good"))
SAME = Task("same", text=("a", "b"), classes=("0", "1"))
PRICE = Task("price", kind="regression", metric="pearson")
HEADS = {
    "tea": HeadConfig("tea", 3),
    "same": HeadConfig("same", 2),
    "price": HeadConfig("price", 1, 30.0, 10.0),
}

SHORT = ["The tea was GREAT.", "stale jam, awful bread", "thé", "okay", "x [SEP] y"]
AWKWARD = [
    *("", " ", "\x00\u200b", "great<br />jam &amp; tea &#x41;", "茶 😀", "a" * 300),
    *(" ".join(toys.FILLERS[n:] + toys.FILLERS * n) for n in range(4)),
]


def make_run(
    folder="run", tasks=(TEA,), truncation="head+tail", prefix_id=None, config=toys.CONFIG, **model
):
    heads = tuple(replace(HEADS[task.name], prefix_id=prefix_id) for task in tasks)
    settings = {"model": "/home/someone/toy", "init_checkpoint": None, "num_train_steps": 1}
    settings["records"] = "records/toy"
    layout = Layout(16, truncation)
    run = Run(
        Path(folder),
        ModelConfig(config, heads, **model),
        tasks,
        toys.VOCABULARY,
        layout,
        settings,
        {"records": "", "first_weights": ""},
    )
    save_run(run)
    save_weights(run, toys.random_weights(model_shapes(run.model), scale=0.4))
    scores = {task.name: {task.metric: 0.25} for task in tasks}
    write_json(run.folder / "metrics.json", {"dev": scores, "test": {}})
    return run.folder


def printed_code(output):
    return "\n".join(line[4:] for line in output.splitlines() if line.startswith("    "))
