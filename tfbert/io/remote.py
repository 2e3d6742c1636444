"""URLs. While a job runs, each has a local copy, so that all other code sees local files."""

import hashlib
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import unquote, urlsplit

from tfbert.io.console import COPIES, SCHEME, note_status, say, shown, warn
from tfbert.io.files import checkpoint_prefix, foreign_folder, unused_folder
from tfbert.runtime.errors import TfbertError, reason, redacted
from tfbert.settings import TABLE_FLAGS, Settings

_Job = TypeVar("_Job", bound=Callable[..., Any])

_FILES = (*TABLE_FLAGS, "dataset", "records", "vocab_file", "bert_config_file", "file")
_MODELS = ("model", "init_checkpoint", "run", "teacher")

_HUBS = ("http", "https", "hf", "kaggle", "modelscope")  # whose models have loaders of their own
_BESIDE_A_CHECKPOINT = ("bert_config.json", "config.json", "vocab.txt")

_PATTERN_PARTS = re.compile(r"/[^/]*[*?\[].*")
_ABSENT = (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)

# A bucket cannot rename a folder, so this file stands in one for as long as it is incomplete.
SENDING = ".sending.partial"
# After a kill at any point, a folder is known as ours, and a run does not pass for finished.
MARKERS, _SENT_LAST = ("grid.json", "run.json", "manifest.json", "export.json"), "metrics.json"


def takes_urls(output: str) -> Callable[[_Job], _Job]:
    """`output` is the setting that says where the job writes. For a URL, it returns a URL."""

    def decorate(job: _Job) -> _Job:
        @wraps(job)
        def on_copies(settings: Settings) -> Any:
            with local_copies():
                values = dict(vars(settings))
                values[output] = place = local_output(values[output], output != "output_file")
                result = job(replace(settings, **with_copies(values)))
            url = as_url(getattr(settings, output))
            if url and isinstance(result, Path) and as_url(shown(str(result))):
                return url + str(result).removeprefix(place)
            return result

        return cast(_Job, on_copies)

    return decorate


def with_copies(values: Mapping[str, Any]) -> dict[str, Any]:
    copies = dict(values)
    for name, value in values.items():
        if name in _MODELS and isinstance(value, tuple):
            copies[name] = tuple(local_model(each, may_be_preset=False) for each in value)
        elif name in _MODELS:
            copies[name] = local_model(value, may_be_preset=name == "model")
        elif name in _FILES:
            copies[name] = local(value)
    return copies


@dataclass
class _Copies:
    fetched: set[str] = field(default_factory=set)
    destinations: list["Destination"] = field(default_factory=list)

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
    is_ours = is_folder and any(f"{url}/{name}" in files for name in MARKERS)
    if files and files != [url] and not is_ours:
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


def stored_path(stored: str) -> str:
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


def send_outputs() -> None:
    """Sends the outputs as they stand, so that another machine could carry on from here."""
    note_status("saved", "")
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
    """The path that a file:// URL names. What is no URL stays."""
    if not as_url(value):
        return value
    return unquote(re.sub(r"^file:(//(localhost(?=/))?)?", "", str(value), flags=re.I))


def _fetch(url: str, files: list[str]) -> None:
    copies = _CURRENT.get()
    download(files, copies.scratch)
    copies.fetched.add(url)


def _send_or_keep(destination: "Destination") -> None:
    try:
        if destination.send():
            say(f"Sent it to {destination.url}.")
    except TfbertError as error:
        kept = unused_folder(Path(), "unsent") / destination.place.name
        kept.parent.mkdir()
        shutil.move(destination.place, kept)
        raise TfbertError(f"{error} The result is kept in {kept}.") from error


def as_url(value: object) -> str | None:
    """A `Path` keeps one of a URL's two slashes, so that form counts too."""
    parts = isinstance(value, str | Path) and re.fullmatch(f"({SCHEME}):(/+)(.+)", str(value), re.I)
    if not parts or (parts[2] == "/" and os.path.lexists(f"{parts[1]}:")):
        return None
    return f"{parts[1].lower()}://{parts[3] if '?' in parts[3] else parts[3].rstrip('/')}"


def scheme_of(url: str) -> str:
    return url.partition("://")[0]


def copy_name(url: str) -> Path:
    """Copies are laid out as their URLs are, so neighbours and patterns hold among them.

    A path reaches messages and files, so a hash stands for what is secret.
    """
    public = redacted(url.replace(" ", "\0")).replace("\0", " ")
    scheme, _, rest = public.partition("://")
    parts = ("_" if part == ".." else part for part in rest.split("/"))
    if public == url:
        return Path(scheme, *parts)
    secret = url.partition("@")[0] if "?" not in url else url
    return Path(f"_{hashlib.sha256(secret.encode()).hexdigest()[:12]}", scheme, *parts)


def files_at(url: str) -> list[str]:
    """The URL of each file. There are none where nothing exists."""
    with remote_errors(url, "read"):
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
            with remote_errors(url, "read"):
                system, path = file_system(url)
                system.get_file(path, str(place))


class Destination:
    def __init__(self, url: str, place: Path) -> None:
        """What `place` holds by now has come from the URL."""
        self.url, self.place = url, place
        self._sent = self._stamps()

    def check_writable(self, is_folder: bool) -> None:
        """Now, and not after hours of work. The probe's name is one that no file has."""
        with remote_errors(self.url, "write to"):
            system, path = file_system(self.url)
            folder, slash, _ = (f"{path}/" if is_folder else path).rpartition("/")
            if not slash:
                raise TfbertError(f"{self.url} is a bucket. Give --output_file a file in it.")
            _make_parent(system, probe := f"{folder}/.probe-{secrets.token_hex(8)}.partial")
            system.pipe_file(probe, b"")
            _remove(system, probe)

    def send(self) -> bool:
        """Returns whether anything had changed."""
        stamps = self._stamps()
        changed = [file for file, stamp in stamps.items() if stamp != self._sent.get(file)]
        if not (gone := self._sent.keys() - stamps.keys()) and not changed:
            return False
        with remote_errors(self.url, "write to"):
            system, path = file_system(self.url)

            def remote(file: Path) -> str:
                return path + str(file).removeprefix(str(self.place))

            if is_folder := self.place.is_dir():
                _make_parent(system, f"{path}/{SENDING}")
                system.pipe_file(f"{path}/{SENDING}", b"")
            changed.sort(key=lambda file: (file.name not in MARKERS, file.name == _SENT_LAST))
            for file in changed:
                _make_parent(system, remote(file))
                system.put_file(str(file), remote(file))
                self._sent[file] = stamps[file]
            for file in gone:  # such as the checkpoint, without which a run counts as finished
                _remove(system, remote(file))
                del self._sent[file]
            if is_folder:
                _remove(system, f"{path}/{SENDING}")
        return True

    def _stamps(self) -> dict[Path, tuple[int, ...]]:
        stamps: dict[Path, tuple[int, ...]] = {}
        for file in (self.place, *self.place.rglob("*")):
            with suppress(FileNotFoundError):  # a grid's job may be writing
                if file.is_file() and file.suffix != ".partial":
                    found = file.stat()
                    stamps[file] = found.st_ino, found.st_size, found.st_mtime_ns
        return stamps


def _make_parent(system: Any, path: str) -> None:
    # S3's driver would create a bucket whose name is mistyped.
    if system.exists(path[: path.find("/", 1)]):
        system.makedirs(path.rpartition("/")[0], exist_ok=True)


def _remove(system: Any, path: str) -> None:
    with suppress(FileNotFoundError):
        system.rm_file(path)


def file_system(url: str) -> tuple[Any, str]:
    """With the URL's path in it."""
    import fsspec  # most jobs have no URL, and need not wait for it

    if problem := missing_driver(url):
        raise TfbertError(problem)
    system, path = fsspec.url_to_fs(url)
    system.invalidate_cache()  # another machine may have written since an earlier job
    return system, path.rstrip("/")


def missing_driver(url: str) -> str | None:
    from fsspec.registry import get_filesystem_class, known_implementations

    try:
        get_filesystem_class(scheme := scheme_of(url))
    except ValueError:
        return f"{url} is a URL of a kind that fsspec does not know. Check its start."
    except ImportError:
        package = known_implementations[scheme]["class"].split(".")[0]
        extra = "http" if scheme == "https" else scheme
        package = f'"fsspec[{extra}]"' if package == "fsspec" else package
        return f"{url} needs a driver. Install it with: pip install {package}"
    return None


@contextmanager
def remote_errors(url: str, action: str) -> Iterator[None]:
    try:
        yield
    except TfbertError:
        raise
    except Exception as error:  # the drivers' failures share no base class
        raise TfbertError(
            f"Could not {action} {url} ({reason(error)}). Check the URL and your credentials."
        ) from None  # a traceback would show the driver's error, which may quote a secret
