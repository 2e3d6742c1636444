"""The base of the decoders that read a long text in overlapping windows."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from .arrays import make_object_array
from .decoder import Decoder, Encoded, Forward, TruncationLimit, count_truncated
from .layout import Layout
from .task import Task
from .texts import Texts
from .tokenizer import Tokenizer, Tokens
from .vocabulary import Vocabulary
from .windows import (
    Windows,
    build_windows,
    compute_question_limit,
    concatenate_windows,
    split_by_example,
)

_MAX_EXAMPLES_AT_ONCE = 256  # whose outputs for every token are in memory


class WindowDecoder(Decoder, ABC):
    """An example is several records, the windows of its last text. A text before it is a question.

    Only questions are ever truncated.
    """

    @abstractmethod
    def merge_windows(self, task: Task, text: str, windows: Windows, outputs: np.ndarray) -> Any:
        """Returns one example's output, from the head's outputs for its windows.

        `outputs` has the shape (windows, max_seq_length, head outputs). Parquet must be able to
        hold the result.
        """

    def encode(self, task: Task, tokenizer: Tokenizer, texts: Texts, layout: Layout) -> Encoded:
        examples = build_windows(task, tokenizer, texts, layout.max_seq_length)
        features = concatenate_windows(examples)
        ids = [windows.ids for windows in examples]
        tokens = Tokens(np.concatenate(ids), np.fromiter(map(len, ids), np.int32))

        questions = texts[0] if len(texts) > 1 else []
        question_limit = compute_question_limit(task, tokenizer.vocabulary, layout.max_seq_length)
        is_truncated = tokenizer(questions).lengths > question_limit
        return Encoded(
            features,
            full_lengths=features.input_mask.sum(axis=1),
            texts=texts[-1:],
            tokens=[tokens],
            truncation_count=count_truncated(is_truncated),
            windows=examples,
        )

    def get_truncation_limit(
        self, task: Task, vocabulary: Vocabulary, layout: Layout
    ) -> TruncationLimit:
        question_limit = compute_question_limit(task, vocabulary, layout.max_seq_length)
        return TruncationLimit("questions", question_limit)

    def compute_outputs(self, task: Task, forward: Forward, encoded: Encoded) -> np.ndarray:
        merged = []
        for start in range(0, len(encoded.windows), _MAX_EXAMPLES_AT_ONCE):
            end = start + _MAX_EXAMPLES_AT_ONCE
            texts = encoded.texts[0][start:end]
            examples = encoded.windows[start:end]
            window_outputs = forward(concatenate_windows(examples), task.name)
            by_example = split_by_example(examples, window_outputs)
            for text, windows, outputs in zip(texts, examples, by_example, strict=True):
                merged.append(self.merge_windows(task, text, windows, outputs))
        return make_object_array(merged)
