"""A pretrained BERT in our own terms, whichever format it came in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfbert.configs.model import BertConfig
from tfbert.configs.weights import ENCODER, Shapes, Weights, encoder_shapes, optional_shapes
from tfbert.console import counted, say, warn
from tfbert.errors import TfbertError, first_line, listing
from tfbert.text.vocabulary import Vocabulary

Found = tuple[BertConfig, dict[str, np.ndarray]]  # unchecked, but with our names and layouts


@dataclass(frozen=True)
class Pretrained:
    config: BertConfig
    vocabulary: Vocabulary
    weights: dict[str, np.ndarray]  # the encoder, and whichever optional parts the source has


def check_vocabulary_fits(source: str, config: BertConfig, vocabulary: Vocabulary) -> None:
    if len(vocabulary) > config.vocab_size:
        raise TfbertError(
            f"The vocabulary of {source} has {len(vocabulary):,} tokens, but its embedding table "
            f"only {config.vocab_size:,} rows. Use the vocabulary that the model was trained with."
        )


def checked_shapes(source: str, config: BertConfig, found: Weights) -> Shapes:
    """The weights to take, once each is known to be usable."""
    shapes = encoder_shapes(config)
    for part in optional_shapes(config).values():
        if any(name in found for name in part):
            shapes |= part
    cure = "Check that its config and its weights belong together."
    if missing := [name for name in shapes if name not in found]:
        raise TfbertError(
            f"{source} lacks {counted(len(missing), 'weight')}: {listing(missing, 3)}. {cure}"
        )
    for name, shape in shapes.items():
        if found[name].shape != shape:
            raise TfbertError(
                f"In {source}, {name} has the shape {found[name].shape}, where the config implies "
                f"{shape}. {cure}"
            )
        if found[name].dtype.kind in "iu":
            raise TfbertError(f"{source} is quantized. Use the model's floating-point weights.")
        if not np.isfinite(found[name]).all():
            raise TfbertError(f"In {source}, {name} holds NaN or infinity. Get the model again.")
    return shapes


def assemble(source: str, config: BertConfig, vocabulary: Vocabulary, found: Weights) -> Pretrained:
    """Checks that the three parts fit each other, and accounts for every weight."""
    check_vocabulary_fits(source, config, vocabulary)
    shapes = checked_shapes(source, config, found)
    if unused := sorted(set(found) - set(shapes)):
        # Another task's head is to be expected. A part of the encoder is not.
        tell = warn if any(name.startswith(ENCODER) for name in unused) else say
        tell(f"Left out {counted(len(unused), 'weight')} of {source}: {listing(unused, 4)}.")
    weights = {name: np.ascontiguousarray(found[name], np.float32) for name in shapes}
    return Pretrained(config, vocabulary, weights)


def renamed(name: str, rules: Sequence[tuple[str, str]]) -> str:
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def with_heads_merged(name: str, value: np.ndarray) -> np.ndarray:
    """Keras gives attention weights an axis for the heads, and Google's checkpoints do not."""
    if "/attention/self/" in name and value.size:
        return value.reshape(len(value), -1) if name.endswith("/kernel") else value.ravel()
    if name.endswith("/attention/output/dense/kernel") and value.ndim == 3:
        return value.reshape(-1, value.shape[-1])
    return value


def damaged(path: object, error: BaseException) -> TfbertError:
    return TfbertError(
        f"{path} is cut short or damaged ({first_line(error)}). Fetch or copy it again."
    )


def no_vocabulary(source: object) -> TfbertError:
    return TfbertError(
        f"{source} holds no vocabulary. Give --vocab_file its vocab.txt or tokenizer.json."
    )
