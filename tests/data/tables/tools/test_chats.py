"""Chats, as OpenAI's messages and ShareGPT's conversations."""

import pytest

from tests.data.tables.examples import CLASSES, TEXTS, as_lines, read


@pytest.mark.parametrize(
    ("key", "role", "content", "user", "model"),
    [
        ("messages", "role", "content", "user", "assistant"),
        ("conversations", "from", "value", "human", "gpt"),
    ],
)
def test_a_chats_last_exchange_is_its_example(key, role, content, user, model):
    def chat(*turns):
        return {key: [{role: who, content: said} for who, said in turns]}

    rows = [
        chat(("system", "Judge."), (user, text), (model, name)) for text, name in CLASSES.items()
    ]
    rows[0] = chat(
        (user, "jam"), (model, "bad"), (user, [{"type": "text", "text": TEXTS[0]}]), (model, "good")
    )
    assert read(as_lines([*rows, chat((user, "bread"))]))[1] == CLASSES
