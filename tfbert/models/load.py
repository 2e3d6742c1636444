"""Opening any model by its name: a run, an ONNX export, or a pretrained model in any format."""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from tfbert.io.vocabulary_files import read_vocabulary
from tfbert.models.hub_head import attach_hub_head, take_hub_head
from tfbert.models.limits import Limits, find_limits, make_default_layout, resize_layout
from tfbert.models.model import Model, Pretrained
from tfbert.models.onnx_export import is_onnx_export, read_onnx_export
from tfbert.models.run.description import Run, find_run, read_run
from tfbert.models.run.files import RUN_FILE
from tfbert.models.run.storage import read_model, read_weights
from tfbert.pretrained.checkpoints import (
    checkpoint_has_config,
    find_checkpoint,
    open_checkpoint,
    read_google_config,
)
from tfbert.pretrained.checks import check_vocabulary_fits, check_weights, select_checked_weights
from tfbert.pretrained.formats import find_source
from tfbert.pretrained.hub import find_commit
from tfbert.pretrained.named_models import MAX_POSITIONS_OF_SIZES, is_size
from tfbert.pretrained.sentence_models import read_sentence_model
from tfbert.pretrained.source import ModelSource
from tfbert.pretrained.weights import Weights
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.layout import Layout
from tfbert.runtime.model_config import BertConfig, ModelConfig, SentenceModel
from tfbert.runtime.trained_task import TrainedTask
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.settings.model import AUTO, VocabularySettings

_HUB_NAME = re.compile(r"(hf://)?\w[\w.-]*[/-][\w.@/-]+")


def open_model(model: str | Path | VocabularySettings, is_trained: bool = False) -> "ModelHandle":
    """Returns a handle on the model that a name, or a job's --model with its other flags, means.

    With `is_trained`, as for --run, a name that looks like a folder's is taken for a mistyped run,
    and is not looked for on a hub.
    """
    if isinstance(model, VocabularySettings):
        return ModelHandle(model, stored=find_run(model.model))
    path = Path(model)
    settings = VocabularySettings(model=model)
    if is_onnx_export(path):
        return ModelHandle(settings, stored=read_onnx_export(path))
    if (path / RUN_FILE).is_file() or _is_meant_as_run(model, is_trained=is_trained):
        return ModelHandle(settings, stored=read_run(path))
    return ModelHandle(settings, stored=None)


def _is_meant_as_run(model: str | Path, *, is_trained: bool) -> bool:
    path = Path(model)
    if not is_trained:
        return isinstance(model, Path) and not path.exists()  # a `Path` is never a hub's name
    if (path / "config.json").is_file():  # a folder of Transformers
        return False
    looks_like_hub_name = isinstance(model, str) and bool(_HUB_NAME.fullmatch(model))
    is_in_local_folder = len(path.parts) > 1 and path.parent.exists()
    return not looks_like_hub_name or path.exists() or is_in_local_folder


class ModelHandle:
    """Fetches each part of a model when it is first needed, so a tokenizer needs no weights."""

    def __init__(self, settings: VocabularySettings, stored: Run | Model | None) -> None:
        """`stored` is the run or the ONNX export, where tfbert itself wrote the model."""
        self.stored = stored
        self._settings = settings
        # Only the jobs that train have these two flags.
        self._checkpoint = getattr(settings, "init_checkpoint", None)
        config_file = getattr(settings, "bert_config_file", None)
        self._config_file = None if config_file is None else Path(config_file)
        self.name = str(settings.model or self._checkpoint)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The vocabulary in --vocab_file, or else the model's own."""
        do_lower_case = self._settings.do_lower_case
        if self._settings.vocab_file is not None:
            return read_vocabulary(Path(self._settings.vocab_file), do_lower_case)
        if self.stored:
            return self.stored.vocabulary.with_casing(do_lower_case)
        return self._source.vocabulary(do_lower_case)

    def layout(self, max_seq_length: int | None = None) -> Layout:
        """Returns the model's own layout or the default one, at any length that is asked for."""
        layout = self.stored.layout if self.stored else None
        layout = layout or make_default_layout(self.vocabulary, self._encoder_config)
        return resize_layout(layout, max_seq_length, self._encoder_config)

    def limits(self, vocabulary: Vocabulary) -> Limits | None:
        """Returns what the model can read, if that is known yet.

        It refuses a model that `load` would refuse, before any records are made for it. A hub
        model is judged by its config alone, where that can be fetched without its weights.
        """
        model = self._settings.model
        if model is None and self._settings.vocab_file is not None:
            return None
        if model is None or model == AUTO or is_size(model):
            return Limits(MAX_POSITIONS_OF_SIZES)

        weights: Weights | None = None
        if isinstance(self.stored, Run):
            config = self._encoder_config
            weights = read_weights(self.stored)
        elif _is_checkpoint_without_config(Path(model)):
            return None  # finetune may still be given --bert_config_file
        elif self._source.config and not Path(model).exists():
            config = self._encoder_config
        else:
            config, weights = self._source.encoder()
        check_vocabulary_fits(self.name, config, vocabulary)
        if weights is not None:
            check_weights(self.name, config, weights)
        return find_limits(config)

    def load(self, embeds: bool = False) -> Model:
        """Returns the model. One that `embeds` has any steps that sentence-transformers adds."""
        if self.stored:
            return self._load_stored(self.stored)
        if self._settings.model == AUTO:
            raise TfbertError("Only finetune can choose a model. Name one, such as tiny.")
        if self._config_file and self._settings.model is None and self._checkpoint is None:
            config = read_google_config(self._config_file)
            check_vocabulary_fits(str(self._config_file), config, self.vocabulary)
            return replace(self._make_encoder(config, weights={}), name="scratch")
        return self._load_pretrained(embeds=embeds)

    def _load_stored(self, stored: Run | Model) -> Model:
        if self._config_file is not None:
            raise TfbertError(f"{self.name} is a run, and has a config. Drop --bert_config_file.")
        model = read_model(stored) if isinstance(stored, Run) else stored
        model = replace(model, name=self.name)
        check_vocabulary_fits(self.name, model.encoder, self.vocabulary)
        if self.vocabulary == model.vocabulary:
            return model
        # A new run reads this one by another tokenizer, whose ids the n-gram models do not know.
        bare_tasks = tuple(TrainedTask(task) for task in model.tasks)
        return replace(model, vocabulary=self.vocabulary, trained_tasks=bare_tasks)

    def _load_pretrained(self, *, embeds: bool) -> Model:
        config, raw_weights = self._source.encoder()
        check_vocabulary_fits(self.name, config, self.vocabulary)
        hub_name = self._source.hub_name
        head = take_hub_head(hub_name, config, raw_weights) if hub_name else None
        weights = select_checked_weights(self.name, config, raw_weights)

        sentence_hub_name = None if head or is_size(self.name) else hub_name
        sentence_model = None
        if embeds and sentence_hub_name:
            sentence_model = read_sentence_model(sentence_hub_name)
        source = Pretrained(find_commit(hub_name) if hub_name else None, sentence_hub_name)
        model = replace(self._make_encoder(config, weights, sentence_model), source=source)
        return attach_hub_head(model, head) if head else model

    def _make_encoder(
        self, config: BertConfig, weights: Weights, sentence_model: SentenceModel | None = None
    ) -> Model:
        length = sentence_model.max_seq_length if sentence_model else None
        return Model(
            name=self.name,
            config=ModelConfig(config, heads=()),
            vocabulary=self.vocabulary,
            layout=make_default_layout(self.vocabulary, config, length),
            weights=weights,
            sentence_model=sentence_model,
        )

    @cached_property
    def _source(self) -> ModelSource:
        if self._checkpoint is not None:
            return open_checkpoint(Path(self._checkpoint), self._config_file)
        model = self._settings.model
        # The English models that --model auto chooses among have the vocabulary of the five sizes.
        if model is None or model == AUTO:
            model = "tiny"
        return find_source(model, self._settings.hub, self._config_file)

    @cached_property
    def _encoder_config(self) -> BertConfig:
        if isinstance(self.stored, Run):
            return self.stored.model.encoder
        if self.stored:
            return self.stored.encoder
        if self._source.config:
            return self._source.config()
        config, _ = self._source.encoder()
        return config


def fetch_sentence_model(model: Model) -> SentenceModel | None:
    """Returns the steps that sentence-transformers has for a hub model, if it has any."""
    if isinstance(model.source, Pretrained) and model.source.sentence_hub_name:
        return read_sentence_model(model.source.sentence_hub_name)
    return None


def _is_checkpoint_without_config(path: Path) -> bool:
    prefix = find_checkpoint(path)
    return prefix is not None and not checkpoint_has_config(prefix)
