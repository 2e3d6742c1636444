"""A folder that answers from raw text with ONNX Runtime, without TensorFlow or tfbert."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from tfbert.configs.export_names import MODEL_FILE, logits_name
from tfbert.exports.contents import Contents, Exported, embedding_notes, require_answers
from tfbert.exports.onnx.standalone import write_code
from tfbert.exports.onnx.trial import try_int8
from tfbert.files import sha256, write_json
from tfbert.kinds import kind_of
from tfbert.onnx_model.multitask import onnx_bytes
from tfbert.text.vocabulary import TOKENIZER_FILE, Vocabulary
from tfbert.text.vocabulary_files import wordpiece_fields
from tfbert.text.wordpiece import MAX_WORD_CHARACTERS

_REQUIREMENTS = "numpy>=1.26\nonnxruntime>=1.19\ntokenizers>=0.22,<1\n"


def write(folder: Path, contents: Contents) -> Exported:
    require_answers(contents)
    run, tasks, model = contents.run, contents.tasks, contents.model
    normalizes = contents.sentence_model.normalizes
    graph = onnx_bytes(model, contents.weights, contents.quantize == "int8", normalizes)
    (folder / MODEL_FILE).write_bytes(graph)
    (folder / TOKENIZER_FILE).write_text(_tokenizer(run.vocabulary), encoding="utf-8")
    labels = {logits_name(model, t.name): kind_of(t).output_names(t) for t in tasks}
    write_json(folder / "labels.json", labels)
    (folder / "requirements.txt").write_text(_REQUIREMENTS)
    write_code(folder)

    notes = embedding_notes(contents)
    if contents.quantize == "int8":
        notes += try_int8(replace(run, model=model, tasks=tasks), contents.weights, graph)
    fields = {
        "tasks": list(map(asdict, tasks)),
        "model": asdict(model),
        "clean": run.clean(None),
        "prompt": contents.sentence_model.prompt,
        "quantize": contents.quantize,
        "checksums": {name: sha256(folder / name) for name in (MODEL_FILE, TOKENIZER_FILE)},
    }
    example = '("A text.", "Another.")' if tasks and tasks[0].text[1:] else '"A text."'
    choice = f", task={tasks[0].name!r}" if tasks[1:] else ""
    code = f"""\
import sys
sys.path.insert(0, folder)  # and once: pip install -r FOLDER/requirements.txt
import predict
model = predict.load(folder)
model([{example}]{choice})"""
    return Exported(code, notes, fields)


def _tokenizer(vocabulary: Vocabulary) -> str:
    fields = json.loads(vocabulary.spec) if vocabulary.spec else wordpiece_fields(vocabulary)
    if not vocabulary.spec:
        fields["model"]["max_input_chars_per_word"] = MAX_WORD_CHARACTERS
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
