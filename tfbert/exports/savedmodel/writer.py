"""Builds the Keras model, gives each task its signatures, and saves them."""

from pathlib import Path

import tensorflow as tf

from tfbert.exports.contents import Contents, Exported, require_task_or_encoder_only
from tfbert.exports.notes import list_embedding_notes
from tfbert.exports.savedmodel.signatures import build_embedding_signature, build_task_signatures
from tfbert.exports.savedmodel.tracing import Signature, name_inputs
from tfbert.models.model import Model
from tfbert.models.multitask_model import MultitaskModel
from tfbert.models.variables import build_from_weights, get_named_variables
from tfbert.runtime.errors import TfbertError

_DEFAULT_SIGNATURE = tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY


def write(folder: Path, contents: Contents) -> Exported:
    """Writes a SavedModel with a signature for each task, or with one for embeddings."""
    require_task_or_encoder_only(contents)
    model = contents.model
    if not model.vocabulary.rules:
        raise TfbertError(
            "A SavedModel holds its tokenizer, and tfbert has only WordPiece in TensorFlow's ops. "
            f"{model.display_name} has another, so use --format onnx."
        )
    keras_model = _build_keras_model(model)
    signatures = _build_signatures(contents, keras_model)
    _save(folder, keras_model, signatures)

    notes = list_embedding_notes(contents)
    task_signatures = [name for name in signatures if name != _DEFAULT_SIGNATURE]
    if len(task_signatures) > 1:
        notes.append(f"Its signatures are {', '.join(task_signatures)}.")
    shown_signature = _DEFAULT_SIGNATURE if _DEFAULT_SIGNATURE in signatures else task_signatures[0]
    return Exported(code=_make_example_code(model, shown_signature), notes=notes)


def _build_keras_model(model: Model) -> MultitaskModel:
    embeds_by_pooler = not model.tasks and model.config.pooling == "pooler"
    return build_from_weights(
        model.weights,
        MultitaskModel,
        config=model.config,
        layout=model.layout,
        pooler=embeds_by_pooler,
        dtype="float32",
    )


def _build_signatures(contents: Contents, keras_model: MultitaskModel) -> dict[str, Signature]:
    model = contents.model
    if not model.tasks:
        return {_DEFAULT_SIGNATURE: build_embedding_signature(contents, keras_model)}
    signatures = {}
    for trained in model.trained_tasks:
        signatures.update(build_task_signatures(trained, keras_model, model.vocabulary))
    if len(model.tasks) == 1:  # among several tasks, any default would be a guess
        signatures[_DEFAULT_SIGNATURE] = signatures[model.tasks[0].name]
    return signatures


def _save(folder: Path, keras_model: MultitaskModel, signatures: dict[str, Signature]) -> None:
    root = tf.Module()
    variables = get_named_variables(keras_model)
    root.weights = {name: variable.value for name, variable in variables.items()}
    try:
        tf.saved_model.save(root, str(folder), signatures)
    except tf.errors.OpError as error:  # as on a full disk
        cause = error.message.rpartition("; ")[2].partition(" [Op:")[0]
        raise OSError(f"Could not write the SavedModel: {cause}") from error


def _make_example_code(model: Model, signature_name: str) -> str:
    input_names = name_inputs(model.tasks[0] if model.tasks else None)
    arguments = ", ".join(f'{name}=tf.constant(["A text."])' for name in input_names)
    return f"""\
import tensorflow as tf
import tensorflow_text  # registers the tokenizer's ops
model = tf.saved_model.load(folder)
model.signatures["{signature_name}"]({arguments})"""
