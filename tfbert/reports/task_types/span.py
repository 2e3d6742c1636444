"""What a report shows of a question-answering task."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfbert.kinds.span_metrics import count_answer_words, score_answers
from tfbert.reports.drawing import BAR_COLOUR, build_integer_bins, draw_histogram
from tfbert.reports.marked_text import MarkedText, mark_spans
from tfbert.reports.task_types.base import TRAIN_LONGER_ADVICE, TaskView
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.decoder import Columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The groups of questions in the table, each with the most words that its answers have.
_LENGTH_GROUPS = {"no answer": 0, "1 word": 1, "2 or 3 words": 3, "4 to 7 words": 7, "more": np.inf}
_MAX_DRAWN_WORDS = 15


class SpanView(TaskView):
    """Shows the scores by the length of the answer, and each answer within its passage."""

    predictions_plot_title = "F1 of each question"

    def list_remarks(self, outputs: np.ndarray) -> list[str]:
        if any(self._decode(outputs)):
            return []
        return [f"It answers no question, so {TRAIN_LONGER_ADVICE}."]

    def build_score_tables(self, labels: np.ndarray, outputs: np.ndarray) -> dict[str, Columns]:
        scores = score_answers(labels, self._decode(outputs))  # [questions, metrics]
        group_ids = np.searchsorted(list(_LENGTH_GROUPS.values()), count_answer_words(labels))
        scores_by_group = {
            name: scores[group_ids == group_id]
            for group_id, name in enumerate(_LENGTH_GROUPS)
            if group_id in group_ids
        }
        table: Columns = {
            "true answer": list(scores_by_group),
            "questions": [len(group) for group in scores_by_group.values()],
        }
        for column, title in enumerate(self.kind.metrics.values()):
            table[title] = [float(group[:, column].mean()) for group in scores_by_group.values()]
        return {"By the answer's length": table}

    def score_mistakes(self, labels: np.ndarray, outputs: np.ndarray) -> Arrays:
        is_wholly_wrong = self._compute_f1(labels, outputs) == 0
        probabilities = np.array(self.kind.decode_columns(self.task, outputs)["probability"])
        return {"Most confident mistakes": np.where(is_wholly_wrong, probabilities, 0)}

    def build_mistake_columns(self, labels: np.ndarray, outputs: np.ndarray) -> Columns:
        return {
            "true": [label["text"][0] if len(label["text"]) else "(none)" for label in labels],
            "predicted": [answer or "(none)" for answer in self._decode(outputs)],
        }

    def mark_texts(self, texts: Sequence[str], label: Any, output: Any) -> list[MarkedText]:
        """Highlights the first true answer or, if there is none, the model's best candidate."""
        marked_question = mark_spans("question", texts[0], spans=())
        if len(label["text"]):
            name = "true"
            start = label["answer_start"][0]
            answer = label["text"][0]
        elif len(output["best"]):
            name = "best"
            start = output["best"][0]["start"]
            answer = output["best"][0]["text"]
        else:
            return [marked_question]
        span = start, start + len(answer), name
        return [marked_question, mark_spans("passage", texts[1], [span], focus=start)]

    def draw_labels(self, axes: "Axes", by_split: Mapping[str, np.ndarray]) -> None:
        """Draws how many words the answers have."""
        lengths = {
            split: np.minimum(count_answer_words(labels), _MAX_DRAWN_WORDS)
            for split, labels in by_split.items()
        }
        draw_histogram(axes, lengths, build_integer_bins(_MAX_DRAWN_WORDS + 1))
        axes.set(xlabel=f"words in the answer, up to {_MAX_DRAWN_WORDS} or more")

    def draw_predictions(self, axes: "Axes", labels: np.ndarray, outputs: np.ndarray) -> None:
        """Draws a histogram of the questions' F1."""
        axes.hist(self._compute_f1(labels, outputs), bins=10, range=(0, 1), color=BAR_COLOUR)
        axes.set(title=self.predictions_plot_title, xlabel="F1", ylabel="questions")

    def _compute_f1(self, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return score_answers(labels, self._decode(outputs))[:, 0]
