"""A SavedModel's signatures, each of which tokenizes, runs the model and decodes."""

from collections.abc import Sequence

import tensorflow as tf
from keras import ops

from tfbert.exports.contents import Contents
from tfbert.exports.savedmodel.inference import (
    WindowReader,
    compute_embeddings,
    compute_head_outputs,
    compute_ngram_outputs_in_graph,
)
from tfbert.exports.savedmodel.sequence_decoding import build_signature_outputs
from tfbert.exports.savedmodel.span_decoding import build_span_signature
from tfbert.exports.savedmodel.tag_decoding import build_entity_signature, build_word_signature
from tfbert.exports.savedmodel.tokenizer import GraphWordPiece
from tfbert.exports.savedmodel.tracing import NamedOutputs, Signature, name_inputs, trace_signature
from tfbert.kinds import kind_of
from tfbert.models.multitask_model import MultitaskModel
from tfbert.models.tensors import Tensor
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.features import build_features
from tfbert.runtime.span_decoder import SpanDecoder
from tfbert.runtime.tag_decoder import TagDecoder
from tfbert.runtime.tokenizer import Tokens
from tfbert.runtime.trained_task import TrainedTask
from tfbert.runtime.vocabulary import Vocabulary


def build_task_signatures(
    trained: TrainedTask, keras_model: MultitaskModel, vocabulary: Vocabulary
) -> dict[str, Signature]:
    """Returns a task's signatures by name. Only tagging has a second, for lists of words."""
    task = trained.task
    kind = kind_of(task)
    if not kind.has_windows:
        return {task.name: _build_sequence_signature(trained, keras_model, vocabulary)}
    reader = WindowReader(task, keras_model, vocabulary)
    if isinstance(kind, TagDecoder):
        return {
            task.name: build_entity_signature(task, reader),
            f"{task.name}/words": build_word_signature(task, reader),
        }
    if isinstance(kind, SpanDecoder):
        return {task.name: build_span_signature(task, reader)}
    raise TfbertError(f"A SavedModel cannot decode the task type {task.kind}. Use --format onnx.")


def build_embedding_signature(contents: Contents, keras_model: MultitaskModel) -> Signature:
    """Returns the signature from texts to `embedding`, with any steps of sentence-transformers."""
    vocabulary = contents.model.vocabulary
    tokenizer = GraphWordPiece(vocabulary, contents.embedding_clean)
    steps = contents.sentence_steps

    def serve(texts: Tensor) -> NamedOutputs:
        if steps.prompt:
            texts = steps.prompt + texts
        features, _ = build_features([tokenizer(texts)], vocabulary, keras_model.layout, ops)
        embeddings = compute_embeddings(keras_model, features)
        if steps.normalizes:
            embeddings = tf.math.l2_normalize(embeddings, axis=1)
        return {"embedding": embeddings}

    return trace_signature(serve, name_inputs(task=None))


def _build_sequence_signature(
    trained: TrainedTask, keras_model: MultitaskModel, vocabulary: Vocabulary
) -> Signature:
    """Returns the signature of a task that predicts a class, labels or a number for an example."""
    task = trained.task
    tokenizer = GraphWordPiece(vocabulary, task.clean)
    input_names = name_inputs(task)

    def serve(*columns: Tensor) -> NamedOutputs:
        tokens = _tokenize_columns(tokenizer, columns, input_names)
        features, _ = build_features(tokens, vocabulary, keras_model.layout, ops)
        outputs = compute_head_outputs(keras_model, task, features)
        if trained.ngram_model:
            ngram_outputs = compute_ngram_outputs_in_graph(trained.ngram_model, tokens)
            outputs = trained.ngram_model.combine_outputs(outputs, ngram_outputs)
        return build_signature_outputs(task, outputs, ops)

    return trace_signature(serve, input_names)


def _tokenize_columns(
    tokenizer: GraphWordPiece, columns: Sequence[Tensor], input_names: Sequence[str]
) -> list[Tokens]:
    """Tokenizes each column, once the graph has checked that all have the same size."""
    sizes = [tf.size(column) for column in columns]
    message = f"{' and '.join(input_names)} must hold as many strings."
    with tf.control_dependencies([tf.assert_equal(sizes[0], sizes, message)]):
        return [tokenizer(column) for column in columns]
