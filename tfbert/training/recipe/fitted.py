"""`--recipe fitted`, the default: its values go by the model's size, the rows and the classes."""

import math
from typing import NamedTuple

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.heads.linear_probe.fitting import can_probe
from tfbert.kinds import kind_of
from tfbert.models.model import Model
from tfbert.runtime.model_config import BertConfig
from tfbert.training.plan import FinetuningPlan
from tfbert.training.recipe.draft import Draft, count_dev_steps
from tfbert.training.workload import Batching


class SizeDefaults(NamedTuple):
    """The defaults for encoders up to some size."""

    max_size: float  # layers times width
    learning_rate: float
    head_learning_rate: float
    enough_steps: int  # what a small table gets


# Without bias correction, Adam's first few hundred steps are several times their learning rate,
# which a strong encoder does not bear.
_TINY = SizeDefaults(2 * 128, learning_rate=3e-4, head_learning_rate=3e-3, enough_steps=300)
_DEFAULTS_BY_SIZE = (
    _TINY,
    SizeDefaults(4 * 256, learning_rate=1e-4, head_learning_rate=1e-3, enough_steps=200),
    SizeDefaults(12 * 384, learning_rate=4e-5, head_learning_rate=5e-4, enough_steps=100),
    SizeDefaults(math.inf, learning_rate=2e-5, head_learning_rate=5e-4, enough_steps=100),
)
_TINY_CLASSIFIER_RATE_FACTOR = 1 / 2  # at its whole learning rate, it memorises a small table
_RETRAINING_RATE_FACTOR = 1 / 3

_MANY_ROWS = 50_000  # or more
_MAX_FEW_CLASSES = 10

_MIN_EPOCHS = 2
_MAX_EPOCHS = 15
_EPOCHS_PER_BIT = 0.7  # of a label

_MIN_PROBE_ROWS = 4096
_MAX_PROBE_ROWS = 16_384
_PROBE_ROWS_PER_CLASS = 128

_PATIENCE = 3
_MAX_EVALUATIONS = 6
_MIN_TRAIN_ROWS_PER_DEV_ROW = 4  # between evaluations, so that those stay cheap


def apply_fitted_recipe(
    draft: Draft[FinetuningPlan], start: Model, records: RecordSet, batching: Batching
) -> None:
    """Gives the recipe's values to the settings that are still open."""
    learning_rate, head_learning_rate = _choose_learning_rates(start, records, batching)
    draft.set_defaults(
        learning_rate=learning_rate,
        head_learning_rate=head_learning_rate,
        num_train_epochs=_choose_epochs(start, records, batching),
        patience=0 if draft.has_length else _PATIENCE,  # a given length is trained to its end
        head_fit_rows=_choose_probe_rows(draft, records),
        reset_pooler=_should_reset_pooler(draft, start, records),
        ngrams=True,
        dropout=0.0,
    )
    steps = draft.count_steps(batching)
    draft.set_defaults(eval_steps=_choose_eval_steps(steps, records, batching))


def get_size_defaults(config: BertConfig) -> SizeDefaults:
    """Returns the learning rates, and the steps for a small table, that suit an encoder's size."""
    size = config.num_hidden_layers * config.hidden_size
    return next(defaults for defaults in _DEFAULTS_BY_SIZE if size <= defaults.max_size)


def round_learning_rate(learning_rate: float) -> float:
    """Rounds a learning rate to two significant digits."""
    return float(f"{learning_rate:.2g}")


def count_base_epochs(records: RecordSet, batching: Batching) -> float:
    """Returns the epochs for a table that is large enough to give them enough steps.

    The more a label says, the longer it takes to learn, and the later it is overfitted.
    """
    if batching.total_rows >= _MANY_ROWS:
        return _MIN_EPOCHS
    label_bits = math.log2(max(_count_classes(records)))
    task_type_epochs = max(kind_of(task).epochs for task in records.tasks)
    return max(_MIN_EPOCHS, 1 + _EPOCHS_PER_BIT * label_bits, task_type_epochs)


def has_many_classes(records: RecordSet) -> bool:
    """Tells whether every task has over ten classes among its train rows."""
    return min(_count_classes(records)) > _MAX_FEW_CLASSES


def _choose_learning_rates(
    start: Model, records: RecordSet, batching: Batching
) -> tuple[float, float]:
    """Returns the peak learning rates of the encoder and of the heads, to two digits."""
    defaults = get_size_defaults(start.encoder)
    encoder_rate = defaults.learning_rate
    head_rate = defaults.head_learning_rate
    if defaults is _TINY and batching.total_rows < _MANY_ROWS:
        all_have_classes = min(_count_classes(records)) > 1
        if all_have_classes:
            encoder_rate *= _TINY_CLASSIFIER_RATE_FACTOR
    trained_names = {task.name for task in start.tasks}
    if all(task.name in trained_names for task in records.tasks):
        encoder_rate *= _RETRAINING_RATE_FACTOR
        head_rate *= _RETRAINING_RATE_FACTOR
    return round_learning_rate(encoder_rate), round_learning_rate(head_rate)


def _choose_epochs(start: Model, records: RecordSet, batching: Batching) -> float:
    """A small table gets more epochs, so that it has enough steps to learn."""
    steps_factor = max(kind_of(task).steps_factor for task in records.tasks)
    enough_steps = get_size_defaults(start.encoder).enough_steps * steps_factor
    small_table_epochs = min(_MAX_EPOCHS, enough_steps / batching.epoch_steps)
    return max(count_base_epochs(records, batching), small_table_epochs)


def _choose_probe_rows(draft: Draft[FinetuningPlan], records: RecordSet) -> int:
    has_linear_heads = draft.get("head", "linear") == "linear"
    if not has_linear_heads or not any(can_probe(task) for task in records.tasks):
        return 0
    rows = _PROBE_ROWS_PER_CLASS * max(_count_classes(records))
    return min(max(_MIN_PROBE_ROWS, rows), _MAX_PROBE_ROWS)


def _should_reset_pooler(draft: Draft[FinetuningPlan], start: Model, records: RecordSet) -> bool:
    """Next-sentence prediction has taught the pooler to keep little, and many classes need much."""
    reads_pooler = draft.get("pooling", "pooler") == "pooler" and start.encoder.pooler == "tanh"
    if start.tasks or not reads_pooler:
        return False
    heads = [
        kind_of(task).build_head_config(task, records.train(task).labels) for task in records.tasks
    ]
    output_counts = [head.outputs for head in heads if not head.per_token]
    return min(output_counts, default=0) > _MAX_FEW_CLASSES


def _choose_eval_steps(steps: int, records: RecordSet, batching: Batching) -> int:
    min_interval = max(_MIN_TRAIN_ROWS_PER_DEV_ROW * count_dev_steps(records, batching), 1)
    evaluations = max(1, min(_MAX_EVALUATIONS, int(steps / min_interval)))
    return math.ceil(steps / evaluations)


def _count_classes(records: RecordSet) -> list[int]:
    """Counts the classes that occur in each task's train rows. Without classes, the count is 1."""
    counts = []
    for task in records.tasks:
        class_ids = kind_of(task).get_class_ids(records.train(task).labels)
        counts.append(int(np.count_nonzero(np.bincount(class_ids))))
    return counts
