"""The speed and memory of both record writers, beside Google's, at two sizes.

    python benchmarks/records.py --data Reviews.csv

Google's writers come from the bert-tensorflow package, and get the smaller input only. Times leave
out the imports, on both sides.
"""

import argparse
import csv
import json
import tempfile
import time
from pathlib import Path

from common import FINE_FOODS_ROWS, in_new_process, varied_reviews, write_reviews

import tfbert
from tfbert.runtime.sentences import split_sentences


def ours(folder: Path, **flags: object) -> tuple[int, float]:
    job, settings = tfbert.make_records, tfbert.MakeRecordsSettings(output_dir=folder, **flags)
    start = time.perf_counter()
    job(settings)
    seconds = time.perf_counter() - start
    [task] = json.loads((folder / "manifest.json").read_text())["tasks"]
    return sum(split["records"] for split in task["splits"].values()), seconds


def our_pretraining(data: Path, folder: Path) -> tuple[int, float]:
    return ours(folder, data=data, pretraining=True, dev_share=0, overwrite=True)


def our_finetuning(data: Path, folder: Path) -> tuple[int, float]:
    return ours(folder, data=data, dataset="finefoods", overwrite=True)


def original_tokenizer(folder: Path) -> object:
    from absl import flags
    from bert import tokenization

    flags.FLAGS.mark_as_parsed()
    return tokenization.FullTokenizer(str(folder / "vocab.txt"))


def original_pretraining(data: Path, folder: Path) -> tuple[int, float]:
    import random

    from bert import create_pretraining_data as original

    start, tokenizer = time.perf_counter(), original_tokenizer(folder)
    rng, output = random.Random(12345), str(folder.with_suffix(".tfrecord"))
    found = original.create_training_instances([str(data)], tokenizer, 128, 10, 0.1, 0.15, 20, rng)
    original.write_instance_to_example_files(found, tokenizer, 128, 20, [output])
    return len(found), time.perf_counter() - start


def original_finetuning(data: Path, folder: Path) -> tuple[int, float]:
    import sys
    from unittest.mock import Mock

    # The script imports the model too, which needs TensorFlow 1. The writer never calls it.
    sys.modules["bert.modeling"] = sys.modules["bert.optimization"] = Mock()
    from bert import run_classifier as original

    start, tokenizer = time.perf_counter(), original_tokenizer(folder)
    with data.open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file)
        examples = [original.InputExample("", row["Text"], None, row["Score"]) for row in rows]
    output = str(folder.with_suffix(".tfrecord"))
    original.file_based_convert_examples_to_features(examples, "12345", 128, tokenizer, output)
    return len(examples), time.perf_counter() - start


def write_corpus(source: Path, target: Path, megabytes: int) -> Path:
    reviews = varied_reviews(source)
    with target.open("wb") as file:
        while file.tell() < megabytes * 1e6:
            lines = split_sentences(next(reviews)["Text"].replace("<br />", "\n"))
            file.write(("\n".join(lines) + "\n\n").encode())
    return target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="Fine Foods' Reviews.csv")
    parser.add_argument("--only", choices=("pretraining", "finetuning"))
    flags = parser.parse_args()
    tenth = FINE_FOODS_ROWS // 10
    cases = {
        "pretraining": (write_corpus, (5, 50), "MB", our_pretraining, original_pretraining),
        "finetuning": (
            *(write_reviews, (tenth, FINE_FOODS_ROWS), "rows"),
            *(our_finetuning, original_finetuning),
        ),
    }
    print("| Records | Writer | Input | Seconds | Records/s | Times Google's | Peak MB |")
    print("|---|---|---|---|---|---|---|")
    for name in [flags.only] if flags.only else cases:
        write, sizes, unit, own, original = cases[name]
        with tempfile.TemporaryDirectory() as scratch:
            files = {size: write(flags.data, Path(scratch, str(size)), size) for size in sizes}
            runs = [*(("tfbert", own, size) for size in sizes), ("Google's", original, sizes[0])]
            results = [in_new_process(f, files[size], Path(scratch, "out")) for _, f, size in runs]
        theirs = results[-1][0][0] / results[-1][0][1]
        for (writer, _, size), ((records, seconds), memory) in zip(runs, results, strict=True):
            speed = records / seconds
            print(
                f"| {name} | {writer} | {size:,} {unit} | {seconds:.1f} | {speed:,.0f} "
                f"| {speed / theirs:.1f} | {memory:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
