"""Which dev and test rows a run scores, and what its scores are set against."""

import html
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score

import tfbert
from tests import toys
from tests.outputs import metrics

ROWS = pd.DataFrame(toys.reviews(500), columns=["text", "label"]).drop_duplicates("text")


@pytest.fixture
def finetune(command, toy_model):
    def run(table, *flags, model=toy_model, output_dir="run"):
        table.to_csv("t.csv", index=False)
        given = "--data=t.csv", "--model", model, "--output_dir", output_dir
        return " ".join(command("finetune", *given, "--num_train_steps=0", *flags).split())

    return run


def scored(split, run="run"):
    return pd.read_parquet(Path(run, "outputs/label", f"{split}.parquet"))


def transactions(count):
    """A few texts recur again and again. Every fifth row has a new one, with a random label."""
    table = ROWS.iloc[np.arange(count) % 19].reset_index(drop=True)
    new_texts = ROWS["text"][20 : 20 + count // 5]
    table.loc[::5, "text"] = new_texts.to_numpy()
    return table.assign(day=pd.date_range("2024-01-01", periods=count))


def test_a_split_by_time_scores_every_later_row_and_the_unseen_texts_beside_it(finetune):
    table = transactions(200)
    printed = finetune(table, "--time_column=day")
    assert len(scored("dev")) == 20

    test = table[180:]
    predictions = tfbert.load_run("run").predict(test)["prediction"].to_numpy()
    is_right = predictions == test["label"].to_numpy()
    is_unseen = ~test["text"].isin(table["text"][:160]).to_numpy()
    assert metrics("run")["test"]["label"]["accuracy"] == pytest.approx(is_right.mean())
    assert is_right.mean() != is_right[is_unseen].mean()
    sentence = (
        f"On the 4 rows with an unseen text, the accuracy is {is_right[is_unseen].mean():.3f}"
    )
    assert sentence in printed
    assert sentence in html.unescape(Path("run/report.html").read_text())
    assert "flatters" not in printed
    assert "inflates" not in printed


def test_retraining_by_time_keeps_recurring_texts_in_the_future(finetune):
    finetune(transactions(200)[:150], "--time_column=day", output_dir="first")
    finetune(transactions(200), "--time_column=day", model="first")
    assert (scored("test")["row"] - 2).tolist() == list(range(180, 200))


def test_retraining_by_time_scores_no_row_that_only_an_earlier_run_can_have_learned(finetune):
    table = transactions(200)
    finetune(table[:190], "--dev_share=0", "--test_share=0", output_dir="first")
    printed = finetune(table, "--time_column=day", model="first")
    assert set(range(180, 200)) - set(scored("test")["row"] - 2) == {180, 185}
    assert "Train gets the 6 later rows that a model trained on before" in printed


def test_a_student_learns_from_the_texts_that_recur_in_later_rows(finetune, command, toy_model):
    finetune(transactions(200), "--time_column=day")
    flags = "--model", toy_model, "--num_train_steps=1", "--teacher_texts=64", "--baselines=false"
    printed = command("distill", "--teacher=run", *flags, "--output_dir=student")
    assert "of dev or test" not in printed
    assert len(scored("test", "student")) == 20


def test_tasks_that_are_both_split_by_time_keep_their_later_rows(command, toy_model):
    transactions(200).to_csv("t.csv")
    Path("t.toml").write_text('[tasks.a]\ntrain = "t.csv"\n[tasks.b]\ntrain = "t.csv"\n')
    flags = "--model", toy_model, "--time_column=day", "--output_dir=out"
    command("make_records", "--data=t.toml", *flags)
    for split, first in (("dev", 160), ("test", 180)):
        rows = pd.read_parquet(f"out/b/{split}.parquet")["row"] - 2
        assert rows.tolist() == list(range(first, first + 20))


def test_a_time_column_does_not_excuse_the_leaks_of_a_ready_table(finetune):
    table = ROWS[:200].assign(day=pd.date_range("2024-01-01", periods=200))
    pd.concat([table[:10], table[190:], ROWS[200:230]]).to_csv("held.csv")
    finetune(table, "--time_column=day", "--test_data=held.csv")
    assert scored("test")["text"].tolist() == ROWS["text"][200:230].tolist()

    flags = "--time_column=day", "--dev_data=held.csv", "--test_share=0.1"
    finetune(table, *flags, output_dir="second")
    assert scored("test", "second")["text"].tolist() == table["text"][180:190].tolist()


def test_a_task_that_is_split_by_time_never_trains_on_a_random_split_s_test_texts(
    command, toy_model
):
    transactions(200).to_csv("t.csv")
    tasks = '[tasks.a]\ntrain = "t.csv"\n[tasks.b]\ntrain = "t.csv"\ntime_column = "day"\n'
    Path("t.toml").write_text(tasks)
    command("make_records", "--data=t.toml", "--model", toy_model, "--output_dir=out")
    for trainer, scorer in ("ab", "ba"):
        train = set(pd.read_parquet(f"out/{trainer}/train.parquet")["text"])
        test = set(pd.read_parquet(f"out/{scorer}/test.parquet")["text"])
        assert test
        assert not train & test


def test_dev_rows_are_not_scored_again_as_test(finetune):
    ROWS[200:240].to_csv("dev.csv")
    ROWS[230:260].to_csv("test.csv")
    printed = finetune(ROWS[:200], "--dev_data=dev.csv", "--test_data=test.csv")
    assert scored("test")["text"].tolist() == ROWS["text"][240:260].tolist()
    assert "leave out 10 of the 30 test rows, whose texts dev holds too" in printed


def test_no_group_crosses_into_a_test_table(finetune):
    table = ROWS[:260].assign(shop=np.arange(260) // 10)
    table[185:].to_csv("test.csv")
    printed = finetune(
        table[:195].drop(table.index[185:190]), "--group_column=shop", "--test_data=test.csv"
    )
    test = scored("test")
    assert test["text"].tolist() == table["text"][200:].tolist()
    assert test["block"].nunique() == 6
    assert "Left out 15 of the 75 test rows, which belong to 2 groups of 'shop'" in printed


def test_a_class_that_only_a_test_table_has_is_a_mistake_and_gets_a_warning(finetune):
    test = ROWS[200:240].copy()
    test.loc[test.index[:4], "label"] = "other"
    test.to_csv("test.csv")
    printed = finetune(ROWS[:200], "--test_data=test.csv")
    assert "No train row has 'other', so the model cannot be right in 4" in printed
    predictions = tfbert.load_run("run").predict(test)["prediction"]
    assert "other" not in set(predictions)
    expected = accuracy_score(test["label"], predictions)
    assert metrics("run")["test"]["label"]["accuracy"] == pytest.approx(expected)


@pytest.mark.parametrize("has_labels", [False, True])
def test_the_majority_baseline_is_that_of_the_scored_rows(finetune, has_labels):
    by_class = {label: ROWS[ROWS["label"] == label][50:] for label in toys.CUES}
    pd.concat([by_class["good"][:45], by_class["fair"][:5]]).to_csv("test.csv")
    if has_labels:  # among which `good` is the rarest
        table = pd.concat([by_class["bad"], by_class["fair"][5:], by_class["good"][45:60]])
        printed = finetune(table, "--test_data=test.csv")
    else:
        flags = "--test_data=test.csv", "--classes", "bad", "fair", "good"
        printed = finetune(ROWS[:100][["text"]], *flags)
    assert "Majority class 0.900" in printed
