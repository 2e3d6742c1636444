"""A BERT in a TensorFlow checkpoint: Google's releases, and the variables of a TF Hub model.

TensorFlow is imported only once there is a checkpoint, so that other formats load without it.
"""

import glob
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tfbert.configs.model import BertConfig
from tfbert.errors import TfbertError, listing
from tfbert.files import checkpoint_prefix, read_json
from tfbert.pretrained.bert import Found, damaged, no_vocabulary, renamed, with_heads_merged
from tfbert.pretrained.configs import parse_config
from tfbert.text.vocabulary import VOCAB_FILE, Vocabulary
from tfbert.text.vocabulary_files import read_vocabulary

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


def load_encoder(prefix: Path, config_file: Path | None) -> Found:
    return load_config(prefix, config_file), read_weights(prefix)


def load_config(prefix: Path, config_file: Path | None) -> BertConfig:
    beside = [prefix.with_name(name) for name in _CONFIG_FILES]
    return read_config(config_file or next(filter(Path.is_file, beside), beside[0]))


def has_config(prefix: Path) -> bool:
    return any(prefix.with_name(name).is_file() for name in _CONFIG_FILES)


def read_config(path: Path) -> BertConfig:
    if not path.is_file():
        raise TfbertError(f"{path} does not exist. Give --bert_config_file the config.")
    return parse_config(str(path), read_json(path), plain_gelu="gelu_tanh")


def load_vocabulary(prefix: Path, do_lower_case: bool | None) -> Vocabulary:
    if not prefix.with_name(VOCAB_FILE).is_file():
        raise no_vocabulary(prefix.parent)
    return read_vocabulary(prefix.with_name(VOCAB_FILE), do_lower_case)


def find_prefix(path: Path) -> Path | None:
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


def read_weights(prefix: Path) -> dict[str, np.ndarray]:
    return {name: with_heads_merged(name, v) for name, v in read_variables(prefix).items()}


def read_variables(prefix: Path) -> dict[str, np.ndarray]:
    """Every variable but the optimizer's, with our names and its own shape."""
    # TensorFlow takes a prefix as a pattern, so it gets links whose names hold no [, * or ?.
    with TemporaryDirectory() as folder:
        for path in prefix.parent.glob(f"{glob.escape(prefix.name)}.*"):
            Path(folder, f"linked{path.name.removeprefix(prefix.name)}").symlink_to(path.absolute())
        return _read_linked(Path(folder, "linked"), prefix)


def _read_linked(link: Path, prefix: Path) -> dict[str, np.ndarray]:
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
