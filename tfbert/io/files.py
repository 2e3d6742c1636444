"""Names, finds and fingerprints local files."""

import glob
import hashlib
import re
from pathlib import Path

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
    existing_part = Path()
    for path in (pattern, *pattern.parents):
        if path.exists():
            existing_part = path
            break
    escaped = Path(glob.escape(str(existing_part))) / pattern.relative_to(existing_part)
    names = sorted(glob.glob(str(escaped)))  # noqa: PTH207
    return [Path(name) for name in names if Path(name).is_file()]


def sha256(path: Path) -> str:
    """Returns the SHA-256 checksum of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


slug = slugify  # MOVED
checkpoint_prefix = strip_checkpoint_suffix  # MOVED
matching = find_input_files  # MOVED
from tfbert.io.json_and_toml import write_json as write_json  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.json_and_toml import read_json as read_json  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.json_and_toml import read_toml as read_toml  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.locks import lock_output as locked  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.vocabulary_files import save_vocabulary as save_vocabulary  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.vocabulary_files import find_vocabulary_file as vocabulary_file  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.vocabulary_files import read_vocabulary as read_vocabulary  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.vocabulary_files import read_tokens as read_tokens  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.vocabulary_files import make_vocabulary as make_vocabulary  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.vocabulary_files import build_wordpiece_json as wordpiece_fields  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.output_file import check_output_file as check_output_file  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.output_file import check_disk_space as check_room  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.output_file import atomic_file as whole_file  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.output_folder import find_unused_folder as unused_folder  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.output_folder import create_unused_folder as new_folder  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.output_folder import STAGING_FOLDER as STAGING  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.output_folder import FolderFormat as FolderFormat  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.output_folder import is_tfbert_marker as is_ours  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.output_folder import check_output_folder as check_output_folder  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.output_folder import check_inputs_survive as check_inputs_stay  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.output_folder import atomic_folder as whole_folder  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.output_folder import create_staging_folder as new_staging  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.output_folder import replace_with_staged as put_in_place  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.output_folder import is_being_replaced as is_replacing  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.output_folder import finish_replacing as finish_replacing  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.output_folder import list_files as files_in  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
from tfbert.io.output_folder import remove_files as remove_files  # noqa: E402, E501, F401, F811, I001, RUF100  # fmt: skip  # MOVED
