"""The flags in a message become the keywords that a Python caller would write."""

import pytest

from tfbert.settings.keywords import translate_flags


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Give --data a folder.", "Give `data` a folder."),
        ("Add --overwrite to start again.", "Add `overwrite=True` to start again."),
        ("--overwrite is 3, so drop --ngrams.", "`overwrite` is 3, so drop `ngrams`."),
        ("Add --next_sentence false.", "Add `next_sentence=False`."),
        ("--model auto chooses (not --model tiny)", '`model="auto"` chooses (not `model="tiny"`)'),
        ("Use --model org/e5-small, or not.", 'Use `model="org/e5-small"`, or not.'),
        ("Give --model one that's there.", "Give `model` one that's there."),
        ("It needs --truncation head+tail.", 'It needs `truncation="head+tail"`.'),
        ("Add --dev_share 0.", "Add `dev_share=0`."),
        ("--learning_rate 3e-05 (not 0.1)", "`learning_rate=3e-05` (not 0.1)"),
        ("Add --missing_label '[]', or not.", 'Add `missing_label="[]"`, or not.'),
        ("As in --classes 'a=a b' c=d.", 'As in `classes=["a=a b", "c=d"]`.'),
        ("The tasks' --text isn't 'a'.", "The tasks' `text` isn't 'a'."),
        (
            """With " as the quote. Give --separator, or --quote "'" or --quote none.""",
            """With " as the quote. Give `separator`, or `quote="'"` or `quote="none"`.""",
        ),
        (
            "Run make_records --pretraining first, or give --records.",
            "Run make_records --pretraining first, or give `records`.",
        ),
    ],
)
def test_a_flag_becomes_a_keyword_with_its_value(message, expected):
    assert translate_flags(message) == expected
    assert translate_flags(expected) == expected


@pytest.mark.parametrize(
    "message",
    [
        "Line 3 has the label 'use --model auto'.",
        """Line 3 has the label "it's --overwrite".""",
        "runs/--model, a--data, --data.csv and --data/a do not exist.",
        "First run: finetune --model runs/a",
        "To make it again: make_records --data 'a, b.csv' --text a b --model tiny",
        "`predict --unfamiliar` marks them.",
        "Watch with: tensorboard --logdir runs/a",
    ],
)
def test_quoted_text_paths_and_commands_stay_as_they_are(message):
    assert translate_flags(message) == message
