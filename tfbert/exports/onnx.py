"""A folder that answers from raw text with ONNX Runtime, without TensorFlow or tfbert."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from tfbert.data.records.finding import find_records_of_run
from tfbert.data.records.row_files import get_texts
from tfbert.exports import Contents, Exported, embedding_notes, encoder_part_notes, require_answers
from tfbert.exports.score_loss import NOTABLE_LOSS
from tfbert.heads.early_exit import fit_early_exit
from tfbert.heads.ngram_model.fitting import (
    compute_ngram_outputs,
    fit_ngram_model,
    fit_output_models,
)
from tfbert.io.console import warn
from tfbert.io.files import sha256
from tfbert.io.json_and_toml import write_json
from tfbert.io.vocabulary_files import build_wordpiece_json
from tfbert.kinds import kind_of
from tfbert.kinds.metrics import score
from tfbert.models.engines import EngineUse, choose_engine
from tfbert.models.model import Model
from tfbert.models.onnx.model import build_onnx_bytes, estimate_onnx_size
from tfbert.models.prediction import predict_and_time
from tfbert.models.run.results import has_outputs, read_outputs
from tfbert.models.run.storage import serialize_task_files
from tfbert.runtime.arrays import column_to_array
from tfbert.runtime.engine import Engine
from tfbert.runtime.errors import TfbertError, counted
from tfbert.runtime.export_names import ONNX_MODEL_FILE, name_logits_output
from tfbert.runtime.ngrams import NGRAMS_FILE, NgramHead
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts
from tfbert.runtime.tokenizer import MAX_WORD_CHARACTERS, build_tokenizer
from tfbert.runtime.trained_task import EncoderPart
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

from {_PACKAGE}.command import main
from {_PACKAGE}.errors import TfbertError
from {_PACKAGE}.serving import ServedModel as Model

__all__ = ["Model", "TfbertError", "load"]


def load(folder: str | Path = Path(__file__).parent, *, threads: int | None = None) -> Model:
    """The model in this folder. It uses all cores, or so many `threads`."""
    return Model(Path(folder), threads)


if __name__ == "__main__":
    main(Path(__file__).parent, __doc__)
'''

_REQUIREMENTS = "numpy>=1.26\nonnxruntime>=1.19\ntokenizers>=0.22,<1\n"


def write(folder: Path, contents: Contents) -> Exported:
    require_answers(contents)
    run, tasks, model = contents.source, contents.tasks, contents.model
    normalizes = contents.sentence_model.normalizes
    graph = build_onnx_bytes(model, contents.weights, contents.quantize == "int8", normalizes)
    (folder / ONNX_MODEL_FILE).write_bytes(graph)
    (folder / TOKENIZER_FILE).write_text(_tokenizer(run.vocabulary), encoding="utf-8")
    labels = {name_logits_output(model, t.name): kind_of(t).get_output_names(t) for t in tasks}
    write_json(folder / "labels.json", labels)
    (folder / "requirements.txt").write_text(_REQUIREMENTS)
    _write_code(folder)

    notes = embedding_notes(contents)
    notes += encoder_part_notes(
        contents, ONNX_MODEL_FILE, f"predict.py adds those, from {NGRAMS_FILE}."
    )
    exported = replace(run, config=model, trained_tasks=contents.trained_tasks)
    if contents.quantize == "int8" or contents.early_exit:
        dev = {task: rows for task in tasks if (rows := _dev_rows(run, task))}
        forward = choose_engine(replace(exported, graph=graph), EngineUse.CPU)
        notes += _try_int8(exported, forward, dev) if contents.quantize == "int8" else []
        if contents.early_exit:
            exported, more = _with_early_exits(exported, forward, dev)
            notes += more

    checked = [ONNX_MODEL_FILE, TOKENIZER_FILE]
    for name, data in serialize_task_files(exported).items():
        (folder / name).write_bytes(data)
        checked.append(name)
    fields = {
        "tasks": list(map(asdict, tasks)),
        "model": asdict(model),
        "clean": run.embedding_clean,
        "prompt": contents.sentence_model.prompt,
        "quantize": contents.quantize,
        "checksums": {name: sha256(folder / name) for name in checked},
        "encoder_parts": {
            t.name: asdict(t.encoder_part or EncoderPart(t.task.thresholds, {}))
            for t in exported.trained_tasks
            if t.ngram_model
        },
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
    fields = json.loads(vocabulary.spec) if vocabulary.spec else build_wordpiece_json(vocabulary)
    if not vocabulary.spec:
        fields["model"]["max_input_chars_per_word"] = MAX_WORD_CHARACTERS
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))


def _write_code(folder: Path) -> None:
    (folder / "predict.py").write_text(_PREDICT, encoding="utf-8")
    (folder / _PACKAGE).mkdir()
    for module in (Path(__file__).parents[1] / "runtime").glob("*.py"):
        shutil.copyfile(module, folder / _PACKAGE / module.name)


# --- What int8 and an early exit cost and gain: the export answers the run's dev rows both ways


_MOST_ROWS, _LEAST_ROWS_TO_EXIT = 2048, 100
_Rows = tuple[Texts, np.ndarray]  # with their labels


def _try_int8(model: Model, rounded: Engine, dev: Mapping[Task, _Rows]) -> list[str]:
    """Sentences for the user. `model` has the export's own tasks and heads."""
    sizes = (estimate_onnx_size(model.weights, is_int8) / 1e6 for is_int8 in (True, False))
    notes = ["int8 takes {:.1f} MB, and float32 {:.1f} MB.".format(*sizes)]
    exact = choose_engine(model, EngineUse.CPU) if dev else rounded
    for task, (texts, labels) in dev.items():
        texts = kind_of(task).align_texts(texts, labels)
        both = (predict_and_time(model, forward, task, texts) for forward in (rounded, exact))
        notes.append(_compared(task, labels, ("in int8", "in float32"), *both))
    if unscored := [task.name for task in model.tasks if task not in dev]:
        notes.append(
            f"No dev rows of {', '.join(unscored)} were found, so int8 was not scored there. "
            "Compare `evaluate` on this export with `evaluate` on the run."
        )
    return notes


def _compared(
    task: Task, labels: np.ndarray, ways: tuple[str, str], *timed: tuple[np.ndarray, float]
) -> str:
    """The first way is the faster one."""
    after, before = (score(task, labels, outputs)[task.metric] for outputs, _ in timed)
    title, (fast, slow) = kind_of(task).metrics[task.metric], (speed for _, speed in timed)
    lost = before - after
    if round(lost, 6) > NOTABLE_LOSS:
        cure = f"Export it {ways[1]}."
        warn(f"The {task.title} loses {lost:.4f} of its {title} on dev {ways[0]}. {cure}")
    scores = f"{title} {after:.4f} {ways[0]} and {before:.4f} {ways[1]} ({after - before:+.4f})"
    speeds = f"{fast:,.0f} and {slow:,.0f} texts a second"
    return f"The {task.title}, on {counted(len(labels), 'dev row')}: {scores}, at {speeds}."


def _with_early_exits(
    model: Model, forward: Engine, dev: Mapping[Task, _Rows]
) -> tuple[Model, list[str]]:
    notes, causes = [], {}
    for task in model.tasks:
        title = task.title
        if task.kind != "classification":
            causes[task] = f"is for one class a text, and the {title} is {task.kind}"
        elif task not in dev or len(dev[task][1]) < _LEAST_ROWS_TO_EXIT:
            causes[task] = f"needs {_LEAST_ROWS_TO_EXIT} dev rows of the {title}, to choose it on"
        elif not (head := model.find_trained_task(task.name).ngram_model or _refitted(model, task)):
            causes[task] = f"needs n-grams of the {title}. Train with --ngrams and keep the records"
        else:
            (texts, labels), tokenizer = (
                dev[task],
                build_tokenizer(model.vocabulary, task.clean),
            )
            whole = predict_and_time(model, forward, task, texts)
            own = compute_ngram_outputs(head, tokenizer, texts)
            margin, scale = fit_early_exit(task, own, whole[0])
            head = replace(head, exit_margin=margin, exit_scale=scale)
            model = model.with_tasks(
                [
                    replace(t, ngram_model=head) if t.name == task.name else t
                    for t in model.trained_tasks
                ]
            )
            early, ways = (
                predict_and_time(model, forward, task, texts),
                ("with the exit", "without"),
            )
            share = f"The n-grams answer {1 - head.early(own)[1].mean():.0%} of the texts early."
            notes.append(f"{_compared(task, labels, ways, early, whole)} {share}")
    if not notes:
        raise TfbertError(f"--early_exit {next(iter(causes.values()))}.")
    return model, notes + [f"An early exit {cause}." for cause in causes.values()]


def _refitted(run: Model, task: Task) -> NgramHead | None:
    """A run leaves out n-grams that add nothing to its encoder. They can still answer early."""
    if not (records := run.run and run.run.settings.get("ngrams") and _records(run)):
        return None
    rows, tokenizer = records.train_sample(task)[0], build_tokenizer(run.vocabulary, task.clean)
    train = get_texts(records.rows("train", task, rows)), records.labels("train", task)[rows]
    head = fit_ngram_model(task, tokenizer, *train, fit_output_models)
    return head and replace(head, encoder_weight=1, ngram_weight=0)


def _records(run: Model) -> Any:
    """The run's, if they are still where they were."""
    if run.run and (path := find_records_of_run(run.run.settings, run.run.fingerprints)):
        from tfbert.data.records.opening import open_record_set  # loads TensorFlow

        return open_record_set(path, run.vocabulary)
    return None


def _dev_rows(run: Model, task: Task) -> _Rows | None:
    """The run's own copy or, without one, its records'."""
    if has_outputs(run.folder, task.name, "dev"):
        rows = read_outputs(run.folder, task.name, "dev")
        labels = column_to_array(rows["label"])
    elif (records := _records(run)) and len(labels := records.labels("dev", task)):
        rows = records.rows("dev", task)
    else:
        return None
    some = np.sort(np.random.default_rng(0).permutation(len(labels))[:_MOST_ROWS])
    return get_texts(rows.iloc[some]), labels[some]
