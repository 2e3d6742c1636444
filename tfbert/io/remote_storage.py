"""Lists, downloads and uploads the files at a URL, with fsspec's drivers."""

import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tfbert.io.patterns import TABLE_LOGS
from tfbert.io.urls import get_scheme, name_local_copy
from tfbert.runtime.errors import TfbertError, describe_error

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

# A bucket cannot rename a folder, so this file stands in a folder for as long as it is incomplete.
INCOMPLETE_FILE = ".sending.partial"
# The files by which a folder is known as tfbert's.
MARKER_FILES = ("grid.json", "run.json", "manifest.json", "export.json")
_SCORES_FILE = "metrics.json"

_FROM_FIRST_WILDCARD = re.compile(r"/[^/]*[*?\[].*")
_NOT_FOUND_STATUSES = (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)


def list_remote_files(url: str) -> list[str]:
    """Returns the URL of each file that a URL names, as a file, a folder or a pattern.

    The list is empty if nothing exists there.
    """
    with _explain_errors(url, "read"):
        system, path = _open_file_system(url)
        try:
            return _list_file_or_folder(system, path, url)
        except FileNotFoundError as error:
            if not get_scheme(url).startswith("http"):
                return _list_pattern_matches(system, path, url)
            # The driver for HTTP gives this error for any failure, with the real one as its cause.
            cause = error.__cause__
            if cause and getattr(cause, "status", None) not in _NOT_FOUND_STATUSES:
                raise cause from None
            return []


def _list_file_or_folder(system: "AbstractFileSystem", path: str, url: str) -> list[str]:
    info = system.info(path)
    is_object = info["type"] != "directory"
    if is_object and info["size"] != 0:
        return [url]
    # An empty object is an empty file, unless others lie under it. Then it marks a folder.
    names = [name for name in system.find(path) if name != path]
    if is_object and not names:
        return [url]
    return _to_urls(names, folder_path=path, folder_url=url)


def _list_pattern_matches(system: "AbstractFileSystem", pattern: str, url: str) -> list[str]:
    folder_url = _FROM_FIRST_WILDCARD.sub("", url)
    if folder_url == url:  # it is no pattern
        return []
    names: list[str] = []
    for name, info in system.glob(pattern, detail=True).items():
        is_folder = info["type"] == "directory"  # such as a partition, which brings its files
        names += system.find(name) if is_folder else [name]
    _, folder_path = _open_file_system(folder_url)
    if names:
        names += _find_table_logs(system, folder_path)
    return _to_urls(names, folder_path=folder_path, folder_url=folder_url)


def _find_table_logs(system: "AbstractFileSystem", folder_path: str) -> list[str]:
    """Returns a file of any versioned table's log in a folder, so that its copy is known as one."""
    names = []
    for log in TABLE_LOGS.values():
        names += system.glob(f"{folder_path}/{log}")[:1]
    return names


def _to_urls(names: Iterable[str], folder_path: str, folder_url: str) -> list[str]:
    # Some tools mark a folder with an empty object whose name ends in a slash.
    file_names = [name for name in names if not name.endswith("/")]
    return [folder_url + name.removeprefix(folder_path) for name in file_names]


def download_files(urls: Iterable[str], folder: Path) -> None:
    """Downloads each file to the path of its copy in the folder, unless it is there already."""
    for url in urls:
        local_path = folder / name_local_copy(url)
        if local_path.is_file():
            continue
        local_path.parent.mkdir(parents=True, exist_ok=True)
        with _explain_errors(url, "read"):
            system, path = _open_file_system(url)
            system.get_file(path, str(local_path))


class _FileStamp(NamedTuple):
    """What changes when a local file is written or replaced."""

    inode: int
    size: int
    modified_ns: int


class RemoteOutput:
    """An output at a URL. A job writes to its local copy, and `upload` sends what has changed."""

    def __init__(self, url: str, local_path: Path) -> None:
        """Takes whatever `local_path` holds by now to have been downloaded from the URL."""
        self.url = url
        self.local_path = local_path
        self._uploaded = self._stamp_files()

    def check_writable(self, is_folder: bool) -> None:
        """Writes and removes an empty file, so that a job fails now and not after hours of work."""
        with _explain_errors(self.url, "write to"):
            system, path = _open_file_system(self.url)
            if not is_folder and "/" not in path:
                raise TfbertError(f"{self.url} is a bucket. Give --output_file a file in it.")
            folder = path if is_folder else path.rpartition("/")[0]
            probe = f"{folder}/.probe-{secrets.token_hex(8)}.partial"  # a name that no file has
            _write_empty_file(system, probe)
            _remove_file(system, probe)

    def upload(self) -> bool:
        """Makes the URL hold what the local copy holds, and returns whether anything changed."""
        stamps = self._stamp_files()
        changed = [file for file, stamp in stamps.items() if stamp != self._uploaded.get(file)]
        removed = self._uploaded.keys() - stamps.keys()
        if not changed and not removed:
            return False

        is_folder = self.local_path.is_dir()
        with _explain_errors(self.url, "write to"):
            system, path = _open_file_system(self.url)
            if is_folder:
                _write_empty_file(system, f"{path}/{INCOMPLETE_FILE}")
            for file in sorted(changed, key=_rank_for_upload):
                remote_path = path + self._get_relative_name(file)
                _make_parent(system, remote_path)
                system.put_file(str(file), remote_path)
                self._uploaded[file] = stamps[file]
            for file in removed:  # such as the checkpoint, without which a run counts as finished
                _remove_file(system, path + self._get_relative_name(file))
                del self._uploaded[file]
            if is_folder:
                _remove_file(system, f"{path}/{INCOMPLETE_FILE}")
        return True

    def _get_relative_name(self, file: Path) -> str:
        """Returns "/name" for a file in an output folder, and "" for an output that is a file."""
        return str(file).removeprefix(str(self.local_path))

    def _stamp_files(self) -> dict[Path, _FileStamp]:
        stamps = {}
        for file in (self.local_path, *self.local_path.rglob("*")):
            with suppress(FileNotFoundError):  # a grid's job may be writing
                if file.is_file() and file.suffix != ".partial":
                    stat = file.stat()
                    stamps[file] = _FileStamp(stat.st_ino, stat.st_size, stat.st_mtime_ns)
        return stamps


def _rank_for_upload(file: Path) -> int:
    """Puts markers first and scores last.

    After a kill at any point, the folder is then known as tfbert's, and a run that is incomplete
    does not pass for finished.
    """
    if file.name in MARKER_FILES:
        return 0
    return 2 if file.name == _SCORES_FILE else 1


def _write_empty_file(system: "AbstractFileSystem", path: str) -> None:
    _make_parent(system, path)
    system.pipe_file(path, b"")


def _make_parent(system: "AbstractFileSystem", path: str) -> None:
    # Without this check, S3's driver would create a bucket whose name is mistyped.
    bucket = path[: path.find("/", 1)]
    if system.exists(bucket):
        system.makedirs(path.rpartition("/")[0], exist_ok=True)


def _remove_file(system: "AbstractFileSystem", path: str) -> None:
    with suppress(FileNotFoundError):
        system.rm_file(path)


def _open_file_system(url: str) -> tuple["AbstractFileSystem", str]:
    """Returns the file system of a URL, and the URL's path within it."""
    import fsspec  # most jobs have no URL, and need not wait for it

    problem = describe_missing_driver(url)
    if problem:
        raise TfbertError(problem)
    system, path = fsspec.url_to_fs(url)
    system.invalidate_cache()  # another machine may have written since an earlier job
    return system, path.rstrip("/")


def describe_missing_driver(url: str) -> str | None:
    """Returns a message for the user if no installed driver can open the URL, and else None."""
    from fsspec.registry import get_filesystem_class, known_implementations

    scheme = get_scheme(url)
    try:
        get_filesystem_class(scheme)
    except ValueError:
        return f"{url} is a URL of a kind that fsspec does not know. Check its start."
    except ImportError:
        package = known_implementations[scheme]["class"].split(".")[0]
        if package == "fsspec":  # the driver is built in, and needs one of fsspec's extras
            extra = "http" if scheme == "https" else scheme
            package = f'"fsspec[{extra}]"'
        return f"{url} needs a driver. Install it with: pip install {package}"
    return None


@contextmanager
def _explain_errors(url: str, action: str) -> Iterator[None]:
    """Turns any failure of a driver into a `TfbertError` that names the URL."""
    try:
        yield
    except TfbertError:
        raise
    except Exception as error:  # the drivers' failures share no base class
        raise TfbertError(
            f"Could not {action} {url} ({describe_error(error)}). "
            "Check the URL and your credentials."
        ) from None  # a traceback would show the driver's error, which may quote a secret
