"""A run, an ONNX export or a pretrained model, to be used. The last two open as runs too."""

import re
from dataclasses import replace
from pathlib import Path

from tfbert.configs.model import ModelConfig, SentenceModel
from tfbert.configs.weights import Weights
from tfbert.errors import TfbertError
from tfbert.pretrained.sources import find_source
from tfbert.runs.exported import is_onnx_export, read_export
from tfbert.runs.folder import RUN_FILE, Run, read_run, read_weights
from tfbert.runs.imported import MOST_TOKENS
from tfbert.runs.start import load_start
from tfbert.settings.common import ModelSettings
from tfbert.settings.records import MakeRecordsSettings
from tfbert.text.features import Layout
from tfbert.text.vocabulary import Vocabulary

_MAX_SEQ_LENGTH = 128  # as in Google's extract_features.py, which also keeps a text's head


def as_finished_run(model: str | Path) -> Run | None:
    """A run's folder comes before a size of the same name. A `Path` is never a hub's name."""
    if is_onnx_export(model):
        return read_export(Path(model))
    is_absent = isinstance(model, Path) and not model.exists()
    return read_run(Path(model)) if is_absent or Path(model, RUN_FILE).is_file() else None


def open_model(model: str | Path, embeds: bool = True) -> tuple[Run, Weights]:
    """A model that `embeds` comes with any steps that sentence-transformers has for it."""
    if run := as_finished_run(model):
        return run, {} if run.is_export else read_weights(run)
    start = load_start(ModelSettings(model=model))
    bert, own = start.bert, start.sentence_model() if embeds else None
    if start.run:
        return start.run, {**bert.weights, **start.head_weights}
    layout = _layout(bert.vocabulary, bert.config.max_position_embeddings, own)
    run = Run(
        Path(model), ModelConfig(bert.config, ()), (), bert.vocabulary, layout, {}, {}, str(model)
    )
    return replace(run, sentence_model=own), bert.weights


def open_run(run: str | Path) -> tuple[Run, Weights]:
    """For --run, where a name that looks like a folder's is more likely a slip than a hub's."""
    path = Path(run)
    is_name = isinstance(run, str) and bool(re.fullmatch(r"(hf://)?\w[\w.-]*[/-][\w.@/-]+", run))
    is_hub = is_name and not path.exists() and (len(path.parts) == 1 or not path.parent.exists())
    if is_hub or is_onnx_export(path) or (path / "config.json").is_file():
        return open_model(run)
    return (finished := read_run(path)), read_weights(finished)


def pretrained_text_setup(model: str | Path) -> tuple[Vocabulary, Layout, int]:
    """A vocabulary, a layout and the model's positions, where possible without the weights."""
    source = find_source(model, ModelSettings.hub)
    vocabulary, positions = source.vocabulary(None), source.positions()
    return vocabulary, _layout(vocabulary, positions), positions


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


def _layout(vocabulary: Vocabulary, positions: int, own: SentenceModel | None = None) -> Layout:
    length = min((own and own.max_seq_length) or _MAX_SEQ_LENGTH, MOST_TOKENS, positions)
    return Layout(length, "head").of(vocabulary)
