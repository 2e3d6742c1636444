"""The model that a run trains: the heads for its tasks, their prefixes, and its first weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfbert.configs.model import BertConfig, ModelConfig
from tfbert.configs.weights import POOLER, WORDS, Weights, new_weights
from tfbert.console import say
from tfbert.errors import TfbertError, listing
from tfbert.kinds import kind_of
from tfbert.records.record_set import RecordSet
from tfbert.runs.limits import check_nsp, limits_of
from tfbert.runs.start import Start
from tfbert.settings.training import FinetuneSettings, PretrainSettings, TrainingSettings
from tfbert.tasks import Task
from tfbert.text.subwords import plain_tokenizer
from tfbert.text.vocabulary import Vocabulary


def pretraining_model(
    settings: PretrainSettings, start: Start, records: RecordSet
) -> tuple[ModelConfig, Weights]:
    train = records.splits["train"].values()
    stored = max(each.predictions for each in train)
    if settings.max_predictions_per_seq not in (None, stored):
        raise TfbertError(
            f"--max_predictions_per_seq is {settings.max_predictions_per_seq}, but {records.path} "
            f"has {stored}. Drop the flag, or give it to make_records."
        )
    has_pairs = all(each.labels.min() >= 0 for each in train)
    if has_pairs and not settings.task_adaptation:
        check_nsp(limits_of(start.bert.config), records.vocabulary, "Make the records again with")
    model = ModelConfig(
        _encoder(settings, start.bert.config, records),
        heads=(),
        mlm="linear" if settings.mlm_head == "linear" else "tied",
        nsp=has_pairs and not settings.task_adaptation,
    )
    return start.fitted(model, (), settings.random_seed)


def finetuning_model(
    settings: FinetuneSettings, start: Start, records: RecordSet
) -> tuple[ModelConfig, Weights]:
    seed, config = settings.random_seed, _encoder(settings, start.bert.config, records)
    train = records.splits["train"]
    heads = tuple(kind_of(task).head(task, train[task.name].labels) for task in records.tasks)
    pooling, head_kind = settings.pooling or "pooler", settings.head or "linear"
    model = ModelConfig(config, heads, pooling, head_kind=head_kind)
    if settings.head_fit_rows:  # a fitted head's weights are large, and would magnify the noise
        model = replace(model, head_dropout=0.0)
    if settings.dropout is not None:
        model = replace(model, head_dropout=settings.dropout)
    model, weights = start.fitted(model, records.tasks, seed, settings.recipe == "fitted")
    if settings.reset_pooler:
        weights |= {k: v for k, v in _plain_pooler(config.hidden_size).items() if k in weights}

    takers = [task for task in records.tasks if not model.head(task.name).per_token]
    if settings.task_prefix != "none" and len(takers) < len(heads):
        say("A task that reads every token gets no prefix, which would move its labels.")
    if settings.task_prefix == "token":
        return _with_new_tokens(model, weights, len(records.vocabulary), seed)
    words = _words(takers, records.vocabulary) if settings.task_prefix == "word" and takers else {}
    heads = tuple(replace(head, prefix_id=words.get(head.task)) for head in model.heads)
    return replace(model, heads=heads), weights


def _plain_pooler(width: int) -> dict[str, np.ndarray]:
    """Halved, most values stay where tanh is nearly straight."""
    kernel, bias = np.eye(width, dtype=np.float32) / 2, np.zeros(width, np.float32)
    return {f"{POOLER}/kernel": kernel, f"{POOLER}/bias": bias}


def _words(tasks: Sequence[Task], vocabulary: Vocabulary) -> dict[str, int]:
    """A prefix is one token, so a word of several pieces gives its first."""
    pieces = plain_tokenizer(vocabulary)([task.prefix or task.name for task in tasks]).to_list()
    unknown = vocabulary.unknown_id
    ids = {task.name: (each or [unknown])[0] for task, each in zip(tasks, pieces, strict=True)}
    shown = listing(f"{vocabulary.tokens[index]!r} for {task}" for task, index in ids.items())
    if len(set(ids.values()) - {unknown}) < len(ids):
        raise TfbertError(
            f"Each task needs a known word of its own as its prefix, but they are {shown}. "
            "Set `prefix` in the task file and make the records again, or use --task_prefix token."
        )
    say(f"Prefixes: {shown}.")
    return ids


def _with_new_tokens(
    model: ModelConfig, weights: Weights, known: int, seed: int
) -> tuple[ModelConfig, Weights]:
    """New rows of the embedding table, past the vocabulary, so that no text can spell them."""
    rows, heads = [weights[WORDS]], []
    for head in model.heads:
        is_new = head.prefix_id is None or head.prefix_id < known  # else an earlier run trained one
        if is_new and not head.per_token:
            head = replace(head, prefix_id=sum(map(len, rows)))
            shapes = {f"prefix/{head.task}": (1, model.encoder.hidden_size)}
            rows += new_weights(shapes, model.encoder, seed).values()
        heads.append(head)
    table = np.concatenate(rows)
    config = replace(model.encoder, vocab_size=len(table))
    return replace(model, encoder=config, heads=tuple(heads)), {**weights, WORDS: table}


def _encoder(settings: TrainingSettings, config: BertConfig, records: RecordSet) -> BertConfig:
    """The config with the run's dropout, once it is known to fit the records."""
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
    if (rate := settings.dropout) is None:
        return config
    return replace(config, hidden_dropout_prob=rate, attention_probs_dropout_prob=rate)
