"""Texts whose cue stands where a short encoder cannot see it, and the n-gram model can."""

from tests import toys

FILLER = " ".join(toys.FILLERS)


def rows(count, seed=0):
    others = toys.reviews(count, seed + 1)
    return [
        {
            **{"text": f"{FILLER} {text} {FILLER}", "other": other, "label": label},
            **{"price": 900 + 50 * len(label) + 80 * (label == "good"), "topics": [label, "all"]},
        }
        for (text, label), (other, _) in zip(toys.reviews(count, seed), others, strict=True)
    ]
