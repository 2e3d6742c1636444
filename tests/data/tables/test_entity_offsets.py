"""Entities that a table gives by their offsets in the text."""

import pytest

from tests.data.tables.examples import as_lines, read


@pytest.mark.parametrize("in_utf16", [False, True])
def test_the_whole_file_shows_how_offsets_count_emoji(in_utf16):
    names = {
        "🎉🎉 Ann Lee left": "Ann Lee",
        "🎉我在北京住": "北京",
        "jam 🎉 Bo 🎉": "Bo",
        "Cy is 🎉": "Cy",
    }

    def offset(text, place):
        return len(text[:place].encode("utf-16-le")) // 2 if in_utf16 else place

    rows = [
        {
            "text": text,
            "label": [[offset(text, text.index(name) + n) for n in (0, len(name))] + ["X"]],
        }
        for text, name in names.items()
    ]
    assert read(as_lines(rows))[1] == {text: [(name, "X")] for text, name in names.items()}


def test_an_entity_may_start_at_any_character_where_words_have_no_spaces():
    names = {"わたしはさくらです": "さくら", "ฉันอยู่เชียงใหม่ครับ": "เชียงใหม่"}
    rows = [
        {
            "text": text,
            "label": [{"span": [text.index(name), text.index(name) + len(name)], "type": "X"}],
        }
        for text, name in names.items()
    ]
    assert read(as_lines(rows))[1] == {text: [(name, "X")] for text, name in names.items()}
