"""No score counts a text that the model, or one that it came from, was trained on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, log_loss

import tfbert
from tests import toys
from tests.outputs import metrics
from tfbert.data.duplicates import hash_texts
from tfbert.data.seen import remember_texts
from tfbert.runtime.task import Task

ROWS = pd.DataFrame(toys.reviews(700), columns=["text", "label"]).drop_duplicates("text")
OLD, NEW, NEWER = ROWS[:300], ROWS[300:400], ROWS[400:500]
QUICK = ("--num_train_steps=0", "--baselines=false")
RELEASED = Path(__file__).parents[1] / "released/v2"


def saved(name, *frames, seed=0):
    pd.concat(frames).sample(frac=1, random_state=seed).to_csv(name, index=False)
    return name


def splits(run, task="label"):
    """The texts of the run's records."""
    records = json.loads(Path(run, "run.json").read_text())["settings"]["records"]
    files = {s: Path(records, task, f"{s}.parquet") for s in ("train", "dev", "test")}
    return {split: set(pd.read_parquet(file)["text"]) for split, file in files.items()}


def scored(run, split, task="label"):
    return set(pd.read_parquet(Path(run, "outputs", task, f"{split}.parquet"))["text"])


@pytest.fixture(scope="module")
def first(tmp_path_factory, toy_model):
    folder = tmp_path_factory.mktemp("first")
    layout = {"max_seq_length": 24, "truncation": "tail", "model": toy_model}
    records = tfbert.make_records(
        tfbert.MakeRecordsSettings(data=OLD, **layout, output_dir=folder / "records")
    )
    flags = {"num_train_steps": 0, "baselines": False, "output_dir": folder / "run"}
    return tfbert.finetune(tfbert.FinetuneSettings(model=toy_model, records=records, **flags))


def test_retraining_keeps_each_old_row_in_its_split_and_the_run_s_layout(command, first):
    data = saved("more.csv", OLD.assign(text=OLD["text"].str.upper()), NEW)
    printed = command("finetune", "--model", first, "--data", data, *QUICK, "--output_dir=second")
    before, after = splits(first), splits("second")
    assert "Train gets the 240 rows that a model trained on before" in printed
    assert {s: len(texts) for s, texts in after.items()} == {"train": 320, "dev": 40, "test": 40}
    assert all({text.upper() for text in before[s]} <= after[s] for s in before)
    layout = json.loads(Path("second/run.json").read_text())["layout"]
    assert (layout["max_seq_length"], layout["truncation"]) == (24, "tail")


def test_a_run_remembers_ancestors_that_are_gone_also_through_pretraining(command, first):
    shutil.copytree(first, "first")
    command("finetune", "--model=first", "--data", saved("new.csv", NEW), *QUICK, "--output_dir=b")
    trained = splits(first)["train"] | splits("b")["train"]
    command("make_records", "--pretraining", "--model=b", "--data=new.csv", "--dupe_factor=1")
    command("pretrain", "--model=b", "--num_train_steps=1", "--output_dir=c")
    for folder in ("first", "b", "records"):
        shutil.rmtree(folder)
    data = saved("all.csv", OLD, NEW, NEWER)
    command("finetune", "--model=c", "--data", data, *QUICK, "--output_dir=d")
    assert len(scored("d", "test")) == 50
    assert not trained & (scored("d", "dev") | scored("d", "test"))


@pytest.mark.parametrize("verb", ["finetune", "distill"])
def test_given_splits_lose_the_trained_rows_and_count_them(command, first, toy_model, verb):
    flags = "--model", toy_model, "--max_seq_length=16", "--output_dir=other"
    command("make_records", "--data", saved("more.csv", OLD, NEW), *flags)
    test = pd.read_parquet("other/label/test.parquet")
    is_trained = test["text"].isin(splits(first)["train"])
    assert 10 < is_trained.sum() < len(test)
    start = ["--model", first, "--num_train_steps=0"]
    if verb == "distill":
        start = ["--teacher", first, "--model", toy_model, "--num_train_steps=2"]
        start += ["--teacher_texts=64"]
    command(verb, *start, "--records=other", "--ngrams=false", "--output_dir=run")

    fresh = test[~is_trained & ~test["text"].isin(splits(first)["dev"])]
    assert scored("run", "test") == set(fresh["text"])
    expected = accuracy_score(fresh["label"], tfbert.load_run("run").predict(fresh)["prediction"])
    assert metrics("run")["test"]["label"]["accuracy"] == pytest.approx(expected)
    page = Path("run/report.html").read_text()
    assert f"leave out {is_trained.sum()} of the 40 test rows" in page
    baselines = pd.read_parquet("run/outputs/label/baselines.parquet")
    assert len(baselines) == len(fresh) + len(scored("run", "dev"))
    assert "warning" not in command("report", "--run=run", "--overwrite")
    assert pd.read_parquet("run/outputs/label/baselines.parquet").equals(baselines)


def test_a_student_s_table_is_split_as_its_teacher_s_and_it_remembers_all(
    command, first, toy_model
):
    flags = "--model", toy_model, "--num_train_steps=2", "--teacher_texts=600", "--baselines=false"
    data = "--data", saved("more.csv", OLD, NEW), "--unlabelled_data", saved("pool.csv", NEWER)
    command("distill", "--teacher", first, *data, *flags, "--output_dir=run")
    assert splits(first)["test"] <= scored("run", "test")
    assert len(scored("run", "test")) == 40
    scores = tfbert.evaluate(tfbert.EvaluateSettings(run="run", data=NEWER))
    assert (scores["trained rows"], scores["without trained rows"]) == (100, {})


def test_a_dev_file_s_copies_of_train_are_not_scored_unless_asked(command, toy_model):
    saved("train.csv", OLD), saved("dev.csv", NEW, OLD[:20].assign(text=OLD["text"][:20] + " "))
    Path("t.toml").write_text('[tasks.label]\ntrain = "train.csv"\ndev = "dev.csv"\n')
    flags = "finetune", "--model", toy_model, "--dataset=t.toml", "--max_seq_length=16", *QUICK
    assert "leave out 20 of the 120 dev rows" in command(*flags, "--output_dir=run")
    assert scored("run", "dev") == set(NEW["text"])
    for name, asked in {"rows": "--split_by=row", "google": "--recipe=google"}.items():
        command(*flags, asked, "--output_dir", name)
        assert len(scored(name, "dev")) == 120


def test_windowed_rows_are_left_out_too(command, toy_model):
    rows = [toys.with_tags(*row) for row in ROWS[:100].itertuples(index=False)]
    flags = "--model", toy_model, "--max_seq_length=8"
    for name, own in {"a": rows, "b": rows[::-1]}.items():
        data = toys.write_lines(Path(f"{name}.jsonl"), own)
        command("make_records", "--data", data, *flags, "--output_dir", name)
    command("finetune", "--model", toy_model, "--records=a", *QUICK, "--output_dir=first")
    command("finetune", "--model=first", "--records=b", "--num_train_steps=0", "--output_dir=run")
    earlier = splits("first")
    assert 0 < len(splits("run")["test"] - earlier["train"]) < 10
    assert scored("run", "dev") == splits("run")["dev"] - earlier["train"]
    assert 0 < len(scored("run", "dev")) < 10
    assert splits("run")["test"] <= earlier["train"] | earlier["dev"]
    assert metrics("run")["test"] == {}


def test_folds_hold_no_row_that_the_encoder_was_trained_on(command, first):
    data = saved("t.csv", pd.concat([OLD, NEW]).rename(columns={"label": "mood"}))
    flags = "--label=mood", "--dev_share=0", "--test_share=0", *QUICK, "--output_dir=run"
    command("finetune", "--model", first, "--data", data, *flags)
    expected = {*OLD["text"], *NEW["text"]} - splits(first)["train"]
    assert scored("run", "cross-validation", "mood") == expected


def test_evaluate_gives_the_score_without_the_trained_rows_too(command, first):
    data = saved("t.csv", OLD, NEW)
    printed = command("evaluate", "--run", first, "--data", data, "--output_file=scores.json")
    scores, rows = json.loads(Path("scores.json").read_text()), pd.read_csv(data)
    assert "trained on the texts of 240 of these rows" in printed
    assert scores["trained rows"] == 240
    fresh = rows[~rows["text"].isin(splits(first)["train"])]
    for found, own in ((scores, rows), (scores["without trained rows"], fresh)):
        answers = tfbert.load_run(first).predict(own)
        accuracy = accuracy_score(own["label"], answers["prediction"])
        assert found["overall"] == found["label"]["accuracy"] == pytest.approx(accuracy)
        assert found["label"]["loss"] == pytest.approx(log_loss(own["label"], answers.iloc[:, 1:]))
    result = tfbert.evaluate(tfbert.EvaluateSettings(run=first, data=NEW))
    assert not {"trained rows", "without trained rows"} & result.keys()


def test_an_older_run_is_told_by_its_records_or_not_at_all(command):
    for name in ("multilabel-run", "student-run", "model"):
        shutil.copytree(RELEASED / name, name)
    flags = "evaluate", "--run=student-run", "--data", RELEASED / "multilabel.jsonl"
    assert "cannot be told which texts student-run, multilabel-run trained on" in command(*flags)
    shutil.copytree(RELEASED / "multilabel-records", "multilabel-records")
    printed, train = command(*flags), pd.read_parquet("multilabel-records/label/train.parquet")
    assert f"trained on the texts of {len(train)} of these rows" in printed
    assert "cannot be told" not in printed


@pytest.mark.parametrize("format", ["onnx", "huggingface"])
def test_an_export_holds_no_hash_and_says_so(command, first, format):
    command("export", "--run", first, "--format", format, "--output_dir=out")
    [key] = hash_texts([[min(splits(first)["train"])]])
    assert key in pd.read_parquet(first / "seen.parquet")["key"].to_numpy()
    contents = b"".join(path.read_bytes() for path in Path("out").rglob("*") if path.is_file())
    assert key.tobytes() not in contents
    assert str(key).encode() not in contents
    assert "cannot be told" in command("evaluate", "--run=out", "--data", saved("t.csv", OLD))


def test_damaged_hashes_are_never_taken_for_none(refused, first):
    path = shutil.copytree(first, Path("run")) / "seen.parquet"
    path.write_bytes(path.read_bytes()[:-20])
    assert "seen.parquet is cut short" in refused(
        "evaluate", "--run=run", "--data", saved("t.csv", OLD)
    )


def test_a_text_is_known_under_another_clean_up_and_beside_another_column():
    single, pair = Task("t", clean="html"), Task("t", text=("a", "b"))
    seen = remember_texts(Task("any"), "train", [["tea<br>jam", "soup", ""]])
    assert seen.is_trained(single, [["Tea <p> jam", "tea"]]).tolist() == [True, False]
    texts = [["title", "title", "title"], ["soup", "bread", ""]]
    assert seen.is_trained(pair, texts).tolist() == [True, False, False]
    seen = remember_texts(Task("any"), "train", [["title"], ["soup"]])
    assert seen.is_trained(single, [["soup", "bread"]]).tolist() == [True, False]
    np.testing.assert_equal(seen.is_trained(pair, texts), [True, False, False])


def test_a_folder_that_the_command_reads_is_refused_before_any_work(refused, first):
    shutil.copytree(first, "teacher")
    flags = "--output_dir=teacher", "--overwrite", "--data", saved("t.csv", OLD)
    assert "which this run reads" in refused("distill", "--teacher=teacher", *flags)
    assert "which this run reads" in refused("finetune", "--model=teacher", *flags)
    assert not Path("records").exists()
