"""A SavedModel from raw strings to answers, with all of the preprocessing in its graph."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfbert.datasets.examples import TEXT_COLUMNS
from tfbert.datasets.tasks import Task
from tfbert.errors import TfbertError
from tfbert.exports.contents import Contents, Exported
from tfbert.model.heads import outputs_of
from tfbert.model.layers import Layers, Tensor
from tfbert.records.packing import Packed
from tfbert.runs.folder import Run
from tfbert.text.cleanup import clean_up
from tfbert.text.features import Features, lay_out
from tfbert.text.tokenizer import Tokenizer

_DEFAULT = tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY
_STEP = 32  # examples at a time, so that a request of any size fits in memory


def write(folder: Path, contents: Contents) -> Exported:
    if not contents.tasks and not contents.encoder_only:
        raise TfbertError(
            f"{contents.run.folder} is a pretraining run, which has no task to answer. Add "
            "--encoder_only for embeddings, or use --format huggingface for its MLM and NSP heads."
        )
    run, tasks = contents.run.pooled_by(None), contents.tasks
    wanted = ("bert/", *(f"heads/{task.name}/" for task in tasks))
    variables = {k: tf.Variable(v) for k, v in contents.weights.items() if k.startswith(wanted)}
    layers = Layers(run.model.encoder, variables)
    signatures = {task.name: _signature(run, layers, task) for task in tasks}
    if len(tasks) < 2:  # among several tasks, any default would be a guess
        signatures[_DEFAULT] = signatures[tasks[0].name] if tasks else _signature(run, layers, None)
    root = tf.Module()
    root.weights = variables
    tf.saved_model.save(root, str(folder), signatures)

    name = _DEFAULT if _DEFAULT in signatures else tasks[0].name
    inputs = TEXT_COLUMNS[: len(tasks[0].text) if tasks else 1]
    code = f"""\
import tensorflow as tf
import tensorflow_text  # registers the tokenizer's ops
model = tf.saved_model.load(folder)
model.signatures["{name}"]({", ".join(f'{each}=tf.constant(["A text."])' for each in inputs)})"""
    if len(tasks) > 1:
        return Exported(code, [f"Each task has a signature: {', '.join(signatures)}."])
    if not tasks:
        return Exported(code, [f"It returns `embedding`, by the pooling {run.model.pooling}."])
    return Exported(code)


def _signature(run: Run, layers: Layers, task: Task | None) -> Any:
    tokenize = Tokenizer(run.vocabulary)
    name, clean = task.name if task else None, run.clean(task)

    def serve(text: Tensor, text_b: Tensor | None = None) -> dict[str, Tensor]:
        if text_b is None:
            text_b = tf.zeros_like(text)
        message = "text and text_b must hold as many strings."
        with tf.control_dependencies([tf.assert_equal(tf.size(text), tf.size(text_b), message)]):
            a, b = (tokenize(clean_up(each, clean)) for each in (text, text_b))
        outputs = _outputs(run, layers, name, _features(run, a, b, run.model.prefix_id(name)))
        if task is None:
            return {"embedding": outputs}
        if task.kind == "regression":
            return {"prediction": outputs[:, 0]}
        prediction = tf.gather(task.classes, tf.argmax(outputs, axis=1))
        return {"probabilities": tf.nn.softmax(outputs), "prediction": prediction}

    inputs = TEXT_COLUMNS[: len(task.text) if task else 1]
    specs = (tf.TensorSpec([None], tf.string, each) for each in inputs)
    return tf.function(serve, autograph=False).get_concrete_function(*specs)


def _features(run: Run, a: tf.RaggedTensor, b: tf.RaggedTensor, prefix_id: int | None) -> Features:
    if prefix_id is None:
        return lay_out(a, b, run.vocabulary, run.layout)[0]
    shorter = replace(run.layout, max_seq_length=run.layout.max_seq_length - 1)
    features, _ = lay_out(a, b, run.vocabulary, shorter)
    return Features(
        *(
            tf.concat([each[:, :1], tf.fill([tf.shape(each)[0], 1], value), each[:, 1:]], axis=1)
            for each, value in zip(features, (prefix_id, 1, 0), strict=True)
        )
    )


def _outputs(run: Run, layers: Layers, task: str | None, features: Features) -> Tensor:
    """Examples of like length go through together, cut to their longest, so padding is cheap."""
    lengths = tf.reduce_sum(features.input_mask, axis=1)
    order, count = tf.argsort(lengths), tf.size(lengths)

    def step(start: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
        chosen = order[start : start + _STEP]
        longest = lengths[chosen[-1]]
        packed = _a_row_each(*(tf.gather(each, chosen)[:, :longest] for each in features))
        own = outputs_of(run.model, layers, packed, task)
        return start + _STEP, tf.tensor_scatter_nd_update(outputs, chosen[:, None], own)

    width = run.model.encoder.hidden_size if task is None else run.model.head(task).outputs
    return tf.while_loop(
        lambda start, _: start < count, step, (0, tf.zeros([count, width])), parallel_iterations=1
    )[1]


def _a_row_each(input_ids: Tensor, input_mask: Tensor, segment_ids: Tensor) -> Packed:
    rows, positions = tf.range(tf.shape(input_ids)[0]), tf.range(tf.shape(input_ids)[1])
    example_ids = tf.where(input_mask == 1, rows[:, None], -1)
    return Packed(input_ids, segment_ids, positions * input_mask, example_ids, rows, 0 * rows)
