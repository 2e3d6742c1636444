"""A job's edge, where the URLs among its settings become local copies."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from tfbert.buckets.copies import local, local_copies, local_model, local_output
from tfbert.settings.common import Settings
from tfbert.urls import as_url, shown

Job = TypeVar("Job", bound=Callable[..., Any])

_FILES = ("data", "dataset", "records", "unlabelled_data", "vocab_file", "bert_config_file", "file")
_MODELS = ("model", "init_checkpoint", "run", "teacher")


def takes_urls(output: str) -> Callable[[Job], Job]:
    """`output` is the setting that says where the job writes. For a URL, it returns a URL."""

    def decorate(job: Job) -> Job:
        @wraps(job)
        def on_copies(settings: Settings) -> Any:
            with local_copies():
                own = dict(vars(settings))
                own[output] = place = local_output(own[output], is_folder=output != "output_file")
                result = job(replace(settings, **with_copies(own)))
            url = as_url(getattr(settings, output))
            if url and isinstance(result, Path) and as_url(shown(str(result))):
                return url + str(result).removeprefix(place)
            return result

        return cast(Job, on_copies)

    return decorate


def with_copies(values: Mapping[str, Any]) -> dict[str, Any]:
    own = dict(values)
    for name, value in values.items():
        if name in _MODELS and isinstance(value, tuple):
            own[name] = tuple(local_model(each, may_be_preset=False) for each in value)
        elif name in _MODELS:
            own[name] = local_model(value, may_be_preset=name == "model")
        elif name in _FILES:
            own[name] = local(value)
    return own
