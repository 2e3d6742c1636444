"""Fetches the files of a Hugging Face model, whose `source` is a folder, NAME or NAME@REVISION.

Many files are optional, and a model means something else without them. So a file counts as absent
only if the hub has said so, now or at an earlier time that the cache remembers.
"""

from contextlib import suppress
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any

import huggingface_hub as hf  # it loads each of its modules on first use

from tfbert.io.console import warn
from tfbert.io.json_and_toml import read_json
from tfbert.runtime.errors import TfbertError, first_line


class AbsentError(TfbertError):
    """The source is known to lack a file."""


class UnreachableError(TfbertError):
    """A file is not cached, and the hub did not say whether it exists."""


def find_file(source: str, name: str) -> Path | None:
    """Returns a file's local path, after any download, or None if the source has no such file."""
    from huggingface_hub import errors  # slow to import

    if Path(source).is_dir():
        path = Path(source, name)
        return path if path.is_file() else None

    repository, revision = _split_revision(source)
    try:
        if _is_known_absent(source, name):
            return None
        return Path(hf.hf_hub_download(repository, name, revision=revision))
    except errors.RevisionNotFoundError as error:
        raise TfbertError(
            f"{repository} has no revision {revision!r}. Name a branch, a tag or a commit."
        ) from error
    except errors.LocalEntryNotFoundError as error:
        # The library reports a mirror's 404 as it reports a failed connection.
        response = getattr(error.__cause__, "response", None)
        if getattr(response, "status_code", None) != HTTPStatus.NOT_FOUND:
            raise _build_unreachable_error(source, name, error.__cause__ or error) from error
        _record_absence(source, name)
        return None
    except errors.EntryNotFoundError:
        return None
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise TfbertError(
            f"{source} is neither a folder nor a model that Hugging Face shows you. "
            "Check the name, or run `hf auth login` if the model is private."
        ) from error
    except Exception as error:  # the HTTP client's own errors come through too
        raise _build_unreachable_error(source, name, error) from error


def fetch_first_file(source: str, *names: str) -> Path:
    """Returns the first available of some equivalent files, and downloads no later one."""
    unreachable_error = None
    for name in names:
        try:
            if unreachable_error is None:
                path: object = find_file(source, name)
            else:
                # Once the hub has failed, each further request would be another long wait.
                path = _look_up_in_cache(source, name)
        except UnreachableError as error:
            unreachable_error = error
            continue
        if isinstance(path, Path):
            return path
    if unreachable_error is not None:
        raise unreachable_error
    raise AbsentError(
        f"{source} has no {' or '.join(names)}. Check the name, and give --model a whole model."
    )


def find_tokenizer_file(source: str, name: str) -> Path | None:
    """Finds one of the tokenizer's files. Offline, one that is not cached counts as absent.

    That is safe for these files alone, because tools fetch a tokenizer's files together.
    """
    from huggingface_hub import constants

    try:
        return find_file(source, name)
    except UnreachableError:
        if not constants.HF_HUB_OFFLINE or _find_snapshot(source) is None:
            raise
    _warn_once_of_offline(source, name)
    return None


def read_optional_json(source: str, name: str) -> dict[str, Any]:
    """Returns the fields of a JSON file, or no fields if the source has no such file."""
    path = find_file(source, name)
    return read_json(path) if path else {}


def read_optional_tokenizer_json(source: str, name: str) -> dict[str, Any]:
    """Returns the fields of one of the tokenizer's JSON files, or no fields if it is absent."""
    path = find_tokenizer_file(source, name)
    return read_json(path) if path else {}


def find_commit(source: str) -> str | None:
    """Returns the commit that a hub's model is read from, or None for a folder."""
    if Path(source).is_dir():
        return None
    # The cache keeps each commit's files in a folder of its name.
    return fetch_first_file(source, "config.json").parent.name


def find_cached_commit(source: str) -> str | None:
    """Returns the commit that a hub's model was last read from, if the cache knows the model."""
    from huggingface_hub import errors  # slow to import

    # A job that only tokenizes may have fetched no config.
    for name in ("config.json", "vocab.txt", "tokenizer.json"):
        try:
            path = _look_up_in_cache(source, name)
        except errors.HFValidationError:  # it is no name on Hugging Face
            return None
        if isinstance(path, Path):
            return path.parent.name
    return None


def _split_revision(source: str) -> tuple[str, str | None]:
    repository, _, revision = source.partition("@")
    return repository, revision or None


@cache
def _warn_once_of_offline(source: str, name: str) -> None:
    warn(f"HF_HUB_OFFLINE is set and the cache has no {name} of {source}, so it goes without.")


def _build_unreachable_error(source: str, name: str, cause: BaseException) -> UnreachableError:
    return UnreachableError(
        f"{source} is not a folder, its {name} is not cached, and Hugging Face could not be "
        f"reached or refused it ({first_line(cause)}). Check the name, the network and "
        "HF_HUB_OFFLINE, or give --model a folder that holds the model."
    )


def _look_up_in_cache(source: str, name: str) -> object:
    """Returns a path, None if the cache knows nothing, or the library's mark of an absent file."""
    repository, revision = _split_revision(source)
    entry = hf.try_to_load_from_cache(repository, name, revision=revision)
    return Path(entry) if isinstance(entry, str) else entry


def _find_snapshot(source: str) -> Path | None:
    """Returns the cache's folder for the source's commit, if there is one."""
    config_path = _look_up_in_cache(source, "config.json")
    return config_path.parent if isinstance(config_path, Path) else None


def _is_known_absent(source: str, name: str) -> bool:
    from huggingface_hub import errors  # slow to import

    if name == "config.json":  # asking for it is what tells the cache of a newer commit
        return False
    entry = _look_up_in_cache(source, name)
    if entry is not None:
        return not isinstance(entry, Path)

    # Newer releases of the library keep the list of files of a model that was downloaded whole.
    get_cached_repo_tree = getattr(hf, "get_cached_repo_tree", None)
    snapshot = _find_snapshot(source)
    if get_cached_repo_tree is None or snapshot is None:
        return False
    repository, _ = _split_revision(source)
    try:
        files = get_cached_repo_tree(repository, revision=snapshot.name)
        return name not in {file.path for file in files}
    except errors.CachedRepoTreeNotFoundError:
        return False


def _record_absence(source: str, name: str) -> None:
    """Marks a file as absent in the cache, as the library does after the hub's own 404.

    A mirror's 404 lacks the headers that the library needs for that.
    """
    snapshot = _find_snapshot(source)
    if snapshot is None:
        return
    mark = snapshot.parents[1] / ".no_exist" / snapshot.name / name
    with suppress(OSError):  # a cache may be read-only
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
