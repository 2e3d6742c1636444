"""An encoder in Hugging Face's layout, and its tokenizer, put together as Transformers does it."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16, which some weight files hold)
import numpy as np
import tokenizers
from safetensors import SafetensorError
from safetensors.numpy import load_file

from tfbert.io.files import (
    make_vocabulary,
    read_json,
    read_tokens,
    read_vocabulary,
    wordpiece_fields,
)
from tfbert.pretrained.families import Family
from tfbert.pretrained.families.distilbert import DistilBert
from tfbert.pretrained.families.modernbert import ModernBert
from tfbert.pretrained.families.roberta import Roberta, XlmRoberta
from tfbert.pretrained.hub import (
    find_file,
    first_file,
    optional_json,
    tokenizer_file,
    tokenizer_json,
)
from tfbert.pretrained.tensorflow import checkpoint_weights
from tfbert.pretrained.torch_file import read_torch_file
from tfbert.pretrained.weights import Found, ModelSource, damaged, no_vocabulary, not_a_bert
from tfbert.runtime.cells import Arrays
from tfbert.runtime.config import BertConfig, Pooling, SentenceModel
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.vocabulary import (
    TOKENIZER_FILE,
    VOCAB_FILE,
    Vocabulary,
    from_tokenizer_fields,
    is_wordpiece,
    unfollowable,
)

FAMILIES = {  # by `model_type`
    "bert": Family(),
    "distilbert": DistilBert(),
    "roberta": Roberta(),
    "xlm-roberta": XlmRoberta(),
    "modernbert": ModernBert(),
}

# In the order of preference. Google's own repositories may hold its checkpoint.
WEIGHT_FILES = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json", "bert_model.ckpt.index"),
)
_POOLINGS: dict[str, Pooling] = {"mean": "mean", "mean_tokens": "mean"}
_POOLINGS |= {"cls": "cls", "cls_token": "cls"}
# These find their words with code that no file describes, such as MeCab.
_OWN_CODE = ("BertJapanese", "RoFormer", "Phobert", "Bertweet")
_NORMALIZER = {"strip_accents": "strip_accents", "tokenize_chinese_chars": "handle_chinese_chars"}
_OF_ADDED = ("single_word", "lstrip", "rstrip", "normalized", "special")


def hub_source(name: str) -> ModelSource:
    vocabulary, encoder = partial(hub_vocabulary, name), partial(hub_encoder, name)
    return ModelSource(vocabulary, encoder, partial(hub_config, name), name)


def family_of(source: str, fields: Mapping[str, Any]) -> Family:
    """The family that a config.json names. The oldest ones name none."""
    model_type = fields.get("model_type", "bert")
    if str(model_type) not in FAMILIES:
        titles = ", ".join(family.title for family in FAMILIES.values())
        raise not_a_bert(source, f"its type is {model_type!r}, and tfbert reads {titles}")
    return FAMILIES[model_type]


def hub_encoder(source: str) -> Found:
    config, path = hub_config(source), first_file(source, *WEIGHT_FILES)
    if path.suffix == ".index":
        first_file(source, f"{path.stem}.data-00000-of-00001")
        return config, checkpoint_weights(path.with_suffix(""))
    tensors: Arrays = {}
    for file in _shards(source, path) if path.suffix == ".json" else [path]:
        try:
            tensors |= read_torch_file(file) if file.suffix == ".bin" else load_file(file)
        except SafetensorError as error:
            raise damaged(file, error) from error
    return config, family_of(source, hub_fields(source)).read_weights(source, tensors, config)


def _shards(source: str, index: Path) -> list[Path]:
    names = read_json(index).get("weight_map")
    if not isinstance(names, dict) or any(Path(str(n)).name != n for n in names.values()):
        raise TfbertError(f"{index} does not name the files beside it. Fetch or copy it again.")
    return [first_file(source, name) for name in sorted(set(names.values()))]


def hub_fields(source: str) -> dict[str, Any]:
    return read_json(first_file(source, "config.json"))


def hub_config(source: str) -> BertConfig:
    fields = hub_fields(source)
    return family_of(source, fields).read_config(source, fields)


def hub_max_length(source: str) -> int | None:
    """How many tokens the model's own tokenizer keeps."""
    options = tokenizer_json(source, "tokenizer_config.json")
    length = options.get("model_max_length", options.get("max_len"))
    return int(length) if isinstance(length, int | float) else None


def hub_sentence_model(source: str) -> SentenceModel | None:
    path = find_file(source, "modules.json")
    try:
        modules = json.loads(path.read_bytes()) if path else []
        steps = {each["type"].rpartition(".")[2]: each["path"] for each in modules}
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(path, error) from error
    if not (options := optional_json(source, f"{steps.get('Pooling', '1_Pooling')}/config.json")):
        return None
    named = [k.removeprefix("pooling_mode_") for k, v in options.items() if v and "_mode_" in k]
    mode = " and ".join(named or np.ravel(options.get("pooling_mode", ())))
    fields = optional_json(source, "config_sentence_transformers.json")
    prompt = _default_prompt(source, fields)
    lacking = [f"a {s} layer" for s in steps if s not in ("Transformer", "Pooling", "Normalize")]
    lacking += [] if mode in _POOLINGS else [f"the pooling {mode}"]
    lacking += ["a `truncate_dim`"] if fields.get("truncate_dim") else []
    if prompt and not options.get("include_prompt", True):
        lacking.append("a pooling that skips its prompt")
    length = optional_json(source, "sentence_bert_config.json").get("max_seq_length")
    normalizes = "Normalize" in steps
    return SentenceModel(_POOLINGS.get(mode), normalizes, length, " and ".join(lacking), prompt)


def _default_prompt(source: str, fields: dict[str, Any]) -> str:
    if (name := fields.get("default_prompt_name")) is None:
        return ""
    if not isinstance(prompt := (fields.get("prompts") or {}).get(name), str):
        raise TfbertError(f"{source} has no prompt {name!r}, which it names as its default.")
    return prompt


# --- The tokenizer


# The classes whose vocab.txt is that of BERT's own WordPiece.
_WORDPIECE = {"", "Bert", "DistilBert", "Electra", "MobileBert", "SqueezeBert", "ConvBert"}


def hub_vocabulary(source: str, do_lower_case: bool | None) -> Vocabulary:
    options = tokenizer_json(source, "tokenizer_config.json")
    name = options.get("tokenizer_class")
    name = name or tokenizer_json(source, "config.json").get("tokenizer_class")
    kind = (name or "").removesuffix("Fast").removesuffix("Tokenizer")
    if kind in _OWN_CODE or "AutoTokenizer" in str(options.get("auto_map", "")):
        raise unfollowable(source, f"{name} finds its words with code of its own")
    if options.get("do_basic_tokenize") is False or options.get("never_split"):
        raise unfollowable(source, "it has `never_split`, or no `do_basic_tokenize`")

    files = (tokenizer_file(source, each) for each in (TOKENIZER_FILE, VOCAB_FILE, "vocab.json"))
    if (path := next(filter(None, files), None)) is None:
        if tokenizer_file(source, "sentencepiece.bpe.model"):
            raise unfollowable(source, "it has only SentencePiece's file")
        hub_config(source)  # says so if the reason is that this is no BERT
        raise no_vocabulary(source)
    lower = options.get("do_lower_case") if do_lower_case is None else do_lower_case
    if path.name == TOKENIZER_FILE:
        fields = read_json(path)
    elif path.name == VOCAB_FILE and kind in _WORDPIECE:
        fields = wordpiece_fields(plain := make_vocabulary(path, read_tokens(path), lower))
    elif path.name != VOCAB_FILE and kind in ("", "Roberta"):
        fields = _byte_level(path, first_file(source, "merges.txt"))
    else:
        raise unfollowable(source, f"it is a {name}, and has no {TOKENIZER_FILE}")

    if is_wordpiece(fields) and "lowercase" in (normalizer := fields.get("normalizer") or {}):
        stated = {ours: options[name] for name, ours in _NORMALIZER.items() if name in options}
        normalizer |= stated | ({} if lower is None else {"lowercase": lower})
    is_byte_level = (fields.get("pre_tokenizer") or {}).get("type") == "ByteLevel"
    if is_byte_level and "add_prefix_space" in options:
        fields["pre_tokenizer"]["add_prefix_space"] = bool(options["add_prefix_space"])
    fields["added_tokens"] = _added_tokens(source, options, fields)
    vocabulary = from_tokenizer_fields(source, fields).with_casing(do_lower_case)
    if vocabulary.spec is None and path.name == VOCAB_FILE:
        return plain
    # A vocab.txt may repeat a token, which a tokenizer.json cannot show.
    has_gaps = vocabulary.spec is None and "" in vocabulary.tokens
    text_file = tokenizer_file(source, VOCAB_FILE) if has_gaps else None
    return read_vocabulary(text_file, vocabulary.do_lower_case) if text_file else vocabulary


def _byte_level(vocab: Path, merges: Path) -> dict[str, Any]:
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE.from_file(str(vocab), str(merges)))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
    sep, cls = ((token, tokenizer.get_vocab()[token]) for token in ("</s>", "<s>"))
    tokenizer.post_processor = tokenizers.processors.RobertaProcessing(sep, cls)
    return json.loads(tokenizer.to_str())


def _added_tokens(
    source: str, options: Mapping[str, Any], fields: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Those of the tokenizer's own file, and any more that two other files list."""
    markers = tokenizer_json(source, "special_tokens_map.json") | dict(options)
    special = {t for t in markers.get("additional_special_tokens") or () if isinstance(t, str)}
    vocab = (fields.get("model") or {}).get("vocab")
    ids = {token: vocab[token] for token in special if isinstance(vocab, dict) and token in vocab}
    found = {
        index: {"content": token, "normalized": token not in special, "special": token in special}
        for token, index in (ids | tokenizer_json(source, "added_tokens.json")).items()
    }
    found |= {int(n): token for n, token in (options.get("added_tokens_decoder") or {}).items()}
    found |= {token["id"]: token for token in fields.get("added_tokens") or ()}
    return [
        {"id": index, "content": token["content"], **{k: bool(token.get(k)) for k in _OF_ADDED}}
        for index, token in sorted(found.items())
    ]
