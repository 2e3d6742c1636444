"""Lets jobs read and write URLs.

While a job runs, each URL has a copy in a temporary folder, so all other code sees local files.
Inputs are downloaded first, and outputs are uploaded at the end.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit

from tfbert.io.console import URL_COPIES_PREFIX, URL_SCHEME_PATTERN, restore_urls, say, warn
from tfbert.io.files import strip_checkpoint_suffix
from tfbert.io.output_folder import find_unused_folder, foreign_folder_error
from tfbert.io.receipt_names import FOLDER_RECEIPT, name_file_receipt
from tfbert.io.remote_storage import (
    INCOMPLETE_FILE,
    MARKER_FILES,
    RemoteOutput,
    describe_missing_driver,
    download_files,
    list_remote_files,
)
from tfbert.io.status import write_status
from tfbert.io.urls import as_remote_url, as_url, decode_file_url, get_scheme, name_local_copy
from tfbert.runtime.errors import TfbertError, redact_urls
from tfbert.settings.base import Settings
from tfbert.settings.table import TABLE_FLAGS

_Job = TypeVar("_Job", bound=Callable[..., Any])

# The settings that name a job's inputs.
_FILE_SETTINGS = (*TABLE_FLAGS, "dataset", "records", "vocab_file", "bert_config_file", "file")
MODEL_SETTINGS = ("model", "init_checkpoint", "run", "teacher")

_HUB_SCHEMES = ("http", "https", "hf", "kaggle", "modelscope")  # their models have own loaders
FILES_BESIDE_A_CHECKPOINT = ("bert_config.json", "config.json", "vocab.txt")


class _LocalCopies:
    """The copies of one job's URLs. Their temporary folder is made only if there is a URL."""

    def __init__(self) -> None:
        self.fetched_urls: set[str] = set()
        self.outputs: list[RemoteOutput] = []
        self.receipts: list[RemoteOutput] = []  # of outputs that are files
        self._folder: Path | None = None

    @property
    def folder(self) -> Path:
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix=URL_COPIES_PREFIX))
        return self._folder

    def get_path(self, url: str) -> Path:
        """Returns where the copy of a URL lies."""
        return self.folder / name_local_copy(url)

    def fetch(self, url: str, file_urls: list[str]) -> None:
        """Downloads the files that a URL names."""
        download_files(file_urls, self.folder)
        self.fetched_urls.add(url)

    def remove(self) -> None:
        """Deletes all copies."""
        if self._folder is not None:
            shutil.rmtree(self._folder, ignore_errors=True)


_CURRENT_COPIES: ContextVar[_LocalCopies] = ContextVar("copies")


def takes_urls(output: str) -> Callable[[_Job], _Job]:
    """Decorates a job so that its inputs and its output may be URLs.

    `output` is the name of the setting that says where the job writes. If that is a URL, a job that
    returns a path returns a URL instead.
    """

    def decorate(job: _Job) -> _Job:
        @wraps(job)
        def run_on_copies(settings: Settings) -> Any:
            output_value = getattr(settings, output)
            with local_copies():
                output_path = localize_output(output_value, is_folder=output != "output_file")
                values = localize_settings(vars(settings) | {output: output_path})
                result = job(replace(settings, **values))
            output_url = as_url(output_value)
            if output_url and isinstance(result, Path) and as_url(restore_urls(str(result))):
                return output_url + str(result).removeprefix(output_path)
            return result

        return cast(_Job, run_on_copies)

    return decorate


@contextmanager
def local_copies() -> Iterator[None]:
    """Lets URLs have local copies within the block. At its end, outputs are uploaded."""
    copies = _LocalCopies()
    token = _CURRENT_COPIES.set(copies)
    try:
        yield
    except TfbertError as error:
        error.args = (restore_urls(str(error)),)  # with URLs in place of the paths of their copies
        _try_uploading_outputs()  # a grid with a failed run still has its report
        raise
    else:
        for output in copies.outputs:
            _upload_or_keep(output)
        _try_uploading(copies.receipts)
    finally:
        _CURRENT_COPIES.reset(token)
        copies.remove()


def localize_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a job's settings with a local copy in place of each input that is a URL."""
    localized = dict(values)
    for name, value in values.items():
        if name in MODEL_SETTINGS and isinstance(value, tuple):
            localized[name] = tuple(localize_model(model, may_be_preset=False) for model in value)
        elif name in MODEL_SETTINGS:
            localized[name] = localize_model(value, may_be_preset=name == "model")
        elif name in _FILE_SETTINGS:
            localized[name] = localize_input(value)
    return localized


def localize_input(value: Any) -> Any:
    """Downloads an input that is a URL, and returns the path of its copy.

    Several URLs may have commas between them. A value that is no URL is returned as it is.
    """
    if isinstance(value, str):
        parts = re.split(f",(?={URL_SCHEME_PATTERN}://)", value)
        if len(parts) > 1:
            return ",".join(localize_input(part) for part in parts)
    url = as_remote_url(value)
    if url is None:
        return decode_file_url(value)

    copies = _CURRENT_COPIES.get()
    if url not in copies.fetched_urls:
        file_urls = list_remote_files(url)
        if f"{url}/{INCOMPLETE_FILE}" in file_urls:
            raise TfbertError(
                f"{url} is incomplete. Wait for the command that writes it or, if that was "
                "stopped, repeat it."
            )
        copies.fetch(url, file_urls)
    return str(copies.get_path(url))


def localize_model(value: Any, may_be_preset: bool = True) -> Any:
    """Downloads a model from a bucket, and returns the path of its copy.

    A local path, a model's name and a hub's URL are returned as they are. With `may_be_preset`, so
    is a gs:// URL for which no driver is installed, because KerasHub reads its presets by itself.
    """
    url = as_url(value)
    if url is None or get_scheme(url) in _HUB_SCHEMES:
        return value
    if may_be_preset and get_scheme(url) == "gs":
        problem = describe_missing_driver(url)
        if problem:
            warn(f"{problem}\nWithout it, only a KerasHub preset can be read there.")
            return url
    local_path = localize_input(value)
    if as_remote_url(value) and not Path(local_path).is_dir():
        _fetch_checkpoint_files(url)
    return local_path


def _fetch_checkpoint_files(url: str) -> None:
    """Downloads the files of a TensorFlow checkpoint, and the config and vocabulary beside it."""
    prefix = strip_checkpoint_suffix(url)
    localize_input(f"{prefix}.index")
    localize_input(f"{prefix}.data-*")
    folder_url = url.rpartition("/")[0]
    for name in FILES_BESIDE_A_CHECKPOINT:
        localize_input(f"{folder_url}/{name}")


def localize_output(value: Any, is_folder: bool) -> Any:
    """Returns the local path that a job writes to, for an output that may be a URL.

    The copy starts with what the URL holds, so the job resumes or refuses as it does on a disk.
    """
    url = as_remote_url(value)
    if url is None:
        return decode_file_url(value)
    copies = _CURRENT_COPIES.get()
    all_urls = list_remote_files(url)
    file_urls = [file for file in all_urls if not file.endswith(".partial")]
    # A receipt counts for nothing in a folder that was not sent whole, or that has been emptied.
    receipt_url = f"{url}/{FOLDER_RECEIPT}"
    if f"{url}/{INCOMPLETE_FILE}" in all_urls or file_urls == [receipt_url]:
        file_urls = [file for file in file_urls if file != receipt_url]

    # A folder that tfbert did not write may be a whole bucket, so it is refused without a download.
    url_is_folder = bool(file_urls) and file_urls != [url]
    if url_is_folder and not is_folder:
        raise TfbertError(f"{url} is a folder. Give --output_file the name of a file.")
    if url_is_folder and not any(f"{url}/{name}" in file_urls for name in MARKER_FILES):
        raise foreign_folder_error(url)

    copies.fetch(url, file_urls)
    output = RemoteOutput(url, copies.get_path(url))
    copies.outputs.append(output)
    output.check_writable(is_folder)
    if not is_folder and "?" not in url:  # a query is for one file alone
        _localize_file_receipt(url, has_file=bool(file_urls))
    return str(output.local_path)


def _localize_file_receipt(file_url: str, *, has_file: bool) -> None:
    """Downloads any receipt beside an output file, and has a new one uploaded after that file."""
    copies = _CURRENT_COPIES.get()
    folder_url, _, name = file_url.rpartition("/")
    url = f"{folder_url}/{name_file_receipt(name)}"
    if has_file:
        copies.fetch(url, list_remote_files(url))
    copies.receipts.append(RemoteOutput(url, copies.get_path(url)))


def localize_relative(folder: Path, name: str) -> Path:
    """Returns the local path of a file that a task file or a grid file in `folder` names.

    If the name is a URL, or the folder is the copy of one, the file is downloaded.
    """
    if as_url(name):
        return Path(localize_input(name))
    is_folder_a_copy = restore_urls(f"{folder}/") != f"{folder}/"
    if Path(name).is_absolute() or not is_folder_a_copy:
        return folder / name
    url = restore_urls(os.path.normpath(folder / name))
    return Path(localize_input(_add_credentials(url) or url))


def localize_stored_path(stored: str) -> str:
    """Returns the local form of a path that a run has stored.

    A URL is downloaded only if it lies in a bucket that the user has named for this job.
    """
    url = as_url(stored)
    if url is None:
        return stored
    allowed_url = _add_credentials(url)
    return localize_input(allowed_url) if allowed_url else stored


def _add_credentials(url: str) -> str | None:
    """Returns a URL with any password that the job was given for its bucket.

    The result is None for a bucket that the job was not given at all.
    """
    wanted = urlsplit(url)
    copies = _CURRENT_COPIES.get(_LocalCopies())
    for given_url in sorted(copies.fetched_urls):
        given = urlsplit(redact_urls(given_url))
        if given.scheme == wanted.scheme and given.netloc == wanted.netloc:
            bucket_with_password = given_url.partition("?")[0].removesuffix(given.path)
            return bucket_with_password + url.removeprefix(f"{wanted.scheme}://{wanted.netloc}")
    return None


def upload_outputs() -> None:
    """Uploads the outputs as they stand, so that another machine could resume from here."""
    write_status("saved", "")
    _try_uploading_outputs()


def _try_uploading_outputs() -> None:
    copies = _CURRENT_COPIES.get(_LocalCopies())
    _try_uploading(copies.outputs)


def _try_uploading(outputs: list[RemoteOutput]) -> None:
    for output in outputs:
        try:
            output.upload()
        except TfbertError as error:
            warn(str(error))  # the next try may succeed


def _upload_or_keep(output: RemoteOutput) -> None:
    """Uploads a finished output. If that fails, the output is moved into the current folder."""
    try:
        has_changed = output.upload()
    except TfbertError as error:
        kept_path = find_unused_folder(Path(), "unsent") / output.local_path.name
        kept_path.parent.mkdir()
        shutil.move(output.local_path, kept_path)
        raise TfbertError(f"{error} The result is kept in {kept_path}.") from error
    if has_changed:
        say(f"Uploaded the result to {output.url}.")
