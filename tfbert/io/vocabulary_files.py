"""Reads and writes a vocabulary's file, which is a vocab.txt or a tokenizer.json."""

import json
import re
from pathlib import Path
from typing import Any

import tokenizers

from tfbert.io.console import say
from tfbert.io.json_and_toml import read_json
from tfbert.io.output_file import atomic_file
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.tokenizer_json import BERT_SPECIAL_TOKENS
from tfbert.runtime.vocabulary import (
    REQUIRED_TOKENS,
    TOKENIZER_FILE,
    VOCAB_FILE,
    Vocabulary,
    parse_tokenizer_json,
)


def save_vocabulary(vocabulary: Vocabulary, folder: Path) -> None:
    """Writes a vocabulary's file into the folder of a record set or a run."""
    with atomic_file(folder / vocabulary.file_name) as partial:
        partial.write_bytes(vocabulary.to_bytes())


def find_vocabulary_file(folder: Path) -> Path:
    """Returns the path of a record set's or a run's vocabulary. A vocab.txt comes first."""
    if (folder / TOKENIZER_FILE).is_file() and not (folder / VOCAB_FILE).is_file():
        return folder / TOKENIZER_FILE
    return folder / VOCAB_FILE


def read_vocabulary(path: Path, do_lower_case: bool | None) -> Vocabulary:
    """Reads a tokenizer.json, or any other file as one token on each line."""
    if not path.is_file():
        raise TfbertError(f"The vocabulary {path} does not exist. Check the path.")
    if path.suffix == ".json":
        return parse_tokenizer_json(path, read_json(path)).with_casing(do_lower_case)
    return make_vocabulary(path, read_tokens(path), do_lower_case)


def read_tokens(path: Path) -> list[str]:
    """Returns the tokens of a vocab.txt, in the order of their ids."""
    text = path.read_bytes().decode("utf-8-sig", "replace")
    # Not splitlines(): some vocabularies have U+2028 as a token.
    lines = text.removesuffix("\n").split("\n")
    return [line.strip() for line in lines]


def make_vocabulary(source: object, tokens: list[str], do_lower_case: bool | None) -> Vocabulary:
    """Returns a BERT vocabulary of these tokens. `source` names them in an error.

    A casing that is not given is inferred from the tokens, and the user is told.
    """
    missing = [token for token in REQUIRED_TOKENS if token not in tokens]
    if missing:
        raise TfbertError(
            f"{source} is not a BERT vocabulary: it lacks {listing(missing)}. "
            "Use the vocab.txt that came with the model."
        )
    if do_lower_case is None:
        has_capitals = any(re.fullmatch(r"[A-Z][A-Za-z]*", token) for token in tokens)
        do_lower_case = not has_capitals
        verdict = "capitals, so text is not" if has_capitals else "no capitals, so text is"
        say(f"The casing is not stated. The vocabulary has {verdict} lower-cased.")
    return Vocabulary(tuple(tokens), do_lower_case)


def build_wordpiece_json(vocabulary: Vocabulary) -> dict[str, Any]:
    """Returns the fields of the tokenizer.json that comes nearest to BERT's own tokenizer."""
    model = tokenizers.models.WordPiece(vocabulary.ids, unk_token="[UNK]")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=vocabulary.do_lower_case)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(
        ("[SEP]", vocabulary.sep_id), ("[CLS]", vocabulary.cls_id)
    )
    tokenizer.decoder = tokenizers.decoders.WordPiece()
    special_tokens = [token for token in BERT_SPECIAL_TOKENS if token in vocabulary.ids]
    tokenizer.add_special_tokens(special_tokens)
    return json.loads(tokenizer.to_str())
