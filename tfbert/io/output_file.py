"""Writes an output file atomically: it is whole or absent, and is never overwritten unasked."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from tfbert.io.locks import flush_to_disk, lock_output
from tfbert.io.patterns import would_cover
from tfbert.runtime.errors import TfbertError

_MEBIBYTE = 2**20


def check_output_file(path: Path, overwrite: bool, inputs: Iterable[object]) -> None:
    """Refuses a path that is no regular file, is among the inputs, or exists without overwrite."""
    inputs = list(inputs)
    if path.exists() and not path.is_file():
        description = "a folder" if path.is_dir() else "a pipe or a device"
        raise TfbertError(f"{path} is {description}. Give --output_file the name of a file.")
    if find_input_among([path], inputs):
        raise TfbertError(
            f"This command reads {path}, and --overwrite never replaces an input. "
            "Choose another --output_file."
        )
    for value in inputs:
        if isinstance(value, str | Path) and would_cover(Path(value), path):
            raise TfbertError(
                f"{path} would lie among the files of {value}, which this command reads. "
                "Choose an --output_file somewhere else."
            )
    if path.exists() and not overwrite:
        raise TfbertError(f"{path} exists. Choose another --output_file, or add --overwrite.")


def find_input_among(paths: Iterable[Path], inputs: Iterable[object]) -> Path | None:
    """Returns the first input that is the same file as one of the paths, or None.

    Inputs that are no paths, such as data frames, are skipped.
    """
    existing_paths = [path for path in paths if path.exists()]
    for value in inputs:
        if not isinstance(value, str | Path):
            continue
        input_path = Path(value)
        if input_path.exists() and any(input_path.samefile(path) for path in existing_paths):
            return input_path
    return None


def check_disk_space(folder: Path, size: int) -> None:
    """Fails as writing `size` bytes into the folder would: on a full disk, or past a quota."""
    with TemporaryFile(dir=folder) as file:
        for _ in range(math.ceil(size / _MEBIBYTE)):
            file.write(bytes(_MEBIBYTE))


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write, which becomes `path` only if the block succeeds."""
    target = path.resolve()  # so that a link is written through, and not replaced
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = get_partial_path(target)
    partial.touch()
    with lock_output(partial, name=path):
        try:
            yield partial
            flush_to_disk(partial)
        except BaseException as error:
            partial.unlink(missing_ok=True)
            add_file_name(error, path)
            raise
        partial.replace(target)


def get_partial_path(path: Path) -> Path:
    """Returns where an output lies while it is being written.

    The name is always the same, so the next attempt takes over what a killed one left.
    """
    return path.with_name(f".{path.name}.partial")


def add_file_name(error: BaseException, output: Path) -> None:
    """Names the output in an OSError that names no file, as that of a full disk does not."""
    if isinstance(error, OSError) and error.errno and error.filename is None:
        error.filename = str(output)
