"""Decodes tagging: from the logits of tokens to a tag for each word, and on to entities."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .activations import log_softmax, softmax
from .arrays import make_object_array
from .class_decoder import parse_class_values
from .decisions import take_confidence
from .decoder import Columns
from .tags import OUTSIDE, build_within_token_scores, decode_tag_ids, find_best_tags, find_entities
from .task import Task
from .window_decoder import WindowDecoder
from .windows import Windows
from .words import Words, find_word_offsets

WordOffsets = Sequence[tuple[int, int]]  # where each word starts and ends, in characters


class FirstTokens(NamedTuple):
    """Where the first token of each of a text's words stands in the text's windows."""

    has_token: np.ndarray  # (words,): the tokenizer drops some, such as control characters
    # These two have an entry for each word that has a token.
    positions: np.ndarray  # as window * max_seq_length + position
    shares_token: np.ndarray  # with the word before, as characters of Japanese may


class TagDecoder(WindowDecoder):
    """Tags a word at its first token, in the window where that token has the most context."""

    def merge_windows(self, task: Task, text: str, windows: Windows, outputs: np.ndarray) -> Any:
        """Returns the words' `tags` and `log_probabilities`, and a raw text's `entities` too."""
        word_offsets = locate_words(text)
        logits = _gather_word_logits(task, _match_words(text, word_offsets, windows), outputs)
        tag_ids = _choose_tag_ids(task, logits)
        output = _build_output(task, logits, tag_ids)
        if isinstance(text, Words):
            return output
        if all(tag == OUTSIDE for tag in output["tags"]):
            return output | {"entities": []}
        word_confidences = take_confidence(softmax(logits), tag_ids)
        entities = _list_entities(task, text, word_offsets, output["tags"], word_confidences)
        return output | {"entities": entities}

    def decide(self, task: Task, outputs: np.ndarray) -> np.ndarray:
        """Returns a list of tags for each example."""
        return make_object_array(list(output["tags"]) for output in outputs)

    def decode_columns(self, task: Task, outputs: np.ndarray) -> Columns:
        """Predicts entities for a raw text, and tags for a text that was given as words."""
        values = dict(zip(task.classes, parse_class_values(task), strict=True))
        predictions = []
        for output in outputs:
            if "entities" in output:
                predictions.append(output["entities"])
            else:
                predictions.append([values.get(tag, tag) for tag in output["tags"]])
        return {"prediction": predictions}


def locate_words(text: str) -> WordOffsets:
    """Returns where each word starts and ends: as the text was given, or else by the usual rule."""
    return text.offsets if isinstance(text, Words) else find_word_offsets(text)


def find_first_tokens(text: str, windows: Windows) -> FirstTokens:
    """Finds the token at which each of the text's words is tagged."""
    return _match_words(text, locate_words(text), windows)


def _match_words(text: str, word_offsets: WordOffsets, windows: Windows) -> FirstTokens:
    # This runs for every text, and `np.r_`, `np.diff` and arrays of tuples are slow to set up.
    bounds = np.fromiter(chain.from_iterable(word_offsets), np.int64)
    word_starts, word_ends = bounds.reshape(-1, 2).T
    # The first token that ends after a word's start is the word's, unless it starts after the word.
    next_tokens = np.searchsorted(windows.offsets[:, 1], word_starts, side="right")
    token_starts = np.concatenate((windows.offsets[:, 0], [len(text)]))
    has_token = token_starts[next_tokens] < word_ends
    first_tokens = next_tokens[has_token]
    shares_token = np.zeros(len(first_tokens), bool)
    shares_token[1:] = first_tokens[1:] == first_tokens[:-1]
    return FirstTokens(has_token, positions=windows.homes[first_tokens], shares_token=shares_token)


def decode_word_tags(task: Task, logits: np.ndarray) -> dict[str, Any]:
    """Returns a text's `tags` and flat `log_probabilities`, from logits of shape (words, tags)."""
    return _build_output(task, logits, _choose_tag_ids(task, logits))


def find_entity_spans(
    task: Task, tags: Sequence[str], word_offsets: WordOffsets
) -> list[tuple[int, int, str]]:
    """Returns each entity's start and end in characters, and its type."""
    spans = []
    for entity_type, first_word, end_word in find_entities(task.classes, tags):
        start = word_offsets[first_word][0]
        end = word_offsets[end_word - 1][1]
        spans.append((start, end, entity_type))
    return spans


def _choose_tag_ids(task: Task, logits: np.ndarray) -> np.ndarray:
    # A hub's tagger may have learned IOB1 or BIOES, so each of its words takes its likeliest tag.
    return logits.argmax(axis=1) if task.is_imported else find_best_tags(task.classes, logits)


def _build_output(task: Task, logits: np.ndarray, tag_ids: np.ndarray) -> dict[str, Any]:
    return {
        "tags": decode_tag_ids(task.classes, tag_ids),
        "log_probabilities": log_softmax(logits, axis=1).ravel(),
    }


def _list_entities(
    task: Task,
    text: str,
    word_offsets: WordOffsets,
    tags: Sequence[str],
    word_confidences: np.ndarray,
) -> list[dict[str, Any]]:
    """Returns a raw text's entities. Each has the confidence of its least confident word."""
    spans = find_entity_spans(task, tags, word_offsets)
    word_ranges = find_entities(task.classes, tags)
    return [
        {
            "text": text[start:end],
            "type": entity_type,
            "start": start,
            "end": end,
            "confidence": float(word_confidences[words.first : words.end].min()),
        }
        for (start, end, entity_type), words in zip(spans, word_ranges, strict=True)
    ]


def _gather_word_logits(task: Task, first_tokens: FirstTokens, outputs: np.ndarray) -> np.ndarray:
    """Returns logits of shape (words, tags). A word without a token favours no tag."""
    has_token, positions, shares_token = first_tokens
    token_logits = outputs.reshape(-1, len(task.classes))[positions]

    # A later word of the same token continues the tag of the first, so B-X counts for I-X there.
    if shares_token.any():
        continued = token_logits[shares_token, :, None] + build_within_token_scores(task.classes)
        token_logits[shares_token] = continued.max(axis=1)

    word_logits = np.zeros((len(has_token), len(task.classes)), np.float32)
    word_logits[has_token] = token_logits
    return word_logits
