"""The choice for zero-shot and few-shot tasks with unlabelled texts, which are self-trained.

Few labels cannot tell encoders apart, so there is no trial, and the encoder stays frozen.
"""

import numpy as np

from tfbert.auto import candidates
from tfbert.auto.candidates import Candidate, describe_as_candidate, load_first_available
from tfbert.auto.choice import Choice
from tfbert.auto.reasons import Reasons
from tfbert.auto.situation import MIN_PROBE_ROWS, Situation
from tfbert.data.records.record_set import RecordSet
from tfbert.models.model import Model
from tfbert.runtime.errors import counted
from tfbert.runtime.features import featurize
from tfbert.runtime.tokenizer import build_tokenizer
from tfbert.training.workload import MIN_CHECKED_ROWS, SAMPLE_ROWS

_READING_TIME_SHARE = 0.75
_MAX_UNLABELLED_TEXTS = 10_000


def needs_only_self_training(situation: Situation) -> bool:
    """Tells whether every task has unlabelled texts, and neither a flag nor a head needs steps."""
    if situation.settings.has_length or _has_head_that_needs_steps(situation):
        return False
    unlabelled = situation.records.unlabelled
    return all(
        task.name in unlabelled and unlabelled[task.name].rows > 0
        for task in situation.records.tasks
    )


def _has_head_that_needs_steps(situation: Situation) -> bool:
    """Self-training fits only new linear heads, so any other would stay as it is."""
    head_kind = situation.settings.head
    named_model = situation.named_model
    if named_model and named_model.tasks:
        trained_names = {task.name for task in named_model.tasks}
        if any(task.name in trained_names for task in situation.records.tasks):
            return True
        has_labels = all(situation.records.has_labels(task) for task in situation.records.tasks)
        if has_labels:  # a zero-shot task inherits no kind of head
            head_kind = head_kind or named_model.config.head_kind
    return head_kind not in (None, "linear")


def choose_for_self_training(situation: Situation, reasons: Reasons) -> Choice:
    """Chooses the encoder, unless it is named, and how many unlabelled texts it has time for."""
    records = situation.records
    text_tokens = _measure_text_tokens(records)
    available_texts = max(pool.rows for pool in records.unlabelled.values())

    min_texts = min(available_texts, MIN_PROBE_ROWS)
    candidate, start = _load_encoder(situation, text_tokens, min_texts, reasons)

    text_count = situation.settings.head_fit_rows
    if not text_count:
        affordable_texts = _count_affordable_texts(situation, candidate, text_tokens)
        text_count = int(np.clip(affordable_texts, MIN_PROBE_ROWS, _MAX_UNLABELLED_TEXTS))
    subject = start.display_name if situation.named_model else f"Chose {start.name}. It"
    reasons.say(
        f"{subject} stays frozen, and reads {min(text_count, available_texts):,} of "
        f"the {counted(available_texts, 'unlabelled text')}."
    )
    return Choice(
        start=start,
        records=situation.candidate_records.open_for(start, records.layout.max_seq_length),
        preset={"pooling": situation.pooling, "head_fit_rows": text_count, "num_train_steps": 0},
        reasons=reasons.sentences,
    )


def _load_encoder(
    situation: Situation, text_tokens: float, min_texts: int, reasons: Reasons
) -> tuple[Candidate, Model]:
    """Returns the named model, or else the best candidate that can embed enough texts."""
    if situation.named_model:
        return describe_as_candidate(situation.named_model), situation.named_model
    ranking = _rank_candidates(situation, text_tokens, min_texts)
    [(candidate, start)] = load_first_available(ranking, reasons).items()
    return candidate, start


def _rank_candidates(situation: Situation, text_tokens: float, min_texts: int) -> list[Candidate]:
    """Lists those that can embed enough texts, the best first, and the fastest in any case."""
    if situation.candidate_records.is_multilingual:
        return [candidates.MULTILINGUAL]
    fastest, *slower = candidates.ENGLISH
    fast_enough = [
        candidate
        for candidate in reversed(slower)
        if _count_affordable_texts(situation, candidate, text_tokens) >= min_texts
    ]
    return [*fast_enough, fastest]


def _measure_text_tokens(records: RecordSet) -> float:
    """Returns the mean tokens of an unlabelled text, summed over the tasks."""
    tokens = 0.0
    for task in records.tasks:
        tokenizer = build_tokenizer(records.vocabulary, task.clean)
        texts = records.read_pool(task, SAMPLE_ROWS).texts
        features, _ = featurize(tokenizer, texts, records.layout)
        tokens += features.input_mask.sum(axis=1).mean()
    return tokens


def _count_affordable_texts(situation: Situation, candidate: Candidate, text_tokens: float) -> int:
    """Returns how many unlabelled texts a candidate can embed, beside all else that it reads."""
    workload = situation.workload
    labelled_tokens = (
        2 * workload.count_tokens("train")
        + 2 * workload.count_tokens("dev")
        + workload.count_tokens("test")
    )
    seconds = _READING_TIME_SHARE * situation.seconds
    affordable_tokens = seconds / situation.estimate_token_seconds(candidate)
    return int((affordable_tokens - labelled_tokens) / text_tokens) - MIN_CHECKED_ROWS
