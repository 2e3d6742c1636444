"""Names, finds and fingerprints local files."""

import glob
import hashlib
import re
from pathlib import Path

from tfbert.io.patterns import split_pattern
from tfbert.runtime.errors import TfbertError


def slugify(name: str) -> str:
    """Returns a form of the name that is safe for a folder."""
    return re.sub(r"[^\w-]+", "_", name).strip("_-")


def strip_checkpoint_suffix(name: str) -> str:
    """Returns a TensorFlow checkpoint's prefix, given one of its files or the prefix itself."""
    return re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", name)


def find_input_files(patterns: Path, flag: str) -> list[Path]:
    """Returns the files that a flag names, each once.

    As in Google's scripts, its value is one file, or glob patterns with commas between them.
    """
    if patterns.is_file():
        return [patterns]
    files = []
    for pattern in str(patterns).split(","):
        matches = _glob_files(Path(pattern))
        if not matches:
            raise TfbertError(f"{pattern} does not exist. Check the path given to {flag}.")
        files += matches
    return list(dict.fromkeys(files))


def _glob_files(pattern: Path) -> list[Path]:
    # The part of the pattern that exists is taken literally, as a folder's name may hold brackets.
    existing_part, rest = split_pattern(pattern)
    escaped = Path(glob.escape(str(existing_part))) / rest
    names = sorted(glob.glob(str(escaped)))  # noqa: PTH207
    return [Path(name) for name in names if Path(name).is_file()]


def sha256(path: Path) -> str:
    """Returns the SHA-256 checksum of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
