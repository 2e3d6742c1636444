"""What a new run starts from: a pretrained BERT in any format, or an earlier run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tfbert.configs.model import HeadConfig, ModelConfig, SentenceModel
from tfbert.configs.weights import (
    ENCODER,
    HEADS,
    MLM,
    NSP,
    POOLER,
    WORDS,
    Weights,
    head_output,
    model_shapes,
    new_weights,
)
from tfbert.console import say
from tfbert.errors import TfbertError, redacted
from tfbert.kinds import kind_of
from tfbert.pretrained import checkpoint, huggingface
from tfbert.pretrained.bert import Pretrained, assemble, check_vocabulary_fits
from tfbert.pretrained.hub_files import commit_of
from tfbert.pretrained.sources import ModelSource, checkpoint_source, find_source, is_size
from tfbert.runs.folder import RUN_FILE, Run, read_run, read_weights
from tfbert.runs.imported import imported_run
from tfbert.settings.common import AUTO, ModelSettings, VocabularySettings, from_scratch
from tfbert.tasks import Task
from tfbert.text.vocabulary import Vocabulary
from tfbert.text.vocabulary_files import read_vocabulary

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
    hub_name: str | None = None  # of a model that may be one of sentence-transformers'
    commit: str | None = None  # of a hub's model

    def sentence_model(self) -> SentenceModel | None:
        """Only embeddings need its files, so training does not fail for them."""
        return huggingface.load_sentence_model(self.hub_name) if self.hub_name else None

    def for_tasks(self, tasks: Sequence[Task]) -> "Start":
        """A hub's head has no task name. It serves the first task that shares answers with it."""
        if not (self.run and self.run.source):
            return self
        [own], [head] = self.run.tasks, self.run.model.heads
        for task in tasks:
            if kind_of(task) is kind_of(own) and kind_of(task).shared_outputs(own, task):
                model = replace(self.run.model, heads=(replace(head, task=task.name),))
                run = replace(self.run, model=model, tasks=(replace(own, name=task.name),))
                values = self.head_weights.values()
                weights = dict(zip(head_output(task.name), values, strict=True))
                return replace(self, run=run, head_weights=weights)
        say(f"Left out the head of {self.name}, whose answers no task here has.")
        return replace(self, run=None, head_weights={})

    @property
    def short_name(self) -> str:
        """For a folder's name. A handle ends in its version, which says little."""
        path = re.sub(r"/\d+/?$", "", redacted(self.name)) if "://" in self.name else self.name
        return Path(path).resolve().name

    def fitted(
        self, model: ModelConfig, tasks: Sequence[Task], seed: int, in_part: bool = False
    ) -> tuple[ModelConfig, dict[str, np.ndarray]]:
        """The model with any heads that carry over, and all of its first weights.

        With `in_part`, so does a head that has only some of its task's outputs.
        """
        shared = {t.name: own for t in tasks if (own := self.shared_outputs(model, t, in_part))}
        heads = tuple(self._carried(head) if head.task in shared else head for head in model.heads)
        model = replace(model, heads=heads)
        # A part stays even where nothing reads it, for the runs that start from this one. Only
        # fine-tuning drops the pretraining heads, which no longer fit the encoder after it.
        weights = {k: v for k, v in self.bert.weights.items() if model.mlm or k.startswith(ENCODER)}
        shapes = model_shapes(model)
        weights |= {
            k: v for k, v in self.head_weights.items() if k in shapes and k.split("/")[1] in shared
        }
        for head in (head for head in heads if head.task in shared):
            for name in head_output(head.task):
                weights[name] = _rearranged(weights[name], shared[head.task], head.outputs)
        new = {name: shape for name, shape in shapes.items() if name not in weights}

        parts = list({words: None for at, words in _PARTS.items() for k in new if k.startswith(at)})
        parts += ["a linear MLM head"] if model.mlm == "linear" else []
        parts += [f"the {head.task} head" for head in heads if head.task not in shared]
        carried = [
            head.task
            + (f" ({count} of its {head.outputs} outputs)" if count < head.outputs else "")
            for head in heads
            if (count := len(shared.get(head.task, ())))
        ]
        rest = f" Carried over: the head of {', '.join(carried)}." if carried else ""
        say(f"New weights: {', '.join(parts) or 'none'}.{rest}")
        return model, weights | new_weights(new, model.encoder, seed)

    def shared_outputs(self, model: ModelConfig, task: Task, in_part: bool) -> dict[int, int]:
        """For each output that the earlier run gives from the same vector, its place there."""
        if self.run is None:
            return {}
        if (self.run.model.pooling, self.run.model.head_kind) != (model.pooling, model.head_kind):
            return {}
        for earlier in self.run.tasks:
            if earlier.has_same_answers(task):
                return {index: index for index in range(model.head(task.name).outputs)}
            if earlier.name == task.name and kind_of(earlier) is kind_of(task):
                shared = kind_of(task).shared_outputs(earlier, task)
                # A hub's head may have the same classes, in another order.
                is_whole = earlier.is_imported and len(shared) == model.head(task.name).outputs
                return shared if in_part or is_whole else {}
        return {}

    def _carried(self, head: HeadConfig) -> HeadConfig:
        earlier = self.run.model.head(head.task) if self.run else head
        return replace(earlier, outputs=head.outputs)


def _rearranged(values: np.ndarray, places: dict[int, int], outputs: int) -> np.ndarray:
    """A new output starts as the mean of the old ones, so it is never the largest."""
    result = np.repeat(values.mean(axis=-1, keepdims=True), outputs, axis=-1)
    result[..., list(places)] = values[..., list(places.values())]
    return result


def load_start(settings: ModelSettings) -> Start:
    name = str(settings.model or settings.init_checkpoint)
    if settings.model == AUTO:
        raise TfbertError("Only finetune can choose a model. Name one, such as tiny.")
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
    vocabulary, hub = start_vocabulary(settings, source), source.hub_name
    if hub is None:
        return Start(name, assemble(name, config, vocabulary, weights))
    run, head = imported_run(name, hub, config, vocabulary, weights) or (None, {})
    bert = assemble(name, config, vocabulary, weights)
    return Start(name, bert, run, head, None if run or is_size(name) else hub, commit_of(hub))


def start_vocabulary(settings: VocabularySettings, source: ModelSource | None = None) -> Vocabulary:
    """The vocabulary alone, for which Hugging Face and KerasHub fetch no weights."""
    lower = settings.do_lower_case
    if settings.vocab_file is not None:
        return read_vocabulary(Path(settings.vocab_file), lower)
    if run := as_run(settings.model):
        return run.vocabulary.with_casing(lower)
    # The English models that --model auto chooses among have the vocabulary of the five sizes.
    model = "tiny" if settings.model is None or settings.model == AUTO else settings.model
    return (source or find_source(model, settings.hub)).vocabulary(lower)


def as_run(model: str | Path | None) -> Run | None:
    if model is None or model == AUTO or is_size(model) or not Path(model, RUN_FILE).is_file():
        return None
    return read_run(Path(model))
