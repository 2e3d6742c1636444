"""Which texts a record set keeps as unlabelled ones."""

import pandas as pd

from tests.few_labels import ROWS, with_labels


def test_no_labelled_text_of_any_split_is_among_the_unlabelled_ones(command, toy_model):
    with_labels(12)[:100].to_csv("few.csv", index=False)
    ROWS[80:120].to_csv("test.csv", index=False)
    ROWS.assign(text=ROWS["text"].str.upper(), label="never read")[5:].to_csv("rest.csv")
    flags = "--test_data=test.csv", "--unlabelled_data=rest.csv", "--output_dir=made"
    printed = command("make_records", "--data=few.csv", "--model", toy_model, *flags)
    pool = pd.read_parquet("made/label/unlabelled.parquet")["text"].str.lower()
    assert sorted(pool) == sorted([*ROWS["text"][12:80], *ROWS["text"][120:]])
    assert "without a label" not in printed
