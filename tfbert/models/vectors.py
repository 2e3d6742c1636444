"""A frozen encoder's vectors of texts. They are kept, so that each text is read only once."""

import hashlib
import zipfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from tfbert.data.manifest import RECORDS_FOLDER
from tfbert.data.unlabelled import Pool
from tfbert.io.console import progress, warn
from tfbert.io.files import whole_file
from tfbert.kinds import kind_of
from tfbert.kinds.frozen import Hints, name_texts
from tfbert.models.load import Model
from tfbert.pretrained.weights import POOLER, fingerprint
from tfbert.runtime.cells import in_chunks
from tfbert.runtime.config import Clean, ModelConfig, Pooling, Task, Texts
from tfbert.runtime.decoding import Embedding, Forward
from tfbert.runtime.features import Features, Layout, featurize
from tfbert.runtime.tokenizer import tokenizer_for

VECTORS_FOLDER, _VERSION = RECORDS_FOLDER / "vectors", 1
_AT_ONCE = 2048


def bare_encoder(model: Model, pooling: Pooling, layout: Layout) -> Model:
    """With only the weights that its vectors depend on."""
    parts = ("bert/embeddings", "bert/encoder", *[POOLER] * (pooling == "pooler"))
    weights = {name: each for name, each in model.weights.items() if name.startswith(parts)}
    config = ModelConfig(model.config, (), pooling)
    return Model(model.name, replace(model.run, model=config, layout=layout), weights)


class KeptVectors:
    """A text is known by its tokens, and an encoder by its weights, so none is ever stale."""

    def __init__(
        self,
        model: Model,
        pooling: Pooling,
        layout: Layout,
        clean: Clean,
        on_gpu: bool = False,
        xla: bool = True,
        keeps: bool = True,
    ) -> None:
        self._model = bare_encoder(model, pooling, layout)
        self._tokenizer = tokenizer_for(model.run.vocabulary, clean)
        self._on_gpu, self._xla, self._keeps = on_gpu, xla, keeps

    def __call__(self, texts: Texts) -> np.ndarray:
        """In half precision, as they are kept, so that a second round gives what the first did."""
        count, layout = len(texts[0]), self._model.run.layout
        vectors = np.zeros((count, self._model.config.hidden_size), np.float32)
        known, stored = self._stored if self._keeps else (pd.Index([]), vectors)
        with progress("Reading", count) as advance:
            for rows, some in in_chunks(texts, _AT_ONCE):
                features = featurize(self._tokenizer, some, layout)[0]
                keys = _keys(features)
                is_new = (places := known.get_indexer(keys)) < 0
                vectors[rows][~is_new] = stored[places[~is_new]]
                if is_new.any():
                    new = self._read(Features(*(each[is_new] for each in features)))
                    vectors[rows][is_new] = new
                    if self._keeps:
                        self._keep(keys[is_new], new)
                advance(len(keys), "")
        return vectors

    def _read(self, features: Features) -> np.ndarray:
        return self._forward(features, Embedding(self._model.run.model.pooling)).astype(np.float16)

    @cached_property
    def _forward(self) -> Forward:
        return self._model.forward(xla=self._xla) if self._on_gpu else self._model.float32_forward()

    @cached_property
    def _folder(self) -> Path:
        config = replace(self._model.config, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
        causes = repr((fingerprint(self._model.weights), config, self._model.run.model.pooling))
        return VECTORS_FOLDER / f"v{_VERSION}-{hashlib.sha256(causes.encode()).hexdigest()[:16]}"

    @cached_property
    def _stored(self) -> tuple[pd.Index, np.ndarray]:
        parts = [(np.zeros(0, np.int64), np.zeros((0, self._model.config.hidden_size), np.float16))]
        for path in sorted(self._folder.glob("[!.]*.npz")):
            try:
                with np.load(path) as file:
                    parts.append((file["keys"], file["vectors"]))
            except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
                warn(f"{path} is damaged, so its texts are read again.")
        keys, vectors = map(np.concatenate, zip(*parts, strict=True))
        is_first = ~pd.Index(keys).duplicated()
        return pd.Index(keys[is_first]), vectors[is_first]

    def _keep(self, keys: np.ndarray, vectors: np.ndarray) -> None:
        name = hashlib.sha256(keys.tobytes()).hexdigest()[:16]
        with whole_file(self._folder / f"{name}.npz") as partial, partial.open("wb") as file:
            np.savez(file, keys=keys, vectors=vectors)


def _keys(features: Features) -> np.ndarray:
    both = np.stack([features.input_ids, features.segment_ids], axis=-1).astype(np.int32)
    tokens = (row[mask > 0].tobytes() for row, mask in zip(both, features.input_mask, strict=True))
    digests = (hashlib.blake2b(each, digest_size=8).digest() for each in tokens)
    return np.frombuffer(b"".join(digests), "<i8")


def hints_for(task: Task, pool: Pool, vectors: KeptVectors) -> Hints:
    """The vectors of the classes' names, and of the unlabelled texts."""
    names = name_texts(task, pool.descriptions)
    columns = [list(names.values()), *([""] * len(names) for _ in task.text[1:])]
    count = len(kind_of(task).output_names(task))
    return Hints(count, list(names), vectors(columns), vectors(pool.texts))
