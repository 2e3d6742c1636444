"""The local copies of the job that is running."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tfbert import status
from tfbert.buckets.drivers import missing_driver
from tfbert.buckets.fetching import download, files_at
from tfbert.buckets.sending import MARKERS, SENDING, Destination
from tfbert.console import say, warn
from tfbert.errors import TfbertError, redacted
from tfbert.files import checkpoint_prefix
from tfbert.folders import foreign_folder
from tfbert.outputs import unused_folder
from tfbert.urls import COPIES, SCHEME, as_url, copy_name, file_path, scheme_of, shown

_HUBS = ("http", "https", "hf", "kaggle", "modelscope")  # whose models have loaders of their own
_BESIDE_A_CHECKPOINT = ("bert_config.json", "config.json", "vocab.txt")


@dataclass
class _Copies:
    fetched: set[str] = field(default_factory=set)
    destinations: list[Destination] = field(default_factory=list)

    @cached_property
    def scratch(self) -> Path:
        return Path(tempfile.mkdtemp(prefix=COPIES))


_CURRENT: ContextVar[_Copies] = ContextVar("copies")


@contextmanager
def local_copies() -> Iterator[None]:
    """Within the block, URLs have copies. At its end, those of outputs are sent."""
    token = _CURRENT.set(copies := _Copies())
    try:
        yield
    except TfbertError as error:
        error.args = (shown(str(error)),)
        _try_sending()  # a grid with a failed run still has its report
        raise
    else:
        for each in copies.destinations:
            _send_or_keep(each)
    finally:
        _CURRENT.reset(token)
        if "scratch" in vars(copies):
            shutil.rmtree(copies.scratch, ignore_errors=True)


def local(value: Any) -> Any:
    """The copy of an input, or of several with commas between them. What is no URL stays."""
    if isinstance(value, str) and (parts := re.split(f",(?={SCHEME}://)", value))[1:]:
        return ",".join(map(local, parts))
    if (url := _remote(value)) is None:
        return _without_scheme(value)
    copies = _CURRENT.get()
    if url not in copies.fetched:
        if f"{url}/{SENDING}" in (files := files_at(url)):
            raise TfbertError(
                f"{url} is incomplete. Wait for the command that writes it or, if that was "
                "stopped, repeat it."
            )
        _fetch(url, files)
    return str(copies.scratch / copy_name(url))


def local_model(value: Any, may_be_preset: bool = True) -> Any:
    if (url := as_url(value)) is None or scheme_of(url) in _HUBS:
        return value
    if may_be_preset and scheme_of(url) == "gs" and (problem := missing_driver(url)):
        warn(f"{problem}\nWithout it, only a KerasHub preset can be read there.")
        return url
    if not Path(place := local(value)).is_dir() and _remote(value):
        for name in ("index", "data-*"):
            local(f"{checkpoint_prefix(url)}.{name}")
        for name in _BESIDE_A_CHECKPOINT:
            local(f"{url.rpartition('/')[0]}/{name}")
    return place


def local_output(value: Any, is_folder: bool) -> Any:
    """Where to write. It holds what the URL holds, so that a job resumes or refuses as usual."""
    if (url := _remote(value)) is None:
        return _without_scheme(value)
    copies, files = _CURRENT.get(), [f for f in files_at(url) if not f.endswith(".partial")]
    if files and files != [url] and not (is_folder and _is_ours(url, files)):
        # It may be a whole bucket, so it is refused unseen.
        is_file = f"{url} is a folder. Give --output_file the name of a file."
        raise foreign_folder(url) if is_folder else TfbertError(is_file)
    _fetch(url, files)
    copies.destinations.append(destination := Destination(url, copies.scratch / copy_name(url)))
    destination.check_writable(is_folder)
    return str(destination.place)


def beside(folder: Path, name: str) -> Path:
    """What a file in that folder means by the name. If the folder is a copy, so is this."""
    if as_url(name):
        return Path(local(name))
    if Path(name).is_absolute() or shown(f"{folder}/") == f"{folder}/":
        return folder / name
    url = shown(os.path.normpath(folder / name))
    return Path(local(_with_password(url) or url))


def recalled(stored: str) -> str:
    """A path that a run has stored. A URL is followed only within a bucket that the user named."""
    url = as_url(stored)
    return local(known) if url and (known := _with_password(url)) else stored


def _with_password(url: str) -> str | None:
    """The URL with any password that the job was given for its bucket. None for another bucket."""
    bucket = urlsplit(url)[:2]
    for given in sorted(_CURRENT.get(_Copies()).fetched):
        if urlsplit(redacted(given))[:2] == bucket:
            path = urlsplit(redacted(given)).path
            return given.partition("?")[0].removesuffix(path) + url.removeprefix("://".join(bucket))
    return None


def saved() -> None:
    """Sends the outputs as they stand, so that another machine could carry on from here."""
    status.note("saved", "")
    _try_sending()


def _try_sending() -> None:
    for each in _CURRENT.get(_Copies()).destinations:
        try:
            each.send()
        except TfbertError as error:
            warn(str(error))  # the next try may succeed


def _remote(value: object) -> str | None:
    return url if (url := as_url(value)) and scheme_of(url) != "file" else None


def _without_scheme(value: Any) -> Any:
    return file_path(value) if as_url(value) else value


def _is_ours(url: str, files: list[str]) -> bool:
    return any(f"{url}/{name}" in files for name in MARKERS)


def _fetch(url: str, files: list[str]) -> None:
    copies = _CURRENT.get()
    download(files, copies.scratch)
    copies.fetched.add(url)


def _send_or_keep(destination: Destination) -> None:
    try:
        if destination.send():
            say(f"Sent it to {destination.url}.")
    except TfbertError as error:
        kept = unused_folder(Path(), "unsent") / destination.place.name
        kept.parent.mkdir()
        shutil.move(destination.place, kept)
        raise TfbertError(f"{error} The result is kept in {kept}.") from error
