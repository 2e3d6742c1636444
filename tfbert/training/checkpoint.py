"""An unfinished run's state, in one file that is whole or absent."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from tfbert.errors import TfbertError
from tfbert.files import whole_file
from tfbert.model.weights import Weights
from tfbert.training.history import Point

_BEST = "best/"


@dataclass(frozen=True)
class Best:
    """The weights with the highest dev score so far."""

    step: int
    merit: tuple[float, ...]
    weights: Weights


@dataclass(frozen=True)
class Checkpoint:
    step: int
    state: Weights
    best: Best | None
    history: list[Point]


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    arrays, best = dict(checkpoint.state), checkpoint.best
    if best:
        arrays |= {_BEST + name: value for name, value in best.weights.items()}
    notes = {
        "step": checkpoint.step,
        "best": best and (best.step, best.merit),
        "history": checkpoint.history,
    }
    with whole_file(path) as partial:
        partial.write_bytes(save(arrays, {"progress": json.dumps(notes)}))


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        with safe_open(path, "numpy") as file:
            notes = json.loads(file.metadata()["progress"])
            arrays: dict[str, np.ndarray] = {n: file.get_tensor(n) for n in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise TfbertError(f"{path} is damaged. Add --overwrite to start the run again.") from error
    kept = {n.removeprefix(_BEST): arrays.pop(n) for n in list(arrays) if n.startswith(_BEST)}
    best = notes["best"] and Best(notes["best"][0], tuple(notes["best"][1]), kept)
    return Checkpoint(notes["step"], arrays, best, [Point(*point) for point in notes["history"]])
