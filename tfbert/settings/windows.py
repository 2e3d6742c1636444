"""The flags of run_squad.py. They are keys of a task, which each later job may set anew."""

from dataclasses import dataclass, fields

from tfbert.settings.checks import flag
from tfbert.settings.common import Settings


@dataclass(frozen=True, kw_only=True)
class WindowSettings(Settings):
    doc_stride: int | None = flag(
        None,
        "Tokens from one window of a long text to the next. "
        "Default: the task's, or else 128 for a passage and half a window for tagging.",
        at_least=1,
    )
    max_query_length: int | None = flag(
        None, "The most tokens of a question. Default: the task's, or else 64.", at_least=1
    )
    n_best_size: int | None = flag(
        None,
        "How many starts, ends and answers to consider. Default: the task's, or else 20.",
        at_least=1,
    )
    max_answer_length: int | None = flag(
        None, "The most tokens of an answer. Default: the task's, or else 30.", at_least=1
    )
    version_2_with_negative: bool | None = flag(
        None, "Whether a question may have no answer. Default: whether a train question has none."
    )
    null_score_diff_threshold: float | None = flag(
        None,
        "Give no answer where its score beats the best answer's by more than this. "
        "Default: the best on dev, or else 0.",
        above=-1e30,
    )


WINDOW_FLAGS = tuple(each.name for each in fields(WindowSettings) if each.name != "overwrite")
# These decide what a record holds. The others decide only how outputs are read.
OF_RECORDS = ("doc_stride", "max_query_length")
KIND_KEYS = ("label_separator", *WINDOW_FLAGS)  # which only some kinds of task have
