"""Writes a folder that predicts from raw text with ONNX Runtime, without TensorFlow or tfbert."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tfbert.exports.contents import Contents, Exported, require_task_or_encoder_only
from tfbert.exports.notes import list_embedding_notes
from tfbert.exports.onnx_code import write_code
from tfbert.exports.onnx_readme import write_readme
from tfbert.io.files import sha256
from tfbert.io.json_and_toml import write_json
from tfbert.io.vocabulary_files import build_wordpiece_json
from tfbert.kinds import kind_of
from tfbert.models.model import Model
from tfbert.models.onnx.model import build_whole_graph
from tfbert.models.run.storage import serialize_detectors
from tfbert.runtime.export_names import ONNX_MODEL_FILE, name_logits_output
from tfbert.runtime.pipeline import group_by_input
from tfbert.runtime.tokenizer import MAX_WORD_CHARACTERS
from tfbert.runtime.trained_task import EncoderPart
from tfbert.runtime.vocabulary import TOKENIZER_FILE, Vocabulary


def write(folder: Path, contents: Contents) -> Exported:
    """Writes the model, the code to run and to serve it, and a README."""
    require_task_or_encoder_only(contents)
    graph = build_graph(contents)
    fields = write_model_files(folder, contents, graph)
    write_json(folder / "labels.json", _name_logit_columns(contents.model))
    write_code(folder, model_files=list(fields["checksums"]))
    write_readme(folder, contents, graph)
    return Exported(_make_example_code(contents.model), list_embedding_notes(contents), fields)


def build_graph(contents: Contents) -> bytes:
    """Returns the contents of model.onnx."""
    return build_whole_graph(
        contents.model,
        is_int8=contents.quantize == "int8",
        normalizes=contents.sentence_steps.normalizes,
    )


def write_model_files(folder: Path, contents: Contents, graph: bytes) -> dict[str, Any]:
    """Writes the graph, the tokenizer and any detectors. Returns their fields for export.json."""
    model = contents.model
    (folder / ONNX_MODEL_FILE).write_bytes(graph)
    (folder / TOKENIZER_FILE).write_text(_serialize_tokenizer(model.vocabulary), encoding="utf-8")
    detector_files = serialize_detectors(model)
    for name, data in detector_files.items():
        (folder / name).write_bytes(data)

    checked_files = [ONNX_MODEL_FILE, TOKENIZER_FILE, *detector_files]
    return {
        "tasks": [asdict(task) for task in model.tasks],
        "model": asdict(model.config),
        "clean": contents.embedding_clean,
        "prompt": contents.sentence_steps.prompt,
        "quantize": contents.quantize,
        "checksums": {name: sha256(folder / name) for name in checked_files},
        "encoder_parts": _describe_encoder_parts(model),
        "ngram_parts": {
            trained.name: asdict(trained.ngram_part)
            for trained in model.trained_tasks
            if trained.ngram_part
        },
        "has_whole_graph": True,
    }


def _serialize_tokenizer(vocabulary: Vocabulary) -> str:
    """Returns the contents of tokenizer.json, for the `tokenizers` library."""
    if vocabulary.spec:
        fields = json.loads(vocabulary.spec)
    else:
        fields = build_wordpiece_json(vocabulary)
        fields["model"]["max_input_chars_per_word"] = MAX_WORD_CHARACTERS
        fields["added_tokens"] = []  # as in BERT's own tokenizer, a typed [SEP] is then only text
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))


def _name_logit_columns(model: Model) -> dict[str, Any]:
    """Returns the names of the columns of each of the graph's outputs that holds logits."""
    return {
        name_logits_output(model.config, task.name): kind_of(task).get_output_names(task)
        for task in model.tasks
    }


def _describe_encoder_parts(model: Model) -> dict[str, dict[str, Any]]:
    parts = {}
    for trained in model.trained_tasks:
        if trained.ngram_model:
            # An n-gram model that was fitted only for an early exit leaves the encoder as it is.
            part = trained.encoder_part or EncoderPart(trained.task.thresholds, scores={})
            parts[trained.name] = asdict(part)
    return parts


def _make_example_code(model: Model) -> str:
    tasks = model.tasks
    example = '"A text."'
    if tasks and len(tasks[0].text) > 1:
        example = json.dumps(dict.fromkeys(tasks[0].text, "A text."), ensure_ascii=False)
    # Tasks that read the same texts are all predicted at once.
    task_argument = f", task={tasks[0].name!r}" if len(group_by_input(tasks)) > 1 else ""
    return f"""\
import sys
sys.path.insert(0, folder)  # and once: pip install -r FOLDER/requirements.txt
import predict
model = predict.load(folder)
model([{example}]{task_argument})"""
