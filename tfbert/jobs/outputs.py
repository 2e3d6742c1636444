"""Describes the file or the folder that a command has written, for a program and for a receipt."""

from pathlib import Path
from typing import Any

from tfbert.data.records.manifest import MANIFEST_FILE, RECORD_SET_FOLDER, read_manifest
from tfbert.exports.folder import EXPORT_FOLDER
from tfbert.io.files import sha256
from tfbert.io.json_and_toml import read_json
from tfbert.models.run.files import METRICS_FILE, RUN_FILE, RUN_FOLDER
from tfbert.runtime.export_names import EXPORT_FILE


def list_output_files(output: Path) -> list[Path]:
    """Returns an output file, or the files that tfbert wrote in an output folder."""
    if output.is_file():
        return [output]
    formats = (RECORD_SET_FOLDER, RUN_FOLDER, EXPORT_FOLDER)
    return [file for folder_format in formats for file in folder_format.find_own_files(output)]


def checksum_output(output: Path) -> dict[str, str]:
    """Returns the SHA-256 of each of an output's files, by its name."""
    folder = output.parent if output.is_file() else output
    return {file.relative_to(folder).as_posix(): sha256(file) for file in list_output_files(output)}


def describe_output(command: str, output: Path) -> dict[str, Any]:
    """Returns where a command's output lies and, for a folder, its id and its scores."""
    if output.is_file():
        return {"file": str(output)}
    if command == "make_records":
        details = _describe_record_set(output)
    elif command == "export":
        details = _describe_export(output)
    else:
        details = _describe_run(output)
    return {"folder": str(output), "id": None, "scores": None} | details


def _describe_record_set(folder: Path) -> dict[str, Any]:
    counts = {}
    for entry in read_manifest(folder).tasks:
        counts[entry.task.name] = {name: split.records for name, split in entry.splits.items()}
    return {"id": sha256(folder / MANIFEST_FILE), "records": counts}


def _describe_export(folder: Path) -> dict[str, Any]:
    fields = read_json(folder / EXPORT_FILE)
    run = fields["run"] or {}
    return {
        "id": fields["id"],
        "scores": run.get("scores"),
        "run_id": run.get("id"),
        "notes": fields["notes"],
    }


def _describe_run(folder: Path) -> dict[str, Any]:
    if not (folder / METRICS_FILE).is_file():  # of several workers, only the chief writes the run
        return {}
    run_id = read_json(folder / RUN_FILE).get("id")
    return {"id": run_id, "scores": read_json(folder / METRICS_FILE)}
