"""Writes a folder that Transformers opens, without Transformers or PyTorch."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors.numpy import save

from tfbert.exports.contents import Contents, Exported
from tfbert.exports.model_card import make_model_card
from tfbert.exports.padding import pad_pruned_layers
from tfbert.exports.score_loss import describe_score_loss
from tfbert.exports.stock_classifier import (
    fold_output_layer,
    list_stock_classifier_notes,
    list_unsupported_head_parts,
    refuse_unsupported_parts,
    require_pad_and_mask,
)
from tfbert.exports.transformers_heads import describe_transformers_head
from tfbert.io.json_and_toml import write_json
from tfbert.io.vocabulary_files import save_vocabulary
from tfbert.kinds import kind_of
from tfbert.models.model import Model
from tfbert.pretrained.families import FAMILIES
from tfbert.pretrained.names import ENCODER_PREFIX, MLM_SCOPE, NSP_SCOPE, POOLER_SCOPE
from tfbert.pretrained.weights import has_pooler
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.choices import Truncation
from tfbert.runtime.task import Task
from tfbert.runtime.vocabulary import Vocabulary

_ENCODER_CODE = """\
from transformers import AutoModel, AutoTokenizer
tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
model(**tokenizer(["A text."], return_tensors="pt")).last_hidden_state"""

_FILL_MASK_CODE = """\
from transformers import {class_name}, pipeline
model = {class_name}.from_pretrained(folder)
pipeline("fill-mask", folder)("A {mask_token} text.")"""


def write(folder: Path, contents: Contents) -> Exported:
    """Writes the weights, the config, the tokenizer and a model card."""
    model = contents.model
    family = FAMILIES[model.encoder.family]
    library = f"Transformers' {family.title}"
    refuse_unsupported_parts(library, model, _list_unsupported_parts(contents))
    pad_id = require_pad_and_mask(library, model.vocabulary)

    class_suffix = _choose_class_suffix(contents)
    class_name = family.class_name + class_suffix
    truncation = _choose_truncation(model)
    notes = list_stock_classifier_notes(model, truncation)
    notes += _list_head_notes(contents, class_suffix)
    exported = Exported(
        code=_make_example_code(contents, class_name),
        notes=notes,
        warnings=describe_score_loss(model, truncation),
    )

    padded = replace(contents, model=pad_pruned_layers(model))
    tensors = family.write_weights(_select_weights(padded), class_suffix, pad_id)
    (folder / "model.safetensors").write_bytes(save(tensors, {"format": "pt"}))
    config: dict[str, Any] = {"architectures": [class_name]}
    config |= family.write_config(padded.model.encoder, pad_id, model.config.head_dropout)
    for task in model.tasks:
        config |= _build_task_config(task)
    write_json(folder / "config.json", config)
    save_vocabulary(model.vocabulary, folder)
    write_json(folder / "tokenizer_config.json", _build_tokenizer_config(model, truncation))
    (folder / "README.md").write_text(make_model_card(contents, exported), encoding="utf-8")
    return exported


def _list_unsupported_parts(contents: Contents) -> list[str]:
    parts = []
    if contents.model.config.mlm == "linear" and not contents.encoder_only:
        parts.append("linear MLM head")
    return parts + list_unsupported_head_parts(contents.model)


def _choose_class_suffix(contents: Contents) -> str:
    """Returns what follows the family's name in Transformers' class, as in BertForMaskedLM."""
    if contents.encoder_only:
        return "Model"
    if contents.model.tasks:
        [task] = contents.model.tasks
        return f"For{describe_transformers_head(task).architecture}"
    has_nsp_head = any(name.startswith(NSP_SCOPE) for name in contents.model.weights)
    return "ForPreTraining" if has_nsp_head else "ForMaskedLM"


def _choose_truncation(model: Model) -> Truncation:
    """Returns the end of a long text that Transformers' tokenizer is to keep."""
    keeps_tail = model.layout.truncation == "tail" and not model.config.has_token_head
    return "tail" if keeps_tail else "head"


def _select_weights(contents: Contents) -> Arrays:
    """Returns the weights that Transformers' class has, still under our names."""
    model = contents.model
    encoder = _select_scopes(model, ENCODER_PREFIX)
    if contents.encoder_only:
        return encoder
    if not model.tasks:
        return encoder | _select_scopes(model, MLM_SCOPE, NSP_SCOPE)

    if not model.config.reads_pooler:
        encoder = {name: encoder[name] for name in encoder if not name.startswith(POOLER_SCOPE)}
    [task] = model.tasks
    layer_name = describe_transformers_head(task).head
    layer = fold_output_layer(model)
    return encoder | {f"{layer_name}/kernel": layer.kernel, f"{layer_name}/bias": layer.bias}


def _select_scopes(model: Model, *scopes: str) -> Arrays:
    return {name: value for name, value in model.weights.items() if name.startswith(scopes)}


def _build_task_config(task: Task) -> dict[str, Any]:
    names = kind_of(task).get_output_names(task)
    return {
        **describe_transformers_head(task).config,
        "id2label": dict(enumerate(names)),
        "label2id": {name: index for index, name in enumerate(names)},
    }


def _build_tokenizer_config(model: Model, truncation: Truncation) -> dict[str, Any]:
    segment_inputs = ["token_type_ids"] if model.encoder.type_vocab_size > 1 else []
    max_length = model.encoder.max_position_embeddings
    if model.tasks:
        max_length = model.layout.max_seq_length
    return {
        **_describe_tokenizer_class(model.vocabulary),
        "model_input_names": ["input_ids", *segment_inputs, "attention_mask"],
        "model_max_length": max_length,
        "truncation_side": "left" if truncation == "tail" else "right",
        # To BERT's own tokenizer, "[SEP]" in a text is only text. Filling masks needs it otherwise,
        # and so do the markers that someone added.
        "split_special_tokens": bool(model.tasks) and model.vocabulary.spec is None,
    }


def _describe_tokenizer_class(vocabulary: Vocabulary) -> dict[str, Any]:
    if vocabulary.spec is None:
        return {"tokenizer_class": "BertTokenizer", "do_lower_case": vocabulary.do_lower_case}
    fields = {}
    roles = ("cls", "sep", "unk", "mask", "pad")  # the first fields of `vocabulary.special`
    for role, token_id in zip(roles, vocabulary.special, strict=False):
        if token_id is not None:
            fields[f"{role}_token"] = vocabulary.tokens[token_id]
    return fields | {"tokenizer_class": "PreTrainedTokenizerFast"}


def _list_head_notes(contents: Contents, class_suffix: str) -> list[str]:
    model = contents.model
    if model.tasks:
        [task] = model.tasks
        return list(describe_transformers_head(task).notes)
    if class_suffix == "ForPreTraining" and not model.config.nsp:
        return ["The NSP head is that of the first model. The run did not train it."]
    lacks_pooler = model.encoder.pooler == "tanh" and not has_pooler(model.weights)
    if contents.encoder_only and lacks_pooler:
        return ["The run has no pooler, so `pooler_output` means nothing."]
    return []


def _make_example_code(contents: Contents, class_name: str) -> str:
    model = contents.model
    if contents.encoder_only:
        return _ENCODER_CODE
    if not model.tasks:
        mask_token = model.vocabulary.tokens[model.vocabulary.special.mask or 0]
        return _FILL_MASK_CODE.format(class_name=class_name, mask_token=mask_token)
    [task] = model.tasks
    return describe_transformers_head(task).code
