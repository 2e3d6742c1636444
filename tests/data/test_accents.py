"""Texts that differ in an accent are duplicates only if the tokenizer cannot tell them apart."""

import unicodedata

import pandas as pd
import pytest

from tfbert.data.seen import copy_keys, seen_in
from tfbert.runtime.config import Task

WORDS = ["ma", "m\u00e1", "m\u00e0", "m\u1ea3", "m\u00e3", "m\u1ea1"]  # Vietnamese, by tone


@pytest.mark.parametrize(("lower_case", "distinct"), [("true", 2), ("false", 12)])
def test_the_tokenizer_decides_what_is_a_duplicate(command, toy_model, lower_case, distinct):
    rows = [(f"{word} {filler}", word) for word in WORDS for filler in ("tea", "jam")]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv("t.csv")
    flags = "--dev_share=0", "--test_share=0", "--do_lower_case", lower_case, "--output_dir=out"
    printed = command("make_records", "--data=t.csv", "--model", toy_model, *flags)
    assert pd.read_parquet("out/label/train.parquet")["group"].nunique() == distinct
    assert ("have different labels" in printed) == (distinct == 2)


def test_a_model_remembers_the_texts_as_its_own_tokenizer_read_them():
    for keeps_accents, expected in ((False, [1, 1, 1, 1, 1, 1]), (True, [1, 1, 0, 0, 0, 0])):
        seen = seen_in(Task("t", keeps_accents=keeps_accents), "train", [WORDS[:2]])
        assert seen.is_trained(Task("later"), [WORDS]).tolist() == expected


def test_the_unicode_form_never_counts():
    forms = [unicodedata.normalize(form, "D\u1eeba t\u01b0\u01a1i") for form in ("NFC", "NFD")]
    assert len(set(copy_keys([forms], keeps_accents=True))) == 1
