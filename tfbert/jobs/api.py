"""The decorators that give jobs, and the methods that run them, their settings as keywords."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, fields, replace
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

from tfbert.runtime.errors import TfbertError, keep_flags_in_errors
from tfbert.settings.base import Settings
from tfbert.settings.flags import find_nearest_name

Keywords = ParamSpec("Keywords")
SettingsT = TypeVar("SettingsT", bound=Settings)
SettingsT_contra = TypeVar("SettingsT_contra", bound=Settings, contravariant=True)
Instance = TypeVar("Instance")
Result = TypeVar("Result")
Result_co = TypeVar("Result_co", covariant=True)


class PublicJob(Protocol[Keywords, SettingsT_contra, Result_co]):
    """The two ways to call a job, as type checkers and editors see them."""

    @overload
    def __call__(self, *args: Keywords.args, **keywords: Keywords.kwargs) -> Result_co: ...

    @overload
    def __call__(self, settings: SettingsT_contra, **overrides: Any) -> Result_co: ...


def takes_keywords(
    settings_class: Callable[Keywords, SettingsT],
) -> Callable[[Callable[[SettingsT], Result]], PublicJob[Keywords, SettingsT, Result]]:
    """Makes a function of one settings object take that class's fields as keywords too.

    Given both, the keywords override the object's values. The class is annotated as a callable,
    which is how type checkers learn its keywords.
    """
    dataclass_type = cast(type[SettingsT], settings_class)

    def decorate(job: Callable[[SettingsT], Result]) -> PublicJob[Keywords, SettingsT, Result]:
        @wraps(job)
        def run_job(settings: SettingsT | None = None, **keywords: Any) -> Result:
            settings = _build_settings(job.__name__, dataclass_type, settings, keywords)
            with keep_flags_in_errors():
                return job(settings)

        # Notebooks and `help` read the keywords from here.
        run_job.__signature__ = _build_signature(job, dataclass_type)  # type: ignore[attr-defined]
        return cast(PublicJob[Keywords, SettingsT, Result], run_job)

    return decorate


def has_signature_of(
    signature_class: Callable[Keywords, Settings],
) -> Callable[
    [Callable[Concatenate[Instance, ...], Result]],
    Callable[Concatenate[Instance, Keywords], Result],
]:
    """Shows a method that takes `**keywords` with a class's fields as its parameters.

    Any other keyword is refused. Errors are worded as those of a job.
    """
    parameters = inspect.signature(signature_class).parameters
    self_parameter = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)

    def decorate(
        method: Callable[Concatenate[Instance, ...], Result],
    ) -> Callable[Concatenate[Instance, Keywords], Result]:
        @wraps(method)
        def run_method(self: Instance, /, *arguments: Any, **keywords: Any) -> Result:
            name = f"{type(self).__name__}.{method.__name__}"
            _refuse_unknown_keywords(name, keywords, known_names=list(parameters))
            with keep_flags_in_errors():
                return method(self, *arguments, **keywords)

        run_method.__signature__ = inspect.signature(method).replace(  # type: ignore[attr-defined]
            parameters=[self_parameter, *parameters.values()]
        )
        return run_method

    return decorate


def _build_settings(
    job_name: str,
    settings_class: type[SettingsT],
    settings: SettingsT | None,
    keywords: Mapping[str, Any],
) -> SettingsT:
    field_names = [field.name for field in fields(settings_class)]
    if settings is None:
        _refuse_unknown_keywords(job_name, keywords, known_names=field_names)
        _refuse_missing_keywords(job_name, settings_class, keywords)
        return settings_class(**keywords)

    if not isinstance(settings, settings_class):
        raise TfbertError(
            f"{job_name} takes keywords, or one {settings_class.__name__}, "
            f"but was given a positional {type(settings).__name__}."
        )
    if not keywords:
        return settings
    _refuse_unknown_keywords(job_name, keywords, known_names=field_names)
    return replace(settings, **keywords)


def _refuse_unknown_keywords(
    function_name: str, keywords: Iterable[str], *, known_names: list[str]
) -> None:
    for keyword in keywords:
        if keyword in known_names:
            continue
        message = f"{function_name} has no keyword `{keyword}`."
        nearest = find_nearest_name(keyword, known_names)
        if nearest:
            message += f" Did you mean `{nearest}`?"
        raise TfbertError(f"{message} See help(tfbert.{function_name}).")


def _refuse_missing_keywords(
    job_name: str, settings_class: type[Settings], keywords: Mapping[str, Any]
) -> None:
    required = [field.name for field in fields(settings_class) if field.default is MISSING]
    missing = [f"`{name}`" for name in required if name not in keywords]
    if missing:
        raise TfbertError(f"{job_name} needs {' and '.join(missing)}. See help(tfbert.{job_name}).")


def _build_signature(job: Callable[..., Any], settings_class: type[Settings]) -> inspect.Signature:
    """Returns the job's signature with an optional `settings`, and a keyword for each field."""
    settings = inspect.Parameter(
        "settings",
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=None,
        annotation=settings_class | None,
    )
    keywords = inspect.signature(settings_class).parameters.values()
    return inspect.signature(job).replace(parameters=[settings, *keywords])
