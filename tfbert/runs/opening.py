"""A run or a pretrained model, for use from Python. The latter opens as a run with no task."""

from dataclasses import replace
from pathlib import Path

from tfbert.configs.model import ModelConfig
from tfbert.configs.weights import Weights
from tfbert.errors import TfbertError
from tfbert.pretrained.sources import find_source
from tfbert.runs.folder import RUN_FILE, Run, read_run, read_weights
from tfbert.runs.start import load_start
from tfbert.settings.common import ModelSettings
from tfbert.settings.records import MakeRecordsSettings
from tfbert.text.features import Layout
from tfbert.text.vocabulary import Vocabulary

_MAX_SEQ_LENGTH = 128  # as in Google's extract_features.py, which also keeps a text's head


def as_finished_run(model: str | Path) -> Run | None:
    """A run's folder comes before a size of the same name. A `Path` is never a hub's name."""
    is_absent = isinstance(model, Path) and not model.exists()
    return read_run(Path(model)) if is_absent or Path(model, RUN_FILE).is_file() else None


def open_model(model: str | Path) -> tuple[Run, Weights]:
    if run := as_finished_run(model):
        return run, read_weights(run)
    bert = load_start(ModelSettings(model=model)).bert
    config, layout = ModelConfig(bert.config, ()), _layout(bert.config.max_position_embeddings)
    return Run(Path(model), config, (), bert.vocabulary, layout, {}, {}, str(model)), bert.weights


def pretrained_text_setup(model: str | Path) -> tuple[Vocabulary, Layout, int]:
    """The vocabulary, layout and positions of `open_model`, where possible without the weights."""
    source = find_source(model, ModelSettings.hub)
    positions = source.positions()
    return source.vocabulary(None), _layout(positions), positions


def with_length(layout: Layout, max_seq_length: int | None, positions: int) -> Layout:
    """The layout at the length that a caller asks for, if any."""
    if max_seq_length is None:
        return layout
    length = MakeRecordsSettings(max_seq_length=max_seq_length).max_seq_length or 0
    if length > positions:
        raise TfbertError(
            f"max_seq_length is {length}, but the model has only {positions} positions. Lower it."
        )
    return replace(layout, max_seq_length=length)


def _layout(positions: int) -> Layout:
    return Layout(min(_MAX_SEQ_LENGTH, positions), "head")
