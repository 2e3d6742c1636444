"""Starting a run's new heads from a fit, and judging that fit where there is no dev or test."""

from dataclasses import dataclass, field

import pandas as pd

from tfbert.configs.weights import Weights, head_output
from tfbert.kinds import kind_of
from tfbert.records.record_set import RecordSet
from tfbert.runs.folder import CHECKPOINT_FILE, Run
from tfbert.runs.start import Start
from tfbert.settings.training import FinetuneSettings
from tfbert.tables.arrays import as_column
from tfbert.tasks import Task
from tfbert.training.compiling import repays_reading
from tfbert.training.distribution.cluster import Cluster
from tfbert.training.evaluation.adjusting import rescaled
from tfbert.training.frozen import FrozenEncoder, cross_validated, fit_order, fitted_head, folds_of
from tfbert.training.workload import workload

# A fit's weights are large, so the encoder's first steps would throw its logits about. Scaling
# them down changes no answer.
_DAMPING = 1 / 3
_LEAST_TEXTS = 4  # to cross-validate


@dataclass(frozen=True)
class StartedHeads:
    weights: Weights  # the whole model's
    cross_validation: dict[str, pd.DataFrame] = field(default_factory=dict)  # rows, by task


def start_heads(
    run: Run,
    weights: Weights,
    start: Start,
    records: RecordSet,
    settings: FinetuneSettings,
    cluster: Cluster,
    encoder: FrozenEncoder | None = None,
) -> StartedHeads:
    """`encoder` is one of this very model that has read some rows already."""
    count, in_part = settings.head_fit_rows, settings.recipe == "fitted"
    known = {task: list(start.shared_outputs(run.model, task, in_part)) for task in run.tasks}
    tasks = [task for task in run.tasks if len(known[task]) < run.model.head(task.name).outputs]
    tasks = [task for task in tasks if kind_of(task).fit_head]
    if not count or not tasks:
        return StartedHeads(weights)
    weights, judged = dict(weights), {}
    if cluster.is_chief:
        xla = repays_reading(run.model.encoder, workload(records).tokens("train", count))
        encoder = encoder or FrozenEncoder(run.model, weights, records, settings.random_seed, xla)
        for task in tasks:
            head = run.model.head(task.name)
            if not (run.folder / CHECKPOINT_FILE).exists():  # which has later weights
                weights |= fitted_head(encoder, task, head, weights, count, known[task])
                has_logits = kind_of(task).output_factor
                if settings.num_train_steps != 0 and has_logits and not known[task]:
                    weights = dict(rescaled(weights, task, _DAMPING))
            # Without dev, the temperature comes from the folds, even where test gives the score.
            has_dev = len(records.splits["dev"][task.name])
            needs_folds = not (has_dev or known[task] or head.per_token)
            if needs_folds and records.train_groups(task).nunique() >= _LEAST_TEXTS:
                judged[task.name] = _cross_validation(
                    run, encoder, records, task, count, settings.random_seed
                )
    names = [name for task in tasks for name in head_output(task.name)]
    return StartedHeads(weights | {n: cluster.broadcast(weights[n]) for n in names}, judged)


def _cross_validation(
    run: Run, encoder: FrozenEncoder, records: RecordSet, task: Task, count: int, seed: int
) -> pd.DataFrame:
    vectors, labels = encoder.vectors(task, count)
    rows = records.rows("train", task, fit_order(records, task, seed)[: len(labels)])
    folds = folds_of(task, labels, rows["group"].to_numpy())
    outputs = cross_validated(task, run.model.head(task.name), vectors, labels, folds)
    return rows.assign(leaked=False, label=as_column(labels), output=as_column(outputs), fold=folds)
