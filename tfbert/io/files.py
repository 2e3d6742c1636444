"""Local files. An output is whole or absent, has one writer, and is never overwritten unasked."""

import fcntl
import glob
import hashlib
import itertools
import json
import os
import re
import shutil
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import tokenizers

from tfbert.io.console import say, shown
from tfbert.runtime.cells import TOO_DEEP, too_deep_at
from tfbert.runtime.errors import TfbertError, first_line, listing
from tfbert.runtime.vocabulary import (
    BERT_SPECIALS,
    NEEDED,
    TOKENIZER_FILE,
    VOCAB_FILE,
    Vocabulary,
    from_tokenizer_fields,
)


def slug(name: str) -> str:
    """A name that is safe for a folder."""
    return re.sub(r"[^\w-]+", "_", name).strip("_-")


def checkpoint_prefix(name: str) -> str:
    """What the names of a TensorFlow checkpoint's files begin with, given that or one of them."""
    return re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", name)


def matching(given: Path, flag: str) -> list[Path]:
    """A file, or the files of patterns with commas between them, as Google's scripts take them."""
    if given.is_file():
        return [given]
    files = []
    for pattern in str(given).split(","):
        # Folders that exist are taken by their names, which may hold brackets.
        path = Path(pattern)
        base = next((each for each in (path, *path.parents) if each.exists()), Path())
        escaped = str(glob.escape(str(base)) / path.relative_to(base))
        found = list(filter(Path.is_file, map(Path, sorted(glob.glob(escaped)))))  # noqa: PTH207
        if not found:
            raise TfbertError(f"{pattern} does not exist. Check the path given to {flag}.")
        files += found
    return list(dict.fromkeys(files))


def write_json(path: Path, value: Any) -> None:
    with whole_file(path) as partial:
        text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
        partial.write_text(shown(text) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except RecursionError:
        raise TfbertError(f"{path} {TOO_DEEP}. Restore it or make it again.") from None
    except ValueError as error:
        raise TfbertError(
            f"{path} is not valid JSON ({first_line(error)}). Restore it or make it again."
        ) from error
    if not isinstance(value, dict):
        raise TfbertError(f"{path} should hold a JSON object. Restore it or make it again.")
    return value


def read_toml(path: Path, advice: str = "Correct it.") -> dict[str, Any]:
    try:
        if line := too_deep_at(text := path.read_text(encoding="utf-8-sig")):
            raise TfbertError(f"{path}, line {line} {TOO_DEEP}. {advice}")
        return tomllib.loads(text)
    except ValueError as error:
        raise TfbertError(f"{path} is not valid TOML: {first_line(error)}. {advice}") from error


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


# --- Vocabularies


def save_vocabulary(vocabulary: Vocabulary, folder: Path) -> None:
    with whole_file(folder / vocabulary.file_name) as partial:
        partial.write_bytes(vocabulary.to_bytes())


def vocabulary_file(folder: Path) -> Path:
    """That of a record set or a run."""
    has_spec = (folder / TOKENIZER_FILE).is_file() and not (folder / VOCAB_FILE).is_file()
    return folder / (TOKENIZER_FILE if has_spec else VOCAB_FILE)


def read_vocabulary(path: Path, do_lower_case: bool | None) -> Vocabulary:
    """Reads a tokenizer.json, or else a token from each line."""
    if not path.is_file():
        raise TfbertError(f"The vocabulary {path} does not exist. Check the path.")
    if path.suffix == ".json":
        return from_tokenizer_fields(path, read_json(path)).with_casing(do_lower_case)
    return make_vocabulary(path, read_tokens(path), do_lower_case)


def read_tokens(path: Path) -> list[str]:
    # Not splitlines(): some vocabularies have U+2028 as a token.
    lines = path.read_bytes().decode("utf-8-sig", "replace").removesuffix("\n").split("\n")
    return [line.strip() for line in lines]


def make_vocabulary(source: object, tokens: list[str], do_lower_case: bool | None) -> Vocabulary:
    """Casing that is not given is inferred, and announced."""
    if missing := [token for token in NEEDED if token not in tokens]:
        raise TfbertError(
            f"{source} is not a BERT vocabulary: it lacks {listing(missing)}. "
            "Use the vocab.txt that came with the model."
        )
    if do_lower_case is None:
        do_lower_case = not any(re.fullmatch(r"[A-Z][A-Za-z]*", token) for token in tokens)
        verdict = "no capitals, so text is" if do_lower_case else "capitals, so text is not"
        say(f"The casing is not stated. The vocabulary has {verdict} lower-cased.")
    return Vocabulary(tuple(tokens), do_lower_case)


def wordpiece_fields(plain: Vocabulary) -> dict[str, Any]:
    """BERT's own tokenizer, as near as a tokenizer.json can say it."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(plain.ids, unk_token="[UNK]"))
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=plain.do_lower_case)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    frame = ("[SEP]", plain.sep_id), ("[CLS]", plain.cls_id)
    tokenizer.post_processor = tokenizers.processors.BertProcessing(*frame)
    tokenizer.decoder = tokenizers.decoders.WordPiece()
    tokenizer.add_special_tokens([token for token in BERT_SPECIALS if token in plain.ids])
    return json.loads(tokenizer.to_str())


# --- Files of output


def unused_folder(parent: Path, name: str) -> Path:
    """The first of `name`, `name-2`, … that does not exist under `parent`."""
    candidates = (parent / (name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
    return next(path for path in candidates if not os.path.lexists(path))


def new_folder(parent: Path, name: str) -> Path:
    """Makes an unused folder. Commands that start together each get their own."""
    parent.mkdir(parents=True, exist_ok=True)
    while True:
        try:
            (folder := unused_folder(parent, name)).mkdir()
        except FileExistsError:
            continue
        return folder


def check_output_file(path: Path, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    if path.exists() and not path.is_file():
        kind = "a folder" if path.is_dir() else "a pipe or a device"
        raise TfbertError(f"{path} is {kind}. Give --output_file the name of a file.")
    if same_file([path], inputs):
        raise TfbertError(
            f"This command reads {path}, and --overwrite never replaces an input. "
            "Choose another --output_file."
        )
    if path.exists() and not overwrite:
        raise TfbertError(f"{path} exists. Choose another --output_file, or add --overwrite.")


def check_room(folder: Path, size: int) -> None:
    """Fails as a write of this many bytes would: on a full disk, or past a quota."""
    with TemporaryFile(dir=folder) as file:
        for _ in range(-(-size // 2**20)):
            file.write(bytes(2**20))


def same_file(paths: Iterable[Path], inputs: Iterable[object]) -> Path | None:
    """The first of the inputs that is one of these paths. An input that is no path is none."""
    present = [path for path in paths if path.exists()]
    given = (Path(each) for each in inputs if isinstance(each, str | Path))
    return next((a for a in given if a.exists() and any(map(a.samefile, present))), None)


@contextmanager
def locked(path: Path, name: Path | None = None) -> Iterator[None]:
    """Keeps other writers away. The lock ends with the process, however that ends."""
    with _opened(path) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TfbertError(
                f"Another command is writing {name or path}. Wait for it, or write elsewhere."
            ) from None
        yield


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yields a place to write, which becomes `path` only if the block succeeds."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    (partial := partial_path(target)).touch()
    with locked(partial, path):
        try:
            yield partial
            sync(partial)
        except BaseException as error:
            partial.unlink(missing_ok=True)
            name_output(error, path)
            raise
        partial.replace(target)


def partial_path(path: Path) -> Path:
    # The name is always the same, so the next attempt takes over what a killed one left.
    return path.with_name(f".{path.name}.partial")


def name_output(error: BaseException, output: Path) -> None:
    """A failed write, as on a full disk, does not say which file it was."""
    if isinstance(error, OSError) and error.errno and error.filename is None:
        error.filename = str(output)


def sync(path: Path) -> None:
    # Without it, a power cut could keep the new name and lose the contents.
    with _opened(path) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


# --- Folders of output. A new one replaces only tfbert's own files, and only once it is whole.


STAGING = ".new.partial"  # inside a folder, its replacement while that is written
_READY = ".ready.partial"  # the same once it is whole


@dataclass(frozen=True)
class FolderFormat:
    marker: str  # the JSON file by which such a folder is known
    names: Callable[[Path], Iterable[str | Path]]  # of the other files that tfbert may write there

    def own_files(self, folder: Path) -> list[Path]:
        """The files there that tfbert wrote, with the marker first."""
        if not is_ours(folder / self.marker):
            return []
        # A name may come from a file, and never leads out of the folder.
        names = map(Path, [self.marker, *self.names(folder)])
        paths = [folder / n for n in names if not n.is_absolute() and ".." not in n.parts]
        return list(filter(Path.is_file, dict.fromkeys([*paths, *map(partial_path, paths)])))


def is_ours(marker: Path) -> bool:
    # Other programs write files called manifest.json too.
    return marker.is_file() and b'"format": "tfbert ' in marker.read_bytes()


def check_output_folder(folder: Path, marker: str, overwrite: bool) -> None:
    """Refuses a folder in use. `overwrite` frees only one of ours, known by its `marker` file."""
    if folder.is_file():
        raise TfbertError(f"{folder} is a file. Give --output_dir the name of a folder.")
    leftovers = {partial_path(Path(marker)).name, STAGING, _READY}
    if not folder.exists() or all(each.name in leftovers for each in folder.iterdir()):
        return
    if not is_ours(folder / marker):
        raise foreign_folder(folder)
    if not overwrite:
        raise TfbertError(
            f"{folder} holds an earlier result. Choose another --output_dir, or add --overwrite."
        )


def foreign_folder(folder: str | Path) -> TfbertError:
    return TfbertError(
        f"{folder} holds files that this command did not write. "
        "Give --output_dir a new or empty folder."
    )


def check_inputs_stay(folder: Path, layout: FolderFormat, inputs: Iterable[object]) -> None:
    if (replaced := layout.own_files(folder)) and (lost := same_file([folder, *replaced], inputs)):
        raise TfbertError(
            f"--overwrite would replace {lost}, which this run reads. Choose another --output_dir."
        )


@contextmanager
def whole_folder(folder: Path, layout: FolderFormat, overwrite: bool) -> Iterator[Path]:
    """Yields a folder to fill, whose files come into `folder` only if the block succeeds."""
    target = folder.resolve()
    if Path.cwd().is_relative_to(target):
        raise TfbertError("--output_dir cannot be the current folder. Name a folder inside it.")
    check_output_folder(folder, layout.marker, overwrite=True)
    # A folder that exists may be a disk of its own, to which nothing can be renamed from outside.
    home = target if target.exists() else partial_path(target)
    home.mkdir(parents=True, exist_ok=True)
    with locked(home, folder):
        try:
            finish_replacing(home, layout)
            check_output_folder(folder, layout.marker, overwrite)
            yield new_staging(home)
            if home == target:
                put_in_place(folder, layout)
            else:
                _sync_all(home / STAGING)
                (home / STAGING).rename(target)
        except OSError as error:
            name_output(error, folder)
            raise
        finally:
            shutil.rmtree(home / STAGING if home == target else home, ignore_errors=True)


def new_staging(folder: Path) -> Path:
    shutil.rmtree(folder / STAGING, ignore_errors=True)  # what a killed command left
    (folder / STAGING).mkdir()
    return folder / STAGING


def put_in_place(folder: Path, layout: FolderFormat) -> None:
    """Replaces the folder's own files by those in its staging folder."""
    replaced = set(layout.own_files(folder))
    for name in files_in(folder / STAGING):
        is_taken = os.path.lexists(folder / name) and folder / name not in replaced
        if is_taken or any((folder / parent).is_file() for parent in name.parents):
            raise TfbertError(
                f"The new result has a {name}, but {folder} holds something of that name which "
                "tfbert did not write. Move it, or choose another --output_dir."
            )
    _sync_all(folder / STAGING)
    (folder / STAGING).rename(folder / _READY)
    finish_replacing(folder, layout)


def is_replacing(folder: Path) -> bool:
    return (folder / STAGING).exists() or (folder / _READY).exists()


def finish_replacing(folder: Path, layout: FolderFormat) -> None:
    """After a kill at any point, this does what was left."""
    if not (ready := folder / _READY).exists():
        return
    # While the old marker stands, it says which files are the old ones.
    if (ready / layout.marker).exists():
        remove_files(folder, layout.own_files(folder)[1:])
        (ready / layout.marker).replace(folder / layout.marker)
    for name in files_in(ready):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (ready / name).replace(folder / name)
    shutil.rmtree(ready)


def files_in(folder: Path) -> list[Path]:
    """At any depth, and relative to the folder."""
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())


def remove_files(folder: Path, files: Iterable[Path]) -> None:
    """Also removes the folders inside `folder` that this leaves empty."""
    for path in list(files):
        path.unlink()
        with suppress(OSError):
            for parent in path.relative_to(folder).parents[:-1]:
                (folder / parent).rmdir()


def _sync_all(folder: Path) -> None:
    for path in folder.rglob("*"):
        sync(path)
