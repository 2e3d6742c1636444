"""What a report shows of a tagging task."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfbert.kinds.tagging import list_tag_types
from tfbert.kinds.tagging_metrics import compute_word_losses, pair_tags
from tfbert.reports.drawing import Confusion, draw_class_shares
from tfbert.reports.marked_text import MarkedText, mark_spans
from tfbert.reports.task_types.base import TRAIN_LONGER_ADVICE, TaskView
from tfbert.reports.task_types.class_scores import ClassCounts, NamedCounts, tabulate_class_scores
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.decoder import Columns
from tfbert.runtime.tag_decoder import find_entity_spans
from tfbert.runtime.tags import OUTSIDE, find_entities, get_entity_type, has_entities

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Keeps a wrong text in the list of mistakes, even if the task knows none of its true tags.
_MIN_MISTAKE_SCORE = 1e-9


class TaggingView(TaskView):
    """Shows the scores of each type of entity, and a text's true and predicted entities."""

    predictions_plot_title = "Confusion matrix"

    def list_remarks(self, outputs: np.ndarray) -> list[str]:
        predicted_tags = {tag for output in outputs for tag in output["tags"]}
        if len(predicted_tags) != 1:
            return []
        [tag] = predicted_tags
        return [f"It tags every word {tag!r}, so {TRAIN_LONGER_ADVICE}."]

    def count_classes(self, labels: np.ndarray, predictions: np.ndarray) -> NamedCounts:
        classes = self.task.classes
        correct = Counter[str]()
        actual = Counter[str]()
        predicted = Counter[str]()
        for true_tags, predicted_tags in pair_tags(labels, predictions):
            true_entities = set(find_entities(classes, true_tags))
            predicted_entities = set(find_entities(classes, predicted_tags))
            correct.update(entity.type for entity in true_entities & predicted_entities)
            actual.update(entity.type for entity in true_entities)
            predicted.update(entity.type for entity in predicted_entities)

        names = sorted(actual.keys() | predicted.keys())
        counts = ClassCounts(
            correct=np.array([correct[name] for name in names]),
            actual=np.array([actual[name] for name in names]),
            predicted=np.array([predicted[name] for name in names]),
        )
        return NamedCounts(names, counts)

    def build_score_tables(self, labels: np.ndarray, outputs: np.ndarray) -> dict[str, Columns]:
        names, counts = self.count_classes(labels, self._decode(outputs))
        title = "Entities" if has_entities(self.task.classes) else "Tags"
        return {title: tabulate_class_scores("type", names, counts)}

    def score_mistakes(self, labels: np.ndarray, outputs: np.ndarray) -> Arrays:
        """Scores each text with a wrong tag by the loss of its worst word."""
        is_wrong = []
        worst_losses = []
        for label, output in zip(labels, outputs, strict=True):
            is_wrong.append(list(label["tags"]) != list(output["tags"]))
            word_losses = compute_word_losses(self.task, label, output)
            worst_losses.append(word_losses.max(initial=_MIN_MISTAKE_SCORE))
        return {"Most confident mistakes": np.where(is_wrong, worst_losses, 0)}

    def mark_texts(self, texts: Sequence[str], label: Any, output: Any) -> list[MarkedText]:
        """Returns the text twice: with the true entities, and with the predicted ones."""
        word_offsets = list(zip(label["starts"], label["ends"], strict=True))
        first_mistake = 0
        for start, true, predicted in zip(
            label["starts"], label["tags"], output["tags"], strict=True
        ):
            if true != predicted:
                first_mistake = start
                break

        marked_texts = []
        for title, tags in (("true", label["tags"]), ("predicted", output["tags"])):
            spans = find_entity_spans(self.task, tags, word_offsets)
            marked_texts.append(mark_spans(title, texts[0], spans, focus=first_mistake))
        return marked_texts

    def build_confusion(self, labels: np.ndarray, outputs: np.ndarray) -> Confusion:
        """Returns the true and the predicted type of each word whose true tag the task knows."""
        classes = self.task.classes
        types = list_tag_types(self.task)
        type_id_of_tag = {tag: types.index(get_entity_type(classes, tag)) for tag in classes}
        true_ids = []
        predicted_ids = []
        for true_tags, predicted_tags in pair_tags(labels, self._decode(outputs)):
            for true, predicted in zip(true_tags, predicted_tags, strict=True):
                if true in type_id_of_tag:
                    true_ids.append(type_id_of_tag[true])
                    predicted_ids.append(type_id_of_tag[predicted])
        return Confusion(types, np.array(true_ids, int), np.array(predicted_ids, int))

    def draw_labels(self, axes: "Axes", by_split: Mapping[str, np.ndarray]) -> None:
        """Draws each type's share of the entities, or of the words if the tags form no entities."""
        types = [name for name in list_tag_types(self.task) if name != OUTSIDE]
        type_ids = {split: self._list_type_ids(labels, types) for split, labels in by_split.items()}
        draw_class_shares(axes, types, type_ids)
        unit = "entities" if has_entities(self.task.classes) else "words"
        axes.set(ylabel=f"% of the split's {unit}")

    def _list_type_ids(self, labels: np.ndarray, types: Sequence[str]) -> np.ndarray:
        """Returns the index in `types` of each entity in the labels, but for unknown types."""
        id_of_type = {name: index for index, name in enumerate(types)}
        type_ids = []
        for label in labels:
            for entity in find_entities(self.task.classes, label["tags"]):
                if entity.type in id_of_type:
                    type_ids.append(id_of_type[entity.type])
        return np.array(type_ids, int)
