"""The first stage of fine-tuning: which tasks get a linear probe, and the heads that it fits.

The probe gives a new head its first weights. Where dev is small or absent, it is also
cross-validated, and its folds stand in for held-out rows.
"""

from dataclasses import dataclass

from tfbert.data.records.record_set import RecordSet
from tfbert.heads.calibration.calibrator import Scaling, scale_head
from tfbert.heads.linear_probe.cross_validation import CrossValidation
from tfbert.heads.linear_probe.fitting import can_probe
from tfbert.heads.linear_probe.probe import ProbeRequest, can_self_train, probe_task
from tfbert.heads.linear_probe.train_vectors import TrainVectors
from tfbert.kinds import kind_of
from tfbert.kinds.class_balance import get_balance_strength
from tfbert.models.engines import EngineUse
from tfbert.models.model import Model
from tfbert.models.run.description import Run
from tfbert.models.run.files import CHECKPOINT_FILE
from tfbert.models.run.results import ClassOverview
from tfbert.pretrained.names import get_head_output_names
from tfbert.pretrained.weights import Weights
from tfbert.runtime.task import Task
from tfbert.training.first_weights import match_earlier_outputs
from tfbert.training.plan import FinetuningPlan
from tfbert.training.setup import FinetuningSetup
from tfbert.training.time_estimates.xla import should_compile_inference
from tfbert.training.workload import measure_workload

# A probe's weights are large, so the encoder's first steps would throw its logits about. Scaling
# them down changes no prediction.
_DAMPING = Scaling(factor=1 / 3)
# A smaller dev split makes calibration overconfident, because it also selected the checkpoint.
_MIN_DEV_ROWS = 100
_MAX_ROWS_BESIDE_DEV = 1024  # that are cross-validated beside a small dev split


@dataclass(frozen=True)
class ProbedModel:
    """The model with its fitted heads, and what else the probe has found, by task."""

    model: Model
    cross_validations: dict[str, CrossValidation]
    overviews: dict[str, dict[str, ClassOverview]]  # of the tasks without any labels


def probe_heads(
    setup: FinetuningSetup, run: Run, train_vectors: TrainVectors | None
) -> ProbedModel:
    """Probes each task that needs it. The chief does the work, and sends the heads to all."""
    model = setup.model
    # A checkpoint has later weights for the heads. The folds must still be made again.
    resumes = bool(setup.plan.num_train_steps) and (run.folder / CHECKPOINT_FILE).exists()
    if train_vectors is None or model.config.added_ids:  # a trial knew of no task prefixes
        train_vectors = _open_train_vectors(setup)

    weights: Weights = dict(model.weights)
    cross_validations = {}
    overviews = {}
    own_tasks = model.tasks if setup.cluster.is_chief else ()
    for task in own_tasks:
        request = _plan_probe(task, setup, resumes=resumes)
        result = probe_task(request, model, setup.records, train_vectors)
        if result.layer:
            kernel_name, bias_name = get_head_output_names(task.name)
            weights = {**weights, kernel_name: result.layer.kernel, bias_name: result.layer.bias}
            is_new_classifier = task.kind == "classification" and not request.kept_outputs
            if is_new_classifier and setup.plan.num_train_steps:
                weights = scale_head(weights, model.config.head(task.name), _DAMPING)
        if result.cross_validation:
            cross_validations[task.name] = result.cross_validation
        if result.overview:
            overviews[task.name] = result.overview

    head_names = [name for task in model.tasks for name in get_head_output_names(task.name)]
    chief_heads = {name: setup.cluster.broadcast(weights[name]) for name in head_names}
    return ProbedModel(model.with_weights({**weights, **chief_heads}), cross_validations, overviews)


def is_cross_validated(task: Task, setup: FinetuningSetup) -> bool:
    """Returns whether the task's probe will have folds."""
    return _plan_probe(task, setup, resumes=False).cross_validated_rows > 0


def has_small_dev(task: Task, records: RecordSet, plan: FinetuningPlan) -> bool:
    """Returns whether dev is too small to calibrate on. With --calibrate, dev alone decides."""
    if plan.calibrate is not None:
        return False
    has_ensemble = plan.ngrams and kind_of(task).is_sequence_level
    needs_calibration = task.kind == "classification" or has_ensemble
    return needs_calibration and 0 < len(records.splits["dev"][task.name]) < _MIN_DEV_ROWS


def _plan_probe(task: Task, setup: FinetuningSetup, *, resumes: bool) -> ProbeRequest:
    plan = setup.plan
    records = setup.records
    config = setup.model.config
    is_student = setup.transfer_set is not None

    kept_outputs = match_earlier_outputs(setup.start, config, task, in_part=plan.recipe == "fitted")
    has_new_outputs = len(kept_outputs) < config.head(task.name).outputs
    needs_fit = has_new_outputs and plan.head_fit_rows > 0 and can_probe(task)
    is_new_head = needs_fit and not kept_outputs

    rows = plan.head_fit_rows or _MAX_ROWS_BESIDE_DEV
    cross_validated_rows = 0
    if records.has_labels(task):
        if is_new_head and not records.has("dev", task) and not kind_of(task).has_windows:
            # The temperature comes from the folds, even where test gives the score.
            cross_validated_rows = rows
        elif has_small_dev(task, records, plan) and not is_student:
            # A student is far better than a probe of its encoder, whose folds would mislead.
            cross_validated_rows = min(rows, _MAX_ROWS_BESIDE_DEV)

    may_self_train = is_new_head and not is_student and not config.added_ids
    return ProbeRequest(
        task=task,
        rows=rows,
        fits_head=needs_fit and not resumes,
        kept_outputs=tuple(kept_outputs),
        self_trains=may_self_train and can_self_train(task, records),
        cross_validated_rows=cross_validated_rows,
        balance=get_balance_strength(task, plan.settings),
        seed=plan.settings.random_seed,
        xla=plan.settings.allows_xla,
    )


def _open_train_vectors(setup: FinetuningSetup) -> TrainVectors:
    plan = setup.plan
    tokens = measure_workload(setup.records).count_tokens(
        "train", plan.head_fit_rows or _MAX_ROWS_BESIDE_DEV
    )
    return TrainVectors(
        setup.model,
        setup.records,
        seed=plan.settings.random_seed,
        use=EngineUse.PROBING if setup.model.config.has_token_head else EngineUse.SCORING,
        xla=should_compile_inference(plan.settings, setup.model.encoder, tokens),
    )
