"""The plots that several task types share: histograms, a scatter plot and the confusion matrix."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BAR_COLOUR = "#1f6fb2"
MAX_ANNOTATED_CLASSES = 12  # up to which a confusion matrix has room for its counts

_MAX_DRAWN_CLASSES = 200
_MAX_SCATTER_POINTS = 3000
_MAX_NAMED_TICKS = 40
_MAX_SLANTED_TICKS = 20
_MAX_TICK_CHARACTERS = 18  # of one name
_MAX_LEVEL_CHARACTERS = 30  # of all names together, if they are to be written level


class Confusion(NamedTuple):
    """The true and the predicted class of each example, as indices into `names`."""

    names: Sequence[str]
    true: np.ndarray
    predicted: np.ndarray


class ConfusionMatrix(NamedTuple):
    """A row for each true class and a column for each predicted one."""

    names: list[str]
    counts: np.ndarray
    shares: np.ndarray  # of the true class


class _DrawnClasses(NamedTuple):
    """The classes that a plot has room for."""

    names: list[str]
    positions: np.ndarray  # of every class among `names`; one that is left out comes after them


def draw_histogram(
    axes: "Axes", by_split: Mapping[str, np.ndarray], bins: int | list[float]
) -> None:
    """Draws the splits' values side by side, in percent of each split."""
    percent_weights = [
        np.full(len(values), 100 / max(len(values), 1)) for values in by_split.values()
    ]
    legend = [f"{split} ({len(values):,})" for split, values in by_split.items()]
    axes.hist(list(by_split.values()), bins=bins, weights=percent_weights, label=legend)
    axes.set(ylabel="% of the split")


def build_integer_bins(count: int) -> list[float]:
    """Returns the edges of `count` bins, which are centred on 0, 1, 2 and so on."""
    return [edge - 0.5 for edge in range(count + 1)]


def name_ticks(axes: "Axes", axis: str, names: Sequence[str]) -> None:
    """Writes the names along the axis "x" or "y", turned as needed, unless they are too many."""
    if len(names) > _MAX_NAMED_TICKS:
        return
    names = [_shorten(name) for name in names]
    positions = range(len(names))
    if axis == "y":
        axes.set_yticks(positions, names)
    elif len(names) > _MAX_SLANTED_TICKS:
        axes.set_xticks(positions, names, rotation=90)
    elif sum(map(len, names)) > _MAX_LEVEL_CHARACTERS:
        axes.set_xticks(positions, names, rotation=45, ha="right")
    else:
        axes.set_xticks(positions, names)


def draw_scatter(axes: "Axes", title: str, true: np.ndarray, predicted: np.ndarray) -> None:
    """Draws predicted against true values, with the diagonal. Of many, it draws a sample."""
    sample = np.random.default_rng(0).permutation(len(true))[:_MAX_SCATTER_POINTS]
    axes.scatter(true[sample], predicted[sample], s=9, alpha=0.4, linewidths=0)
    ends = [true.min(), true.max()]
    axes.plot(ends, ends, color="#444", linestyle=":", linewidth=1)
    if len(sample) < len(true):
        title += f" ({len(sample):,} at random)"
    axes.set(title=title, xlabel="true", ylabel="predicted")


def draw_class_shares(
    axes: "Axes", names: Sequence[str], by_split: Mapping[str, np.ndarray]
) -> None:
    """Draws each class's share of each split, from class ids. The first split picks the classes."""
    first_split = next(iter(by_split.values()))
    drawn = _select_commonest(names, first_split)
    positions = {split: drawn.positions[class_ids] for split, class_ids in by_split.items()}
    draw_histogram(axes, positions, build_integer_bins(len(drawn.names)))
    name_ticks(axes, "x", drawn.names)
    if len(drawn.names) < len(names):
        axes.set(xlabel=f"the {len(drawn.names)} commonest of {len(names):,} classes")


def count_confusions(
    names: Sequence[str], true: np.ndarray, predicted: np.ndarray
) -> ConfusionMatrix:
    """Returns the confusion matrix of the commonest classes."""
    drawn = _select_commonest(names, true)
    size = len(drawn.names) + 1  # the last row and column gather the classes that are left out
    counts = np.zeros((size, size), int)
    np.add.at(counts, (drawn.positions[true], drawn.positions[predicted]), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return ConfusionMatrix(drawn.names, counts[:-1, :-1], shares[:-1, :-1])


def draw_confusion_matrix(axes: "Axes", confusion: Confusion) -> None:
    """Draws the confusion matrix, coloured by the share of each true class."""
    matrix = count_confusions(confusion.names, confusion.true, confusion.predicted)
    image = axes.imshow(matrix.shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    axes.figure.colorbar(image, label="share of the true class")
    if len(confusion.names) <= MAX_ANNOTATED_CLASSES:
        for (row, column), count in np.ndenumerate(matrix.counts):
            colour = "white" if matrix.shares[row, column] > 0.55 else "black"
            axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    name_ticks(axes, "x", matrix.names)
    name_ticks(axes, "y", matrix.names)
    title = "Confusion matrix"
    if len(matrix.names) < len(confusion.names):
        title += f" (the {len(matrix.names)} commonest classes)"
    axes.set(title=title, xlabel="predicted", ylabel="true")


def _shorten(name: str) -> str:
    if len(name) <= _MAX_TICK_CHARACTERS:
        return name
    return name[: _MAX_TICK_CHARACTERS - 1] + "…"


def _select_commonest(names: Sequence[str], class_ids: np.ndarray) -> _DrawnClasses:
    """Selects the commonest classes, and keeps them in their own order."""
    counts = np.bincount(class_ids, minlength=len(names))
    drawn_ids = np.sort(np.argsort(-counts, kind="stable")[:_MAX_DRAWN_CLASSES])
    positions = np.full(len(names), len(drawn_ids))
    positions[drawn_ids] = range(len(drawn_ids))
    return _DrawnClasses([names[class_id] for class_id in drawn_ids], positions)
