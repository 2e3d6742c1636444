"""What make_records says of the data: all that looks wrong, and nothing of a clean file."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests import toys
from tfbert.data.records.writer import check_truncation
from tfbert.runtime.tokenizer import WordPiece
from tfbert.runtime.unknown_tokens import UnknownTokens


def test_the_length_that_is_named_fits_nearly_all():
    needed = np.arange(1, 201)
    assert check_truncation(needed, 150, 512) == []
    assert "68% of the rows are cut to 64 tokens. --max_seq_length 192 would fit 96%" in "".join(
        check_truncation(needed, 64, 512)
    )
    assert "100, the model's most, would fit 50%" in check_truncation(needed, 64, 100)[0]


@pytest.mark.parametrize(
    ("text", "cure"),
    [("чай", "Cyrillic script: --model google-bert/"), ("ሻይ", "has the Ethiopic"), ("😀", "emoji")],
)
def test_a_model_is_named_only_if_it_reads_the_script(text, cure):
    unknown, texts = UnknownTokens(toys.VOCABULARY), ["the tea was great", text, ""]
    unknown.add([texts], [WordPiece(toys.VOCABULARY)(texts)])
    [warning] = unknown.warnings()
    assert warning.startswith("20% of the tokens are [UNK]")
    assert "1 of 3 texts" in warning
    assert cure in warning


def test_the_report_repeats_the_warnings(command, toy_model):
    rows = [(label, text, "") for text, label in toys.reviews(40)] + [("<b>", "tea", "and more")]
    table = toys.write_table(Path("t.csv"), ["label", "text", ""], rows)
    printed = command("make_records", "--model", toy_model, "--data", table, "--max_seq_length=5")
    command("finetune", "--model", toy_model, "--num_train_steps=1", "--output_dir=run")
    page = Path("run/report.html").read_text()
    for part in ("are not read, in 1 row (t.csv, line 42)", "only one row", "are cut to 5 tokens"):
        assert part in printed
        assert part in page
    assert "<b>&#39;" not in page
    assert "&lt;b&gt;" in page


def test_a_task_file_names_the_layout_and_a_hidden_test_has_no_labels(command, toy_model):
    Path("train.txt").write_text("".join(f"{n % 2}@'tea@{n}'\n" for n in range(8)) + "9@jam\n")
    Path("test.txt").write_text("-1@tea\n-1@jam\n")
    keys = """columns = ["label", "text"]\nseparator = "@"\nquote = "'"\nmissing_label = [9]"""
    Path("t.toml").write_text(f'[tasks.a]\ntrain = "train.txt"\ntest = "test.txt"\n{keys}\n')
    printed = command("make_records", "--model", toy_model, "--dataset=t.toml")
    assert "test.txt has no labels" in printed
    assert pd.read_parquet("records/t/a/train.parquet")["text"].tolist() == [
        f"tea@{n}" for n in range(8)
    ]


def test_a_model_that_finetune_would_refuse_is_refused_already(refused, toy_table):
    def saved(name, config=toys.CONFIG, **fields):
        path = toys.save_huggingface(Path(name), toys.huggingface_tensors(config), config)
        own = json.loads((path / "config.json").read_text())
        (path / "config.json").write_text(json.dumps(own | fields))
        return "make_records", "--data", toy_table, "--model", path

    assert "only 128 positions" in refused(*saved("a"), "--max_seq_length=129")
    assert "is not a BERT" in refused(*saved("b", model_type="gpt2"))
    assert "lacks 16 weights" in refused(*saved("c", num_hidden_layers=3))
    one_segment = saved("d", replace(toys.CONFIG, type_vocab_size=1))
    assert "NSP cannot be trained" in refused(*one_segment, "--pretraining")
    assert "only 512 positions" in refused("make_records", "--max_seq_length=513")
    assert not Path("records").exists()


@pytest.mark.parametrize(
    "flags",
    [
        "finefoods/Reviews.csv --dataset finefoods",
        "banking77/train.csv --label category",
        "cs224n/ids-sst-train.csv --text sentence --label sentiment",
        "cs224n/sts-train.csv --text sentence1 sentence2 --label similarity --kind regression",
        "layouts/glue/QQP/train.tsv --text question1 question2 --label is_duplicate",
    ],
)
def test_real_clean_data_draws_no_warning(command, shared, flags):
    name, *rest = flags.split()
    assert "warning" not in command("make_records", "--data", shared / "data" / name, *rest)
