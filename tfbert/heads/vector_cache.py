"""A frozen encoder's vectors on disk, so that `review` and self-training embed each text once."""

import hashlib
import zipfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfbert.data.records.manifest import RECORDS_FOLDER
from tfbert.heads.frozen_encoder import FrozenEncoder
from tfbert.io.cache_keys import spell_cache_key
from tfbert.io.console import progress, warn
from tfbert.io.output_file import atomic_file
from tfbert.pretrained.names import POOLER_SCOPE
from tfbert.pretrained.weights import fingerprint_weights
from tfbert.runtime.choices import Clean
from tfbert.runtime.features import featurize
from tfbert.runtime.layout import Features
from tfbert.runtime.texts import Texts, iter_text_chunks
from tfbert.runtime.tokenizer import build_tokenizer

VECTORS_FOLDER = RECORDS_FOLDER / "vectors"
_FORMAT_VERSION = 1
_CHUNK_ROWS = 2048


class _StoredVectors(NamedTuple):
    keys: pd.Index
    vectors: np.ndarray  # [keys, hidden], in float16


class VectorCache:
    """Embeds texts with a frozen encoder, and keeps the vectors on disk.

    A text is known by its tokens, and an encoder by its weights, so no vector is ever stale.
    """

    def __init__(self, encoder: FrozenEncoder, clean: Clean, *, uses_disk: bool = True) -> None:
        self._encoder = encoder
        self._model = encoder.model
        self._tokenizer = build_tokenizer(encoder.model.vocabulary, clean)
        self._uses_disk = uses_disk

    def embed(self, texts: Texts) -> np.ndarray:
        """Returns a vector for each row, and stores those that are new.

        All are rounded to float16, as they are stored, so a second call gives what the first did.
        """
        count = len(texts[0])
        vectors = np.zeros((count, self._model.encoder.hidden_size), np.float32)
        with progress("Reading", count) as advance:
            for rows, chunk in iter_text_chunks(texts, _CHUNK_ROWS):
                features, _ = featurize(self._tokenizer, chunk, self._model.layout)
                vectors[rows] = self._look_up_or_embed(features)
                advance(len(chunk[0]), "")
        return vectors

    def _look_up_or_embed(self, features: Features) -> np.ndarray:
        keys = _hash_records(features)
        positions = self._stored.keys.get_indexer(keys)
        is_new = positions < 0
        vectors = np.zeros((len(keys), self._model.encoder.hidden_size), np.float16)
        vectors[~is_new] = self._stored.vectors[positions[~is_new]]
        if is_new.any():
            new_features = features.select(is_new)
            vectors[is_new] = self._encoder.embed(new_features)
            if self._uses_disk:
                self._store(keys[is_new], vectors[is_new])
        return vectors

    @cached_property
    def folder(self) -> Path:
        """The encoder's own folder, which is named after all that its vectors depend on."""
        pooling = self._model.config.pooling
        scopes: tuple[str, ...] = ("bert/embeddings", "bert/encoder")
        if pooling == "pooler":
            scopes += (POOLER_SCOPE,)
        weights = {
            name: values for name, values in self._model.weights.items() if name.startswith(scopes)
        }
        config = replace(self._model.encoder, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
        key = spell_cache_key((fingerprint_weights(weights), config, pooling))
        digest = hashlib.sha256(key.encode()).hexdigest()[:16]
        return VECTORS_FOLDER / f"v{_FORMAT_VERSION}-{digest}"

    @cached_property
    def _stored(self) -> _StoredVectors:
        key_parts = [np.zeros(0, np.int64)]
        vector_parts = [np.zeros((0, self._model.encoder.hidden_size), np.float16)]
        paths = sorted(self.folder.glob("[!.]*.npz")) if self._uses_disk else []
        for path in paths:
            try:
                with np.load(path) as file:
                    file_keys = file["keys"]
                    file_vectors = file["vectors"]
            except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
                warn(f"{path} is damaged, so its texts are read again.")
                continue
            key_parts.append(file_keys)
            vector_parts.append(file_vectors)
        keys = pd.Index(np.concatenate(key_parts))
        is_first = ~keys.duplicated()
        return _StoredVectors(keys[is_first], np.concatenate(vector_parts)[is_first])

    def _store(self, keys: np.ndarray, vectors: np.ndarray) -> None:
        name = hashlib.sha256(keys.tobytes()).hexdigest()[:16]
        with atomic_file(self.folder / f"{name}.npz") as partial, partial.open("wb") as file:
            np.savez(file, keys=keys, vectors=vectors)


def _hash_records(features: Features) -> np.ndarray:
    """Returns a 64-bit hash of each record's token ids and segment ids, without the padding."""
    pairs = np.stack([features.input_ids, features.segment_ids], axis=-1).astype(np.int32)
    digests = [
        hashlib.blake2b(record[mask > 0].tobytes(), digest_size=8).digest()
        for record, mask in zip(pairs, features.input_mask, strict=True)
    ]
    return np.frombuffer(b"".join(digests), "<i8")
