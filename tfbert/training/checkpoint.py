"""An unfinished run's state, in one file that is whole or absent."""

import json
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from tfbert.configs.weights import Weights
from tfbert.errors import TfbertError
from tfbert.outputs import whole_file
from tfbert.runs.history import Point
from tfbert.training.evaluation.selection import Candidate, WeightAverage, diverged


@dataclass(frozen=True)
class Checkpoint:
    step: int
    state: Weights
    mean: WeightAverage
    best: Candidate | None
    history: list[Point]


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    if not all(np.isfinite(each).all() for each in checkpoint.state.values()):
        raise diverged(f"a weight is NaN or infinite at step {checkpoint.step:,}")
    best, mean = checkpoint.best, checkpoint.mean
    parts = {"state": checkpoint.state, "mean": mean.weights, "best": best.weights if best else {}}
    arrays = {f"{part}/{k}": v for part, weights in parts.items() for k, v in weights.items()}
    notes = {
        "step": checkpoint.step,
        "mean_count": mean.count,
        "best": best and (best.step, best.averaged, best.sort_key),
        "history": checkpoint.history,
        "crc32": _crc32(arrays),
    }
    with whole_file(path) as partial:
        partial.write_bytes(save(arrays, {"progress": json.dumps(notes)}))


def read_checkpoint(path: Path) -> Checkpoint:
    parts: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    damaged = TfbertError(f"{path} is damaged. Add --overwrite to start the run again.")
    try:
        with safe_open(path, "numpy") as file:
            notes = json.loads(file.metadata()["progress"])
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118  (no dict)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise damaged from error
    if notes.get("crc32") not in (None, _crc32(arrays)):  # release 1 stored none
        raise damaged
    for key, array in arrays.items():
        part, name = key.split("/", 1)
        parts[part][name] = array
    best = None
    if notes["best"]:
        step, averaged, score = notes["best"]
        best = Candidate(step, averaged, parts["best"], tuple(score))
    history = [Point(*point) for point in notes["history"]]
    mean = WeightAverage(notes["mean_count"], parts["mean"])
    return Checkpoint(notes["step"], parts["state"], mean, best, history)


def _crc32(arrays: Weights) -> int:
    value = 0
    for name in sorted(arrays):
        value = zlib.crc32(np.ascontiguousarray(arrays[name]).data, value)
    return value
