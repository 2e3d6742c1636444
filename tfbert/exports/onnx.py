"""A folder that answers from raw text with ONNX Runtime, without TensorFlow or tfbert."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from tfbert.data.examples import texts_of
from tfbert.data.manifest import records_of_run
from tfbert.exports import Contents, Exported, embedding_notes, encoder_part_notes, require_answers
from tfbert.io.console import warn
from tfbert.io.files import sha256, wordpiece_fields, write_json
from tfbert.kinds import kind_of
from tfbert.kinds.metrics import score
from tfbert.models.load import Model
from tfbert.models.onnx_graph import file_size, onnx_bytes
from tfbert.models.results import outputs_file, read_outputs
from tfbert.models.run import Run
from tfbert.runtime.cells import as_array, parts_as_bytes
from tfbert.runtime.config import MODEL_FILE, Task, Texts, logits_name
from tfbert.runtime.errors import counted
from tfbert.runtime.familiarity import FAMILIAR_FILE
from tfbert.runtime.ngrams import NGRAMS_FILE
from tfbert.runtime.tokenizer import MAX_WORD_CHARACTERS
from tfbert.runtime.vocabulary import TOKENIZER_FILE, Vocabulary

_PACKAGE = "tfbert_serving"  # the runtime's name there, so that it can stand beside tfbert
_PREDICT = f'''\
"""Answers from an exported model. It needs only what the folder's requirements.txt lists.

    import predict

    model = predict.load(FOLDER)
    model(["My favourite tea."])

As a command, it takes texts as arguments, or one on each line of its input, and prints a line of
JSON for each. A row of several columns is a JSON object, or has tabs between its texts.
"""

from pathlib import Path

from {_PACKAGE}.errors import TfbertError
from {_PACKAGE}.serving import ServedModel as Model
from {_PACKAGE}.serving import main

__all__ = ["Model", "TfbertError", "load"]


def load(folder: str | Path = Path(__file__).parent, *, threads: int | None = None) -> Model:
    """The model in this folder. It uses all cores, or so many `threads`."""
    return Model(Path(folder), threads)


if __name__ == "__main__":
    main(Path(__file__).parent, __doc__)
'''

_REQUIREMENTS = "numpy>=1.26\nonnxruntime>=1.19\ntokenizers>=0.22,<1\n"
_NOTABLE_LOSS = 0.005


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
    _write_code(folder)

    checked = [MODEL_FILE, TOKENIZER_FILE]
    for name, parts in {NGRAMS_FILE: contents.ngrams, FAMILIAR_FILE: contents.familiar}.items():
        if parts:
            (folder / name).write_bytes(parts_as_bytes(parts))
            checked.append(name)
    notes = embedding_notes(contents)
    notes += encoder_part_notes(contents, MODEL_FILE, f"predict.py adds those, from {NGRAMS_FILE}.")
    if contents.quantize == "int8":
        exported = replace(run, model=model, tasks=tasks)
        notes += _try_int8(
            Model(run.name, exported, contents.weights, ngrams=contents.ngrams), graph
        )
    fields = {
        "tasks": list(map(asdict, tasks)),
        "model": asdict(model),
        "clean": run.clean(None),
        "prompt": contents.sentence_model.prompt,
        "quantize": contents.quantize,
        "checksums": {name: sha256(folder / name) for name in checked},
        "encoder_parts": {name: asdict(run.encoder_parts[name]) for name in contents.ngrams},
    }
    example = '"A text."'
    if tasks and tasks[0].text[1:]:
        example = json.dumps(dict.fromkeys(tasks[0].text, "A text."), ensure_ascii=False)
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


def _write_code(folder: Path) -> None:
    (folder / "predict.py").write_text(_PREDICT, encoding="utf-8")
    (folder / _PACKAGE).mkdir()
    for module in (Path(__file__).parents[1] / "runtime").glob("*.py"):
        shutil.copyfile(module, folder / _PACKAGE / module.name)


# --- What int8 costs and gains: both graphs answer the run's dev rows


_MOST_ROWS = 2048


def _try_int8(model: Model, quantized: bytes) -> list[str]:
    """Sentences for the user. `model` has the export's own tasks and heads."""
    run = model.run
    sizes = len(quantized) / 1e6, file_size(model.weights, is_int8=False) / 1e6
    notes = ["int8 takes {:.1f} MB, and float32 {:.1f} MB.".format(*sizes)]
    found = {task: rows for task in run.tasks if (rows := _dev_rows(run, task))}
    if found:
        forwards = model.float32_forward(), model.session(quantized)
    for task, (texts, labels) in found.items():
        texts = kind_of(task).as_labelled(texts, labels)
        (exact, slow), (rounded, fast) = (model.timed_outputs(f, task, texts) for f in forwards)
        before, after = (score(task, labels, each)[task.metric] for each in (exact, rounded))
        title = kind_of(task).metrics[task.metric]
        notes.append(
            f"{task.name}, on {counted(len(labels), 'dev row')}: {title} {after:.4f} in int8 "
            f"and {before:.4f} in float32 ({after - before:+.4f}), at "
            f"{fast:,.0f} and {slow:,.0f} texts a second."
        )
        if round(lost := before - after, 6) > _NOTABLE_LOSS:
            warn(
                f"In int8, {task.name} loses {lost:.4f} of its {title} on dev. "
                "To keep it, export without --quantize."
            )
    if unscored := [task.name for task in run.tasks if task not in found]:
        notes.append(
            f"No dev rows of {', '.join(unscored)} were found, so int8 was not scored there. "
            "Compare `evaluate` on this export with `evaluate` on the run."
        )
    return notes


def _dev_rows(run: Run, task: Task) -> tuple[Texts, np.ndarray] | None:
    """The run's own copy or, without one, its records', if those are still where they were."""
    if outputs_file(run, task.name, "dev").is_file():
        rows = read_outputs(run, task.name, "dev")
        labels = as_array(rows["label"])
    elif path := records_of_run(run.settings, run.fingerprints):
        from tfbert.data.record_set import open_record_set  # loads TensorFlow

        records = open_record_set(path, run.vocabulary)
        if not len(labels := records.labels("dev", task)):
            return None
        rows = records.rows("dev", task)
    else:
        return None
    some = np.sort(np.random.default_rng(0).permutation(len(labels))[:_MOST_ROWS])
    return texts_of(rows.iloc[some]), labels[some]
