"""The methods of the two studies that tfbert reproduces. A run has each only if a flag asks for it.

One study fine-tunes on the Fine Foods reviews, and the other on CS224N's three tasks at once.
docs/benchmarks/studies.md has their results, and docs/how-to/multitask.md explains the methods.

    task_prefixes.py   --task_prefix: a token after [CLS] that names the task
    loss_weights.py    --loss_weighting: fixed or learned weights for the tasks' losses
    smart.py           --smart: a loss term that keeps outputs steady under small perturbations
    objective.py       adds those two to the loss of fine-tuning

The main path calls `apply_task_prefixes`, `add_study_losses` and the two functions below, and knows
no more of them. The rest of the studies lives with the code that it is an option of:

    settings/studies.py              their flags
    models/multitask_model.py        the deeper heads of --head
    training/batches/finetuning.py   --task_sampling
    runtime/task_prefix.py           inserts a prefix, in training and in inference
    data/builtin/                    their data sets
    grids/                           runs their cells, and compares the results
"""

from collections.abc import Sequence
from typing import Any

from tfbert.models.model import Model
from tfbert.models.run.settings import get_run_settings
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.task import Task
from tfbert.settings.finetune import FinetuneSettings

# The default of --smart_noise, for each form. The authors' noise only starts an ascent: by itself
# it is far too small to have an effect.
_DEFAULT_NOISE = {"adversarial": 1e-5, "random": 0.1}
_MAX_TASKS_LISTED = 50


def choose_study_defaults(
    settings: FinetuneSettings, earlier: Model, tasks: Sequence[Task]
) -> dict[str, Any]:
    """Returns the defaults of the studies' flags, for a run that starts from `earlier`."""
    defaults: dict[str, Any] = {"smart_noise": _DEFAULT_NOISE.get(settings.smart)}
    # A head that carries over has only ever read its texts behind its prefix.
    earlier_names = {task.name for task in earlier.tasks}
    keeps_a_head = any(task.name in earlier_names for task in tasks)
    if earlier.run and keeps_a_head:
        defaults["task_prefix"] = get_run_settings(earlier.run).task_prefix
    return defaults


def check_task_weights(settings: FinetuneSettings, tasks: Sequence[Task]) -> None:
    """Refuses a name in --task_weights that is no task's."""
    names = [task.name for task in tasks]
    for name in settings.task_weights or {}:
        if name not in names:
            listed = listing(names, _MAX_TASKS_LISTED)
            raise TfbertError(f"--task_weights names {name!r}, but the tasks are {listed}.")
