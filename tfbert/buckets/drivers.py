"""fsspec's file system for a URL, and its failures in our words."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tfbert.errors import TfbertError, reason
from tfbert.urls import scheme_of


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
def reaching(url: str, action: str) -> Iterator[None]:
    try:
        yield
    except TfbertError:
        raise
    except Exception as error:  # the drivers' failures share no base class
        raise TfbertError(
            f"Could not {action} {url} ({reason(error)}). Check the URL and your credentials."
        ) from None  # a traceback would show the driver's error, which may quote a secret
