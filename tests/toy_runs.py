"""Runs with random weights, for what needs a model of some shape and no training."""

from dataclasses import replace
from pathlib import Path

from tests import toys
from tfbert.io.json_and_toml import write_json
from tfbert.models.model import Model
from tfbert.models.run.description import Run, save_run
from tfbert.models.run.storage import save_model
from tfbert.pretrained.shapes import list_model_shapes
from tfbert.runtime.layout import Layout
from tfbert.runtime.model_config import HeadConfig, ModelConfig
from tfbert.runtime.task import Task
from tfbert.runtime.trained_task import TrainedTask

TEA = Task("tea", clean="html", classes=("bad", "fair", "good"))
SAME = Task("same", text=("a", "b"), classes=("0", "1"))
PRICE = Task("price", kind="regression", metric="pearson")
TOPICS = Task(
    "topics", kind="multilabel", metric="macro_f1", classes=("a", "b"), thresholds=(0.3, 0.8)
)
NAMES = Task(
    "names", kind="tagging", metric="entity_f1", classes=("O", "B-LOC", "I-LOC", "B-PER", "I-PER")
)
ANSWER = Task(
    "answer",
    text=("question", "context"),
    label="answers",
    kind="span",
    metric="f1",
    **{"doc_stride": 4, "max_query_length": 3, "n_best_size": 5, "max_answer_length": 4},
    version_2_with_negative=True,
)
HEADS = {
    "topics": HeadConfig("topics", 2, center=-0.5),
    "names": HeadConfig("names", 5, per_token=True),
    "answer": HeadConfig("answer", 2, per_token=True),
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
    folder="run",
    tasks=(TEA,),
    truncation="head+tail",
    prefix_id=None,
    config=toys.CONFIG,
    scale=0.4,
    **model,
):
    heads = tuple(HEADS[task.name] for task in tasks)
    # As in training, a head that reads every token gets no prefix.
    heads = tuple(head if head.per_token else replace(head, prefix_id=prefix_id) for head in heads)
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
    weights = toys.random_weights(list_model_shapes(run.model), scale=scale)
    model = Model(
        name=folder,
        config=run.model,
        vocabulary=run.vocabulary,
        layout=layout,
        weights=weights,
        trained_tasks=tuple(map(TrainedTask, tasks)),
    )
    save_model(run, model)
    scores = {task.name: {task.metric: 0.25} for task in tasks}
    write_json(run.folder / "metrics.json", {"dev": scores, "test": {}})
    return run.folder


def printed_code(output):
    return "\n".join(line[4:] for line in output.splitlines() if line.startswith("    "))
