"""A SavedModel's signatures, each of which tokenizes, runs the model and decodes."""

from collections.abc import Mapping

import tensorflow as tf
from keras import ops

from tfbert.exports.contents import Contents
from tfbert.exports.savedmodel.inference import (
    WindowReader,
    compute_embeddings,
    compute_ngram_outputs_in_graph,
    compute_text_outputs,
)
from tfbert.exports.savedmodel.inputs import (
    DEFAULT_NAMES,
    build_input_signatures,
    name_task_signatures,
)
from tfbert.exports.savedmodel.sequence_decoding import build_signature_outputs
from tfbert.exports.savedmodel.span_decoding import build_span_predictor
from tfbert.exports.savedmodel.tag_decoding import build_entity_predictor, build_word_predictor
from tfbert.exports.savedmodel.tokenizer import GraphWordPiece
from tfbert.exports.savedmodel.tracing import NamedOutputs, Predict, Signature, trace_signature
from tfbert.kinds import kind_of
from tfbert.models.model import Model
from tfbert.models.multitask_model import MultitaskModel
from tfbert.models.tensors import Tensor
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.features import build_features
from tfbert.runtime.hierarchy import add_relatives, reconcile
from tfbert.runtime.span_decoder import SpanDecoder
from tfbert.runtime.tag_decoder import TagDecoder
from tfbert.runtime.task import Task

EMBEDDING_COLUMNS = ("text",)


def build_task_signatures(
    task: Task, model: Model, keras_model: MultitaskModel
) -> dict[str, Signature]:
    """Returns a task's signatures by name. Only tagging has one for lists of words."""
    kind = kind_of(task)
    names = name_task_signatures(task.name)
    if not kind.has_windows:
        predict = _build_sequence_predictor({task.name: ""}, model, keras_model)
        return build_input_signatures(predict, task.text, names)
    reader = WindowReader(task, keras_model, model.vocabulary)
    if isinstance(kind, TagDecoder):
        signatures = build_input_signatures(build_entity_predictor(task, reader), task.text, names)
        tag_words = build_word_predictor(task, reader)
        signatures[f"{task.name}/words"] = trace_signature(tag_words, ["words"], rank=2)
        return signatures
    if isinstance(kind, SpanDecoder):
        return build_input_signatures(build_span_predictor(task, reader), task.text, names)
    raise TfbertError(f"A SavedModel cannot decode the task type {task.kind}. Use --format onnx.")


def build_multitask_signatures(model: Model, keras_model: MultitaskModel) -> dict[str, Signature]:
    """Returns the default signatures of tasks that all read the same texts: `TASK_prediction`..."""
    prefixes = {task.name: f"{task.name}_" for task in model.tasks}
    predict = _build_sequence_predictor(prefixes, model, keras_model)
    return build_input_signatures(predict, model.tasks[0].text, DEFAULT_NAMES)


def build_embedding_signatures(
    contents: Contents, keras_model: MultitaskModel
) -> dict[str, Signature]:
    """Returns the signatures that give `embedding`, with any steps of sentence-transformers."""
    vocabulary = contents.model.vocabulary
    tokenizer = GraphWordPiece(vocabulary, contents.embedding_clean)
    steps = contents.sentence_steps

    def predict(texts: Tensor) -> NamedOutputs:
        if steps.prompt:
            texts = steps.prompt + texts
        features, _ = build_features([tokenizer(texts)], vocabulary, keras_model.layout, ops)
        embeddings = compute_embeddings(keras_model, features)
        if steps.normalizes:
            embeddings = tf.math.l2_normalize(embeddings, axis=1)
        return {"embedding": embeddings}

    return build_input_signatures(predict, EMBEDDING_COLUMNS, DEFAULT_NAMES)


def _build_sequence_predictor(
    prefixes: Mapping[str, str], model: Model, keras_model: MultitaskModel
) -> Predict:
    """Returns the function that predicts a class, labels or a number for each example.

    `prefixes` has the tasks to predict, each with what stands before the names of its outputs.
    """
    names = add_relatives(prefixes, model.tasks)
    tasks = [model.find_task(name) for name in names]
    tokenizer = GraphWordPiece(model.vocabulary, tasks[0].clean)

    def predict(*columns: Tensor) -> NamedOutputs:
        tokens = [tokenizer(column) for column in columns]
        features, _ = build_features(tokens, model.vocabulary, keras_model.layout, ops)
        outputs = compute_text_outputs(keras_model, names, features)
        for name in names:
            ngram_model = model.find_trained_task(name).ngram_model
            if ngram_model:
                ngram_outputs = compute_ngram_outputs_in_graph(ngram_model, tokens)
                outputs[name] = ngram_model.combine_outputs(outputs[name], ngram_outputs)
        outputs = reconcile(tasks, outputs, ops)

        named_outputs = {}
        for name, prefix in prefixes.items():
            decoded = build_signature_outputs(model.find_task(name), outputs[name])
            for key, tensor in decoded.items():
                named_outputs[prefix + key] = tensor
        return named_outputs

    return predict
