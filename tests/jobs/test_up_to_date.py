"""A repeat of a finished command has nothing to do, and anything else is still refused."""

import os
import shutil
import uuid
from pathlib import Path

import fsspec
import pandas as pd
import pytest
from huggingface_hub import constants

import tfbert
from tests import processes, toys
from tests.toy_runs import make_run
from tfbert.jobs import predict as predict_job

PREDICT = "predict", "--run=run", "--data=t.csv", "--output_file=out.csv"
RECEIPT = Path(".out.csv.tfbert-receipt.json")
UP_TO_DATE = "is up to date"


@pytest.fixture(autouse=True)
def table(_own_folder):
    make_run()
    frame = pd.DataFrame(toys.reviews(60), columns=["text", "label"])
    frame.to_csv("t.csv", index=False)
    return frame


def swap_word(path, old="great", new="awful"):
    """Changes a file, but neither its size nor its time."""
    path = Path(path)
    before = path.stat()
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_repeat_does_no_work_unless_it_overwrites(command, monkeypatch):
    assert UP_TO_DATE not in command(*PREDICT)
    assert "Wrote 60" in command(*PREDICT, "--overwrite")
    Path("t.csv").touch()
    Path("run/notes.txt").write_text("mine")
    monkeypatch.setattr(predict_job, "open_model", lambda *_, **__: pytest.fail("It ran."))
    assert f"out.csv {UP_TO_DATE}" in command(*PREDICT)
    assert tfbert.predict(run="run", data="t.csv", output_file="out.csv") == Path("out.csv")


CHANGES = {
    "data": lambda patch: swap_word("t.csv"),
    "model": lambda patch: (shutil.rmtree("run"), make_run(scale=0.1)),
    "version": lambda patch: patch.setattr(tfbert, "__version__", "9.9.9"),
    "output": lambda patch: swap_word("out.csv"),
    "no receipt": lambda patch: RECEIPT.unlink(),
    "cut receipt": lambda patch: RECEIPT.write_text("{"),
    "edited receipt": lambda patch: swap_word(RECEIPT, '"rows": 60', '"rows": 61'),
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_is_refused(change, command, refused, monkeypatch):
    command(*PREDICT)
    CHANGES[change](monkeypatch)
    assert "out.csv exists" in refused(*PREDICT)
    assert UP_TO_DATE not in command(*PREDICT, "--overwrite")
    assert UP_TO_DATE in command(*PREDICT)


def test_other_settings_are_refused_and_a_removed_output_is_made_again(command, refused):
    command(*PREDICT)
    assert "out.csv exists" in refused(*PREDICT, "--top_k=2")
    Path("out.csv").unlink()
    assert "Wrote 60" in command(*PREDICT)


def test_an_input_that_changes_during_the_job_leaves_no_receipt(command, monkeypatch):
    open_model = predict_job.open_model

    def change_and_open(*arguments, **keywords):
        swap_word("t.csv")
        return open_model(*arguments, **keywords)

    monkeypatch.setattr(predict_job, "open_model", change_and_open)
    command(*PREDICT)
    assert not RECEIPT.exists()


def test_a_dataframe_counts_by_its_cells_and_types(table, capsys):
    keywords = {"run": "run", "output_file": "scores.json"}
    result = tfbert.evaluate(data=table, **keywords)
    assert tfbert.evaluate(data=table.copy(), **keywords) == result
    assert UP_TO_DATE in capsys.readouterr().out
    for other in (table.iloc[::-1], table.astype({"label": "category"})):
        with pytest.raises(tfbert.TfbertError, match="exists"):
            tfbert.evaluate(data=other, **keywords)


@pytest.mark.parametrize("data", ["parts", "parts/*.csv"])
def test_a_new_part_is_other_data(data, command, refused):
    Path("parts").mkdir()
    shutil.copy("t.csv", "parts/a.csv")
    command(*PREDICT, f"--data={data}")
    assert UP_TO_DATE in command(*PREDICT, f"--data={data}")
    shutil.copy("t.csv", "parts/b.csv")
    assert "exists" in refused(*PREDICT, f"--data={data}")


def test_the_tables_of_a_task_file_count(command, refused, toy_model):
    Path("tasks.toml").write_text('[tasks.tea]\ntrain = "t.csv"\n')
    words = "make_records", "--data=tasks.toml", "--model", toy_model, "--max_seq_length=16"
    command(*words, "--output_dir=r")
    assert UP_TO_DATE in command(*words, "--output_dir=r")
    swap_word("t.csv")
    assert "earlier result" in refused(*words, "--output_dir=r")


def test_every_part_of_a_pattern_counts_beside_a_task_file(command, refused, toy_model):
    Path("tasks.toml").write_text('[tasks.tea]\ntrain = "t.csv"\n')
    for part in (Path("parts/a/t.csv"), Path("parts/b/more.csv")):
        part.parent.mkdir(parents=True)
        shutil.copy("t.csv", part)
    words = "make_records", "--dataset=tasks.toml", "--data=parts/*", "--model", toy_model
    words += "--max_seq_length=16", "--output_dir=r"
    command(*words)
    swap_word("parts/b/more.csv")
    assert "earlier result" in refused(*words)


def test_an_input_in_the_output_folder_counts(command, refused, toy_model):
    words = "make_records", "--model", toy_model, "--max_seq_length=16", "--output_dir=r"
    command(*words, "--data=t.csv")
    shutil.copy("t.csv", "r/mine.csv")
    command(*words, "--data=r/mine.csv", "--overwrite")
    assert UP_TO_DATE in command(*words, "--data=r/mine.csv")
    swap_word("r/mine.csv")
    assert "earlier result" in refused(*words, "--data=r/mine.csv")


def test_a_run_is_up_to_date_without_tensorflow_until_newer_records_exist(
    command, refused, toy_model
):
    making = "make_records", "--data=t.csv", "--model", toy_model, "--max_seq_length=16"
    command(*making)
    words = ["finetune", "--model", str(toy_model), "--num_train_steps=0", "--output_dir=new"]
    command(*words)
    program = f"from tfbert.cli import main; sys.exit(main({words}))"
    assert UP_TO_DATE in processes.python(program, without=["tensorflow", "keras"])
    command(*making, "--random_seed=1")
    assert "earlier result" in refused(*words)


def test_a_folder_counts_by_the_files_that_tfbert_wrote(command, refused):
    words = "export", "--run=run", "--format=onnx", "--output_dir=onnx"
    command(*words)
    Path("onnx/notes.txt").write_text("mine")
    assert UP_TO_DATE in command(*words)
    Path("onnx/labels.json").unlink()
    assert "earlier result" in refused(*words)
    for path in Path("onnx").glob("[!.]*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert "Wrote onnx" in command(*words)


def test_a_killed_replacement_resumes_although_the_old_run_is_intact(
    command, toy_model, toy_records
):
    words = "finetune", "--model", toy_model, "--records", toy_records, "--output_dir=new"
    words += "--num_train_steps=6", "--save_checkpoints_steps=2", "--baselines=false"
    command(*words)
    killed = processes.start(*words, "--overwrite", prelude="signal_at_step('SIGKILL', 4)")
    processes.finish(killed, -9)
    assert "Resuming from step" in command(*words)
    assert UP_TO_DATE in command(*words)


def test_a_new_commit_of_a_hub_model_is_another_model(command, refused, toy_model, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("cache").resolve()))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository = Path("cache/models--someone--toy")

    def publish(commit):
        shutil.copytree(toy_model, repository / "snapshots" / commit)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs/main").write_text(commit)

    words = "make_records", "--data=t.csv", "--model=someone/toy", "--max_seq_length=16"
    publish("a" * 40)
    command(*words, "--output_dir=r")
    assert UP_TO_DATE in command(*words, "--output_dir=r")
    publish("b" * 40)
    assert "earlier result" in refused(*words, "--output_dir=r")


def test_outputs_in_a_bucket_have_their_receipts_there(command, refused):
    memory = fsspec.filesystem("memory")
    bucket = f"memory://{uuid.uuid4().hex}"
    memory.put("t.csv", f"{bucket}/t.csv")
    words = *PREDICT, f"--data={bucket}/t.csv", f"--output_file={bucket}/out.csv"
    command(*words)
    assert f"{bucket}/out.csv {UP_TO_DATE}" in command(*words)
    memory.pipe(f"{bucket}/t.csv", b"text\nnew\n")
    assert "exists" in refused(*words)

    words = "export", "--run=run", "--format=onnx", f"--output_dir={bucket}/onnx"
    command(*words)
    assert UP_TO_DATE in command(*words)
    memory.pipe(f"{bucket}/onnx/.sending.partial", b"")
    assert "earlier result" in refused(*words)
