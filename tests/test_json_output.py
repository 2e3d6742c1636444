"""--json: one strict document on stdout, however a command ends."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests import toys
from tests.toy_runs import make_run
from tfbert.cli import main
from tfbert.io.json_and_toml import format_strict_json


def parse(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.fixture
def document(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        assert main([*map(str, arguments), "--json"]) == status
        printed = capsys.readouterr()
        assert printed.err
        parsed = parse(printed.out)
        assert parsed["exit_status"] == status
        said = [line for line in printed.err.splitlines() if line.startswith("warning: ")]
        assert [f"warning: {each}".splitlines()[0] for each in parsed["warnings"]] == said
        return parsed

    return run


def test_predict_counts_its_rows_and_abstentions(document, toy_run):
    texts = [text for text, _ in toys.reviews(150)] + ["茶 zzz"] * 150
    pd.DataFrame({"text": texts}).to_csv("t.csv")
    words = "--data=t.csv", "--output_file=out.csv", "--min_confidence=0.9", "--unfamiliar"
    parsed = document("predict", "--run", toy_run, *words)
    result = parsed["result"]
    written = pd.read_csv("out.csv")
    task = result["tasks"]["label"]
    assert (result["file"], result["rows"]) == ("out.csv", 300)
    assert task["abstentions"] == written["abstained"].sum() > 0
    assert task["drift"]["out_of_distribution"]["marked_rows"] == written["unfamiliar"].sum()
    assert parsed["warnings"]
    assert document("predict", "--run", toy_run, *words) == parsed | {"up_to_date": True}


def test_folders_have_their_ids_and_the_flag_changes_no_run(
    document, command, toy_model, toy_table
):
    making = "make_records", "--data", toy_table, "--model", toy_model, "--max_seq_length=16"
    records = document(*making)["result"]
    manifest = Path(records["folder"], "manifest.json").read_bytes()
    assert records["id"] == hashlib.sha256(manifest).hexdigest()
    assert sum(records["records"]["label"].values()) == 400

    words = "finetune", "--model", toy_model, "--num_train_steps=0"
    run = document(*words, "--output_dir=a")["result"]
    command(*words, "--output_dir=b")
    stored, other = (json.loads(Path(name, "run.json").read_text()) for name in "ab")
    assert run["id"] == stored["id"] == other["id"]
    assert run["scores"] == json.loads(Path("a/metrics.json").read_text())
    assert "json" not in stored["settings"]
    assert stored["provenance"] == other["provenance"]

    export = document("export", "--run=a", "--format=onnx", "--output_dir=onnx")["result"]
    assert export["id"] == json.loads(Path("onnx/export.json").read_text())["id"]
    assert (export["run_id"], export["scores"]) == (run["id"], run["scores"])


@pytest.mark.parametrize(
    ("words", "command", "message"),
    [
        (["evaluate", "--run=absent", "--data=t.csv"], "evaluate", "absent"),
        (["evaluate", "--run=a"], "evaluate", "--data"),
        (["report", "--run=a"], "report", "has no flag --json"),
        (["evalute"], None, "invalid choice"),
    ],
)
def test_an_error_is_a_document_too(document, words, command, message):
    parsed = document(*words, status=2)
    assert message in parsed["error"]
    assert (parsed["command"], parsed["result"]) == (command, None)


@pytest.mark.parametrize(("error", "status"), [(ZeroDivisionError(), 1), (SystemExit(143), 143)])
def test_a_fault_or_a_signal_still_leaves_a_document(error, status, monkeypatch, capsys):
    def fail(*arguments, **keywords):
        raise error

    monkeypatch.setattr("tfbert.jobs.export.open_model", fail)
    with pytest.raises(type(error)):
        main(["export", "--run", str(make_run()), "--format=onnx", "--json"])
    assert parse(capsys.readouterr().out)["exit_status"] == status


def test_numbers_that_json_lacks_become_null():
    text = format_strict_json({"a": [float("nan"), float("-inf"), 0.1], "b": "NaN"})
    assert parse(text) == {"a": [None, None, 0.1], "b": "NaN"}


def test_a_reader_that_has_left_changes_neither_the_status_nor_the_message():
    read_end, write_end = os.pipe()
    os.close(read_end)
    ended = subprocess.run(
        [sys.executable, "-m", "tfbert", "predict", "--no_such_flag", "--json"],
        stdout=write_end,
        stderr=subprocess.PIPE,
        text=True,
        cwd=Path(__file__).parents[1],
    )
    os.close(write_end)
    assert ended.returncode == 2
    assert ended.stderr.startswith("error: ")
    assert "BrokenPipeError" not in ended.stderr
