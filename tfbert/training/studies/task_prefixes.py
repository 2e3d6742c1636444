"""Chooses each task's prefix: a token after [CLS] that tells the encoder which task it reads.

A prefix is a word of the vocabulary, or a new token. `runtime/task_prefix.py` inserts it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfbert.data.records.record_set import RecordSet
from tfbert.io.console import say
from tfbert.pretrained.names import WORD_EMBEDDINGS
from tfbert.pretrained.weights import Weights, initialize_weights
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.model_config import ModelConfig
from tfbert.runtime.task import Task
from tfbert.runtime.tokenizer import build_tokenizer
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.training.plan import FinetuningPlan


def apply_task_prefixes(
    config: ModelConfig, weights: Weights, plan: FinetuningPlan, records: RecordSet
) -> tuple[ModelConfig, Weights]:
    """Returns the config and the weights with the prefixes that --task_prefix asks for, or none."""
    eligible_tasks = [task for task in records.tasks if not config.head(task.name).per_token]
    if plan.task_prefix != "none" and len(eligible_tasks) < len(config.heads):
        say("A token-level task gets no prefix, because a prefix would shift its labels.")

    if plan.task_prefix == "token":
        vocabulary_size = len(records.vocabulary)
        seed = plan.settings.random_seed
        return _add_prefix_tokens(config, weights, vocabulary_size=vocabulary_size, seed=seed)

    prefix_ids = {}
    if plan.task_prefix == "word" and eligible_tasks:
        prefix_ids = _choose_prefix_words(eligible_tasks, records.vocabulary)
    heads = tuple(replace(head, prefix_id=prefix_ids.get(head.task)) for head in config.heads)
    return replace(config, heads=heads), weights


def _choose_prefix_words(tasks: Sequence[Task], vocabulary: Vocabulary) -> dict[str, int]:
    """Returns the id of each task's `prefix` or, where it has none, of its name."""
    words = [task.prefix or task.name for task in tasks]
    tokenize = build_tokenizer(vocabulary)
    prefix_ids = {}
    for task, piece_ids in zip(tasks, tokenize(words).to_list(), strict=True):
        # A prefix is one token, so a word of several pieces gives its first.
        prefix_ids[task.name] = piece_ids[0] if piece_ids else vocabulary.unknown_id

    description = listing(
        f"{vocabulary.tokens[token_id]!r} for {task}" for task, token_id in prefix_ids.items()
    )
    distinct_known_ids = set(prefix_ids.values()) - {vocabulary.unknown_id}
    if len(distinct_known_ids) < len(prefix_ids):
        raise TfbertError(
            "Each task needs a different word of the vocabulary as its prefix, but the prefixes "
            f"are {description}. Set `prefix` in the task file and make the records again, or use "
            "--task_prefix token."
        )
    say(f"Prefixes: {description}.")
    return prefix_ids


def _add_prefix_tokens(
    config: ModelConfig, weights: Weights, *, vocabulary_size: int, seed: int
) -> tuple[ModelConfig, Weights]:
    """Appends a row to the embedding matrix for each task that needs a prefix token.

    The new ids lie past the vocabulary, so no text can spell them.
    """
    blocks = [weights[WORD_EMBEDDINGS]]
    next_id = len(blocks[0])
    heads = []
    for head in config.heads:
        # An earlier run may have trained a token for this task, which then keeps it.
        has_token = head.prefix_id is not None and head.prefix_id >= vocabulary_size
        if has_token or head.per_token:
            heads.append(head)
            continue
        name = f"prefix/{head.task}"
        shapes = {name: (1, config.encoder.hidden_size)}
        blocks.append(initialize_weights(shapes, config.encoder, seed)[name])
        heads.append(replace(head, prefix_id=next_id))
        next_id += 1

    embeddings = np.concatenate(blocks)
    encoder = replace(config.encoder, vocab_size=len(embeddings))
    config = replace(config, encoder=encoder, heads=tuple(heads))
    return config, {**weights, WORD_EMBEDDINGS: embeddings}
