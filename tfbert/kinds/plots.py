"""What several kinds count, draw, tabulate and mark for the report."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Confusion = tuple[Sequence[str], np.ndarray, np.ndarray]  # names, and true and predicted indices

MOST_ANNOTATED_CLASSES, _MOST_DRAWN_CLASSES, _MOST_POINTS = 12, 200, 3000

_MOST_NAMED_TICKS = 40

_SHOWN, _BEFORE = 500, 150  # characters


def histogram(axes: "Axes", by_split: Mapping[str, np.ndarray], bins: int | list[float]) -> None:
    axes.hist(
        list(by_split.values()),
        bins=bins,
        weights=[np.full(len(values), 100 / max(len(values), 1)) for values in by_split.values()],
        label=[f"{split} ({len(values):,})" for split, values in by_split.items()],
    )
    axes.set(ylabel="% of the split")


def name_ticks(axes: "Axes", axis: str, names: Sequence[str]) -> None:
    if len(names) > _MOST_NAMED_TICKS:
        return
    names = [name if len(name) <= 18 else f"{name[:17]}…" for name in names]
    if axis == "y":
        axes.set_yticks(range(len(names)), names)
    elif len(names) > _MOST_NAMED_TICKS // 2:
        axes.set_xticks(range(len(names)), names, rotation=90)
    elif sum(map(len, names)) > 30:
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
    else:
        axes.set_xticks(range(len(names)), names)


def draw_scatter(axes: "Axes", title: str, true: np.ndarray, predicted: np.ndarray) -> None:
    shown = np.random.default_rng(0).permutation(len(true))[:_MOST_POINTS]
    axes.scatter(true[shown], predicted[shown], s=9, alpha=0.4, linewidths=0)
    ends = [true.min(), true.max()]
    axes.plot(ends, ends, color="#444", linestyle=":", linewidth=1)
    sample = f" ({len(shown):,} at random)" if len(shown) < len(true) else ""
    axes.set(title=f"{title}{sample}", xlabel="true", ylabel="predicted")


def draw_classes(axes: "Axes", names: Sequence[str], by_split: Mapping[str, np.ndarray]) -> None:
    drawn, places = _commonest(names, next(iter(by_split.values())))
    shown = {split: places[ids] for split, ids in by_split.items()}
    histogram(axes, shown, [place - 0.5 for place in range(len(drawn) + 1)])
    name_ticks(axes, "x", drawn)
    if len(drawn) < len(names):
        axes.set(xlabel=f"the {len(drawn)} commonest of {len(names):,} classes")


def confusion_counts(
    names: Sequence[str], true: np.ndarray, predicted: np.ndarray
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The commonest classes, their counts, and those as shares of each true class."""
    drawn, places = _commonest(names, true)
    counts = np.zeros((len(drawn) + 1,) * 2, int)
    np.add.at(counts, (places[true], places[predicted]), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return drawn, counts[:-1, :-1], shares[:-1, :-1]


def draw_confusion(
    axes: "Axes", names: Sequence[str], true: np.ndarray, predicted: np.ndarray
) -> None:
    drawn, counts, shares = confusion_counts(names, true, predicted)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    axes.figure.colorbar(image, label="share of the true class")
    if len(names) <= MOST_ANNOTATED_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    name_ticks(axes, "x", drawn)
    name_ticks(axes, "y", drawn)
    some = f" (the {len(drawn)} commonest classes)" if len(drawn) < len(names) else ""
    axes.set(title=f"Confusion matrix{some}", xlabel="predicted", ylabel="true")


def _commonest(names: Sequence[str], ids: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The commonest classes, in their own order, and each class's place among them or past them."""
    counts = np.bincount(ids, minlength=len(names))
    drawn = np.sort(np.argsort(-counts, kind="stable")[:_MOST_DRAWN_CLASSES])
    places = np.full(len(names), len(drawn))
    places[drawn] = range(len(drawn))
    return [names[n] for n in drawn], places


def f1_scores(correct: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    total = actual + predicted
    return 2 * correct / np.where(total > 0, total, 1)


def macro_f1(correct: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """As in scikit-learn, a class that is neither present nor predicted does not count."""
    present = np.count_nonzero(actual + predicted, axis=1)
    return f1_scores(correct, actual, predicted).sum(axis=1) / np.maximum(present, 1)


def scores_by_name(
    noun: str, names: Sequence[str], counts: np.ndarray, order: Any = None
) -> dict[str, Sequence[Any]]:
    """A table, from the counts of correct, actual and predicted. By default the commonest lead."""
    order = np.argsort(-counts[1], kind="stable") if order is None else order
    correct, actual, predicted = counts[:, order]
    return {
        noun: [names[index] for index in order],
        "precision": (correct / np.maximum(predicted, 1)).tolist(),
        "recall": (correct / np.maximum(actual, 1)).tolist(),
        "F1": f1_scores(correct, actual, predicted).tolist(),
        "support": actual.astype(int).tolist(),
    }


class Marked(NamedTuple):
    title: str
    parts: list[tuple[str, str | None]]  # each with its mark's name, if it is marked


def marked_text(
    title: str, text: str, spans: Iterable[tuple[int, int, str]], focus: int = 0
) -> Marked:
    """Of a long text, it keeps the part around the character `focus`. `spans` are in order."""
    done = max(0, min(focus - _BEFORE, len(text) - _SHOWN))
    stop = done + _SHOWN
    parts: list[tuple[str, str | None]] = [("…" if done else "", None)]
    for start, end, name in spans:
        if end > done and start < stop:
            parts += [(text[done:start], None), (text[max(start, done) : min(end, stop)], name)]
            done = end
    return Marked(title, [*parts, (text[done:stop] + ("…" if stop < len(text) else ""), None)])
