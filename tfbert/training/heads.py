"""Starting a run's new heads from a fit, and judging that fit where dev is small or absent."""

from dataclasses import dataclass, field

import pandas as pd

from tfbert.configs.weights import Weights, head_output
from tfbert.datasets.examples import texts_of
from tfbert.kinds import kind_of
from tfbert.records.record_set import RecordSet
from tfbert.runs.folder import CHECKPOINT_FILE, Run
from tfbert.runs.start import Start
from tfbert.settings.training import FinetuneSettings
from tfbert.tables.arrays import as_column
from tfbert.tasks import Task
from tfbert.training.compiling import repays_reading
from tfbert.training.distribution.cluster import Cluster
from tfbert.training.evaluation.adjusting import has_small_dev, rescaled
from tfbert.training.frozen import FrozenEncoder, cross_validated, fit_order, fitted_head, folds_of
from tfbert.training.workload import workload

# A fit's weights are large, so the encoder's first steps would throw its logits about. Scaling
# them down changes no answer.
_DAMPING = 1 / 3
_LEAST_TEXTS = 4  # to cross-validate
_ROWS_TO_JUDGE = 1024  # beside a small dev split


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
    tasks = [task for task in tasks if count and kind_of(task).fit_head]
    # Without dev, the temperature comes from the folds, even where test gives the score.
    without_dev = [task for task in tasks if not len(records.splits["dev"][task.name])]
    judged = [t for t in without_dev if not (known[t] or run.model.head(t.name).per_token)]
    if "teacher" not in run.settings:  # a student is far better than its own frozen encoder
        judged += [task for task in run.tasks if has_small_dev(task, records, settings)]
    if not tasks and not judged:
        return StartedHeads(weights)
    weights, folded, seed = dict(weights), {}, settings.random_seed
    has_later_weights = settings.num_train_steps != 0 and (run.folder / CHECKPOINT_FILE).exists()
    if cluster.is_chief:
        rows = count or _ROWS_TO_JUDGE
        xla = repays_reading(run.model.encoder, workload(records).tokens("train", rows))
        encoder = encoder or FrozenEncoder(run.model, weights, records, seed, xla)
        for task in () if has_later_weights else tasks:
            head = run.model.head(task.name)
            weights |= fitted_head(encoder, task, head, weights, rows, known[task])
            if settings.num_train_steps != 0 and kind_of(task).output_factor and not known[task]:
                weights = dict(rescaled(weights, task, _DAMPING))
        for task in judged:
            most = rows if task in without_dev else min(rows, _ROWS_TO_JUDGE)
            if (found := _cross_validation(run, encoder, records, task, most, seed)) is not None:
                folded[task.name] = found
    names = [name for task in tasks for name in head_output(task.name)]
    return StartedHeads(weights | {n: cluster.broadcast(weights[n]) for n in names}, folded)


def _cross_validation(
    run: Run, encoder: FrozenEncoder, records: RecordSet, task: Task, count: int, seed: int
) -> pd.DataFrame | None:
    """Of the rows that the encoder has not been trained on, if there are enough."""
    vectors, labels = encoder.vectors(task, count)
    rows = records.rows("train", task, fit_order(records, task, seed)[: len(labels)])
    is_new = ~records.seen_before.is_trained(task, texts_of(rows))
    vectors, labels, rows = vectors[is_new], labels[is_new], rows[is_new].reset_index(drop=True)
    if rows["group"].nunique() < _LEAST_TEXTS:
        return None
    folds = folds_of(task, labels, rows["group"].to_numpy())
    outputs = cross_validated(task, run.model.head(task.name), vectors, labels, folds)
    return rows.assign(leaked=False, label=as_column(labels), output=as_column(outputs), fold=folds)
