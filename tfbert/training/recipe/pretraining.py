"""The plan of a pretraining run: a flag comes first, and then the defaults here."""

import math

from tfbert.data.records.record_set import RecordSet
from tfbert.models.model import Model
from tfbert.pretrained.names import EMBEDDINGS_PREFIX, LINEAR_MLM_SCOPE, MLM_SCOPE
from tfbert.runtime.model_config import BertConfig
from tfbert.settings.pretrain import PretrainSettings
from tfbert.training.plan import PretrainingPlan
from tfbert.training.recipe.draft import Draft, count_dev_steps
from tfbert.training.workload import Batching, plan_batching

# The peak learning rate for encoders of up to this many layers times width.
_LEARNING_RATES_BY_SIZE = ((2 * 128, 3e-4), (4 * 256, 1e-4), (8 * 512, 5e-5), (math.inf, 2e-5))
_MIN_RATE_FROM_SCRATCH = 1e-4  # Google's, for base

_ENOUGH_STEPS = 300  # one pass over a small corpus is too few steps to learn anything
_MAX_EPOCHS = 30

# Among many close dev scores the best is a lucky one, so there is about one for each epoch.
_MAX_EVALUATIONS = 12
_LONG_EPOCH_STEPS = 1000  # a longer epoch may have several
_MIN_TRAIN_ROWS_PER_DEV_ROW = 2  # between evaluations, so that those stay cheap


def plan_pretraining(
    settings: PretrainSettings, start: Model, records: RecordSet
) -> PretrainingPlan:
    """Decides every setting of a pretraining run that its flags leave open."""
    draft = Draft(PretrainingPlan, settings)
    batching = plan_batching(settings, records, skip_copies=False)
    draft.set_defaults(
        learning_rate=_choose_learning_rate(settings, start.encoder),
        num_train_epochs=_choose_epochs(batching),
    )
    steps = draft.count_steps(batching)
    draft.set_defaults(eval_steps=_choose_eval_steps(steps, records, batching))
    if settings.task_adaptation:
        mlm_scope = LINEAR_MLM_SCOPE if settings.mlm_head == "linear" else MLM_SCOPE
        draft.set_defaults(trainable_prefixes=(EMBEDDINGS_PREFIX, mlm_scope))
    return draft.finish(start.encoder, records, batching)


def _choose_learning_rate(settings: PretrainSettings, encoder: BertConfig) -> float:
    size = encoder.num_hidden_layers * encoder.hidden_size
    rate = next(rate for max_size, rate in _LEARNING_RATES_BY_SIZE if size <= max_size)
    return max(rate, _MIN_RATE_FROM_SCRATCH) if settings.from_scratch else rate


def _choose_epochs(batching: Batching) -> float:
    """One epoch is enough for a large corpus, since the records hold `dupe_factor` passes."""
    small_corpus_epochs = min(_MAX_EPOCHS, _ENOUGH_STEPS / batching.epoch_steps)
    return max(1, small_corpus_epochs)


def _choose_eval_steps(steps: int, records: RecordSet, batching: Batching) -> int:
    interval = max(
        min(batching.epoch_steps, _LONG_EPOCH_STEPS),
        steps / _MAX_EVALUATIONS,
        _MIN_TRAIN_ROWS_PER_DEV_ROW * count_dev_steps(records, batching),
    )
    return math.ceil(interval)
