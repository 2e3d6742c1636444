"""The user's rows as records for each candidate, whose tokenizer or length may be another."""

from pathlib import Path
from typing import Protocol

from tfbert.auto import candidates
from tfbert.data.records.manifest import is_record_set, read_stored_vocabulary
from tfbert.data.records.opening import open_record_set
from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.stored_rows import sample_train_texts
from tfbert.io.console import say
from tfbert.models.load import open_model
from tfbert.models.model import Model
from tfbert.pretrained.language import needs_multilingual
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.settings.finetune import FinetuneSettings
from tfbert.settings.model import VocabularySettings

_LANGUAGE_SAMPLE_ROWS = 1000


class RemakeRecords(Protocol):
    """The job's function that writes a record set again, for another tokenizer or length."""

    def __call__(
        self,
        records: Path,
        settings: VocabularySettings,
        length: int | None = None,
        beside: bool = False,
    ) -> Path:
        """Returns the new folder, which is in records/ or else `beside` the old one."""


class CandidateRecords:
    """Opens the same rows and splits for any model and length, and writes each version once."""

    def __init__(
        self, settings: FinetuneSettings, path: Path, remake: RemakeRecords, *, beside: bool
    ) -> None:
        """Detects the texts' language, and opens the records for the candidates that suit it."""
        self._settings = settings
        self._remake = remake
        self._beside = beside

        vocabulary = open_model(settings).vocabulary  # that of the English candidates
        self.is_multilingual = False
        if is_record_set(path):  # other TFRecords have no texts to look at, or to tokenize again
            stored = open_record_set(path, read_stored_vocabulary(path))
            texts = sample_train_texts(path, _LANGUAGE_SAMPLE_ROWS)
            self.is_multilingual = needs_multilingual(texts, vocabulary)
            self.initial = self._match_language(stored, vocabulary)
        else:
            self.initial = self._open(path, vocabulary)
        self._opened = {(self.initial.vocabulary, self.initial.layout.max_seq_length): self.initial}

    def open_for(self, model: Model, length: int) -> RecordSet:
        """Returns the records for this model's tokenizer and this length."""
        key = (model.vocabulary, length)
        if key not in self._opened:
            tokenizer = VocabularySettings(model=model.name)
            path = self._remake(self.initial.path, tokenizer, length, beside=self._beside)
            self._opened[key] = self._open(path, model.vocabulary)
        return self._opened[key]

    def _match_language(self, stored: RecordSet, english_vocabulary: Vocabulary) -> RecordSet:
        if self.is_multilingual:
            say("Many of the texts do not look English, so the encoder is a multilingual one.")
            model_name = candidates.MULTILINGUAL.name
            vocabulary = open_model(model_name).vocabulary
        else:
            model_name = candidates.FALLBACK.name
            vocabulary = english_vocabulary
        if stored.vocabulary == vocabulary:
            return stored.with_flags(vars(self._settings))
        path = self._remake(stored.path, VocabularySettings(model=model_name))
        return self._open(path, vocabulary)

    def _open(self, path: Path, vocabulary: Vocabulary) -> RecordSet:
        return open_record_set(path, vocabulary).with_flags(vars(self._settings))
