"""What make_records says of the data: all that looks wrong, and nothing of a clean file."""

import json
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfbert
from tests import toys
from tfbert.data.record_writer import truncation_warnings
from tfbert.data.seen import SeenTexts
from tfbert.data.splits import gather_rows
from tfbert.data.tasks import choose_dataset
from tfbert.runtime.pipeline import UnknownTokens
from tfbert.runtime.tokenizer import WordPiece


def gathered(labels, texts=None, **flags):
    texts = texts or [f"text {n}" for n in range(len(labels))]
    table = toys.write_table(Path("t.csv"), ["text", "label"], zip(texts, labels, strict=True))
    settings = tfbert.MakeRecordsSettings(data=table, **flags)
    [rows] = gather_rows(choose_dataset(settings).sources, settings, SeenTexts())
    return rows


AB, BITS = ["good", "poor"] * 20, [0, 1] * 20


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([f"id-{n}" for n in range(12)], "12 classes in 12 rows, .* looks like text or ids"),
        ([n / 2 for n in range(30)] * 2, "30 different numbers .* --kind regression"),
        ([*AB, "good|poor", "poor, good"], "several labels in a cell"),
        (["a", "['a', 'b']", "[]"] * 3, "several labels in a cell.*--kind multilabel"),
        (
            [*BITS, -1, -1],
            r"'-1' is taken as a class, of 2 rows .*line 42, 43.* --missing_label -1",
        ),
        ([*AB, "?", "?"], "--missing_label '[?]'"),
        ([*BITS, "NA", "NA", "one"], r"except 'one' .*line 44.* a class of 'NA'"),
        ([*AB, "and cheap"], r"only one row: 'and cheap' .t.csv, line 42"),
        ([*AB, "godo", "pooor"], "'godo' beside 'good', 'pooor' beside 'poor' .*line 42, 43"),
        (["top up", "top_up", "card"] * 3, "'top_up' beside 'top up'"),
        ([*AB, "Good", "poor "], "'good' = 'Good', 'poor' = 'poor '"),
        ([*BITS, "1.0", "1.00"], "'1' = '1.0' = '1.00'"),
        (["thé", unicodedata.normalize("NFD", "thé"), "jam"] * 2, r"'th\\xe9' = 'the\\u0301'"),
    ],
)
def test_each_fault_in_the_labels_gets_one_warning(labels, expected):
    [warning] = gathered(labels).warnings
    assert pd.Series(warning).str.contains(expected).all(), warning


@pytest.mark.parametrize(
    "labels",
    [
        *([-1, 0, 1] * 5, [-1, 1, 1, 1, 1, 1, 1, 1] * 2, [-2, -1, 0] * 5, ["0.0", "1.0"] * 5),
        *(["A+", "A-", "A", "C", "C++"] * 2, ["none", "some"] * 3, ["3", "3,5", "5"] * 2),
        *(["happy"] * 40 + ["unhappy"] * 2, ["cold", "gold"] * 3, [*range(50)] * 3),
        *(["Arts, crafts", "Home, garden", "Toys"] * 2, ["level 1"] * 40 + ["level 2"] * 2),
        ["billing", "billing", "delivery", "returns"],
    ],
)
def test_labels_that_only_look_odd_get_none(labels):
    assert gathered(labels).warnings == ()


def test_missing_labels_are_left_out_in_any_spelling(capsys):
    rows = gathered([*BITS, "-1.0", " - ", "Unknown"], missing_label=(-1, "-", "unknown"))
    assert (rows.task.classes, rows.unlabelled, rows.warnings) == (("0", "1"), 3, ())
    assert "line 42, 43, 44" in capsys.readouterr().err


def test_copies_with_different_labels_are_counted():
    texts = ["Tea", "tea ", "tea", "jam", "jam", *"abcde"]
    [warning] = gathered([*"xyx", *"yy", *"xyxyx"], texts).warnings
    assert "Copies of 1 text have different labels, such as 'x', 'y'" in warning
    assert "line 2, 3, 4" in warning
    assert "10% of the rows" in warning


def test_regression_refuses_what_float32_loses_and_notes_a_mark():
    for labels in (1.7e9 + np.arange(40), [1e39, 2e39]):
        with pytest.raises(tfbert.TfbertError, match="float32"):
            gathered(labels, kind="regression")
    assert gathered(1.7e9 + 1e5 * np.arange(40), kind="regression").warnings == ()
    assert gathered(range(-3, 9), kind="regression").warnings == ()
    assert "--missing_label -99" in gathered([*range(9), -99], kind="regression").warnings[0]


def test_the_length_that_is_named_fits_nearly_all():
    needed = np.arange(1, 201)
    assert truncation_warnings(needed, 150, 512) == []
    assert "68% of the rows are cut to 64 tokens. --max_seq_length 192 would fit 96%" in "".join(
        truncation_warnings(needed, 64, 512)
    )
    assert "100, the model's most, would fit 50%" in truncation_warnings(needed, 64, 100)[0]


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
