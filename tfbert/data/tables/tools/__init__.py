"""Adapts labelling tools' exports to plain tables. A tool is known by its keys, and has one file.

Each adapter adds or replaces columns, and keeps every row. A row whose answer does not count has
no label, and a note.
"""

from collections.abc import Callable, Sequence
from functools import partial

from tfbert.data.tables.header import has_columns
from tfbert.data.tables.table import Table
from tfbert.data.tables.tools.chats import adapt_chat
from tfbert.data.tables.tools.doccano import adapt_doccano
from tfbert.data.tables.tools.label_studio import adapt_flat_label_studio, adapt_label_studio
from tfbert.data.tables.tools.prodigy import adapt_prodigy

# An adapter takes the label column that the task asks for. It returns None for another's table.
_TOOLS: dict[tuple[str, ...], Callable[[Table, str], Table | None]] = {
    ("data", "annotations"): partial(adapt_label_studio, key="annotations"),
    ("data", "completions"): partial(adapt_label_studio, key="completions"),
    ("id", "annotation_id", "annotator"): adapt_flat_label_studio,
    ("text", "answer"): adapt_prodigy,
    ("id", "text", "Comments"): adapt_doccano,
    ("messages",): partial(adapt_chat, key="messages"),
    ("conversations",): partial(adapt_chat, key="conversations"),
}


def is_tool_export(header: Sequence[object]) -> bool:
    """Tells whether a header has the keys by which some labelling tool is known."""
    return any(has_columns(header, keys) for keys in _TOOLS)


def adapt_tool_export(table: Table, label: str) -> Table:
    """Returns a labelling tool's export as a plain table, and any other table as it is."""
    for keys, adapt in _TOOLS.items():
        if not table.has(*keys):
            continue
        adapted = adapt(table, label)
        if adapted is not None:
            return adapted
    return table
