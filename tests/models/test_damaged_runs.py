"""A damaged run or record set gets a message, and never answers."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import tfbert
from tests import toys
from tests.outputs import weights
from tests.toy_runs import make_run
from tfbert.data.records.manifest import read_manifest
from tfbert.models.run.description import read_run
from tfbert.models.run.results import read_results
from tfbert.models.run.storage import read_weights
from tfbert.training.checkpoint import Checkpoint, read_checkpoint, save_checkpoint
from tfbert.training.weight_average import WeightAverage

V1 = Path(__file__).parents[1] / "released/v1"
KERNEL = "bert/encoder/layer_0/output/dense/kernel"


def change_vocabulary(change, folder="run"):
    path = Path(folder, "vocab.txt")
    path.write_text("".join(change(path.read_text().splitlines(keepends=True))))


def change_weights(change):
    own = weights("run")
    save_file(own | {KERNEL: change(own[KERNEL])}, "run/model.safetensors")


def swapped(lines):
    return [*lines[:-2], lines[-1], lines[-2]]


FAULTS = {
    "cut vocabulary": lambda: change_vocabulary(lambda lines: lines[:40]),
    "cut within a line": lambda: change_vocabulary(lambda lines: [*lines[:-1], lines[-1][:2]]),
    "longer vocabulary": lambda: change_vocabulary(lambda lines: [*lines, "more\n"]),
    "zeros": lambda: change_weights(np.zeros_like),
    "NaN": lambda: change_weights(lambda each: np.where(each == each.max(), np.nan, each)),
    "another shape": lambda: change_weights(lambda each: each[:-1]),
}
NEED_CHECKSUMS = {
    "swapped vocabulary": lambda: change_vocabulary(swapped),
    "another run's weights": lambda: change_weights(lambda each: each + 0.01),
}


@pytest.mark.parametrize("fault", FAULTS | NEED_CHECKSUMS)
def test_no_verb_uses_a_damaged_run(refused, toy_run, toy_table, toy_records, fault):
    shutil.copytree(toy_run, "run")
    (FAULTS | NEED_CHECKSUMS)[fault]()
    for arguments in (
        ("predict", "--run=run", "--data", toy_table, "--output_file=o.csv"),
        ("evaluate", "--run=run", "--data", toy_table),
        ("export", "--run=run", "--format=savedmodel"),
        ("finetune", "--model=run", "--records", toy_records),
        ("make_records", "--model=run", "--data", toy_table),
    ):
        assert "checksum is not the one in run.json" in refused(*arguments)
    with pytest.raises(tfbert.TfbertError, match="checksum"):
        tfbert.load_run("run")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_run_without_checksums_is_checked_by_its_shapes_and_values(fault):
    shutil.copytree(V1 / "run", "run")
    FAULTS[fault]()
    with pytest.raises(tfbert.TfbertError, match="cut short, damaged or from another run"):
        read_weights(read_run(Path("run")))


def test_such_a_run_s_vocabulary_is_compared_with_its_records(capsys):
    shutil.copytree(V1 / "run", "run")
    change_vocabulary(lambda lines: lines[:-1])
    read_run(Path("run"))
    assert "may be cut short: it has 74 tokens, and the model 75" in capsys.readouterr().err
    shutil.copytree(V1, ".", dirs_exist_ok=True)
    change_vocabulary(swapped)
    with pytest.raises(tfbert.TfbertError, match="differs from that of the run's records"):
        read_run(Path("run"))


def test_windows_line_ends_in_a_vocabulary_are_no_damage():
    path = make_run(config=replace(toys.CONFIG, vocab_size=128)) / "vocab.txt"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert read_run(path.parent).vocabulary == toys.VOCABULARY


def test_the_vocabulary_of_records_has_a_checksum(refused, toy_model, toy_records):
    change_vocabulary(swapped, shutil.copytree(toy_records, "r"))
    assert "r/vocab.txt is cut short" in refused("finetune", "--model", toy_model, "--records=r")


def without_each_key(value, free):
    """Copies of some JSON, each with one key left out. The keys of `free` tables may go."""
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value[:1]):
        if isinstance(value, dict):
            yield key, {k: v for k, v in value.items() if k != key}
        if isinstance(inner, dict | list) and key not in free:
            for name, changed in without_each_key(inner, free):
                copy = value.copy()
                copy[key] = changed
                yield name, copy


def test_every_missing_key_is_named(toy_run, pretraining_records):
    run = shutil.copytree(toy_run, Path("run"))
    records = shutil.copytree(pretraining_records, Path("records"))
    for path, read in (
        (run / "run.json", lambda: toys.loaded(run)),
        (run / "history.json", lambda: read_results(read_run(run))),
        (records / "manifest.json", lambda: read_manifest(records)),
    ):
        whole = path.read_text()
        stored = json.loads(whole)
        stored.pop("id", None)  # it is computed, and never read
        free = {"settings", "shards", "values", "outputs", "scores", "versions"}
        cases = list(without_each_key(stored, free))
        assert len(cases) > 10
        # A run of too few rows has no such file.
        for key, changed in (case for case in cases if "familiar" not in case[0]):
            path.write_text(json.dumps(changed))
            with pytest.raises(tfbert.TfbertError, match=f"{path.name}.*{key}`"):
                read()
        path.write_text(whole)


def test_a_value_of_the_wrong_type_is_named():
    path = make_run() / "run.json"
    path.write_text(path.read_text().replace('"max_seq_length": 16', '"max_seq_length": "16"'))
    with pytest.raises(tfbert.TfbertError, match=r"`layout.max_seq_length` cannot be '16'"):
        read_run(path.parent)


def test_a_stored_whole_number_keeps_its_spelling_which_a_teacher_s_digest_covers():
    path = make_run() / "run.json"
    stored = path.read_text()
    path.write_text(stored.replace('"weight": 1.0', '"weight": 2'))
    assert repr(read_run(path.parent).tasks[0].weight) == "2"
    path.write_text(stored.replace('"weight": 1.0', '"weight": "2"'))
    with pytest.raises(tfbert.TfbertError, match=r"`tasks\[0].weight` cannot be '2'"):
        read_run(path.parent)


def test_a_checkpoint_with_a_changed_byte_is_refused():
    state = {"w": np.ones(8, np.float32)}
    save_checkpoint(path := Path("c"), Checkpoint(1, state, WeightAverage(), None, []))
    np.testing.assert_equal(read_checkpoint(path).state, state)
    path.write_bytes(path.read_bytes()[:-1] + b"\0")
    with pytest.raises(tfbert.TfbertError, match="is damaged"):
        read_checkpoint(path)
