"""A Hugging Face model's tokenizer, from each of the files that can describe it."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tfbert
from tests import toys
from tests.pretrained.families.models import INPUTS, copied, expected
from tests.toys import loaded
from tfbert import TfbertError
from tfbert.runtime.tokenizer import build_tokenizer

TENSORS = toys.huggingface_tensors()


def saved(tensors=TENSORS, **options):
    return toys.save_huggingface(Path("m"), tensors, **options)


def test_the_vocabulary_may_be_in_tokenizer_json():
    folder = saved()
    for name in ("vocab.txt", "tokenizer_config.json"):
        (folder / name).unlink()
    with pytest.raises(TfbertError, match="--vocab_file"):
        loaded(folder)
    ids = dict(sorted(toys.VOCABULARY.ids.items()))
    tokenizer = {"normalizer": {"lowercase": False}, "model": {"type": "WordPiece", "vocab": ids}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert loaded(folder).vocabulary == replace(toys.VOCABULARY, do_lower_case=False)


@pytest.mark.parametrize(
    ("name", "content", "text", "tokens"),
    [
        (
            "added_tokens.json",
            {"covid19": 75},
            "ab COVID19x, covid",
            "a ##b covid19 x , c ##o ##v ##i ##d",
        ),
        (
            "tokenizer_config.json",
            {"added_tokens_decoder": {"75": {"content": "[E]", "special": True}}},
            "a[E] [e] [SEP]",
            "a [E] [UNK] e [UNK] [UNK] s ##e ##p [UNK]",
        ),
        ("tokenizer_config.json", {"strip_accents": False}, "Tea thé", "tea [UNK]"),
        ("tokenizer_config.json", {"tokenize_chinese_chars": False}, "a 茶b", "a [UNK]"),
    ],
)
def test_a_changed_wordpiece_is_followed_also_in_a_graph(name, content, text, tokens):
    config = replace(toys.CONFIG, vocab_size=76)
    (saved(toys.huggingface_tensors(config), config=config) / name).write_text(json.dumps(content))
    vocabulary = loaded("m").vocabulary
    for tokenizer in (build_tokenizer(vocabulary), toys.graph_tokenizer(vocabulary)):
        assert [vocabulary.tokens[n] for n in tokenizer([text]).ids] == tokens.split()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer_class": "BertJapaneseTokenizer"}, "finds its words with code of its own"),
        ({"tokenizer_class": "MPNetTokenizer"}, "has no tokenizer.json"),
        ({"do_basic_tokenize": False}, "do_basic_tokenize"),
    ],
)
def test_a_tokenizer_that_cannot_be_followed_is_refused(options, message):
    (saved() / "tokenizer_config.json").write_text(json.dumps(options))
    with pytest.raises(TfbertError, match=message):
        loaded("m")


def test_roberta_s_older_files_give_the_same_ids_and_no_frame_is_refused():
    folder = copied("roberta")
    fields = json.loads((folder / "tokenizer.json").read_text())
    (folder / "tokenizer.json").write_text(json.dumps(fields | {"post_processor": None}))
    with pytest.raises(TfbertError, match="not as BERT or RoBERTa does"):
        loaded(folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).unlink()
    (folder / "vocab.json").write_text(json.dumps(fields["model"]["vocab"]))
    (folder / "merges.txt").write_text("".join(f"{a} {b}\n" for a, b in fields["model"]["merges"]))
    found = tfbert.load_tokenizer(folder)(INPUTS["pairs"])["input_ids"]
    np.testing.assert_equal(found, expected("roberta")["pairs/input_ids"])
