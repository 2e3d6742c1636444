"""Cuts layers, attention heads and feed-forward units out of a model's weights.

Both halves of a block have the same form. Some kernels make *features* from the hidden state, and
an output kernel projects those back. A head is a stretch of features, and a unit is a single one.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from tfbert.models.model import Model
from tfbert.pretrained.names import get_block_scope, parse_block_index
from tfbert.pretrained.weights import Weights
from tfbert.runtime.model_config import BertConfig, LayerSize

Part = Literal["attention", "feed_forward"]

_INPUT_LAYERS = {
    "attention": ("attention/self/query", "attention/self/key", "attention/self/value"),
    "feed_forward": ("intermediate/dense",),
}
_OUTPUT_LAYERS = {"attention": "attention/output/dense", "feed_forward": "output/dense"}


class Sublayer(NamedTuple):
    """One half of a transformer block."""

    layer: int
    part: Part

    @property
    def input_scopes(self) -> list[str]:
        """The dense layers that have a column for each feature."""
        return [f"{get_block_scope(self.layer)}/{name}" for name in _INPUT_LAYERS[self.part]]

    @property
    def output_scope(self) -> str:
        """The dense layer that has a row for each feature."""
        return f"{get_block_scope(self.layer)}/{_OUTPUT_LAYERS[self.part]}"


class Cut(NamedTuple):
    """What a sublayer keeps, and its output layer for those features alone."""

    features: np.ndarray  # their indices, in order
    kernel: np.ndarray  # (features, hidden_size)
    bias: np.ndarray


def list_sublayers(depth: int) -> list[Sublayer]:
    """Returns both halves of each of the lowest blocks."""
    parts: tuple[Part, ...] = ("attention", "feed_forward")
    return [Sublayer(layer, part) for layer in range(depth) for part in parts]


def apply_cuts(model: Model, cuts: Mapping[Sublayer, Cut]) -> Model:
    """Returns the model with only the features that the cuts keep."""
    weights = dict(model.weights)
    for sublayer, cut in cuts.items():
        for scope in sublayer.input_scopes:
            for name in (f"{scope}/kernel", f"{scope}/bias"):
                weights[name] = np.ascontiguousarray(weights[name][..., cut.features])
        weights[f"{sublayer.output_scope}/kernel"] = cut.kernel.astype(np.float32)
        weights[f"{sublayer.output_scope}/bias"] = cut.bias.astype(np.float32)
    return with_layer_weights(model, weights)


def keep_first_features(model: Model, size: LayerSize) -> Model:
    """Returns a model whose layers all have this size. It is good for timing, and nothing else."""
    cuts = {}
    for sublayer in list_sublayers(model.encoder.num_hidden_layers):
        count = size.units
        if sublayer.part == "attention":
            count = size.heads * model.encoder.head_size
        kernel = model.weights[f"{sublayer.output_scope}/kernel"][:count]
        bias = model.weights[f"{sublayer.output_scope}/bias"]
        cuts[sublayer] = Cut(np.arange(len(kernel)), kernel, bias)
    return apply_cuts(model, cuts)


def keep_lowest_layers(model: Model, depth: int) -> Model:
    """Returns the model without the blocks above `depth`."""
    # A pre-norm family has one more norm after its last block, which moves to the new last block.
    old_final_scope = f"{get_block_scope(model.encoder.num_hidden_layers - 1)}/final/"
    new_final_scope = f"{get_block_scope(depth - 1)}/final/"
    weights = {}
    for old_name, values in model.weights.items():
        name = old_name.replace(old_final_scope, new_final_scope)
        block = parse_block_index(name)
        if block is None or block < depth:
            weights[name] = values

    pruned_sizes = model.encoder.pruned_sizes[:depth]
    encoder = replace(model.encoder, num_hidden_layers=depth, pruned_sizes=pruned_sizes)
    return _with_encoder(model, encoder, weights)


def with_layer_weights(model: Model, weights: Weights) -> Model:
    """Returns the model with these weights, and with the depth and the sizes that they have."""
    depth = len({parse_block_index(name) for name in weights} - {None})
    sizes = []
    for layer in range(depth):
        attention_kernel = weights[f"{Sublayer(layer, 'attention').output_scope}/kernel"]
        feed_forward_kernel = weights[f"{Sublayer(layer, 'feed_forward').output_scope}/kernel"]
        heads = len(attention_kernel) // model.encoder.head_size
        sizes.append(LayerSize(heads, units=len(feed_forward_kernel)))
    encoder = replace(model.encoder, num_hidden_layers=depth, pruned_sizes=tuple(sizes))
    return _with_encoder(model, encoder, weights)


def _with_encoder(model: Model, encoder: BertConfig, weights: Weights) -> Model:
    return replace(model, config=replace(model.config, encoder=encoder), weights=weights)
