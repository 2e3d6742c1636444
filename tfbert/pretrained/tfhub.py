"""A BERT on TF Hub or in a folder from there: a TF2 SavedModel, or a TF1 module.

Neither has a config, so it is worked out from the variables and the graph, which is never run.
"""

import os
import re
import sys
from http import HTTPStatus
from pathlib import Path
from urllib.error import HTTPError

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfbert.configs.export_names import GRAPH_FILE
from tfbert.configs.model import Activation
from tfbert.console import say
from tfbert.errors import TfbertError, first_line
from tfbert.pretrained import checkpoint
from tfbert.pretrained.bert import Found, damaged, no_vocabulary, with_heads_merged
from tfbert.pretrained.configs import infer_config, not_a_bert
from tfbert.text.vocabulary import Vocabulary
from tfbert.text.vocabulary_files import read_vocabulary

_VARIABLES = "variables/variables"
_QUERY = "bert/encoder/layer_0/attention/self/query/kernel"
_GOOGLE_HEAD_SIZE = 64


def download(handle: str) -> Path:
    """The model's folder in the cache."""
    # tensorflow-hub's own default is under /tmp, which a restart empties.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tfhub_modules")
    os.environ.setdefault("TFHUB_CACHE_DIR", str(cache))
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


def load_encoder(folder: Path) -> Found:
    graph, variables = _graph(folder), checkpoint.read_variables(folder / _VARIABLES)
    variables.pop("do_lower_case", None)
    if _QUERY not in variables:
        raise not_a_bert(folder, "none of its variables is named like BERT's attention")
    query = variables[_QUERY]
    head_size = query.shape[2] if query.ndim == 3 else _head_size(graph)
    weights = {name: with_heads_merged(name, value) for name, value in variables.items()}
    return infer_config(str(folder), weights, head_size, _activation(graph)), weights


def load_vocabulary(folder: Path, do_lower_case: bool | None) -> Vocabulary:
    files = list(folder.glob("assets/*vocab*.txt"))
    if len(files) != 1:
        raise no_vocabulary(folder)
    return read_vocabulary(files[0], _casing(folder) if do_lower_case is None else do_lower_case)


def _casing(folder: Path) -> bool | None:
    graph = _graph(folder)
    if "tokenization_info" in graph.signature_def:
        name = graph.signature_def["tokenization_info"].outputs["do_lower_case"].name
        stated = _constant(graph, re.escape(name.split(":")[0]))
    else:
        stated = checkpoint.read_variables(folder / _VARIABLES).get("do_lower_case")
    return None if stated is None else bool(stated)


def _activation(graph: MetaGraphDef) -> Activation:
    bodies = [graph.graph_def.node, *(each.node_def for each in graph.graph_def.library.function)]
    ops = {node.op for body in bodies for node in body}
    return "gelu_erf" if ops & {"Erf", "Erfc"} else "relu" if "Relu" in ops else "gelu_tanh"


def _head_size(graph: MetaGraphDef) -> int:
    """A TF1 module's variables don't show it, but attention scores are divided by its root."""
    scale = _constant(graph, r".*/layer_0/attention/self/Mul/y")
    if scale is None:
        say(f"The graph does not show the size of a head. Taking Google's, {_GOOGLE_HEAD_SIZE}.")
        return _GOOGLE_HEAD_SIZE
    return round(float(scale) ** -2)


def _constant(graph: MetaGraphDef, name: str) -> np.ndarray | None:
    nodes = (n for n in graph.graph_def.node if n.op == "Const" and re.fullmatch(name, n.name))
    return next((tf.make_ndarray(node.attr["value"].tensor) for node in nodes), None)


def _graph(folder: Path) -> MetaGraphDef:
    try:
        return SavedModel.FromString((folder / GRAPH_FILE).read_bytes()).meta_graphs[0]
    except (DecodeError, IndexError, FileNotFoundError) as error:
        raise damaged(folder / GRAPH_FILE, error) from error
