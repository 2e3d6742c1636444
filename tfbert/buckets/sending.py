"""Copying out: bringing a URL up to date with the local file or folder that stands for it."""

import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

from tfbert.buckets.drivers import file_system, reaching
from tfbert.errors import TfbertError

# A bucket cannot rename a folder, so this file stands in one for as long as it is incomplete.
SENDING = ".sending.partial"
# After a kill at any point, a folder is known as ours, and a run does not pass for finished.
MARKERS, _LAST = ("grid.json", "run.json", "manifest.json", "export.json"), "metrics.json"


class Destination:
    def __init__(self, url: str, place: Path) -> None:
        """What `place` holds by now has come from the URL."""
        self.url, self.place = url, place
        self._sent = self._stamps()

    def check_writable(self, is_folder: bool) -> None:
        """Now, and not after hours of work. The probe's name is one that no file has."""
        with reaching(self.url, "write to"):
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
        with reaching(self.url, "write to"):
            system, path = file_system(self.url)

            def remote(file: Path) -> str:
                return path + str(file).removeprefix(str(self.place))

            if is_folder := self.place.is_dir():
                _make_parent(system, f"{path}/{SENDING}")
                system.pipe_file(f"{path}/{SENDING}", b"")
            for file in sorted(changed, key=lambda f: (f.name not in MARKERS, f.name == _LAST)):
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
