"""ModernBERT (Warner et al., 2024): rotary positions, local attention, gates and pre-norm."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfbert.pretrained.families import TRANSFORMERS_ACTIVATIONS, Family, respelled, their_tensors
from tfbert.pretrained.weights import MLM, POOLER, Weights, block_index, not_a_bert, parse_config
from tfbert.runtime.cells import Arrays
from tfbert.runtime.config import BertConfig

_FULL, _SLIDING = "full_attention", "sliding_attention"
_BIASES = ("attention_bias", "mlp_bias", "norm_bias", "classifier_bias")
_PARTS = (  # BERT's, and theirs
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
_JOINED = {  # one matrix of theirs, and its parts
    "attn.Wqkv": ("attention.self.query", "attention.self.key", "attention.self.value"),
    "mlp.Wi": ("intermediate.dense", "intermediate.gate"),
}
# Every head starts with the same layer, which is MLM's transform and also our pooler.
_TRANSFORM = {
    f"{MLM}/transform/dense/kernel": f"{POOLER}/kernel",
    f"{MLM}/transform/LayerNorm/gamma": f"{POOLER}/LayerNorm/gamma",
}


class ModernBert(Family):
    title, class_name, has_nsp = "ModernBERT", "ModernBert", False

    def read_config(self, source: str, fields: Mapping[str, Any]) -> BertConfig:
        as_bert = {
            "model_type": "bert",
            "position_embedding_type": "absolute",  # whatever it says, they are rotary
            "hidden_act": fields.get("hidden_activation", "gelu"),
            "layer_norm_eps": fields.get("norm_eps", 1e-5),
            "hidden_dropout_prob": fields.get("mlp_dropout", 0.0),
            "attention_probs_dropout_prob": fields.get("attention_dropout", 0.0),
        }
        stated = {"max_position_embeddings": 8192, **fields, **as_bert}
        config = parse_config(source, stated, "gelu_erf")
        types, every = fields.get("layer_types"), fields.get("global_attn_every_n_layers", 3)
        if types:
            every = [*types, _FULL].index(_FULL, 1)
        by_kind = fields.get("rope_parameters") or {}
        rope = {kind: by_kind.get(kind) or {} for kind in (_FULL, _SLIDING)}
        if biased := [name for name in _BIASES if fields.get(name)]:
            raise not_a_bert(source, f"it is a ModernBERT with {biased[0]}, which tfbert lacks")
        if types and types != [_SLIDING if n % every else _FULL for n in range(len(types))]:
            raise not_a_bert(source, "its layers with global attention are not evenly spaced")
        is_scaled = any(each.get("rope_type", "default") != "default" for each in rope.values())
        if fields.get("rope_scaling") or is_scaled:
            raise not_a_bert(source, "its rotary positions are scaled")
        if fields.get("classifier_activation", "gelu") != as_bert["hidden_act"]:
            raise not_a_bert(source, "its classifier has another activation than its layers")
        theta = rope[_FULL].get("rope_theta") or fields.get("global_rope_theta", 160_000)
        local_theta = rope[_SLIDING].get("rope_theta") or fields.get("local_rope_theta", 10_000)
        local_theta = local_theta or theta
        return replace(
            config,
            family="modernbert",
            type_vocab_size=0,
            has_biases=False,
            pre_norm=True,
            gated=True,
            rotary_theta=float(theta),
            global_every=every,
            local_reach=fields.get("local_attention", 128) // 2,
            local_theta=float(local_theta),
            pooler="normed",
            pooler_reads="mean" if fields.get("classifier_pooling") == "mean" else "cls",
        )

    def read_weights(self, source: str, tensors: Weights, config: BertConfig) -> Arrays:
        apart: Arrays = {}
        for name, value in tensors.items():
            name = re.sub(r"^(?=embeddings\.|layers\.|final_norm\.)", "model.", name)
            name = name.replace("model.final_norm", _final_norm(config.num_hidden_layers - 1))
            joined = next((each for each in _JOINED if each in name), "")
            parts = [name.replace(joined, part) for part in _JOINED[joined]] if joined else [name]
            apart |= dict(zip(parts, np.array_split(value, len(parts)), strict=True))
        weights = super().read_weights(source, respelled(apart, [p[::-1] for p in _PARTS]), config)
        for name in _TRANSFORM.keys() & weights.keys():
            has_mlm = f"{MLM}/output_bias" in weights
            weights[_TRANSFORM[name]] = weights[name] if has_mlm else weights.pop(name)
        return weights

    def write_config(self, config: BertConfig, pad_id: int, head_dropout: float) -> dict[str, Any]:
        sizes = ["vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads"]
        sizes += ["intermediate_size", "max_position_embeddings", "initializer_range"]
        return {
            "model_type": config.family,
            **{name: getattr(config, name) for name in sizes},
            **dict.fromkeys(_BIASES, False),
            **dict.fromkeys(
                ("hidden_activation", "classifier_activation"),
                TRANSFORMERS_ACTIVATIONS[config.hidden_act],
            ),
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
        kept = {name: value for name, value in weights.items() if not name.startswith(POOLER)}
        if head not in ("Model", "ForMaskedLM"):
            kept |= {name: weights[ours] for name, ours in _TRANSFORM.items()}
        last = max(index for index in map(block_index, kept) if index is not None)
        parts = (*_PARTS, (_final_norm(last), "model.final_norm"), ("qa_outputs", "classifier"))
        tensors = respelled(their_tensors(kept), parts, "model." * (head == "Model"))
        for joined, names in _JOINED.items():
            for first in [name for name in tensors if names[0] in name]:
                values = [tensors.pop(first.replace(names[0], name)) for name in names]
                tensors[first.replace(names[0], joined)] = np.concatenate(values)
        return tensors


def _final_norm(last: int) -> str:
    """Ours is a part of the last block."""
    return f"model.layers.{last}.final.LayerNorm"
