"""Copying in: the file, the folder or the files of a pattern that a URL names."""

import re
from collections.abc import Iterable
from pathlib import Path

from tfbert.buckets.drivers import file_system, reaching
from tfbert.urls import scheme_of

_PATTERN_PARTS = re.compile(r"/[^/]*[*?\[].*")


def place_of(url: str, scratch: Path) -> Path:
    """The copies are laid out as their URLs are, so neighbours and patterns hold among them."""
    scheme, _, rest = url.partition("://")
    # The query of a signed link is no part of the file's name, and may be a secret.
    rest = rest.partition("?")[0] if scheme.startswith("http") else rest
    return Path(scratch, scheme, *("_" if part == ".." else part for part in rest.split("/")))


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
        except FileNotFoundError:
            if scheme_of(url).startswith("http") or (base := _PATTERN_PARTS.sub("", url)) == url:
                return []
            matches = system.glob(path, detail=True)
            names = [name for name, info in matches.items() if info["type"] != "directory"]
            path = file_system(base)[1]
    # Some tools mark a folder with an empty object whose name ends in a slash.
    return [base + name.removeprefix(path) for name in names if not name.endswith("/")]


def download(urls: Iterable[str], scratch: Path) -> None:
    for url in urls:
        if not (place := place_of(url, scratch)).is_file():
            place.parent.mkdir(parents=True, exist_ok=True)
            with reaching(url, "read"):
                system, path = file_system(url)
                system.get_file(path, str(place))
