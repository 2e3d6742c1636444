"""Folders of output. A new one replaces only tfbert's own files, and only once it is whole."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tfbert.errors import TfbertError
from tfbert.outputs import locked, name_output, partial_path, same_file, sync

STAGING = ".new.partial"  # inside a folder, its replacement while that is written
_READY = ".ready.partial"  # the same once it is whole


@dataclass(frozen=True)
class FolderFormat:
    marker: str  # the JSON file by which such a folder is known
    names: Callable[[Path], Iterable[str | Path]]  # of the other files that tfbert may write there

    def own_files(self, folder: Path) -> list[Path]:
        """The files there that tfbert wrote, with the marker first."""
        if not is_ours(folder / self.marker):
            return []
        # A name may come from a file, and never leads out of the folder.
        names = map(Path, [self.marker, *self.names(folder)])
        paths = [folder / n for n in names if not n.is_absolute() and ".." not in n.parts]
        return list(filter(Path.is_file, dict.fromkeys([*paths, *map(partial_path, paths)])))


def is_ours(marker: Path) -> bool:
    # Other programs write files called manifest.json too.
    return marker.is_file() and b'"format": "tfbert ' in marker.read_bytes()


def check_output_folder(folder: Path, marker: str, overwrite: bool) -> None:
    """Refuses a folder in use. `overwrite` frees only one of ours, known by its `marker` file."""
    if folder.is_file():
        raise TfbertError(f"{folder} is a file. Give --output_dir the name of a folder.")
    leftovers = {partial_path(Path(marker)).name, STAGING, _READY}
    if not folder.exists() or all(each.name in leftovers for each in folder.iterdir()):
        return
    if not is_ours(folder / marker):
        raise foreign_folder(folder)
    if not overwrite:
        raise TfbertError(
            f"{folder} holds an earlier result. Choose another --output_dir, or add --overwrite."
        )


def foreign_folder(folder: str | Path) -> TfbertError:
    return TfbertError(
        f"{folder} holds files that this command did not write. "
        "Give --output_dir a new or empty folder."
    )


def check_inputs_stay(folder: Path, layout: FolderFormat, inputs: Iterable[object]) -> None:
    if (own := layout.own_files(folder)) and (lost := same_file([folder, *own], inputs)):
        raise TfbertError(
            f"--overwrite would replace {lost}, which this run reads. Choose another --output_dir."
        )


@contextmanager
def whole_folder(folder: Path, layout: FolderFormat, overwrite: bool) -> Iterator[Path]:
    """Yields a folder to fill, whose files come into `folder` only if the block succeeds."""
    target = folder.resolve()
    if Path.cwd().is_relative_to(target):
        raise TfbertError("--output_dir cannot be the current folder. Name a folder inside it.")
    check_output_folder(folder, layout.marker, overwrite=True)
    # A folder that exists may be a disk of its own, to which nothing can be renamed from outside.
    home = target if target.exists() else partial_path(target)
    home.mkdir(parents=True, exist_ok=True)
    with locked(home, folder):
        try:
            finish_replacing(home, layout)
            check_output_folder(folder, layout.marker, overwrite)
            yield new_staging(home)
            if home == target:
                put_in_place(folder, layout)
            else:
                _sync_all(home / STAGING)
                (home / STAGING).rename(target)
        except OSError as error:
            name_output(error, folder)
            raise
        finally:
            shutil.rmtree(home / STAGING if home == target else home, ignore_errors=True)


def new_staging(folder: Path) -> Path:
    shutil.rmtree(folder / STAGING, ignore_errors=True)  # what a killed command left
    (folder / STAGING).mkdir()
    return folder / STAGING


def put_in_place(folder: Path, layout: FolderFormat) -> None:
    """Replaces the folder's own files by those in its staging folder."""
    own = set(layout.own_files(folder))
    for name in files_in(folder / STAGING):
        is_taken = os.path.lexists(folder / name) and folder / name not in own
        if is_taken or any((folder / parent).is_file() for parent in name.parents):
            raise TfbertError(
                f"The new result has a {name}, but {folder} holds something of that name which "
                "tfbert did not write. Move it, or choose another --output_dir."
            )
    _sync_all(folder / STAGING)
    (folder / STAGING).rename(folder / _READY)
    finish_replacing(folder, layout)


def is_replacing(folder: Path) -> bool:
    return (folder / STAGING).exists() or (folder / _READY).exists()


def finish_replacing(folder: Path, layout: FolderFormat) -> None:
    """After a kill at any point, this does what was left."""
    if not (ready := folder / _READY).exists():
        return
    # While the old marker stands, it says which files are the old ones.
    if (ready / layout.marker).exists():
        remove_files(folder, layout.own_files(folder)[1:])
        (ready / layout.marker).replace(folder / layout.marker)
    for name in files_in(ready):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (ready / name).replace(folder / name)
    shutil.rmtree(ready)


def files_in(folder: Path) -> list[Path]:
    """At any depth, and relative to the folder."""
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())


def remove_files(folder: Path, files: Iterable[Path]) -> None:
    """Also removes the folders inside `folder` that this leaves empty."""
    for path in list(files):
        path.unlink()
        with suppress(OSError):
            for parent in path.relative_to(folder).parents[:-1]:
                (folder / parent).rmdir()


def _sync_all(folder: Path) -> None:
    for path in folder.rglob("*"):
        sync(path)
