"""The sequence length that `--model auto` chooses."""

from dataclasses import replace
from pathlib import Path

import tfbert
from tests import toys
from tfbert.auto.lengths import LengthOptions
from tfbert.data.records.opening import open_record_set


def test_the_length_is_the_longest_that_the_time_affords_and_that_texts_need(toy_model):
    def chosen_lengths(words, is_open=True):
        rows = [(f"{text} {'tea ' * words}", label) for text, label in toys.reviews(100)]
        table = toys.write_table(Path("t.csv"), ["text", "label"], rows)
        tensors = toys.huggingface_tensors(
            config := replace(toys.CONFIG, max_position_embeddings=256)
        )
        model = toys.save_huggingface(Path(f"long-{words}-{is_open}"), tensors, config)
        folder = tfbert.make_records(tfbert.MakeRecordsSettings(data=table, model=model))
        options = LengthOptions(open_record_set(folder, toys.VOCABULARY), is_open=is_open)
        # Train's 80 rows and dev's 10 are read three times, and test's 10 once.
        return [options.choose(280 * each, max_length=256) for each in (1, 70, 130, 10_000)]

    assert chosen_lengths(400) == [48, 64, 128, 256]
    assert chosen_lengths(0) == chosen_lengths(400, is_open=False) == [128] * 4
