"""What several kinds draw."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED_TICKS = 40


def histogram(axes: "Axes", by_split: Mapping[str, np.ndarray], bins: int | list[float]) -> None:
    axes.hist(
        list(by_split.values()),
        bins=bins,
        weights=[np.full(len(values), 100 / len(values)) for values in by_split.values()],
        label=[f"{split} ({len(values):,})" for split, values in by_split.items()],
    )
    axes.set(ylabel="% of the split")


def name_ticks(axes: "Axes", axis: str, names: Sequence[str]) -> None:
    if len(names) > _MOST_NAMED_TICKS:
        return
    names = [name if len(name) <= 18 else f"{name[:17]}…" for name in names]
    if axis == "y":
        axes.set_yticks(range(len(names)), names)
    elif sum(map(len, names)) > 30:
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
    else:
        axes.set_xticks(range(len(names)), names)
