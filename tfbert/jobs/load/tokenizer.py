"""load_tokenizer: a function from texts to the inputs of a model's encoder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfbert.io.remote import local_copies, localize_model
from tfbert.jobs.load.texts import TextData, TextFrame, build_text_frame
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.models.run.description import Run
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.choices import Clean
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.features import featurize
from tfbert.runtime.layout import Features, Layout
from tfbert.runtime.task import Task
from tfbert.runtime.texts import name_text_columns
from tfbert.runtime.tokenizer import Tokenizer, build_tokenizer
from tfbert.runtime.trained_task import TrainedTask


def load_tokenizer(
    model: str | Path, *, max_seq_length: int | None = None, task: str | None = None
) -> Callable[[TextData], dict[str, np.ndarray]]:
    """Returns a function from texts or pairs to `input_ids`, `input_mask` and `segment_ids`.

    A run's tokenizer cleans and truncates texts as in training. The run's weights are not read.

    Args:
        model: A run, or any pretrained model.
        max_seq_length: The length that texts are truncated and padded to. The default is the run's.
        task: The task whose clean-up applies, if the run's tasks differ in that.

    Example:
        >>> load_tokenizer("tiny")(["My favourite tea."])["input_ids"]
    """
    with local_copies():
        handle = open_model(localize_model(model))
        if handle.stored is None and task is not None:
            raise TfbertError(f"{model} is only pretrained, and has no task {task!r}. Drop `task`.")
        vocabulary = handle.vocabulary
        layout = handle.layout(max_seq_length)

    if handle.stored is None:
        return _Featurizer(build_tokenizer(vocabulary, "none"), layout, tasks=())
    stored = handle.stored
    if isinstance(stored, Run):
        stored = _make_model_without_weights(stored)
    tokenizer = build_tokenizer(vocabulary, _choose_clean_up(stored, task))
    return _Featurizer(tokenizer, layout, stored.tasks)


def _make_model_without_weights(run: Run) -> Model:
    return Model(
        name=str(run.folder),
        config=run.model,
        vocabulary=run.vocabulary,
        layout=run.layout,
        weights={},
        trained_tasks=tuple(TrainedTask(task) for task in run.tasks),
        source=run,
    )


def _choose_clean_up(model: Model, task_name: str | None) -> Clean:
    tasks_differ = len({task.clean for task in model.tasks}) > 1
    if task_name is not None or tasks_differ:
        return model.find_task(task_name).clean
    return model.embedding_clean


@dataclass(frozen=True, eq=False, repr=False)
class _Featurizer:
    """Turns texts into padded arrays. Unlike a closure, it can be pickled."""

    tokenizer: Tokenizer
    layout: Layout
    tasks: Sequence[Task]

    def __call__(self, data: TextData) -> Arrays:
        frame = self._select_text_columns(build_text_frame(data).frame)
        names = name_text_columns(frame.shape[1])
        chunks = list(TextFrame(frame.set_axis(names, axis=1), names).iter_chunks())
        if not chunks:
            chunks = [[[]]]  # one column without rows, which gives arrays of the right width
        parts = [featurize(self.tokenizer, texts, self.layout)[0] for texts in chunks]

        input_ids = np.concatenate([part.input_ids for part in parts])
        input_mask = np.concatenate([part.input_mask for part in parts])
        segment_ids = np.concatenate([part.segment_ids for part in parts])
        # Records are padded with 0, but Transformers knows the padding by its own id.
        input_ids = np.where(input_mask, input_ids, self._get_padding_id())
        return Features(input_ids, input_mask, segment_ids)._asdict()

    def _select_text_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        # More than two columns are known by name, so the order of a dict's keys does not matter.
        for task in self.tasks:
            if len(task.text) > 2 and set(task.text) <= set(frame):
                return frame[list(task.text)]
        allowed_counts = {1, 2} | {len(task.text) for task in self.tasks}
        if frame.shape[1] not in allowed_counts:
            raise TfbertError(
                f"The data has {frame.shape[1]} columns. Give one of texts, two for pairs, or "
                "those that the model was trained on."
            )
        return frame

    def _get_padding_id(self) -> int:
        special_tokens = self.tokenizer.vocabulary.stated
        if special_tokens is None or special_tokens.pad is None:
            return 0
        return special_tokens.pad
