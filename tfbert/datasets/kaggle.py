"""Fetching a task's file from Kaggle."""

from pathlib import Path

from tfbert.console import say
from tfbert.errors import TfbertError, first_line


def fetch(handle: str, file: str) -> Path:
    """Downloads a data set, or finds it in kagglehub's cache, and returns one of its files."""
    import kagglehub  # slow to import, and seldom needed

    say(f"Fetching {file} from the Kaggle data set {handle}.")
    try:
        return Path(kagglehub.dataset_download(handle)) / file
    except Exception as error:  # kagglehub's failures share no base class
        raise TfbertError(
            f"Could not fetch {file} from Kaggle ({first_line(error)}). Download it from "
            f"https://www.kaggle.com/datasets/{handle} and give its path to --data."
        ) from error
