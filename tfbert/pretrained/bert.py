"""A pretrained BERT in our own terms, whichever format it came in."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any

import numpy as np

from tfbert.errors import TfbertError, listing
from tfbert.model.config import Activation, BertConfig
from tfbert.model.weights import encoder_shapes, pooler_shapes
from tfbert.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Pretrained:
    config: BertConfig
    vocabulary: Vocabulary
    weights: dict[str, np.ndarray]


def parse_config(source: str, given: Mapping[str, Any], plain_gelu: Activation) -> BertConfig:
    """Reads Google's or Hugging Face's config. The two mean different things by "gelu"."""
    required = [each.name for each in fields(BertConfig) if each.default is MISSING]
    if given.get("model_type", "bert") != "bert":
        cause = f"its type is {given['model_type']!r}"
    elif given.get("position_embedding_type", "absolute") != "absolute":
        cause = f"its positions are {given['position_embedding_type']!r}"
    elif given.get("is_decoder"):
        cause = "it is a decoder"
    elif missing := [name for name in required if name not in given]:
        cause = f"its config lacks {listing(missing)}"
    else:
        cause = ""
    if cause:
        raise TfbertError(f"{source} is not a BERT encoder: {cause}. Choose a BERT, such as tiny.")

    activations: dict[str, Activation] = {
        "gelu": plain_gelu,
        "gelu_new": "gelu_tanh",
        "gelu_pytorch_tanh": "gelu_tanh",
        "relu": "relu",
    }
    activation = given.get("hidden_act", "gelu")
    if activation not in activations:
        raise TfbertError(
            f"{source} uses the activation {activation!r}. "
            f"Choose a model with one of {listing(activations)}."
        )
    known = {each.name: given[each.name] for each in fields(BertConfig) if each.name in given}
    known["hidden_act"] = activations[activation]
    return BertConfig(**known)


def assemble(
    source: str, config: BertConfig, vocabulary: Vocabulary, found: Mapping[str, np.ndarray]
) -> Pretrained:
    """Checks that the three parts fit each other. `found` has our names and layouts."""
    if len(vocabulary) > config.vocab_size:
        raise TfbertError(
            f"The vocabulary of {source} has {len(vocabulary):,} tokens, but its embedding table "
            f"only {config.vocab_size:,} rows. Use the vocabulary that the model was trained with."
        )
    required = encoder_shapes(config)
    if missing := [name for name in required if name not in found]:
        raise TfbertError(
            f"{source} lacks {len(missing)} of the encoder's weights: {listing(missing, 3)}. "
            "Check that its config and its weights belong together."
        )
    shapes = {k: v for k, v in (required | pooler_shapes(config)).items() if k in found}
    for name, shape in shapes.items():
        if found[name].shape != shape:
            raise TfbertError(
                f"In {source}, {name} has the shape {found[name].shape}, where the config implies "
                f"{shape}. Check that its config and its weights belong together."
            )
    weights = {name: np.ascontiguousarray(found[name], np.float32) for name in shapes}
    return Pretrained(config, vocabulary, weights)
