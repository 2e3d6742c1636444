"""Pads a pruned encoder with zeros, for the libraries in which all layers have one shape."""

from dataclasses import replace

import numpy as np

from tfbert.models.model import Model
from tfbert.pretrained.shapes import list_encoder_shapes
from tfbert.runtime.model_config import BertConfig

_PADDING_NOTE = (
    "Its layers must all have one shape, so the pruned ones are padded with zeros. That changes "
    "no output, but the padded model is not as fast. For the run's speed, use --format onnx."
)


def pad_pruned_layers(model: Model) -> Model:
    """Returns the model with all attention heads, and the widest layer's units, in every layer.

    The outputs stay the same, since the added heads and units have only zeros in the kernel that
    reads them. A head of the type `bert` does not fit the new config, and neither library has one.
    """
    if not model.encoder.pruned_sizes:
        return model
    encoder = _make_padded_config(model.encoder)
    weights = dict(model.weights)
    for name, shape in list_encoder_shapes(encoder).items():
        missing = np.subtract(shape, weights[name].shape)
        weights[name] = np.pad(weights[name], [(0, count) for count in missing])
    return replace(model, config=replace(model.config, encoder=encoder), weights=weights)


def list_padding_notes(encoder: BertConfig) -> list[str]:
    """Says that the export is slower than the run, if any layer needs padding."""
    needs_padding = _make_padded_config(encoder).layer_sizes != encoder.layer_sizes
    return [_PADDING_NOTE] if needs_padding else []


def _make_padded_config(encoder: BertConfig) -> BertConfig:
    """All heads are needed, because both libraries take a head's size from their number."""
    widest = max(size.units for size in encoder.layer_sizes)
    return replace(encoder, intermediate_size=widest, pruned_sizes=())
