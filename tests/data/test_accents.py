"""Texts that differ in an accent are duplicates only if the tokenizer cannot tell them apart."""

import unicodedata

import pandas as pd
import pytest

from tests import toys
from tfbert.data.duplicates import hash_texts
from tfbert.data.seen import remember_texts
from tfbert.runtime.task import Task

WORDS = ["ma", "m\u00e1", "m\u00e0", "m\u1ea3", "m\u00e3", "m\u1ea1"]  # Vietnamese, by tone


@pytest.mark.parametrize(("lower_case", "distinct"), [("true", 2), ("false", 12)])
def test_the_tokenizer_decides_what_is_a_duplicate(command, toy_model, lower_case, distinct):
    rows = [(f"{word} {filler}", word) for word in WORDS for filler in ("tea", "jam")]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv("t.csv")
    flags = "--dev_share=0", "--test_share=0", "--do_lower_case", lower_case, "--output_dir=out"
    printed = command("make_records", "--data=t.csv", "--model", toy_model, *flags)
    assert pd.read_parquet("out/label/train.parquet")["group"].nunique() == distinct
    assert ("have different labels" in printed) == (distinct == 2)


def test_review_offers_each_of_the_texts_that_its_tokenizer_tells_apart(command, tmp_path):
    cased = toys.save_huggingface(tmp_path / "cased")
    (cased / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    pd.DataFrame({"text": WORDS}).to_csv("t.csv", index=False)
    command("review", "--data=t.csv", "--model", cased, "--output_file=out.csv")
    assert pd.read_csv("out.csv")["reason"].notna().sum() == len(WORDS)


def test_an_unlabelled_copy_of_an_accented_row_is_no_new_text(command, toy_model):
    rows = [(f"{word} tea", word) for word in WORDS[1:3]] + [(f"{w} tea", None) for w in WORDS]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv("t.csv")
    flags = "--model", toy_model, "--do_lower_case=false", "--output_dir=out"
    command("make_records", "--data=t.csv", *flags)
    texts = pd.read_parquet("out/label/unlabelled.parquet")["text"]
    assert set(texts) == {f"{word} tea" for word in (WORDS[0], *WORDS[3:])}


def test_a_model_remembers_the_texts_as_its_own_tokenizer_read_them():
    for keeps_accents, expected in ((False, [1, 1, 1, 1, 1, 1]), (True, [1, 1, 0, 0, 0, 0])):
        seen = remember_texts(Task("t", keeps_accents=keeps_accents), "train", [WORDS[:2]])
        assert seen.is_trained(Task("later"), [WORDS]).tolist() == expected


def test_the_unicode_form_never_counts():
    forms = [unicodedata.normalize(form, "D\u1eeba t\u01b0\u01a1i") for form in ("NFC", "NFD")]
    assert len(set(hash_texts([forms], keeps_accents=True))) == 1
