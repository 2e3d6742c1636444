"""A folder that Transformers opens, written without Transformers or PyTorch."""

from dataclasses import replace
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
from tfbert.pretrained.families import FAMILIES
from tfbert.text.vocabulary_files import save_vocabulary


def write(folder: Path, contents: Contents) -> Exported:
    run, has_linear_mlm = contents.run, contents.run.model.mlm == "linear"
    family = FAMILIES[run.model.encoder.family]
    library = f"Transformers' {family.TITLE}"
    missing = ["linear MLM head"] if has_linear_mlm and not contents.encoder_only else []
    stock.refuse_missing(library, contents, missing + stock.missing_parts(contents))
    pad_id = stock.padding_id(library, run.vocabulary)
    head, weights = _head(contents)
    in_windows = any(run.model.head(task.name).per_token for task in contents.tasks)
    truncation = "tail" if run.layout.truncation == "tail" and not in_windows else "head"
    exported = Exported(
        _code(family.CLASS + head, contents),
        [*stock.preprocessing_notes(contents, truncation), *_notes(head, contents)],
    )

    tensors = family.write_weights(weights, head, pad_id)
    (folder / "model.safetensors").write_bytes(save(tensors, {"format": "pt"}))
    config = family.write_config(run.model.encoder, pad_id, run.model.head_dropout)
    config = {"architectures": [family.CLASS + head], **config, **_task_config(contents)}
    write_json(folder / "config.json", config)
    save_vocabulary(run.vocabulary, folder)
    write_json(folder / "tokenizer_config.json", _tokenizer_config(contents, truncation))
    (folder / "README.md").write_text(model_card(contents, exported), encoding="utf-8")
    return exported


def _head(contents: Contents) -> tuple[str, dict[str, np.ndarray]]:
    """How the name of Transformers' class ends, and its weights under our names."""
    weights = contents.weights
    encoder = {name: value for name, value in weights.items() if name.startswith(ENCODER)}
    if contents.encoder_only:
        return "Model", encoder
    if contents.tasks:
        [task], (kernel, bias) = contents.tasks, stock.classifier(contents)
        model, theirs = contents.run.model, kind_of(task).transformers_model(task)
        if not replace(model, heads=(model.head(task.name),)).reads_pooler:
            encoder = {k: v for k, v in encoder.items() if not k.startswith(POOLER)}
        head = {f"{theirs.head}/kernel": kernel, f"{theirs.head}/bias": bias}
        return f"For{theirs.architecture}", encoder | head
    heads = {name: value for name, value in weights.items() if name.startswith((MLM, NSP))}
    has_nsp = any(name.startswith(NSP) for name in heads)
    return "ForPreTraining" if has_nsp else "ForMaskedLM", encoder | heads


def _task_config(contents: Contents) -> dict[str, Any]:
    if not contents.tasks:
        return {}
    [task] = contents.tasks
    names = kind_of(task).output_names(task)
    return {
        **kind_of(task).transformers_model(task).config,
        "id2label": dict(enumerate(names)),
        "label2id": {name: index for index, name in enumerate(names)},
    }


def _tokenizer_config(contents: Contents, truncation: str) -> dict[str, Any]:
    run, vocabulary = contents.run, contents.run.vocabulary
    if vocabulary.spec is None:
        own = {"tokenizer_class": "BertTokenizer", "do_lower_case": vocabulary.do_lower_case}
    else:
        ids = zip(("cls", "sep", "unk", "mask", "pad"), vocabulary.special, strict=False)
        own = {f"{name}_token": vocabulary.tokens[n] for name, n in ids if n is not None}
        own["tokenizer_class"] = "PreTrainedTokenizerFast"
    segments = ["token_type_ids"] if run.model.encoder.type_vocab_size > 1 else []
    positions = run.model.encoder.max_position_embeddings
    return own | {
        "model_input_names": ["input_ids", *segments, "attention_mask"],
        "model_max_length": run.layout.max_seq_length if contents.tasks else positions,
        "truncation_side": "left" if truncation == "tail" else "right",
        # To BERT's own tokenizer, "[SEP]" in a text is only text. Filling masks needs it otherwise,
        # and so do the markers that someone added.
        "split_special_tokens": bool(contents.tasks) and vocabulary.spec is None,
    }


def _notes(head: str, contents: Contents) -> list[str]:
    if head == "ForPreTraining" and not contents.run.model.nsp:
        return ["The NSP head is that of the first model. The run did not train it."]
    has_none = contents.run.model.encoder.pooler == "tanh" and not has_pooler(contents.weights)
    if contents.encoder_only and has_none:
        return ["The run has no pooler, so `pooler_output` means nothing."]
    return [note for t in contents.tasks for note in kind_of(t).transformers_model(t).notes]


def _code(architecture: str, contents: Contents) -> str:
    if contents.encoder_only:
        return """\
from transformers import AutoModel, AutoTokenizer
tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
model(**tokenizer(["A text."], return_tensors="pt")).last_hidden_state"""
    if not contents.tasks:
        vocabulary = contents.run.vocabulary
        return f"""\
from transformers import {architecture}, pipeline
model = {architecture}.from_pretrained(folder)
pipeline("fill-mask", folder)("A {vocabulary.tokens[vocabulary.special.mask or 0]} text.")"""
    [task] = contents.tasks
    return kind_of(task).transformers_model(task).code
