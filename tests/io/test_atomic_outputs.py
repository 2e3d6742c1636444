"""An output is whole or absent, even on a full disk or after a kill, and has one writer."""

import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests import processes
from tests.outputs import contents
from tests.toy_runs import make_run
from tfbert.io.output_file import atomic_file, check_output_file
from tfbert.io.output_folder import create_unused_folder
from tfbert.runtime.errors import TfbertError


@pytest.fixture(autouse=True)
def _no_bytecode(monkeypatch):
    """Under a size limit, Python 3.11 keeps a cut .pyc file, which breaks every later import."""
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


@contextmanager
def room_for(size):
    """Writes past this size fail in the kernel, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("purpose", [[], ["--pretraining"]])
def test_a_full_disk_leaves_the_earlier_record_set(command, refused, toy_model, toy_table, purpose):
    flags = ["make_records", "--model", toy_model, "--data", toy_table, "--output_dir=r", *purpose]
    command(*flags, "--max_seq_length=8")
    before = contents()
    with room_for(100_000):
        assert "File too large" in refused(*flags, "--overwrite")
    assert contents() == before


@pytest.mark.parametrize("name", ["o.csv", "o.parquet", "o.jsonl", "o.xlsx"])
def test_a_full_disk_leaves_no_half_of_a_prediction_file(refused, toy_run, toy_table, name):
    with room_for(9000):
        message = refused("predict", "--run", toy_run, "--data", toy_table, "--output_file", name)
    assert f"File too large: '{name}'" in message
    assert not contents()


@pytest.mark.parametrize("target", ["savedmodel", "huggingface", "kerashub"])
def test_a_full_disk_leaves_no_half_of_an_export(target):
    flags = ["export", "--run", make_run(), "--format", target, "--output_dir=out"]
    prelude = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))"
    assert "File too large" in processes.finish(processes.start(*flags, prelude=prelude), 2)
    assert os.listdir() == ["run"]


def test_a_full_disk_leaves_no_half_of_a_checkpoint(command, refused, toy_model, toy_records):
    flags = ["finetune", "--model", toy_model, "--records", toy_records, "--output_dir=run"]
    flags += ["--num_train_steps=1", "--train_batch_size=1"]
    with room_for(20_000):
        assert "checkpoint.safetensors" in refused(*flags)
    assert sorted(os.listdir("run")) == ["run.json", "tensorboard", "vocab.txt"]
    assert "Report:" in command(*flags)


def test_a_killed_writer_leaves_no_record_set_and_the_next_tidies_up(command, toy_model, toy_table):
    flags = ["make_records", "--model", toy_model, "--data", toy_table, "--output_dir=r"]
    processes.finish(
        processes.start(*flags, prelude="kill_before_naming('manifest')"), -signal.SIGKILL
    )
    assert os.listdir() == [".r.partial"]
    command(*flags)
    assert os.listdir() == ["r"]


def test_a_file_has_one_writer():
    with atomic_file(Path("out")) as first:
        first.write_text("first")
        with pytest.raises(TfbertError, match="Another command is writing out"):
            atomic_file(Path("out")).__enter__()
    assert contents() == {Path("out"): b"first"}


def test_commands_that_start_together_get_a_folder_each():
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(create_unused_folder, [Path("runs")] * 40, ["a"] * 40))) == 40


def test_a_pipe_is_never_replaced_and_a_link_is_written_through():
    os.mkfifo("pipe")
    with pytest.raises(TfbertError, match="is a pipe"):
        check_output_file(Path("pipe"), overwrite=True, inputs=[])
    Path("link").symlink_to("target")
    with atomic_file(Path("link")) as partial:
        partial.write_text("new")
    assert Path("target").read_text() == "new"
