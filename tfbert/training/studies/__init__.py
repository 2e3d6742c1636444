"""The methods of the two studies that tfbert reproduces. A run has each only if a flag asks for it.

One study fine-tunes on the Fine Foods reviews, and the other on CS224N's three tasks at once.
docs/studies.md has their results, and docs/multitask.md explains the methods.

    task_prefixes.py   --task_prefix: a token after [CLS] that names the task
    loss_weights.py    --loss_weighting: fixed or learned weights for the tasks' losses
    smart.py           --smart: a loss term that keeps outputs steady under small perturbations

The main path calls `apply_task_prefixes` and the two functions below, and knows no more of them.
The rest of the studies lives with the code that it is an option of:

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
from tfbert.runtime.task import Task
from tfbert.settings.finetune import FinetuneSettings
from tfbert.training.losses import MultitaskObjective
from tfbert.training.plan import FinetuningPlan
from tfbert.training.studies.loss_weights import build_weighted_objective
from tfbert.training.studies.smart import DEFAULT_NOISE, build_smart_term


def choose_study_defaults(
    settings: FinetuneSettings, earlier: Model, tasks: Sequence[Task]
) -> dict[str, Any]:
    """Returns the defaults of the studies' flags, for a run that starts from `earlier`."""
    defaults: dict[str, Any] = {"smart_noise": DEFAULT_NOISE.get(settings.smart)}
    # A head that carries over has only ever read its texts behind its prefix.
    earlier_names = {task.name for task in earlier.tasks}
    keeps_a_head = any(task.name in earlier_names for task in tasks)
    if earlier.run and keeps_a_head:
        defaults["task_prefix"] = get_run_settings(earlier.run).task_prefix
    return defaults


def add_study_losses(
    objective: MultitaskObjective, plan: FinetuningPlan, tasks: Sequence[Task]
) -> MultitaskObjective:
    """Returns the objective with the weights of the tasks' losses, and with SMART if it is on."""
    terms = objective.terms
    if plan.smart_noise:
        smart = build_smart_term(plan.settings, tasks, noise=plan.smart_noise)
        terms = (*terms, smart)
    return build_weighted_objective(terms, plan.settings, tasks)
