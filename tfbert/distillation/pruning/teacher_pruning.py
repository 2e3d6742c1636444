"""The main path of pruning: time the teacher, drop its top layers, and prune the rest.

It takes one round. More rounds, with or without training between them, gain nothing that lasts
through the distillation.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from tfbert.distillation.pruning.cost_model import (
    CostModel,
    choose_allowance,
    fit_cost_model,
    time_models,
)
from tfbert.distillation.pruning.curvature import measure_curvatures
from tfbert.distillation.pruning.last_norm import align_last_norm
from tfbert.distillation.pruning.sample import draw_sample
from tfbert.distillation.pruning.sublayers import keep_lowest_layers
from tfbert.distillation.pruning.surgeon import prune_to_seconds
from tfbert.io.console import say, warn, wrap_paragraph
from tfbert.models.model import Model
from tfbert.models.tensorflow_backend import if_out_of_memory
from tfbert.pretrained.pruned import describe_pruning
from tfbert.runtime.errors import counted
from tfbert.runtime.texts import Texts
from tfbert.training.setup import FinetuningSetup

_NEARLY_REACHED = 0.85  # of --speedup


@dataclass(frozen=True)
class PruningRequest:
    """What the flags decide about pruning."""

    speedup: float
    sample_tokens: int


@if_out_of_memory("Pruning", "Use a smaller teacher, or records of a lower --max_seq_length.")
def prune_teacher(
    setup: FinetuningSetup,
    request: PruningRequest,
    teacher: Model,
    timed_texts: Mapping[str, Texts],
) -> Model:
    """Returns `setup.model`, which is still the whole teacher, as small as --speedup needs.

    The teacher itself is timed, with its n-gram models, on the `timed_texts` of each task.
    """
    whole = setup.model
    costs = fit_cost_model(whole.encoder, time_models(teacher, whole.layout, timed_texts))
    say(wrap_paragraph(_describe_costs(costs, whole.encoder.num_hidden_layers)))
    allowance = choose_allowance(whole.encoder, costs, request.speedup)

    model = keep_lowest_layers(whole, allowance.depth)
    say(f"Pruning its lowest {counted(allowance.depth, 'layer')}.")
    batches = draw_sample(setup, request.sample_tokens)
    curvatures = measure_curvatures(model, batches, setup.plan.settings.random_seed)
    model = prune_to_seconds(model, curvatures, costs, allowance.feature_seconds)
    model = align_last_norm(model, teacher=whole, batches=batches)

    _report_student(model, costs, request.speedup)
    return model


def _describe_costs(costs: CostModel, teacher_depth: int) -> str:
    base_share = costs.base_seconds / costs.teacher_seconds
    fixed_share = teacher_depth * costs.layer_seconds / costs.teacher_seconds
    return (
        f"In int8 on this CPU, the teacher predicts {1 / costs.teacher_seconds:,.0f} texts per "
        f"second. Reading a text takes {base_share:.0%} of that time, and the layers' fixed costs "
        f"take {fixed_share:.0%}. The rest goes by their heads and units."
    )


def _report_student(student: Model, costs: CostModel, speedup: float) -> None:
    expected_speedup = costs.estimate_speedup(student.encoder.layer_sizes)
    expectation = f"It should have {expected_speedup:.1f} times the teacher's throughput."
    say(wrap_paragraph(f"{describe_pruning(student.encoder)} {expectation}"))
    if expected_speedup < _NEARLY_REACHED * speedup:
        warn(
            f"--speedup {speedup:g} is out of reach for this teacher and these texts. Pruning does "
            "not speed up the reading of a text, and it leaves at least one thin layer."
        )
