"""Opening a model: a run, an ONNX export, or a pretrained one in any format. All become runs."""

import re
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from tfbert.io.console import progress, warn
from tfbert.io.files import read_vocabulary
from tfbert.io.stored import read_versioned, require_keys
from tfbert.kinds import imported_task, kind_of
from tfbert.models.run import (
    RUN_FILE,
    EncoderPart,
    Run,
    read_ngrams,
    read_parts,
    read_run,
    read_weights,
    run_in,
)
from tfbert.pretrained import POSITIONS_OF_SIZES, find_source, is_size
from tfbert.pretrained.hub import commit_of
from tfbert.pretrained.huggingface import FAMILIES, hub_fields, hub_max_length, hub_sentence_model
from tfbert.pretrained.tensorflow import (
    checkpoint_has_config,
    checkpoint_source,
    find_checkpoint,
    read_google_config,
)
from tfbert.pretrained.weights import (
    ModelSource,
    Weights,
    check_vocabulary_fits,
    checked_shapes,
    checked_weights,
    has_pooler,
    head_output,
)
from tfbert.runtime.cells import Arrays, in_chunks
from tfbert.runtime.config import (
    EXPORT_FILE,
    MODEL_FILE,
    BertConfig,
    Clean,
    HeadConfig,
    ModelConfig,
    SentenceModel,
    Task,
    Texts,
)
from tfbert.runtime.decoding import Decoder, Forward
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.familiarity import FAMILIAR_FILE, Familiar
from tfbert.runtime.features import Layout
from tfbert.runtime.ngrams import NgramHead
from tfbert.runtime.pipeline import Pipeline
from tfbert.runtime.tokenizer import tokenizer_for
from tfbert.runtime.vocabulary import TOKENIZER_FILE, Vocabulary
from tfbert.settings import AUTO, VocabularySettings
from tfbert.settings.data import MakeRecordsSettings

MOST_TOKENS = 512  # a longer row costs memory by its square, even for short texts
_FEATURE_LENGTH = 128  # as in Google's extract_features.py, which also keeps a text's head
_HUB_NAME = re.compile(r"(hf://)?\w[\w.-]*[/-][\w.@/-]+")
_TIMED_AT_ONCE = 512


@dataclass(frozen=True)
class Model:
    """A model with its weights. An export has its graph instead."""

    name: str
    run: Run
    weights: Weights
    hub_name: str | None = None  # of a model that may be one of sentence-transformers'
    graph: bytes | None = None  # an export's file, once that has been read
    ngrams: Mapping[str, NgramHead] = field(default_factory=dict)  # by task, like the next
    familiar: Mapping[str, Familiar] = field(default_factory=dict)

    @property
    def config(self) -> BertConfig:
        return self.run.model.encoder

    def sentence_model(self) -> SentenceModel | None:
        """Only embeddings need its files, so training does not fail for them."""
        return hub_sentence_model(self.hub_name) if self.hub_name else None

    def forward(self, batch_size: int = 128, xla: bool = True) -> Forward:
        """By Keras or, for an export, by ONNX Runtime. Each loads only its own library."""
        if self.run.is_export:
            return self.session(self.graph or self.run.folder / MODEL_FILE, self.familiar)
        from tfbert.models.inference import Predictor, inference_model

        model = inference_model(self.run.model, self.run.layout, self.weights)
        return Predictor(model, batch_size, xla)

    def onnx(self, is_int8: bool = False) -> bytes:
        """In int8 also where float32 is too large for the file."""
        from tfbert.models.onnx_graph import fits_onnx, onnx_bytes

        if self.run.is_export:
            return (self.run.folder / MODEL_FILE).read_bytes()
        return onnx_bytes(self.run.model, self.weights, is_int8 or not fits_onnx(self.weights))

    def session(self, graph: Path | bytes, with_vectors: Collection[str] = ()) -> Forward:
        from tfbert.runtime.serving import Session

        return Session(graph, self.run.model, self.run.layout, with_vectors=with_vectors)

    def float32_forward(self) -> Forward:
        """On the CPU: by ONNX Runtime or, for a model too large for its file, by Keras."""
        from tfbert.models.onnx_graph import fits_onnx

        return self.session(self.onnx()) if fits_onnx(self.weights) else self.forward(xla=False)

    def pipeline(self, forward: Forward, task: Task | None, is_quiet: bool = False) -> Pipeline:
        """To a task's outputs, or else to embeddings. A quiet one judges no text unfamiliar."""
        run, decoder = self.run, kind_of(task) if task else Decoder()
        tokenizer = tokenizer_for(run.vocabulary, run.clean(task))
        head, tell = self.ngrams.get(task.name) if task else None, None if is_quiet else warn
        familiar = self.familiar.get(task.name) if task and not is_quiet else None
        shared = forward, tokenizer, run.layout, task, decoder, tell
        usual = run.model.head(task.name).center if task else 0
        return Pipeline(*shared, ngrams=head, familiar=familiar, usual=usual)

    def timed_outputs(self, forward: Forward, task: Task, texts: Texts) -> tuple[np.ndarray, float]:
        """The outputs, and the texts a second."""
        pipeline, count = self.pipeline(forward, task, is_quiet=True), len(texts[0])
        parts, began = [], time.perf_counter()
        with progress("Predicting", count) as advance:
            for _, found in pipeline(in_chunks(texts, _TIMED_AT_ONCE)):
                parts.append(found.outputs)
                advance(len(found.outputs), "")
        return np.concatenate(parts), count / (time.perf_counter() - began)


@dataclass(frozen=True)
class Limits:
    positions: int
    lacks_nsp: str = ""  # why


def open_model(model: str | Path | VocabularySettings, is_trained: bool = False) -> "OpenModel":
    """The one way to a model. It is a job's --model with its other flags, or a name by itself.

    With `is_trained`, as for --run, a name that looks like a folder's is taken for a slip.
    """
    if isinstance(model, VocabularySettings):
        return OpenModel(model, run_in(model.model))
    path, settings = Path(model), VocabularySettings(model=model)
    if (path / EXPORT_FILE).is_file() and b'"target": "onnx"' in (path / EXPORT_FILE).read_bytes():
        return OpenModel(settings, _read_export(path))
    if is_trained:
        is_name = isinstance(model, str) and _HUB_NAME.fullmatch(model) and not path.exists()
        is_hub = is_name and (len(path.parts) == 1 or not path.parent.exists())
        is_run = not is_hub and not (path / "config.json").is_file()
    else:  # a `Path` is never a hub's name
        is_run = isinstance(model, Path) and not model.exists()
    return OpenModel(settings, read_run(path) if is_run or (path / RUN_FILE).is_file() else None)


class OpenModel:
    """It fetches each part when that is first asked for, so a tokenizer needs no weights."""

    def __init__(self, settings: VocabularySettings, run: Run | None) -> None:
        self.run = run  # where tfbert itself wrote the model
        self._settings = settings
        self._checkpoint = getattr(settings, "init_checkpoint", None)
        config_file = getattr(settings, "bert_config_file", None)
        self._config_file = None if config_file is None else Path(config_file)
        self.name = str(settings.model or self._checkpoint)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        file, lower = self._settings.vocab_file, self._settings.do_lower_case
        if file is not None:
            return read_vocabulary(Path(file), lower)
        if self.run:
            return self.run.vocabulary.with_casing(lower)
        return self._source.vocabulary(lower)

    def layout(self, max_seq_length: int | None = None) -> Layout:
        """For texts to embed: the run's own or the usual one, at any length that is asked for."""
        positions = (self.run.model.encoder if self.run else self._config).max_position_embeddings
        layout = self.run.layout if self.run else _head_layout(self.vocabulary, positions)
        return at_length(layout, max_seq_length, positions)

    def limits(self, vocabulary: Vocabulary) -> Limits | None:
        """What the model can read, if one is known. It refuses a model that `load` would refuse.

        A hub's model is judged by its config, where that comes apart from its weights.
        """
        model = self._settings.model
        if model is None and self._settings.vocab_file is not None:
            return None
        if model is None or model == AUTO or is_size(model):
            return Limits(POSITIONS_OF_SIZES)
        if self.run:
            config, weights = self.run.model.encoder, read_weights(self.run)
        elif (prefix := find_checkpoint(Path(model))) and not checkpoint_has_config(prefix):
            return None  # finetune may still be given --bert_config_file
        elif self._source.config and not Path(model).exists():
            config, weights = self._config, None
        else:
            config, weights = self._source.encoder()
        check_vocabulary_fits(self.name, config, vocabulary)
        if weights is not None:
            checked_shapes(self.name, config, weights)
        return limits_of(config)

    def load(self, embeds: bool = False) -> Model:
        """A model that `embeds` comes with any steps that sentence-transformers has for it."""
        if self._settings.model == AUTO and not self.run:
            raise TfbertError("Only finetune can choose a model. Name one, such as tiny.")
        if self.run:
            return self._of_run(self.run)
        if self._config_file and self._settings.model is self._checkpoint is None:
            config = read_google_config(self._config_file)
            check_vocabulary_fits(str(self._config_file), config, self.vocabulary)
            return Model("scratch", self._headless(config, None), {})
        (config, found), hub = self._source.encoder(), self._source.hub_name
        check_vocabulary_fits(self.name, config, self.vocabulary)
        imported, head = (hub and self._imported(hub, config, found)) or (None, {})
        weights = checked_weights(self.name, config, found) | head
        hub_name = None if imported or is_size(self.name) else hub
        sentences = hub_sentence_model(hub_name) if embeds and hub_name else None
        run = imported or self._headless(config, sentences)
        run = replace(run, model_commit=hub and commit_of(hub))
        return Model(self.name, run, weights, hub_name)

    @cached_property
    def _source(self) -> ModelSource:
        model = self._settings.model
        if self._checkpoint is not None:
            return checkpoint_source(Path(self._checkpoint), self._config_file)
        # The English models that --model auto chooses among have the vocabulary of the five sizes.
        model = "tiny" if model is None or model == AUTO else model
        return find_source(model, self._settings.hub, self._config_file)

    @property
    def _config(self) -> BertConfig:
        return self._source.config() if self._source.config else self._source.encoder()[0]

    def _of_run(self, run: Run) -> Model:
        if self._config_file is not None:
            raise TfbertError(f"{self.name} is a run, and has a config. Drop --bert_config_file.")
        weights = {} if run.is_export else read_weights(run)
        check_vocabulary_fits(self.name, run.model.encoder, self.vocabulary)
        # A new run may read this one by another tokenizer, whose ids the n-grams do not know.
        if self.vocabulary != run.vocabulary:
            return Model(self.name, replace(run, vocabulary=self.vocabulary), weights)
        familiar = read_parts(run, FAMILIAR_FILE, Familiar)
        return Model(self.name, run, weights, ngrams=read_ngrams(run), familiar=familiar)

    def _headless(self, config: BertConfig, sentences: SentenceModel | None) -> Run:
        length = sentences.max_seq_length if sentences else None
        layout = _head_layout(self.vocabulary, config.max_position_embeddings, length)
        run = Run(Path(self.name), ModelConfig(config, ()), (), self.vocabulary, layout)
        return replace(run, source=self.name, sentence_model=sentences)

    def _imported(self, hub: str, config: BertConfig, found: Arrays) -> tuple[Run, Arrays] | None:
        """A hub's fine-tuned model as a run, and its head, which this takes out of `found`."""
        layer = next((n for n in ("qa_outputs", "classifier") if f"{n}/kernel" in found), "")
        kernel, bias = found.get(f"{layer}/kernel"), found.get(f"{layer}/bias")
        if kernel is None or bias is None or kernel.shape != (config.hidden_size, *bias.shape):
            return None
        if not (imported := imported_task(hub_fields(hub), len(bias))):
            return None
        task, order = imported
        kind = kind_of(task)
        model = ModelConfig(config, (HeadConfig(task.name, len(order), per_token=kind.per_token),))
        if model.reads_pooler and not has_pooler(found):
            return None
        values = (found.pop(f"{layer}/{part}")[..., order] for part in ("kernel", "bias"))
        head = (np.ascontiguousarray(each, np.float32) for each in values)
        # Windows have a usual length. Without them, a text keeps what Transformers keeps of it.
        usual = kind.reading.max_seq_length if task.doc_stride else MOST_TOKENS
        length = min(usual, hub_max_length(hub) or usual)
        layout = _head_layout(self.vocabulary, config.max_position_embeddings, length)
        run = Run(Path(self.name), model, (task,), self.vocabulary, layout, source=self.name)
        return run, dict(zip(head_output(task.name), head, strict=True))


def _head_layout(vocabulary: Vocabulary, positions: int, length: int | None = None) -> Layout:
    return Layout(min(length or _FEATURE_LENGTH, MOST_TOKENS, positions), "head").of(vocabulary)


def at_length(layout: Layout, max_seq_length: int | None, positions: int) -> Layout:
    """The layout at the length that a caller asks for, if any."""
    if max_seq_length is None:
        return layout
    length = MakeRecordsSettings(max_seq_length=max_seq_length).max_seq_length or 0
    if length > positions:
        raise TfbertError(
            f"max_seq_length is {length}, but the model has only {positions} positions. Lower it."
        )
    return replace(layout, max_seq_length=length)


def limits_of(config: BertConfig) -> Limits:
    family, cause = FAMILIES[config.family], ""
    if not family.has_nsp:
        cause = f"{family.title} has no head for it"
    elif config.type_vocab_size < 2:
        cause = "the model has no segment ids to tell the two texts apart"
    return Limits(config.max_position_embeddings, cause)


def check_limits(limits: Limits | None, length: int) -> None:
    if limits and length > limits.positions:
        raise TfbertError(
            f"--max_seq_length is {length}, but the model has only {limits.positions} positions. "
            "Lower it, or name another --model."
        )


def check_nsp(limits: Limits | None, vocabulary: Vocabulary, cure: str) -> None:
    cause = limits.lacks_nsp if limits else ""
    if not cause and (vocabulary.special.separators, vocabulary.special.second_segment) != (1, 1):
        cause = "the tokenizer gives no segment ids to tell the two texts apart"
    if cause:
        raise TfbertError(f"NSP cannot be trained, because {cause}. {cure} --next_sentence false.")


@dataclass(frozen=True)
class _ExportFile:
    model: ModelConfig
    tasks: tuple[Task, ...]
    layout: Layout
    clean: Clean
    checksums: dict[str, str]
    prompt: str
    encoder_parts: dict[str, EncoderPart]


def _read_export(folder: Path) -> Run:
    from tfbert.runtime.serving import check_export

    stored = read_versioned(folder / EXPORT_FILE, "export", _ExportFile)
    require_keys(folder / EXPORT_FILE, "checksums", stored.checksums, (MODEL_FILE, TOKENIZER_FILE))
    check_export(folder, stored.checksums)
    return Run(
        folder,
        stored.model,
        stored.tasks,
        read_vocabulary(folder / TOKENIZER_FILE, None),
        stored.layout,
        checksums=stored.checksums,
        encoder_parts=stored.encoder_parts,
        sentence_model=SentenceModel(stored.model.pooling, prompt=stored.prompt),
        is_export=True,
        export_clean=stored.clean,
    )
