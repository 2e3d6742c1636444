"""A pruned model's first weights on disk, beside the labels of its teacher.

The sizes of its layers come from timings, which never repeat exactly. So a run that resumes must
read the model that it began with, and cannot prune the teacher again.
"""

import hashlib
import json
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from tfbert.distillation.pruning.sublayers import with_layer_weights
from tfbert.distillation.pruning.teacher_pruning import PruningRequest
from tfbert.io.console import warn
from tfbert.io.output_file import atomic_file
from tfbert.models.model import Model
from tfbert.pretrained.names import BLOCKS_PREFIX
from tfbert.pretrained.weights import Weights, fingerprint_weights
from tfbert.training.setup import FinetuningSetup

_FORMAT_VERSION = 1


def locate_pruned_layers(
    labels_folder: Path, setup: FinetuningSetup, request: PruningRequest
) -> Path:
    """Returns the file's path, which is named after all that pruning depends on."""
    plan = setup.plan
    key = {
        "whole_weights": fingerprint_weights(setup.model.weights),
        "records": setup.records.fingerprint,
        "labels": setup.extra_fingerprints,
        "rows": plan.batching.rows,
        "seed": plan.settings.random_seed,
        "speedup": float(request.speedup),
        "sample_tokens": request.sample_tokens,
    }
    digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()
    return labels_folder / f"pruned-v{_FORMAT_VERSION}-{digest[:16]}.safetensors"


def write_pruned_layers(path: Path, block_weights: Weights) -> None:
    """Writes the weights of the encoder's blocks, which are all that pruning changes."""
    with atomic_file(path) as partial:
        partial.write_bytes(save(dict(block_weights)))


def read_pruned_layers(path: Path) -> Weights:
    """Returns the stored blocks' weights, or none if the file is missing or damaged."""
    if not path.is_file():
        return {}
    try:
        return load_file(path)
    except SafetensorError:
        warn(f"{path} is damaged, and is not used.")
        return {}


def select_block_weights(weights: Weights) -> Weights:
    """Returns only the weights of the encoder's blocks."""
    return {name: values for name, values in weights.items() if name.startswith(BLOCKS_PREFIX)}


def replace_blocks(whole: Model, block_weights: Weights) -> Model:
    """Returns the model with these blocks in place of all its own."""
    other_weights = {
        name: values for name, values in whole.weights.items() if not name.startswith(BLOCKS_PREFIX)
    }
    return with_layer_weights(whole, {**other_weights, **block_weights})
