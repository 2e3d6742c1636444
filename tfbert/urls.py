"""Which names are URLs, and the names of their local copies."""

import hashlib
import os
import re
import tempfile
from pathlib import Path
from urllib.parse import unquote

from tfbert.errors import redacted

COPIES = "tfbert-urls-"  # starts the name of a temporary folder that holds a job's copies
SCHEME = r"[a-z][a-z0-9+]+"


def as_url(value: object) -> str | None:
    """A `Path` keeps one of a URL's two slashes, so that form counts too."""
    parts = isinstance(value, str | Path) and re.fullmatch(f"({SCHEME}):(/+)(.+)", str(value), re.I)
    if not parts or (parts[2] == "/" and os.path.lexists(f"{parts[1]}:")):
        return None
    return f"{parts[1].lower()}://{parts[3] if '?' in parts[3] else parts[3].rstrip('/')}"


def scheme_of(url: str) -> str:
    return url.partition("://")[0]


def file_path(url: object) -> str:
    """The path that a file:// URL names."""
    return unquote(re.sub(r"^file:(//(localhost(?=/))?)?", "", str(url), flags=re.I))


def copy_name(url: str) -> Path:
    """Copies are laid out as their URLs are, so neighbours and patterns hold among them.

    A path reaches messages and files, so a hash stands for what is secret.
    """
    public = redacted(url.replace(" ", "\0")).replace("\0", " ")
    scheme, _, rest = public.partition("://")
    parts = ("_" if part == ".." else part for part in rest.split("/"))
    if public == url:
        return Path(scheme, *parts)
    secrets = url.partition("@")[0] if "?" not in url else url
    return Path(f"_{hashlib.sha256(secrets.encode()).hexdigest()[:12]}", scheme, *parts)


def shown(text: str) -> str:
    """With each copy's URL in place of its path, which means nothing once the job has ended."""
    if COPIES not in text:
        return text
    folder = re.escape(str(Path(tempfile.gettempdir(), COPIES)))
    return re.sub(rf"{folder}\w+/(?:_\w+/)?({SCHEME})/", r"\1://", text)
