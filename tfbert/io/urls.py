"""Recognises URLs among a job's settings, and names their local copies."""

import hashlib
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tfbert.io.console import URL_SCHEME_PATTERN
from tfbert.runtime.errors import redact_urls


def as_url(value: object) -> str | None:
    """Returns a value as a normalized URL, or None if it is no URL.

    A `Path` keeps only one of a URL's two slashes, so `s3:/bucket` counts too, unless a local
    folder is named `s3:`.
    """
    if not isinstance(value, str | Path):
        return None
    match = re.fullmatch(f"({URL_SCHEME_PATTERN}):(/+)(.+)", str(value), re.IGNORECASE)
    if not match:
        return None
    scheme, slashes, location = match.groups()
    if slashes == "/" and os.path.lexists(f"{scheme}:"):
        return None
    if "?" not in location:  # a slash may be the end of a query's value
        location = location.rstrip("/")
    return f"{scheme.lower()}://{location}"


def as_remote_url(value: object) -> str | None:
    """Returns a value as a normalized URL, or None if it is a local path or a file:// URL."""
    url = as_url(value)
    if url is None or get_scheme(url) == "file":
        return None
    return url


def get_scheme(url: str) -> str:
    """Returns the part of a URL before `://`."""
    return url.partition("://")[0]


def decode_file_url(value: Any) -> Any:
    """Returns the path that a file:// URL names. A value that is no URL is returned as it is."""
    if not as_url(value):
        return value
    path = re.sub(r"^file:(//(localhost(?=/))?)?", "", str(value), flags=re.IGNORECASE)
    return unquote(path)


def name_local_copy(url: str) -> Path:
    """Returns the relative path of a URL's local copy, such as `s3/bucket/a.csv`.

    Copies are laid out as their URLs are, so neighbours stay neighbours and patterns still match.
    A path reaches messages and files, so a hash stands in for any password or query.
    """
    # `redact_urls` takes a space for the end of a URL, so spaces are hidden from it.
    public_url = redact_urls(url.replace(" ", "\0")).replace("\0", " ")
    scheme, _, location = public_url.partition("://")
    parts = ["_" if part == ".." else part for part in location.split("/")]
    if public_url == url:
        return Path(scheme, *parts)
    # Files behind one password share a folder. Each query has its own, as it may choose the file.
    secret = url if "?" in url else url.partition("@")[0]
    digest = hashlib.sha256(secret.encode()).hexdigest()
    return Path(f"_{digest[:12]}", scheme, *parts)
