"""ModernBERT (Warner et al., 2024): rotary positions, local attention, gates and pre-norm."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfbert.pretrained.errors import build_not_bert_error
from tfbert.pretrained.families.bert import (
    TRANSFORMERS_ACTIVATIONS,
    Family,
    convert_to_bert_tensors,
    drop_scope,
    remove_name_prefix,
    rename_from_bert,
    rename_to_bert,
)
from tfbert.pretrained.names import MLM_SCOPE, POOLER_SCOPE, parse_block_index
from tfbert.pretrained.weights import Weights
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.model_config import BertConfig

# Transformers' names for the two types of block.
_GLOBAL = "full_attention"
_LOCAL = "sliding_attention"
_BIAS_FIELDS = ("attention_bias", "mlp_bias", "norm_bias", "classifier_bias")

# BERT's name comes first and ModernBERT's second.
_NAME_PARTS = (
    ("bert.encoder.layer", "model.layers"),
    ("bert.embeddings.word_embeddings", "model.embeddings.tok_embeddings"),
    ("bert.embeddings.LayerNorm", "model.embeddings.norm"),
    ("attention.LayerNorm", "attn_norm"),
    ("attention.output.dense", "attn.Wo"),
    ("intermediate.LayerNorm", "mlp_norm"),
    ("output.dense", "mlp.Wo"),
    ("cls.predictions.transform.dense", "head.dense"),
    ("cls.predictions.transform.LayerNorm", "head.norm"),
    ("cls.predictions.bias", "decoder.bias"),
    ("cls.predictions.decoder.weight", "decoder.weight"),
)
# One matrix of ModernBERT's, and the layers of ours that it stacks.
_FUSED_LAYERS = {
    "attn.Wqkv": ("attention.self.query", "attention.self.key", "attention.self.value"),
    "mlp.Wi": ("intermediate.dense", "intermediate.gate"),
}
# Every head starts with the same layer, which is MLM's transform and also our pooler.
_POOLER_NAME_BY_TRANSFORM_NAME = {
    f"{MLM_SCOPE}/transform/dense/kernel": f"{POOLER_SCOPE}/kernel",
    f"{MLM_SCOPE}/transform/LayerNorm/gamma": f"{POOLER_SCOPE}/LayerNorm/gamma",
}
_FINAL_NORM = "model.final_norm"


class ModernBert(Family):
    """Translates ModernBERT, from the configs of both older and newer Transformers."""

    title = "ModernBERT"
    class_name = "ModernBert"
    has_nsp = False

    def read_config(self, source: str, fields: Mapping[str, Any]) -> BertConfig:
        """Reads the sizes as BERT's, and then sets all in which the layers differ from BERT's."""
        bert_fields = {
            "max_position_embeddings": 8192,  # unless the file states it
            **fields,
            "model_type": "bert",
            "position_embedding_type": "absolute",  # whatever the file says, they are rotary
            "hidden_act": fields.get("hidden_activation", "gelu"),
            "layer_norm_eps": fields.get("norm_eps", 1e-5),
            "hidden_dropout_prob": fields.get("mlp_dropout", 0.0),
            "attention_probs_dropout_prob": fields.get("attention_dropout", 0.0),
        }
        config = super().read_config(source, bert_fields)
        _check_is_supported(source, fields)

        global_theta = _get_rope_parameters(fields, _GLOBAL).get("rope_theta")
        if not global_theta:
            global_theta = fields.get("global_rope_theta", 160_000)
        local_theta = _get_rope_parameters(fields, _LOCAL).get("rope_theta")
        if not local_theta:
            local_theta = fields.get("local_rope_theta", 10_000) or global_theta
        return replace(
            config,
            family="modernbert",
            type_vocab_size=0,
            has_biases=False,
            pre_norm=True,
            gated=True,
            rotary_theta=float(global_theta),
            global_every=_get_global_period(fields),
            local_reach=fields.get("local_attention", 128) // 2,
            local_theta=float(local_theta),
            pooler="normed",
            pooler_reads="mean" if fields.get("classifier_pooling") == "mean" else "cls",
        )

    def read_weights(self, source: str, tensors: Weights, config: BertConfig) -> Arrays:
        """Splits the fused matrices, reads the tensors as BERT's, and fills in the pooler."""
        our_final_norm = _get_final_norm_name(last_block=config.num_hidden_layers - 1)
        split_tensors: Arrays = {}
        for name, tensor in tensors.items():
            # The file of an encoder without a head lacks the prefix.
            name = re.sub(r"^(?=embeddings\.|layers\.|final_norm\.)", "model.", name)
            name = name.replace(_FINAL_NORM, our_final_norm)
            split_tensors |= _split_if_fused(name, tensor)
        weights = super().read_weights(source, rename_to_bert(split_tensors, _NAME_PARTS), config)

        has_mlm_head = f"{MLM_SCOPE}/output_bias" in weights
        for transform_name, pooler_name in _POOLER_NAME_BY_TRANSFORM_NAME.items():
            if transform_name in weights:
                weights[pooler_name] = weights[transform_name]
                if not has_mlm_head:
                    del weights[transform_name]
        return weights

    def write_config(self, config: BertConfig, pad_id: int, head_dropout: float) -> dict[str, Any]:
        """Returns the fields of ModernBERT's config.json."""
        activation = TRANSFORMERS_ACTIVATIONS[config.hidden_act]
        return {
            "model_type": config.family,
            "vocab_size": config.vocab_size,
            "hidden_size": config.hidden_size,
            "num_hidden_layers": config.num_hidden_layers,
            "num_attention_heads": config.num_attention_heads,
            "intermediate_size": config.intermediate_size,
            "max_position_embeddings": config.max_position_embeddings,
            "initializer_range": config.initializer_range,
            **dict.fromkeys(_BIAS_FIELDS, False),
            "hidden_activation": activation,
            "classifier_activation": activation,
            "norm_eps": config.layer_norm_eps,
            "mlp_dropout": config.hidden_dropout_prob,
            "attention_dropout": config.attention_probs_dropout_prob,
            "global_attn_every_n_layers": config.global_every,
            "global_rope_theta": config.rotary_theta,
            "local_attention": 2 * config.local_reach,
            "local_rope_theta": config.local_theta,
            "classifier_pooling": config.pooler_reads,
            "classifier_dropout": head_dropout,
            "pad_token_id": pad_id,
        }

    def write_weights(self, weights: Weights, head: str, pad_id: int) -> Arrays:
        """Returns ModernBERT's tensors. The pooler becomes the first layer of a task's head."""
        kept_weights = drop_scope(weights, POOLER_SCOPE)
        if head not in ("Model", "ForMaskedLM"):
            for transform_name, pooler_name in _POOLER_NAME_BY_TRANSFORM_NAME.items():
                kept_weights[transform_name] = weights[pooler_name]

        last_block = max(index for index in map(parse_block_index, weights) if index is not None)
        parts = (
            *_NAME_PARTS,
            (_get_final_norm_name(last_block), _FINAL_NORM),
            ("qa_outputs", "classifier"),
        )
        tensors = rename_from_bert(convert_to_bert_tensors(kept_weights), parts)
        if head == "Model":
            tensors = remove_name_prefix(tensors, "model.")
        return _fuse_layers(tensors)


def _check_is_supported(source: str, fields: Mapping[str, Any]) -> None:
    """Raises an error for the options of ModernBERT that our layers do not have."""
    for name in _BIAS_FIELDS:
        if fields.get(name):
            reason = f"it is a ModernBERT with {name}, which tfbert lacks"
            raise build_not_bert_error(source, reason)

    period = _get_global_period(fields)
    for index, layer_type in enumerate(fields.get("layer_types") or ()):
        expected_type = _GLOBAL if index % period == 0 else _LOCAL
        if layer_type != expected_type:
            reason = "its layers with global attention are not evenly spaced"
            raise build_not_bert_error(source, reason)

    for layer_type in (_GLOBAL, _LOCAL):
        rope_type = _get_rope_parameters(fields, layer_type).get("rope_type", "default")
        if fields.get("rope_scaling") or rope_type != "default":
            raise build_not_bert_error(source, "its rotary positions are scaled")

    if fields.get("classifier_activation", "gelu") != fields.get("hidden_activation", "gelu"):
        raise build_not_bert_error(source, "its classifier has another activation than its layers")


def _get_global_period(fields: Mapping[str, Any]) -> int:
    """Returns the distance from one block with global attention to the next."""
    layer_types = fields.get("layer_types")
    if not layer_types:
        return fields.get("global_attn_every_n_layers", 3)
    if _GLOBAL in layer_types[1:]:
        return layer_types.index(_GLOBAL, 1)
    return len(layer_types)


def _get_rope_parameters(fields: Mapping[str, Any], layer_type: str) -> Mapping[str, Any]:
    """Returns what a newer config says of the rotary positions in one type of block."""
    by_layer_type = fields.get("rope_parameters") or {}
    return by_layer_type.get(layer_type) or {}


def _get_final_norm_name(last_block: int) -> str:
    """Returns the name of the final norm as we have it, which is as a part of the last block."""
    return f"model.layers.{last_block}.final.LayerNorm"


def _split_if_fused(name: str, tensor: np.ndarray) -> Arrays:
    """Returns the layers that a fused matrix stacks, or any other tensor as it is."""
    for fused_layer, layers in _FUSED_LAYERS.items():
        if fused_layer in name:
            names = [name.replace(fused_layer, layer) for layer in layers]
            return dict(zip(names, np.array_split(tensor, len(layers)), strict=True))
    return {name: tensor}


def _fuse_layers(tensors: Weights) -> Arrays:
    """Stacks the layers that ModernBERT has as one matrix, in every block."""
    fused = dict(tensors)
    for fused_layer, layers in _FUSED_LAYERS.items():
        first_layer = layers[0]
        for name in tensors:
            if first_layer in name:
                parts = [fused.pop(name.replace(first_layer, layer)) for layer in layers]
                fused[name.replace(first_layer, fused_layer)] = np.concatenate(parts)
    return fused
