import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy.stats import pearsonr

import tfbert
from tests import toys
from tests.outputs import curves, metrics
from tfbert.training.checkpoint import read_checkpoint
from tfbert.training.plan import Schedule


@pytest.fixture(scope="module")
def run(tmp_path_factory, toy_model, multitask_records):
    settings = tfbert.FinetuneSettings(
        model=toy_model,
        records=multitask_records,
        output_dir=tmp_path_factory.mktemp("runs") / "several",
        head="mlp",
        pooling="mean",
        loss_weighting="uncertainty",
        smart="random",
        task_prefix="word",
        learning_rate=3e-3,
        num_train_steps=200,
    )
    return tfbert.finetune(settings)


def test_the_overall_score_takes_each_task_s_own_metric(run):
    dev = metrics(run)["dev"]
    own = [dev["tea"]["macro_f1"], dev["same"]["accuracy"], (dev["score"]["pearson"] + 1) / 2]
    assert dev["overall"] == pytest.approx(np.mean(own))
    assert list(metrics(run)["test"]) == ["tea", "same", "overall"]


def test_the_curves_and_the_report_cover_every_task(run):
    train = curves(run, "train")
    for task in ("tea", "same", "score"):
        assert min(train[f"{task}/smart"].values()) > 0
        first, *_, last = train[f"{task}/loss_weight"].values()
        assert first == pytest.approx(0.5, abs=0.01) != last
        assert f"{task}/loss" in curves(run, "dev")
    page = (run / "report.html").read_text(encoding="utf-8")
    parts = ["<h2>score", "false positives", "false negatives", "Predicted against true"]
    assert [part for part in [*parts, "Furthest from the truth"] if part not in page] == []


def test_predict_sees_what_training_saw_prefix_and_all(command, run, multitask_records):
    # Most of these pairs fill their records, so the prefix pushes a token out.
    flags = ("--run", run, "--data", multitask_records.parent / "dev.csv", "--task=score")
    command("predict", *flags, "--output_file=out.csv")
    out = pd.read_csv("out.csv")
    assert list(out) == ["a", "b", "same", "length", "prediction"]
    stored = metrics(run)["dev"]["score"]["pearson"]
    assert pearsonr(out["length"], out["prediction"]).statistic == pytest.approx(stored, abs=1e-4)
    heads = json.loads((run / "run.json").read_text())["model"]["heads"]
    assert [toys.TOKENS[head["prefix_id"]] for head in heads] == ["tea", "this", "s"]


def test_without_a_task_the_tasks_are_listed(refused, run, toy_table):
    assert "--task one of: tea, same, score" in refused(
        "evaluate", "--run", run, "--data", toy_table
    )


def test_a_sampled_task_with_no_weight_learns_nothing(command, toy_model, multitask_records):
    command(
        *("finetune", "--model", toy_model, "--records", multitask_records, "--output_dir=run"),
        *("--task_sampling=size", "--task_weights", "same=0", "--task_prefix=token"),
        *("--num_train_steps=12", "--train_batch_size=1", "--recipe=google"),
    )
    weights = load_file("run/model.safetensors")
    assert weights["heads/tea/output/bias"].all()
    assert not weights["heads/same/output/bias"].any()
    assert len(weights["bert/embeddings/word_embeddings"]) == len(toys.TOKENS) + 3


def test_a_nan_stops_the_run_and_leaves_the_last_good_checkpoint(
    refused, toy_model, toy_records, monkeypatch
):
    monkeypatch.setattr(Schedule, "rate", lambda _, step: 1e-3 if step < 5 else np.nan)
    message = refused(
        *("finetune", "--model", toy_model, "--records", toy_records, "--output_dir=run"),
        *("--num_train_steps=9", "--save_checkpoints_steps=2", "--train_batch_size=1"),
    )
    assert "Training diverged" in message
    checkpoint = read_checkpoint(Path("run/checkpoint.safetensors"))
    assert checkpoint.step == 4
    assert all(np.isfinite(each).all() for each in checkpoint.state.values())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--task_weights", "tee=1"], "names 'tee', but the tasks are tea, same, score"),
        (["--task_weights", "2"], "NAME=NUMBER"),
        (["--task_weights", "tea=-1"], "a number from 0 up"),
        (["--task_weights", "tea=1", "--loss_weighting=sum"], "needs --loss_weighting fixed"),
        (["--smart_weight=2"], "needs --smart random or adversarial"),
    ],
)
def test_a_flag_that_cannot_work_is_refused(refused, toy_model, multitask_records, flags, message):
    assert message in refused(
        "finetune", "--model", toy_model, "--records", multitask_records, *flags
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("weight = 2", "wieght = 2", "[tasks.tea]: unknown key `wieght`"),
        ("weight = 2", "weight = -2", "[tasks.tea]: `weight` is -2"),
        ("weight = 2", "weight = inf", "[tasks.tea]: `weight` is inf"),
        ("weight = 2", "dev_share = 1", "`dev_share` is 1, and must be at least 0 and below 1"),
        ("weight = 2", 'prefix = " "', "[tasks.tea]: `prefix` is ' '"),
        ("weight = 2", "text = []", "a column's name, or a list of names"),
        ("batch_size = 8", "batch_size = true", "`batch_size` is True, and must be a whole number"),
        ("weight = 2", "symmetric = true", "[tasks.tea]: only a pair"),
        ("weight = 2", "weight = ", "is not valid TOML: Invalid value (at line 6"),
        ('"regression"', '"ranking"', "[tasks.score]: `kind` is 'ranking'"),
        ('"macro_f1"', '"pearson"', "[tasks.tea]: classification has no pearson"),
        ('"tea.csv"', '"t.csv"', "[tasks.tea]: the train file t.csv does not exist"),
        ('label = "same"', 'label = "y"', "[tasks.same]: pairs.csv has no column 'y'"),
        ('"length"', '"same"', "[tasks.score]: train.csv, line 2: the label 'no' is not a plain"),
        ("weight = 2", 'dev = "odd.csv"', "[tasks.tea]: odd.csv, line 2: the label 'odd' is not"),
    ],
)
def test_a_mistake_in_a_task_file_is_given_with_its_place(refused, old, new, message):
    path = toys.write_tasks(Path())
    toys.write_table(Path("odd.csv"), ["text", "label"], [("tea", "odd")])
    path.write_text(path.read_text().replace(old, new))
    printed = refused("make_records", "--dataset", path)
    assert printed.startswith("error: tasks.toml")
    assert message in printed


def test_tasks_that_read_one_table_share_its_split(command, toy_model):
    rows = [(f"text {n}", n % 2, "" if n % 10 == 0 else n % 3) for n in range(200)]
    toys.write_table(Path("t.csv"), ["text", "a", "b"], rows)
    Path("t.toml").write_text("".join(f'[tasks.{t}]\ntrain="t.csv"\nlabel="{t}"\n' for t in "ba"))
    command("make_records", "--dataset=t.toml", "--model", toy_model)
    for split, count in (("train", 160), ("dev", 20), ("test", 20)):
        a, b = (set(pd.read_parquet(f"records/t/{t}/{split}.parquet")["row"]) for t in "ab")
        assert a > b
        assert len(a) == count


def test_cs224n_reads_the_course_s_layout(command, refused, toy_model):
    files = {
        "ids-sst": (["sentence", "sentiment"], [("tea", "0"), ('"jam"', "4")]),
        "quora": (
            ["sentence1", "sentence2", "is_duplicate"],
            [("a", "b", "0.0"), ("c", "d", "1.0")],
        ),
        "sts": (["sentence1", "sentence2", "similarity"], [("a", "b", "0.5"), ("c", "d", "4.2")]),
    }
    for name, (header, rows) in files.items():
        for split in ("train", "dev"):
            numbered = [(n, "f00", *row) for n, row in enumerate(rows)]
            toys.write_table(
                Path(f"{name}-{split}.csv"), ["", "id", *header], numbered, delimiter="\t"
            )
    assert "Give --data the folder" in refused("make_records", "--dataset=cs224n")
    printed = command("make_records", "--dataset=cs224n", "--data=.", "--model", toy_model)
    for task in (
        "sentiment (classes 0, 4)",
        "paraphrase (classes 0, 1)",
        "similarity (regression)",
    ):
        assert f"{task}: 2 train, 2 dev, 0 test records" in printed
