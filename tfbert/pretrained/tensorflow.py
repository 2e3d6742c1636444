"""A BERT in TensorFlow's formats: Google's checkpoints, and TF Hub's SavedModels and TF1 modules.

TensorFlow is imported only once there is such a model, so that other formats load without it.
"""

import glob
import os
import re
import sys
from functools import partial
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from urllib.error import HTTPError

import numpy as np

from tfbert.io.console import say
from tfbert.io.files import checkpoint_prefix, read_json, read_vocabulary
from tfbert.pretrained.weights import (
    Found,
    ModelSource,
    damaged,
    infer_config,
    no_vocabulary,
    not_a_bert,
    parse_config,
    renamed,
    with_heads_merged,
)
from tfbert.runtime.cells import Arrays
from tfbert.runtime.config import GRAPH_FILE, Activation, BertConfig
from tfbert.runtime.errors import TfbertError, first_line, listing
from tfbert.runtime.vocabulary import VOCAB_FILE, Vocabulary

if TYPE_CHECKING:
    from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef


_CONFIG_FILES = ("bert_config.json", "config.json")
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_NOT_WEIGHTS = re.compile(
    r"/(adam_[mv]|[mv]|(Adam|AdamWeightDecayOptimizer|LAMB)(_1)?)$"
    r"|(^|/)(global_step|beta[12]_power|iter|save_counter|(current_)?loss_scale|(good|bad)_steps)$"
)
# From the names of TensorFlow Models, under any outer scope, to those of Google's releases.
_RENAMES = (
    (r"^(.*/)?(?=cls/)", ""),
    (r"^(.*/)?(?=bert/(embeddings|encoder|pooler)/\w+(?<!layer_norm)(/|$))", ""),
    (r"^(.*/)?word_embeddings/embeddings$", "bert/embeddings/word_embeddings"),
    (r"^(.*/)?position_embedding/embeddings$", "bert/embeddings/position_embeddings"),
    (r"^(.*/)?type_embeddings/embeddings$", "bert/embeddings/token_type_embeddings"),
    (r"^(.*/)?embeddings/layer_norm/", "bert/embeddings/LayerNorm/"),
    (r"^(.*/)?transformer/layer_", "bert/encoder/layer_"),
    (r"/self_attention(/attention)?_output/", "/attention/output/dense/"),
    (r"/self_attention_layer_norm/", "/attention/output/LayerNorm/"),
    (r"/self_attention/", "/attention/self/"),
    (r"(\d)/(intermediate|output)/(kernel|bias)$", r"\1/\2/dense/\3"),
    (r"/output_layer_norm/", "/output/LayerNorm/"),
    (r"^(.*/)?pooler_transform/", "bert/pooler/dense/"),
    (r"/output_bias/bias$", "/output_bias"),
)
_QUERY = "bert/encoder/layer_0/attention/self/query/kernel"
_GOOGLE_HEAD_SIZE = 64


def checkpoint_source(path: Path, config_file: Path | None) -> ModelSource:
    if (prefix := find_checkpoint(path)) is None:
        raise TfbertError(
            f"There is no checkpoint at {path}. Give --init_checkpoint a prefix such as "
            "DIR/bert_model.ckpt, which has an .index file. Other formats go to --model."
        )

    def vocabulary(do_lower_case: bool | None) -> Vocabulary:
        if not prefix.with_name(VOCAB_FILE).is_file():
            raise no_vocabulary(prefix.parent)
        return read_vocabulary(prefix.with_name(VOCAB_FILE), do_lower_case)

    beside = [prefix.with_name(name) for name in _CONFIG_FILES]
    config_file = config_file or next(filter(Path.is_file, beside), beside[0])
    config = partial(read_google_config, config_file)
    return ModelSource(vocabulary, lambda: (config(), checkpoint_weights(prefix)), config)


def checkpoint_has_config(prefix: Path) -> bool:
    return any(prefix.with_name(name).is_file() for name in _CONFIG_FILES)


def read_google_config(path: Path) -> BertConfig:
    if not path.is_file():
        raise TfbertError(f"{path} does not exist. Give --bert_config_file the config.")
    return parse_config(str(path), read_json(path), plain_gelu="gelu_tanh")


def find_checkpoint(path: Path) -> Path | None:
    """The checkpoint that a prefix, one of its files, or its folder stands for."""
    if not path.is_dir():
        name = checkpoint_prefix(path.name)
        return path.with_name(name) if path.with_name(f"{name}.index").is_file() else None
    prefixes = [index.with_suffix("") for index in sorted(path.glob("*.index"))]
    if len(prefixes) <= 1:
        return next(iter(prefixes), None)
    import tensorflow as tf

    # The state file may hold the path from another machine, so only the name counts.
    state = tf.train.get_checkpoint_state(str(path))
    if state and (latest := path / Path(state.model_checkpoint_path).name) in prefixes:
        return latest
    raise TfbertError(
        f"{path} holds several checkpoints ({listing(each.name for each in prefixes)}). "
        "Name one with --init_checkpoint."
    )


def checkpoint_weights(prefix: Path) -> Arrays:
    return {name: with_heads_merged(name, v) for name, v in read_variables(prefix).items()}


def read_variables(prefix: Path) -> Arrays:
    """Every variable but the optimizer's, with our names and its own shape."""
    # TensorFlow takes a prefix as a pattern, so it gets links whose names hold no [, * or ?.
    with TemporaryDirectory() as folder:
        for path in prefix.parent.glob(f"{glob.escape(prefix.name)}.*"):
            Path(folder, f"linked{path.name.removeprefix(prefix.name)}").symlink_to(path.absolute())
        return _read_linked(Path(folder, "linked"), prefix)


def _read_linked(link: Path, prefix: Path) -> Arrays:
    import tensorflow as tf
    from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

    try:
        reader = tf.train.load_checkpoint(str(link))
        keys = {key: key for key in reader.get_variable_to_shape_map()}
        if _OBJECT_GRAPH in keys:
            # TensorFlow 2's keys are paths through objects. The variables' names are kept apart.
            graph = TrackableObjectGraph.FromString(reader.get_tensor(_OBJECT_GRAPH))
            keys = {
                "do_lower_case" if key.startswith("do_lower_case/") else each.full_name: key
                for node in graph.nodes
                for each in node.attributes
                if (key := each.checkpoint_key).endswith("/VARIABLE_VALUE")
                and not re.match(r"optimizer/|.*/\.OPTIMIZER_SLOT/", key)
            }
        return {
            renamed(name, _RENAMES): np.asarray(reader.get_tensor(key))
            for name, key in keys.items()
            if not _NOT_WEIGHTS.search(name)
        }
    except (tf.errors.OpError, RuntimeError, IndexError, ValueError) as error:
        cause = ValueError(str(error).replace(str(link), str(prefix)))
        raise damaged(f"The checkpoint {prefix}", cause) from error


# --- TF Hub's models have no config. Their variables show it, and their graph, which is never run.


_VARIABLES = "variables/variables"


def tfhub_source(folder: Path) -> ModelSource:
    return ModelSource(partial(_tfhub_vocabulary, folder), partial(_tfhub_encoder, folder))


def download_tfhub(handle: str) -> Path:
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


def _tfhub_encoder(folder: Path) -> Found:
    graph, variables = _graph(folder), read_variables(folder / _VARIABLES)
    variables.pop("do_lower_case", None)
    if _QUERY not in variables:
        raise not_a_bert(folder, "none of its variables is named like BERT's attention")
    query = variables[_QUERY]
    head_size = query.shape[2] if query.ndim == 3 else _head_size(graph)
    weights = {name: with_heads_merged(name, value) for name, value in variables.items()}
    return infer_config(str(folder), weights, head_size, _activation(graph)), weights


def _tfhub_vocabulary(folder: Path, do_lower_case: bool | None) -> Vocabulary:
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
        stated = read_variables(folder / _VARIABLES).get("do_lower_case")
    return None if stated is None else bool(stated)


def _activation(graph: "MetaGraphDef") -> Activation:
    bodies = [graph.graph_def.node, *(each.node_def for each in graph.graph_def.library.function)]
    ops = {node.op for body in bodies for node in body}
    return "gelu_erf" if ops & {"Erf", "Erfc"} else "relu" if "Relu" in ops else "gelu_tanh"


def _head_size(graph: "MetaGraphDef") -> int:
    """A TF1 module's variables don't show it, but attention scores are divided by its root."""
    scale = _constant(graph, r".*/layer_0/attention/self/Mul/y")
    if scale is None:
        say(f"The graph does not show the size of a head. Taking Google's, {_GOOGLE_HEAD_SIZE}.")
        return _GOOGLE_HEAD_SIZE
    return round(float(scale) ** -2)


def _constant(graph: "MetaGraphDef", name: str) -> np.ndarray | None:
    import tensorflow as tf

    nodes = (n for n in graph.graph_def.node if n.op == "Const" and re.fullmatch(name, n.name))
    return next((tf.make_ndarray(node.attr["value"].tensor) for node in nodes), None)


def _graph(folder: Path) -> "MetaGraphDef":
    from google.protobuf.message import DecodeError
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    try:
        return SavedModel.FromString((folder / GRAPH_FILE).read_bytes()).meta_graphs[0]
    except (DecodeError, IndexError, FileNotFoundError) as error:
        raise damaged(folder / GRAPH_FILE, error) from error
