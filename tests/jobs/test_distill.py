import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import tfbert
from tests import processes, toys
from tests.outputs import metrics, weights
from tests.pretrained.families import models
from tests.toy_runs import TEA, make_run
from tfbert.cli import main
from tfbert.distillation.teacher import Teacher
from tfbert.models.run.comparison import StudentComparison
from tfbert.pretrained.names import get_head_output_names
from tfbert.training.step import TrainStep

SHORT = (
    "--num_train_steps=2",
    "--teacher_texts=900",
    "--baselines=false",
    "--teacher_precision=float32",
)


def stored_labels(task="label"):
    [folder] = Path("records/teacher-labels").glob(f"{task}-*")
    return pd.concat(map(pd.read_parquet, sorted(folder.iterdir())), ignore_index=True)


def comparison(run):
    return json.loads(Path(run, "comparison.json").read_text())


@pytest.fixture
def labelled(monkeypatch):
    """The texts that any teacher is asked about."""
    texts, real = [], Teacher.label

    def label(self, task, columns):
        texts.extend(columns[0])
        return real(self, task, columns)

    monkeypatch.setattr(Teacher, "label", label)
    return texts


def test_unlabelled_texts_teach_what_the_labelled_rows_lack(command, toy_model, toy_run):
    """No labelled train row has the second cue of any class, and every test row does."""
    rows = pd.DataFrame(toys.reviews(900, seed=5), columns=["text", "label"])
    is_second = rows["text"].str.contains("stale|okay|fresh")
    rows[~is_second][:30].to_csv("train.csv")
    rows[is_second][:100].to_csv("test.csv")
    Path("more.txt").write_text("\n".join(rows["text"][300:]))
    Path("t.toml").write_text(
        '[tasks.label]\ntrain = "train.csv"\ntest = "test.csv"\ndev_share = 0'
    )
    flags = "--dataset=t.toml", "--learning_rate=5e-3", "--num_train_steps=150", "--pooling=mean"
    flags += (
        "--teacher",
        toy_run,
        "--model",
        toy_model,
        "--max_seq_length=16",
        "--teacher_texts=900",
    )
    command("distill", *flags, "--output_dir=without")
    command("distill", *flags, "--unlabelled_data=more.txt", "--output_dir=with")
    without, with_them = (metrics(run)["test"]["overall"] for run in ("without", "with"))
    assert with_them > 0.9
    assert without < 0.7

    assert "Student, int8" in command("report", "--run=with")


def test_no_dev_or_test_text_nor_a_copy_is_learned(
    command, toy_model, toy_run, labelled, monkeypatch
):
    """The texts are so short that new ones often happen to be dev or test texts."""
    texts = [
        f"{cue} {word}" for cues in toys.CUES.values() for cue in cues for word in toys.FILLERS
    ]
    rows = pd.DataFrame({"text": texts, "label": [toys.cue_of(each)[1] for each in texts]})
    rows[::2].to_csv("train.csv")
    rows[1::4].to_csv("dev.csv")
    pd.concat([rows[3::4], rows[:1]]).to_csv("test.csv")
    held = set(texts[1::2])
    pd.DataFrame({"text": [*(f" {t.upper()}" for t in texts), "new jam", "new jam"]}).to_csv(
        "u.csv"
    )
    Path("t.toml").write_text(
        "[tasks.label]\n" + "".join(f'{s} = "{s}.csv"\n' for s in ("train", "dev", "test"))
    )
    monkeypatch.setattr(
        "tfbert.distillation.comparison.compare_with_teachers",
        lambda *_: StudentComparison({}, {}, {}),
    )  # it does read the test rows
    flags = (
        "--teacher",
        toy_run,
        "--model",
        toy_model,
        "--dataset=t.toml",
        "--unlabelled_data=u.csv",
    )
    printed = command("distill", *flags, *SHORT)
    assert "The scores leave out 1 of the 16 test rows" in printed
    assert (
        "Took 1 unlabelled text, and left out 30 of dev or test and 31 that are empty or" in printed
    )
    assert "30 labelled, 1 unlabelled and" in printed
    assert len(labelled) == len(set(labelled)) > 60
    assert held.isdisjoint(labelled)
    assert stored_labels()["text"].tolist() == labelled


def test_several_teachers_are_averaged_whatever_their_order_of_classes(
    command, toy_model, toy_records, monkeypatch
):
    make_run("a", tasks=(TEA,))
    make_run("b", tasks=(replace(TEA, classes=("GOOD", "bad", "fair")),), pooling="mean", scale=0.3)
    tfbert.export(tfbert.ExportSettings(run="b", format="onnx", output_dir="b-onnx"))
    seen, real = [], TrainStep.__call__

    def step(trainer, steps, rates):
        seen.append((steps[0][0], result := real(trainer, steps, rates)))
        return result

    monkeypatch.setattr(TrainStep, "__call__", step)
    flags = (
        "--model",
        toy_model,
        "--records",
        toy_records,
        "--token_dropout=0",
        "--label_weight=0.25",
        "--teacher_temperature=2",
    )
    printed = command("distill", "--teacher", "a", "b-onnx", *flags, *SHORT, "--output_dir=run")
    assert "cannot be told which texts a, " in printed
    stored = stored_labels()
    a, b = (tfbert.load_run(run).predict(stored["text"]) for run in "ab")
    columns = ["probability_bad", "probability_fair", "probability_good"]
    expected = (a[columns] + b.rename(columns=str.lower)[columns]).to_numpy() / 2
    np.testing.assert_allclose(np.stack(stored["label"]), expected, atol=1e-5)

    # The first step's loss, worked out from the texts in its batch.
    (batch, result), train = seen[0], pd.read_parquet(toy_records / "label/train.parquet")
    own = {
        text: np.array(list(toys.CUES)) == label
        for text, label in train[["text", "label"]].to_numpy()
    }
    softened = special.softmax(np.log(expected) / 2, axis=1)
    by_text, targets = dict(zip(stored["text"], softened, strict=True)), []
    for example in range(len(batch.packed.rows)):
        ids = batch.packed.input_ids[batch.packed.example_ids == example][1:-1]
        text = " ".join(toys.TOKENS[each] for each in ids)
        if text in by_text:  # a long one has been cut
            targets.append(0.75 * by_text[text] + 0.25 * own.get(text, by_text[text]))
            np.testing.assert_allclose(batch.soft_labels["label"][example], targets[-1], atol=1e-5)
    assert len(targets) > 100
    logs = special.log_softmax(result.outputs[0]["label"].numpy(), axis=1)
    loss = -(batch.soft_labels["label"] * logs).sum(axis=1).mean()
    assert float(result.loss[0]) == pytest.approx(loss, rel=1e-5)


def test_a_student_of_softened_labels_has_its_outputs_scaled_back(command, toy_model, toy_run):
    flags = "distill", "--teacher", toy_run, "--model", toy_model, *SHORT, "--calibrate=false"
    still = "--learning_rate=1e-12", "--head_learning_rate=1e-12", "--correct_priors=false"
    for temperature in (1, 3):
        command(*flags, *still, "--teacher_temperature", temperature, "--output_dir", temperature)
    kernel, _ = get_head_output_names("label")
    assert np.abs(weights("1")[kernel]).max() > 0.01
    np.testing.assert_allclose(weights("3")[kernel], 3 * weights("1")[kernel], atol=1e-6)


def test_the_teacher_labels_each_text_once_for_all_students(command, toy_model, toy_run, labelled):
    flags = "distill", "--teacher", toy_run, *SHORT
    command(*flags, "--model", toy_model, "--output_dir=first")
    first = list(labelled)
    command(*flags, "--teacher_layers=1", "--pooling=cls", "--output_dir=second")
    assert labelled == first != []
    sorted(Path("records/teacher-labels").glob("*/*"))[1].write_bytes(b"cut")
    printed = command(*flags, "--model", toy_model, "--teacher_texts=1800", "--output_dir=third")
    assert "is damaged" in printed
    assert stored_labels()["text"][: len(first)].tolist() == first
    assert len(labelled) - len(set(labelled)) < 512
    assert len(set(labelled)) > len(first) + 300
    command(*flags, "--model", toy_model, "--random_seed=1", "--output_dir=fourth")
    assert len(list(Path("records/teacher-labels").iterdir())) == 2


def test_on_other_rows_than_its_own_a_teacher_is_scored_anew(command, toy_model, toy_run):
    table = toys.write_table(Path("t.csv"), ["text", "label"], toys.reviews(400, seed=7))
    flags = "--model", toy_model, "--data", table, "--max_seq_length=16"
    command("distill", "--teacher", toy_run, *flags, *SHORT, "--output_dir=run")
    test = pd.read_parquet("run/outputs/label/test.parquet")
    right = tfbert.load_run(toy_run).predict(test)["prediction"] == [
        toys.cue_of(t)[1] for t in test["text"]
    ]
    assert comparison("run")["systems"]["label"][0]["scores"]["accuracy"]["value"] == right.mean()


@pytest.mark.parametrize("family", ["modernbert", "roberta"])
def test_a_hub_teacher_can_give_its_lowest_layers(command, family):
    teacher = tfbert.load_run(folder := models.copied(family, "SequenceClassification"))
    classes = [name.removeprefix("probability_") for name in teacher.predict(["a"]).columns[1:]]
    rows = [(text, classes[n % len(classes)]) for n, (text, _) in enumerate(toys.reviews(300))]
    data = "--data", toys.write_table(Path("t.csv"), ["text", "label"], rows), "--max_seq_length=32"
    flags = "--teacher_layers=1", *SHORT, "--learning_rate=1e-12", "--output_dir=run"
    command("distill", "--teacher", folder, *data, *flags)
    student, texts = tfbert.load_run("run"), ["the tea", "jam"]
    assert not any("layer_1" in name for name in weights("run"))
    found, expected = (each.embed(texts, pooling="cls", layers=0) for each in (student, teacher))
    if family == "modernbert":  # the teacher's last norm now follows that layer
        gamma = weights("run")["bert/encoder/layer_0/final/LayerNorm/gamma"]
        expected = (
            gamma * (expected - expected.mean(1, keepdims=True)) / expected.std(1, keepdims=True)
        )
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_int8_is_not_used_where_it_changes_the_answers(command, toy_model, toy_run, monkeypatch):
    monkeypatch.setattr("tfbert.models.onnx.int8._MAX_INT8", 0.4)  # every weight rounds to 0
    printed = command("distill", "--teacher", toy_run, "--model", toy_model, *SHORT[:3])
    assert "labels in float32" in printed
    assert "but is less exact" in printed


@pytest.mark.xla
def test_a_stopped_run_keeps_its_plan_and_ends_as_a_whole_one(
    command, refused, toy_model, toy_run, labelled
):
    flags = "distill", f"--teacher={toy_run}", f"--model={toy_model}", "--baselines=false"
    stopped = *flags, "--minutes=0.1", "--output_dir=stopped"
    prelude = "split_the_cpu(); signal_at_step('SIGINT', 9)"
    assert "2 replicas" in processes.finish(processes.start(*stopped, prelude=prelude), 130)
    assert "other --minutes" in refused(*stopped, "--minutes=3")
    more = toys.write_table(Path("u.csv"), ["text"], [["new tea"]])
    assert "other teachers or texts" in refused(*stopped, "--unlabelled_data", more)
    labelled.clear()
    assert "Resuming from step 9" in command(*stopped)
    assert labelled == []
    plan = json.loads(Path("stopped/run.json").read_text())["settings"]
    given = (f"--{name}={plan[name]}" for name in ("num_train_steps", "teacher_texts"))
    command(*flags, *given, "--output_dir=whole")
    for name, values in weights("whole").items():
        np.testing.assert_allclose(weights("stopped")[name], values, atol=1e-4, err_msg=name)
    assert "is up to date" in command(*stopped)


def test_a_student_that_lacks_only_its_report_is_still_compared(
    command, toy_model, toy_run, monkeypatch
):
    def stop(*_):
        raise KeyboardInterrupt

    flags = "distill", f"--teacher={toy_run}", f"--model={toy_model}", *SHORT, "--output_dir=run"
    with monkeypatch.context() as patch:
        patch.setattr("tfbert.distillation.comparison.compare_with_teachers", stop)
        assert main(flags) == 130
    assert not Path("run/comparison.json").exists()

    printed = command(*flags)
    assert "only its report is missing" in printed
    assert "Student, int8" in printed
    assert len(comparison("run")["systems"]["label"]) == 3


def test_mistakes_are_refused_before_any_labelling(
    refused, toy_model, toy_run, toy_records, labelled
):
    given = "distill", "--model", toy_model, "--teacher"
    other = make_run("other", tasks=(replace(TEA, classes=("x", "y", "z")),))
    assert "other has tea (classes x, y, z), and the student label (classes bad" in refused(
        *given, other, "--records", toy_records
    )
    assert "Give the labelled rows with --data or --records" in refused(*given, other)
    assert "has no task to teach" in refused(*given, toy_model)
    assert "both name the student" in refused(*given, toy_run, "--teacher_layers=1")
    assert "--teacher_layers is 2, but" in refused(
        "distill", "--teacher", toy_run, "--teacher_layers=2"
    )
    wrong = toys.write_table(Path("u.csv"), ["body", "id"], [["tea", 1]])
    assert "'text'" in refused(*given, toy_run, "--unlabelled_data", wrong)
    assert labelled == []
    shutil.copytree(toy_run, "teacher")
    assert "which this run reads" in refused(
        *given, "teacher", *SHORT, "--output_dir=teacher", "--overwrite"
    )
