"""A table and an encoder for the tests of zero-shot tasks, self-training and `review`."""

import pandas as pd

from tests import toys

CLASSES = "--classes", "bad=awful stale", "fair=plain okay", "good=great fresh"


ROWS = pd.DataFrame(toys.reviews(300, seed=5), columns=["text", "label"]).drop_duplicates("text")


TRUTH = ROWS.set_index("text")["label"]


def save_encoder(folder):
    """Saves an encoder to which the cues of a class mean much the same, and other words little."""
    tensors = toys.huggingface_tensors(scale=0.02)
    words = tensors["embeddings.word_embeddings.weight"]
    words[:, -1] += 0.5
    for n, cues in enumerate(toys.CUES.values()):
        words[[toys.TOKENS.index(cue) for cue in cues], n] += 2
    return toys.save_huggingface(folder / "encoder", tensors)


def run_review(command, encoder, data, output, *flags):
    """Runs `review`, and returns the table that it wrote."""
    command("review", "--model", encoder, "--data", data, "--output_file", output, *flags)
    if output.endswith(".csv"):
        return pd.read_csv(output, dtype=str, keep_default_na=False)
    return pd.read_parquet(output)


def with_labels(count):
    return ROWS.assign(label=ROWS["label"][:count])
