"""Whether a run's vocabulary and weights are the ones that it was trained with."""

from pathlib import Path

import numpy as np

from tfbert.configs.model import ModelConfig
from tfbert.configs.weights import WORDS, Weights, head_output, model_shapes
from tfbert.console import warn
from tfbert.errors import TfbertError
from tfbert.files import sha256
from tfbert.text.vocabulary import VOCAB_FILE, Vocabulary
from tfbert.text.vocabulary_files import read_vocabulary

# Some models round their embedding table up, so a vocabulary may be a little shorter.
_LEAST_SHARE_OF_TABLE = 0.9


def check_checksum(path: Path, found: str, stored: str) -> None:
    if found != stored:
        raise _not_its_own(path, "its checksum is not the one in run.json")


def check_weights(path: Path, weights: Weights, model: ModelConfig) -> None:
    # A head that was fitted to texts which all look alike, as [UNK] does, is rightly zero.
    fitted = {name for head in model.heads for name in head_output(head.task)}
    for name, shape in model_shapes(model).items():
        if name not in weights:
            raise _not_its_own(path, f"it lacks {name}")
        if weights[name].shape != shape:
            raise _not_its_own(path, f"{name} has the shape {weights[name].shape}, not {shape}")
        is_matrix = name == WORDS or name.endswith("/kernel")
        if is_matrix and name not in fitted and not weights[name].any():
            raise _not_its_own(path, f"{name} is all zeros")
    for name, values in weights.items():
        if not np.isfinite(values).all():
            raise _not_its_own(path, f"{name} holds NaN or infinity")


def check_vocabulary(
    path: Path, vocabulary: Vocabulary, model: ModelConfig, records: Path, fingerprint: str
) -> None:
    """For a run without checksums: by its own records if they are still there, or else by size."""
    manifest = records / "manifest.json"
    if manifest.is_file() and sha256(manifest) == fingerprint and (records / VOCAB_FILE).is_file():
        if read_vocabulary(records / VOCAB_FILE, vocabulary.do_lower_case) != vocabulary:
            raise _not_its_own(path, f"it differs from that of the run's records, {records}")
        return
    size, prefixes = len(vocabulary), [head.prefix_id or 0 for head in model.heads]
    rows = model.encoder.vocab_size - sum(index >= size for index in prefixes)
    counts = f"it has {size:,} tokens, and the model {rows:,}"
    if not path.read_bytes().endswith(b"\n"):
        raise _not_its_own(path, "its last line is not whole")
    if not _LEAST_SHARE_OF_TABLE * rows <= size <= rows:
        raise _not_its_own(path, counts)
    if size < rows:
        warn(f"{path} may be cut short: {counts}. If the first model's was longer, copy it here.")


def _not_its_own(path: Path, evidence: str) -> TfbertError:
    return TfbertError(
        f"{path} is cut short, damaged or from another run: {evidence}. Copy the run again."
    )
