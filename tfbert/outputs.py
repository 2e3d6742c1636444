"""Files that are whole or absent, have one writer, and are never overwritten unasked."""

import fcntl
import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from tfbert.errors import TfbertError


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


def check_output_file(path: Path, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "a pipe or a device"
        raise TfbertError(f"{path} is {kind}. Give --output_file the name of a file.")
    if same_file([path], inputs):
        raise TfbertError(
            f"This command reads {path}, and --overwrite never replaces an input. "
            "Choose another --output_file."
        )
    if path.exists() and not overwrite:
        raise TfbertError(f"{path} exists. Choose another --output_file, or add --overwrite.")


def check_room(folder: Path, size: int) -> None:
    """Fails as a write of this many bytes would: on a full disk, or past a quota."""
    with TemporaryFile(dir=folder) as file:
        for _ in range(-(-size // 2**20)):
            file.write(bytes(2**20))


def same_file(paths: Iterable[Path], inputs: Iterable[object]) -> Path | None:
    """The first of the inputs that is one of these paths. An input that is no path is none."""
    present = [path for path in paths if path.exists()]
    given = (Path(each) for each in inputs if isinstance(each, str | Path))
    return next((a for a in given if a.exists() and any(map(a.samefile, present))), None)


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
    (partial := partial_path(target)).touch()
    with locked(partial, path):
        try:
            yield partial
            sync(partial)
        except BaseException as error:
            partial.unlink(missing_ok=True)
            name_output(error, path)
            raise
        partial.replace(target)


def partial_path(path: Path) -> Path:
    # The name is always the same, so the next attempt takes over what a killed one left.
    return path.with_name(f".{path.name}.partial")


def name_output(error: BaseException, output: Path) -> None:
    """A failed write, as on a full disk, does not say which file it was."""
    if isinstance(error, OSError) and error.errno and error.filename is None:
        error.filename = str(output)


def sync(path: Path) -> None:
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
