"""Writes an output folder atomically, and replaces only the files that tfbert wrote there.

A folder is known as tfbert's by its marker, a JSON file such as run.json. It is replaced in three
steps, so that a kill at any point loses neither the old result nor a finished new one:

1. The new files are written to a staging folder inside it.
2. Once they are whole, the staging folder is renamed to say that it is ready.
3. The old files are removed, and the new ones move up. A later command can finish this step.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tfbert.io.locks import flush_to_disk, lock_output
from tfbert.io.output_file import add_file_name, find_input_among, get_partial_path
from tfbert.io.receipt_names import FOLDER_RECEIPT
from tfbert.runtime.errors import TfbertError

STAGING_FOLDER = ".new.partial"
_READY_FOLDER = ".ready.partial"


@dataclass(frozen=True)
class FolderFormat:
    """Says which files belong to one type of output: a record set, a run or an export."""

    marker: str  # the name of the JSON file by which such a folder is known
    list_names: Callable[[Path], Iterable[str | Path]]  # of the other files that it may have

    def find_own_files(self, folder: Path) -> list[Path]:
        """Returns the files in a folder that tfbert wrote, with the marker first."""
        if not is_tfbert_marker(folder / self.marker):
            return []
        names = [Path(name) for name in (self.marker, *self.list_names(folder))]
        # A name may have been read from a file, and must never lead out of the folder.
        paths = [folder / name for name in names if _stays_inside(name)]
        paths += [get_partial_path(path) for path in paths]
        return [path for path in dict.fromkeys(paths) if path.is_file()]


def _stays_inside(name: Path) -> bool:
    return not name.is_absolute() and ".." not in name.parts


def is_tfbert_marker(path: Path) -> bool:
    """Returns whether tfbert wrote this marker. Other programs write a manifest.json too."""
    return path.is_file() and b'"format": "tfbert ' in path.read_bytes()


def find_unused_folder(parent: Path, name: str) -> Path:
    """Returns the first of `name`, `name-2`, … that does not exist under `parent`."""
    folder = parent / name
    number = 1
    while os.path.lexists(folder):
        number += 1
        folder = parent / f"{name}-{number}"
    return folder


def create_unused_folder(parent: Path, name: str) -> Path:
    """Creates and returns an unused folder. Commands that start together each get their own."""
    parent.mkdir(parents=True, exist_ok=True)
    while True:
        folder = find_unused_folder(parent, name)
        try:
            folder.mkdir()
        except FileExistsError:  # another command took it first
            continue
        return folder


def check_output_folder(folder: Path, marker: str, overwrite: bool) -> None:
    """Refuses a folder that is in use. `overwrite` allows one that has tfbert's `marker` file."""
    if folder.is_file():
        raise TfbertError(f"{folder} is a file. Give --output_dir the name of a folder.")
    if not folder.exists():
        return
    leftovers_of_a_kill = {get_partial_path(Path(marker)).name, STAGING_FOLDER, _READY_FOLDER}
    # `rm FOLDER/*` leaves the receipt, which is hidden.
    leftovers = {*leftovers_of_a_kill, FOLDER_RECEIPT}
    if all(path.name in leftovers for path in folder.iterdir()):
        return
    if not is_tfbert_marker(folder / marker):
        raise foreign_folder_error(folder)
    if not overwrite:
        raise TfbertError(
            f"{folder} holds an earlier result. Choose another --output_dir, or add --overwrite."
        )


def foreign_folder_error(folder: str | Path) -> TfbertError:
    """Returns the error for an output folder that holds someone else's files."""
    return TfbertError(
        f"{folder} holds files that this command did not write. "
        "Give --output_dir a new or empty folder."
    )


def check_inputs_survive(
    folder: Path, folder_format: FolderFormat, inputs: Iterable[object]
) -> None:
    """Refuses to overwrite a folder if that would replace one of the command's inputs."""
    replaced = folder_format.find_own_files(folder)
    if not replaced:
        return
    lost_input = find_input_among([folder, *replaced], inputs)
    if lost_input:
        raise TfbertError(
            f"--overwrite would replace {lost_input}, which this run reads. "
            "Choose another --output_dir."
        )


@contextmanager
def atomic_folder(folder: Path, folder_format: FolderFormat, overwrite: bool) -> Iterator[Path]:
    """Yields a staging folder to fill, whose files reach `folder` only if the block succeeds."""
    target = folder.resolve()
    if Path.cwd().is_relative_to(target):
        raise TfbertError("--output_dir cannot be the current folder. Name a folder inside it.")
    check_output_folder(folder, folder_format.marker, overwrite=True)

    # A new folder is staged beside its place. One that exists is staged within itself, because it
    # may be a disk of its own, to which nothing can be renamed from outside.
    is_new = not target.exists()
    workspace = get_partial_path(target) if is_new else target
    workspace.mkdir(parents=True, exist_ok=True)
    staging = workspace / STAGING_FOLDER
    with lock_output(workspace, name=folder):
        try:
            finish_replacing(workspace, folder_format)
            check_output_folder(folder, folder_format.marker, overwrite)
            yield create_staging_folder(workspace)
            if is_new:
                _flush_folder(staging)
                staging.rename(target)
            else:
                replace_with_staged(folder, folder_format)
        except OSError as error:
            add_file_name(error, folder)
            raise
        finally:
            shutil.rmtree(workspace if is_new else staging, ignore_errors=True)


def create_staging_folder(folder: Path) -> Path:
    """Creates and returns an empty staging folder, in place of any that a killed command left."""
    staging = folder / STAGING_FOLDER
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    return staging


def replace_with_staged(folder: Path, folder_format: FolderFormat) -> None:
    """Replaces tfbert's files in a folder by those in its staging folder."""
    staging = folder / STAGING_FOLDER
    replaced = set(folder_format.find_own_files(folder))
    for name in list_files(staging):
        is_name_taken = os.path.lexists(folder / name) and folder / name not in replaced
        has_file_as_parent = any((folder / parent).is_file() for parent in name.parents)
        if is_name_taken or has_file_as_parent:
            raise TfbertError(
                f"The new result has a {name}, but {folder} holds something of that name which "
                "tfbert did not write. Move it, or choose another --output_dir."
            )
    _flush_folder(staging)
    staging.rename(folder / _READY_FOLDER)
    finish_replacing(folder, folder_format)


def is_being_replaced(folder: Path) -> bool:
    """Returns whether a replacement of the folder's files was begun and not finished."""
    return (folder / STAGING_FOLDER).exists() or (folder / _READY_FOLDER).exists()


def finish_replacing(folder: Path, folder_format: FolderFormat) -> None:
    """Moves a replacement that is ready into its folder. It resumes after a kill at any point."""
    ready = folder / _READY_FOLDER
    if not ready.exists():
        return
    # The old marker says which files are the old ones, so it is replaced only once they are gone.
    new_marker = ready / folder_format.marker
    if new_marker.exists():
        old_files_without_marker = folder_format.find_own_files(folder)[1:]
        remove_files(folder, old_files_without_marker)
        new_marker.replace(folder / folder_format.marker)
    for name in list_files(ready):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (ready / name).replace(folder / name)
    shutil.rmtree(ready)


def list_files(folder: Path) -> list[Path]:
    """Returns the files in a folder at any depth, sorted, as paths relative to the folder."""
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())


def remove_files(folder: Path, files: Iterable[Path]) -> None:
    """Removes files from a folder, and any of its subfolders that this leaves empty."""
    for path in list(files):
        path.unlink()
        subfolders = path.relative_to(folder).parents[:-1]  # from the innermost outwards
        with suppress(OSError):  # raised by the first that is not empty
            for subfolder in subfolders:
                (folder / subfolder).rmdir()


def _flush_folder(folder: Path) -> None:
    for path in folder.rglob("*"):
        flush_to_disk(path)
