"""Chats, as OpenAI's `messages` or ShareGPT's `conversations`."""

from dataclasses import replace
from typing import Any

from tfbert.data.tables.table import Table
from tfbert.runtime.cells import as_text, get_nested, parse_structure


def adapt_chat(table: Table, label: str, key: str) -> Table | None:
    """Takes the assistant's last turn as the label, and the user's before that as the text.

    `key` is the column with the turns.
    """
    if table.has("text"):
        return None
    index = table.index(key)
    texts: dict[int, Any] = {}
    labels: dict[int, Any] = {}
    notes = {}
    for place, row in table.rows():
        turns = parse_structure(row[index]) or []
        if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
            return None
        for turn in turns:
            role = turn.get("role", turn.get("from"))
            if role in ("user", "human"):
                if place in texts:
                    notes[place] = "only the user's last turn is read"
                texts[place] = _read_content(turn)
                labels[place] = None
            elif role in ("assistant", "gpt", "model"):
                labels[place] = _read_content(turn)
    if not texts:
        return None
    columns = {"text": texts} if table.has("label") else {"text": texts, "label": labels}
    return replace(table.with_cells(columns), notes=notes)


def _read_content(turn: dict[str, Any]) -> Any:
    content = turn.get("content", turn.get("value"))
    if isinstance(content, list):
        return " ".join(as_text(get_nested(part, ["text"])) for part in content).strip()
    return content
