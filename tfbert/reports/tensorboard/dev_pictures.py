"""The pictures that go with each dev score: a confusion matrix, and precision-recall curves."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.pr_curve import metadata as pr_metadata
from tensorboard.util.tensor_util import make_tensor_proto

from tfbert.kinds import kind_of
from tfbert.kinds.probabilities import expand_labels, mark_known_labels
from tfbert.reports.drawing import MAX_ANNOTATED_CLASSES, ConfusionMatrix, count_confusions
from tfbert.reports.task_types import view_of
from tfbert.reports.tensorboard.events import format_cell
from tfbert.runtime.probabilities import compute_probabilities, has_class_probabilities
from tfbert.runtime.task import Task

_THRESHOLD_COUNT = 51

# In pixels.
_MATRIX_SIDE = 400
_MIN_CELL_SIDE = 3
_LINE_HEIGHT = 11
_LEFT_MARGIN = 170  # for the names of the classes
_TOP_MARGIN = 2 * _LINE_HEIGHT

_MAX_NAMED_CLASSES = 100
_MAX_NAME_CHARACTERS = 30

# The image's palette runs from white to dark blue.
_WHITE = 0
_BLUE = 255
_PALETTE = np.linspace([255, 255, 255], [8, 48, 107], 256).astype(np.uint8).tobytes()
_MAX_SHARE_FOR_BLUE_TEXT = 0.55
_RGB_COLOURSPACE = 3


def draw_dev_pictures(
    task: Task, labels: np.ndarray, outputs: np.ndarray
) -> Iterator[Summary.Value]:
    """Yields the confusion matrix and the commonest classes' curves, where the task has those."""
    confusion = view_of(task).build_confusion(labels, outputs)
    if confusion:
        matrix = count_confusions(confusion.names, confusion.true, confusion.predicted)
        yield Summary.Value(tag=f"{task.name}/confusion_matrix", image=_draw_confusion(matrix))
    if has_class_probabilities(task):
        yield from _build_precision_recall_curves(task, labels, outputs)


def _build_precision_recall_curves(
    task: Task, labels: np.ndarray, outputs: np.ndarray
) -> Iterator[Summary.Value]:
    # Each is [examples, classes].
    is_positive = expand_labels(task, labels) == 1
    probabilities = compute_probabilities(task, outputs)
    is_known = mark_known_labels(task, labels)

    class_names = kind_of(task).get_output_names(task)
    commonest_first = np.argsort(-is_positive.sum(axis=0), kind="stable")
    for class_id in commonest_first[:MAX_ANNOTATED_CLASSES]:
        rows = is_known[:, class_id]
        curve = _trace_precision_recall(is_positive[rows, class_id], probabilities[rows, class_id])
        yield Summary.Value(
            tag=f"{task.name}_precision_recall/{class_names[class_id]}",
            metadata=pr_metadata.create_summary_metadata("", "", _THRESHOLD_COUNT),
            tensor=make_tensor_proto(curve),
        )


def _trace_precision_recall(is_positive: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Returns six figures at each threshold, in the order that TensorBoard reads them."""
    thresholds = np.linspace(0, 1, _THRESHOLD_COUNT)
    is_predicted = probabilities >= thresholds[:, None]  # [thresholds, examples]
    true_positives = (is_predicted & is_positive).sum(axis=1)
    false_positives = (is_predicted & ~is_positive).sum(axis=1)
    true_negatives = (~is_positive).sum() - false_positives
    false_negatives = is_positive.sum() - true_positives
    precision = true_positives / np.maximum(true_positives + false_positives, 1)
    recall = true_positives / np.maximum(true_positives + false_negatives, 1)
    figures = [true_positives, false_positives, true_negatives, false_negatives, precision, recall]
    return np.array(figures, np.float32)


def _draw_confusion(matrix: ConfusionMatrix) -> Summary.Image:
    """Draws with Pillow, since Matplotlib would add a fifth of a second to each dev score."""
    class_count = len(matrix.names)
    has_names = class_count <= _MAX_NAMED_CLASSES
    cell_side = max(_MATRIX_SIDE // class_count, _LINE_HEIGHT if has_names else _MIN_CELL_SIDE)
    side = cell_side * class_count
    cell_middles = [cell_side * (index + 0.5) for index in range(class_count)]

    image = Image.new("L", (_LEFT_MARGIN + side, _TOP_MARGIN + side), _WHITE)
    shades = np.kron(_BLUE * matrix.shares, np.ones((cell_side, cell_side))).astype(np.uint8)
    image.paste(Image.fromarray(shades), (_LEFT_MARGIN, _TOP_MARGIN))

    draw = ImageDraw.Draw(image)
    draw.text((2, 2), "Rows are true. Columns are predicted, in the same order.", _BLUE)
    if has_names:
        for name, middle in zip(matrix.names, cell_middles, strict=True):
            label = format_cell(name)[:_MAX_NAME_CHARACTERS]
            draw.text((_LEFT_MARGIN - 4, _TOP_MARGIN + middle), label, _BLUE, anchor="rm")
    if class_count <= MAX_ANNOTATED_CLASSES:
        for (row, column), count in np.ndenumerate(matrix.counts):
            centre = (_LEFT_MARGIN + cell_middles[column], _TOP_MARGIN + cell_middles[row])
            colour = _WHITE if matrix.shares[row, column] > _MAX_SHARE_FOR_BLUE_TEXT else _BLUE
            draw.text(centre, f"{count:,}", colour, anchor="mm")

    image.putpalette(_PALETTE)
    png = io.BytesIO()
    image.save(png, "PNG")
    return Summary.Image(
        width=image.width,
        height=image.height,
        colorspace=_RGB_COLOURSPACE,
        encoded_image_string=png.getvalue(),
    )
