"""The hash by which a teacher's labelled texts are found and told apart."""

import numpy as np
import pandas as pd

from tfbert.runtime.texts import Texts


def hash_spellings(texts: Texts) -> np.ndarray:
    """Returns a 64-bit hash of each row, which ignores only case, spacing and the columns' order.

    It is stricter than `hash_texts`, which finds duplicates. The folders of stored labels are named
    with it, so it must never change.
    """
    spellings = []
    for row in zip(*texts, strict=True):
        normalized = [" ".join(text.casefold().split()) for text in row]
        spellings.append("\n".join(sorted(normalized)))
    return pd.util.hash_array(np.array(spellings, object), categorize=False).view(np.int64)
