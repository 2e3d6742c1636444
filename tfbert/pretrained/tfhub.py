"""Reads a BERT from TF Hub: a SavedModel, or a module of TensorFlow 1.

These have no config file. The config is inferred from the variables, and from the graph, which is
parsed but never run. TensorFlow is imported only once such a model is read.
"""

import os
import re
import sys
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.error import HTTPError

import numpy as np

from tfbert.io.console import say
from tfbert.io.vocabulary_files import read_vocabulary
from tfbert.pretrained.checkpoints import read_variables
from tfbert.pretrained.conversion import merge_attention_heads
from tfbert.pretrained.errors import (
    build_damaged_error,
    build_no_vocabulary_error,
    build_not_bert_error,
)
from tfbert.pretrained.names import (
    POSITION_EMBEDDINGS,
    SEGMENT_EMBEDDINGS,
    WORD_EMBEDDINGS,
    parse_block_index,
)
from tfbert.pretrained.source import ModelSource, RawEncoder
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.choices import Activation
from tfbert.runtime.errors import TfbertError, first_line
from tfbert.runtime.export_names import SAVED_MODEL_FILE
from tfbert.runtime.model_config import BertConfig
from tfbert.runtime.vocabulary import Vocabulary

if TYPE_CHECKING:
    from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

_VARIABLES_PREFIX = "variables/variables"  # the checkpoint inside a model's folder
_FIRST_QUERY_KERNEL = "bert/encoder/layer_0/attention/self/query/kernel"
_FIRST_INTERMEDIATE_KERNEL = "bert/encoder/layer_0/intermediate/dense/kernel"
_GOOGLE_HEAD_SIZE = 64


def open_tfhub(folder: Path) -> ModelSource:
    """Returns the source of a TF Hub model's folder."""
    return ModelSource(
        vocabulary=partial(_read_vocabulary, folder),
        encoder=partial(_read_encoder, folder),
    )


def download_tfhub(handle: str) -> Path:
    """Downloads a model unless it is cached, and returns its folder in the cache."""
    # tensorflow-hub's own default is under /tmp, which a restart empties.
    cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    os.environ.setdefault("TFHUB_CACHE_DIR", str(Path(cache_home, "tfhub_modules")))
    if sys.stdout.isatty():
        os.environ.setdefault("TFHUB_DOWNLOAD_PROGRESS", "1")
    import tensorflow_hub  # slow to import, and seldom needed

    say(f"Fetching {handle}, unless it is in {os.environ['TFHUB_CACHE_DIR']}.")
    try:
        return Path(tensorflow_hub.resolve(handle))
    except Exception as error:  # from urllib, tarfile, gzip or TensorFlow
        if isinstance(error, HTTPError) and error.code == HTTPStatus.NOT_FOUND:
            raise TfbertError(f"There is no model at {handle}. Check the handle.") from error
        raise TfbertError(
            f"Could not download a whole model from {handle} ({first_line(error)}). Check the "
            "handle and the network, or give --model a folder that holds the model."
        ) from error


def _read_encoder(folder: Path) -> RawEncoder:
    graph = _read_graph(folder)
    variables = read_variables(folder / _VARIABLES_PREFIX)
    variables.pop("do_lower_case", None)
    if _FIRST_QUERY_KERNEL not in variables:
        raise build_not_bert_error(folder, "none of its variables is named like BERT's attention")
    head_size = _infer_head_size(variables[_FIRST_QUERY_KERNEL], graph)
    weights = merge_attention_heads(variables)
    config = _infer_config(folder, weights, head_size, activation=_infer_activation(graph))
    return RawEncoder(config, weights)


def _infer_config(
    folder: Path, weights: Arrays, head_size: int, activation: Activation
) -> BertConfig:
    def get_matrix_shape(name: str) -> tuple[int, ...]:
        if name not in weights or weights[name].ndim != 2:
            raise build_not_bert_error(folder, f"it has no matrix {name}")
        return weights[name].shape

    vocab_size, hidden_size = get_matrix_shape(WORD_EMBEDDINGS)
    block_indices = [index for index in map(parse_block_index, weights) if index is not None]
    return BertConfig(
        vocab_size=vocab_size,
        hidden_size=hidden_size,
        intermediate_size=get_matrix_shape(_FIRST_INTERMEDIATE_KERNEL)[1],
        num_hidden_layers=max(block_indices) + 1,
        num_attention_heads=hidden_size // head_size,
        max_position_embeddings=get_matrix_shape(POSITION_EMBEDDINGS)[0],
        type_vocab_size=get_matrix_shape(SEGMENT_EMBEDDINGS)[0],
        hidden_act=activation,
    )


def _infer_head_size(query_kernel: np.ndarray, graph: "MetaGraphDef") -> int:
    if query_kernel.ndim == 3:  # (hidden_size, heads, head_size)
        return query_kernel.shape[2]
    # A TF1 module's variables do not show it, but its attention scores are divided by its root.
    score_factor = _find_constant(graph, r".*/layer_0/attention/self/Mul/y")
    if score_factor is None:
        say(
            "The graph does not show the size of an attention head. "
            f"Taking Google's, {_GOOGLE_HEAD_SIZE}."
        )
        return _GOOGLE_HEAD_SIZE
    return round(float(score_factor) ** -2)


def _infer_activation(graph: "MetaGraphDef") -> Activation:
    op_types = {node.op for node in graph.graph_def.node}
    for function in graph.graph_def.library.function:
        op_types.update(node.op for node in function.node_def)
    if "Erf" in op_types or "Erfc" in op_types:
        return "gelu_erf"
    if "Relu" in op_types:
        return "relu"
    return "gelu_tanh"


def _read_vocabulary(folder: Path, do_lower_case: bool | None) -> Vocabulary:
    files = list(folder.glob("assets/*vocab*.txt"))
    if len(files) != 1:
        raise build_no_vocabulary_error(folder)
    if do_lower_case is None:
        do_lower_case = _read_do_lower_case(folder)
    return read_vocabulary(files[0], do_lower_case)


def _read_do_lower_case(folder: Path) -> bool | None:
    """Returns the casing that a TF1 module's signature or a SavedModel's variable states."""
    graph = _read_graph(folder)
    if "tokenization_info" in graph.signature_def:
        tensor_name = graph.signature_def["tokenization_info"].outputs["do_lower_case"].name
        node_name = tensor_name.split(":")[0]
        value = _find_constant(graph, re.escape(node_name))
    else:
        value = read_variables(folder / _VARIABLES_PREFIX).get("do_lower_case")
    return None if value is None else bool(value)


def _find_constant(graph: "MetaGraphDef", name_pattern: str) -> np.ndarray | None:
    import tensorflow as tf

    for node in graph.graph_def.node:
        if node.op == "Const" and re.fullmatch(name_pattern, node.name):
            return tf.make_ndarray(node.attr["value"].tensor)
    return None


def _read_graph(folder: Path) -> "MetaGraphDef":
    from google.protobuf.message import DecodeError
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    path = folder / SAVED_MODEL_FILE
    try:
        return SavedModel.FromString(path.read_bytes()).meta_graphs[0]
    except (DecodeError, IndexError, FileNotFoundError) as error:
        raise build_damaged_error(path, error) from error
