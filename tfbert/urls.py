"""Which names are URLs, and the names of their local copies."""

import os
import re
import tempfile
from pathlib import Path

COPIES = "tfbert-urls-"  # starts the name of a temporary folder that holds a job's copies
SCHEME = r"[a-z][a-z0-9+]+"


def as_url(value: object) -> str | None:
    """A `Path` keeps one of a URL's two slashes, so that form counts too."""
    parts = isinstance(value, str | Path) and re.fullmatch(f"({SCHEME}):(/+)(.+)", str(value), re.I)
    if not parts or (parts[2] == "/" and os.path.lexists(f"{parts[1]}:")):
        return None
    return f"{parts[1].lower()}://{parts[3].rstrip('/')}"


def scheme_of(url: str) -> str:
    return url.partition("://")[0]


def shown(text: str) -> str:
    """With each copy's URL in place of its path, which means nothing once the job has ended."""
    if COPIES not in text:
        return text
    folder = re.escape(str(Path(tempfile.gettempdir(), COPIES)))
    return re.sub(rf"{folder}\w+/({SCHEME})/", r"\1://", text)
