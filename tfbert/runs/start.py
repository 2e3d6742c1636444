"""What a new run starts from: a pretrained BERT in any format, or an earlier run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tfbert.configs.model import HeadConfig, ModelConfig
from tfbert.configs.weights import (
    ENCODER,
    HEADS,
    MLM,
    NSP,
    POOLER,
    WORDS,
    Weights,
    model_shapes,
    new_weights,
)
from tfbert.console import say
from tfbert.errors import TfbertError
from tfbert.pretrained import checkpoint
from tfbert.pretrained.bert import Pretrained, assemble, check_vocabulary_fits
from tfbert.pretrained.sources import ModelSource, checkpoint_source, find_source, is_size
from tfbert.runs.folder import RUN_FILE, Run, read_run, read_weights
from tfbert.settings.common import ModelSettings, VocabularySettings, from_scratch
from tfbert.tasks import Task
from tfbert.text.vocabulary import Vocabulary, read_vocabulary

_PARTS = {
    WORDS: "the encoder",
    POOLER: "the pooler",
    MLM: "the MLM head",
    NSP: "the NSP head",
}


@dataclass(frozen=True)
class Start:
    name: str
    bert: Pretrained
    run: Run | None = None
    head_weights: Weights = field(default_factory=dict)  # the run's

    @property
    def short_name(self) -> str:
        """For a folder's name. A handle ends in its version, which says little."""
        path = re.sub(r"/\d+/?$", "", self.name) if "://" in self.name else self.name
        return Path(path).resolve().name

    def fitted(
        self, model: ModelConfig, tasks: Sequence[Task], seed: int
    ) -> tuple[ModelConfig, dict[str, np.ndarray]]:
        """The model with any heads that carry over, and all of its first weights."""
        kept = {task.name: head for task in tasks if (head := self._trained_head(model, task))}
        model = replace(model, heads=tuple(kept.get(head.task, head) for head in model.heads))
        # A part stays even where nothing reads it, for the runs that start from this one. Only
        # fine-tuning drops the pretraining heads, which no longer fit the encoder after it.
        weights = {k: v for k, v in self.bert.weights.items() if model.mlm or k.startswith(ENCODER)}
        shapes = model_shapes(model)
        weights |= {
            k: v for k, v in self.head_weights.items() if k in shapes and k.split("/")[1] in kept
        }
        new = {name: shape for name, shape in shapes.items() if name not in weights}

        parts = list({words: None for at, words in _PARTS.items() for k in new if k.startswith(at)})
        parts += ["a linear MLM head"] if model.mlm == "linear" else []
        parts += [f"the {head.task} head" for head in model.heads if head.task not in kept]
        carried = f" Carried over: the head of {', '.join(kept)}." if kept else ""
        say(f"New weights: {', '.join(parts) or 'none'}.{carried}")
        return model, weights | new_weights(new, model.encoder, seed)

    def _trained_head(self, model: ModelConfig, task: Task) -> HeadConfig | None:
        """The earlier run's head, if it reads the same vector and gives the same answers."""
        if self.run is None:
            return None
        if (self.run.model.pooling, self.run.model.head_kind) != (model.pooling, model.head_kind):
            return None
        for earlier, head in zip(self.run.tasks, self.run.model.heads, strict=True):
            if earlier.has_same_answers(task):
                return head
        return None


def load_start(settings: ModelSettings) -> Start:
    name = str(settings.model or settings.init_checkpoint)
    config_file = None if settings.bert_config_file is None else Path(settings.bert_config_file)
    if from_scratch(settings) and config_file:
        config = checkpoint.read_config(config_file)
        vocabulary = start_vocabulary(settings)
        check_vocabulary_fits(str(config_file), config, vocabulary)
        return Start("scratch", Pretrained(config, vocabulary, {}))
    if run := as_run(settings.model):
        if config_file is not None:
            raise TfbertError(f"{name} is a run, with its own config, so drop --bert_config_file.")
        weights = read_weights(run)
        heads = {key: weights.pop(key) for key in list(weights) if key.startswith(HEADS)}
        bert = assemble(name, run.model.encoder, start_vocabulary(settings), weights)
        return Start(name, bert, run, heads)

    if settings.model is None:
        source = checkpoint_source(Path(name), config_file)
    else:
        source = find_source(settings.model, settings.hub, config_file)
    config, weights = source.encoder()
    return Start(name, assemble(name, config, start_vocabulary(settings, source), weights))


def start_vocabulary(settings: VocabularySettings, source: ModelSource | None = None) -> Vocabulary:
    """The vocabulary alone, for which Hugging Face and KerasHub fetch no weights."""
    lower = settings.do_lower_case
    if settings.vocab_file is not None:
        return read_vocabulary(Path(settings.vocab_file), lower)
    if run := as_run(settings.model):
        return run.vocabulary if lower is None else replace(run.vocabulary, do_lower_case=lower)
    return (source or find_source(settings.model or "tiny", settings.hub)).vocabulary(lower)


def as_run(model: str | Path | None) -> Run | None:
    if model is None or is_size(model) or not Path(model, RUN_FILE).is_file():
        return None
    return read_run(Path(model))
