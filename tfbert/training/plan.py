"""Filling in what the user left open: the model's heads, the rate and the number of steps."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tfbert.datasets.tasks import Task
from tfbert.errors import TfbertError
from tfbert.model.config import BertConfig, Head, Model
from tfbert.records.record_set import RecordSet
from tfbert.settings import FinetuneSettings
from tfbert.training.optimizer import Schedule

# Up to this many layers times width: the peak rate, and the epochs.
_BY_SIZE = (
    (2 * 128, 2e-4, 3),
    (4 * 256, 1e-4, 3),
    (8 * 512, 5e-5, 3),
    (math.inf, 2e-5, 3),
)
# A few epochs of a small table are too few steps to learn anything.
_ENOUGH_STEPS, _MOST_EPOCHS = 300, 30
_MOST_EVALUATIONS = 12


@dataclass(frozen=True)
class Plan:
    settings: FinetuneSettings
    schedule: Schedule
    batch_sizes: dict[str, int]  # by task
    epochs: float
    eval_steps: int


def make_plan(settings: FinetuneSettings, config: BertConfig, records: RecordSet) -> Plan:
    size = config.num_hidden_layers * config.hidden_size
    rate, epochs = next((rate, epochs) for most, rate, epochs in _BY_SIZE if size <= most)
    batch_sizes = {task.name: settings.train_batch_size for task in records.tasks}
    epoch_steps = max(len(train) / batch_sizes[t] for t, train in records.splits["train"].items())
    default_epochs = max(epochs, min(_MOST_EPOCHS, _ENOUGH_STEPS / epoch_steps))
    steps = settings.num_train_steps or max(
        1, int(epoch_steps * (settings.num_train_epochs or default_epochs) + 1e-9)
    )

    eval_steps = settings.eval_steps
    if eval_steps is None:
        # Train on at least twice the dev set's size between scores, so that scoring stays cheap.
        dev_steps = sum(map(len, records.splits["dev"].values())) / sum(batch_sizes.values())
        eval_steps = math.ceil(max(steps / _MOST_EVALUATIONS, 2 * dev_steps))
    schedule = Schedule(
        settings.learning_rate or rate, steps, int(steps * settings.warmup_proportion)
    )
    return Plan(settings, schedule, batch_sizes, steps / epoch_steps, eval_steps)


def make_model(settings: FinetuneSettings, config: BertConfig, records: RecordSet) -> Model:
    _check_fit(settings, config, records)
    heads = tuple(_head(task, records.splits["train"][task.name].labels) for task in records.tasks)
    model = Model(config, heads, settings.pooling)
    if (rate := settings.dropout) is None:
        return model
    config = replace(config, hidden_dropout_prob=rate, attention_probs_dropout_prob=rate)
    return replace(model, encoder=config, head_dropout=rate)


def _head(task: Task, labels: np.ndarray) -> Head:
    if task.kind == "classification":
        return Head(task.name, len(task.classes))
    # A power of ten leaves the usual scales, such as 0 to 5, and their losses as they are.
    scale = 10.0 ** round(math.log10(labels.std(dtype=np.float64)))
    return Head(task.name, 1, float(labels.mean(dtype=np.float64)), scale)


def _check_fit(settings: FinetuneSettings, config: BertConfig, records: RecordSet) -> None:
    length = records.layout.max_seq_length
    if settings.max_seq_length not in (None, length):
        raise TfbertError(
            f"--max_seq_length is {settings.max_seq_length}, but {records.path} has length "
            f"{length}. Drop the flag, or give it to make_records."
        )
    if length > config.max_position_embeddings:
        raise TfbertError(
            f"{records.path} has length {length}, but the model has only "
            f"{config.max_position_embeddings} positions. Run make_records again with "
            f"--max_seq_length {config.max_position_embeddings} or less."
        )
    if config.type_vocab_size < 2 and any(len(task.text) == 2 for task in records.tasks):
        raise TfbertError(
            f"{records.path} holds pairs, but the model has one segment type. Choose another model."
        )
