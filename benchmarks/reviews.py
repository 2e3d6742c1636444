"""Makes inputs of any size from a sample of the Fine Foods reviews."""

import csv
import itertools
import random

FINE_FOODS_ROWS = 568_454  # in the whole data set
_SWAPS = 5


def iter_varied_reviews(path):
    """Yields the file's rows without end. After the first pass, some words change places."""
    rng = random.Random(0)
    swaps = 0
    while True:
        with path.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                words = row["Text"].split(" ")
                for _ in range(swaps):
                    first = rng.randrange(len(words))
                    second = rng.randrange(len(words))
                    words[first], words[second] = words[second], words[first]
                yield row | {"Text": " ".join(words)}
        swaps = _SWAPS


def write_reviews(source, target, rows):
    """Writes a table of this many reviews, and returns its path."""
    reviews = itertools.islice(iter_varied_reviews(source), rows)
    first_review = next(reviews)
    with target.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(first_review))
        writer.writeheader()
        writer.writerow(first_review)
        writer.writerows(reviews)
    return target
