"""BERT (Devlin et al., 2019) in Transformers' terms, and the base class of the other families.

Here `weights` have our names and layouts, and `tensors` have those of Transformers. Another family
converts by way of the names that Transformers gives to BERT's tensors.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfbert.io.console import warn
from tfbert.pretrained.bert_config import parse_bert_config
from tfbert.pretrained.conversion import apply_renames
from tfbert.pretrained.names import MLM_SCOPE, NSP_SCOPE, WORD_EMBEDDINGS
from tfbert.pretrained.weights import Weights
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.model_config import BertConfig

# Pairs of a part of a dotted name in Transformers' BERT, and that part in another family.
NameParts = Sequence[tuple[str, str]]

TRANSFORMERS_ACTIVATIONS = {"gelu_tanh": "gelu_new", "gelu_erf": "gelu", "relu": "relu"}

_RENAMES_FROM_TRANSFORMERS = (
    (r"^(bert\.)?(?=embeddings\.|encoder\.|pooler\.)", "bert."),
    (r"\.layer\.(\d+)\.", r".layer_\1."),
    (r"_embeddings\.weight$", "_embeddings"),
    (r"LayerNorm\.weight$", "LayerNorm.gamma"),
    (r"LayerNorm\.bias$", "LayerNorm.beta"),
    (r"\.", "/"),
    (f"^{MLM_SCOPE}/(decoder/)?bias$", f"{MLM_SCOPE}/output_bias"),
    (f"^{NSP_SCOPE}/weight$", f"{NSP_SCOPE}/output_weights"),
    (f"^{NSP_SCOPE}/bias$", f"{NSP_SCOPE}/output_bias"),
    (r"(?<!decoder)/weight$", "/kernel"),
)
_RENAMES_TO_TRANSFORMERS = (
    (r"/(kernel|gamma|output_weights)$", "/weight"),
    (r"/(beta|output_bias)$", "/bias"),
    (r"_embeddings$", "_embeddings/weight"),
    (r"/layer_(\d+)/", r"/layer/\1/"),
    (r"/", "."),
)
_MLM_DECODER = f"{MLM_SCOPE}/decoder/weight"
_BUFFERS = ("position_ids", "token_type_ids")  # constants that Transformers stores as weights


class Family:
    """Translates BERT between Transformers' terms and ours. A subclass does so for another family.

    In our terms, a trained head's last layer is `classifier` or `qa_outputs`, and any layer before
    that is the pooler.
    """

    title = "BERT"  # for messages
    class_name = "Bert"  # how the names of Transformers' classes start
    has_nsp = True  # whether Transformers has a head for next sentence prediction

    def read_config(self, source: str, fields: Mapping[str, Any]) -> BertConfig:
        """Returns our config for the fields of a config.json. `source` is for messages."""
        return parse_bert_config(source, fields, plain_gelu="gelu_erf")

    def read_weights(self, source: str, tensors: Weights, config: BertConfig) -> Arrays:
        """Returns our weights for Transformers' tensors."""
        weights: Arrays = {}
        for tensor_name, tensor in tensors.items():
            if tensor_name.endswith(_BUFFERS):
                continue
            name = apply_renames(tensor_name, _RENAMES_FROM_TRANSFORMERS)
            weights[name] = tensor.T if name.endswith("/kernel") else tensor

        # The MLM decoder is the word embeddings again, and a file may keep either name or both.
        decoder = weights.pop(_MLM_DECODER, None)
        if decoder is None:
            return weights
        weights.setdefault(WORD_EMBEDDINGS, decoder)
        if not np.array_equal(weights[WORD_EMBEDDINGS], decoder):
            warn(f"Left out the MLM head of {source}, which is not tied to the word embeddings.")
            return drop_scope(weights, MLM_SCOPE)
        return weights

    def write_config(self, config: BertConfig, pad_id: int, head_dropout: float) -> dict[str, Any]:
        """Returns the fields of a config.json for our config."""
        return {
            "model_type": config.family,
            **config.google_fields(),
            "hidden_act": TRANSFORMERS_ACTIVATIONS[config.hidden_act],
            "classifier_dropout": head_dropout,
            "pad_token_id": pad_id,
        }

    def write_weights(self, weights: Weights, head: str, pad_id: int) -> Arrays:
        """Returns Transformers' tensors for our weights.

        `head` is what follows `class_name` in the name of the class that will load them, such as
        `ForMaskedLM`. For the encoder alone it is `Model`.
        """
        tensors = convert_to_bert_tensors(weights)
        if head == "Model":
            tensors = remove_name_prefix(tensors, "bert.")
        return tensors


def convert_to_bert_tensors(weights: Weights) -> Arrays:
    """Gives our weights the names and layouts of Transformers' BERT."""
    tensors: Arrays = {}
    for name, weight in weights.items():
        tensor = weight.T if name.endswith("kernel") else weight
        tensors[apply_renames(name, _RENAMES_TO_TRANSFORMERS)] = np.ascontiguousarray(tensor)
    return tensors


def rename_from_bert(tensors: Weights, parts: NameParts) -> Arrays:
    """Turns the names of Transformers' BERT into those of another family."""
    return _replace_name_parts(tensors, parts)


def rename_to_bert(tensors: Weights, parts: NameParts) -> Arrays:
    """Turns the names of another family into those of Transformers' BERT."""
    return _replace_name_parts(tensors, [(theirs, berts) for berts, theirs in parts])


def remove_name_prefix(tensors: Weights, prefix: str) -> Arrays:
    """Returns the tensors under shorter names, as an encoder without a head has them."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}


def drop_scope(weights: Weights, scope: str) -> Arrays:
    """Returns the weights without those under `scope`."""
    return {name: weight for name, weight in weights.items() if not name.startswith(scope)}


def _replace_name_parts(tensors: Weights, replacements: Iterable[tuple[str, str]]) -> Arrays:
    """Applies the replacements in turn. A part matches only between dots, or at a name's ends."""
    rules = [(rf"(?<![^.]){re.escape(old)}(?![^.])", new) for old, new in replacements]
    return {apply_renames(name, rules): tensor for name, tensor in tensors.items()}
