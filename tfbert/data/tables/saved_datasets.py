"""Reads the folders that `save_to_disk` writes in Hugging Face's `datasets`."""

from pathlib import Path

from tfbert.data.tables.parquet import read_arrow
from tfbert.data.tables.source import Source
from tfbert.data.tables.table import Table
from tfbert.io.json_and_toml import read_json
from tfbert.runtime.errors import TfbertError, list_quoted
from tfbert.settings.table import TableOptions

_SPLITS_FILE = "dataset_dict.json"  # in the folder of a DatasetDict
_STATE_FILE = "state.json"  # in the folder of one split
_INFO_FILE = "dataset_info.json"
_DEV_SPLIT_NAMES = ("validation", "valid", "val", "eval")


def is_saved_dataset(path: Path) -> bool:
    """Tells whether a path is the folder of a saved Dataset or DatasetDict."""
    return (path / _SPLITS_FILE).is_file() or (path / _STATE_FILE).is_file()


def find_saved_splits(folder: Path) -> dict[str, Path]:
    """Returns the folder of each split of a saved DatasetDict, under tfbert's name for the split.

    Any other folder has no splits.
    """
    if not (folder / _SPLITS_FILE).is_file():
        return {}
    names = read_json(folder / _SPLITS_FILE).get("splits") or ()
    folders = {}
    for name in map(str, names):
        split = "dev" if name in _DEV_SPLIT_NAMES else name
        folders[split] = folder / name
    return folders


def read_saved_dataset(folder: Path, options: TableOptions) -> Table:
    """Returns the table in the folder of one split."""
    splits = find_saved_splits(folder)
    if splits:
        folders = list_quoted(splits.values())
        raise TfbertError(f"{folder} holds several splits. Name one of: {folders}.")
    sources = [Source(file) for file in _list_data_files(folder)]
    features = None
    if (folder / _INFO_FILE).is_file():
        features = read_json(folder / _INFO_FILE).get("features")
    return read_arrow(folder, sources, options, features=features)


def _list_data_files(folder: Path) -> list[Path]:
    try:
        entries = read_json(folder / _STATE_FILE)["_data_files"]
        files = [folder / Path(entry["filename"]).name for entry in entries]
    except (KeyError, TypeError):
        raise TfbertError(f"{folder / _STATE_FILE} lists no data files. Save it again.") from None
    for file in files:
        if not file.is_file():
            raise TfbertError(f"{file} is missing. Copy the whole folder, or save it again.")
    return files
