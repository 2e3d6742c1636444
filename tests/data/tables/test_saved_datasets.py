"""The features and the saved folders of Hugging Face's `datasets`."""

import json
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

import tfbert
from tests.data.tables.examples import CLASSES, TEXTS, as_json, read
from tests.toy_runs import TEA, make_run


def with_features(ids):
    names = {"names": ["bad", "fair", "good"], "_type": "ClassLabel"}
    info = {"features": {"review": {"dtype": "string", "_type": "Value"}, "mood": names}}
    metadata = {"huggingface": json.dumps({"info": info})}
    return pa.table({"review": [*TEXTS, "jam"], "mood": ids}, metadata=metadata)


def test_class_labels_get_their_names_unless_the_task_knows_only_ids():
    parquet.write_table(with_features([2, 0, 1, -1]), "t.parquet")
    assert read("t.parquet")[1] == CLASSES
    parquet.write_table(with_features([2, 0, 1, 1]), "t.parquet")
    assert list(read("t.parquet", kind="regression")[1].values()) == [2, 0, 1, 1]
    runs = make_run("names"), make_run("ids", (replace(TEA, classes=("0", "1", "2")),))
    named, numbered = (
        tfbert.evaluate(tfbert.EvaluateSettings(run=r, data="t.parquet")) for r in runs
    )
    assert named["tea"].items() < numbered["tea"].items()  # numbers are also scored as ordered


def test_a_saved_folder_brings_its_splits(command, refused, toy_model):
    for split, ids in {
        "train": [2, 0, 1, 1],
        "validation": [2, 0, -1, -1],
        "test": [-1] * 4,
    }.items():
        (folder := Path("saved", split)).mkdir(parents=True)
        table = with_features(ids)
        for n in range(2):
            with pa.ipc.new_stream(str(folder / f"{n}.arrow"), table.schema) as writer:
                writer.write(table[2 * n : 2 * n + 2])
        as_json(
            {"_data_files": [{"filename": f"{n}.arrow"} for n in range(2)]}, folder / "state.json"
        )
    as_json({"splits": ["train", "validation", "test"]}, "saved/dataset_dict.json")
    said = command("make_records", "--data=saved", "--model", toy_model)
    assert "(classes bad, fair, good): 4 train, 2 dev, 0 test" in said
    assert "Name one of: 'saved/train'" in refused("evaluate", "--run", make_run(), "--data=saved")
    Path("saved/train/1.arrow").unlink()
    assert "1.arrow is missing" in refused("make_records", "--data=saved/train")
