"""From chunks of texts to a model's outputs, with a count of what the model could not read."""

import atexit
import os
import threading
import unicodedata
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .cells import in_chunks, objects
from .config import Task, Texts
from .decoding import Columns, Decoder, Embedding, Encoded, Forward, WindowDecoder, WithVectors
from .errors import TfbertError
from .evidence import evidence
from .familiarity import ENOUGH_ROWS, Familiar
from .features import Features, Layout
from .ngrams import NgramHead
from .tokenizer import Tokenizer, Tokens, clean_texts
from .vocabulary import Vocabulary

A = TypeVar("A")
B = TypeVar("B")


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """`taskset`, or a container's quota, may leave a process fewer than the machine has."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # v2, and v1
        with suppress(OSError, ValueError):  # without a limit, the quota is `max` or -1
            quota, period = map(int, " ".join((cgroup / n).read_text() for n in names).split())
            return min(cores, max(quota // period, 1)) if quota > 0 else cores
    return cores


ALL_CORES = usable_cores()
CORES = min(8, ALL_CORES)  # beyond that, the Python around the ops is the limit
_DEPTH, _SECONDS_AT_EXIT = 4, 3
_EXPLAINED_AT_ONCE = 32
_DRIFT_SAMPLE_STEP = 10  # under an early exit, one row in so many is checked for drift
_VECTORS_AT_ONCE = 256  # examples, whose vectors for every token are in memory

_MUCH_UNKNOWN = 0.05
_SAMPLE_TEXTS, _SAMPLE_CHARACTERS = 200, 500
_MULTILINGUAL, _MULTILINGUAL_TOKENS = "google-bert/bert-base-multilingual-cased", 119_547
# The first words of Unicode's names for the letters that its vocabulary spells.
MULTILINGUAL_SCRIPTS = {
    *("LATIN", "GREEK", "CYRILLIC", "ARMENIAN", "GEORGIAN", "HEBREW", "ARABIC", "DEVANAGARI"),
    *("BENGALI", "GURMUKHI", "GUJARATI", "TAMIL", "TELUGU", "KANNADA", "MALAYALAM", "THAI"),
    *("MYANMAR", "CJK", "HIRAGANA", "KATAKANA", "HANGUL"),
}


def prefetch(function: Callable[[A], B], items: Iterable[A], workers: int = 1) -> Iterator[B]:
    """Like `map`, on other threads. Unlike an executor's, it takes only a few items at a time."""
    items = iter(items)
    if len(first := list(islice(items, 2))) < 2:  # a thread would only slow a short request down
        yield from map(function, first)
        return
    with ThreadPoolExecutor(workers) as pool:
        waiting: deque[Future[B]] = deque()
        for item in chain(first, items):
            waiting.append(pool.submit(function, item))
            if len(waiting) > max(workers, _DEPTH):
                yield waiting.popleft().result()
        for future in waiting:
            yield future.result()


def in_background(function: Callable[[], B]) -> Future[B]:
    """Unlike an executor's thread, this one holds up a process's end for only a few seconds.

    Those let it finish any import. Python can hang if it shuts down in the midst of one.
    """
    future: Future[B] = Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
        finally:
            atexit.unregister(wait)

    thread = threading.Thread(target=work, daemon=True)
    atexit.register(wait := partial(thread.join, _SECONDS_AT_EXIT))
    thread.start()
    return future


class Answered(NamedTuple):
    """Some rows, and what a model has made of them."""

    texts: Texts
    outputs: np.ndarray  # of the whole model, or else its embeddings
    parts: tuple[np.ndarray, ...] = ()  # of the encoder and of the n-grams, where it has both
    # For each row that was checked: all of them or, under an early exit, a sample.
    unfamiliar: np.ndarray | None = None


class Pipeline:
    """Without a task, it gives embeddings. `warn` hears once of each of `topics`."""

    def __init__(
        self,
        forward: Forward,
        tokenizer: Tokenizer,
        layout: Layout,
        task: Task | None,
        decoder: Decoder,
        warn: Callable[[str], None] | None = None,
        topics: Iterable[str] = ("unknown", "cut"),
        ngrams: NgramHead | None = None,
        familiar: Familiar | None = None,
        usual: float = 0,
    ) -> None:
        """`usual` is the centre of the task's head."""
        self._forward, self._tokenizer, self._layout = forward, tokenizer, layout
        self._task, self._embeds = task or Task("embedding"), task is None
        self._decoder, self._warn = decoder, warn
        self._untold, self._ngrams = set(topics if warn else ()), ngrams
        self.familiar, self._usual = familiar, usual

    def __call__(
        self,
        chunks: Iterable[tuple[A, Texts]],
        embedding: Embedding | None = None,
        unfamiliar: bool = False,
    ) -> Iterator[tuple[A, Answered]]:
        """Answers each chunk's texts. The next are tokenized meanwhile.

        With `unfamiliar`, every text is checked for that, even under an early exit.
        """
        task, vocabulary = self._task, self._tokenizer.vocabulary
        unknown, cut = UnknownTokens(vocabulary), np.zeros(2, int)

        def encode(chunk: tuple[A, Texts]) -> tuple[A, Texts, Encoded, np.ndarray | None]:
            encoded = self._decoder.encode(task, self._tokenizer, chunk[1], self._layout)
            if "unknown" in self._untold:
                unknown.add(encoded.texts, encoded.tokens)
            return *chunk, encoded, self._ngrams(encoded.tokens) if self._ngrams else None

        rows_before = 0
        for rows, texts, encoded, own in prefetch(encode, chunks):
            cut += encoded.cut
            if self._embeds:
                vectors = self._vectors(encoded.features, embedding or Embedding("mean"))
                yield rows, Answered(texts, vectors)
            else:
                is_checked = self._choose_checked_rows(rows_before, len(texts[0]), unfamiliar)
                yield rows, self._predict(texts, encoded, own, is_checked)
            rows_before += len(texts[0])
        for message in unknown.warnings():
            self._warn_once("unknown", message)
        if cut[0]:
            limit = self._decoder.cut_limit(task, vocabulary, self._layout)
            self._warn_once("cut", cut_warning(cut[0], cut[1], *limit, bool(self._ngrams)))

    def _choose_checked_rows(self, rows_before: int, count: int, checks_all: bool) -> np.ndarray:
        """Returns a mask of the chunk's rows that get the out-of-distribution check.

        The check needs the encoder, which an early exit is there to skip. So under an early exit
        it takes only a sample, and none until the sample is large enough for a drift warning.
        """
        if not self.familiar:
            return np.zeros(count, bool)
        has_early_exit = self._ngrams is not None and self._ngrams.exits
        if checks_all or not has_early_exit:
            return np.ones(count, bool)
        if rows_before + count < ENOUGH_ROWS * _DRIFT_SAMPLE_STEP:
            return np.zeros(count, bool)
        return (rows_before + np.arange(count)) % _DRIFT_SAMPLE_STEP == 0

    def _predict(
        self, texts: Texts, encoded: Encoded, ngram_outputs: Any, is_checked: np.ndarray
    ) -> Answered:
        """Runs the model on a chunk, and the out-of-distribution check on the rows of the mask."""
        head = self._ngrams
        if head and head.exits:
            return self._predict_with_early_exit(
                texts,
                encoded.features,
                head=head,
                ngram_outputs=ngram_outputs,
                is_checked=is_checked,
            )
        if is_checked.any():
            encoder_outputs, vectors = self._run_with_vectors(encoded.features)
        else:
            encoder_outputs = self._decoder.outputs(self._task, self._forward, encoded)
        outputs = head.joined(encoder_outputs, ngram_outputs) if head else encoder_outputs
        parts = (encoder_outputs, ngram_outputs) if head else ()
        if not self.familiar or not is_checked.any():
            return Answered(texts, outputs, parts)
        is_far = self.familiar.is_far(encoded.features, vectors, outputs)
        return Answered(texts, outputs, parts, unfamiliar=is_far)

    def _predict_with_early_exit(
        self,
        texts: Texts,
        features: Features,
        head: NgramHead,
        ngram_outputs: np.ndarray,
        is_checked: np.ndarray,
    ) -> Answered:
        """Runs the encoder once, on the rows that the n-grams leave open or that are checked."""
        outputs, is_open = head.early(ngram_outputs)
        if not self.familiar or not is_checked.any():
            if is_open.any():
                encoder_outputs = self._forward(_take_rows(features, is_open), self._task.name)
                outputs[is_open] = head.joined(encoder_outputs, ngram_outputs[is_open])
            return Answered(texts, outputs)

        is_encoded = is_open | is_checked
        encoder_outputs, vectors = self._run_with_vectors(_take_rows(features, is_encoded))
        ensemble_outputs = head.joined(encoder_outputs, ngram_outputs[is_encoded])
        outputs[is_open] = ensemble_outputs[is_open[is_encoded]]
        # The threshold was tuned on the ensemble's logits. Those of an early exit give nearly the
        # same probabilities, but lie at another level, so the check must not read them.
        is_far = self.familiar.is_far(
            features=_take_rows(features, is_checked),
            vectors=vectors[is_checked[is_encoded]],
            outputs=ensemble_outputs[is_checked[is_encoded]],
        )
        return Answered(texts, outputs, unfamiliar=is_far)

    def _run_with_vectors(self, features: Features) -> tuple[np.ndarray, np.ndarray]:
        """Returns the encoder's outputs, and the vectors for the out-of-distribution check."""
        assert self.familiar
        columns = self._forward(features, WithVectors(self._task.name))
        vector_width = 2 * len(self.familiar.mean)
        return columns[:, :-vector_width], columns[:, -vector_width:]

    def added_columns(self, found: Answered, explain: bool, unfamiliar: bool) -> Columns:
        task, columns = self._task, Columns()
        if (explain or unfamiliar) and (self._embeds or isinstance(self._decoder, WindowDecoder)):
            raise TfbertError(
                f"The {task.title} gives no class, labels or number for a whole text, so it "
                f"has no --{'explain' if explain else 'unfamiliar'}. Drop it."
            )
        if unfamiliar and not self.familiar:
            raise TfbertError(
                f"The model has no summary of the train texts of the {task.title}, which "
                "--unfamiliar needs. It is from a hub or an earlier release, or had too few rows. "
                "Fine-tune it."
            )
        if explain:
            columns["evidence"] = self.evidence(found.texts, found.outputs)
        if unfamiliar:
            columns["unfamiliar"] = [] if found.unfamiliar is None else found.unfamiliar.tolist()
        return columns

    def evidence(self, texts: Texts, outputs: np.ndarray, width: int = 32) -> list[list[str]]:
        """For each row, the words that weighed most for the answer that it has in `outputs`."""
        task, found = self._task, []

        def losses(given: np.ndarray, changed: Texts, rows: np.ndarray) -> np.ndarray:
            encoded = self._decoder.encode(task, self._tokenizer, changed, self._layout)
            own = self._ngrams(encoded.tokens) if self._ngrams else None
            unchecked = np.zeros(len(rows), bool)
            both = given[rows], self._predict(changed, encoded, own, is_checked=unchecked).outputs
            before, after = (self._decoder.support(task, e, both[0], self._usual) for e in both)
            return before - after

        for rows, some in in_chunks(clean_texts(task, texts), _EXPLAINED_AT_ONCE):
            found += evidence(partial(losses, outputs[rows]), some, width)
        return found

    def _warn_once(self, topic: str, message: str) -> None:
        if self._warn and topic in self._untold:
            self._untold.discard(topic)  # or a server's log would fill with it
            self._warn(message)

    def _vectors(self, features: Features, wanted: Embedding) -> np.ndarray:
        """Without pooling, each example's vectors and tokens. Those come a few at a time."""
        if wanted.pooling != "none":
            return self._forward(features, wanted)
        tokens, found = self._tokenizer.vocabulary.tokens, []
        for start in range(0, len(features.input_ids), _VECTORS_AT_ONCE):
            some = Features(*(each[start : start + _VECTORS_AT_ONCE] for each in features))
            padded, sizes = self._forward(some, wanted), some.input_mask.sum(axis=1)
            for ids, vectors, size in zip(some.input_ids, padded, sizes, strict=True):
                found.append((vectors[:size].copy(), [tokens[n] for n in ids[:size]]))
        return objects(found)


def _take_rows(features: Features, mask: np.ndarray) -> Features:
    return Features(*(array[mask] for array in features))


def cut_warning(cut: int, total: int, noun: str, length: int, has_ngrams: bool) -> str:
    limit = "max_query_length" if noun == "questions" else "max_seq_length"
    reader = "the encoder reads. The n-grams read all" if has_ngrams else "the model reads"
    cure = f"With a higher {limit}, {'the encoder' if has_ngrams else 'it'} would read more."
    return f"Cut {cut:,} of {total:,} {noun} to the {length} tokens that {reader}. {cure}"


@dataclass
class UnknownTokens:
    """A running count of [UNK]."""

    vocabulary: Vocabulary
    tokens: int = 0
    unknown: int = 0
    texts: int = 0
    unread: int = 0  # texts of which half or more is unknown
    sample: list[str] = field(default_factory=list)

    def add(self, texts: Texts, tokens: Sequence[Tokens]) -> None:
        for column, (ids, lengths) in zip(texts, tokens, strict=True):
            places = np.flatnonzero(ids == self.vocabulary.unknown_id)
            owners = lengths.cumsum().searchsorted(places, "right")
            unknown = np.bincount(owners, minlength=len(lengths))
            self.tokens += len(ids)
            self.unknown += len(places)
            self.texts += len(lengths)
            self.unread += int(((2 * unknown >= lengths) & (lengths > 0)).sum())
            room = _SAMPLE_TEXTS - len(self.sample)
            self.sample += [column[n][:_SAMPLE_CHARACTERS] for n in np.flatnonzero(unknown)[:room]]

    def warnings(self) -> list[str]:
        share = self.unknown / max(self.tokens, 1)
        if max(share, self.unread / max(self.texts, 1)) < _MUCH_UNKNOWN:
            return []
        return [
            f"{share:.0%} of the tokens are [UNK], which the model cannot read, and "
            f"{self.unread:,} of {self.texts:,} texts are mostly that. {self._cure()}"
        ]

    def _cure(self) -> str:
        unspelled = (c for text in self.sample for c in text if not self._is_spelled(c))
        names = (unicodedata.name(c, "unnamed") if c.isalpha() else "" for c in unspelled)
        scripts = Counter(name.partition(" ")[0] for name in names)
        if not scripts:
            return "Check the text's encoding, and that it has spaces between its words."
        if not (script := scripts.most_common(1)[0][0]):
            return "They are mostly emoji or other symbols. Write out those that matter as words."
        name = "Chinese characters" if script == "CJK" else f"the {script.title()} script"
        if script in MULTILINGUAL_SCRIPTS and len(self.vocabulary) < _MULTILINGUAL_TOKENS:
            return f"Use a model that reads {name}: --model {_MULTILINGUAL}, or --model auto."
        return f"Use a --model whose vocabulary has {name}."

    def _is_spelled(self, character: str) -> bool:
        if unicodedata.category(character)[0] in "CMZ":  # these never stand alone
            return True
        if self.vocabulary.do_lower_case:
            character = unicodedata.normalize("NFD", character.lower())[0]
        return character in self.vocabulary.ids
