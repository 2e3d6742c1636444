"""The loss of fine-tuning, with the studies' terms and weights."""

from collections.abc import Sequence

from tfbert.runtime.task import Task
from tfbert.training.losses import MultitaskObjective
from tfbert.training.plan import FinetuningPlan
from tfbert.training.studies.loss_weights import build_weighted_objective
from tfbert.training.studies.smart import build_smart_term


def add_study_losses(
    objective: MultitaskObjective, plan: FinetuningPlan, tasks: Sequence[Task]
) -> MultitaskObjective:
    """Returns the objective with the weights of the tasks' losses, and with SMART if it is on."""
    terms = objective.terms
    if plan.smart_noise:
        smart = build_smart_term(plan.settings, tasks, noise=plan.smart_noise)
        terms = (*terms, smart)
    return build_weighted_objective(terms, plan.settings, tasks)
