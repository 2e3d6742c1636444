"""--overwrite replaces only what tfbert wrote, and only once the new output is whole."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from tests import processes
from tests.outputs import contents, weights
from tests.toy_runs import PRICE, TEA, make_run
from tests.toys import reviews, write_table

V1 = Path(__file__).parents[1] / "released/v1"


def add_own_files(folder, *names):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(name)
    return lambda: [Path(folder, name).read_text() for name in names] == list(names)


@pytest.fixture
def make(toy_model):
    return ["make_records", f"--model={toy_model}", "--output_dir=r", "--overwrite"]


@pytest.fixture
def finetune(toy_model, toy_records):
    given = [f"--model={toy_model}", f"--records={toy_records}", "--train_batch_size=1"]
    return ["finetune", *given, "--recipe=google", "--num_train_steps=4", "--output_dir=run"]


def test_new_records_keep_the_input_and_drop_the_old_task(command, refused, make, toy_table):
    command(*make, "--data", toy_table)
    are_kept = add_own_files("r", "notes.txt", "mine/train.parquet", "label/notes.txt")
    table = write_table(Path("r/reviews.csv"), ["text", "mood"], reviews(30))
    command(*make, "--data", table, "--label=mood")
    assert are_kept()
    assert table.exists()
    assert os.listdir("r/label") == ["notes.txt"]
    assert len(list(Path("r/mood").iterdir())) == 6

    before = contents()
    assert "would replace r/mood/train.parquet" in refused(*make, "--data=r/mood/train.parquet")
    mine = write_table(Path("mine.csv"), ["text", "mine"], reviews(30))
    assert "has a mine/train.parquet" in refused(*make, "--data", mine, "--label=mine")
    assert contents() == before | {mine: mine.read_bytes()}


@pytest.mark.parametrize("moment", ["'unlink', 2, 'label'", "'replace', 2, '.ready'"])
def test_a_kill_within_the_swap_is_made_good(command, refused, make, toy_table, moment):
    command(*make, "--data", toy_table)
    are_kept = add_own_files("r", "notes.txt")
    new = [*make[:-1], "--data", toy_table, "--dev_share=0.5"]
    killed = processes.start(*new, "--overwrite", prelude=f"signal_at('SIGKILL', Path, {moment})")
    processes.finish(killed, -signal.SIGKILL)
    command(*new, "--overwrite")
    command(*new, "--output_dir=clean")
    assert are_kept()
    Path("r/notes.txt").unlink()
    assert list(contents("r").values()) == list(contents("clean").values())


def test_a_run_stays_until_its_replacement_is_whole(command, refused, finetune, toy_run):
    shutil.copytree(toy_run, "run")
    names = "notes.txt", "outputs/label/mine.csv", "tensorboard/train/events.out.tfevents.1.mine"
    are_kept, before = add_own_files("run", *names), contents("run")
    assert "diverged" in refused(*finetune, "--overwrite", "--learning_rate=1e30")
    assert contents("run").items() >= before.items()

    stopped = processes.start(*finetune, "--overwrite", prelude="signal_at_step('SIGINT', 2)")
    assert "without --overwrite, and with --output_dir run\n" in processes.finish(stopped, 130)
    assert contents("run").items() >= before.items()
    printed = command(*finetune)
    assert "Resuming from step 2" in printed
    assert "Report: run/report.html" in printed

    command(*finetune, "--output_dir=clean")
    assert are_kept()
    assert (
        Path("run/model.safetensors").read_bytes() == Path("clean/model.safetensors").read_bytes()
    )
    assert sorted(os.listdir("run")) == sorted([*os.listdir("clean"), "notes.txt"])
    assert len(os.listdir("run/tensorboard/train")) == 2


def test_a_run_that_is_killed_within_the_swap_resumes(command, finetune, toy_run):
    shutil.copytree(toy_run, "run")
    prelude = "signal_at('SIGKILL', Path, 'replace', 3, '.ready')"
    processes.finish(processes.start(*finetune, "--overwrite", prelude=prelude), -signal.SIGKILL)
    assert "Resuming after the last step" in command(*finetune)
    name = "heads/label/output/kernel"
    assert (weights("run")[name] != weights(toy_run)[name]).any()


@pytest.mark.parametrize("old", ["huggingface", "kerashub", "savedmodel"])
def test_an_export_replaces_one_that_lists_no_files(command, old):
    export = ["export", "--run", make_run(tasks=(TEA, PRICE)), "--task=tea"]
    if old == "savedmodel":
        command(*export, "--format=savedmodel", "--output_dir=out")
        fields = json.loads(Path("out/export.json").read_text())
        del fields["files"]
        Path("out/export.json").write_text(json.dumps(fields))
    else:
        shutil.copytree(V1 / old, "out")
    are_kept = add_own_files("out", ".git/HEAD", "serve.py")
    command(*export, "--format=huggingface", "--output_dir=out", "--overwrite")
    command(*export, "--format=huggingface", "--output_dir=clean")
    assert are_kept()
    files = {str(path.relative_to("out")) for path, data in contents("out").items() if data}
    assert files == {*os.listdir("clean"), ".git/HEAD", "serve.py"}


@pytest.mark.parametrize("verb", ["predict", "evaluate"])
def test_no_input_is_an_output(refused, toy_run, toy_table, verb):
    shutil.copytree(toy_run, "run")
    shutil.copy(toy_table, "t.csv")
    Path("link.csv").symlink_to("t.csv")
    before = contents()
    for name in ("t.csv", "link.csv", "run/metrics.json"):
        flags = ("--run=run", "--data=t.csv", f"--output_file={name}", "--overwrite")
        assert "never replaces an input" in refused(verb, *flags)
    assert contents() == before
