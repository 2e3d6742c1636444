"""A folder that Transformers opens, written without Transformers or PyTorch."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from tfbert.configs.weights import ENCODER, MLM, NSP, POOLER, has_pooler
from tfbert.exports import stock
from tfbert.exports.contents import Contents, Exported
from tfbert.exports.model_card import model_card
from tfbert.files import write_json
from tfbert.kinds import kind_of
from tfbert.pretrained.families import bert

_LIBRARY = "Transformers' BERT"


def write(folder: Path, contents: Contents) -> Exported:
    run, has_linear_mlm = contents.run, contents.run.model.mlm == "linear"
    missing = ["linear MLM head"] if has_linear_mlm and not contents.encoder_only else []
    stock.refuse_missing(_LIBRARY, contents, missing + stock.missing_parts(contents))
    stock.check_special_tokens(_LIBRARY, run.vocabulary)
    architecture, weights = _architecture(contents)
    in_windows = any(run.model.head(task.name).per_token for task in contents.tasks)
    truncation = "tail" if run.layout.truncation == "tail" and not in_windows else "head"
    exported = Exported(
        _code(architecture, contents),
        [*stock.preprocessing_notes(contents, truncation), *_notes(architecture, contents)],
    )

    tensors = bert.write_weights(weights)
    (folder / "model.safetensors").write_bytes(save(tensors, {"format": "pt"}))
    write_json(folder / "config.json", _config(architecture, contents))
    run.vocabulary.save(folder)
    tokenizer = {
        "tokenizer_class": "BertTokenizer",
        "do_lower_case": run.vocabulary.do_lower_case,
        "model_max_length": (
            run.layout.max_seq_length
            if contents.tasks
            else run.model.encoder.max_position_embeddings
        ),
        "truncation_side": "left" if truncation == "tail" else "right",
        # To BERT's own tokenizer, "[SEP]" in a text is only text. Filling masks needs it otherwise.
        "split_special_tokens": bool(contents.tasks),
    }
    write_json(folder / "tokenizer_config.json", tokenizer)
    (folder / "README.md").write_text(model_card(contents, exported), encoding="utf-8")
    return exported


def _architecture(contents: Contents) -> tuple[str, dict[str, np.ndarray]]:
    """Transformers' class, and its weights under our names."""
    weights = contents.weights
    encoder = {name: value for name, value in weights.items() if name.startswith(ENCODER)}
    if contents.encoder_only:
        return "BertModel", {name.removeprefix(ENCODER): value for name, value in encoder.items()}
    if contents.tasks:
        kernel, bias = stock.classifier(contents)
        [task] = contents.tasks
        theirs = kind_of(task).transformers_model(task)
        if contents.run.model.head(task.name).per_token:
            encoder = {k: v for k, v in encoder.items() if not k.startswith(POOLER)}
        head = {f"{theirs.head}/kernel": kernel, f"{theirs.head}/bias": bias}
        return f"BertFor{theirs.architecture}", encoder | head
    heads = {name: value for name, value in weights.items() if name.startswith((MLM, NSP))}
    has_nsp = any(name.startswith(NSP) for name in heads)
    return "BertForPreTraining" if has_nsp else "BertForMaskedLM", encoder | heads


def _config(architecture: str, contents: Contents) -> dict[str, Any]:
    model = contents.run.model
    config = {"architectures": [architecture]} | bert.write_config(model.encoder)
    config["pad_token_id"] = contents.run.vocabulary.ids["[PAD]"]
    for task in contents.tasks:
        names = kind_of(task).output_names(task)
        config |= {
            **kind_of(task).transformers_model(task).config,
            "id2label": dict(enumerate(names)),
            "label2id": {name: index for index, name in enumerate(names)},
            "classifier_dropout": model.head_dropout,
        }
    return config


def _notes(architecture: str, contents: Contents) -> list[str]:
    if architecture == "BertForPreTraining" and not contents.run.model.nsp:
        return ["The NSP head is that of the first model. The run did not train it."]
    if contents.encoder_only and not has_pooler(contents.weights):
        return ["The run has no pooler, so `pooler_output` means nothing."]
    return [note for t in contents.tasks for note in kind_of(t).transformers_model(t).notes]


def _code(architecture: str, contents: Contents) -> str:
    if contents.encoder_only:
        return """\
from transformers import AutoModel, AutoTokenizer
tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
model(**tokenizer(["A text."], return_tensors="pt")).last_hidden_state"""
    if not contents.tasks:
        return f"""\
from transformers import {architecture}, pipeline
model = {architecture}.from_pretrained(folder)
pipeline("fill-mask", folder)("A [MASK] text.")"""
    [task] = contents.tasks
    return kind_of(task).transformers_model(task).code
