"""The files of a Hugging Face model, which is a folder, a NAME or a NAME@REVISION."""

from pathlib import Path
from typing import Any

from huggingface_hub import errors, hf_hub_download

from tfbert.errors import TfbertError, first_line
from tfbert.files import read_json


class AbsentError(TfbertError):
    """The source lacks a file or, without the network, the cache does."""

    @property
    def is_unreachable(self) -> bool:
        return isinstance(self.__cause__, errors.LocalEntryNotFoundError)


def commit_of(source: str) -> str | None:
    """The hub's cache keeps each commit's files in a folder of its name."""
    return None if Path(source).is_dir() else first_file(source, "config.json").parent.name


def optional_json(source: str, name: str) -> dict[str, Any]:
    return read_json(path) if (path := optional_file(source, name)) else {}


def optional_file(source: str, name: str) -> Path | None:
    try:
        return first_file(source, name)
    except AbsentError:
        return None


def first_file(source: str, *names: str) -> Path:
    """The first of these files that the source has. No later one is downloaded."""
    unreachable = None
    for name in names:
        try:
            path = Path(source, name) if Path(source).is_dir() else _download(source, name)
        except errors.LocalEntryNotFoundError as error:
            unreachable = unreachable or error
            continue
        except errors.EntryNotFoundError:
            continue
        if path.is_file():
            return path
    if unreachable is None:
        raise AbsentError(f"{source} has no {' or '.join(names)}. Give --model a whole model.")
    raise AbsentError(
        f"{source} is no folder, its {names[0]} is not cached, and Hugging Face could not be "
        f"reached or refused it ({first_line(unreachable.__cause__ or unreachable)}). Check the "
        "name, the network and HF_HUB_OFFLINE, or give --model a folder that holds the model."
    ) from unreachable


def _download(source: str, name: str) -> Path:
    repository, _, revision = source.partition("@")
    try:
        return Path(hf_hub_download(repository, name, revision=revision or None))
    except errors.RevisionNotFoundError as error:
        raise TfbertError(
            f"{repository} has no revision {revision!r}. Name a branch, a tag or a commit."
        ) from error
    except errors.EntryNotFoundError:
        raise
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise TfbertError(
            f"{source} is neither a folder nor a model that Hugging Face shows you. "
            "Check the name, or run `hf auth login` if the model is private."
        ) from error
    except Exception as error:  # the HTTP client's own errors come through too
        raise TfbertError(
            f"Could not download {name} of {source} ({first_line(error)}). "
            "Check the network and try again, or give --model a folder that holds the model."
        ) from error
