"""Teachers label a stream of texts: the labelled rows, the unlabelled ones, and then new ones.

The stream depends only on the seed and the texts, so a longer one goes on where a shorter ended.
Its labels stay on disk, a few hundred texts to a file, so that none is paid for twice.
"""

import hashlib
import json
import math
import random
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from pyarrow import ArrowException

from tfbert.data.duplicates import hash_texts, select_main_texts
from tfbert.data.records.manifest import RECORDS_FOLDER
from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.row_files import get_texts, key_by_column
from tfbert.data.sampling import make_generator
from tfbert.data.unlabelled import read_unlabelled_texts
from tfbert.distillation.soft_labels import combine_teachers
from tfbert.distillation.teacher_task import align_teacher_task
from tfbert.io.cache_keys import spell_cache_key
from tfbert.io.console import progress, say, warn
from tfbert.io.files import slugify
from tfbert.io.output_file import atomic_file
from tfbert.kinds import kind_of
from tfbert.models.devices import has_gpu
from tfbert.models.engines import EngineUse, choose_engine, with_onnx_graph
from tfbert.models.load import open_model
from tfbert.models.run.comparison import TextCounts
from tfbert.pretrained.weights import fingerprint_weights
from tfbert.runtime.arrays import array_to_column, column_to_array
from tfbert.runtime.cleaning import clean_texts
from tfbert.runtime.engine import Engine
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.runtime.features import featurize
from tfbert.runtime.layout import Features
from tfbert.runtime.ngrams import NGRAMS_FILE
from tfbert.runtime.sentences import split_sentences
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts, concatenate_texts, select_texts
from tfbert.runtime.tokenizer import build_tokenizer
from tfbert.runtime.words import CJK, Words, join_words
from tfbert.settings.distill import DistillSettings
from tfbert.settings.table import build_table_options
from tfbert.training.distribute import Cluster

_TRIAL_TEXTS = 64
_MOST_ERROR = 0.05  # of int8, squared, as a share of the variance of the outputs

LABELS_FOLDER = RECORDS_FOLDER / "teacher-labels"
_LABELS_VERSION = 1
# The fields of a teacher's task that change none of its outputs, and so stay out of its digest.
_NO_EFFECT_ON_LABELS = ("main_text", "keeps_accents", "later_splits", "label_range")

Keys = np.ndarray  # a hash for each row

_SHARD_TEXTS = 512
_NEW_FOR_EACH_REAL, _LEAST_NEW = 12, 20_000  # beyond these, more new texts add little
_DROPPED = 0.1  # of the words
# A teacher's time goes by the token, so the parts of a long text give more labels than the whole.
_LONG_WORDS, _MOST_SENTENCES = 48, 2


class Teacher:
    def __init__(self, name: str | Path, precision: str, xla: bool) -> None:
        self.model = open_model(name, is_trained=True).load()
        self.name, self._precision = self.model.display_name, precision
        self._xla = xla
        if not self.model.tasks:
            raise TfbertError(f"{self.name} has no task to teach. Run: finetune --model {name}")
        self._tasks: dict[str, tuple[Task, list[int] | slice]] = {}
        self._forward: Engine | None = None
        self._tokenizer = cache(partial(build_tokenizer, self.model.vocabulary))

    def take_on(self, tasks: Sequence[Task]) -> None:
        """A task needs the same answers and, unless the teacher has only one, the same name."""
        offered = {task.name: task for task in self.model.tasks}
        named = [(task, offered[task.name]) for task in tasks if task.name in offered]
        pairs = named or [(task, self.model.tasks[0]) for task in tasks if len(offered) == 1]
        self._tasks = {
            task.name: both for task, mine in pairs if (both := align_teacher_task(mine, task))
        }
        if len(self._tasks) != max(len(named), 1):
            raise TfbertError(
                f"{self.name} has {_described(self.model.tasks)}, and the student "
                f"{_described(tasks)}. A teacher's task must have the kind and the answers of just "
                "one of the student's."
            )

    def teaches(self, task: Task) -> bool:
        return task.name in self._tasks

    def task_for(self, task: Task) -> Task:
        """Its own, with its thresholds, and with the classes in the student's order."""
        return self._tasks[task.name][0]

    @cached_property
    def digest(self) -> str:
        """Of all that decides its answers."""
        checksums = getattr(self.model.source, "checksums", {})
        weights = checksums if self.model.is_export else fingerprint_weights(self.model.weights)
        tasks = [
            {key: value for key, value in asdict(task).items() if key not in _NO_EFFECT_ON_LABELS}
            for task in self.model.tasks
        ]
        parts = weights, self.model.config, self.model.layout, tasks
        text = (
            spell_cache_key((*parts, self._precision)) + checksums.get(NGRAMS_FILE, "")
        ).encode()
        return hashlib.sha256(text + self.model.vocabulary.to_bytes()).hexdigest()

    def exact(self) -> Engine:
        """In float32, on a GPU where there is one."""
        return choose_engine(self.model, EngineUse.BULK, xla=self._xla)

    def outputs(self, task: Task, texts: Texts, forward: Engine | None = None) -> np.ndarray:
        """For a task of the student's. By default they are in the precision for labelling."""
        taught, order = self._tasks[task.name]
        if forward is None:
            forward = self._forward = self._forward or self._fast(task, texts)

        def reordered(features: Features, name: str) -> np.ndarray:
            outputs = forward.logits(features, name)
            return (head.joined(outputs, head(encoded.tokens)) if head else outputs)[..., order]

        kind, tokenizer = kind_of(taught), self._tokenizer(taught.clean)
        encoded = kind.encode(taught, tokenizer, texts, self.model.layout)
        head = self.model.find_trained_task(taught.name).ngram_model
        return kind.outputs(taught, reordered, encoded)

    def _fast(self, task: Task, texts: Texts) -> Engine:
        is_auto = self._precision == "auto"
        if self.model.is_export or self._precision == "float32" or (is_auto and has_gpu()):
            return self.exact()
        int8 = choose_engine(with_onnx_graph(self.model, int8=True), EngineUse.CPU)
        if not is_auto:
            return int8
        # Some models have a few very large values, and int8 then rounds all the others away.
        exact, sample = self.exact(), [column[:_TRIAL_TEXTS] for column in texts]
        features = featurize(self._tokenizer("none"), sample, self.model.layout)[0]
        (a, slow), (b, fast) = (_timed(f, features, self.task_for(task)) for f in (exact, int8))
        is_close = np.square(a - b).mean() <= _MOST_ERROR * a.var(axis=0).mean()
        why = f"here int8 has {slow / fast:.1f} times the speed"
        why += "" if is_close else ", but less exact"
        is_better = is_close and fast < slow
        say(f"{self.name} labels in {'int8' if is_better else 'float32'}: {why}.")
        return int8 if is_better else exact


def _timed(forward: Engine, features: Features, task: Task) -> tuple[np.ndarray, float]:
    """The outputs for each example or token, and their seconds."""
    began, outputs = time.perf_counter(), forward.logits(features, task.name)
    real = outputs[features.input_mask > 0] if outputs.ndim == 3 else outputs
    return real, time.perf_counter() - began


def _described(tasks: Sequence[Task]) -> str:
    return listing(f"{task.name} ({kind_of(task).describe(task)})" for task in tasks)


class Shard(NamedTuple):
    texts: Texts
    labels: np.ndarray  # soft ones or, of a task that reads every token, its own as JSON
    seconds: float  # that the teachers took


@dataclass(frozen=True)
class RealTexts:
    """After their clean-up."""

    task: Task
    labelled: Texts
    labels: np.ndarray
    unlabelled: Texts  # none twice, and none that is labelled
    held_out: Keys
    held_out_digest: bytes  # of their `spelling_keys`


class LabelStream:
    """One task's stream, and the shards of it that have been labelled."""

    def __init__(self, real: RealTexts, teachers: Sequence[Teacher], seed: int) -> None:
        self.real, self.task, self._seed = real, real.task, seed
        self.teachers = [each for each in teachers if each.teaches(real.task)]
        self.shards: list[Shard] = []
        self.drawn = 0  # texts, before any were left out as copies
        self._kind = kind_of(real.task)
        self._pool = concatenate_texts(real.labelled, real.unlabelled)
        keys = spelling_keys(self._pool)
        self._seen, count = set(keys.tolist()), len(real.labels)
        # Only a soft label can be mixed with a row's own, so other kinds keep theirs as it is.
        mixed = np.flatnonzero(~pd.Index(keys[:count]).duplicated() & (not self._kind.has_windows))
        rng = make_generator(seed, f"teacher/{real.task.name}", 0)
        self._order = np.r_[rng.permutation(mixed), count + rng.permutation(len(keys) - count)]
        digests, task = [each.digest for each in self.teachers], real.task
        causes = spell_cache_key((digests, task.identity, task.symmetric, seed, count)).encode()
        texts = json.dumps(self._pool).encode()
        self.folder = shard_folder(task.name, [causes, texts, real.held_out_digest])

    @property
    def has_enough(self) -> bool:
        new = max(_NEW_FOR_EACH_REAL * len(self._pool[0]), _LEAST_NEW)
        return self.drawn >= len(self._order) + new

    @property
    def next_is_stored(self) -> bool:
        return shard_file(self.folder, len(self.shards)).is_file()

    def advance(self) -> None:
        path = shard_file(self.folder, len(self.shards))
        rows = self._order[self.drawn :][:_SHARD_TEXTS]
        if (shard := read_shard(path)) is None:
            began = time.monotonic()
            texts = select_texts(self._pool, rows) if len(rows) else self._new()
            shard = Shard(texts, self._labels(texts), time.monotonic() - began)
            write_shard(path, shard)
        self._seen.update(spelling_keys(shard.texts).tolist())
        self.shards.append(shard)
        self.drawn += len(rows) or _SHARD_TEXTS

    def labelled(self) -> tuple[Texts, np.ndarray]:
        """All that the teachers have labelled so far."""
        shards = [each for each in self.shards if len(each.labels)]
        texts = concatenate_texts([[] for _ in self._pool], *(each.texts for each in shards))
        return texts, np.concatenate([each.labels for each in shards]) if shards else np.zeros(0)

    def counts(self) -> TextCounts:
        keys, real = spelling_keys(self.labelled()[0]), (self.real.labelled, self.real.unlabelled)
        labelled, unlabelled = (int(np.isin(keys, spelling_keys(each)).sum()) for each in real)
        return TextCounts(len(self.real.labels), unlabelled, len(keys) - labelled - unlabelled)

    def _new(self) -> Texts:
        seed = f"{self._seed}/{self.task.name}/{len(self.shards)}"
        texts = augmented(self.task, self._pool, _SHARD_TEXTS, seed, self._kind.has_windows)
        keys = spelling_keys(texts)
        is_old = pd.Index(keys).duplicated() | [key in self._seen for key in keys.tolist()]
        return select_texts(
            texts, np.flatnonzero(~is_old & ~is_held_out(texts, self.real.held_out))
        )

    def _labels(self, texts: Texts) -> np.ndarray:
        if not texts[0]:
            return np.zeros(0)
        found = [(t.task_for(self.task), t.outputs(self.task, texts)) for t in self.teachers]
        return combine_teachers(self.task, texts, found)


def label_streams(
    settings: DistillSettings, teachers: Sequence[Teacher], records: RecordSet
) -> list[LabelStream]:
    for teacher in teachers:
        teacher.take_on(records.tasks)
    taught = [task for task in records.tasks if any(each.teaches(task) for each in teachers)]
    for task in (task for task in records.tasks if task not in taught):
        say(f"No teacher has the {task.title}, so it is learned from its labels alone.")
    unlabelled = {}
    if (data := settings.unlabelled_data) is not None:
        tasks = (
            [task.with_text_columns(settings.text) for task in taught]
            if len(taught) == 1
            else taught
        )
        unlabelled = read_unlabelled_texts(data, tasks, build_table_options(vars(settings)))
    for task in (task for task in taught if task.name in records.unlabelled):
        own = records.pool(task).texts
        unlabelled[task.name] = concatenate_texts(own, unlabelled.get(task.name, [[] for _ in own]))
    seed = settings.random_seed
    return [LabelStream(real, teachers, seed) for real in real_texts(records, unlabelled)]


def label_texts(
    streams: Sequence[LabelStream], most: int | None, seconds: float, cluster: Cluster
) -> tuple[int, float]:
    """Returns the count of texts, and the seconds that they have cost. The chief goes first."""
    spent = _label_until(streams, most, seconds) if cluster.is_chief else 0.0
    count = cluster.broadcast_json(sum(stream.drawn for stream in streams))
    _label_until(streams, count, seconds)
    for stream in (each for each in streams if each.teachers):
        counts = stream.counts()
        say(stream.task.about(f"{counts}. The teacher's labels are kept in {stream.folder}."))
        if unread := len(stream.real.unlabelled[0]) - counts.unlabelled:
            texts = counted(unread, "unlabelled text")
            warn(f"The teacher did not get to {texts}. Raise --minutes.")
    return count, spent


def _label_until(streams: Sequence[LabelStream], most: int | None, seconds: float) -> float:
    """Goes on to `most` texts or else, with what is stored counted in, for so many seconds.

    Tasks get equally many texts, so a small one gets more new ones.
    Returns the seconds that the labels have cost.
    """
    taught, spent = [each for each in streams if each.teachers], 0.0
    title = "Labelling" if most else "Seconds of labelling"
    with progress(title, most or math.ceil(seconds)) as advance:
        while True:
            stream = min(taught, key=lambda each: (each.has_enough, each.drawn))
            drawn = sum(each.drawn for each in taught)
            is_late = spent >= seconds and not stream.next_is_stored
            if stream.drawn and (drawn >= most if most else stream.has_enough or is_late):
                return spent
            before = stream.drawn if most else int(spent)
            stream.advance()
            spent += stream.shards[-1].seconds
            advance((stream.drawn if most else int(spent)) - before, f"{drawn:,} texts")


def shard_folder(task: str, causes: Iterable[bytes]) -> Path:
    """Named after all that its contents depend on, so it is never stale."""
    digest = hashlib.sha256(b"".join(hashlib.sha256(each).digest() for each in causes))
    return LABELS_FOLDER / f"{slugify(task)}-v{_LABELS_VERSION}-{digest.hexdigest()[:16]}"


def shard_file(folder: Path, number: int) -> Path:
    return folder / f"{number:05d}.parquet"


def write_shard(path: Path, shard: Shard) -> None:
    columns = key_by_column(shard.texts)
    frame = pd.DataFrame(columns | {"label": array_to_column(shard.labels)})
    frame.attrs = {"format_version": _LABELS_VERSION, "seconds": shard.seconds}
    with atomic_file(path) as partial:
        frame.to_parquet(partial, index=False, write_page_checksum=True)


def read_shard(path: Path) -> Shard | None:
    if not path.is_file():
        return None
    try:
        frame = pd.read_parquet(path, page_checksum_verification=True)
    except (ArrowException, OSError):
        warn(f"{path} is damaged, so the teacher labels its texts again.")
        return None
    return Shard(get_texts(frame), column_to_array(frame["label"]), frame.attrs["seconds"])


# --- The real texts that a student may learn from: none is a dev or test text, or a copy of one


def real_texts(records: RecordSet, unlabelled: dict[str, list[list[str]]]) -> list[RealTexts]:
    # The encoder is shared, so no task may learn from what another is scored on.
    scored = [_scored_texts(records, t, split) for t in records.tasks for split in ("dev", "test")]
    held_out = np.concatenate(list(map(hash_texts, scored)))
    digest = np.unique(np.concatenate(list(map(spelling_keys, scored)))).tobytes()
    return [_of_task(records, t, unlabelled.get(t.name), held_out, digest) for t in records.tasks]


def spelling_keys(texts: Texts) -> Keys:
    """Stricter than `copy_keys`. The teacher's stored labels are found and told apart by these."""
    plain = [
        "\n".join(sorted(" ".join(text.casefold().split()) for text in row))
        for row in zip(*texts, strict=True)
    ]
    return pd.util.hash_array(np.array(plain, object), categorize=False).view(np.int64)


def _scored_texts(records: RecordSet, task: Task, split: str) -> Texts:
    """Returns the texts of dev or test that no student may learn from."""
    texts = _grouped_texts(records, task, split)
    if split not in task.later_splits:
        return texts
    # A text that recurs in a later row is still one of train's.
    train_keys = hash_texts(_grouped_texts(records, task, "train"))
    return select_texts(texts, np.flatnonzero(~np.isin(hash_texts(texts), train_keys)))


def _grouped_texts(records: RecordSet, task: Task, split: str) -> Texts:
    """What rows that must share a split have in common, such as the passage of some questions."""
    texts = clean_texts(task, get_texts(records.rows(split, task)))
    return select_main_texts(task, texts)[kind_of(task).reading.grouped_by or slice(None)]


def is_held_out(texts: Texts, held_out: Keys) -> np.ndarray:
    """Also where only one text of a pair is a whole dev or test text."""
    keys = [hash_texts(texts), *(hash_texts([column]) for column in texts if texts[1:])]
    return np.any([np.isin(each, held_out) for each in keys], axis=0)


def _of_task(
    records: RecordSet, task: Task, given: Texts | None, held_out: Keys, digest: bytes
) -> RealTexts:
    texts = clean_texts(task, get_texts(records.rows("train", task)))
    labels, rows = records.labels("train", task), records.train_rows(task, skip_copies=True)
    if not len(labels):
        raise TfbertError(f"{records.path} holds no texts for a teacher. Use make_records.")
    # Where a row has several records, `train_rows` counts those.
    texts, rows = kind_of(task).align_texts(texts, labels), rows[rows < len(labels)]
    is_leaked = is_held_out(texts, held_out)
    if is_leaked.all():
        raise TfbertError(f"Every train row of the {task.title} is in dev or test. Split it anew.")
    if is_leaked.any():
        say(task.about(f"left out {counted(is_leaked.sum(), 'train row')} of dev or test."))
    rows = rows[~is_leaked[rows]]

    more = clean_texts(task, given or [[] for _ in texts])
    keys, is_held = hash_texts(more), is_held_out(more, held_out)
    is_empty = np.array([not text.strip() for text in more[0]], bool)
    is_copy = pd.Index(keys).duplicated() | np.isin(keys, hash_texts(texts))
    kept = np.flatnonzero(~(is_held | is_copy | is_empty))
    if given:
        took, idle = counted(len(kept), "unlabelled text"), len(keys) - len(kept) - is_held.sum()
        rest = f"{is_held.sum():,} of dev or test and {idle:,} that are empty or copies"
        say(task.about(f"took {took}, and left out {rest}."))
    return RealTexts(
        task, select_texts(texts, rows), labels[rows], select_texts(more, kept), held_out, digest
    )


# --- New texts, by splicing, cropping and dropping words. They need not make sense. They show the
# student how the teacher behaves between the real ones.


_WORD = re.compile(rf"(?:[{CJK}\u3040-\u30ff]|[^\s{CJK}\u3040-\u30ff]+)\s*")


def augmented(task: Task, real: Texts, count: int, seed: str, keeps_long: bool) -> list[list[str]]:
    """So many texts or pairs. With `keeps_long`, long ones are not cut down to a few sentences."""
    rng = random.Random(seed)

    def words(column: int, row: int) -> list[str]:
        text = real[column][row]
        if isinstance(text, Words):
            return [f"{text[start:end]} " for start, end in text.offsets]
        found = _WORD.findall(f"{text} ")
        return found if keeps_long or len(found) <= _LONG_WORDS else _excerpt(text, rng)

    def changed(column: int, row: int) -> str:
        new, choice = words(column, row), rng.random()
        # Two texts that both change have nothing in common any more, and such pairs teach little.
        if real[1:] and rng.random() < 0.5:
            pass
        elif choice < 0.25:
            new = _cropped(new, rng)
        elif choice < 0.5 and task.symmetric:
            new = _spliced(new, words(1 - column, row), rng)
        elif choice < 0.85:
            new = _spliced(new, words(column, rng.randrange(len(real[0]))), rng)
        kept = [word for word in new if rng.random() >= _DROPPED] or new
        if isinstance(real[column][row], Words):
            return join_words([word.strip() for word in kept])
        return "".join(kept).strip()

    rows = [rng.randrange(len(real[0])) for _ in range(count)]
    return [[changed(column, row) for row in rows] for column in range(len(real))]


def _excerpt(text: str, rng: random.Random) -> list[str]:
    parts = split_sentences(text)
    first = rng.randrange(len(parts))
    words = _WORD.findall(" ".join([*parts[first : first + rng.randint(1, _MOST_SENTENCES)], ""]))
    start = rng.randint(0, max(len(words) - _LONG_WORDS, 0))
    return words[start : start + _LONG_WORDS]


def _cropped(words: Sequence[str], rng: random.Random) -> list[str]:
    size = rng.randint(-(-len(words) // 3), len(words))
    start = rng.randint(0, len(words) - size)
    return list(words[start : start + size])


def _spliced(first: Sequence[str], second: Sequence[str], rng: random.Random) -> list[str]:
    """The start of the one and the end of the other."""
    end = rng.randint(min(len(first), 1), len(first))
    start = rng.randint(0, max(len(second) - 1, 0))
    return [*first[:end], *second[start:]]
