"""A SavedModel from raw strings to answers, with all of the preprocessing in its graph."""

from pathlib import Path
from typing import Any

import tensorflow as tf
from keras import ops

from tfbert.configs.model import AT_PADDING, SentenceModel
from tfbert.errors import TfbertError
from tfbert.exports.contents import Contents, Exported, embedding_notes, require_answers
from tfbert.kinds import kind_of
from tfbert.model.multitask import MultitaskModel
from tfbert.model.randomness import Tensor
from tfbert.model.variables import from_weights, named_variables
from tfbert.runs.folder import Run
from tfbert.tasks import TEXT_COLUMNS, Task
from tfbert.text.features import Features, lay_out
from tfbert.text.graph.wordpiece import GraphWordPiece
from tfbert.text.packing import a_row_each
from tfbert.text.windows import Windows, cut

_DEFAULT = tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY
_STEP = 32  # examples at a time, so that a request of any size fits in memory


def write(folder: Path, contents: Contents) -> Exported:
    require_answers(contents)
    run, tasks = contents.run, contents.tasks
    if not run.vocabulary.rules:
        raise TfbertError(
            f"A SavedModel holds its tokenizer, and tfbert has only WordPiece in TensorFlow's ops. "
            f"{run.name} has another, so use --format onnx."
        )
    config = contents.model
    pooler = config.pooling == "pooler" and not tasks
    model = from_weights(
        contents.weights, MultitaskModel, config, run.layout, pooler, dtype="float32"
    )
    signatures = {
        task.name + suffix: function
        for task in tasks
        for suffix, function in _signatures(run, model, task).items()
    }
    if len(tasks) < 2:  # among several tasks, any default would be a guess
        signatures[_DEFAULT] = (
            signatures[tasks[0].name]
            if tasks
            else _signature(run, model, None, contents.sentence_model)
        )
    root = tf.Module()
    root.weights = {name: variable.value for name, variable in named_variables(model).items()}
    try:
        tf.saved_model.save(root, str(folder), signatures)
    except tf.errors.OpError as error:  # as on a full disk
        cause = error.message.rpartition("; ")[2].partition(" [Op:")[0]
        raise OSError(f"Could not write the SavedModel: {cause}") from error

    name = _DEFAULT if _DEFAULT in signatures else tasks[0].name
    inputs = TEXT_COLUMNS[: len(tasks[0].text) if tasks else 1]
    code = f"""\
import tensorflow as tf
import tensorflow_text  # registers the tokenizer's ops
model = tf.saved_model.load(folder)
model.signatures["{name}"]({", ".join(f'{each}=tf.constant(["A text."])' for each in inputs)})"""
    if len(signatures.keys() - {_DEFAULT}) > 1:
        names = ", ".join(name for name in signatures if name != _DEFAULT)
        return Exported(code, [f"Its signatures are {names}."])
    return Exported(code, embedding_notes(contents))


def _signatures(run: Run, model: MultitaskModel, task: Task) -> dict[str, Any]:
    if not (windowing := kind_of(task).windowing):
        return {"": _signature(run, model, task)}
    tokenizer, length = GraphWordPiece(run.vocabulary), run.layout.max_seq_length

    def read(*texts: Tensor) -> tuple[Windows, Tensor]:
        question = tokenizer.in_graph(texts[0][None]).ids if texts[1:] else None
        tokens = tokenizer.with_offsets(texts[-1])
        windows = cut(task, run.vocabulary, length, *tokens, question, ops)
        return windows, _outputs(model, task, windows.features)

    return windowing.signatures(task, read)


def _signature(
    run: Run, model: MultitaskModel, task: Task | None, sentences: SentenceModel | None = None
) -> Any:
    tokenizer = GraphWordPiece(run.vocabulary, run.clean(task))

    def serve(*texts: Tensor) -> dict[str, Tensor]:
        if sentences and sentences.prompt:
            texts = (sentences.prompt + texts[0],)
        message = "text and text_b must hold as many strings."
        same_size = tf.assert_equal(tf.size(texts[0]), tf.size(texts[-1]), message)
        with tf.control_dependencies([same_size]):
            tokens = list(map(tokenizer.in_graph, texts))
        outputs = _outputs(model, task, lay_out(tokens, run.vocabulary, run.layout, ops)[0])
        if sentences and sentences.normalizes:
            outputs = tf.math.l2_normalize(outputs, axis=1)
        served = kind_of(task).served if task else None
        return served(task, outputs, ops) if task and served else {"embedding": outputs}

    inputs = TEXT_COLUMNS[: len(task.text) if task else 1]
    specs = (tf.TensorSpec([None], tf.string, each) for each in inputs)
    return tf.function(serve, autograph=False).get_concrete_function(*specs)


def _outputs(model: MultitaskModel, task: Task | None, features: Features) -> Tensor:
    """Examples of like length go through together, cut to their longest, so padding is cheap."""
    config, encoder = model.config, model.encoder
    lengths = tf.reduce_sum(features.input_mask, axis=1)
    order, count = tf.argsort(lengths), tf.size(lengths)

    per_token, length = task and config.head(task.name).per_token, model.layout.max_seq_length

    def step(start: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
        chosen = order[start : start + _STEP]
        longest = lengths[chosen[-1]]
        some = Features(*(tf.gather(each, chosen)[:, :longest] for each in features))
        if task:
            own = model(some, examples={task.name: None})[task.name]
        else:
            own = encoder.pool(encoder.below_last(a_row_each(some, ops)), config.pooling)
        if per_token:
            own = tf.pad(own, [(0, 0), (0, length - longest), (0, 0)], constant_values=AT_PADDING)
        return start + _STEP, tf.tensor_scatter_nd_update(outputs, chosen[:, None], own)

    width = config.head(task.name).outputs if task else config.encoder.hidden_size
    empty = tf.zeros([count, length, width] if per_token else [count, width])
    return tf.while_loop(lambda start, _: start < count, step, (0, empty), parallel_iterations=1)[1]
