"""A folder that Transformers opens, written without Transformers or PyTorch."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors.numpy import save

from tfbert import exports
from tfbert.exports import Contents, Exported
from tfbert.exports.score_loss import describe_score_loss
from tfbert.exports.transformers_heads import describe_prediction, describe_transformers_head
from tfbert.io.json_and_toml import read_json, write_json
from tfbert.io.vocabulary_files import save_vocabulary
from tfbert.kinds import kind_of
from tfbert.models.model import Model
from tfbert.models.run.description import Run
from tfbert.models.run.files import METRICS_FILE
from tfbert.pretrained.families import FAMILIES
from tfbert.pretrained.named_models import is_size
from tfbert.pretrained.names import ENCODER_PREFIX, MLM_SCOPE, NSP_SCOPE, POOLER_SCOPE
from tfbert.pretrained.weights import has_pooler
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.choices import Truncation


def write(folder: Path, contents: Contents) -> Exported:
    run, has_linear_mlm = contents.source, contents.source.config.mlm == "linear"
    family = FAMILIES[run.config.encoder.family]
    library = f"Transformers' {family.title}"
    missing = ["linear MLM head"] if has_linear_mlm and not contents.encoder_only else []
    exports.refuse_missing(library, contents, missing + exports.missing_parts(contents))
    pad_id = exports.padding_id(library, run.vocabulary)
    head, weights = _head(contents)
    in_windows = any(run.config.head(task.name).per_token for task in contents.tasks)
    keeps_tail = run.layout.truncation == "tail" and not in_windows
    truncation: Truncation = "tail" if keeps_tail else "head"
    notes = exports.encoder_part_notes(contents, "It")
    notes += [*exports.preprocessing_notes(contents, truncation), *_notes(head, contents)]
    exported = Exported(
        code=_code(family.class_name + head, contents),
        notes=notes,
        warnings=describe_score_loss(contents, truncation),
    )

    tensors = family.write_weights(weights, head, pad_id)
    (folder / "model.safetensors").write_bytes(save(tensors, {"format": "pt"}))
    config = family.write_config(run.config.encoder, pad_id, run.config.head_dropout)
    config = {"architectures": [family.class_name + head], **config, **_task_config(contents)}
    write_json(folder / "config.json", config)
    save_vocabulary(run.vocabulary, folder)
    write_json(folder / "tokenizer_config.json", _tokenizer_config(contents, truncation))
    (folder / "README.md").write_text(model_card(contents, exported), encoding="utf-8")
    return exported


def _head(contents: Contents) -> tuple[str, Arrays]:
    """How the name of Transformers' class ends, and its weights under our names."""
    weights = contents.weights
    encoder = {name: value for name, value in weights.items() if name.startswith(ENCODER_PREFIX)}
    if contents.encoder_only:
        return "Model", encoder
    if contents.tasks:
        [task], (kernel, bias) = contents.tasks, exports.stock_classifier(contents)
        model, theirs = contents.source.config, describe_transformers_head(task)
        if not replace(model, heads=(model.head(task.name),)).reads_pooler:
            encoder = {k: v for k, v in encoder.items() if not k.startswith(POOLER_SCOPE)}
        head = {f"{theirs.head}/kernel": kernel, f"{theirs.head}/bias": bias}
        return f"For{theirs.architecture}", encoder | head
    heads = {
        name: value for name, value in weights.items() if name.startswith((MLM_SCOPE, NSP_SCOPE))
    }
    has_nsp = any(name.startswith(NSP_SCOPE) for name in heads)
    return "ForPreTraining" if has_nsp else "ForMaskedLM", encoder | heads


def _task_config(contents: Contents) -> dict[str, Any]:
    if not contents.tasks:
        return {}
    [task] = contents.tasks
    names = kind_of(task).get_output_names(task)
    return {
        **describe_transformers_head(task).config,
        "id2label": dict(enumerate(names)),
        "label2id": {name: index for index, name in enumerate(names)},
    }


def _tokenizer_config(contents: Contents, truncation: str) -> dict[str, Any]:
    run, vocabulary = contents.source, contents.source.vocabulary
    if vocabulary.spec is None:
        tokenizer = {"tokenizer_class": "BertTokenizer", "do_lower_case": vocabulary.do_lower_case}
    else:
        ids = zip(("cls", "sep", "unk", "mask", "pad"), vocabulary.special, strict=False)
        tokenizer = {f"{name}_token": vocabulary.tokens[n] for name, n in ids if n is not None}
        tokenizer["tokenizer_class"] = "PreTrainedTokenizerFast"
    segments = ["token_type_ids"] if run.config.encoder.type_vocab_size > 1 else []
    positions = run.config.encoder.max_position_embeddings
    return tokenizer | {
        "model_input_names": ["input_ids", *segments, "attention_mask"],
        "model_max_length": run.layout.max_seq_length if contents.tasks else positions,
        "truncation_side": "left" if truncation == "tail" else "right",
        # To BERT's own tokenizer, "[SEP]" in a text is only text. Filling masks needs it otherwise,
        # and so do the markers that someone added.
        "split_special_tokens": bool(contents.tasks) and vocabulary.spec is None,
    }


def _notes(head: str, contents: Contents) -> list[str]:
    if head == "ForPreTraining" and not contents.source.config.nsp:
        return ["The NSP head is that of the first model. The run did not train it."]
    has_none = contents.source.config.encoder.pooler == "tanh" and not has_pooler(contents.weights)
    if contents.encoder_only and has_none:
        return ["The run has no pooler, so `pooler_output` means nothing."]
    return [note for t in contents.tasks for note in describe_transformers_head(t).notes]


def _code(architecture: str, contents: Contents) -> str:
    if contents.encoder_only:
        return """\
from transformers import AutoModel, AutoTokenizer
tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
model(**tokenizer(["A text."], return_tensors="pt")).last_hidden_state"""
    if not contents.tasks:
        vocabulary = contents.source.vocabulary
        return f"""\
from transformers import {architecture}, pipeline
model = {architecture}.from_pretrained(folder)
pipeline("fill-mask", folder)("A {vocabulary.tokens[vocabulary.special.mask or 0]} text.")"""
    [task] = contents.tasks
    return describe_transformers_head(task).code


def model_card(contents: Contents, exported: Exported) -> str:
    run, config = contents.source, contents.source.config.encoder
    tag = next((describe_transformers_head(t).pipeline_tag for t in contents.tasks), "fill-mask")
    header = [
        "library_name: transformers",
        f"pipeline_tag: {'feature-extraction' if contents.encoder_only else tag}",
        f"tags: [{config.family}, tfbert]",
    ]
    made = "copied"
    if run.run:
        steps = run.run.settings["num_train_steps"]
        made = f"{'fine-tuned' if run.tasks else 'pretrained'} for {steps:,} steps, starting"
    parts = [
        "\n".join(["---", *header, "---"]),
        f"# {', '.join(task.name for task in contents.tasks) or 'BERT'}",
        f"A {FAMILIES[config.family].title} of depth {config.num_hidden_layers} and width "
        f"{config.hidden_size}, which tfbert {made} from {_origin(run)}.",
    ]
    for task in contents.tasks:
        answer = describe_prediction(task, _code_span)
        parts.append(f"It reads {' and '.join(map(_code_span, task.text))}, and answers {answer}.")
        parts += _scores(run.run, task.name) if run.run else []
    parts.append(f'```python\nfolder = "."  # or its name on the hub\n{exported.code}\n```')
    if exported.notes:
        parts += ["## Limits", "\n".join(f"- {note}" for note in exported.notes)]
    return "\n\n".join(parts) + "\n"


def _origin(run: Model) -> str:
    """A card is for publishing, so it names a hub's model, and never a folder or a bucket."""
    if not run.run:
        is_name = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?(@[\w.-]+)?", run.name)
        is_public = is_name and not Path(run.name).exists()
        return _code_span(run.name) if is_public else "another model"
    model = run.run.settings["model"]
    if model and (is_size(model) or run.run.model_commit):
        return _code_span(model)
    has_start = model or run.run.settings["init_checkpoint"] or run.run.teachers
    return "another model" if has_start else "random weights"


def _scores(run: Run, task: str) -> list[str]:
    metrics = read_json(run.folder / METRICS_FILE)
    splits = {split: each[task] for split, each in metrics.items() if task in each}
    if part := run.encoder_parts.get(task):
        splits = part.scores
    if not splits:
        return []
    names = list(next(iter(splits.values())))
    rows = [
        ["Split", *names],
        ["---"] * (len(names) + 1),
        *([split, *(f"{each[name]:.3f}" for name in names)] for split, each in splits.items()),
    ]
    return [
        "These scores are with tfbert's own preprocessing. Dev also chose the weights.",
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
    ]


def _code_span(text: str) -> str:
    """A user's text as a code span, in which Markdown and HTML stay text."""
    escaped = json.dumps(text, ensure_ascii=False)[1:-1].replace("`", "\\u0060")
    return f"`{escaped}`"
