"""The flags for sliding windows over long texts, and for the answers of question answering."""

from dataclasses import dataclass

from tfbert.settings.base import Settings, list_flags
from tfbert.settings.flags import flag


@dataclass(frozen=True, kw_only=True)
class WindowSettings(Settings):
    """The flags of Google's run_squad.py. A task stores them, and a later job may override them."""

    doc_stride: int | None = flag(
        None,
        "The stride of the sliding window over a long text, in tokens. Default: the task's, "
        "or else 128 for question answering and half a window for tagging.",
        at_least=1,
    )
    max_query_length: int | None = flag(
        None,
        "The maximum length of a question, in tokens. Default: the task's, or else 64.",
        at_least=1,
    )
    n_best_size: int | None = flag(
        None,
        "For question answering: how many start positions, end positions and answers to consider. "
        "Default: the task's, or else 20.",
        at_least=1,
    )
    max_answer_length: int | None = flag(
        None,
        "The maximum length of an answer, in tokens. Default: the task's, or else 30.",
        at_least=1,
    )
    version_2_with_negative: bool | None = flag(
        None,
        "Allow unanswerable questions, as in SQuAD 2.0. "
        "Default: true if any train question has no answer.",
    )
    null_score_diff_threshold: float | None = flag(
        None,
        "Predict no answer if the null score exceeds the best answer's score by more than this. "
        "Default: tuned on dev, or else 0.",
        above=-1e30,
    )


WINDOW_FLAGS = list_flags(WindowSettings)
# These decide what a record holds. The other window flags decide only how outputs are decoded.
RECORD_WINDOW_FLAGS = ("doc_stride", "max_query_length")
