"""A file for each family of encoders: how Transformers spells its config and its weights."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfbert.io.console import warn
from tfbert.pretrained.weights import MLM, NSP, WORDS, Weights, parse_config, renamed
from tfbert.runtime.cells import Arrays
from tfbert.runtime.config import BertConfig

_TO_OURS = (
    (r"^(bert\.)?(?=embeddings\.|encoder\.|pooler\.)", "bert."),
    (r"\.layer\.(\d+)\.", r".layer_\1."),
    (r"_embeddings\.weight$", "_embeddings"),
    (r"LayerNorm\.weight$", "LayerNorm.gamma"),
    (r"LayerNorm\.bias$", "LayerNorm.beta"),
    (r"\.", "/"),
    (f"^{MLM}/(decoder/)?bias$", f"{MLM}/output_bias"),
    (f"^{NSP}/weight$", f"{NSP}/output_weights"),
    (f"^{NSP}/bias$", f"{NSP}/output_bias"),
    (r"(?<!decoder)/weight$", "/kernel"),
)
_DECODER = f"{MLM}/decoder/weight"
_BUFFERS = ("position_ids", "token_type_ids")  # counters that Transformers stores as weights
TRANSFORMERS_ACTIVATIONS = {"gelu_tanh": "gelu_new", "gelu_erf": "gelu", "relu": "relu"}
_TO_THEIRS = (
    (r"/(kernel|gamma|output_weights)$", "/weight"),
    (r"/(beta|output_bias)$", "/bias"),
    (r"_embeddings$", "_embeddings/weight"),
    (r"/layer_(\d+)/", r"/layer/\1/"),
    (r"/", "."),
)


class Family:
    """BERT itself. A subclass translates another family between Transformers' terms and ours.

    In ours, a trained head's last layer is `classifier` or `qa_outputs`, and any layer before that
    is the pooler. A `head` is what follows the `class_name`, such as `Model` or `ForMaskedLM`.
    """

    title, class_name, has_nsp = "BERT", "Bert", True

    def read_config(self, source: str, fields: Mapping[str, Any]) -> BertConfig:
        return parse_config(source, fields, plain_gelu="gelu_erf")

    def read_weights(self, source: str, tensors: Weights, config: BertConfig) -> Arrays:
        named = {renamed(k, _TO_OURS): v for k, v in tensors.items() if not k.endswith(_BUFFERS)}
        weights = {name: v.T if name.endswith("/kernel") else v for name, v in named.items()}
        # The decoder is the word embeddings again, and a file may keep either name or both.
        decoder = weights.pop(_DECODER, None)
        if decoder is not None and not np.array_equal(weights.setdefault(WORDS, decoder), decoder):
            warn(f"Left out the MLM head of {source}, which is not tied to the word embeddings.")
            weights = {name: value for name, value in weights.items() if not name.startswith(MLM)}
        return weights

    def write_config(self, config: BertConfig, pad_id: int, head_dropout: float) -> dict[str, Any]:
        changed = {
            "hidden_act": TRANSFORMERS_ACTIVATIONS[config.hidden_act],
            "classifier_dropout": head_dropout,
        }
        fields = {"model_type": config.family, **config.google_fields(), **changed}
        return fields | {"pad_token_id": pad_id}

    def write_weights(self, weights: Weights, head: str, pad_id: int) -> Arrays:
        return respelled(their_tensors(weights), (), "bert." if head == "Model" else "")


def their_tensors(weights: Weights) -> Arrays:
    return {
        renamed(name, _TO_THEIRS): np.ascontiguousarray(v.T if name.endswith("kernel") else v)
        for name, v in weights.items()
    }


def respelled(tensors: Weights, parts: Sequence[Sequence[str]], dropped_prefix: str = "") -> Arrays:
    """Another family's names as BERT's, or the reverse, by replacing these parts in turn."""
    rules = [(rf"(?<![^.]){re.escape(old)}(?![^.])", new) for old, new in parts]
    return {renamed(k, rules).removeprefix(dropped_prefix): v for k, v in tensors.items()}
