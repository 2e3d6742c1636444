"""Finds a record set on disk: the one that a flag names, the newest, or that of a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfbert.data.records.manifest import (
    MANIFEST_FILE,
    RECORDS_FOLDER,
    check_files,
    read_manifest,
)
from tfbert.data.records.purpose import WORDING, Purpose
from tfbert.io.console import say
from tfbert.io.files import sha256
from tfbert.io.remote import localize_stored_path
from tfbert.runtime.errors import TfbertError

_PATTERN_CHARACTERS = "*?[,"


def find_record_set(given: str | Path | None, purpose: Purpose) -> Path:
    """Returns the path in --records, or else the newest record set for this purpose."""
    wording = WORDING[purpose]
    if given is not None:
        is_pattern = any(character in str(given) for character in _PATTERN_CHARACTERS)
        if not is_pattern and not Path(given).exists():
            raise TfbertError(f"{given} does not exist. Check --records, or run {wording.made_by}.")
        return Path(given)

    for folder in _list_record_sets(newest_first=True):
        if read_manifest(folder).purpose == purpose:
            say(f"Using {folder}, the newest {wording.name} record set.")
            return folder
    raise TfbertError(
        f"There is no {wording.name} record set in {RECORDS_FOLDER}/. "
        f"Run {wording.made_by} first, or name one with --records."
    )


def find_records_of_run(
    settings: Mapping[str, Any], fingerprints: Mapping[str, str]
) -> Path | None:
    """Returns the record set that a run trained on, if it is still where it was, and unchanged."""
    manifest = Path(localize_stored_path(settings.get("records", "")), MANIFEST_FILE)
    if manifest.is_file() and sha256(manifest) == fingerprints.get("records"):
        return manifest.parent
    return None


def find_earlier_copy(folder: Path) -> Path | None:
    """Returns the oldest other record set with the same contents, if it is intact.

    The two may differ in their format version, and in the checksums of their data files.
    """
    manifest = read_manifest(folder)
    for other in _list_record_sets(newest_first=False):
        try:
            other_manifest = read_manifest(other)
        except TfbertError:  # it is damaged, or of a later release
            continue
        if other_manifest == manifest:
            return other if other != folder and _is_intact(other) else None
    return None


def _list_record_sets(newest_first: bool) -> list[Path]:
    manifests = RECORDS_FOLDER.glob(f"[!.]*/{MANIFEST_FILE}")
    by_age = sorted(manifests, key=lambda path: path.stat().st_mtime_ns, reverse=newest_first)
    return [manifest.parent for manifest in by_age]


def _is_intact(folder: Path) -> bool:
    try:
        check_files(folder, read_manifest(folder))
    except TfbertError:
        return False
    return True
