"""An export's files in memory, and the models that this process has loaded from such files."""

import hashlib
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path

from .column_plan import ColumnOptions
from .export_folder import read_export_fields
from .export_names import EXPORT_FILE
from .serving import ServedModel
from .worker_threads import limit_library_threads

Snapshot = Mapping[str, bytes]  # by the file's name

_MAX_LOADED_MODELS = 8  # so that a worker which outlives many exports does not fill its memory
_LOADED_MODELS: dict[tuple[bytes, int], ServedModel] = {}  # the one that was used last is last
_LOADING_LOCK = threading.Lock()


def read_snapshot(folder: Path) -> Snapshot:
    """Reads export.json and the files of the model, after checking them against each other."""
    names = [EXPORT_FILE, *read_export_fields(folder)["checksums"]]
    return {name: (folder / name).read_bytes() for name in names}


def load_once(snapshot: Snapshot, threads: int) -> ServedModel:
    """Returns the snapshot's model, and loads it only if this process has not done so yet."""
    # export.json has the checksums of the other files, so no other export has this key.
    key = (hashlib.sha256(snapshot[EXPORT_FILE]).digest(), threads)
    with _LOADING_LOCK:
        model = _LOADED_MODELS.pop(key, None) or _load(snapshot, threads)
        _LOADED_MODELS[key] = model
        if len(_LOADED_MODELS) > _MAX_LOADED_MODELS:
            longest_unused = next(iter(_LOADED_MODELS))
            del _LOADED_MODELS[longest_unused]
        return model


def _load(snapshot: Snapshot, threads: int) -> ServedModel:
    limit_library_threads(threads)
    # The folder goes at once, since Spark ends its workers without any clean-up.
    with tempfile.TemporaryDirectory(prefix="tfbert-") as temporary:
        folder = Path(temporary)
        for name, data in snapshot.items():
            (folder / name).write_bytes(data)
        model = ServedModel(folder, threads)
        if model.tasks:  # a request without rows makes the model read its detectors now
            no_rows = model.read([], task=None)
            model.predict_columns(no_rows, ColumnOptions(unfamiliar=True), nests=False)
    return model
