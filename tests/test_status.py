from pathlib import Path

from tfbert import console, status


def test_a_job_s_warnings_and_error_reach_the_file_whole(refused, monkeypatch):
    monkeypatch.setenv(status.STATUS_VARIABLE, "status")
    console.say("error: only a text that looks like one")
    console.warn("two\nlines")
    refused("evaluate", "--run=absent", "--data=t.csv")
    with Path("status").open("rb") as file:
        warning, (topic, message) = status.new_notes(file)
    assert warning == ("warning", "two\nlines")
    assert (topic, message.split(".")[0]) == ("error", "absent does not exist")


def test_a_line_that_is_half_written_waits():
    with Path("status").open("wb", buffering=0) as writer, Path("status").open("rb") as reader:
        writer.write(b'["progress", "one"]\n["progress", "t')
        assert list(status.new_notes(reader)) == [("progress", "one")]
        writer.write(b'wo"]\n')
        assert list(status.new_notes(reader)) == [("progress", "two")]
