"""The names and checksums of files, folders and DataFrames."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd

from tfbert.data.checksums import describe_table


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def write_files(names):
    for name in names:
        path = Path("folder", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    return Path("folder").absolute()


def test_a_folder_s_visible_files_are_named_from_within_it():
    folder = write_files(["good/1.txt", "bad/1.txt", ".cache/1.txt", "bad/.DS_Store"])
    (folder / "good/loop").symlink_to(folder)
    found = [(entry.name, entry.sha256) for entry in describe_table(folder, "train")]
    assert found == [(name, sha256(name)) for name in ("bad/1.txt", "good/1.txt")]


def test_very_many_files_have_one_checksum():
    names = [f"{number:03}.txt" for number in range(101)]
    [entry] = describe_table(write_files(names), "train")
    assert entry.name == "101 files"
    assert entry.sha256 == sha256("".join(f"{sha256(name)}  {name}\n" for name in names))


def test_a_dataframe_s_checksum_follows_its_header_and_cells():
    def checksum(frame):
        [entry] = describe_table(frame, "train")
        return entry.sha256

    tags = np.zeros(2000)
    frame = pd.DataFrame({"text": ["tea", None], "tags": [tags, {"a", "b"}]})
    assert checksum(frame) == checksum(frame.set_axis([7, 9]))

    other_tags = tags.copy()
    other_tags[1000] = 1
    variants = [
        frame,
        frame[::-1],
        frame.rename(columns={"text": "body"}),
        frame.rename_axis("id"),
        frame.assign(tags=[other_tags, {"a", "b"}]),
    ]
    assert len(set(map(checksum, variants))) == len(variants)
