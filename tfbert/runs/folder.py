"""The run folder, which holds all that prediction needs."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from tfbert.datasets.tasks import Task
from tfbert.errors import TfbertError, listing
from tfbert.files import read_versioned, write_versioned
from tfbert.model.config import Model
from tfbert.model.weights import Weights
from tfbert.outputs import whole_file
from tfbert.settings.choices import Clean, Pooling
from tfbert.text.features import Layout
from tfbert.text.vocabulary import VOCAB_FILE, Vocabulary, read_vocabulary

RUNS_FOLDER = Path("runs")
RUN_FILE = "run.json"
WEIGHTS_FILE = "model.safetensors"
METRICS_FILE = "metrics.json"
DETAILS_FILE = "details.json"
REPORT_FILE = "report.html"
CHECKPOINT_FILE = "checkpoint.safetensors"
TENSORBOARD_FOLDER = "tensorboard"
_FORMAT, _VERSION = "run", 1


@dataclass(frozen=True)
class Run:
    folder: Path
    model: Model
    tasks: tuple[Task, ...]
    vocabulary: Vocabulary
    layout: Layout
    settings: dict[str, Any]  # the job's, with every default filled in
    fingerprints: dict[str, str]  # of the records and the pretrained weights

    def task(self, name: str | None) -> Task:
        """The named task, or the only one."""
        names = [task.name for task in self.tasks]
        if not names:
            raise TfbertError(
                f"{self.folder} is a pretraining run, which has no task to answer. "
                f"First run: finetune --model {self.folder}"
            )
        if name is None and len(names) == 1:
            return self.tasks[0]
        if name not in names:
            problem = "has several tasks" if name is None else f"has no task {name!r}"
            raise TfbertError(f"{self.folder} {problem}. Give --task one of: {listing(names, 50)}.")
        return self.tasks[names.index(name)]

    def clean(self, task: Task | None) -> Clean:
        """The task's clean-up. Embeddings have no task, and get what all of the tasks agree on."""
        kinds = {each.clean for each in ([task] if task else self.tasks)}
        return kinds.pop() if len(kinds) == 1 else "none"

    def pooled_by(self, pooling: Pooling | None) -> "Run":
        """For embeddings. Pretraining has no pooling of its own, so its default is the mean."""
        pooling = pooling or (self.model.pooling if self.tasks else "mean")
        return replace(self, model=replace(self.model, pooling=pooling))


def described(run: Run) -> dict[str, Any]:
    """What run.json holds."""
    return {
        "model": asdict(run.model),
        "tasks": [asdict(task) for task in run.tasks],
        "layout": asdict(run.layout),
        "do_lower_case": run.vocabulary.do_lower_case,
        "settings": run.settings,
        "fingerprints": run.fingerprints,
    }


def save_run(run: Run) -> None:
    write_versioned(run.folder / RUN_FILE, _FORMAT, _VERSION, described(run))
    run.vocabulary.save(run.folder)


def is_finished(folder: Path) -> bool:
    return (folder / METRICS_FILE).exists() and not (folder / CHECKPOINT_FILE).exists()


def read_description(folder: Path) -> dict[str, Any]:
    if not (folder / RUN_FILE).is_file():
        problem = f"has no {RUN_FILE}" if folder.exists() else "does not exist"
        raise TfbertError(f"{folder} {problem}. Name a folder that finetune or pretrain wrote.")
    return read_versioned(folder / RUN_FILE, _FORMAT, _VERSION)


def read_run(folder: Path) -> Run:
    fields = read_description(folder)
    return Run(
        folder,
        Model.from_json(fields["model"]),
        tuple(map(Task.from_json, fields["tasks"])),
        read_vocabulary(folder / VOCAB_FILE, fields["do_lower_case"]),
        Layout(**fields["layout"]),
        fields["settings"],
        fields["fingerprints"],
    )


def save_weights(run: Run, weights: Weights) -> None:
    with whole_file(run.folder / WEIGHTS_FILE) as partial:
        partial.write_bytes(save(dict(weights)))


def read_weights(run: Run) -> dict[str, np.ndarray]:
    path = run.folder / WEIGHTS_FILE
    if not path.is_file():
        raise TfbertError(
            f"{run.folder} has not finished training. "
            "To resume it, run its command again with this folder as --output_dir."
        )
    try:
        return load_file(path)
    except SafetensorError as error:
        raise TfbertError(f"{path} is cut short or damaged. Copy the run again.") from error
