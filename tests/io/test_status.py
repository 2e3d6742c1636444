from pathlib import Path

from tfbert.io import console
from tfbert.io.status import STATUS_VARIABLE, read_new_statuses


def test_a_job_s_warnings_and_error_reach_the_file_whole(refused, monkeypatch):
    monkeypatch.setenv(STATUS_VARIABLE, "status")
    console.say("error: only a text that looks like one")
    console.warn("two\nlines")
    refused("evaluate", "--run=absent", "--data=t.csv")
    with Path("status").open("rb") as file:
        warning, (topic, message) = read_new_statuses(file)
    assert warning == ("warning", "two\nlines")
    assert (topic, message.split(".")[0]) == ("error", "absent does not exist")


def test_a_line_that_is_half_written_waits():
    with Path("status").open("wb", buffering=0) as writer, Path("status").open("rb") as reader:
        writer.write(b'["progress", "one"]\n["progress", "t')
        assert list(read_new_statuses(reader)) == [("progress", "one")]
        writer.write(b'wo"]\n')
        assert list(read_new_statuses(reader)) == [("progress", "two")]
