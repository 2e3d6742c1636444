"""A setting that names one column or several."""

from collections.abc import Sequence


def columns(text: str | Sequence[str] | None) -> tuple[str, ...]:
    return (text,) if isinstance(text, str) else tuple(text or ())
