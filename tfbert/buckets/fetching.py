"""Copying in: the file, the folder or the files of a pattern that a URL names."""

import re
from collections.abc import Iterable
from http import HTTPStatus
from pathlib import Path

from tfbert.buckets.drivers import file_system, reaching
from tfbert.urls import copy_name, scheme_of

_PATTERN_PARTS = re.compile(r"/[^/]*[*?\[].*")
_ABSENT = (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)


def files_at(url: str) -> list[str]:
    """The URL of each file. There are none where nothing exists."""
    with reaching(url, "read"):
        system, path = file_system(url)
        try:
            if (info := system.info(path))["type"] != "directory" and info["size"] != 0:
                return [url]
            # An empty object may also be the mark of a folder.
            base, names = url, [name for name in system.find(path) if name != path]
            if not names and info["type"] != "directory":
                return [url]
        except FileNotFoundError as error:
            # The driver for HTTP gives this error for any failure, with the real one as its cause.
            cause = error.__cause__ if scheme_of(url).startswith("http") else None
            if cause and getattr(cause, "status", None) not in _ABSENT:
                raise cause from None
            if scheme_of(url).startswith("http") or (base := _PATTERN_PARTS.sub("", url)) == url:
                return []
            matches = system.glob(path, detail=True)
            names = [name for name, info in matches.items() if info["type"] != "directory"]
            path = file_system(base)[1]
    # Some tools mark a folder with an empty object whose name ends in a slash.
    return [base + name.removeprefix(path) for name in names if not name.endswith("/")]


def download(urls: Iterable[str], scratch: Path) -> None:
    for url in urls:
        if not (place := scratch / copy_name(url)).is_file():
            place.parent.mkdir(parents=True, exist_ok=True)
            with reaching(url, "read"):
                system, path = file_system(url)
                system.get_file(path, str(place))
