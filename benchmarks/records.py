"""Measures the speed and memory of both record writers at two sizes, beside Google's.

    python benchmarks/records.py --data Reviews.csv

Google's writers come from the bert-tensorflow package, and get the smaller input only. Times leave
out the imports, on both sides.
"""

import argparse
import csv
import json
import random
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import Mock

from common import call_in_new_process, get_peak_megabytes
from reviews import FINE_FOODS_ROWS, iter_varied_reviews, write_reviews
from tables import format_header, format_row

import tfbert
from tfbert.runtime.sentences import split_sentences

_LENGTH = 128
_MAX_PREDICTIONS = 20


class Measurement(NamedTuple):
    """What a writer wrote, and what that took."""

    records: int
    seconds: float
    peak_megabytes: float

    @property
    def throughput(self):
        return self.records / self.seconds


def write_with_tfbert(purpose, data, folder):
    """Writes a record set into the folder, and returns the Measurement."""
    if purpose == "pretraining":
        settings = {"pretraining": True, "dev_share": 0}
    else:
        settings = {"dataset": "finefoods"}
    make_records = tfbert.make_records  # this imports it
    began = time.perf_counter()
    make_records(data=data, output_dir=folder, overwrite=True, **settings)
    seconds = time.perf_counter() - began

    [task] = json.loads((folder / "manifest.json").read_text())["tasks"]
    records = sum(split["records"] for split in task["splits"].values())
    return Measurement(records, seconds, get_peak_megabytes())


def _load_google_tokenizer(vocab_file):
    from absl import flags
    from bert import tokenization

    flags.FLAGS.mark_as_parsed()
    return tokenization.FullTokenizer(str(vocab_file))


def write_google_pretraining(data, vocab_file, output_file):
    """Does what create_pretraining_data.py does by default, and returns the Measurement."""
    from bert import create_pretraining_data

    began = time.perf_counter()
    tokenizer = _load_google_tokenizer(vocab_file)
    instances = create_pretraining_data.create_training_instances(
        input_files=[str(data)],
        tokenizer=tokenizer,
        max_seq_length=_LENGTH,
        dupe_factor=10,
        short_seq_prob=0.1,
        masked_lm_prob=0.15,
        max_predictions_per_seq=_MAX_PREDICTIONS,
        rng=random.Random(12345),
    )
    create_pretraining_data.write_instance_to_example_files(
        instances,
        tokenizer,
        max_seq_length=_LENGTH,
        max_predictions_per_seq=_MAX_PREDICTIONS,
        output_files=[str(output_file)],
    )
    return Measurement(len(instances), time.perf_counter() - began, get_peak_megabytes())


def write_google_finetuning(data, vocab_file, output_file):
    """Writes the records of run_classifier.py, and returns the Measurement."""
    # The script imports the model too, which needs TensorFlow 1. The writer never calls it.
    sys.modules["bert.modeling"] = Mock()
    sys.modules["bert.optimization"] = Mock()
    from bert import run_classifier

    began = time.perf_counter()
    tokenizer = _load_google_tokenizer(vocab_file)
    with data.open(encoding="utf-8", newline="") as file:
        examples = [
            run_classifier.InputExample(guid="", text_a=row["Text"], label=row["Score"])
            for row in csv.DictReader(file)
        ]
    run_classifier.file_based_convert_examples_to_features(
        examples,
        label_list=["1", "2", "3", "4", "5"],
        max_seq_length=_LENGTH,
        tokenizer=tokenizer,
        output_file=str(output_file),
    )
    return Measurement(len(examples), time.perf_counter() - began, get_peak_megabytes())


def write_corpus(source, target, megabytes):
    """Writes reviews as Google's script reads them: a line for each sentence, and then a blank."""
    reviews = iter_varied_reviews(source)
    with target.open("wb") as file:
        while file.tell() < megabytes * 1e6:
            sentences = split_sentences(next(reviews)["Text"].replace("<br />", "\n"))
            file.write(("\n".join(sentences) + "\n\n").encode())
    return target


def print_rows(purpose, flags, folder):
    """Measures tfbert on both inputs and Google's writer on the smaller, and prints a row each."""
    inputs = {}  # by their titles, the smaller first
    if purpose == "pretraining":
        write_with_google = write_google_pretraining
        for size in (flags.megabytes / 10, flags.megabytes):
            inputs[f"{size:g} MB"] = write_corpus(flags.data, folder / f"{size * 1e6:.0f}", size)
    else:
        write_with_google = write_google_finetuning
        for size in (flags.rows // 10, flags.rows):
            inputs[f"{size:,} rows"] = write_reviews(flags.data, folder / str(size), size)

    records = folder / "records"
    results = {}
    for title, data in inputs.items():
        results["tfbert", title] = call_in_new_process(write_with_tfbert, purpose, data, records)
    smaller = next(iter(inputs))
    google = call_in_new_process(
        write_with_google, inputs[smaller], records / "vocab.txt", folder / "google.tfrecord"
    )
    results["Google's", smaller] = google

    for (writer, title), result in results.items():
        cells = [
            f"{result.seconds:.1f}",
            f"{result.throughput:,.0f}",
            f"{result.throughput / google.throughput:.1f}",
            f"{result.peak_megabytes:,.0f}",
        ]
        print(format_row(purpose, writer, title, *cells), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="Fine Foods' Reviews.csv")
    parser.add_argument("--only", choices=("pretraining", "finetuning"))
    parser.add_argument("--megabytes", type=float, default=50, help="of the larger corpus")
    parser.add_argument("--rows", type=int, default=FINE_FOODS_ROWS, help="of the larger table")
    flags = parser.parse_args()

    titles = ["Records", "Writer", "Input", "Seconds", "Records/s", "Times Google's", "Peak MB"]
    print(format_header(*titles))
    purposes = [flags.only] if flags.only else ["pretraining", "finetuning"]
    for purpose in purposes:
        with TemporaryDirectory() as scratch:
            print_rows(purpose, flags, Path(scratch))


if __name__ == "__main__":
    main()
