"""Builds the Keras model, gives each task its signatures, and saves them."""

from pathlib import Path

import tensorflow as tf

from tfbert.exports.contents import Contents, Exported, require_task_or_encoder_only
from tfbert.exports.notes import list_embedding_notes
from tfbert.exports.savedmodel.inputs import DEFAULT_NAMES, name_task_signatures
from tfbert.exports.savedmodel.signatures import (
    build_embedding_signatures,
    build_multitask_signatures,
    build_task_signatures,
)
from tfbert.exports.savedmodel.tracing import Signature
from tfbert.exports.savedmodel.usage import make_example_code
from tfbert.models.model import Model
from tfbert.models.multitask_model import MultitaskModel
from tfbert.models.tensorflow_backend import if_weights_do_not_fit
from tfbert.models.variables import build_from_weights, get_named_variables
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.pipeline import group_by_input


def write(folder: Path, contents: Contents) -> Exported:
    """Writes a SavedModel with signatures for each task, or with those for embeddings."""
    require_task_or_encoder_only(contents)
    model = contents.model
    if not model.vocabulary.rules:
        raise TfbertError(
            "A SavedModel holds its tokenizer, and tfbert has only WordPiece in TensorFlow's ops. "
            f"{model.display_name} has another, so use --format onnx."
        )
    with if_weights_do_not_fit():
        keras_model = _build_keras_model(model)
    signatures = _build_signatures(contents, keras_model)
    _save(folder, keras_model, signatures)
    return Exported(code=make_example_code(model, signatures), notes=list_embedding_notes(contents))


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
        return build_embedding_signatures(contents, keras_model)
    signatures = {}
    for task in model.tasks:
        signatures.update(build_task_signatures(task, model, keras_model))
    if len(group_by_input(model.tasks)) > 1:  # among several inputs, any default would be a guess
        return signatures
    if len(model.tasks) > 1:
        return build_multitask_signatures(model, keras_model) | signatures
    defaults = {}
    task_names = name_task_signatures(model.tasks[0].name)
    for default_name, task_name in zip(DEFAULT_NAMES, task_names, strict=True):
        if task_name in signatures:
            defaults[default_name] = signatures[task_name]
    return defaults | signatures


def _save(folder: Path, keras_model: MultitaskModel, signatures: dict[str, Signature]) -> None:
    root = tf.Module()
    variables = get_named_variables(keras_model)
    root.weights = {name: variable.value for name, variable in variables.items()}
    try:
        tf.saved_model.save(root, str(folder), signatures)
    except tf.errors.OpError as error:  # as on a full disk
        cause = error.message.rpartition("; ")[2].partition(" [Op:")[0]
        raise OSError(f"Could not write the SavedModel: {cause}") from error
