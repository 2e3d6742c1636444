"""The files of a Hugging Face model, which is a folder, a NAME or a NAME@REVISION.

Many files are optional, and a model means something else without them. So a file counts as absent
only if the hub has said so, now or at an earlier time that the cache remembers.
"""

from contextlib import suppress
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

from tfbert.io.console import warn
from tfbert.io.files import read_json
from tfbert.runtime.errors import TfbertError, first_line


class AbsentError(TfbertError):
    """The source is known to lack a file."""


class UnreachableError(TfbertError):
    """A file is not cached, and the hub did not say whether it exists."""


def commit_of(source: str) -> str | None:
    """The hub's cache keeps each commit's files in a folder of its name."""
    return None if Path(source).is_dir() else first_file(source, "config.json").parent.name


def optional_json(source: str, name: str) -> dict[str, Any]:
    return read_json(path) if (path := find_file(source, name)) else {}


def tokenizer_json(source: str, name: str) -> dict[str, Any]:
    return read_json(path) if (path := tokenizer_file(source, name)) else {}


def tokenizer_file(source: str, name: str) -> Path | None:
    """Tools fetch a tokenizer's files together. So offline, those in the cache count as all."""
    try:
        return find_file(source, name)
    except UnreachableError:
        if not (constants.HF_HUB_OFFLINE and _snapshot(source)):
            raise
    _warn_of_offline(source, name)
    return None


@cache
def _warn_of_offline(source: str, name: str) -> None:
    warn(f"HF_HUB_OFFLINE is set and the cache has no {name} of {source}, so it goes without.")


def first_file(source: str, *names: str) -> Path:
    """The first that can be had, of files that hold the same. No later one is downloaded."""
    unreachable = None
    for name in names:
        try:
            # Once the hub has failed, each further question would be another long wait.
            path = _cached(source, name) if unreachable else find_file(source, name)
        except UnreachableError as error:
            unreachable = error
        else:
            if isinstance(path, Path):
                return path
    raise unreachable or AbsentError(
        f"{source} has no {' or '.join(names)}. Check the name, and give --model a whole model."
    )


def find_file(source: str, name: str) -> Path | None:
    """None if the source has no such file."""
    if Path(source).is_dir():
        return path if (path := Path(source, name)).is_file() else None
    repository, _, revision = source.partition("@")
    try:
        if _is_known_absent(source, name):
            return None
        return Path(hf_hub_download(repository, name, revision=revision or None))
    except errors.RevisionNotFoundError as error:
        raise TfbertError(
            f"{repository} has no revision {revision!r}. Name a branch, a tag or a commit."
        ) from error
    except errors.LocalEntryNotFoundError as error:
        response = getattr(error.__cause__, "response", None)
        if getattr(response, "status_code", None) != HTTPStatus.NOT_FOUND:
            raise _unreachable(source, name, error.__cause__ or error) from error
        _note_absence(source, name)
        return None
    except errors.EntryNotFoundError:
        return None
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise TfbertError(
            f"{source} is neither a folder nor a model that Hugging Face shows you. "
            "Check the name, or run `hf auth login` if the model is private."
        ) from error
    except Exception as error:  # the HTTP client's own errors come through too
        raise _unreachable(source, name, error) from error


def _unreachable(source: str, name: str, cause: BaseException) -> UnreachableError:
    return UnreachableError(
        f"{source} is no folder, its {name} is not cached, and Hugging Face could not be reached "
        f"or refused it ({first_line(cause)}). Check the name, the network and HF_HUB_OFFLINE, or "
        "give --model a folder that holds the model."
    )


def _cached(source: str, name: str) -> object:
    """A path, None if the cache knows nothing, or else its mark of a file that does not exist."""
    repository, _, revision = source.partition("@")
    found = try_to_load_from_cache(repository, name, revision=revision or None)
    return Path(found) if isinstance(found, str) else found


def _snapshot(source: str) -> Path | None:
    return config.parent if isinstance(config := _cached(source, "config.json"), Path) else None


def _is_known_absent(source: str, name: str) -> bool:
    if name == "config.json":  # asking for it is what tells the cache of a newer commit
        return False
    if (found := _cached(source, name)) is not None:
        return not isinstance(found, Path)
    # Newer releases of the library keep the list of files of a model that was downloaded whole.
    listed = getattr(huggingface_hub, "get_cached_repo_tree", None)
    if listed and (snapshot := _snapshot(source)):
        with suppress(errors.CachedRepoTreeNotFoundError):
            files = listed(source.partition("@")[0], revision=snapshot.name)
            return name not in {file.path for file in files}
    return False


def _note_absence(source: str, name: str) -> None:
    """As the library does for the hub's own 404. That of a mirror lacks the headers for it."""
    if snapshot := _snapshot(source):
        mark = snapshot.parents[1] / ".no_exist" / snapshot.name / name
        with suppress(OSError):  # a cache may be read-only
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
