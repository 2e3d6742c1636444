"""What several kinds draw and tabulate."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED_TICKS = 40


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


def scores_by_name(noun: str, names: Sequence[str], counts: np.ndarray) -> dict[str, list[Any]]:
    """A table, from the counts of correct, actual and predicted. The commonest come first."""
    order = np.argsort(-counts[1], kind="stable")
    correct, actual, predicted = counts[:, order]
    return {
        noun: [names[index] for index in order],
        "precision": (correct / np.maximum(predicted, 1)).tolist(),
        "recall": (correct / np.maximum(actual, 1)).tolist(),
        "F1": (2 * correct / np.maximum(actual + predicted, 1)).tolist(),
        "support": actual.astype(int).tolist(),
    }
