"""An unfinished run's state, in one file that is whole or absent."""

import json
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from tfbert.io.output_file import atomic_file
from tfbert.models.run.results import Point
from tfbert.pretrained.weights import Weights
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.errors import TfbertError
from tfbert.training.evaluation import make_divergence_error
from tfbert.training.model_selection import Candidate
from tfbert.training.weight_average import WeightAverage


@dataclass(frozen=True)
class Checkpoint:
    """All that the loop needs to go on as if it had never stopped. The default is a new run's."""

    step: int = 0
    state: Weights = field(default_factory=dict)  # the weights and the optimizer's moments
    average: WeightAverage = field(default_factory=WeightAverage)
    best: Candidate | None = None
    history: list[Point] = field(default_factory=list)


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Writes the checkpoint. A diverged one is refused, so that it replaces no good one."""
    if not all(np.isfinite(values).all() for values in checkpoint.state.values()):
        raise make_divergence_error(f"a weight is NaN or infinite at step {checkpoint.step:,}")
    best = checkpoint.best
    groups = {
        "state": checkpoint.state,
        "mean": checkpoint.average.weights,
        "best": best.weights if best else {},
    }
    arrays = {
        f"{group}/{name}": values
        for group, weights in groups.items()
        for name, values in weights.items()
    }
    progress = {
        "step": checkpoint.step,
        "mean_count": checkpoint.average.count,
        "best": (best.step, best.averaged, best.sort_key) if best else None,
        "history": checkpoint.history,
        "crc32": _compute_crc32(arrays),
    }
    with atomic_file(path) as partial:
        partial.write_bytes(save(arrays, metadata={"progress": json.dumps(progress)}))


def read_checkpoint(path: Path) -> Checkpoint:
    """Reads a checkpoint, and refuses one that is damaged."""
    damaged = TfbertError(f"{path} is damaged. Add --overwrite to start the run again.")
    try:
        with safe_open(path, "numpy") as file:
            progress = json.loads(file.metadata()["progress"])
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118  (no dict)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise damaged from error
    stored_crc32 = progress.get("crc32")  # an early release stored none
    if stored_crc32 is not None and stored_crc32 != _compute_crc32(arrays):
        raise damaged

    groups: dict[str, Arrays] = defaultdict(dict)
    for key, values in arrays.items():
        group, name = key.split("/", 1)
        groups[group][name] = values
    best = None
    if progress["best"]:
        step, averaged, sort_key = progress["best"]
        best = Candidate(step, averaged, weights=groups["best"], sort_key=tuple(sort_key))
    return Checkpoint(
        step=progress["step"],
        state=groups["state"],
        average=WeightAverage(progress["mean_count"], groups["mean"]),
        best=best,
        history=[Point(*point) for point in progress["history"]],
    )


def _compute_crc32(arrays: Weights) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return checksum
