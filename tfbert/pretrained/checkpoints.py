"""Reads a BERT in a TensorFlow checkpoint: Google's releases, or those of TensorFlow Models.

A checkpoint is named by its prefix, such as DIR/bert_model.ckpt, with which its files' names start.
TensorFlow is imported only once one is read, so that other formats load without it.
"""

import glob
import re
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tfbert.io.files import strip_checkpoint_suffix
from tfbert.io.json_and_toml import read_json
from tfbert.io.vocabulary_files import read_vocabulary
from tfbert.pretrained.bert_config import parse_bert_config
from tfbert.pretrained.conversion import apply_renames, merge_attention_heads
from tfbert.pretrained.errors import build_damaged_error, build_no_vocabulary_error
from tfbert.pretrained.source import ModelSource, RawEncoder
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.model_config import BertConfig
from tfbert.runtime.vocabulary import VOCAB_FILE, Vocabulary

_CONFIG_FILES = ("bert_config.json", "config.json")  # in the order of preference
_OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"  # only in TensorFlow 2's checkpoints
_OPTIMIZER_KEY = re.compile(r"optimizer/|.*/\.OPTIMIZER_SLOT/")
# The names of an optimizer's moments, and of the counters of training.
_TRAINING_STATE_NAME = re.compile(
    r"/(adam_[mv]|[mv]|(Adam|AdamWeightDecayOptimizer|LAMB)(_1)?)$"
    r"|(^|/)(global_step|beta[12]_power|iter|save_counter|(current_)?loss_scale|(good|bad)_steps)$"
)
_RENAMES = (
    # Google's own names lose any outer scope.
    (r"^(.*/)?(?=cls/)", ""),
    (r"^(.*/)?(?=bert/(embeddings|encoder|pooler)/\w+(?<!layer_norm)(/|$))", ""),
    # The names of TensorFlow Models, under any outer scope, become Google's.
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


def open_checkpoint(path: Path, config_file: Path | None) -> ModelSource:
    """Returns the source of a checkpoint. Without `config_file`, its config lies beside it."""
    prefix = find_checkpoint(path)
    if prefix is None:
        raise TfbertError(
            f"There is no checkpoint at {path}. Give --init_checkpoint a prefix such as "
            "DIR/bert_model.ckpt, which has an .index file. Other formats go to --model."
        )
    if config_file is None:
        config_file = _choose_config_file(prefix)
    return ModelSource(
        vocabulary=partial(_read_vocabulary, prefix),
        encoder=partial(_read_encoder, prefix, config_file),
        config=partial(read_google_config, config_file),
    )


def find_checkpoint(path: Path) -> Path | None:
    """Returns the prefix of the checkpoint that a prefix, one of its files or its folder names."""
    if not path.is_dir():
        name = strip_checkpoint_suffix(path.name)
        has_index = path.with_name(f"{name}.index").is_file()
        return path.with_name(name) if has_index else None

    prefixes = [index.with_suffix("") for index in sorted(path.glob("*.index"))]
    if not prefixes:
        return None
    if len(prefixes) == 1:
        return prefixes[0]
    latest = _read_latest_prefix(path)
    if latest not in prefixes:
        raise TfbertError(
            f"{path} holds several checkpoints ({listing(prefix.name for prefix in prefixes)}). "
            "Name one with --init_checkpoint."
        )
    return latest


def checkpoint_has_config(prefix: Path) -> bool:
    """Returns whether a config file lies beside a checkpoint."""
    return _choose_config_file(prefix).is_file()


def read_google_config(path: Path) -> BertConfig:
    """Reads a bert_config.json, in which "gelu" is the tanh approximation."""
    if not path.is_file():
        raise TfbertError(f"{path} does not exist. Give --bert_config_file the config.")
    return parse_bert_config(str(path), read_json(path), plain_gelu="gelu_tanh")


def read_checkpoint_weights(prefix: Path) -> Arrays:
    """Returns a checkpoint's weights, with our names and layouts."""
    return merge_attention_heads(read_variables(prefix))


def read_variables(prefix: Path) -> Arrays:
    """Returns every variable but the optimizer's, with our names and its stored shape."""
    import tensorflow as tf

    # TensorFlow takes a prefix as a pattern, so it gets links whose names hold no [, * or ?.
    with TemporaryDirectory() as folder:
        linked_prefix = str(Path(folder, "linked"))
        for path in prefix.parent.glob(f"{glob.escape(prefix.name)}.*"):
            ending = path.name.removeprefix(prefix.name)
            Path(linked_prefix + ending).symlink_to(path.absolute())
        try:
            reader = tf.train.load_checkpoint(linked_prefix)
            return {
                apply_renames(name, _RENAMES): np.asarray(reader.get_tensor(key))
                for name, key in _list_variable_keys(reader).items()
                if not _TRAINING_STATE_NAME.search(name)
            }
        except (tf.errors.OpError, RuntimeError, IndexError, ValueError) as error:
            cause = ValueError(str(error).replace(linked_prefix, str(prefix)))
            raise build_damaged_error(f"The checkpoint {prefix}", cause) from error


def _list_variable_keys(reader: Any) -> dict[str, str]:
    """Returns the key under which a checkpoint reader has each variable, by the variable's name."""
    from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

    stored_keys = reader.get_variable_to_shape_map()
    if _OBJECT_GRAPH_KEY not in stored_keys:
        return {key: key for key in stored_keys}  # in TensorFlow 1, a key is the name

    # TensorFlow 2's keys are paths through objects, and its object graph has the names.
    object_graph = TrackableObjectGraph.FromString(reader.get_tensor(_OBJECT_GRAPH_KEY))
    keys = {}
    for node in object_graph.nodes:
        for attribute in node.attributes:
            key = attribute.checkpoint_key
            if not key.endswith("/VARIABLE_VALUE") or _OPTIMIZER_KEY.match(key):
                continue
            if key.startswith("do_lower_case/"):  # only its key says what this variable is
                keys["do_lower_case"] = key
            else:
                keys[attribute.full_name] = key
    return keys


def _read_encoder(prefix: Path, config_file: Path) -> RawEncoder:
    return RawEncoder(read_google_config(config_file), read_checkpoint_weights(prefix))


def _read_vocabulary(prefix: Path, do_lower_case: bool | None) -> Vocabulary:
    path = prefix.with_name(VOCAB_FILE)
    if not path.is_file():
        raise build_no_vocabulary_error(prefix.parent)
    return read_vocabulary(path, do_lower_case)


def _choose_config_file(prefix: Path) -> Path:
    """Returns the config file beside a checkpoint or, if there is none, where Google's would be."""
    for name in _CONFIG_FILES:
        if prefix.with_name(name).is_file():
            return prefix.with_name(name)
    return prefix.with_name(_CONFIG_FILES[0])


def _read_latest_prefix(folder: Path) -> Path | None:
    """Returns the checkpoint that the folder's state file calls the latest, if it has that file."""
    import tensorflow as tf

    state = tf.train.get_checkpoint_state(str(folder))
    if not state:
        return None
    # The state file may hold the path from another machine, so only the name counts.
    return folder / Path(state.model_checkpoint_path).name
