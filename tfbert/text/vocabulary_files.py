"""Reading and writing a vocabulary."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers

from tfbert.console import say
from tfbert.errors import TfbertError, listing
from tfbert.files import read_json
from tfbert.outputs import whole_file
from tfbert.text.tokenizer_file import BERT_SPECIALS
from tfbert.text.vocabulary import (
    NEEDED,
    TOKENIZER_FILE,
    VOCAB_FILE,
    Vocabulary,
    from_tokenizer_fields,
)


def save_vocabulary(vocabulary: Vocabulary, folder: Path) -> None:
    with whole_file(folder / vocabulary.file_name) as partial:
        partial.write_bytes(vocabulary.to_bytes())


def vocabulary_file(folder: Path) -> Path:
    """That of a record set or a run."""
    has_spec = (folder / TOKENIZER_FILE).is_file() and not (folder / VOCAB_FILE).is_file()
    return folder / (TOKENIZER_FILE if has_spec else VOCAB_FILE)


def read_vocabulary(path: Path, do_lower_case: bool | None) -> Vocabulary:
    """Reads a tokenizer.json, or else a token from each line."""
    if not path.is_file():
        raise TfbertError(f"The vocabulary {path} does not exist. Check the path.")
    if path.suffix == ".json":
        return from_tokenizer_fields(path, read_json(path)).with_casing(do_lower_case)
    return make_vocabulary(path, read_tokens(path), do_lower_case)


def read_tokens(path: Path) -> list[str]:
    # Not splitlines(): some vocabularies have U+2028 as a token.
    lines = path.read_bytes().decode("utf-8-sig", "replace").removesuffix("\n").split("\n")
    return [line.strip() for line in lines]


def make_vocabulary(
    source: object, tokens: Sequence[str], do_lower_case: bool | None
) -> Vocabulary:
    """Casing that is not given is inferred, and announced."""
    if missing := [token for token in NEEDED if token not in tokens]:
        raise TfbertError(
            f"{source} is not a BERT vocabulary: it lacks {listing(missing)}. "
            "Use the vocab.txt that came with the model."
        )
    if do_lower_case is None:
        do_lower_case = not any(re.fullmatch(r"[A-Z][A-Za-z]*", token) for token in tokens)
        verdict = "no capitals, so text is" if do_lower_case else "capitals, so text is not"
        say(f"The casing is not stated. The vocabulary has {verdict} lower-cased.")
    return Vocabulary(tuple(tokens), do_lower_case)


def wordpiece_fields(plain: Vocabulary) -> dict[str, Any]:
    """BERT's own tokenizer, as near as a tokenizer.json can say it."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(plain.ids, unk_token="[UNK]"))
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=plain.do_lower_case)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    frame = ("[SEP]", plain.sep_id), ("[CLS]", plain.cls_id)
    tokenizer.post_processor = tokenizers.processors.BertProcessing(*frame)
    tokenizer.decoder = tokenizers.decoders.WordPiece()
    tokenizer.add_special_tokens([token for token in BERT_SPECIALS if token in plain.ids])
    return json.loads(tokenizer.to_str())
