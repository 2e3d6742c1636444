"""Chooses the columns that --output_columns names, among the input's and the new ones."""

from collections.abc import Sequence

from tfbert.data.tables.header import find_columns
from tfbert.runtime.errors import TfbertError, list_quoted

_MAX_LISTED_COLUMNS = 40  # of the input's, and of the new ones


def choose_output_columns(
    input_names: Sequence[str], new_names: Sequence[str], wanted: Sequence[str]
) -> list[int]:
    """Returns the indices of the wanted columns, where the new ones follow the input's.

    With none wanted, all are chosen. A name that several columns share chooses them all.
    """
    header = [*input_names, *new_names]
    if not wanted:
        return list(range(len(header)))
    unknown = [name for name in wanted if not find_columns(header, name)]
    if unknown:
        raise TfbertError(
            f"--output_columns names {list_quoted(unknown)}, which the output does not have. "
            f"The input's columns are {list_quoted(input_names, _MAX_LISTED_COLUMNS)}. "
            f"The new ones are {list_quoted(new_names, _MAX_LISTED_COLUMNS)}."
        )
    chosen: list[int] = []
    for name in wanted:
        indices = find_columns(header, name)
        if indices[0] in chosen:
            raise TfbertError(f"--output_columns names {name!r} twice. Name each column once.")
        chosen += indices
    return chosen
