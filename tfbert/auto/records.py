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
        self, records: Path, settings: VocabularySettings, length: int | None = None
    ) -> Path:
        """Returns the new record set's folder."""


class CandidateRecords:
    """Opens the same rows and splits for any model and length, and writes each version once."""

    def __init__(
        self,
        settings: FinetuneSettings,
        initial: RecordSet,
        remake: RemakeRecords,
        *,
        is_multilingual: bool = False,
    ) -> None:
        """Starts from `initial`, which suits the named model or else the first candidates."""
        self.initial = initial
        self.is_multilingual = is_multilingual
        self._settings = settings
        self._remake = remake
        self._opened = {(initial.vocabulary, initial.layout.max_seq_length): initial}

    def open_for(self, model: Model, length: int) -> RecordSet:
        """Returns the records for this model's tokenizer and this length."""
        key = (model.vocabulary, length)
        if key not in self._opened:
            vocabulary_flags = self._settings.select_vocabulary_flags(model.name)
            path = self._remake(self.initial.path, vocabulary_flags, length)
            self._opened[key] = _open_with_flags(path, model.vocabulary, self._settings)
        return self._opened[key]


def open_records_for_auto(
    settings: FinetuneSettings, path: Path, remake: RemakeRecords
) -> CandidateRecords:
    """Detects the texts' language, and opens the records for the candidates that suit it."""
    vocabulary = open_model(settings).vocabulary  # that of the English candidates
    if not is_record_set(path):  # other TFRecords have no texts to look at, or to tokenize again
        return CandidateRecords(settings, _open_with_flags(path, vocabulary, settings), remake)

    initial = _open_with_flags(path, read_stored_vocabulary(path), settings)
    texts = sample_train_texts(path, _LANGUAGE_SAMPLE_ROWS)
    is_multilingual = needs_multilingual(texts, vocabulary)
    model_name = candidates.FALLBACK.name
    if is_multilingual:
        say("Many of the texts do not look English, so the encoder is a multilingual one.")
        model_name = candidates.MULTILINGUAL.name
        vocabulary = open_model(model_name).vocabulary
    if initial.vocabulary != vocabulary:
        path = remake(path, VocabularySettings(model=model_name))
        initial = _open_with_flags(path, vocabulary, settings)
    return CandidateRecords(settings, initial, remake, is_multilingual=is_multilingual)


def _open_with_flags(path: Path, vocabulary: Vocabulary, settings: FinetuneSettings) -> RecordSet:
    return open_record_set(path, vocabulary).with_flags(vars(settings))
