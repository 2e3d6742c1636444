"""load_tokenizer: from texts to the features that the Keras models take."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from tfbert.buckets.copies import local_copies, local_model
from tfbert.errors import TfbertError
from tfbert.runs.opening import as_finished_run, pretrained_text_setup, with_length
from tfbert.settings.choices import Clean
from tfbert.tables.given import Data, framed, text_chunks
from tfbert.tasks import TEXT_COLUMNS
from tfbert.text.features import Features, Layout, featurize
from tfbert.text.subwords import plain_tokenizer
from tfbert.text.tokenizer import Tokenizer


def load_tokenizer(
    model: str | Path, *, max_seq_length: int | None = None, task: str | None = None
) -> Callable[[Data], dict[str, np.ndarray]]:
    """A function from strings, or pairs of them, to `input_ids`, `input_mask` and `segment_ids`.

    That of a run cleans and truncates texts as its records were, or as those of its `task`.

        load_tokenizer("tiny")(["My favourite tea."])["input_ids"]
    """
    with local_copies():
        return _load(local_model(model), max_seq_length, task)


def _load(
    model: str | Path, max_seq_length: int | None, task: str | None
) -> Callable[[Data], dict[str, np.ndarray]]:
    clean: Clean = "none"
    if run := as_finished_run(model):
        vocabulary, layout = run.vocabulary, run.layout
        positions = run.model.encoder.max_position_embeddings
        if task is not None or len({each.clean for each in run.tasks}) > 1:
            clean = run.task(task).clean
        else:
            clean = run.clean(None)
    elif task is None:
        vocabulary, layout, positions = pretrained_text_setup(model)
    else:
        raise TfbertError(f"{model} is only pretrained, so it has no task {task!r}. Drop `task`.")
    layout = with_length(layout, max_seq_length, positions)
    return partial(_features, plain_tokenizer(vocabulary, clean), layout)


def _features(tokenizer: Tokenizer, layout: Layout, data: Data) -> dict[str, np.ndarray]:
    frame, _ = framed(data, TEXT_COLUMNS)
    if frame.shape[1] not in (1, 2):
        raise TfbertError(
            f"The DataFrame has {frame.shape[1]} columns. Give one of texts, or two for pairs."
        )
    names = TEXT_COLUMNS[: frame.shape[1]]
    chunks = list(text_chunks(frame.set_axis(names, axis=1), names)) or [[[]]]
    parts = (featurize(tokenizer, texts, layout)[0] for texts in chunks)
    ids, mask, segments = map(np.concatenate, zip(*parts, strict=True))
    # Records are padded with 0, but Transformers knows the padding by its own id.
    pad = tokenizer.vocabulary.stated and tokenizer.vocabulary.stated.pad
    return Features(np.where(mask, ids, pad or 0), mask, segments)._asdict()
