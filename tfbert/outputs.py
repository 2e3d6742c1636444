"""Outputs that are whole or absent, have one writer, and are never overwritten unasked."""

import fcntl
import itertools
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfbert.errors import TfbertError

_PARTIAL = ".partial"


def unused_folder(parent: Path, name: str) -> Path:
    """The first of `name`, `name-2`, … that does not exist under `parent`."""
    candidates = (parent / (name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
    return next(path for path in candidates if not os.path.lexists(path))


def new_folder(parent: Path, name: str) -> Path:
    """Makes an unused folder. Commands that start together each get their own."""
    parent.mkdir(parents=True, exist_ok=True)
    while True:
        try:
            (folder := unused_folder(parent, name)).mkdir()
        except FileExistsError:
            continue
        return folder


def check_output_file(path: Path, overwrite: bool) -> None:
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "a pipe or a device"
        raise TfbertError(f"{path} is {kind}. Give --output_file the name of a file.")
    if path.exists() and not overwrite:
        raise TfbertError(f"{path} exists. Choose another --output_file, or add --overwrite.")


def check_output_folder(folder: Path, marker: str, overwrite: bool) -> None:
    """Refuses a folder in use. `overwrite` frees only one of ours, known by its `marker` file."""
    if folder.is_file():
        raise TfbertError(f"{folder} is a file. Give --output_dir the name of a folder.")
    if not folder.exists() or all(each == _partial(folder / marker) for each in folder.iterdir()):
        return
    if not is_ours(folder / marker):
        raise TfbertError(
            f"{folder} holds files that this command did not write. "
            "Give --output_dir a new or empty folder."
        )
    if not overwrite:
        raise TfbertError(
            f"{folder} holds an earlier result. Choose another --output_dir, or add --overwrite."
        )


def is_ours(marker: Path) -> bool:
    # Other programs write files called manifest.json too.
    return marker.is_file() and b'"format": "tfbert ' in marker.read_bytes()


@contextmanager
def locked(path: Path, shown: Path | None = None) -> Iterator[None]:
    """Keeps other writers away. The lock ends with the process, however that ends."""
    with _opened(path) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TfbertError(
                f"Another command is writing {shown or path}. Wait for it, or write elsewhere."
            ) from None
        yield


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yields a place to write, which becomes `path` only if the block succeeds."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    (partial := _partial(target)).touch()
    with locked(partial, path):
        try:
            yield partial
            _sync(partial)
        except BaseException as error:
            partial.unlink(missing_ok=True)
            _name(error, path)
            raise
        partial.replace(target)


@contextmanager
def whole_folder(folder: Path, marker: str, overwrite: bool) -> Iterator[Path]:
    """Yields a folder to fill, which replaces `folder` only if the block succeeds."""
    target = folder.resolve()
    if Path.cwd().is_relative_to(target):
        raise TfbertError("--output_dir cannot be the current folder. Name a folder inside it.")
    (scratch := _partial(target)).mkdir(parents=True, exist_ok=True)
    with locked(scratch, folder):
        try:
            check_output_folder(folder, marker, overwrite)
            empty(scratch)  # of what a killed command left
            (new := scratch / "new").mkdir()
            yield new
            for path in new.rglob("*"):
                _sync(path)
            if target.exists():
                target.rename(scratch / "old")
            new.rename(target)
        except OSError as error:
            _name(error, folder)
            raise
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def empty(folder: Path, keep: str = "") -> None:
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        elif entry.name != keep:
            entry.unlink()


def _partial(path: Path) -> Path:
    # The name is always the same, so the next attempt takes over what a killed one left.
    return path.with_name(f".{path.name}{_PARTIAL}")


def _name(error: BaseException, output: Path) -> None:
    """A failed write, as on a full disk, does not say which file it was."""
    if isinstance(error, OSError) and error.errno and error.filename is None:
        error.filename = str(output)


def _sync(path: Path) -> None:
    # Without it, a power cut could keep the new name and lose the contents.
    with _opened(path) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
