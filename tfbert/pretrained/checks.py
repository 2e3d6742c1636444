"""Checks that a pretrained model's config, weights and vocabulary belong together."""

from collections.abc import Mapping

import numpy as np

from tfbert.io.console import say, warn
from tfbert.pretrained.names import ENCODER_PREFIX
from tfbert.pretrained.shapes import Shapes, list_encoder_shapes, list_optional_shapes
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.runtime.model_config import BertConfig
from tfbert.runtime.vocabulary import Vocabulary

_MISMATCH_ADVICE = "Check that its config and its weights belong together."


def check_vocabulary_fits(source: str, config: BertConfig, vocabulary: Vocabulary) -> None:
    """Raises an error unless the embedding matrix has a row for every token."""
    if len(vocabulary) > config.vocab_size:
        raise TfbertError(
            f"The vocabulary of {source} has {len(vocabulary):,} tokens, but its embedding matrix "
            f"has only {config.vocab_size:,} rows. Use the vocabulary that the model was trained "
            "with."
        )


def check_weights(source: str, config: BertConfig, weights: Mapping[str, np.ndarray]) -> Shapes:
    """Raises an error if a weight is missing or unusable, and returns the shapes of those needed.

    Those are the encoder's, and those of each optional part of which any weight is present.
    """
    shapes = list_encoder_shapes(config)
    for part_shapes in list_optional_shapes(config).values():
        if any(name in weights for name in part_shapes):
            shapes |= part_shapes

    missing = [name for name in shapes if name not in weights]
    if missing:
        raise TfbertError(
            f"{source} lacks {counted(len(missing), 'weight')}: {listing(missing, 3)}. "
            f"{_MISMATCH_ADVICE}"
        )
    for name, shape in shapes.items():
        weight = weights[name]
        if weight.shape != shape:
            raise TfbertError(
                f"In {source}, {name} has the shape {weight.shape}, where the config implies "
                f"{shape}. {_MISMATCH_ADVICE}"
            )
        if np.issubdtype(weight.dtype, np.integer):
            raise TfbertError(f"{source} is quantized. Use the model's floating-point weights.")
        if not np.isfinite(weight).all():
            raise TfbertError(f"In {source}, {name} holds NaN or infinity. Get the model again.")
    return shapes


def select_checked_weights(
    source: str, config: BertConfig, weights: Mapping[str, np.ndarray]
) -> Arrays:
    """Returns the weights that `check_weights` needs, in float32, and reports all others."""
    shapes = check_weights(source, config, weights)
    unused = sorted(set(weights) - set(shapes))
    if unused:
        message = f"Left out {counted(len(unused), 'weight')} of {source}: {listing(unused, 4)}."
        # Another task's head is to be expected. A part of the encoder is not.
        if any(name.startswith(ENCODER_PREFIX) for name in unused):
            warn(message)
        else:
            say(message)
    return {name: np.ascontiguousarray(weights[name], np.float32) for name in shapes}
